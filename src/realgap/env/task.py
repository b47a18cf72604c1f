"""A task as the stages run it. `compose` makes one from terms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from realgap.core.interface import Interface
from realgap.env.state import State, Term
from realgap.sim.rig import Rig
from realgap.sim.variation import Spread


@dataclass(frozen=True, eq=False)
class Sight:
    """How a task runs with a camera in place of a pose estimator.

    `interface` has the memory and the observation of the task's own, and no tracked channel. Its
    `observe` lacks the operations from "image" and "view" to "seen", which a student supplies.
    "view" holds the world's up in the camera's frame, the camera's height, and the joints'
    positions. "seen" is the object's position in the camera's frame, in m: x to the right,
    y up and z backward.
    """

    interface: Interface
    seen: Term  # the truth of "seen"


@dataclass(frozen=True, eq=False)
class Task:
    """Goals, starts, reward terms and endings. Success is judged apart from the reward.

    An episode succeeds if it never `failed`, and `good` held for its last `hold` seconds.
    """

    rig: Rig
    interface: Interface
    start: Callable[[State, np.ndarray], None]  # calls `state.sim.start` for these episodes
    terms: Mapping[str, tuple[float, Term]]  # by name: the weight and the function
    good: Term
    hold: float = 2.0  # s
    seconds: float = 10.0
    failed: Term = lambda state: np.zeros(len(state.step), bool)
    update: Callable[[State], None] = lambda state: None  # after each step: goals and pushes
    privileged: Term = lambda state: np.zeros((len(state.step), 0))  # only the critic sees it
    metrics: Mapping[str, Term] = field(default_factory=dict)  # averaged over all steps
    assumed: Mapping[str, Spread] = field(default_factory=dict)  # where no log says
    varied: Mapping[str, Spread] = field(default_factory=dict)  # on top of a fit
    learning: Mapping[str, Any] = field(default_factory=dict)  # its defaults for [train]
    quick_rig: Rig | None = None  # with simpler contacts, for training
    mirror: tuple[np.ndarray, np.ndarray] | None = None  # matrices: observation and action
    # Given the `World` that it will train in, an interface of the same shape that suits it.
    tailor: Callable[[Any], Interface] | None = None
    criterion: str = ""  # success in words, for the report
    feet: tuple[str, ...] = ()  # the geoms that it stands on
    # By name: the task with goals or terrain that training never meets, and the same interface.
    harder: Mapping[str, Callable[[], "Task"]] = field(default_factory=dict)
    # The interface of checkpoints that do not hold their own, if it is not today's.
    formerly: Callable[[], Interface] | None = None
    doubt: Callable[[Any], str] = lambda world: ""  # why training in a `World` may be in vain
    sight: Sight | None = None  # if the project has a camera
    ready: Mapping[str, float] = field(default_factory=dict)  # joints that start away from home
    grip: Mapping[str, float] = field(default_factory=dict)  # a gripper's motors' first commands
    # From a `World`, a seed, training's steps and a `Progress`, to the world's `found`.
    # It is too slow and chancy for `tailor`, so only a new policy's training runs it.
    search: Callable[..., np.ndarray] | None = None
