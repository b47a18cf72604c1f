"""A policy with a smaller network, or with 8-bit weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core.policy import Policy
from realgap.core.program import Op, op


def with_network(policy: Policy, network: Sequence[Op], int8: bool) -> Policy:
    """Its test vectors are the old readings and goals, with its own memory and commands."""
    changed = replace(policy, network=quantised(network) if int8 else tuple(network))
    readings, goal = policy.test_vectors["readings"], policy.test_vectors["goal"]
    memory, commands = [policy.test_vectors["memory"][:1]], []
    for k in range(len(readings)):
        command, kept = changed.step(readings[k : k + 1], goal[k : k + 1], memory[-1])
        commands.append(command)
        memory.append(kept)
    own = {"memory": np.vstack(memory[:-1]), "command": np.vstack(commands)}
    return replace(changed, test_vectors={**policy.test_vectors, **own})


def quantised(network: Sequence[Op]) -> tuple[Op, ...]:
    """Each dense layer's weights are rounded to 255 levels, with a scale for each output."""
    return tuple(_rounded(step) if step.kind == "dense" else step for step in network)


def is_int8(policy: Policy) -> bool:
    return any(step.kind == "dense_int8" for step in policy.network)


def widths(policy: Policy) -> list[int]:
    layers = [step for step in policy.network if step.kind.startswith("dense")]
    return [step.constants["bias"].size for step in layers[:-1]]


def described(policy: Policy) -> str:
    shape = "x".join(map(str, widths(policy))) or "linear"
    return f"{shape}, {'int8' if is_int8(policy) else 'float32'}"


def _rounded(step: Op) -> Op:
    weight = step.constants["weight"]
    scale = np.maximum(np.abs(weight).max(axis=0), 1e-20) / 127
    bias, levels = np.broadcast_to(step.constants["bias"], scale.shape), np.round(weight / scale)
    return op("dense_int8", step.inputs, step.output, levels=levels, scale=scale, bias=bias)
