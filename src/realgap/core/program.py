"""Computations as data, so that training, NumPy, ONNX and C all run the same one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from realgap.core.operations import KINDS

# The constants that are not float32.
WHOLE = {"columns": np.int64, "levels": np.int8, "shape": np.int64, "stride": np.int64}


@dataclass(frozen=True, eq=False)
class Op:
    """One named value, computed from earlier ones."""

    kind: str
    inputs: tuple[str, ...]
    output: str
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "constants": dict(self.constants)}

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Op":
        return op(content["kind"], content["inputs"], content["output"], **content["constants"])


def op(kind: str, inputs: Sequence[str], output: str, **constants: Any) -> Op:
    arrays = {
        name: np.array(value, WHOLE.get(name, np.float32)) for name, value in constants.items()
    }
    return Op(kind, tuple(inputs), output, arrays)


def run(ops: Sequence[Op], values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add the output of each operation to `values`, and return it."""
    for step in ops:
        inputs = [values[name] for name in step.inputs]
        values[step.output] = KINDS[step.kind].array(np, *inputs, **step.constants)
    return values


def network(layers: Sequence[tuple[Any, Any]], source: str, output: str) -> tuple[Op, ...]:
    """A multilayer perceptron, with tanh between its (weight, bias) arrays of NumPy or JAX."""
    ops = []
    for k, (weight, bias) in enumerate(layers):
        if k:
            ops.append(Op("tanh", (source,), f"{output}/layer{k - 1}"))
            source = ops[-1].output
        constants = {"weight": weight.astype(np.float32), "bias": bias.astype(np.float32)}
        total = output if k == len(layers) - 1 else f"{output}/sum{k}"
        ops.append(Op("dense", (source,), total, constants))
        source = total
    return tuple(ops)
