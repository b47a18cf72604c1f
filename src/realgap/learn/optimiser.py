"""The one optimiser, Adam, for weights in NumPy or in JAX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from optree import tree_leaves, tree_map

from realgap.core.arrays import library


class State(NamedTuple):
    """Nested arrays, and their gradient's running moments. Checkpoints hold them in this order."""

    weights: Any
    steps: Any
    mean: Any
    square: Any

    @staticmethod
    def of(weights: Any) -> "State":
        zeros = tree_map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), weights)
        return State(weights, np.int32(0), zeros, zeros)

    def part(self, names: Sequence[str]) -> "State":
        """Of weights in a dictionary: some, to improve on their own."""
        weights, mean, square = ({k: x[k] for k in names} for x in (self.weights, *self[2:]))
        return State(weights, self.steps, mean, square)

    def joined(self, other: "State") -> "State":
        """With another part, which has taken as many steps."""
        moments = self.mean | other.mean, self.square | other.square
        return State(self.weights | other.weights, self.steps, *moments)


@dataclass(frozen=True)
class Adam:
    """Kingma and Ba's, after clipping the gradient's norm to `clip`."""

    clip: float | None = 1.0
    eps: float = 1e-8

    def step(self, state: State, gradient: Any, rates: Any) -> State:
        """`rates` is one learning rate, or one for each part of the weights."""
        leaves = tree_leaves(gradient)
        xp, steps = library(*leaves), state.steps + 1
        if self.clip:
            flat = xp.concatenate([leaf.ravel() for leaf in leaves])
            scale = self.clip / xp.maximum(xp.sqrt(flat @ flat), self.clip)
            gradient = tree_map(lambda leaf: leaf * scale, gradient)
        mean = tree_map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, gradient)
        square = tree_map(lambda v, g: 0.999 * v + 0.001 * g * g, state.square, gradient)
        first, second = (1 - decay ** steps.astype(np.float32) for decay in (0.9, 0.999))

        def moved(rate: Any, *parts: Any) -> Any:
            return tree_map(
                lambda w, m, v: w - rate / first * m / (xp.sqrt(v / second) + self.eps), *parts
            )

        return State(tree_map(moved, rates, state.weights, mean, square), steps, mean, square)
