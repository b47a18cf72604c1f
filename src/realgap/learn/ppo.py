"""Proximal policy optimisation with a critic that sees the truth: the learner, and its batches."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from optree import tree_map

from realgap.core.arrays import Array, library, traced
from realgap.core.errors import InputError
from realgap.core.program import Op, network, run
from realgap.env.environment import Environment, World
from realgap.env.rollout import rollout
from realgap.learn.limits import require_finite, require_memory, require_sound
from realgap.learn.networks import LARGEST_INPUT, forward, normaliser, orthogonal_layers
from realgap.learn.optimiser import State
from realgap.learn.settings import TrainSettings
from realgap.sim.simulator import Simulator


class Learner(NamedTuple):
    """All that a checkpoint needs."""

    weights: dict[str, Any]  # "actor" and "critic" layers, and the actions' "log_std"
    optimiser: tuple  # the rest of its `State`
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
    return Learner(weights, State.of(weights)[1:], first_rate(settings), np.float32(1), *moments)


def first_rate(settings: TrainSettings) -> np.float32:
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
    return Learner(weights, State.of(weights)[1:], *settled, mean, variance)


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
    layers = tree_map(np.asarray, learner.weights["actor"])
    size = len(layers[0][0])
    mean, variance = np.asarray(learner.mean)[:size], np.asarray(learner.variance)[:size]
    return (*normaliser(mean, variance + 1e-6), *network(layers, "normalised", "action"))


def mean_action(learner: Learner, observation: np.ndarray) -> np.ndarray:
    """The same, as the learner itself computes it."""
    return explore(tree_map(np.asarray, acting(learner)), observation, np.float32(0))


def acting(learner: Learner) -> Learner:
    """Without the critic, which may still be learning."""
    weights = {name: learner.weights[name] for name in ("actor", "log_std")}
    return Learner(weights, (), learner.rate, None, learner.mean, learner.variance)


def explore(learner: Learner, inputs: Array, noise: Array) -> Array:
    """An action from the critic's inputs, and standard normal noise."""
    layers = learner.weights["actor"]
    mean = forward(layers, normalise(learner, inputs[:, : len(layers[0][0])]))[-1]
    return mean + library(inputs).exp(learner.weights["log_std"]) * noise


def normalise(learner: Learner, inputs: Array) -> Array:
    """Rows of the critic's inputs, or of their first columns."""
    xp, size = library(inputs), inputs.shape[1]
    scaled = (inputs - learner.mean[:size]) / xp.sqrt(learner.variance[:size] + 1e-6)
    return xp.clip(scaled, -LARGEST_INPUT, LARGEST_INPUT)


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
