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
from realgap.env import change, mistakes
from realgap.env.change import Event, Interval
from realgap.env.compilable import Uncompilable, require_composed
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


class Step(NamedTuple):
    """What a step did to each episode, before any restart."""

    seen: Array
    reward: Array
    terms: dict[str, Array]
    failed: Array
    timed_out: Array
    success: Array
    perturbed: Array
    diverged: Array
    crowded: Array  # Contacts outgrew their room, so the step should be taken again.


class Compiled:
    """One step for each of `envs`, which are alike and new, and whose simulator is `traceable`.

    Restart them afterward. `see` gives what a learner needs of an environment, and is kept in the
    episodes as "seen".
    """

    def __init__(self, envs: Sequence[Environment], see: Callable[[Environment], Array]) -> None:
        self.env, self.see = envs[0], see
        require_composed(self.env.task)
        self._events = self.env.task.update.args  # type: ignore[attr-defined]
        started = set(self.env.state.notes)
        for env in envs:  # Notes and fields of MuJoCo's come to be when they are first used.
            for interval in self._events[1]:
                change.happen(interval.event, env.state, slice(None))
            for action in (0.1, -0.1):
                env.step(np.full_like(env.state.action, action))
                see(env)
        self._kept = [name for name in self.env.state.notes if name not in started]
        self._require_pure()
        self._needed = set(_arrays(self.env)) | {"seen"}
        self.draws: dict[str, int] = {}  # how many "uniform" and "normal" numbers a step takes
        try:
            given = self.episodes(self.env), self.env.state.action, None, 1.0
            jax.eval_shape(self._advance, *given)
        except Exception as error:  # NumPy has just run the same code, so the task itself is sound.
            raise Uncompilable(_cause(error)) from error

    def episodes(self, env: Environment) -> Episodes:
        """Those that one of the environments holds now."""
        env.state.given = {}
        for name in self._kept:
            env.state.notes[name][:] = 0
        arrays = {"seen": self.see(env)}
        arrays |= {path: array for path, array in _arrays(env).items() if path in self._needed}
        with np.errstate(over="ignore"):  # An unlimited force becomes infinite, as it should.
            return {path: np.array(array, _single(array)) for path, array in arrays.items()}

    def step(
        self, now: Episodes, fresh: Episodes, action: Array, chance: dict, difficulty: Array
    ) -> tuple[Episodes, Step]:
        """An episode that ends gives way to the one in the same row of `fresh`."""
        after, step = self._advance(now, action, chance, difficulty)
        ended = step.failed | step.timed_out
        kept = {f"state/notes/{name}": step.diverged for name in self._kept}
        return {p: _where(p, kept.get(p, ended), fresh[p], after[p]) for p in now}, step

    def _require_pure(self) -> None:
        """Compiling would freeze whatever a function keeps, and draw episodes ahead of time."""
        env, state, task = self.env, self.env.state, self.env.task
        parts = {f"the reward term {name!r}": term for name, (_, term) in task.terms.items()}
        parts |= {"the test of success": task.good, "the test of failure": task.failed}
        parts["a privileged term"] = task.privileged
        for event in (*self._events[0], *(interval.event for interval in self._events[1])):
            parts[f"the event {mistakes.name(event)!r}"] = partial(lambda e, s: vars(e(s)), event)

        def seeded(function: Callable) -> list:
            state.rng = env.sim.rng = np.random.default_rng(0)
            return [np.array(leaf) for leaf in jax.tree.leaves(function(state))]

        def restarted(state: State) -> list:
            env.restart(env.sim.everyone)
            own = [note for name, note in state.notes.items() if name not in self._kept]
            drawn = seeded(lambda state: (state.qpos, state.qvel, state.goal, own))
            for note in state.notes.values():
                note += 1
            return drawn

        for what, function in parts.items():
            if not _same(seeded(function), seeded(function)):
                raise Uncompilable(f"{what} depends on more than the state")
        if not _same(seeded(restarted), seeded(restarted)):
            raise Uncompilable("a reset depends on the episode before it")

    def _advance(
        self, now: Episodes, action: Array, chance: dict | None, difficulty: Array
    ) -> tuple[Episodes, Step]:
        before: dict[str, Traced] = {}

        def stand_in(path: str, array: Array) -> Traced:
            unread = partial(jnp.zeros, np.shape(array), _single(array))
            return before.setdefault(path, Traced(now[path] if path in now else unread()))

        env = _mapped(self.env, stand_in)
        env.__class__ = _Traceable
        interface = _Interface(**vars(env.task.interface))
        env.task = replace(env.task, interface=interface, update=partial(_update, *self._events))
        env.state.rng = env.sim.rng = rng = Generator(chance)
        env.state.difficulty = Traced(jnp.asarray(difficulty))
        with jax.default_matmul_precision("highest"):  # A GPU would keep only three digits.
            outcome = env.step(Traced(action))
            seen = self.see(env)
        parts = outcome.reward, outcome.terms, outcome.failed, outcome.timed_out, outcome.success
        flags = env.state.perturbed > 0, env.lost, env.sim.batch.crowded.any(axis=1)
        step = Step(*plain((seen, *parts, *flags)))
        env.sim.batch.restart(outcome.failed | outcome.timed_out)
        arrays: Episodes = {}
        _mapped(env, arrays.setdefault, aliases=True)
        after = {"seen": step.seen}
        # What the next step needs may be an array that this one only moved.
        while unseen := [path for path, x in before.items() if x.needed and path not in after]:
            after |= {path: jnp.asarray(plain(arrays[path]), now[path].dtype) for path in unseen}
        self._needed, self.draws = set(after), rng.used
        return after, step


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
        arrays: list = [sim.qpos, sim.qvel, sim.wind, state.goal, *state.notes.values()]
        arrays += sim.batch.model_fields.values()  # type: ignore[attr-defined]
        before = [array.held for array in arrays]
        change.happen(interval.event, state, slice(None))
        for array, old in zip(arrays, before, strict=True):
            if array.held is not old:
                array.needed = True
                array[...] = _where("", plain(due), plain(array), old)
        state.perturbed[due] = True


def _mapped(env: Environment, replaced: Callable, aliases: bool = False) -> Any:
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
        if not isinstance(thing, np.ndarray | Traced) or thing.shape[:1] != (env.count,):
            return thing
        # A vector of the simulator's is about its joints or channels, whatever its length.
        if thing.ndim == 1 and not isinstance(owner, Environment | State | Batch):
            return thing
        new = replaced(path, thing)
        return new if aliases else done.setdefault(id(thing), new)

    return walk(env, "", None)


def _arrays(env: Environment) -> Episodes:
    found: Episodes = {}
    _mapped(env, found.setdefault)
    return found


def _same(ones: list, others: list) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(ones, others, strict=False))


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
