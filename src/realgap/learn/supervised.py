"""Supervised learning of any network, which JAX differentiates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from realgap.core import vision
from realgap.core.operations import KINDS
from realgap.core.program import Op
from realgap.learn.limits import IN_UPDATE, require_finite
from realgap.learn.optimiser import Adam, State

Data = Mapping[str, np.ndarray]  # one row a sample. An array of uint8 stands for 0 to 1.
Loss = Callable[[dict[str, jax.Array]], jax.Array]


class Supervised:
    """Lowers `loss` by changing each weight and bias in `ops`.

    `loss` is given a minibatch of the data, with the output of every operation.
    """

    def __init__(self, ops: Sequence[Op], loss: Loss) -> None:
        weights = {
            step.output: {name: step.constants[name] for name in ("weight", "bias")}
            for step in ops
            if "weight" in step.constants
        }
        self._ops, self.state = tuple(ops), State.of(weights)

        def error(weights: dict, batch: dict[str, jax.Array]) -> jax.Array:
            given = {name: x / 255 if x.dtype == np.uint8 else x for name, x in batch.items()}
            given = {name: x.astype(np.float32) for name, x in given.items()}
            return loss(evaluate(self._with(weights), given))

        def step(rate: jax.Array, state: State, batch: dict) -> tuple[State, jax.Array]:
            value, gradient = jax.value_and_grad(error)(state.weights, batch)
            return Adam().step(state, gradient, rate), value

        self._step = jax.jit(step)

    @property
    def ops(self) -> tuple[Op, ...]:
        weights = jax.tree.map(np.asarray, self.state.weights)
        numbers = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(weights)])
        require_finite({"an update of the network": numbers}, IN_UPDATE)
        return self._with(weights)

    def step(self, samples: Data, rate: float) -> float:
        """One update from exactly these samples. Returns their loss before it."""
        self.state, loss = self._step(np.float32(rate), self.state, dict(samples))
        if not np.isfinite(loss := float(loss)):
            require_finite({f"a sample's {name!r}": x for name, x in samples.items()})
            require_finite({"the loss": loss}, IN_UPDATE)
        return loss

    def learn(self, data: Data, rates: np.ndarray, batch: int, rng: np.random.Generator) -> float:
        """One update at each of `rates`, from `batch` samples. Returns the mean loss."""
        count, losses = len(next(iter(data.values()))), []
        for rate in rates:
            rows = rng.integers(count, size=batch)
            losses.append(self.step({name: x[rows] for name, x in data.items()}, rate))
        return float(np.mean(losses))

    def _with(self, weights: dict) -> tuple[Op, ...]:
        return tuple(
            replace(step, constants={**step.constants, **weights.get(step.output, {})})
            for step in self._ops
        )


def decaying(peak: float, updates: int) -> np.ndarray:
    """Learning rates that fall to nothing over the last half, to settle on the finest detail."""
    return peak * np.minimum(np.linspace(2, 0, updates, endpoint=False), 1)


def action_error(values: dict[str, jax.Array], limit: float = 1.0) -> jax.Array:
    """How far "action" is from "wanted"."""
    target = values["wanted"]
    error = values["action"] - jnp.clip(target, -limit, limit)
    # Beyond its limit, every action is the same one.
    error = jnp.where((jnp.abs(target) >= limit) & (error * target > 0), 0, error)
    # Nearly the absolute error, or sudden switches would outweigh the detail that balances.
    return jnp.sqrt(error**2 + 0.03**2).mean()


def evaluate(ops: Sequence[Op], values: dict[str, Any]) -> dict[str, Any]:
    """`program.run`, in JAX."""
    for step in ops:
        compute = NATIVE.get(step.kind) or partial(KINDS[step.kind].array, jnp)
        values[step.output] = compute(*(values[name] for name in step.inputs), **step.constants)
    return values


def _convolve(x: jax.Array, weight: Any, bias: Any, shape: Any, stride: Any) -> jax.Array:
    padding = [((side - 1) // 2,) * 2 for side in weight.shape[:2]]
    layout = "NHWC", "HWIO", "NHWC"
    sums = jax.lax.conv_general_dilated(
        x.reshape(len(x), *shape), weight, (int(stride),) * 2, padding, dimension_numbers=layout
    )
    return (sums + bias).reshape(len(x), -1)


def _keypoints(x: jax.Array, shape: Any) -> jax.Array:
    maps = x.reshape(len(x), -1, shape[2]).transpose(0, 2, 1)
    place = jax.nn.softmax(maps) @ vision.centres(*shape[:2])
    return jnp.hstack([place[..., 0], place[..., 1], maps.max(axis=2)])


# JAX's own forms, where a kind's is NumPy's alone or is slower to differentiate.
NATIVE: dict[str, Any] = {"relu": jax.nn.relu, "convolve": _convolve, "keypoints": _keypoints}
