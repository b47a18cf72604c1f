"""A connection that delays, blurs and loses the messages of a Gymnasium space."""

from collections import deque
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from realgap.core.errors import InputError, unknown


class Link:
    """Carries one message a step. Numbers are blended for a fraction of a step's delay."""

    def __init__(self, space: spaces.Space, scale: Any) -> None:
        self.space = space
        if isinstance(scale, Mapping):
            keys = getattr(space, "spaces", {})
            for key in set(scale).difference(keys):
                raise unknown("key", key, map(str, keys), "`scale`")
            scale = dict.fromkeys(keys, 0.0) | dict(scale)
        self.has_numbers = False
        self.scale = each(space, self._sized, scale)

    def begin(self, values: dict[str, float], rng: np.random.Generator, before: Any) -> None:
        """Start an episode. `before` stands for all that was sent before it."""
        self.values, self.rng = values, rng
        self.bias = self._normal(self.values.get("bias", 0))
        self.last, length = deepcopy(before), int(self.values["delay"]) + 2
        self.sent = deque([self.last] * length, length)

    def carry(self, message: Any, surely: bool = False) -> Any:
        self.sent.append(deepcopy(message))
        if self.rng.random() >= self.values["dropout"] or surely:
            parts = self.sent[0], self.sent[1], self.bias, self._normal(self.values["noise"])
            self.last = each(self.space, self._arrive, *parts)
        return deepcopy(self.last)

    def _sized(self, space: spaces.Space, scale: Any) -> np.ndarray:
        if not isinstance(space, spaces.Box):
            return np.zeros(())
        self.has_numbers = True
        try:
            return np.broadcast_to(np.asarray(scale, float), space.shape)
        except (TypeError, ValueError):
            raise InputError(f"`scale` must be a number, or of shape {space.shape}.") from None

    def _normal(self, deviation: float) -> Any:
        normal = self.rng.standard_normal
        return each(
            self.space,
            lambda _, size: deviation and deviation * size * normal(size.shape),
            self.scale,
        )

    def _arrive(self, space: Any, older: Any, newer: Any, bias: Any, noise: Any) -> Any:
        share = self.values["delay"] % 1
        if not isinstance(space, spaces.Box):
            return older if share >= 0.5 else newer
        value = np.add(np.multiply(older, share), np.multiply(newer, 1 - share)) if share else newer
        moved = np.multiply(value, self.values.get("gain", 1), dtype=float) + bias + noise
        # Some environments overstep their own bounds, and that is not ours to hide.
        moved = np.clip(moved, np.minimum(space.low, value), np.maximum(space.high, value))
        return np.asarray(
            moved if np.dtype(space.dtype).kind == "f" else np.rint(moved), space.dtype
        )


def each(space: spaces.Space, function: Callable[..., Any], *values: Any) -> Any:
    """`function` on each simple part of a space. A value that has no such parts serves for all."""

    def part(key: Any, inner: spaces.Space) -> Any:
        own = (v[key] if isinstance(v, Mapping | tuple | list) else v for v in values)
        return each(inner, function, *own)

    if isinstance(space, spaces.Dict):
        return {key: part(key, inner) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(part(key, inner) for key, inner in enumerate(space.spaces))
    return function(space, *values)


def nearest_zero(space: Any) -> Any:
    if isinstance(space, spaces.Box):
        return np.clip(np.zeros(space.shape, space.dtype), space.low, space.high)
    return getattr(space, "start", np.zeros(space.shape or (), space.dtype))
