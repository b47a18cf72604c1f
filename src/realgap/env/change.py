"""What an event does to episodes, as data, and the one place that writes it to the simulator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import mujoco
import numpy as np

from realgap.core.arrays import traced
from realgap.core.errors import InputError
from realgap.env import mistakes
from realgap.env.state import Array, State
from realgap.sim.objects import place_posts


@dataclass(frozen=True, eq=False)
class Change:
    """New values, with one row an episode. What is left out stays as it is."""

    joint_positions: Array = None
    joint_velocities: Array = None
    base_position: Array = None
    base_quat: Array = None
    base_velocity: Array = None  # in the world
    base_spin: Array = None  # in the base's frame
    poses: Mapping[str, Array] = field(default_factory=dict)  # by body: a position, and any quat
    goal: Array = None
    command: Array = None  # held until the first action; by default servos stay and others idle
    wind: Array = None  # m/s
    obstacles: Array = None  # (episodes, obstacles, 4): x, y, radius and reflectance
    notes: Mapping[str, Array] = field(default_factory=dict)  # kept in `state.notes`
    qpos: Array = None  # all of MuJoCo's, for a soft body's shape; the other fields apply on top


Event = Callable[[State], Change]  # It is given only the episodes that it happens to.


@dataclass(frozen=True, eq=False)
class Command:
    """A goal, which the policy is told. `draw` gives (episodes, names) of it."""

    names: tuple[str, ...]
    draw: Callable[[State], Array] | None = None  # None if one of the task's resets sets it

    def __call__(self, state: State) -> Change:
        return Change(goal=self.draw(state) if self.draw else None)


@dataclass(frozen=True, eq=False)
class Interval:
    """An event that comes at random: every so many `seconds`, on average."""

    seconds: float
    event: Event
    training: float | None = None  # s, if training should meet it more often


def reset(events: Sequence[Event], state: State, ids: np.ndarray) -> None:
    """Start these episodes from home, as changed by each event in turn."""
    sim = state.sim
    sim.qpos[ids], sim.qvel[ids] = state.poses(ids)
    changes = [happen(event, state, ids) for event in events]
    command = next((c.command for c in reversed(changes) if c.command is not None), None)
    sim.start(ids, sim.qpos[ids] + sim.homing(ids), sim.qvel[ids], command)
    if any(change.obstacles is not None for change in changes):
        place_posts(sim.batch, sim.obstacles, ids)


def update(events: Sequence[Event], intervals: Sequence[Interval], state: State) -> None:
    for event in events:
        happen(event, state, slice(None))
    waits = [(state.training and each.training) or each.seconds for each in intervals]
    due = [np.flatnonzero(state.rng.random(state.count) < state.period / wait) for wait in waits]
    for interval, ids in zip(intervals, due, strict=True):
        if len(ids):
            happen(interval.event, state, ids)
            state.perturbed[ids] = True


def happen(event: Event, state: State, ids: np.ndarray | slice) -> Change:
    what = f"the event {mistakes.name(event)!r}"
    change = mistakes.call(what, event, state if isinstance(ids, slice) else state.of(ids))
    try:
        _write(change, state, state.sim.everyone[ids])
    except (InputError, ValueError, AttributeError) as error:
        found = error if isinstance(change, Change) else "it must return a Change"
        raise mistakes.blame(event, f"in {what}: {found}") from None
    return change


def _write(change: Change, state: State, ids: np.ndarray) -> None:
    sim, rig, base = state.sim, state.rig, np.arange(7)
    for name, array, columns in (
        ("qpos", sim.qpos, np.arange(rig.model.nq)),
        ("joint_positions", sim.qpos, rig.qpos),
        ("joint_velocities", sim.qvel, rig.dofs),
        ("base_position", sim.qpos, base[:3]),
        ("base_quat", sim.qpos, base[3:]),
        ("base_velocity", sim.qvel, base[:3]),
        ("base_spin", sim.qvel, base[3:6]),
        ("goal", state.goal, np.arange(state.goal.shape[1])),
        ("wind", sim.wind, base[:3]),
    ):
        if (values := getattr(change, name)) is not None:
            if name.startswith("base") and not rig.robot.floating:
                raise InputError(f"it sets {name}, and the robot's base is fixed.")
            array[ids[:, None], columns] = _finite(name, values)
    for name, pose in change.poses.items():
        body, pose = state.id("body", name), _finite(f"the pose of {name}", pose)
        joint = rig.model.body_jntadr[body]
        if joint >= 0 and rig.model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
            sim.qpos[ids[:, None], rig.model.jnt_qposadr[joint] + base[: pose.shape[-1]]] = pose
        else:
            sim.batch.expand("body_pos")[ids, body] = pose
    if change.obstacles is not None:
        sim.obstacles = state.note("obstacles", *change.obstacles.shape[1:])
        sim.obstacles[ids] = change.obstacles
    for name, values in change.notes.items():
        state.note(name, *np.shape(values)[1:])[ids] = values


def _finite(name: str, values: Array) -> Array:
    if traced(values):
        return values
    if not np.isfinite(values).all():
        raise InputError(f"it sets {name} to NaN or infinity.")
    return np.asarray(values)
