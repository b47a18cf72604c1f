"""A batch of steps and the update from it, as one compiled program that stays on the device."""

from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from realgap.env.compiled import Compiled, Episodes, Step
from realgap.learn import ppo
from realgap.learn.environment import ADVERSARY, TrainingEnvironment
from realgap.learn.limits import IN_UPDATE, require_finite
from realgap.learn.networks import Layers

Learners = tuple[ppo.Learner, ppo.Learner | None]  # the policy's, and any adversary's


class DeviceTrainer:
    """`env` stays on the host, where it only draws the episodes to come.

    A robot restarts into the same one until the next are drawn, an episode's length later.
    """

    def __init__(self, env: TrainingEnvironment) -> None:
        self.env, self.settings = env, env.settings
        self._compiled = Compiled(env, ppo.critic_inputs)
        self._iterate = jax.jit(self._iteration)

    def begin(self, pool: Executor) -> None:
        """Start from the episodes that `env` holds. `pool` draws later ones in the background."""
        self._pool, self._age = pool, 0
        self._now, self._robots = self._upload()
        self._earned = np.where(self.env.deadline == self.env.length, 0, np.nan)
        self._key = jax.random.key(self.env.state.rng.integers(2**31))
        self._fresh, self._fresh_robots = self._draw()
        self._next = pool.submit(self._draw)

    def pause(self) -> TrainingEnvironment:
        """The environment, once it has finished drawing, so that its ranges may be changed."""
        self._next.result()
        return self.env

    def improve(
        self, learners: Learners, target_kl: float, anchor: tuple[Layers, float] | None
    ) -> tuple[ppo.Learner, ppo.Learner | None, dict[str, Any]]:
        """Also returns what happened, as `ppo.collect` tallies it."""
        env = self.env
        if self._age >= env.length:
            self._fresh, self._fresh_robots = self._next.result()
            self._next, self._age = self._pool.submit(self._draw), 0
        self._age += self.settings.horizon
        numbers = jax.device_put(np.array([env.state.difficulty, target_kl], np.float32))
        given = self._now, self._key, learners, self._fresh, numbers, anchor
        while True:
            now, key, (learner, adversary), report = self._iterate(*given)
            report = jax.device_get(report)
            if not (report["crowded"] and env.sim.batch.make_room()):  # type: ignore[attr-defined]
                break
        self._now, self._key = now, key
        return learner, adversary, self._tally(report)

    def _draw(self) -> tuple[Episodes, np.ndarray]:
        self.env.restart(self.env.sim.everyone)
        return self._upload()

    def _upload(self) -> tuple[Episodes, np.ndarray]:
        return jax.device_put(self._compiled.episodes()), self.env.parameters.copy()

    def _iteration(
        self,
        now: Episodes,
        key: Any,
        learners: Learners,
        fresh: Episodes,
        numbers: Any,
        anchor: Any,
    ) -> tuple[Episodes, Any, Learners, dict[str, Any]]:
        settings, env, (learner, adversary) = self.settings, self.env, learners
        key, shuffling, stepping = jax.random.split(key, 3)
        difficulty, target_kl = numbers

        def advance(now: Episodes, key: Any) -> tuple[Episodes, tuple]:
            keys, move = jax.random.split(key, 3), None
            action = ppo.explore(learner, now["seen"], keys[0])
            if adversary:
                move = ppo.explore(adversary, now["seen"], keys[1])
                now = now | {"sim/force": jnp.clip(move, -1, 1) * env.adversary_bounds()}
            after, step = self._compiled.step(now, fresh, action, keys[2], difficulty)
            return after, (now["seen"], action, move, step)

        now, (seen, action, move, steps) = jax.lax.scan(
            advance, now, jax.random.split(stepping, settings.horizon)
        )
        batch = self._batch(jnp.concatenate([seen, now["seen"][None]]), action, steps)
        size = batch.reward.size
        order = jax.vmap(lambda key: jax.random.permutation(key, size))(
            jax.random.split(shuffling, settings.epochs)
        )
        order = order[:, : size - size % settings.minibatches]
        order = order.reshape(settings.epochs * settings.minibatches, -1)
        given = order, env.task.mirror, target_kl, *ppo.constants(settings), anchor
        learner, measures = ppo.update(learner, batch, *given)
        if adversary:
            own = ppo.constants(settings.model_copy(update=ADVERSARY))
            batch = batch._replace(action=move, reward=-batch.reward)
            adversary, _ = ppo.update(adversary, batch, order, None, target_kl, *own)
        weights = jax.tree.leaves((learner, adversary, measures))
        report = {
            "terms": {name: term.mean() for name, term in steps.terms.items()},
            "measures": measures | {"reward": steps.reward.mean()},
            "seen": jnp.abs(batch.inputs).sum(),
            "weights": sum(jnp.abs(each).sum() for each in weights),
            "endings": jnp.stack([batch.ended, steps.success, steps.failed]),
            "rewards": steps.reward if settings.worst < 1 else None,
            "diverged": steps.diverged.sum(),
            "crowded": steps.crowded.any(),
        }
        return now, key, (learner, adversary), report

    def _batch(self, inputs: Any, action: Any, steps: Step) -> ppo.Batch:
        most = self.env.count * -(-self.settings.horizon // self.env.length)
        (at,) = jnp.nonzero(steps.timed_out.ravel(), size=most, fill_value=-1)
        cut = jnp.where(at[:, None] < 0, 0, steps.seen.reshape(steps.reward.size, -1)[at])
        ended = steps.failed | steps.timed_out
        return ppo.Batch(inputs, action, steps.reward, ended, steps.jolted, cut, at)  # type: ignore[arg-type]

    def _tally(self, report: dict[str, Any]) -> dict[str, Any]:
        env, terms, (ended, success, failed) = self.env, report["terms"], report["endings"]
        require_finite({f"the reward term {name}": mean for name, mean in terms.items()})
        require_finite({"the observation, or the task's `privileged`": report["seen"]})
        require_finite({"an update of the networks": report["weights"]}, IN_UPDATE)
        env.diverged += int(report["diverged"])
        if self.settings.worst < 1:
            self._meet(report["rewards"], ended)
        tally = {"success": list(success[ended]), "failure": failed[ended]}
        tally["edge"] = list(np.broadcast_to(env.edge, ended.shape)[ended])
        return tally | {f"reward/{name}": mean for name, mean in terms.items()} | report["measures"]

    def _meet(self, rewards: np.ndarray, ended: np.ndarray) -> None:
        """Note the robot and the reward of each whole episode, to find the hardest by."""
        for reward, rows in zip(rewards, ended, strict=True):
            self._earned += reward
            whole = rows & ~np.isnan(self._earned)
            self.env.met += zip(self._earned[whole], self._robots[whole], strict=True)
            self._earned[rows], self._robots[rows] = 0, self._fresh_robots[rows]
