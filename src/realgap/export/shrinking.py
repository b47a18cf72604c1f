"""A policy with a smaller network, or with 8-bit weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from realgap.core.policy import Policy
from realgap.core.program import Op, op, run

DAMPING = 1e-4  # of the inputs' mean square: room for states that were not seen
TINY = 1e-12


def with_network(policy: Policy, network: Sequence[Op]) -> Policy:
    """Its test vectors are the old readings and goals, with its own memory and commands."""
    changed = replace(policy, network=tuple(network))
    readings, goal = policy.test_vectors["readings"], policy.test_vectors["goal"]
    memory, commands = [policy.test_vectors["memory"][:1]], []
    for k in range(len(readings)):
        command, kept = changed.step(readings[k : k + 1], goal[k : k + 1], memory[-1])
        commands.append(command)
        memory.append(kept)
    own = {"memory": np.vstack(memory[:-1]), "command": np.vstack(commands)}
    return replace(changed, test_vectors={**policy.test_vectors, **own})


def quantised(
    network: Sequence[Op], seen: Mapping[str, np.ndarray] | None = None
) -> tuple[Op, ...]:
    """Each dense layer's weights in 255 levels, with a scale for each input and each output.

    `seen` holds the network's inputs on a robot. Without it, a weight takes its nearest level.
    """
    exact, rounded, ops = run(network, dict(seen)) if seen else {}, dict(seen or {}), []
    for step in network:
        made = [step]
        if step.kind == "dense":
            made = _rounded(step, rounded.get(step.inputs[0]), exact.get(step.output))
        if seen:
            run(made, rounded)
        ops += made
    return tuple(ops)


def is_int8(policy: Policy) -> bool:
    return any(step.kind == "dense_int8" for step in policy.network)


def widths(policy: Policy) -> list[int]:
    layers = [step for step in policy.network if step.kind.startswith("dense")]
    return [step.constants["bias"].size for step in layers[:-1]]


def described(policy: Policy) -> str:
    shape = "x".join(map(str, widths(policy))) or "linear"
    return f"{shape}, {'int8' if is_int8(policy) else 'float32'}"


def _rounded(step: Op, inputs: np.ndarray | None, outputs: np.ndarray | None) -> list[Op]:
    """`inputs` come from the rounded layers before this one, and `outputs` from the exact ones."""
    weight, evened = step.constants["weight"], f"{step.output}/evened"
    # One input with large weights would leave few levels for the others.
    gain = np.maximum(np.abs(weight).max(axis=1), TINY)
    bias = np.broadcast_to(step.constants["bias"], weight.shape[1])
    rows, moments = np.vstack([weight / gain[:, None], bias], dtype=float), np.eye(len(weight) + 1)
    if inputs is not None and outputs is not None:  # Refit, to undo the earlier layers' errors.
        finite = np.isfinite(inputs).all(axis=1) & np.isfinite(outputs).all(axis=1)
        x = np.column_stack([inputs * gain, np.ones(len(inputs))])[finite]
        moments = x.T @ x + DAMPING * (1 + np.sum(x**2) / len(rows)) * moments
        rows += np.linalg.solve(moments, x.T @ (outputs[finite] - x @ rows))
    # Inputs move together, so the later rows and the bias can make up for each row's rounding.
    shares = np.linalg.cholesky(np.linalg.inv(moments))
    scale, levels = np.maximum(np.abs(rows[:-1]).max(axis=0), TINY) / 127, np.zeros(weight.shape)
    for k in range(len(weight)):
        levels[k] = np.clip(np.round(rows[k] / scale), -127, 127)
        rows -= np.outer(shares[:, k] / shares[k, k], rows[k] - levels[k] * scale)
    return [
        op("affine", step.inputs, evened, scale=gain, offset=0),
        op("dense_int8", [evened], step.output, levels=levels, scale=scale, bias=rows[-1]),
    ]
