"""Tests of success and failure: one truth value an episode."""

import numpy as np

from realgap.env.mdp import quantities
from realgap.env.state import Array, State, Term


def below(quantity: Term, limit: float) -> Term:
    """Whether a quantity is under a limit."""
    return lambda state: quantity(state) < limit


def above(quantity: Term, limit: float) -> Term:
    """Whether a quantity is over a limit."""
    return lambda state: quantity(state) > limit


def any_of(*tests: Term) -> Term:
    """Whether one or more of them hold."""
    return lambda state: state.xp.stack([test(state) for test in tests]).any(axis=0)


def all_of(*tests: Term) -> Term:
    """Whether they all hold."""
    return lambda state: state.xp.stack([test(state) for test in tests]).all(axis=0)


def in_training(test: Term) -> Term:
    """Ends episodes that have nothing more to teach, and never a test."""
    return lambda state: test(state) & state.training


def object_at_goal(name: str, within: float) -> Term:
    """Whether an object is within so many m of the command."""
    return below(quantities.distance(quantities.body_position(name), quantities.goal), within)


def tilted(degrees: float, training: float | None = None) -> Term:
    """Whether the base leans further. A smaller angle in `training` teaches it to foresee falls."""

    def test(state: State) -> Array:
        limit = (state.training and training) or degrees
        return quantities.up(state)[:, 2] < np.cos(np.radians(limit))

    return test


def too_fast(speed: float) -> Term:
    """Whether any joint is faster, in rad/s or m/s."""
    return lambda state: (abs(state.joint_velocities) > speed).any(axis=1)
