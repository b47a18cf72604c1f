"""A batch of steps from the training robots, as one program that JAX compiles.

The program calls MuJoCo on the CPU, or Warp on its device. The environments stay on the host,
where they only draw the episodes to come.
"""

from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from realgap.env.compiled import Compiled, Episodes, Step
from realgap.env.environment import World
from realgap.learn import ppo
from realgap.learn.curves import Record
from realgap.learn.environment import TrainingEnvironment
from realgap.learn.limits import require_finite
from realgap.learn.quick import quick_jit
from realgap.learn.rollouts import TRAINING, Rollouts, Steps, joined
from realgap.learn.settings import TrainSettings
from realgap.sim.backends.host import HostBatch, HostSimulator, Stepper

REDRAW = 0.25  # the share of the drawn episodes that are used before they are replaced
Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # by name
Drawn = tuple[Episodes, np.ndarray, Any]  # with their parameters, and MuJoCo's arrays on the CPU


class Group:
    """Robots whose episodes are `now`. One that ends goes on with its row of `fresh`."""

    def __init__(self, env: TrainingEnvironment, compiled: Compiled) -> None:
        self.env, self.compiled, batch = env, compiled, env.sim.batch
        self.stepper = Stepper(batch) if isinstance(batch, HostBatch) else None
        self.used = np.zeros(env.count, bool)

    def begin(self) -> None:
        env = self.env
        env.restart(env.sim.everyone)
        env.stagger()
        self.earned = np.where(env.deadline == env.length, 0, np.nan)
        self.take(self.draw(env.sim.everyone[:0]))
        self.enter()
        self.take(self.draw(env.sim.everyone))
        self.used[:] = False

    def enter(self) -> None:
        """Every robot goes on with its fresh episode."""
        self.now, self.robots = self.fresh, self.fresh_robots.copy()
        if self.stepper:
            self.stepper.load()

    def draw(self, ids: np.ndarray) -> Drawn:
        env = self.env
        if len(ids):
            env.restart(ids)
        fields = self.stepper and env.sim.batch.snapshot()  # type: ignore[attr-defined]
        return jax.device_put(self.compiled.episodes(env)), env.parameters.copy(), fields

    def take(self, drawn: Drawn) -> None:
        self.fresh, self.fresh_robots, fields = drawn
        if self.stepper:
            self.stepper.fresh = fields

    def meet(self, rewards: np.ndarray, ended: np.ndarray) -> None:
        """Note the robot and the reward of each whole episode, to find the hardest by."""
        for reward, rows in zip(rewards, ended, strict=True):
            self.earned += reward
            whole = rows & ~np.isnan(self.earned)
            self.env.met += zip(self.earned[whole], self.robots[whole], strict=True)
            self.earned[rows], self.robots[rows] = 0, self.fresh_robots[rows]


class CompiledRollouts(Rollouts):
    """Raises `Uncompilable`. `pool` needs one more thread, which draws episodes."""

    compiled = True

    def __init__(self, world: World, settings: TrainSettings, pool: Executor) -> None:
        self.on_device = world.simulator.traceable
        # On the CPU one group's physics runs while JAX computes for another.
        groups = 1 if self.on_device else max(settings.groups, 2 - settings.robots % 2)
        world = world if self.on_device else replace(world, simulator=HostSimulator)
        super().__init__(world, settings := settings.model_copy(update={"groups": groups}), pool)
        none = np.zeros((0, len(world.population.names)))
        self.envs = [TrainingEnvironment(world, settings, [k], none) for k in range(groups)]
        self._compiled = Compiled(self.envs, ppo.critic_inputs)
        self._groups = [Group(env, self._compiled) for env in self.envs]
        self._program: Any = None
        self._compiling = Lock()
        self._drawing: Future | None = None
        self.cold = True

    def begin(self, record: Record, hard: np.ndarray) -> None:
        """A device's episodes run on, since it would wait for so many to be drawn."""
        self._take(wait=True)
        seed = [self.settings.seed, TRAINING, record.steps]
        self.rng, drawing = np.random.default_rng(seed).spawn(2)
        for group in self._groups:
            env = group.env
            env.state.rng = env.sim.rng = drawing
            env.set_ranges(record)
            env.hard = hard
            if self.cold or not self.on_device:
                group.begin()
            env.met, env.diverged = [], 0

    def collect(
        self, learner: ppo.Learner, adversary: ppo.Learner | None, difficulty: float
    ) -> Steps:
        self._take(wait=not self.on_device)
        if not self._drawing and np.mean([group.used for group in self._groups]) >= REDRAW:
            self._used = [np.flatnonzero(group.used) for group in self._groups]
            self._drawing = self.pool.submit(self._draw, difficulty)
        actors = ppo.acting(learner), adversary and ppo.acting(adversary)
        seeds = self.rng.integers(2**31, size=len(self._groups))
        # In threads, Ctrl-C is never raised in the midst of a call from JAX.
        runs = [
            self.pool.submit(self._run, group, actors, seed, difficulty)
            for group, seed in zip(self._groups, seeds, strict=True)
        ]
        self.cold = False
        return joined([run.result() for run in runs])

    def _draw(self, difficulty: float) -> list[Drawn]:
        for env in self.envs:
            env.state.difficulty = difficulty
        return [group.draw(ids) for group, ids in zip(self._groups, self._used, strict=True)]

    def _take(self, wait: bool) -> None:
        if self._drawing and (wait or self._drawing.done()):
            drawn, self._drawing = self._drawing.result(), None
            for group, own, ids in zip(self._groups, drawn, self._used, strict=True):
                group.take(own)
                group.used[ids] = False

    def _run(self, group: Group, actors: tuple, seed: int, difficulty: float) -> Steps:
        env, horizon = group.env, self.settings.horizon
        shapes: Shapes = tuple((kind, (horizon, n)) for kind, n in self._compiled.draws.items())
        for name, actor in zip(("action", "move"), filter(None, actors), strict=False):
            shapes += ((name, (horizon, env.count, len(actor.weights["log_std"]))),)
        numbers = jax.device_put((np.int32(seed), np.float32(difficulty)))
        chance = _on_device(numbers[0], shapes) if self.on_device else _on_host(seed, shapes)
        given = group.now, group.fresh, actors, chance, numbers[1]
        with self._compiling:
            self._program = self._program or self._compile(*given)
        while True:
            now, batch, moves, report = self._program(*given)
            report = jax.device_get(report)
            if not (report["crowded"] and env.sim.batch.make_room()):  # type: ignore[attr-defined]
                break
        if group.stepper and group.stepper.error:
            raise group.stepper.error
        reward, seen, *terms = report["means"]
        names = [name for name, (weight, _) in env.task.terms.items() if weight]
        if not np.isfinite(report["means"]).all():
            require_finite({f"the reward term {n}": x for n, x in zip(names, terms, strict=True)})
            require_finite({"the observation, or the task's `privileged`": seen})
        ended, success, failed, diverged = report["endings"]
        group.now = now
        group.used |= ended.any(axis=0)
        env.diverged += int(diverged.sum())
        if self.settings.worst < 1:
            group.meet(report["rewards"], ended)
        tally = {"success": list(success[ended]), "failure": list(failed[ended])}
        tally |= {"edge": list(env.edge[np.nonzero(ended)[1]]), "reward": [reward]}
        return batch, moves, tally | {f"reward/{n}": [x] for n, x in zip(names, terms, strict=True)}

    def _compile(self, *given: Any) -> Any:
        return quick_jit(self._steps).lower(*given).compile()

    def _steps(
        self, now: Episodes, fresh: Episodes, actors: tuple, chance: dict, difficulty: Any
    ) -> tuple[Episodes, ppo.Batch, Any, dict[str, Any]]:
        env, (learner, adversary) = self.envs[0], actors

        def advance(now: Episodes, chance: dict) -> tuple[Episodes, tuple]:
            action, move = ppo.explore(learner, now["seen"], chance["action"]), None
            if adversary:
                move = ppo.explore(adversary, now["seen"], chance["move"])
                now = now | {"sim/force": jnp.clip(move, -1, 1) * env.adversary_bounds()}
            after, step = self._compiled.step(now, fresh, action, chance, difficulty)
            terms = [step.terms[name] for name in env.task.terms if name in step.terms]
            earned = jnp.stack([step.reward, jnp.abs(step.seen).sum(axis=1), *terms])
            earned = jnp.where(step.diverged, 0, earned).mean(axis=1)
            return after, (now["seen"], action, move, step._replace(terms={}), earned)

        now, (seen, action, moves, steps, earned) = jax.lax.scan(advance, now, chance)
        batch = self._batch(jnp.concatenate([seen, now["seen"][None]]), action, steps)
        report = {
            "means": earned.mean(axis=0),
            "endings": jnp.stack([batch.ended, steps.success, steps.failed, steps.diverged]),
            "rewards": steps.reward if self.settings.worst < 1 else None,
            "crowded": steps.crowded.any(),
        }
        return now, batch, moves, report

    def _batch(self, inputs: Any, action: Any, steps: Step) -> ppo.Batch:
        env = self.envs[0]
        most = env.count * -(-self.settings.horizon // env.length)
        (at,) = jnp.nonzero(steps.timed_out.ravel(), size=most, fill_value=-1)
        cut = jnp.where(at[:, None] < 0, 0, steps.seen.reshape(steps.reward.size, -1)[at])
        ended = steps.failed | steps.timed_out
        return ppo.Batch(inputs, action, steps.reward, ended, steps.perturbed, cut, at)  # type: ignore[arg-type]


def _on_host(seed: int, shapes: Shapes) -> dict[str, np.ndarray]:
    """Random numbers: standard normal ones, but under the name "uniform"."""
    rng = np.random.default_rng(seed)
    return {
        name: (rng.random if name == "uniform" else rng.standard_normal)(shape, np.float32)
        for name, shape in shapes
    }


@partial(jax.jit, static_argnums=1)
def _on_device(seed: Any, shapes: Shapes) -> dict[str, jax.Array]:
    keys = jax.random.split(jax.random.key(seed), len(shapes))
    return {
        name: (jax.random.uniform if name == "uniform" else jax.random.normal)(key, shape)
        for key, (name, shape) in zip(keys, shapes, strict=True)
    }
