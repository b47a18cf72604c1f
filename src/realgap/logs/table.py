"""What every format is read into: numeric columns under the file's own names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.logs.names import time_rank

MAX_COLUMNS = 10_000
MAX_VALUES = 1_000_000_000  # 8 GB in memory
MAX_VECTOR = 1_000  # anything longer is an image or a scan, and is skipped
MAX_DEPTH = 32

# Columns that say which run, stream or joint a row belongs to.
RUN_KEYS = ("episode_index", "episode", "run", "run_id", "trial")
STREAM_KEYS = ("type", "topic", "stream", "source")
JOINT_KEYS = ("name", "joint", "joint_name", "joint_id", "motor_id", "servo_id")
KEYS = (*RUN_KEYS, *STREAM_KEYS, *JOINT_KEYS)


@dataclass(eq=False)
class Table:
    """Rows that share a clock. A vector is a column an element: `q[0]`, or `q[knee]`."""

    path: Path
    label: str = ""  # the topic or group, where a file holds several tables
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where there is no number
    lines: np.ndarray | None = None  # of each row, in a file that has lines
    header: int = 0  # the line that names the columns, if one does
    flaws: dict[str, str] = field(default_factory=dict)  # the error, should the column be used
    words: dict[str, list[str]] = field(default_factory=dict)  # what a key's values index
    clocks: set[str] = field(default_factory=set)  # columns of dates or stamps, now in s
    constants: dict[str, float] = field(default_factory=dict)  # single numbers beside the rows
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def where(self, row: int | None = None) -> str:
        """The place of a row, or with -1 of the header, for a message."""
        place = f"{self.path}, {self.label}" if self.label else str(self.path)
        if row is None or row < 0:
            return f"{place}, line {self.header}" if row and self.header else place
        return (
            f"{place}, row {row + 1}" if self.lines is None else f"{place}, line {self.lines[row]}"
        )

    def values(self, column: str) -> np.ndarray:
        """A column that is going to be used, so that a flaw in it matters."""
        if column in self.flaws:
            raise InputError(self.flaws[column])
        if column in self.constants:
            return np.full(self.rows, self.constants[column])
        return self.columns[column]

    def join_stamps(self) -> None:
        """One column in s for each pair like `stamp.sec` and `stamp.nanosec`."""
        names = {name.casefold(): name for name in self.columns}
        for low, nano in names.items():
            found = re.fullmatch(r"(.*?)([._/ ]?)(?:nanosec|nsec)(s?)", low)
            if found and (whole := names.get(f"{found[1]}{found[2]}sec{found[3]}")):
                name = nano[: len(found[1])] or "stamp"
                if name not in self.columns and whole in self.columns:
                    self.columns[name] = self.columns.pop(whole) + self.columns.pop(nano) / 1e9
                    self.clocks.add(name)

    def split(self, keys: tuple[str, ...]) -> Iterator[tuple[str, "Table"]]:
        """The rows for each value of the first column among `keys`; all under "" if none is."""
        key = next((name for name in self.columns if name.casefold() in keys), None)
        if key is not None and key not in self.words:  # numbers label rows only if they are whole
            key = None if keys == STREAM_KEYS or np.nansum(self.columns[key] % 1) else key
        if key is None:
            yield "", self
            return
        codes = self.columns[key]
        found = np.unique(codes)  # NaN, once, for rows that have no key
        if len(found) > MAX_COLUMNS:
            raise too_large(self.path, f"{MAX_COLUMNS:,} values of {key!r}")
        for code in found:
            rows = np.isnan(codes) if np.isnan(code) else codes == code
            word = "" if np.isnan(code) else f"{code:g}"
            yield (
                self.words[key][int(code)] if word and key in self.words else word,
                replace(
                    self,
                    columns={name: v[rows] for name, v in self.columns.items() if name != key},
                    lines=None if self.lines is None else self.lines[rows],
                ),
            )

    def streams(self) -> Iterator["Table"]:
        """Tables with one row an instant, from one that has a row a message or a row a joint."""
        for stream, rows in list(self.split(STREAM_KEYS)):
            if rows.rows < self.rows:
                rows.label = f"{self.label}/{stream}".strip("/")
            for joint, table in rows.split(JOINT_KEYS):
                if joint:
                    new = {n: n if time_rank(n) else f"{n}[{joint}]" for n in table.columns}
                    table.columns = {new[n]: values for n, values in table.columns.items()}
                    table.flaws = {new.get(n, n): flaw for n, flaw in table.flaws.items()}
                yield table


def too_large(path: Path, limit: str) -> InputError:
    return InputError(
        f"{path} passes the limit of {limit}. Split the recording, or save only what is needed."
    )


def check_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise too_large(path, f"{MAX_COLUMNS:,} columns")
    if rows * columns > MAX_VALUES:
        raise too_large(path, f"{MAX_VALUES:,} values")
