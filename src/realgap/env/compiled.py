"""An environment's step as a pure function of arrays, for JAX to compile.

It is the `Environment`'s own code, run on a copy that holds `Traced` arrays. Only restarts differ:
the host draws each robot's next episode ahead of time, and the step swaps it in.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from mujoco.batch import Batch

from realgap.core.arrays import Array
from realgap.core.interface import Interface
from realgap.core.program import run
from realgap.env import change
from realgap.env.change import Event, Interval
from realgap.env.environment import Environment
from realgap.env.state import State
from realgap.sim.backends.traced import Generator, Traced, plain
from realgap.sim.catalog import Values
from realgap.sim.delay import Delay
from realgap.sim.drive import Drive
from realgap.sim.sensors import Sensors
from realgap.sim.simulator import Simulator

STATEFUL = (Environment, State, Simulator, Batch, Drive, Sensors, Delay, Values)
Episodes = dict[str, Array]  # every array of an environment that a step needs, by its path


class Uncompilable(Exception):
    """Its message says why."""


class Step(NamedTuple):
    """What a step did to each episode, before any restart."""

    seen: Array
    reward: Array
    terms: dict[str, Array]
    failed: Array
    timed_out: Array
    success: Array
    jolted: Array
    diverged: Array
    crowded: Array  # Contacts outgrew their room, so the step should be taken again.


class Compiled:
    """`env` must be new, with a batch that can step `Traced` arrays. Restart it afterward.

    `see` gives what a learner needs of an environment, and is kept in the episodes as "seen".
    """

    def __init__(self, env: Environment, see: Callable[[Environment], Array]) -> None:
        task, self.env, self.see = env.task, env, see
        if (getattr(task.start, "func", None), getattr(task.update, "func", None)) != (
            change.reset,
            change.update,
        ):
            raise Uncompilable("the task has a `start` or an `update` that `compose` did not make")
        if task.interface.image:
            raise Uncompilable("the policy sees through a camera")
        self._events, started = task.update.args, set(env.state.notes)  # type: ignore[attr-defined]
        # Notes and fields of MuJoCo's come to be when they are first used.
        for interval in self._events[1]:
            change.happen(interval.event, env.state, slice(None))
        for action in (0.1, -0.1):
            outcome = env.step(np.full_like(env.state.action, action))
            see(env)
        for name, earned in outcome.terms.items():  # Compiling would freeze what it keeps.
            weight, term = task.terms[name]
            if not env.diverged and np.any(earned != weight * np.asarray(term(env.state), float)):
                raise Uncompilable(f"the reward term {name!r} depends on more than the state")
        if env.sim._reads_motors:
            env.sim.batch.graph(0)  # type: ignore[attr-defined]
        self._kept = [name for name in env.state.notes if name not in started]
        self._needed = set(self._arrays())
        needed: set[str] = set()
        try:
            given = self.episodes(), env.state.action, jax.random.key(0), 1.0
            jax.eval_shape(partial(self._advance, needed=needed), *given)
        except Exception as error:  # NumPy has just run the same code, so the task itself is sound.
            raise Uncompilable(_cause(error)) from error
        self._needed = needed

    def episodes(self) -> Episodes:
        """Those that the environment holds now."""
        self.env.state.given = {}
        for name in self._kept:
            self.env.state.notes[name][:] = 0
        arrays = {"seen": self.see(self.env)}
        arrays |= {path: array for path, array in self._arrays().items() if path in self._needed}
        with np.errstate(over="ignore"):  # An unlimited force becomes infinite, as it should.
            return {path: np.array(array, _single(array)) for path, array in arrays.items()}

    def step(
        self, now: Episodes, fresh: Episodes, action: Array, key: Array, difficulty: Array
    ) -> tuple[Episodes, Step]:
        """An episode that ends gives way to the one in the same row of `fresh`."""
        after, step = self._advance(now, action, key, difficulty, set())
        ended = step.failed | step.timed_out
        kept = {f"state/notes/{name}": step.diverged for name in self._kept}
        return {p: _where(p, kept.get(p, ended), fresh[p], after[p]) for p in now}, step

    def _arrays(self) -> Episodes:
        found: Episodes = {}
        _mapped(self.env, lambda path, array: found.setdefault(path, array), self.env.count)
        return found

    def _advance(
        self, now: Episodes, action: Array, key: Array, difficulty: Array, needed: set[str]
    ) -> tuple[Episodes, Step]:
        before: dict[str, Traced] = {}

        def stand_in(path: str, array: Array) -> Traced:
            unread = partial(jnp.zeros, np.shape(array), _single(array))
            return before.setdefault(path, Traced(now[path] if path in now else unread()))

        env = _mapped(self.env, stand_in, self.env.count)
        env.__class__ = _Traceable
        interface = _Interface(**vars(env.task.interface))
        env.task = replace(env.task, interface=interface, update=partial(_update, *self._events))
        env.state.rng = env.sim.rng = Generator(key)
        env.state.difficulty = Traced(jnp.asarray(difficulty))
        with jax.default_matmul_precision("highest"):  # A GPU would keep only three digits.
            outcome = env.step(Traced(action))
            seen = self.see(env)
        parts = outcome.reward, outcome.terms, outcome.failed, outcome.timed_out, outcome.success
        flags = env.state.jolted > 0, env.lost, env.sim.batch.crowded.any(axis=1)
        step = Step(*plain((seen, *parts, *flags)))
        needed.update(path for path, array in before.items() if array.needed)
        after = {"seen": step.seen}
        _mapped(env, after.setdefault, env.count, aliases=True)
        return {path: jnp.asarray(plain(after[path]), now[path].dtype) for path in now}, step


class _Traceable(Environment):
    def _rescue(self) -> np.ndarray:
        self.lost = self.sim.diverged()  # They end, and nothing of them outlives their restart.
        return self.lost


class _Interface(Interface):
    def look(self, readings: Array, goal: Array, memory: Array, image: Array = None) -> Episodes:
        return run(self.observe, {"readings": readings, "goal": goal.copy(), "memory": memory})


def _update(events: Sequence[Event], intervals: Sequence[Interval], state: State) -> None:
    """As `change.update`. An interval's event happens to all, and is undone where it is not due."""
    for event in events:
        change.happen(event, state, slice(None))
    for interval in intervals:
        sim, wait = state.sim, (state.training and interval.training) or interval.seconds
        due = state.rng.random(state.count) < state.period / wait
        arrays = [sim.qpos, sim.qvel, sim.wind, state.goal, *state.notes.values()]
        arrays += [sim.batch.expand("body_pos")] if "body_pos" in sim.batch.asked else []  # type: ignore[attr-defined]
        before = plain(arrays)
        change.happen(interval.event, state, slice(None))
        for array, old in zip(arrays, before, strict=True):
            if plain(array) is not old:
                array[...] = _where("", plain(due), plain(array), old)
        state.jolted[due] = True


def _mapped(env: Environment, replaced: Callable, count: int, aliases: bool = False) -> Any:
    """A copy, with `replaced(path, array)` for each array of the episodes.

    An array that lies at several paths is replaced once, unless `aliases` are asked for.
    """
    done: dict[int, Any] = {}

    def walk(thing: Any, path: str, owner: Any) -> Any:
        if id(thing) in done:
            return done[id(thing)]
        if isinstance(thing, STATEFUL):
            twin = done[id(thing)] = copy.copy(thing)
            vars(twin).update(walk(vars(thing), path, thing))
            return twin
        if isinstance(thing, dict):
            return {key: walk(x, f"{path}/{key}".lstrip("/"), owner) for key, x in thing.items()}
        if isinstance(thing, list):
            return [walk(x, f"{path}/{k}", owner) for k, x in enumerate(thing)]
        if path.endswith(("/_head", "/_past")):  # a delay's
            return replaced(path, thing)
        if not isinstance(thing, np.ndarray | Traced) or thing.shape[:1] != (count,):
            return thing
        # A vector of the simulator's is about its joints or channels, whatever its length.
        if thing.ndim == 1 and not isinstance(owner, Environment | State | Batch):
            return thing
        new = replaced(path, thing)
        return new if aliases else done.setdefault(id(thing), new)

    return walk(env, "", None)


def _where(path: str, rows: Array, chosen: Array, otherwise: Array) -> Array:
    if path.endswith("/_head"):  # A new episode fills a delay's ring, so it may begin anywhere.
        return otherwise
    axis = int(path.endswith("/_past"))
    others = [k for k in range(chosen.ndim) if k != axis]
    return jnp.where(jnp.expand_dims(rows, others), chosen, otherwise)


def _single(array: Array) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(np.result_type(array))


def _cause(error: BaseException) -> str:
    return str(error).splitlines()[0].rstrip(".")
