"""Scalar formulas, recorded once and then run on whole columns of numbers.

Recording drops whatever a zero or a one makes needless, whatever no output uses, and every repeat.
Most of a robot's equations of motion go that way, since its joints lie along its frames' axes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Place = tuple[Any, ...]  # an array's name, and the indices of one of its columns


class Tape:
    def __init__(self) -> None:
        self._numbers: dict[tuple, int] = {}  # by (function or None, *arguments), in their order

    def read(self, *place: Any) -> "Term":
        return Term(self, self._numbers.setdefault((None, *place), len(self._numbers)))

    def call(self, function: Callable, *arguments: "Scalar") -> "Term":
        plain = [
            self.call(np.negative, -x) if isinstance(x, Term) and x.negated else x
            for x in arguments
        ]
        key = (function, *((x.number,) if isinstance(x, Term) else float(x) for x in plain))
        return Term(self, self._numbers.setdefault(key, len(self._numbers)))

    def clip(self, value: "Scalar", low: "Scalar", high: "Scalar") -> "Term":
        return self.call(np.minimum, self.call(np.maximum, value, low), high)

    def program(self, outputs: Mapping[Place, "Scalar"]) -> "Program":
        """What it takes to compute the outputs. They are written last, so they may be inputs."""
        results = [self.call(np.positive, value).number for value in outputs.values()]
        entries, needed, last_use = list(self._numbers), set(results), dict[int, int]()
        for number in reversed(range(len(entries))):
            if number in needed and entries[number][0]:
                for (used,) in (x for x in entries[number][1:] if isinstance(x, tuple)):
                    needed.add(used)
                    last_use.setdefault(used, number)
        places: dict[int, Place] = {}
        free: list[Place] = []  # Reusing few scratch rows keeps them in the cache.
        steps, rows = [], 0
        for number in sorted(needed):
            function, *arguments = entries[number]
            if not function:
                places[number] = tuple(arguments)
                continue
            used = {x[0] for x in arguments if isinstance(x, tuple)}
            free += [places[k] for k in used if last_use[k] == number and entries[k][0]]
            places[number] = free.pop() if free else ("scratch", (rows := rows + 1) - 1)
            inputs = [places[x[0]] if isinstance(x, tuple) else x for x in arguments]
            steps.append((function, inputs, places[number]))
        steps += [(np.positive, [places[k]], to) for k, to in zip(results, outputs, strict=True)]
        return Program(steps, rows)


@dataclass(frozen=True, eq=False)
class Program:
    steps: list[tuple[Callable, list, Place]]
    scratch: int  # rows

    def bound(self, arrays: Callable[[str], np.ndarray], count: int) -> Callable[[], None]:
        """A function that runs it on the named arrays, whose first axis has `count` entries."""
        scratch, columns = np.zeros((self.scratch, count)).T, {}

        def column(place: Place | float) -> np.ndarray:
            if place not in columns and isinstance(place, tuple):
                array = scratch if place[0] == "scratch" else arrays(place[0])
                columns[place] = array[:, *place[1:]]
            return columns[place] if isinstance(place, tuple) else np.array(place)

        calls = [(f, tuple(map(column, inputs)), column(to)) for f, inputs, to in self.steps]

        def run() -> None:
            with np.errstate(all="ignore"):
                for function, inputs, to in calls:
                    function(*inputs, out=to)

        return run


@dataclass(frozen=True)
class Term:
    """A recorded value, or its negative. It mixes with floats, in NumPy's arrays of objects too."""

    tape: Tape
    number: int
    negated: bool = False

    def __neg__(self) -> "Term":
        return Term(self.tape, self.number, not self.negated)

    def __add__(self, other: "Scalar") -> "Scalar":
        if not isinstance(other, Term):
            return self if other == 0 else self.tape.call(np.add, self, other)
        first, second = sorted((self, other), key=lambda term: term.number)
        if first == -second:
            return 0.0
        function = np.add if first.negated == second.negated else np.subtract
        total = self.tape.call(function, *(Term(self.tape, x.number) for x in (first, second)))
        return -total if first.negated else total

    def __mul__(self, other: "Scalar") -> "Scalar":
        if not isinstance(other, Term):
            if other in (0, 1, -1):
                return 0.0 if other == 0 else self if other == 1 else -self
            plain = Term(self.tape, self.number)
            return self.tape.call(np.multiply, plain, -other if self.negated else other)
        numbers = sorted((self.number, other.number))
        product = self.tape.call(np.multiply, *(Term(self.tape, k) for k in numbers))
        return product if self.negated == other.negated else -product

    def __sub__(self, other: "Scalar") -> "Scalar":
        return self + -other

    def __rsub__(self, other: "Scalar") -> "Scalar":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


Scalar = Term | float
