"""A network with 8-bit weights."""

from collections.abc import Sequence

import numpy as np

from realgap.core.policy import Policy
from realgap.core.program import Op, op


def quantised(network: Sequence[Op]) -> tuple[Op, ...]:
    """Each dense layer's weights are rounded to 255 levels, with a scale for each output."""
    return tuple(_rounded(step) if step.kind == "dense" else step for step in network)


def is_int8(policy: Policy) -> bool:
    return any(step.kind == "dense_int8" for step in policy.network)


def _rounded(step: Op) -> Op:
    weight = step.constants["weight"]
    scale = np.maximum(np.abs(weight).max(axis=0), 1e-20) / 127
    bias, levels = np.broadcast_to(step.constants["bias"], scale.shape), np.round(weight / scale)
    return op("dense_int8", step.inputs, step.output, levels=levels, scale=scale, bias=bias)
