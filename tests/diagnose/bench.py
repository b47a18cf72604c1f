"""Simulated robots that differ from their models, and the logs that they would write."""

from dataclasses import replace

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, Log
from realgap.core.robot import UNLIMITED, Actuator, Joint, Robot

STEP = 0.002
# Each joint's axis, and where its link ends.
PENDULUM = [("0 1 0", (0, 0, -0.3))]
DOUBLE = [("0 1 0", (0, 0, -0.2)), ("0 1 0", (0, 0, -0.3))]
ARM = [("0 0 1", (0, 0, 0.1)), ("0 1 0", (0.25, 0, 0)), ("0 1 0", (0.2, 0.02, -0.05))]


def chain(links, mode="torque", kp=20.0, limits=UNLIMITED):
    """Links of 0.5 kg whose joints are called j0, j1 and so on."""
    bodies, motors, start = "", "", (0, 0, 0)
    for k, (axis, end) in enumerate(links):
        bodies += (
            f'<body pos="{_text(start)}"><joint name="j{k}" axis="{axis}"/><inertial mass="0.5" '
            f'pos="{_text(0.7 * np.array(end))}" diaginertia="0.003 0.003 0.003"/>'
        )
        servo = f'position kp="{kp}" kv="{kp / 25}"'
        motors += f'<{"motor" if mode == "torque" else servo} name="j{k}" joint="j{k}"/>'
        start = end
    mjcf = (
        f'<mujoco><option timestep="{STEP}" integrator="implicitfast"/><worldbody>{bodies}'
        f"{'</body>' * len(links)}</worldbody><actuator>{motors}</actuator></mujoco>"
    )
    names = [f"j{k}" for k in range(len(links))]
    joints = tuple(Joint(name, "rad", range=limits) for name in names)
    return Robot(mjcf, joints, tuple(Actuator(name, mode, (-5, 5), kp=kp) for name in names))


def _text(vector):
    return " ".join(map(str, vector))


def signal(shape, time, rng):
    """A command between -1 and 1."""
    if shape == "sine":
        return np.sin(rng.uniform(2, 12) * time + rng.uniform(0, 6))
    if shape == "chirp":
        return np.sin(rng.uniform(0.5, 2) * time + rng.uniform(0.3, 1) * time**2)
    return rng.uniform(-1, 1, 1000)[(time / rng.uniform(0.15, 0.8)).astype(int)]


def record(robot, seed=0, size=0.8, shapes=("chirp", "steps"), seconds=8.0, push=None, delay=None):
    """Logs of a robot with other masses, inertias, gains and friction, a delay and encoders.

    `push` is a time at which a hand pushes the first joint.
    """
    rng = np.random.default_rng(seed)
    model = mujoco.MjModel.from_xml_string(robot.mjcf)
    count, servo = model.nv, robot.actuators[0].mode == "position"
    model.body_mass[1:] *= rng.uniform(0.6, 1.4, count)
    model.body_inertia[1:] *= rng.uniform(0.4, 2.5, (count, 1))
    model.body_ipos[1:] *= rng.uniform(0.8, 1.2, (count, 1))
    model.dof_armature[:] = rng.uniform(0.001, 0.01, count)
    model.dof_damping[:] = rng.uniform(0.005, 0.05, count)
    model.dof_frictionloss[:] = rng.uniform(0.0, 0.1, count)
    strength = (np.exp(rng.uniform(-2, 2, count)) if servo else rng.uniform(0.8, 1, count))[:, None]
    model.actuator_gainprm[:] *= strength
    model.actuator_biasprm[:] *= strength
    mujoco.mj_setConst(model, mujoco.MjData(model))
    lag = round((rng.uniform(0, 0.04) if delay is None else delay) / STEP)
    every, zeros = rng.choice([1, 2, 5, 10]), rng.uniform(-0.06, 0.06, count)
    time = np.arange(0, seconds, STEP)
    logs = []
    for shape in shapes:
        commands = np.column_stack([signal(shape, time[::every], rng) for _ in range(count)]) * size
        data, states = mujoco.MjData(model), np.empty((len(time), 2, count))
        for k, now in enumerate(time):
            states[k] = data.qpos + zeros, data.qvel
            data.ctrl = commands[(k - lag) // every] - servo * zeros if k >= lag else 0
            data.qfrc_applied[0] = 1.5 * (push is not None and push <= now < push + 0.2)
            mujoco.mj_step(model, data)
        states = states[::every] + rng.normal(size=states[::every].shape) * [[5e-4], [0.05]]
        channels = {}
        for j, joint in enumerate(robot.joints):
            channels[f"{joint.name}.position"] = np.round(states[:, 0, j] / 4e-4) * 4e-4
            channels[f"{joint.name}.velocity"] = states[:, 1, j]
            channels[f"{joint.name}.command"] = commands[:, j]
        logs.append(Log(shape, time[::every], channels))
    return logs


def drone():
    mjcf = """<mujoco><worldbody><body><freejoint/><geom size="0.05" mass="0.5"/><site name="imu"/>
    </body></worldbody><actuator><motor name="rotor1" site="imu" gear="0 0 9 0 0 0"/></actuator>
    </mujoco>"""
    return Robot(mjcf, (), (Actuator("rotor1", "rotor", (0, 1), 9.0),), floating=True)


def flight(seed=0):
    """A drone that leans into a looping path while it turns."""
    rng, time = np.random.default_rng(seed), np.arange(0, 10, 0.01)
    rates = rng.uniform(1, 2.5, 3)
    place = np.sin(rates * time[:, None]) * [0.8, 0.6, 0.1]
    force = [0, 0, 9.81] - rates**2 * place
    lean = np.cross([0, 0, 1], force) / np.linalg.norm(force, axis=1, keepdims=True)
    turn = Rotation.from_rotvec(lean) * Rotation.from_rotvec(np.outer(np.sin(time), [0, 0, 0.7]))
    gyro = (turn[:-1].inv() * turn[1:]).as_rotvec() / 0.01
    quat = turn.as_quat(scalar_first=True)
    gyro = np.vstack([gyro, gyro[-1]]) + rng.normal(0, 0.02, place.shape)
    accel = turn.inv().apply(force) + rng.normal(0, 0.3, place.shape)
    table = np.column_stack([place, quat, quat, gyro, accel, np.full(len(time), 0.55)])
    names = (*BASE_POSITION, *BASE_QUAT, *IMU_QUAT, *GYRO, *ACCEL, "rotor1.command")
    return Log("flight", time, dict(zip(names, table.T, strict=True)))


def edit(how, *channels):
    return lambda log: replace(
        log, channels={**log.channels, **{c: how(log.channels[c]) for c in channels}}
    )


def rename(one, other, *quantities):
    names = {f"{a}.{q}": f"{b}.{q}" for a, b in ((one, other), (other, one)) for q in quantities}
    return lambda log: replace(log, channels={names.get(c, c): v for c, v in log.channels.items()})


def faults(findings):
    return {(f.kind, f.subject) for f in findings if f.severity == "fault"}


def said(findings, kind, subject):
    return " ".join(f.message for f in findings if (f.kind, f.subject) == (kind, subject))
