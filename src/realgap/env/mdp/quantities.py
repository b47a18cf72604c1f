"""True quantities, for rewards, tests, metrics and the critic. No policy sees them."""

from collections.abc import Sequence
from functools import partial, update_wrapper

import numpy as np

from realgap.core import rotation
from realgap.env.state import Array, State, Term, shared
from realgap.sim import objects


def goal(state: State) -> Array:
    """The command."""
    return state.goal


def joint_positions(state: State) -> Array:
    """Of each encoder's shaft."""
    return state.joint_positions


def joint_circles(state: State) -> Array:
    """The sines of the positions, then the cosines."""
    return state.xp.hstack(
        [state.xp.sin(state.joint_positions), state.xp.cos(state.joint_positions)]
    )


def joint_velocities(state: State) -> Array:
    """Of each joint."""
    return state.joint_velocities


def base_position(state: State) -> Array:
    """In the world."""
    return state.qpos[:, :3]


def base_height(state: State) -> Array:
    """Over the plane z = 0."""
    return state.qpos[:, 2]


@shared
def base_velocity(state: State) -> Array:
    """In the base's frame."""
    return in_base_frame(state, state.qvel[:, :3])


def base_spin(state: State) -> Array:
    """In the base's frame."""
    return state.qvel[:, 3:6]


@shared
def up(state: State) -> Array:
    """The world's vertical in the base's frame: (0, 0, 1) when upright."""
    return in_base_frame(state, np.array([0.0, 0, 1]))


@shared
def tilt(state: State) -> Array:
    """The base's angle from upright, from 0 to π."""
    return state.xp.arccos(up(state)[:, 2].clip(-1, 1))


def in_base_frame(state: State, vector: Array) -> Array:
    """A vector of the world, as the base has it."""
    return rotation.unrotate(state.qpos[:, 3:7], vector)


@shared
def velocity_error(state: State) -> Array:
    """The size of the horizontal error against `commands.base_velocity`, in m/s."""
    return state.xp.hypot(*(base_velocity(state)[:, :2] - state.last_goal[:, :2]).T)


@shared
def forward_error(state: State) -> Array:
    """The size of the error in forward speed against either velocity command, in m/s."""
    return abs(base_velocity(state)[:, 0] - state.last_goal[:, 0])


def yaw_rate_error(state: State) -> Array:
    """The size of the error against either velocity command, in rad/s."""
    return abs(state.qvel[:, 5] - state.last_goal[:, -1])


def site_position(name: str) -> Term:
    """Of a site, in the world."""
    return shared(lambda state: state.site(name))


def body_position(name: str) -> Term:
    """Of a body or an object, in the world."""
    return shared(lambda state: state.pose(name)[:, :3])


def body_spin(name: str) -> Term:
    """Of a loose body, in the world, on average over the last control step, or 0 before one."""

    def spin(state: State) -> Array:
        model = state.rig.model
        quat = model.jnt_qposadr[model.body_jntadr[state.id("body", name)]] + np.arange(3, 7)
        before, now = state.last("qpos")[:, quat], state.qpos[:, quat]
        turn = rotation.rotate(now, rotation.between(before, now))
        return turn / state.period * (state.step[:, None] > 0)

    return shared(spin)


def cube_attitude(name: str) -> Term:
    """(episodes, 9): a body's attitude, in numbers that no quarter turn about its axes changes."""
    # Each is a monomial of degree 4 in an axis's x, y and z, summed over the three axes.
    x, y = np.array([(a, b) for a in range(5) for b in range(5 - a) if a + b > 2]).T

    def attitude(state: State) -> Array:
        axes = rotation.rotate(state.pose(name)[:, None, 3:], np.eye(3))[..., None]
        return (axes[:, :, 0] ** x * axes[:, :, 1] ** y * axes[:, :, 2] ** (4 - x - y)).sum(axis=1)

    return attitude


def body_parameters(name: str, *kinds: str) -> Term:
    """(episodes, kinds): a body's parameters, such as "mass"."""

    def values(state: State) -> Array:
        places = [state.rig.catalog.place(f"body/{name}/{kind}") for kind in kinds]
        return state.xp.column_stack([state.parameter(kind)[:, k] for kind, k in places])

    return values


def offset(start: Term, end: Term) -> Term:
    """The vector from one point to another. If either has only x and y, so has the result."""

    def between(state: State) -> Array:
        first, second = start(state), end(state)
        size = min(first.shape[1], second.shape[1])
        return second[:, :size] - first[:, :size]

    return shared(between)


def distance(start: Term, end: Term) -> Term:
    """The length of `offset`."""
    vector = offset(start, end)
    return shared(lambda state: state.xp.linalg.norm(vector(state), axis=1))


def site_velocity(name: str) -> Term:
    """In the world, on average over the last control step."""
    return shared(lambda state: _moved(state, (name,))[:, 0])


def site_tilt(name: str) -> Term:
    """One less the cosine of the angle between a site's z axis and straight down."""
    return lambda state: (
        1 + state.array("site_xmat").reshape(state.count, -1, 9)[:, state.id("site", name), 8]
    )


def foot_heights(feet: Sequence[str]) -> Term:
    """(episodes, feet): of these sites, in the world."""
    return shared(lambda state: state.array("site_xpos")[:, _sites(state, feet), 2])


def foot_clearance(feet: Sequence[str], unit: float = 1.0) -> Term:
    """(episodes, feet): how far each is over the lowest, in a `unit` of so many m."""
    heights = foot_heights(feet)
    return shared(lambda state: (heights(state) - heights(state).min(1, keepdims=True)) / unit)


def foot_velocities(feet: Sequence[str]) -> Term:
    """(episodes, feet, 3), as `site_velocity`."""
    return lambda state: _moved(state, feet)


def contact_force(*sensors: str) -> Term:
    """(episodes, sensors): the size of the force on each of these contact sensors, in N."""
    return shared(lambda state: state.xp.column_stack([state.contact_force(s) for s in sensors]))


def object_size(state: State) -> Array:
    """(episodes, 3): half the first object's size along its own axes."""
    return objects.extents(*(state.parameter(kind)[:, 0] for kind in objects.SIZES))[1]


def obstacle_gap(radius: float) -> Term:
    """From a circle around the base to the nearest of the lidar's obstacles, in m."""

    def gap(state: State) -> Array:
        apart = state.xp.linalg.norm(state.obstacles[..., :2] - state.qpos[:, None, :2], axis=-1)
        return (apart - state.obstacles[..., 2]).min(axis=1) - radius

    return shared(gap)


def noted(name: str) -> Term:
    """What an event keeps under this name."""
    return lambda state: state.notes[name]


def _sites(state: State, names: Sequence[str]) -> np.ndarray:
    return np.array([state.id("site", name) for name in names])


def _moved(state: State, sites: Sequence[str]) -> Array:
    ids = _sites(state, sites)
    return (state.array("site_xpos")[:, ids] - state.last("site_xpos")[:, ids]) / state.period


def final(metric: Term) -> Term:
    """For `metrics`: its value when an episode ends, in place of its mean over the steps."""
    marked = update_wrapper(partial(metric), metric)
    vars(marked)["final"] = True
    return marked
