"""Operations as C statements.

A new kind of operation is a line of `EACH`, or a case of `Code._compute` and a function in
templates/kernels.c.
"""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np

from realgap.core.program import Op

# The kinds that work number by number. Inputs go by position and constants by name.
EACH = {
    "affine": "{0} * {scale} + {offset}",
    "clip": "clipped({0}, {low}, {high})",
    "replace_nan": "is_nan({0}) ? {value} : {0}",
    "add": "{0} + {1}",
    "multiply": "{0} * {1}",
    "sin": "sine({0}, 0)",
    "cos": "sine({0}, 1)",
    "tanh": "hyperbolic_tangent({0})",
    "relu": "!is_nan({0}) && {0} < 0.0f ? 0.0f : {0}",
    "reciprocal": "1.0f / {0}",
    "fraction": "fraction({0})",
}
TYPES = {"float32": "float", "int8": "int8_t", "int64": "column"}
RESULTS = {"command": "command", "next_memory": "memory"}  # values, and the arguments they fill


class Code:
    """The body of `policy_step`, and the tables and functions that it needs."""

    def __init__(self, ops: Sequence[Op], sizes: Mapping[str, int]) -> None:
        self.sizes = sizes
        self.column_type = "uint16_t" if max(sizes.values()) <= 1 << 16 else "uint32_t"
        self.starts = _packed(ops, sizes)
        self.room = max(start + sizes[name] for name, start in self.starts.items())
        self.tables: list[str] = []
        self.statements: list[str] = []
        for step in ops:
            if sizes[step.output]:
                first, *rest = self._compute(step)
                self.statements += [f"{first} /* {identifier(step.output)} */", *rest]
        # Only now, so that every operation has read the memory of the step before.
        self.statements += [self._copy(to, name) for name, to in RESULTS.items()]
        self.kernels = _kernels("\n".join([*self.statements, "is_nan()"]))  # for the self-test

    def _compute(self, step: Op) -> list[str]:
        x, c, size = step.inputs[0], step.constants, self.sizes[step.output]

        def call(*arguments: np.ndarray | str | int) -> str:
            given = [self._table(a) if isinstance(a, np.ndarray) else str(a) for a in arguments]
            pointers = map(self._pointer, (step.output, *step.inputs))
            return f"{step.kind}({', '.join([*pointers, *given])});"

        match step.kind:
            case "select":
                columns = c["columns"] % self.sizes[x]
                if np.all(np.diff(columns) == 1):
                    source = self._pointer(x, columns[0])
                    return [f"copy({self._pointer(step.output)}, {source}, {size});"]
                return [self._loop(step.output, self._at(x, f"{self._table(columns)}[i]"))]
            case "concat":
                starts = np.cumsum([0, *(self.sizes[name] for name in step.inputs[:-1])])
                return [
                    self._copy(self._pointer(step.output, start), name)
                    for name, start in zip(step.inputs, starts, strict=True)
                    if self.sizes[name]
                ]
            case "least":
                return [call(c["columns"] % self.sizes[x], *c["columns"].shape)]
            case "unrotate":
                return [call()]
            case "convolve":
                rows, columns, _, outputs = c["weight"].shape
                tables = c["weight"], np.broadcast_to(c["bias"], outputs)
                return [call(*tables, *c["shape"], rows, columns, outputs, int(c["stride"]))]
            case "keypoints":
                return [call(*c["shape"])]
            case "dense":
                return [call(c["weight"].T, np.broadcast_to(c["bias"], size), *c["weight"].shape)]
            case "dense_int8":
                levels = c["levels"]
                heaviest = np.abs(levels.astype(int)).sum(axis=0).max(initial=1)
                top = literal(min(0.99 * 2**31 // heaviest, 2**22))
                summed = call(levels.T, c["scale"], c["bias"], *levels.shape, top, "whole")
                return [f"{{ int32_t whole[{len(levels)}]; {summed} }}"]
        inputs = [self._at(name, "i" if self.sizes[name] > 1 else "0") for name in step.inputs]
        constants = {name: self._each(values) for name, values in c.items()}
        return [self._loop(step.output, EACH[step.kind].format(*inputs, **constants))]

    def _loop(self, name: str, expression: str) -> str:
        return f"for (i = 0; i < {self.sizes[name]}; i++) {self._at(name, 'i')} = {expression};"

    def _copy(self, pointer: str, name: str) -> str:
        return f"copy({pointer}, {self._pointer(name)}, {self.sizes[name]});"

    def _at(self, name: str, index: str) -> str:
        array, start = "v" if name in self.starts else name, self.starts.get(name, 0)
        return f"{array}[{start} + {index}]".replace("[0 + ", "[").replace(" + 0]", "]")

    def _pointer(self, name: str, skipped: int = 0) -> str:
        array = "v" if name in self.starts else name
        return f"{array} + {self.starts.get(name, 0) + skipped}".removesuffix(" + 0")

    def _each(self, values: np.ndarray) -> str:
        same = np.all(values == values.flat[0]) or values.size == 1
        return literal(values.flat[0]) if same else f"{self._table(values)}[i]"

    def _table(self, values: np.ndarray) -> str:
        name = f"table{len(self.tables)}"
        self.tables.append(table(name, values))
        return name


def table(name: str, values: np.ndarray) -> str:
    write, width = (literal, 6) if values.dtype.kind == "f" else (str, 16)
    words = [write(value) for value in values.ravel()]
    rows = ",\n".join("    " + ", ".join(words[k : k + width]) for k in range(0, len(words), width))
    return f"static const {TYPES[values.dtype.name]} {name}[{values.size}] = {{\n{rows}\n}};"


def literal(number: float) -> str:
    """The shortest text that C reads back as the same float."""
    text = str(np.float32(number))
    special = {"inf": "(1.0f/0.0f)", "-inf": "(-1.0f/0.0f)", "nan": "(0.0f/0.0f)"}
    return special.get(text, f"{text}f")


def identifier(name: str) -> str:
    """What is left of any text once it is safe in a name or a comment."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))[:40].rstrip("_") or "X"


def _packed(ops: Sequence[Op], sizes: Mapping[str, int]) -> dict[str, int]:
    """Where each value starts in one array: in the first gap between those still needed."""
    last_use = {name: k for k, step in enumerate(ops) for name in step.inputs}
    last_use |= dict.fromkeys(RESULTS, len(ops))
    starts: dict[str, int] = {}
    for k, step in enumerate(ops):
        start = 0
        for name in sorted(starts, key=starts.__getitem__):
            if last_use.get(name, -1) >= k and starts[name] < start + sizes[step.output]:
                start = max(start, starts[name] + sizes[name])
        starts[step.output] = start
    return starts


def _kernels(body: str) -> list[str]:
    """Only the functions that `body` comes to call, since compilers warn of the others."""
    source = (files("realgap.export") / "templates" / "kernels.c").read_text()
    used: list[str] = []
    for function in reversed(source.strip().split("\n\n")[1:]):
        name = re.findall(r"(?m)^static \w+ (\w+)\(", function)[0]
        if re.search(rf"\b{name}\(", "".join([body, *used])):
            used.insert(0, function)
    return used
