"""A policy walks a changed robot in plain MuJoCo, with the model file's own step and contacts."""

from dataclasses import dataclass

import mujoco
import numpy as np

from realgap.core.log import ACCEL, GYRO, IMU_QUAT, IMU_VELOCITY, Log
from realgap.core.policy import Policy
from realgap.core.robot import Robot

Sensor = mujoco.mjtSensor
SENSORS = {
    GYRO: (Sensor.mjSENS_GYRO, 0.02),  # each with its noise
    ACCEL: (Sensor.mjSENS_ACCELEROMETER, 0.1),
    IMU_QUAT: (Sensor.mjSENS_FRAMEQUAT, 0.001),
    IMU_VELOCITY: (Sensor.mjSENS_VELOCIMETER, 0.0),  # Some policies read it. It is not logged.
}


@dataclass(frozen=True)
class Change:
    payload: float  # kg, 5 cm above the centre of the heaviest link
    floor: float  # sliding friction
    gain: float = 1.0
    delay: float = 0.0  # s


def changed(robot: Robot, change: Change) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_string(robot.mjcf, assets=dict(robot.assets))
    stated = spec.compile()
    trunk = stated.body(np.argmax(stated.body_mass))
    load = spec.body(trunk.name).add_body(pos=trunk.ipos + np.array([0, 0, 0.05]))
    load.explicitinertial, load.mass = True, change.payload
    load.inertia = np.full(3, 0.002 * change.payload)
    if not robot.surroundings:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    for sensor in spec.sensors:
        spec.delete(sensor)
    for kind, _ in SENSORS.values():
        spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")
    model = spec.compile()
    model.geom_friction[:, 0] = model.pair_friction[:, :2] = change.floor
    model.actuator_gainprm[:, 0] *= change.gain
    model.actuator_biasprm[:, 1:3] *= change.gain
    return model


def walk(
    robot: Robot, change: Change, policy: Policy, top: list[float], seconds: float, seed: int
) -> Log:
    """At the policy's rate, with a new goal within `top` every 2 s, until any fall."""
    rng, interface, rows = np.random.default_rng([seed, 15]), policy.interface, []
    data = mujoco.MjData(model := changed(robot, change))
    data.qpos, step = model.key("home").qpos, model.opt.timestep
    joints = [joint.name for joint in robot.joints]
    at, dofs = np.transpose([[*model.joint(j).qposadr, *model.joint(j).dofadr] for j in joints])
    names = [f"{j}.{q}" for q in ("position", "velocity") for j in joints]
    noise = [0.0003] * len(joints) + [0.1] * len(joints)
    for channels, (_, size) in SENSORS.items():
        names, noise = [*names, *channels], noise + [size] * len(channels)
    readings = [names.index(name) for name in interface.readings]
    order = [interface.commands.index(f"{joint}.command") for joint in joints]
    accepted = np.transpose([motor.accepts for motor in robot.actuators])
    goals = rng.uniform(-1, 1, (int(seconds / 2) + 1, 1, 3)) * top
    clock, memory = np.arange(0, seconds, interface.period), np.zeros((1, interface.memory_size))
    on_the_way = [data.qpos[at].copy()] * round(change.delay / step)
    for now in clock:
        mujoco.mj_forward(model, data)
        if data.qpos[2] < 0.5 * model.key("home").qpos[2]:
            break
        read = rng.normal(np.concatenate([data.qpos[at], data.qvel[dofs], data.sensordata]), noise)
        command, memory = policy.step(read[None, readings], goals[int(now / 2)], memory)
        rows.append([*read, *command[0, order]])
        for _ in range(round(interface.period / step)):
            on_the_way.append(np.clip(command[0, order], *accepted))
            data.ctrl = on_the_way.pop(0)
            mujoco.mj_step(model, data)
    table = dict(zip([*names, *(f"{j}.command" for j in joints)], np.transpose(rows), strict=True))
    kept = {name: values for name, values in table.items() if name not in IMU_VELOCITY}
    return Log(f"walk_{seed}.csv", clock[: len(rows)], kept)
