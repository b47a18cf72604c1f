"""Builds a table from records: rows of text, JSON objects or ROS messages."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from realgap.logs.formats.cells import Calendar, number, vector
from realgap.logs.table import (
    KEYS,
    MAX_DEPTH,
    MAX_VECTOR,
    STREAM_KEYS,
    Table,
    check_size,
    holds_words,
    too_large,
)

NAME_LISTS = ("name", "names", "joint_names", "joints", "joint_list", "motor_names", "dof_names")


def names_in(record: Mapping[str, Any]) -> list[str]:
    """The names that a record gives to the elements of its vectors."""
    for key, names in record.items():
        listed = isinstance(names, list) and key.strip().casefold() in NAME_LISTS
        if listed and all(isinstance(name, str) for name in names):
            return [name.strip() for name in names]
    return []


class Rows:
    """Grows by 8 bytes a value. A field that a record lacks is NaN in its row."""

    def __init__(self, path: Path, label: str = "", decimal: str = ".") -> None:
        self.table = Table(path, label)
        self.decimal = decimal
        self.count = 0
        self._columns: dict[str, array[float]] = {}
        self._lines = array("q")
        self._codes: dict[str, dict[str, int]] = defaultdict(dict)
        self._calendars: dict[str, Calendar] = defaultdict(Calendar)
        self._widths: dict[str, int] = {}

    def declare(self, names: Sequence[str]) -> None:
        """Fix the order of columns, which would otherwise be that of their first numbers."""
        for name in names:
            self._column(name)

    def add(self, record: Mapping[str, Any], line: int = 0, names: Sequence[str] = ()) -> None:
        if line:
            self._lines.append(line)
        self._record("", "", record, names, 0)
        self.count += 1
        check_size(self.table.path, self.count, len(self._columns))

    def extend(
        self, columns: Mapping[str, np.ndarray], lines: np.ndarray, rest: list[dict[str, str]]
    ) -> None:
        """Add many rows of plain numbers, with a record a row of any other cells."""
        check_size(self.table.path, self.count + len(lines), len(self._columns))
        for name, values in columns.items():
            self._column(name).frombytes(values.astype(float).tobytes())
        for record, line in zip(rest, lines, strict=False):
            self.add(record, line)
        if not rest:
            self._lines.frombytes(lines.astype(np.int64).tobytes())
            self.count += len(lines)

    def finish(self) -> Table:
        check_size(self.table.path, self.count, len(self._columns))
        table = self.table
        table.columns = {name: np.frombuffer(self._column(name)) for name in self._columns}
        table.lines = np.frombuffer(self._lines, np.int64) if self._lines else None
        for name in self._widths:  # a vector's elements stand for it
            for row in np.flatnonzero(np.isfinite(table.columns.pop(name, [])))[:1]:
                problem = "there is one number, where other rows have a vector. Correct the row"
                table.flaws.setdefault(name, f"{table.where(row)}, column {name!r}: {problem}.")
            if name in table.flaws:
                elements = [column for column in table.columns if column.startswith(f"{name}[")]
                table.flaws |= dict.fromkeys(elements, table.flaws[name])
        for name, codes in self._codes.items():
            if None in (numbers := [number(word, self.decimal) for word in codes]):
                table.words[name] = list(codes)
            elif name in table.columns:
                indices = np.nan_to_num(table.columns[name], nan=-1).astype(int)
                table.columns[name] = np.array([*numbers, np.nan])[indices]
        table.join_stamps()
        return table

    def _column(self, name: str) -> "array[float]":
        """The column, padded up to the present row."""
        if (column := self._columns.get(name)) is None:
            check_size(self.table.path, self.count, len(self._columns) + 1)
            column = self._columns[name] = array("d")
        if len(column) < self.count:
            check_size(self.table.path, self.count, len(self._columns))
            column.extend(array("d", [math.nan]) * (self.count - len(column)))
        return column

    def _put(self, name: str, value: float) -> None:
        column = self._columns.get(name)
        if column is None or len(column) != self.count:
            column = self._column(name)
            if len(column) > self.count:
                return self._flaw(name, "it is there twice. Rename one")
        column.append(value)

    def _record(
        self, prefix: str, suffix: str, record: Mapping[str, Any], names: Sequence[str], depth: int
    ) -> None:
        names = names_in(record) or names
        for key, value in record.items():
            self._value(prefix + key.strip(), suffix, value, names, depth + 1)

    def _value(self, name: str, suffix: str, value: Any, names: Sequence[str], depth: int) -> None:
        if depth > MAX_DEPTH:
            raise too_large(self.table.path, f"{MAX_DEPTH} levels of nesting")
        if isinstance(value, str):
            self._text(name + suffix, value, names)
        elif isinstance(value, int | float) and (name + suffix).casefold() in KEYS:
            self._text(name + suffix, str(value), names)
        elif isinstance(value, float):
            self._put(name + suffix, value)
        elif isinstance(value, int):
            self._put(name + suffix, value if value.bit_length() < 1000 else math.inf)
        elif isinstance(value, list | np.ndarray):
            self._list(name, suffix, value, names, depth)
        elif value is not None:
            record = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            fields = {key: item for key, item in record.items() if not key.startswith("__")}
            self._record(f"{name}.", suffix, fields, names, depth)

    def _list(self, name: str, suffix: str, items: Any, names: Sequence[str], depth: int) -> None:
        if not 0 < len(items) <= MAX_VECTOR:
            return
        items = items.tolist() if isinstance(items, np.ndarray) else items
        if name.endswith("covariance"):  # only its first element, a flag, is of use
            return self._value(f"{name}0", suffix, items[0], (), depth) if "_cov" in name else None
        if items == names:
            return
        labels: Sequence[Any] = names
        if all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items):
            labels = [item["name"] for item in items]
        elif len(items) == 1 and not isinstance(items[0], int | float | str):
            return self._value(name, suffix, items[0], names, depth + 1)
        elif len(items) != len(names):
            labels = range(len(items))
            if (width := self._widths.setdefault(name + suffix, len(items))) != len(items):
                problem = f"it has {len(items)} numbers, and earlier rows {width}. Correct the row"
                self._flaw(name + suffix, problem)
        for label, item in zip(labels, items, strict=True):
            if type(item) is float:
                self._put(f"{name}{suffix}[{label}]", item)
            else:
                self._value(name, f"{suffix}[{label}]", item, names, depth + 1)

    def _text(self, name: str, text: str, names: Sequence[str]) -> None:
        if holds_words(name):
            if word := text.strip():
                word = word.casefold() if name.casefold() in STREAM_KEYS else word
                codes = self._codes[name]
                self._put(name, codes.setdefault(word, len(codes)))
        elif text[-1:] in "]) " and (values := vector(text)) is not None:
            self._list(name, "", values, names, 0)
        elif (value := number(text, self.decimal)) is not None:
            self._put(name, value)
        elif (value := self._calendars[name].seconds(text)) is not None:
            self.table.clocks.add(name)
            self._put(name, value)
        elif name not in self.table.flaws:
            self._column(name)
            self._flaw(
                name,
                f"{text[:40]!r} is not a number with the decimal mark {self.decimal!r} and no "
                "thousands. Correct or empty the cell, or set decimal under [logs] in realgap.toml",
            )

    def _flaw(self, name: str, problem: str) -> None:
        place = f"line {self._lines[-1]}" if self._lines else f"row {self.count + 1}"
        self.table.flaws.setdefault(
            name, f"{self.table.where()}, {place}, column {name!r}: {problem}."
        )
