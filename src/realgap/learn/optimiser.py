"""The one optimiser, Adam, and supervised learning of a network with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from realgap.core.program import Op
from realgap.learn.limits import IN_UPDATE, require_finite
from realgap.learn.networks import evaluate

Data = Mapping[str, np.ndarray]  # one row a sample. An array of uint8 stands for 0 to 1.
Loss = Callable[[dict[str, jax.Array]], jax.Array]
State = tuple[Any, Any]  # the weights, and Adam's moments


class Adam:
    """Kingma and Ba's, after clipping the gradient's norm to `clip`."""

    def __init__(self, clip: float | None = 1.0, eps: float = 1e-8) -> None:
        clipping = [optax.stateless(partial(_clipped, clip))] if clip else []
        self._transform = optax.chain(*clipping, optax.scale_by_adam(eps=eps))

    def begin(self, weights: Any) -> State:
        moments = jax.eval_shape(self._transform.init, weights)  # JAX would compile each zero.
        return weights, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), moments)

    def part(self, state: State, names: Sequence[str]) -> State:
        """Of weights in a dictionary: some, to improve on their own."""
        weights, (*clipping, adam) = state
        weights, mu, nu = ({name: x[name] for name in names} for x in (weights, adam.mu, adam.nu))
        return weights, (*clipping, adam._replace(mu=mu, nu=nu))

    def whole(self, one: State, other: State) -> State:
        """Of two parts that have taken as many steps."""
        (*clipping, adam), rest = one[1], other[1][-1]
        moments = adam._replace(mu=adam.mu | rest.mu, nu=adam.nu | rest.nu)
        return one[0] | other[0], (*clipping, moments)

    def step(self, loss: Callable, rates: Any, state: State, batch: Any) -> tuple[State, Any]:
        """`loss(weights, batch)` gives the loss, and measures that are returned.

        `rates` is one learning rate, or one for each part of the weights.
        """
        gradient, measures = jax.grad(loss, has_aux=True)(state[0], batch)
        change, moments = self._transform.update(gradient, state[1])

        def moved(rate: Any, *parts: Any) -> Any:
            return jax.tree.map(lambda weight, step: weight - rate * step, *parts)

        return (jax.tree.map(moved, rates, state[0], change), moments), measures

    def descend(self, loss: Callable, rates: Any, state: State, batches: Any) -> tuple[State, Any]:
        """A step for each row of `batches`, as one compiled loop."""
        return jax.lax.scan(partial(self.step, loss, rates), state, batches)


def _clipped(most: float, gradient: Any, _: Any) -> Any:
    """As optax's `clip_by_global_norm`, with a few kernels to compile and not three a layer."""
    flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])
    scale = most / jnp.maximum(jnp.sqrt(flat @ flat), most)
    return jax.tree.map(lambda leaf: leaf * scale, gradient)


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
        adam = Adam()
        self._ops, self.state = tuple(ops), adam.begin(weights)

        def error(weights: dict, batch: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
            given = {name: x / 255 if x.dtype == np.uint8 else x for name, x in batch.items()}
            given = {name: x.astype(np.float32) for name, x in given.items()}
            value = loss(evaluate(self._with(weights), given))
            return value, value

        self._step = jax.jit(partial(adam.step, error))

    @property
    def ops(self) -> tuple[Op, ...]:
        weights = jax.tree.map(np.asarray, self.state[0])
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
