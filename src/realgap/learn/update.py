"""PPO's update from one batch. The actor and the critic learn at the same time.

The gradients are written out, so that one definition runs at once in NumPy, or compiled by JAX.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from optree import tree_map

from realgap.core.arrays import Array, library, traced
from realgap.learn.limits import IN_UPDATE, require_finite
from realgap.learn.networks import Layers, backward, forward
from realgap.learn.optimiser import Adam, State
from realgap.learn.ppo import Batch, Learner, acting, first_rate, normalise
from realgap.learn.settings import TrainSettings

CLIP = 0.2
WORTH_A_THREAD = 400  # rows in a minibatch. With fewer, two threads only fight for Python's lock.
ADAM = Adam(eps=1e-6)


class Aims(NamedTuple):
    """What the actor is held to, beside the reward."""

    target_kl: float
    entropy: float
    exploration: float
    mirror: tuple[Array, Array] | None = None  # of the observation, and of the action
    anchor: tuple[Layers, float] | None = None  # an actor to stay near, and how firmly


class Samples(NamedTuple):
    """A batch to learn from, with one row a step."""

    raw: Array  # the critic's inputs
    inputs: Array  # the same, normalised
    action: Array
    density: Array  # the action's logarithmic one, under the actor that took it
    advantage: Array  # in units of `spread`
    target: Array  # for the critic
    spread: Array  # one number


def update(
    learner: Learner,
    batch: Batch,
    settings: TrainSettings,
    rng: np.random.Generator,
    aims: Aims,
    compiled: bool = False,
) -> tuple[Learner, dict[str, Any]]:
    """Also gives measures. A compiled critic may learn on, during the next steps."""
    size = batch.reward.size
    rows = size - size % settings.minibatches
    order = np.array([rng.permutation(size)[:rows] for _ in range(settings.epochs)], np.int32)
    order = order.reshape(settings.epochs * settings.minibatches, -1)
    given = learner, batch, order, aims, (settings.discount, settings.trace), first_rate(settings)
    put, prepared, get = _runner(compiled)
    learner, batch, order, aims, ahead, rate = put(given)
    samples, moments, measures = prepared(assess)(learner, batch, *ahead)
    whole = State(learner.weights, *learner.optimiser)
    actor, critic = whole.part(["actor", "log_std"]), whole.part(["critic"])
    with ThreadPoolExecutor(1) as thread:  # JAX runs one thread's programs in turn.
        learning = thread.submit(prepared(_improve_critic), critic, samples, order, rate)
        if not compiled and order.shape[1] < WORTH_A_THREAD:
            learning.result()
        actor, own = prepared(_improve_actor)(actor, acting(learner), samples, order, aims)
    weights, *optimiser = actor.joined(learning.result())
    measures = get(measures | own)
    require_finite({"an update of the networks": list(measures.values())}, IN_UPDATE)
    return Learner(weights, tuple(optimiser), own["learning_rate"], *moments), measures


def advantages(reward: Array, value: Array, ended: Array, discount: float, trace: float) -> Array:
    """Generalised advantage estimation. `value` has one more step than the rest."""
    going = discount * (~ended).astype(value.dtype)
    td_error = reward + going * value[1:] - value[:-1]

    def back(later: Array, now: Array) -> tuple[Array, Array]:
        advantage = now[0] + trace * now[1] * later
        return advantage, advantage

    steps = library(value).stack([td_error, going], axis=1)[::-1]
    return _scan(back, 0 * reward[0], steps)[1][::-1]


def assess(
    learner: Learner, batch: Batch, discount: float, trace: float
) -> tuple[Samples, tuple, dict[str, Array]]:
    """Also gives the normaliser's next moments, and measures."""
    xp, weights = library(batch.reward), learner.weights
    inputs = normalise(learner, batch.inputs.reshape(-1, len(learner.mean)))
    value = forward(weights["critic"], inputs)[-1].reshape(batch.inputs.shape[:2])
    # A time limit is no ending: what would have followed is added to the last reward. Rewards
    # are scaled so that a value is an average reward, whatever the discount.
    beyond = forward(weights["critic"], normalise(learner, batch.cut_inputs))[-1][:, 0]
    reward = _added((1 - discount) * batch.reward, batch.cut_at, discount * beyond)
    error = advantages(reward, value, batch.ended, discount, trace)
    # What a jolt brings is luck, and would be most of the noise. The actor's account stops there.
    fair = xp.where(batch.perturbed, value[:-1], reward)
    advantage = advantages(fair, value, batch.ended | batch.perturbed, discount, trace)
    spread = advantage.std() + 1e-8
    raw, action = (each.reshape(reward.size, -1) for each in (batch.inputs[:-1], batch.action))
    gain, target = (advantage - advantage.mean()).ravel() / spread, (error + value[:-1]).ravel()
    inputs = inputs[: len(raw)]
    mean = forward(weights["actor"], inputs[:, : len(weights["actor"][0][0])])[-1]
    density = _log_density(weights, mean, action)[0]

    seen = learner.seen + len(raw)
    share, shift = len(raw) / seen, raw.mean(axis=0) - learner.mean
    variance = (1 - share) * (learner.variance + share * shift**2) + share * raw.var(axis=0)
    moments = seen, learner.mean + share * shift, variance
    measures = {"value_error": xp.mean(error**2), "advantage": spread}
    return Samples(raw, inputs, action, density, gain, target, spread), moments, measures


def critic_gradient(weights: dict, samples: Samples, rows: Array) -> dict:
    """Of mean (value - target)² / (4 spread)."""
    activations = forward(weights["critic"], samples.inputs[rows])
    slope = (activations[-1] - samples.target[rows, None]) / (2 * samples.spread * len(rows))
    return {"critic": backward(weights["critic"], activations, slope)}


def actor_gradient(
    weights: dict, old: Learner, samples: Samples, rows: Array, aims: Aims
) -> tuple[dict, Array]:
    """Of the sum of the losses in the comments. Also estimates the KL divergence from `old`."""
    xp, count, size = library(rows), len(rows), len(weights["actor"][0][0])
    seen = samples.inputs[rows, :size]
    if aims.mirror is not None:  # A quarter of them also go through as their mirror images.
        images = samples.raw[rows[: count // 4], :size] @ aims.mirror[0]
        seen = xp.vstack([seen, normalise(old, images)])
    activations = forward(weights["actor"], seen)
    mean, mirrored = activations[-1][:count], activations[-1][count:]
    # -mean min(ratio × advantage, clipped ratio × advantage) - entropy × Σ log_std
    density, distance = _log_density(weights, mean, samples.action[rows])
    change, gain = density - samples.density[rows], samples.advantage[rows]
    ratio = xp.exp(change)
    clipped = xp.where(gain > 0, ratio > 1 + CLIP, ratio < 1 - CLIP)
    pull = xp.where(clipped, 0, -ratio * gain / count)
    slope = pull[:, None] * distance * xp.exp(-weights["log_std"])
    log_std = pull @ (distance**2 - 1) - aims.entropy
    # 0.01 mean (|mean| - 1.1)₊². Past its limit an action has no other gradient.
    slope += 0.02 / mean.size * (mean - xp.clip(mean, -1.1, 1.1))
    if aims.anchor is not None:  # weight × mean |(mean - anchor's) / exploration|² / 2
        layers, weight = aims.anchor
        slope += weight / aims.exploration**2 / count * (mean - forward(layers, seen[:count])[-1])
    if aims.mirror is not None:  # 0.1 mean |(mean of the image - image of the mean) / deviation|²
        some = len(mirrored)
        apart = (mirrored - mean[:some] @ aims.mirror[1]) * xp.exp(-2 * old.weights["log_std"])
        apart *= 0.2 / max(some, 1)
        slope = xp.vstack([slope[:some] - apart @ aims.mirror[1].T, slope[some:], apart])
    gradient = {"actor": backward(weights["actor"], activations, slope), "log_std": log_std}
    return gradient, xp.mean(ratio - 1 - change)


def _improve_critic(state: State, samples: Samples, order: Array, rate: Array) -> State:
    def step(state: State, rows: Array) -> tuple[State, tuple]:
        return ADAM.step(state, critic_gradient(state.weights, samples, rows), rate), ()

    return _scan(step, state, order)[0]


def _improve_actor(
    state: State, old: Learner, samples: Samples, order: Array, aims: Aims
) -> tuple[State, dict[str, Array]]:
    def step(state: State, rows: Array) -> tuple[State, Array]:
        gradient, kl = actor_gradient(state.weights, old, samples, rows, aims)
        return ADAM.step(state, gradient, {"actor": old.rate, "log_std": 2 * old.rate}), kl

    xp, (state, kl) = library(order), _scan(step, state, order)
    log_std = xp.minimum(state.weights["log_std"], xp.log(aims.exploration))
    kl = kl[-max(len(kl) // 4, 1) :].mean()
    rate = old.rate * xp.clip((aims.target_kl / (xp.maximum(kl, 0) + 1e-8)) ** 0.5, 0.7, 1.3)
    measures = {"kl": kl, "learning_rate": xp.clip(rate, 2e-5, 5e-3)}
    state = state._replace(weights=state.weights | {"log_std": log_std})
    return state, measures | {"exploration": xp.exp(log_std).mean()}


def _log_density(weights: dict, mean: Array, action: Array) -> tuple[Array, Array]:
    """Up to a constant, and the action's distance from the mean in deviations."""
    distance = (action - mean) * library(mean).exp(-weights["log_std"])
    return -(distance**2).sum(axis=1) / 2 - weights["log_std"].sum(), distance


def _added(array: Array, places: Array, values: Array) -> Array:
    """With values added at distinct places of the flattened array. A place of -1 is none."""
    flat = library(array).append(array, array.dtype.type(0))
    if traced(flat):
        flat = flat.at[places].add(values)
    else:
        flat[places] += values
    return flat[:-1].reshape(array.shape)


def _scan(step: Callable, carry: Any, rows: Array) -> tuple[Any, Array]:
    """`jax.lax.scan`, for NumPy's rows too."""
    if traced(rows):
        import jax

        return jax.lax.scan(step, carry, rows)
    results = []
    for row in rows:
        carry, result = step(carry, row)
        results.append(result)
    return carry, np.array(results)


def _single(number: Any) -> np.ndarray:
    """As precise as JAX would hold it."""
    return np.asarray(number, np.float32 if np.result_type(number).kind == "f" else None)


def _runner(compiled: bool) -> tuple[Callable, Callable, Callable]:
    """What hands numbers over, what prepares a function, and what takes numbers back."""
    if not compiled:  # What is not finite is named afterward.
        return partial(tree_map, _single), np.errstate(all="ignore"), dict
    import jax

    return jax.device_put, jax.jit, jax.device_get
