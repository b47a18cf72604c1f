"""Reward terms: one number an episode. A cost is positive, so give it a negative weight."""

from collections.abc import Sequence

import numpy as np

from realgap.env.mdp import quantities
from realgap.env.state import Array, State, Term


def alive(state: State) -> Array:
    """1, so that a failure loses something."""
    return state.xp.ones(state.count)


def effort(state: State) -> Array:
    """The mean square action."""
    return (state.action**2).mean(axis=1)


def action_rate(state: State) -> Array:
    """The mean square change of the action in one step."""
    return ((state.action - state.last_action) ** 2).mean(axis=1)


def energy(state: State) -> Array:
    """The motors' mechanical power in W, whether they drive or brake."""
    speed = state.joint_velocities
    return abs(state.array("actuator_force")[:, : speed.shape[1]] * speed).sum(axis=1)


def joint_limits(state: State) -> Array:
    """How far joints are into the last 5% of their range, in rad or m."""
    low, high = np.array([joint.range for joint in state.rig.robot.joints]).T
    margin, position = np.nan_to_num(0.05 * (high - low), posinf=0), state.joint_positions
    return state.xp.maximum(low + margin - position, position - high + margin).clip(0).sum(axis=1)


def overspeed(state: State) -> Array:
    """How far joints are past 90% of their speed limit, as a share of it."""
    most = np.array([joint.max_speed for joint in state.rig.robot.joints])
    return (abs(state.joint_velocities) / most - 0.9).clip(0).sum(axis=1)


def joint_deviation(pose: np.ndarray) -> Term:
    """The joints' mean square distance from these positions."""
    return lambda state: ((state.joint_positions - pose) ** 2).mean(axis=1)


def near(error: Term, *std: float) -> Term:
    """exp(-error / std), from 0 to 1. Several `std` are averaged, for a pull from far and near."""
    return lambda state: sum(state.xp.exp(-error(state) / each) for each in std) / len(std)


def gaussian(error: Term, std: float) -> Term:
    """exp(-(error / std)²), from 0 to 1."""
    return lambda state: state.xp.exp(-((error(state) / std) ** 2))


def object_near_goal(name: str, std: float) -> Term:
    """`near`, for the distance from an object to the command."""
    return near(quantities.distance(quantities.body_position(name), quantities.goal), std)


def success_streak(seconds: float) -> Term:
    """Rises to 1 while the test of success holds. Without it, a lapse costs only its moment."""
    return lambda state: (state.good_for / seconds).clip(0, 1)


def track_velocity(state: State) -> Array:
    """The mean of exp(-e / 0.3) and 1 - e / 1.5, for the velocity error e in m/s."""
    error = quantities.velocity_error(state)
    return (state.xp.exp(-error / 0.3) + (1 - error / 1.5).clip(0)) / 2


def track_yaw_rate(state: State) -> Array:
    """exp(-(e / 0.5)²), for the error e in rad/s."""
    return gaussian(quantities.yaw_rate_error, 0.5)(state)


def progress(state: State) -> Array:
    """The speed at which the base nears a goal of x and y, in m/s."""
    places = state.last("qpos")[:, :2], state.qpos[:, :2]
    before, after = (state.xp.linalg.norm(state.goal[:, :2] - place, axis=1) for place in places)
    return (before - after) / state.period


def tilt(state: State) -> Array:
    """The squared sine of the base's angle from upright."""
    return (quantities.up(state)[:, :2] ** 2).sum(axis=1)


def upright(state: State) -> Array:
    """From 0 on its back to 1, in proportion to the angle, so that it has a slope at both ends."""
    return 1 - quantities.tilt(state) / np.pi


def bounce(state: State) -> Array:
    """The square of the base's speed along its own z axis."""
    return quantities.base_velocity(state)[:, 2] ** 2


def spin(state: State) -> Array:
    """How fast the base turns, up to 15 rad/s."""
    return state.xp.linalg.norm(quantities.base_spin(state), axis=1).clip(0, 15)


def foot_slide(feet: Sequence[str], clearance: Term, down: float = 0.04) -> Term:
    """The mean square horizontal speed of those sites whose `clearance` is under `down`."""
    velocity = quantities.foot_velocities(feet)
    return lambda s: ((velocity(s)[..., :2] ** 2).sum(axis=2) * (clearance(s) < down)).mean(axis=1)


def gait(clearance: Term, phases: np.ndarray, cadence: float, lift: float) -> Term:
    """Near 1 where each foot's clearance is lift × max(sin 2π(cadence × time + phase), 0)."""

    def term(state: State) -> Array:
        swing = state.xp.sin(2 * np.pi * (cadence * state.time[:, None] + phases)).clip(0)
        return state.xp.exp(-((clearance(state) - lift * swing) ** 2) / 0.008).mean(axis=1)

    return term


def haste(site: str, speed: float) -> Term:
    """The square of a site's speed over `speed`, up to 4."""
    velocity = quantities.site_velocity(site)
    return lambda state: (state.xp.linalg.norm(velocity(state), axis=1) / speed).clip(0, 2) ** 2
