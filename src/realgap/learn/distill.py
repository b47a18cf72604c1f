"""Teach a small network to act as a large one does, in the states that the small one reaches.

A student that only watched would never see its own mistakes. So after the first round it drives,
the teacher says what it would have done, and the student learns from all rounds so far (DAgger).
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from threadpoolctl import threadpool_limits

from realgap.core.program import Op, network, op, run
from realgap.core.progress import Progress, silent
from realgap.tasks.environment import Environment, World

STEPS = 300_000
ROUNDS, ROBOTS = 8, 128
BATCH, BURST = 256, 50  # samples in an update, and updates in one compiled call
REUSE = 30  # how often a sample is learned from, on average
SHAKE = 0.15  # the most noise on an action, so that recoveries are seen too
LARGEST_INPUT = 6.0  # standard deviations
STREAM = 20  # of random numbers, which neither training nor validation uses
OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())
Layers = list[tuple[Any, Any]]


def untrained(seen: np.ndarray, hidden: Sequence[int], actions: int) -> tuple[Op, ...]:
    """A network of a student's form for observations like `seen`, to measure what it would cost."""
    layers = _layers(np.random.default_rng(0), [seen.shape[1], *hidden, actions])
    return _student(_normaliser(seen), layers)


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
    rng = env.state.rng
    env.deadline[:] = rng.integers(1, env.length + 1, ROBOTS)  # so that all stages are seen at once
    length = max(steps // (ROUNDS * ROBOTS), 1)
    seen, wanted = _drive(env, teacher, teacher, length)
    normaliser = _normaliser(seen)
    layers = _layers(rng, [seen.shape[1], *hidden, wanted.shape[1]])
    state = OPTIMISER.init(layers)
    bursts = max(REUSE * steps // (ROUNDS * BURST * BATCH), 1)
    # The rate falls to nothing over the last half, to settle on the finest detail.
    rates = 4e-3 * np.minimum(np.linspace(2, 0, ROUNDS * bursts * BURST), 1)
    for done, round_rates in enumerate(np.float32(rates).reshape(ROUNDS, bursts, BURST)):
        progress("distill", done / ROUNDS, f"round {done + 1} of {ROUNDS}")
        if done:
            more = _drive(env, _student(normaliser, layers), teacher, length)
            seen, wanted = np.vstack([seen, more[0]]), np.vstack([wanted, more[1]])
        inputs = run(normaliser, {"observation": seen})["normalised"]
        for rate in round_rates:
            rows = rng.integers(len(seen), size=(BURST, BATCH))
            layers, state = _learn(layers, state, inputs[rows], wanted[rows], rate)
    progress("distill", 1.0, f"{ROUNDS} rounds")
    return _student(normaliser, layers)


def _drive(
    env: Environment, driver: Sequence[Op], teacher: Sequence[Op], length: int
) -> tuple[np.ndarray, np.ndarray]:
    """What `driver` saw, and what the teacher would have done."""
    shake, seen, wanted = SHAKE * np.linspace(0, 1, env.count)[:, None] ** 2, [], []
    for _ in range(length):
        seen.append(env.observation.copy())
        wanted.append(run(teacher, dict(env.values))["action"])
        action = run(driver, dict(env.values))["action"]
        noise = shake * env.state.rng.standard_normal(action.shape)
        outcome = env.step(action + noise.astype(np.float32))
        if len(ended := np.flatnonzero(outcome.failed | outcome.timed_out)):
            env.restart(ended)
    inputs, actions = np.vstack(seen), np.vstack(wanted)
    whole = np.isfinite(inputs).all(axis=1) & np.isfinite(actions).all(axis=1)
    return inputs[whole], actions[whole]


@jax.jit
def _learn(
    layers: Layers, state: Any, inputs: jax.Array, wanted: jax.Array, rates: jax.Array
) -> tuple[Layers, Any]:
    def loss(layers: Layers, x: jax.Array, target: jax.Array) -> jax.Array:
        for weight, bias in layers[:-1]:
            x = jnp.tanh(x @ weight + bias)
        action = x @ layers[-1][0] + layers[-1][1]
        # Beyond its limit, every action is the same one.
        error = action - jnp.clip(target, -1, 1)
        error = jnp.where((jnp.abs(target) >= 1) & (error * target > 0), 0, error)
        # Nearly the absolute error, or sudden switches would outweigh the detail that balances.
        return jnp.sqrt(error**2 + 0.03**2).mean()

    def descend(carry: tuple, batch: tuple) -> tuple[tuple, None]:
        (layers, state), (x, target, rate) = carry, batch
        step, state = OPTIMISER.update(jax.grad(loss)(layers, x, target), state)
        return (jax.tree.map(lambda w, s: w - rate * s, layers, step), state), None

    return jax.lax.scan(descend, (layers, state), (inputs, wanted, rates))[0]


def _layers(rng: np.random.Generator, sizes: Sequence[int]) -> Layers:
    return [
        (np.float32(rng.normal(0, 0.5 / np.sqrt(n), (n, m))), np.zeros(m, np.float32))
        for n, m in pairwise(sizes)
    ]


def _normaliser(seen: np.ndarray) -> tuple[Op, ...]:
    scale = 1 / np.sqrt(seen.var(axis=0, dtype=float) + 1e-4)
    offset = -seen.mean(axis=0, dtype=float) * scale
    return (
        op("affine", ["observation"], "scaled", scale=scale, offset=offset),
        op("clip", ["scaled"], "normalised", low=-LARGEST_INPUT, high=LARGEST_INPUT),
    )


def _student(normaliser: Sequence[Op], layers: Layers) -> tuple[Op, ...]:
    return (*normaliser, *network(layers, "normalised", "action"))
