"""Teach a small network to act as a large one does."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.program import Op, network, op, run
from realgap.core.progress import Progress, silent
from realgap.learn.dagger import ROUNDS, STREAM, advance, dagger
from realgap.learn.descent import Data, Descent, layers
from realgap.learn.limits import require_finite
from realgap.tasks.environment import Environment, World

STEPS = 300_000
ROBOTS = 128
BATCH = 256  # samples in an update
REUSE = 30  # how often a sample is learned from, on average
LARGEST_INPUT = 6.0  # standard deviations


def untrained(
    seen: np.ndarray, hidden: Sequence[int], actions: int, seed: int = 0
) -> tuple[Op, ...]:
    """A network from "observation" to "action", for observations like `seen`."""
    weights = layers(np.random.default_rng(seed), [seen.shape[1], *hidden, actions])
    return (*normaliser(seen), *network(weights, "normalised", "action"))


@threadpool_limits.wrap(limits=1)
def distill(
    world: World,
    teacher: Sequence[Op],
    hidden: Sequence[int],
    steps: int = STEPS,
    seed: int = 0,
    progress: Progress = silent,
) -> tuple[Op, ...]:
    """A network from "observation" to "action", with these hidden layers."""
    episode = world.task.learning.get("episode", world.task.seconds)
    env = Environment(world, ROBOTS, [seed, STREAM], episode)
    # So that all stages are seen at once.
    env.deadline[:] = env.state.rng.integers(1, env.length + 1, ROBOTS)
    length = max(steps // (ROUNDS * ROBOTS), 1)
    first = _drive(env, teacher, teacher, length)
    student = untrained(first["observation"], hidden, first["wanted"].shape[1], seed)

    def gather(student: Sequence[Op], done: int) -> Data:
        return _drive(env, student, teacher, length) if done else first

    updates = REUSE * steps // BATCH
    return dagger(Descent(student, action_error), gather, updates, BATCH, seed, "distill", progress)


def normaliser(seen: np.ndarray) -> tuple[Op, ...]:
    """From "observation" to "normalised"."""
    require_finite({"the observation": seen})
    scale = 1 / np.sqrt(seen.var(axis=0, dtype=float) + 1e-4)
    offset = -seen.mean(axis=0, dtype=float) * scale
    return (
        op("affine", ["observation"], "scaled", scale=scale, offset=offset),
        op("clip", ["scaled"], "normalised", low=-LARGEST_INPUT, high=LARGEST_INPUT),
    )


def action_error(values: dict[str, jax.Array]) -> jax.Array:
    """How far "action" is from "wanted"."""
    target = values["wanted"]
    error = values["action"] - jnp.clip(target, -1, 1)
    # Beyond its limit, every action is the same one.
    error = jnp.where((jnp.abs(target) >= 1) & (error * target > 0), 0, error)
    # Nearly the absolute error, or sudden switches would outweigh the detail that balances.
    return jnp.sqrt(error**2 + 0.03**2).mean()


def _drive(env: Environment, driver: Sequence[Op], teacher: Sequence[Op], length: int) -> Data:
    """What `driver` saw, and what the teacher would have done."""
    seen, wanted = [], []
    for _ in range(length):
        seen.append(env.observation.copy())
        wanted.append(run(teacher, dict(env.values))["action"])
        advance(env, run(driver, dict(env.values))["action"])
    return {"observation": np.vstack(seen), "wanted": np.vstack(wanted)}
