"""Quadrupeds that the rest of realgap meets only through the Go1's model, logs and readings.

Drake reads the model and simulates them, with no MuJoCo. They have effects that the fit cannot
express: a motor that softens with torque, friction that differs by direction and fades along a
Gaussian, square-law drag, cables that pull on the joints, and rubber feet. Their payload, IMU
and floor leave no trace in logs from a stand.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from common import DATA, show
from pydrake.geometry import AddContactMaterial, Box, ProximityProperties, Sphere
from pydrake.math import RigidTransform
from pydrake.multibody.parsing import Parser
from pydrake.multibody.plant import AddMultibodyPlantSceneGraph, CoulombFriction
from pydrake.multibody.tree import SpatialInertia
from pydrake.systems.framework import DiagramBuilder
from scipy.spatial.transform import Rotation

from realgap.core.log import ACCEL, GYRO, IMU_QUAT, Log
from realgap.core.policy import Policy
from realgap.export.onnx_step import Step

DRAWING = DATA / "robots" / "go1" / "go1.xml"
OPTIONS: dict[str, Any] = {"task": "walk", "control": "position", "kp": 35, "kd": 0.5}
NUMBERS = (0, 1, 2)
LEGS = ("FR", "FL", "RR", "RL")
LINKS = tuple(f"{leg}_{part}" for leg in LEGS for part in ("hip", "thigh", "calf"))
JOINTS = tuple(f"{link}_joint" for link in LINKS)
CHANNELS = (*(f"{j}.{q}" for q in ("position", "velocity") for j in JOINTS), *GYRO, *IMU_QUAT)
HOME, STRONGEST = np.tile([0, 0.9, -1.8], 4), np.tile([23.7, 23.7, 35.55], 4)  # rad, N m
SHANK, FOOT = 0.213, 0.023  # m: the length of a thigh or a calf, and a foot's radius
HEIGHT = 2 * SHANK * np.cos(0.9) + FOOT  # m, standing at home
STEP, FINE_STEP = 0.005, 0.001  # s, walking and hung
Each = float | np.ndarray  # one value, or one a joint or a body


@dataclass(frozen=True, eq=False)
class Machine:
    """The defaults are the model itself, with the middle of the delay and noise it assumes."""

    mass: Each = 1.0  # scale on the trunk, and then on each link
    shift: Each = 0.0  # m, of those centres of mass
    payload: float = 0.0  # kg
    payload_at: Each = 0.0  # m, on the trunk
    rotor: Each = 0.01  # kg m²
    damping: Each = 1.0  # scale on the model's
    friction: Each = 0.2  # N m
    stribeck: float = 0.0  # further friction at rest, as a share
    lopsided: Each = 0.0  # further friction when turning forward, as a share
    air: float = 0.0  # N m s²/rad²
    cable: Each = 0.0  # N m, at most
    gain: Each = 1.0
    softening: float = 0.0  # share of torque lost at the model's limit
    delay: float = 0.01  # s
    lag: float = 0.0  # s, of the torque
    zero: Each = 0.0  # rad
    tilt: Each = 0.0  # rad, of the IMU
    gyro_bias: Each = 0.0  # rad/s
    noise: tuple[float, ...] = (0.0005, 0.25, 0.025, 0.003)  # position, velocity, gyro, attitude
    floor: float = 0.875  # sliding friction
    rubber: float = 3e4  # N/m, of a foot


def machine(number: int | None) -> Machine:
    """`None` is the model. The others were drawn before any policy was tried on them."""
    if number is None:
        return Machine()
    rng = np.random.default_rng([number, 11])

    def each(low: float, high: float, scatter: float) -> np.ndarray:
        """Like parts share most of their error: one draw for the three kinds of joint."""
        return np.tile(rng.uniform(low, high, 3), 4) * rng.uniform(1 - scatter, 1 + scatter, 12)

    return Machine(
        mass=np.append(rng.uniform(0.9, 1.2), each(0.85, 1.25, 0.03)),
        shift=np.vstack([rng.uniform(-0.015, 0.015, 3), rng.uniform(-0.005, 0.005, (12, 3))]),
        payload=rng.uniform(0.6, 1.9),
        payload_at=rng.uniform([-0.08, -0.02, 0.07], [0.08, 0.02, 0.11]),
        rotor=0.01 * each(1.3, 3.0, 0.05),
        damping=rng.uniform(0.1, 0.6) * each(0.8, 1.2, 0.15),
        friction=0.2 * each(1.3, 3.0, 0.25),
        stribeck=rng.uniform(0.15, 0.4),
        lopsided=rng.uniform(-0.2, 0.2, 12),
        air=rng.uniform(0.001, 0.004),
        cable=rng.uniform(0.05, 0.25, 12),
        gain=rng.uniform(0.78, 0.95) * rng.uniform(0.95, 1.05, 12),
        softening=rng.uniform(0.15, 0.3),
        # One machine in each third of the range from 8 to 30 ms.
        delay=0.008 + 0.022 * (number % 3 + rng.random()) / 3,
        lag=rng.uniform(0.001, 0.003),
        zero=rng.uniform(-0.025, 0.025, 12),
        tilt=rng.uniform(-0.025, 0.025, 3),
        gyro_bias=rng.uniform(-0.015, 0.015, 3),
        noise=tuple(rng.uniform([0.0002, 0.05, 0.01, 0.001], [0.0008, 0.3, 0.04, 0.005])),
        floor=rng.uniform(0.5, 1.0),
        rubber=rng.uniform(1e4, 4e4),
    )


class HiddenQuadruped:
    """`count` copies of one machine, on the floor or hung by the trunk."""

    def __init__(self, m: Machine, count: int, rng: np.random.Generator, hung: bool) -> None:
        self.machine, self.rng, self.step = m, rng, FINE_STEP if hung else STEP
        self._diagram, self.plant = _build(m, hung, self.step)
        self._roots = [self._diagram.CreateDefaultContext() for _ in range(count)]
        self._contexts = [self.plant.GetMyContextFromRoot(root) for root in self._roots]
        port = self.plant.get_actuation_input_port()
        self._inputs = [port.FixValue(context, np.zeros(12)) for context in self._contexts]
        joints = [self.plant.GetJointByName(name) for name in JOINTS]
        self.size = self.plant.num_positions()
        self.angles = [joint.position_start() for joint in joints]
        self.speeds = [self.size + joint.velocity_start() for joint in joints]
        # When floating: the quaternion, position, angles, spin, velocity (world frame), speeds.
        self.state = np.tile(self.plant.GetPositionsAndVelocities(self._contexts[0]), (count, 1))
        self.state[:, self.angles] = HOME + rng.uniform(-0.05, 0.05, (count, 12))
        self.running = np.ones(count, bool)
        # A semi-implicit step feels its input half a step early.
        whole, self._late = divmod(m.delay / self.step + 0.5, 1)
        self._on_the_way = [self.state[:, self.angles] + m.zero] * (int(whole) + 1)
        self.torque = np.zeros((count, 12))  # N m, that the motors make
        self.acceleration = np.zeros((count, 3))  # m/s², of a floating trunk in the last step

    def apply(self, command: np.ndarray, period: float) -> None:
        for _ in range(round(period / self.step)):
            self._on_the_way.append(command)
            older = self._on_the_way.pop(0)
            torque = self._joint_torque(self._late * older + (1 - self._late) * self._on_the_way[0])
            before = self.velocity.copy()
            for k in np.flatnonzero(self.running):
                self._contexts[k].SetDiscreteState(self.state[k])
                self._inputs[k].GetMutableData().get_mutable_value().SetFromVector(torque[k])
                update = self.plant.EvalUniquePeriodicDiscreteUpdate(self._contexts[k])
                self.state[k] = update.value()
            self.acceleration = (self.velocity - before) / self.step

    def read(self) -> np.ndarray:
        """(copies, `CHANNELS`), without the IMU's when hung."""
        m, count = self.machine, len(self.state)
        sizes = zip(m.noise, (12, 12, 3, 3), strict=True)
        noise = [self.rng.normal(0, deviation, (count, size)) for deviation, size in sizes]
        resolution = 2 * np.pi / 32768
        angles = np.round((self.state[:, self.angles] + m.zero + noise[0]) / resolution)
        parts = [angles * resolution, self.state[:, self.speeds] + noise[1]]
        if self.size > 12:
            imu = self.attitude() * Rotation.from_rotvec(m.tilt * np.ones(3))
            parts.append(imu.apply(self.spin, inverse=True) + m.gyro_bias + noise[2])
            parts.append((imu * Rotation.from_rotvec(noise[3])).as_quat(scalar_first=True))
        return np.hstack(parts)

    def attitude(self) -> Rotation:
        return Rotation.from_quat(self.state[:, :4], scalar_first=True)

    @property
    def spin(self) -> np.ndarray:
        return self.state[:, self.size : self.size + 3]

    @property
    def velocity(self) -> np.ndarray:
        return self.state[:, self.size + 3 : self.size + 6]

    def fallen(self) -> np.ndarray:
        """Tipped past 60°, or lower over its feet than 0.4 of its standing height."""
        roll, hip, knee = self.state[:, self.angles].reshape(-1, 4, 3).transpose(2, 0, 1)
        ahead = -SHANK * (np.sin(hip) + np.sin(hip + knee))
        down, out = SHANK * (np.cos(hip) + np.cos(hip + knee)), 0.08 * np.array([-1, 1, -1, 1])
        aside = out * np.cos(roll) + down * np.sin(roll)
        feet = np.stack([ahead, aside, out * np.sin(roll) - down * np.cos(roll)], -1).mean(axis=1)
        attitude = self.attitude()
        return (attitude.as_matrix()[:, 2, 2] < 0.5) | (-attitude.apply(feet)[:, 2] < 0.4 * HEIGHT)

    def _joint_torque(self, target: np.ndarray) -> np.ndarray:
        m, angle, speed = self.machine, self.state[:, self.angles], self.state[:, self.speeds]
        asked = OPTIONS["kp"] * (target - angle - m.zero) - OPTIONS["kd"] * speed
        load = np.clip(asked / STRONGEST, -1, 1)
        made = m.gain * STRONGEST * load * (1 - m.softening * load**2)
        self.torque += (made - self.torque) * self.step / (self.step + m.lag)
        dry = 1 + m.stribeck * np.exp(-((speed / 0.5) ** 2)) + m.lopsided * np.sign(speed)
        # Near rest it is the torque that stops the rotor in one step, so that it cannot chatter.
        dry = np.clip(speed * m.rotor / STEP, -m.friction * dry, m.friction * dry)
        return self.torque - dry - m.air * speed * abs(speed) - m.cable * np.tanh(angle - HOME)


def logs(number: int | None) -> list[Log]:
    """Three runs of 8 s at 200 Hz, hung by the trunk: slow and wide, brisk, and quick sweeps."""
    rng, period = np.random.default_rng([number or 0, 12]), 0.005
    robot, clock = HiddenQuadruped(machine(number), 3, rng, hung=True), np.arange(0, 8, period)
    pace = np.array([0.5, 1.0, 1.6])[:, None, None]
    hertz = rng.uniform([0.3, 0.8, 2], [0.8, 2, 4], (3, 12, 3)) * pace
    phase = hertz * clock[:, None, None, None] + rng.random(hertz.shape)
    waves = np.sum(np.sin(2 * np.pi * phase) * [0.5, 0.3, 0.2], axis=-1)
    # The hips stay far enough out that the legs never meet.
    swept = waves * np.tile([0.3, 0.7, 0.6], 4) + np.kron([-1, 1, -1, 1], [0.15, 0, 0])
    for _ in range(100):
        robot.apply(np.tile(HOME, (3, 1)), period)
    rows = []
    for command in HOME + swept * np.minimum(clock / 0.5, 1)[:, None, None]:
        rows.append(np.hstack([robot.read(), command]))
        robot.apply(command, period)
    names = (*CHANNELS[:24], *(f"{joint}.command" for joint in JOINTS))
    return [
        Log(f"run_{k + 1}.csv", clock, dict(zip(names, table, strict=True)))
        for k, table in enumerate(np.transpose(rows, (1, 2, 0)))
    ]


def walk(m: Machine, policy: Policy, seconds: float, seed: int) -> Log:
    """A policy's run on the floor at its own rate, with a new goal every 2 s, until any fall.

    The accelerometer has a bias and noise, and is not filtered, so impacts alias.
    """
    rng, interface = np.random.default_rng([seed, 14]), policy.interface
    robot, rows = HiddenQuadruped(m, 1, rng, hung=False), []
    robot.state[:, 4:7], bias = [0, 0, HEIGHT + 0.01], rng.uniform(-0.1, 0.1, 3)
    readings = [CHANNELS.index(name) for name in interface.readings]
    order = [interface.commands.index(f"{joint}.command") for joint in JOINTS]
    goals = rng.uniform(-1, 1, (int(seconds / 2) + 1, 1, 3)) * [1.2, 0.6, 1.0]
    clock, memory = np.arange(0, seconds, interface.period), np.zeros((1, interface.memory_size))
    for now in clock:
        imu, read = robot.attitude() * Rotation.from_rotvec(m.tilt * np.ones(3)), robot.read()
        felt = imu.apply(robot.acceleration + np.array([0, 0, 9.81]), inverse=True)
        command, memory = policy.step(read[:, readings], goals[int(now / 2)], memory)
        further = [felt + rng.normal(bias, 0.1), rng.normal(robot.torque, 0.1), command[:, order]]
        rows.append(np.hstack([read, *further])[0])
        robot.apply(command[:, order], interface.period)
        if robot.fallen()[0]:
            break
    names = (*CHANNELS, *ACCEL, *(f"{j}.{q}" for q in ("effort", "command") for j in JOINTS))
    table = dict(zip(names, np.transpose(rows), strict=True))
    return Log(f"walk_{seed}.csv", clock[: len(rows)], table)


def trial(
    number: int | None, policy: Policy, episodes: int = 100, seed: int = 0, step: Step | None = None
) -> dict[str, Any]:
    """The walk task's test. `step`, such as the ONNX file's, stands in for `policy.step`.

    Errors are averaged over each episode's steps until it ends, and then over episodes. One seed
    gives every policy the same starts, goals and pushes.
    """
    rng, interface, top = np.random.default_rng([seed, 13]), policy.interface, [1.5, 0.8, 1.2]
    robot, period = HiddenQuadruped(machine(number), episodes, rng, hung=False), interface.period
    heading = rng.uniform(-np.pi, np.pi, episodes) / 2
    robot.state[:, 0], robot.state[:, 3] = np.cos(heading), np.sin(heading)
    robot.state[:, 4:7] = [0, 0, HEIGHT + 0.01]
    readings = [CHANNELS.index(name) for name in interface.readings]
    order = [interface.commands.index(f"{joint}.command") for joint in JOINTS]

    def goals() -> np.ndarray:
        return rng.uniform(-1, 1, (episodes, 3)) * top * (rng.random((episodes, 1)) > 0.05)

    goal, memory = goals(), np.zeros((episodes, interface.memory_size))
    errors, steps = np.zeros((2, episodes)), np.zeros(episodes)
    for _ in range(round(10 / period)):
        command, memory = (step or policy.step)(robot.read()[:, readings], goal, memory)
        robot.apply(command[:, order], period)
        velocity, spin = (
            robot.attitude().apply(v, inverse=True) for v in (robot.velocity, robot.spin)
        )
        misses = [np.hypot(*(velocity - goal)[:, :2].T), abs(spin - goal)[:, 2]]
        errors += robot.running * misses
        steps += robot.running
        robot.running &= ~robot.fallen()
        goal = np.where(rng.random((episodes, 1)) < period / 5, goals(), goal)
        pushed = rng.random((episodes, 1)) < period / 4
        robot.velocity[:, :2] += pushed * rng.uniform(-0.5, 0.5, (episodes, 2))
    error, yaw_error = errors / steps
    return {
        "episodes": episodes,
        "velocity_error": float(error.mean()),  # m/s
        "margin": float(1.96 * error.std() / np.sqrt(episodes)),  # of that, at 95%
        "yaw_rate_error": float(yaw_error.mean()),  # rad/s
        "falls": int(np.sum(~robot.running)),
        "successes": int(np.sum(robot.running & (error < 0.3))),
    }


def _build(m: Machine, hung: bool, step: float) -> tuple[Any, Any]:
    builder = DiagramBuilder()
    plant, _ = AddMultibodyPlantSceneGraph(builder, step)
    plant.SetUseSampledOutputPorts(False)
    plant.set_stiction_tolerance(0.005)  # m/s: rubber creeps, and the solver is quicker for it
    Parser(plant).AddModelsFromString(_skeleton(m, hung), "xml")
    for name, rotor in zip(JOINTS, np.broadcast_to(m.rotor, 12), strict=True):
        plant.AddJointActuator(name, plant.GetJointByName(name)).set_default_rotor_inertia(rotor)
    trunk, model = plant.GetBodyByName("trunk"), plant.GetModelInstanceByName("go1")
    if m.payload:
        box = SpatialInertia.SolidBoxWithMass(m.payload, 0.15, 0.1, 0.06)
        load = plant.AddRigidBody("payload", model, box).body_frame()
        plant.WeldFrames(trunk.body_frame(), load, RigidTransform(m.payload_at))
    if not hung:
        surface = ProximityProperties()
        # Two like surfaces in series have half the stiffness of each.
        AddContactMaterial(surface, 3.0, 2 * m.rubber, CoulombFriction(m.floor, m.floor))
        below, slab = RigidTransform([0, 0, -0.5]), Box(100, 100, 1)
        plant.RegisterCollisionGeometry(plant.world_body(), below, slab, "floor", surface)
        for leg in LEGS:
            for part, radius in (("thigh", 0.015), ("calf", FOOT)):  # a knee and a foot
                link, end = plant.GetBodyByName(f"{leg}_{part}"), RigidTransform([0, 0, -SHANK])
                plant.RegisterCollisionGeometry(link, end, Sphere(radius), link.name(), surface)
    plant.Finalize()
    return builder.Build(), plant


def _skeleton(m: Machine, hung: bool) -> str:
    """The model's bodies and joints as built, with nothing that Drake would warn about."""
    bodies = ElementTree.parse(DRAWING).findall("worldbody//body")
    masses, shifts = np.broadcast_to(m.mass, 13), np.broadcast_to(m.shift, (13, 3))
    damping = m.damping * np.tile([1.0, 2, 2], 4)
    ranges = ("-0.863 0.863", "-0.686 4.501", "-2.818 -0.888")
    for k, body in enumerate(bodies):
        body.attrib.pop("childclass", None)
        kept = ("body", "inertial", "joint", "" if hung else "freejoint")
        body[:] = [child for child in body if child.tag in kept]
        inertial = body.findall("inertial")[0]
        for key, scale, offset in (
            ("mass", masses[k], 0),
            ("diaginertia", masses[k], 0),
            ("pos", 1, shifts[k]),
        ):
            numbers = np.array(inertial.attrib[key].split(), float) * scale + offset
            inertial.set(key, " ".join(map(str, numbers)))
        for joint in body.findall("joint"):
            joint.attrib = {"name": JOINTS[k - 1], "damping": str(damping[k - 1])}
            joint.attrib |= {
                "axis": "0 1 0" if (k - 1) % 3 else "1 0 0",
                "range": ranges[(k - 1) % 3],
            }
    trunk = ElementTree.tostring(bodies[0], "unicode")
    return f'<mujoco model="go1"><compiler angle="radian"/><worldbody>{trunk}</worldbody></mujoco>'


def main() -> None:
    parser = argparse.ArgumentParser(description="Try a walking policy on the hidden quadrupeds.")
    parser.add_argument("policy", type=Path, help="a project's train/policy.json")
    parser.add_argument("--episodes", type=int, default=100)
    arguments, rows = parser.parse_args(), []
    for number in (None, *NUMBERS):
        started = time.process_time()
        result = trial(number, Policy.load(arguments.policy), arguments.episodes)
        cost = (time.process_time() - started) / arguments.episodes
        rows.append(["drawing" if number is None else number, *result.values(), cost])
    show(["machine", *(key.replace("_", " ") for key in result), "CPU s an episode"], rows)


if __name__ == "__main__":
    main()
