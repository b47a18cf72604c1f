"""Commands: the goals that a policy is told, and how they are drawn."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from realgap.core.errors import InputError
from realgap.env.change import Command
from realgap.env.mdp.events import random_vectors
from realgap.env.state import Array, State

POSITION = ("position_x", "position_y", "position_z")  # m
VELOCITY = ("velocity_x", "velocity_y", "yaw_rate")  # m/s and rad/s, in the base's frame


def uniform(names: Sequence[str], low: Array, high: Array) -> Command:
    """Any goal, between two bounds."""
    return Command(tuple(names), lambda s: s.rng.uniform(low, high, (s.count, len(names))))


def base_velocity(top: ArrayLike, standing: float = 0.05, low: ArrayLike | None = None) -> Command:
    """Forward, sideways and turning, each from `low` or -`top` to `top`. A share is to stand."""
    return _velocity(VELOCITY, np.asarray(top), standing, low)


def rolling_velocity(top: ArrayLike, standing: float = 0.05) -> Command:
    """The same for wheels, which cannot go sideways: forward and turning."""
    return _velocity(VELOCITY[::2], np.asarray(top), standing)


def one_of(points: np.ndarray) -> Command:
    """A position from among these rows."""
    return Command(
        POSITION[: points.shape[1]],
        lambda state: state.xp.asarray(points)[state.rng.integers(len(points), size=state.count)],
    )


def waypoint(centre: ArrayLike, radius: float, lowest: float = -np.inf) -> Command:
    """A position within `radius` m of a centre, and no lower than `lowest`."""
    floor = np.array([-np.inf, -np.inf, lowest])
    return Command(POSITION, lambda s: s.xp.maximum(random_vectors(s, radius) + centre, floor))


def planar_target(around: str | None = None, radius: float | Sequence[float] = 1.0) -> Command:
    """An x and y at any bearing from a body or the origin. `radius` is the furthest, or a range."""
    nearest, furthest = radius if isinstance(radius, Sequence) else (radius / 2, radius)

    def draw(state: State) -> Array:
        xp, bearing = state.xp, state.rng.uniform(-np.pi, np.pi, (state.count, 1))
        far = state.rng.uniform(nearest, furthest, (state.count, 1))
        centre = state.pose(around)[:, :2] if around else 0
        return centre + far * xp.hstack([xp.cos(bearing), xp.sin(bearing)])

    return Command(POSITION[:2], draw)


def _velocity(names: tuple[str, ...], top: Array, standing: float, low: Array = None) -> Command:
    if top.shape not in ((), (len(names),)):
        raise InputError(f"`top_speed` needs {len(names)} numbers here: {', '.join(names)}.")
    least = -top if low is None else np.asarray(low)

    def draw(state: State) -> Array:
        moving = state.rng.random((state.count, 1)) > standing
        return state.rng.uniform(least, top, (state.count, len(names))) * moving * state.difficulty

    return Command(names, draw)
