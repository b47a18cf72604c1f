"""PPO's written-out gradients against JAX's, and its update in NumPy against the compiled one."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from realgap.learn import ppo
from realgap.learn.networks import small_layers
from realgap.learn.optimiser import Adam, State
from realgap.learn.settings import TrainSettings
from realgap.learn.update import Aims, actor_gradient, assess, critic_gradient, update

STEPS, ROBOTS, SEEN, INPUTS, ACTIONS = 6, 8, 3, 5, 2
ROWS = np.arange(5, 45)


def example(seed):
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    actor = [(6 * weight, normal(len(bias))) for weight, bias in small_layers(rng, [SEEN, 4, 4, 2])]
    weights = {"actor": actor, "critic": small_layers(rng, [INPUTS, 4, 1]), "log_std": normal(2)}
    moments = np.float32(9), normal(INPUTS), 1 + normal(INPUTS) ** 2
    learner = ppo.Learner(weights, State.of(weights)[1:], np.float32(0.01), *moments)
    inputs, flags = normal(STEPS + 1, ROBOTS, INPUTS), normal(2, STEPS, ROBOTS) > 1
    action = ppo.explore(learner, inputs[:-1].reshape(-1, INPUTS), normal(STEPS * ROBOTS, 2))
    steps = inputs, action.reshape(STEPS, ROBOTS, 2), normal(STEPS, ROBOTS), *flags
    batch = ppo.Batch(*steps, normal(3, INPUTS), np.array([47, 2, -1]))
    mirror = normal(SEEN, SEEN), normal(ACTIONS, ACTIONS)
    return learner, batch, Aims(0.02, 0.03, 2.0, mirror, (small_layers(rng, [SEEN, 2]), 0.4))


def perceptron(layers, x):
    for k, (weight, bias) in enumerate(layers):
        x = (jnp.tanh(x) if k else x) @ weight + bias
    return x


@jax.jit
@jax.grad
def by_jax(weights, old, samples, aims):
    raw, action, gain = samples.raw[ROWS], samples.action[ROWS], samples.advantage[ROWS]
    inputs = ppo.normalise(old, raw)

    def policy(weights):
        mean = perceptron(weights["actor"], inputs[:, :SEEN])
        return mean, jax.scipy.stats.norm.logpdf(action, mean, jnp.exp(weights["log_std"])).sum(1)

    mean, density = policy(weights)
    ratio = jnp.exp(density - policy(old.weights)[1])
    image = perceptron(weights["actor"], ppo.normalise(old, raw[:10, :SEEN] @ aims.mirror[0]))
    apart = (image - mean[:10] @ aims.mirror[1]) / jnp.exp(old.weights["log_std"])
    away = (mean - perceptron(aims.anchor[0], inputs[:, :SEEN])) / aims.exploration
    error = perceptron(weights["critic"], inputs)[:, 0] - samples.target[ROWS]
    return (
        -jnp.minimum(ratio * gain, jnp.clip(ratio, 0.8, 1.2) * gain).mean()
        - aims.entropy * weights["log_std"].sum()
        + 0.01 * (jnp.maximum(jnp.abs(mean) - 1.1, 0) ** 2).mean()
        + aims.anchor[1] * (away**2).sum(1).mean() / 2
        + 0.1 * (apart**2).sum(1).mean()
        + (error**2).mean() / (4 * samples.spread)
    )


def assert_alike(one, other, tolerance):
    for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, atol=tolerance * (1e-2 + np.abs(b).max()))


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_the_gradients_are_those_of_the_losses(seed):
    old, batch, aims = example(seed)
    samples = assess(old, batch, 0.9, 0.8)[0]
    weights = jax.tree.map(lambda leaf: 1.05 * leaf, old.weights)  # Some ratios are clipped.
    own = actor_gradient(weights, old, samples, ROWS, aims)[0]
    own |= critic_gradient(weights, samples, ROWS)
    assert_alike(own, by_jax(weights, old, samples, aims), 2e-4)


def test_the_compiled_update_is_numpys():
    learner, batch, aims = example(0)
    given = learner, batch, TrainSettings(epochs=2, minibatches=2)
    results = [update(*given, np.random.default_rng(0), aims, jit) for jit in (False, True)]
    assert_alike(*results, 1e-4)
    assert np.abs(results[0][0].weights["log_std"] - learner.weights["log_std"]).max() > 0.01


@pytest.mark.parametrize(("clip", "scale"), [(None, 1), (9, 1), (1, 0.2)])
def test_adams_steps_under_a_steady_gradient_follow_its_closed_form(clip, scale):
    gradient, state = np.float32([3, -4]), State.of([np.zeros(2, np.float32)])
    for _ in range(9):
        state = Adam(clip, eps=0.5).step(state, [gradient], 0.1)
    expected = -0.9 * scale * gradient / (np.abs(scale * gradient) + 0.5)
    np.testing.assert_allclose(state.weights[0], expected, rtol=1e-4)


def test_a_short_run_waits_for_no_compiler(tmp_path):
    code = f"""
import sys, realgap
from realgap.demo import EXAMPLES
from realgap.learn import train
train.TEST_ROBOTS = 2
realgap.init(EXAMPLES / "arm.xml", {str(tmp_path / "p")!r}, task="reach").train(steps=1)
sys.exit("jax" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
