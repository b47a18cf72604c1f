"""Operations as C statements."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from realgap.core.operations import KINDS
from realgap.core.program import Op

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
                first, *rest = Statements(self, step).lines()
                self.statements += [f"{first} /* {identifier(step.output)} */", *rest]
        # Only now, so that every operation has read the memory of the step before.
        self.statements += [self.copy(to, name) for name, to in RESULTS.items()]
        self.kernels = _kernels("\n".join([*self.statements, "is_nan()"]))  # for the self-test

    def copy(self, pointer: str, name: str) -> str:
        return f"copy({pointer}, {self.pointer(name)}, {self.sizes[name]});"

    def at(self, name: str, index: str) -> str:
        array, start = "v" if name in self.starts else name, self.starts.get(name, 0)
        return f"{array}[{start} + {index}]".replace("[0 + ", "[").replace(" + 0]", "]")

    def pointer(self, name: str, skipped: int = 0) -> str:
        array = "v" if name in self.starts else name
        return f"{array} + {self.starts.get(name, 0) + skipped}".removesuffix(" + 0")

    def table(self, values: np.ndarray) -> str:
        name = f"table{len(self.tables)}"
        self.tables.append(table(name, values))
        return name


class Statements:
    """The C of one operation. Its `Kind` chooses among `call`, `copy` and `gather`."""

    def __init__(self, code: Code, step: Op) -> None:
        self.code, self.step, self.size = code, step, code.sizes.__getitem__

    def lines(self) -> list[str]:
        step, form = self.step, KINDS[self.step.kind].c
        if callable(form):
            written = form(self, *step.inputs, **step.constants)
            return [written] if isinstance(written, str) else written
        inputs = [self.code.at(x, "i" if self.size(x) > 1 else "0") for x in step.inputs]
        constants = {name: self._each(values) for name, values in step.constants.items()}
        return [self._loop(form.format(*inputs, **constants))]

    def call(self, *arguments: np.ndarray | float | int | str) -> str:
        """The function of the kind's name, given the output, the inputs, and then these."""
        writers: dict[type, Any] = {np.ndarray: self.code.table, float: literal}
        given = [writers.get(type(each), str)(each) for each in arguments]
        pointers = map(self.code.pointer, (self.step.output, *self.step.inputs))
        return f"{self.step.kind}({', '.join([*pointers, *given])});"

    def copy(self, *parts: str) -> list[str]:
        starts = np.cumsum([0, *map(self.size, parts[:-1])])
        return [
            self.code.copy(self.code.pointer(self.step.output, start), name)
            for name, start in zip(parts, starts, strict=True)
            if self.size(name)
        ]

    def gather(self, x: str, columns: np.ndarray) -> str:
        if np.all(np.diff(columns) == 1):
            places = self.code.pointer(self.step.output), self.code.pointer(x, columns[0])
            return f"copy({', '.join(places)}, {len(columns)});"
        return self._loop(self.code.at(x, f"{self.code.table(columns)}[i]"))

    def _loop(self, expression: str) -> str:
        name = self.step.output
        return f"for (i = 0; i < {self.size(name)}; i++) {self.code.at(name, 'i')} = {expression};"

    def _each(self, values: np.ndarray) -> str:
        same = np.all(values == values.flat[0]) or values.size == 1
        return literal(values.flat[0]) if same else f"{self.code.table(values)}[i]"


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
    source = (files("realgap.export") / "templates" / "kernels.c").read_text("utf-8")
    used: list[str] = []
    for function in reversed(source.strip().split("\n\n")[1:]):
        name = re.findall(r"(?m)^static \w+ (\w+)\(", function)[0]
        if re.search(rf"\b{name}\(", "".join([body, *used])):
            used.insert(0, function)
    return used
