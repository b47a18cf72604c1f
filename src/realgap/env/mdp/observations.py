"""Observation terms. They are made of readings alone, and are exported with the policy."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from realgap.core.log import BASE_POSITION
from realgap.env import imu, kinematics, sight
from realgap.env.signals import ControlStep, Signal, Wired, concat, wired_once
from realgap.importers.modes import find_wheels
from realgap.sim import lidar
from realgap.sim.rig import ODOMETRY

SECTORS = (-180, -135, -100, -75, -55, -40, -27, -16, -5)  # degrees; finer ahead, and mirrored


@wired_once
def joint_positions(step: ControlStep) -> Signal:
    """What the encoders read."""
    return step.read([f"{joint.name}.position" for joint in step.robot.joints]).named("position")


@wired_once
def joint_velocities(step: ControlStep) -> Signal:
    """Measured, or else the positions' change."""
    channels = [f"{joint.name}.velocity" for joint in step.robot.joints]
    speed = step.read(channels) if step.measures(channels) else joint_positions(step).rate()
    return speed.named("velocity")


def joint_offsets(step: ControlStep) -> Signal:
    """The positions less `home`, and zero for wheels, whose angle means nothing."""
    bounded = ~np.isin([joint.name for joint in step.robot.joints], find_wheels(step.robot))
    return (joint_positions(step) - step.scene.home) * bounded


@wired_once
def held_positions(step: ControlStep) -> Signal:
    """The positions, or where a reading is lost the last good one: safe to make commands of."""
    return joint_positions(step).held()


def gyro(step: ControlStep) -> Signal:
    """The base's spin in its own frame, wherever the IMU is mounted."""
    return imu.base_attitude(step)[1]


@wired_once
def projected_gravity(step: ControlStep) -> Signal:
    """The way down in the base's frame: (0, 0, -1) when upright."""
    return in_base_frame(step, step.constant([0, 0, -1]))


def in_base_frame(step: ControlStep, vector: Signal) -> Signal:
    """A vector of the world, as the base has it."""
    return vector.in_frame(imu.base_attitude(step)[0])


@wired_once
def base_position(step: ControlStep) -> Signal:
    """In the world. It needs a pose estimator, such as motion capture."""
    return step.read(BASE_POSITION)


def goal(step: ControlStep) -> Signal:
    """The command. `compose` adds it if no other term uses it."""
    return step.goal


def mean_goal(time: float) -> Wired:
    """The command over about `time` s, which eases its jumps."""
    return lambda step: _mean_goal(step, time)


def goal_by_odometry(step: ControlStep) -> Signal:
    """A goal of x and y in the odometry's frame, as ahead of the base and to its left."""
    pose = step.read(ODOMETRY)
    heading = (pose[2] * 0.5).circle()[[1, 0, 0, 0]] * [1, 0, 0, 1]
    return (step.goal - pose[:2])[[0, 1, 1]].in_frame(heading)[:2]


def lidar_sectors(step: ControlStep) -> Signal:
    """The nearest range in each of 17 sectors around the base, in m."""
    edges = [*SECTORS, *(-edge for edge in reversed(SECTORS))]
    beams = [np.resize(np.arange(a, b + 1), 46) % lidar.BEAMS for a, b in pairwise(edges)]
    return step.read(lidar.CHANNELS).apply("least", size=len(beams), columns=beams)


def object_position(name: str = "object") -> Wired:
    """In the world, from a pose estimator or, for the first object, from the scene's camera."""
    return lambda step: _tracked(step, step.scene.channel(name))


def site_position(name: str) -> Wired:
    """Of a site on a fixed arm, by forward kinematics."""
    return lambda step: kinematics.Tool(step, name, joint_positions(step)).point


def last_actions(count: int = 1) -> Wired:
    """Newest first. Commands still on their way through a delay are part of the state."""
    return lambda step: step.action.past(count)


def mean_action(time: float) -> Wired:
    """Over about `time` s. It shows a steady load, or an encoder's zero."""
    return lambda step: step.action.low_pass(time)


def clock(frequency: float) -> Wired:
    """The sine and cosine of a phase that starts at zero. `frequency` is in Hz."""
    return lambda step: _clock(step, frequency)


def squashed(term: Wired, scales: Sequence[float]) -> Wired:
    """tanh(scale × term) for each scale, which shows small errors in detail."""

    def squash(step: ControlStep) -> Signal:
        value = term(step)
        return concat(*((value * scale).tanh() for scale in scales))

    return squash


def length(vector: Signal) -> Signal:
    """Of a vector of x and y, to 1%, by Cauchy's formula: the control step has no square root."""
    angles = np.arange(16) * np.pi / 8
    shadows = (vector @ np.array([np.cos(angles), np.sin(angles)])).clip(0, 1e6)
    return shadows @ np.full((16, 1), np.pi / 16)


def with_history(*terms: Wired) -> Wired:
    """These terms, and then as many of their past values as `history` under [task] says."""

    def remembered(step: ControlStep) -> Signal:
        now = concat(*(term(step) for term in terms))
        return concat(now, now.past(step.scene.history)) if step.scene.history else now

    return remembered


@wired_once
def _mean_goal(step: ControlStep, time: float) -> Signal:
    return step.goal.low_pass(time)


@wired_once
def _clock(step: ControlStep, frequency: float) -> Signal:
    return step.clock(frequency)


@wired_once
def _tracked(step: ControlStep, name: str) -> Signal:
    if step.image and name == "object":
        return sight.found(step, held_positions(step)).held()
    return step.read([f"{name}.position_{axis}" for axis in "xyz"]).held()
