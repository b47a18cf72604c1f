"""Make a task from terms."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.interface import Interface
from realgap.core.vision import Shape
from realgap.env import change, mistakes, sight
from realgap.env.change import Command, Event, Interval
from realgap.env.environment import World
from realgap.env.mdp import actions as action_spaces
from realgap.env.mdp.randomization import ASSUMED, IMU, VARIED
from realgap.env.mdp.symmetry import Symmetry
from realgap.env.signals import ControlStep, Signal, Wired, concat
from realgap.env.state import State, Term
from realgap.env.task import Sight, Task
from realgap.sim.scene import Scene
from realgap.sim.simplified import checked
from realgap.sim.variation import Spread


def compose(
    scene: Scene,
    *,
    observations: Sequence[Wired],
    rewards: Mapping[str, tuple[float, Term]],
    success: Term,
    actions: Wired | None = None,
    command: Command | None = None,
    resets: Sequence[Event] = (),
    updates: Sequence[Event] = (),
    intervals: Sequence[Interval] = (),
    failure: Term | None = None,
    seconds: float = 10.0,
    hold: float = 1.0,
    criterion: str = "",
    privileged: Sequence[Term] = (),
    assumed: Mapping[str, Spread] | None = None,
    varied: Mapping[str, Spread] = {},
    symmetry: Symmetry | None = None,
    training_scene: Scene | None = None,
    warning: Callable[[World], str] | None = None,
    **fields: Any,
) -> Task:
    """docs/tasks.md describes the arguments. `fields` are the `Task`'s own."""
    if not 0 <= hold <= seconds:
        raise InputError(f"`hold` is {hold:g} s, and must lie within the episode's {seconds:g} s.")
    for name, pair in rewards.items():
        if not (isinstance(pair, Sequence) and len(pair) == 2 and callable(pair[1])):
            raise InputError(f"The reward {name!r} must be a pair: its weight, and its function.")
    for pattern in [*varied, *(assumed or {})]:
        usual = pattern in ASSUMED or pattern in VARIED or pattern in IMU  # for any robot
        if not usual and not fnmatch.filter(places := scene.rig.catalog.places, pattern):
            raise unknown("parameter", pattern, places)
    goals, space = command.names if command else (), actions or action_spaces.joint_targets()

    def wired(world: World | None = None, image: Shape | None = None) -> ControlStep:
        return ControlStep(scene, goals, image, world)

    step = wired()
    interface = _interface(step, observations, space)
    if assumed is None:
        assumed = ASSUMED | (IMU if any(c.startswith("imu.") for c in interface.readings) else {})
    if command and command not in resets:
        resets = [*resets, command]
    if step.adapts:
        fields["tailor"] = lambda world: _interface(wired(world), observations, space)
    if scene.camera:
        seeing = _interface(wired(image=scene.camera.shape), observations, space)
        fields["sight"] = Sight(seeing, sight.truth(scene, seeing))
    if training_scene:
        fields["quick_rig"] = checked(training_scene.rig, scene.rig)
    if warning:
        fields["doubt"] = warning
    if failure:
        fields["failed"] = failure
    own = {**VARIED, **varied}
    return Task(
        scene.rig,
        interface,
        partial(change.reset, resets),
        dict(rewards),
        success,
        hold,
        seconds,
        update=partial(change.update, updates, intervals),
        privileged=partial(_columns, privileged),
        assumed=assumed,
        varied=own | {key: spread for key, spread in scene.varied.items() if key not in own},
        mirror=symmetry(scene, interface) if symmetry else None,
        criterion=criterion
        or f"{mistakes.name(success)} holds for the last {hold:g} s of {seconds:g}",
        **fields,
    )


def _interface(step: ControlStep, observations: Sequence[Wired], actions: Wired) -> Interface:
    def signal(kind: str, term: Wired) -> Signal:
        what = f"the {kind} {mistakes.name(term)!r}"
        if not isinstance(result := mistakes.call(what, term, step), Signal):
            raise mistakes.blame(term, f"{what} must return a Signal, such as `step.read(...)`.")
        return result

    seen = [signal("observation", term) for term in observations]
    if step.wires.goals and not step.uses(step.goal, seen):
        seen.append(step.goal)
    if not seen:
        raise InputError("The task has no observations. List at least one.")
    command, count = signal("action space", actions), len(step.action)
    if len(command) != count:
        message = f"the action space gives {len(command)} commands, for {count} driven actuators."
        raise mistakes.blame(actions, message)
    return step.finish(concat(*seen), command)


def _columns(terms: Sequence[Term], state: State) -> np.ndarray:
    with state.unchanging():
        return state.xp.column_stack([state.xp.zeros((state.count, 0)), *(t(state) for t in terms)])
