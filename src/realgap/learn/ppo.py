"""Proximal policy optimisation with a critic that sees the truth.

Beside a task that runs in NumPy, so does the actor, since a call there costs microseconds.
The actor and the critic each learn from a batch in one compiled JAX function, at the same time.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from realgap.core.arrays import traced
from realgap.core.errors import InputError
from realgap.core.program import Op, network, run
from realgap.env.environment import Environment, World
from realgap.env.rollout import rollout
from realgap.learn.limits import require_finite, require_memory, require_sound
from realgap.learn.networks import LARGEST_INPUT, Layers, forward, normaliser, orthogonal_layers
from realgap.learn.optimiser import Adam, State
from realgap.learn.quick import quick_jit
from realgap.learn.settings import TrainSettings
from realgap.sim.simulator import Simulator

CLIP = 0.2
WORTH_OPTIMISING = 400_000  # steps. In fewer, a slower update loses less than compiling takes.
ADAM = Adam(eps=1e-6)


class Learner(NamedTuple):
    """All that a checkpoint needs."""

    weights: dict[str, Any]  # "actor" and "critic" layers, and the actions' "log_std"
    optimiser: Any
    rate: Any
    # Running moments of the critic's input, which starts with the actor's observation.
    seen: Any
    mean: Any
    variance: Any


class Batch(NamedTuple):
    """(steps, robots, ...)."""

    inputs: np.ndarray  # the critic's, with one more step at the end
    action: np.ndarray
    reward: np.ndarray
    ended: np.ndarray
    perturbed: np.ndarray  # by chance, as by a push
    # What the critic would have seen next in episodes that hit the time limit, and where in the
    # flattened batch they did. Both are padded to a fixed size, so that nothing is recompiled.
    cut_inputs: np.ndarray
    cut_at: np.ndarray


class Samples(NamedTuple):
    """A batch to learn from, with one row a step."""

    raw: Any  # the critic's inputs
    inputs: Any  # the same, normalised
    action: Any
    advantage: Any  # in units of `spread`
    target: Any  # for the critic
    spread: Any  # one number


def begin(env: Environment, settings: TrainSettings, omniscient_actions: int = 0) -> Learner:
    """A new learner of the task, or of `omniscient_actions` from all that the critic sees."""
    rng, inputs = np.random.default_rng(settings.seed), critic_inputs(env)
    actions = omniscient_actions or len(env.task.interface.commands)
    observed = inputs if omniscient_actions else env.observation

    weights = {
        "actor": orthogonal_layers(rng, [observed.shape[1], *settings.actor, actions], 0.01),
        "critic": orthogonal_layers(rng, [inputs.shape[1], *settings.critic, 1], 0.1),
        "log_std": np.full(actions, np.log(settings.exploration), np.float32),
    }
    moments = inputs.mean(axis=0), inputs.var(axis=0) + np.float32(0.1)
    return Learner(*ADAM.begin(weights), _rate(settings), np.float32(1), *moments)


def _rate(settings: TrainSettings) -> np.float32:
    """The critic's learning rate, and the actor's first. Fewer passes take longer strides."""
    return np.float32(3e-3 / min(settings.epochs, 3))


def adopt(learner: Learner, ops: Sequence[Op]) -> Learner:
    """The learner with this actor, which must be as `actor` makes them."""
    dense = [step.constants for step in ops if step.kind == "dense"]
    layers = [(layer["weight"], layer["bias"]) for layer in dense]
    size = len(learner.weights["actor"][0][0])
    kinds = ["affine", "clip", *["dense", "tanh"] * len(layers)][:-1]
    if [step.kind for step in ops] != kinds or len(layers[0][0]) != size:
        raise InputError(
            "Training can only go on from a plain network that was trained on this task. "
            "Run `realgap train` first."
        )
    weights = learner.weights | {"actor": layers}
    scale, offset = ops[0].constants["scale"], ops[0].constants["offset"]
    mean, variance = np.array(learner.mean), np.array(learner.variance)
    mean[:size], variance[:size] = -offset / scale, np.maximum(scale**-2 - 1e-6, 0)
    # The normaliser is part of the actor, so it must barely move.
    settled = np.float32(1e-4), np.float32(1e7)
    return Learner(*ADAM.begin(weights), *settled, mean, variance)


def with_actor(learner: Learner, other: Learner) -> Learner:
    """The critic of one, and the actor of the other."""
    weights = other.weights | {"critic": learner.weights["critic"]}
    return learner._replace(weights=weights, rate=other.rate)


def with_first_values(learner: Learner, batch: Batch) -> Learner:
    """A new critic starts at the mean reward. From zero, it would take ten updates to get there."""
    *hidden, (weight, bias) = learner.weights["critic"]
    if np.any(bias):
        return learner
    critic = [*hidden, (weight, np.mean(np.asarray(batch.reward), keepdims=True).ravel())]
    return learner._replace(weights=learner.weights | {"critic": critic})


def with_normaliser(learner: Learner, other: Learner) -> Learner:
    """With the other's scaling of what the actor sees, and its own of what only the critic sees."""
    size = len(learner.weights["actor"][0][0])
    mean, variance = np.array(learner.mean), np.array(learner.variance)
    mean[:size], variance[:size] = other.mean[:size], other.variance[:size]
    return learner._replace(mean=mean, variance=variance)


def critic_inputs(env: Environment) -> np.ndarray:
    parts = [env.observation, env.task.privileged(env.state)]
    inputs = np.concatenate(parts, axis=1, dtype=np.float32)
    if not traced(inputs):
        require_sound(env, inputs)
    return inputs


def require_room(world: World, settings: TrainSettings) -> None:
    inputs = critic_inputs(Environment(world, 1, 0, settings.episode, Simulator)).shape[1]
    nets = (inputs, *settings.actor), (inputs, *settings.critic)
    weights = sum(n * m for sizes in nets for n, m in pairwise(sizes))
    # A sample is held as it came and normalised, with its widest layer and its turn in each epoch.
    sample = 3 * inputs + max(map(max, nets)) + 2 * settings.epochs
    require_memory(
        4 * (settings.robots * settings.horizon * sample + 8 * weights),
        f"A batch of {settings.robots:,} `num_envs` by a `horizon` of {settings.horizon:,}",
        "Under [train], lower those, or the widths of `actor` and `critic`.",
    )


def actor(learner: Learner) -> tuple[Op, ...]:
    """The deterministic policy, with its normaliser, from "observation" to "action"."""
    layers = jax.tree.map(np.asarray, learner.weights["actor"])
    size = len(layers[0][0])
    mean, variance = np.asarray(learner.mean)[:size], np.asarray(learner.variance)[:size]
    return (*normaliser(mean, variance + 1e-6), *network(layers, "normalised", "action"))


def mean_action(learner: Learner, observation: np.ndarray) -> np.ndarray:
    """The same, as the learner itself computes it."""
    with jax.default_matmul_precision("highest"):  # A GPU would keep only three digits.
        return np.asarray(_compiled(explore)(acting(learner), observation, np.float32(0)))


def acting(learner: Learner) -> Learner:
    """Without the critic, which may still be learning."""
    weights = {name: learner.weights[name] for name in ("actor", "log_std")}
    return Learner(weights, None, learner.rate, None, learner.mean, learner.variance)


def explore(learner: Learner, inputs: jax.Array, noise: jax.Array) -> jax.Array:
    """An action from the critic's inputs, and standard normal noise."""
    size = len(learner.weights["actor"][0][0])
    normalised = _normalise(inputs[:, :size], learner.mean[:size], learner.variance[:size])
    mean = forward(learner.weights["actor"], normalised)
    return mean + jnp.exp(learner.weights["log_std"]) * noise


def collect(
    env: Environment, learner: Learner, settings: TrainSettings, tally: dict[str, list]
) -> Batch:
    """Run the policy with its exploration noise. Adds what happened to `tally`."""
    ops, deviation = actor(learner), np.exp(np.asarray(learner.weights["log_std"]))
    shape = (settings.horizon, env.count)
    noise = env.state.rng.standard_normal((*shape, len(deviation)), np.float32) * deviation
    inputs, perturbed, rewards, ended, cut_inputs, cut_at = [], [], [], [], [], []
    actions: list[np.ndarray] = []

    def observe() -> None:
        inputs.append(critic_inputs(env))
        perturbed.append(env.state.perturbed > 0)

    def act(values: dict[str, np.ndarray]) -> np.ndarray:
        observe()
        mean = run(ops, {"observation": values["observation"]})["action"]
        actions.append(mean + noise[len(actions)])
        return actions[-1]

    for step, outcome in enumerate(rollout(env, act, settings.horizon, restart=True)):
        if not np.abs(outcome.reward).max() <= np.finfo(np.float32).max:
            terms = {f"the reward term {name}": term for name, term in outcome.terms.items()}
            require_finite(terms | {"the reward": outcome.reward})
        rewards.append(np.float32(outcome.reward))
        ended.append(outcome.failed | outcome.timed_out)
        if len(cut := np.flatnonzero(outcome.timed_out)):
            cut_inputs.append(critic_inputs(env)[cut])
            cut_at.append(step * env.count + cut)
        tally["success"].extend(outcome.success[ended[-1]])
        tally["failure"].extend(outcome.failed[ended[-1]])
        tally["edge"].extend(env.edge[ended[-1]])
        for name, term in outcome.terms.items():
            tally[f"reward/{name}"].append(term.mean())
        tally["reward"].append(outcome.reward.mean())
    observe()
    spare = env.count * -(-settings.horizon // env.length) - sum(map(len, cut_at))
    return Batch(
        np.array(inputs),
        np.array(actions),
        np.array(rewards),
        np.array(ended),
        np.array(perturbed[1:]),
        np.concatenate([*cut_inputs, np.zeros((spare, inputs[0].shape[1]), np.float32)]),
        np.concatenate([*cut_at, np.full(spare, -1)]),
    )


def joined(batches: Sequence[Batch]) -> Batch:
    """The batches of equal groups, side by side."""
    batches = [Batch(*map(np.asarray, batch)) for batch in batches]
    count, groups = batches[0].reward.shape[1], len(batches)
    places = [
        np.where(b.cut_at < 0, -1, (b.cut_at // count * groups + k) * count + b.cut_at % count)
        for k, b in enumerate(batches)
    ]
    inputs, action, reward, ended, perturbed = (
        np.hstack([b[k] for b in batches]) for k in range(5)
    )
    cut_inputs = np.concatenate([batch.cut_inputs for batch in batches])
    return Batch(inputs, action, reward, ended, perturbed, cut_inputs, np.concatenate(places))


def advantages(
    reward: jax.Array, value: jax.Array, ended: ArrayLike, discount: float, trace: float
) -> jax.Array:
    """Generalised advantage estimation. `value` has one more step than the rest."""
    going = discount * (1 - ended)
    td_error = reward + going * value[1:] - value[:-1]

    def back(later: jax.Array, now: tuple) -> tuple[jax.Array, jax.Array]:
        advantage = now[0] + trace * now[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(reward[0]), (td_error, going), reverse=True)[1]


def blank(learner: Learner, settings: TrainSettings, length: int) -> Batch:
    """Of the shapes that training has, if its episodes have this many steps."""
    steps, robots = settings.horizon, settings.robots // settings.groups * settings.groups
    inputs, cuts = len(learner.mean), robots * -(-steps // length)
    zeros = partial(np.zeros, dtype=np.float32)
    action, never = (
        zeros((steps, robots, len(learner.weights["log_std"]))),
        zeros((steps, robots)) > 0,
    )
    given = zeros((steps + 1, robots, inputs)), action, zeros(never.shape), never, never
    return Batch(*given, zeros((cuts, inputs)), np.full(cuts, -1))


def update(
    learner: Learner,
    batch: Batch,
    settings: TrainSettings,
    order: np.ndarray,  # (updates, samples): the rows of each minibatch
    target_kl: float,
    mirror: tuple[np.ndarray, np.ndarray] | None = None,
    anchor: tuple[Layers, float] | None = None,  # an actor to stay near, and how firmly
) -> tuple[Learner, dict[str, jax.Array]]:
    """The measures are ready with the actor. The critic may learn on, during the next steps."""
    aims = target_kl, mirror, anchor, settings.entropy, settings.exploration
    given = learner, batch, order, aims, (settings.discount, settings.trace), _rate(settings)
    learner, batch, order, aims, ahead, rate = jax.device_put(given)
    compiled = partial(_compiled, optimised=settings.steps >= WORTH_OPTIMISING)
    samples, moments, measures = _compiled(_assess)(learner, batch, *ahead)
    parts = [ADAM.part(learner[:2], names) for names in (["actor", "log_std"], ["critic"])]
    with ThreadPoolExecutor(1) as thread:  # JAX runs one thread's programs in turn.
        critic = thread.submit(compiled(_improve_critic), parts[1], samples, order, rate)
        actor, own = compiled(_improve_actor)(parts[0], acting(learner), samples, order, *aims)
    weights, optimiser = ADAM.whole(actor, critic.result())
    return Learner(weights, optimiser, own["learning_rate"], *moments), measures | own


@cache
def _compiled(function: Callable, optimised: bool = False) -> Callable:
    return jax.jit(function) if optimised else quick_jit(function)


def _assess(
    learner: Learner, batch: Batch, discount: float, trace: float
) -> tuple[Samples, tuple, dict[str, jax.Array]]:
    """Also gives the normaliser's next moments, and measures."""
    normalise = partial(_normalise, mean=learner.mean, variance=learner.variance)
    inputs = normalise(batch.inputs)
    value = forward(learner.weights["critic"], inputs)[..., 0]
    # A time limit is no ending: what would have followed is added to the last reward. Rewards
    # are scaled so that a value is an average reward, whatever the discount.
    beyond = forward(learner.weights["critic"], normalise(batch.cut_inputs))[:, 0]
    reward = ((1 - discount) * batch.reward).ravel()
    reward = reward.at[batch.cut_at].add(discount * beyond * (batch.cut_at >= 0))
    reward = reward.reshape(batch.reward.shape)
    error = advantages(reward, value, batch.ended, discount, trace)
    # What a jolt brings is luck, and would be most of the noise. The actor's account stops there.
    fair = jnp.where(batch.perturbed, value[:-1], reward)
    advantage = advantages(fair, value, batch.ended | batch.perturbed, discount, trace)
    spread = advantage.std() + 1e-8
    columns: tuple = batch.inputs[:-1], inputs[:-1], batch.action
    raw, inputs, action = (each.reshape(reward.size, -1) for each in columns)
    gain, target = (advantage - advantage.mean()).ravel() / spread, (error + value[:-1]).ravel()

    seen = learner.seen + len(raw)
    share, shift = len(raw) / seen, raw.mean(axis=0) - learner.mean
    variance = (1 - share) * (learner.variance + share * shift**2) + share * raw.var(axis=0)
    moments = seen, learner.mean + share * shift, variance
    measures = {"value_error": jnp.mean(error**2), "advantage": spread}
    return Samples(raw, inputs, action, gain, target, spread), moments, measures


def _improve_critic(state: State, samples: Samples, order: jax.Array, rate: jax.Array) -> State:
    def loss(weights: dict, rows: jax.Array) -> tuple[jax.Array, tuple]:
        error = forward(weights["critic"], samples.inputs[rows])[:, 0] - samples.target[rows]
        return jnp.mean(error**2) / (4 * samples.spread), ()

    return ADAM.descend(loss, rate, state, order)[0]


def _improve_actor(
    state: State,
    old: Learner,
    samples: Samples,
    order: jax.Array,
    target_kl: float,
    mirror: tuple[jax.Array, jax.Array] | None,
    anchor: tuple[Layers, float] | None,
    entropy: float,
    exploration: float,
) -> tuple[State, dict[str, jax.Array]]:
    size, action = len(old.weights["actor"][0][0]), samples.action
    inputs = samples.inputs[:, :size]

    def log_density(weights: dict, mean: jax.Array, action: ArrayLike) -> jax.Array:
        distance = (action - mean) * jnp.exp(-weights["log_std"])
        return -jnp.sum(distance**2 / 2 + weights["log_std"], axis=-1)

    before = log_density(old.weights, forward(old.weights["actor"], inputs), action)

    def loss(weights: dict, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        count, seen = len(rows), inputs[rows]
        if mirror is not None:  # A quarter of them also go through as their mirror images.
            images = samples.raw[rows[: count // 4], :size] @ mirror[0]
            seen = jnp.vstack([seen, _normalise(images, old.mean[:size], old.variance[:size])])
        mean, mirrored = jnp.split(forward(weights["actor"], seen), [count])
        change = log_density(weights, mean, action[rows]) - before[rows]
        ratio, gain = jnp.exp(change), samples.advantage[rows]
        total = -jnp.minimum(ratio * gain, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * gain).mean()
        # Past the limit an action has no gradient, so it is nudged back inside.
        total += 0.01 * jnp.mean(jnp.maximum(jnp.abs(mean) - 1.1, 0) ** 2)
        total -= entropy * weights["log_std"].sum()
        if anchor is not None:
            away = (mean - forward(anchor[0], seen[:count])) / exploration
            total += anchor[1] * jnp.mean(jnp.sum(away**2, -1)) / 2
        if mirror is not None:
            apart = (mirrored - mean[: count // 4] @ mirror[1]) * jnp.exp(-old.weights["log_std"])
            total += 0.1 * jnp.mean(jnp.sum(apart**2, -1))
        return total, jnp.mean(ratio - 1 - change)

    rates = {"actor": old.rate, "log_std": 2 * old.rate}
    (weights, optimiser), kl = ADAM.descend(loss, rates, state, order)
    weights["log_std"] = jnp.minimum(weights["log_std"], jnp.log(exploration))
    kl = kl[-max(len(kl) // 4, 1) :].mean()
    rate = old.rate * jnp.clip((target_kl / (kl + 1e-8)) ** 0.5, 0.7, 1.3)
    measures = {"kl": kl, "learning_rate": jnp.clip(rate, 2e-5, 5e-3)}
    return (weights, optimiser), measures | {"exploration": jnp.exp(weights["log_std"]).mean()}


def _normalise(inputs: Any, mean: Any, variance: Any) -> jax.Array:
    return jnp.clip((inputs - mean) / jnp.sqrt(variance + 1e-6), -LARGEST_INPUT, LARGEST_INPUT)
