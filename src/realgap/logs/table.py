"""What every format is read into: numeric columns under the file's own names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import LostCommand
from realgap.logs.names import meaning, time_rank

MAX_COLUMNS = 10_000
MAX_VALUES = 1_000_000_000  # 8 GB in memory
MAX_VECTOR = 1_000  # anything longer is an image or a scan, and is skipped
MAX_DEPTH = 32

# Columns that say which run, stream or joint a row belongs to.
RUN_KEYS = ("episode_index", "episode", "run", "run_id", "trial")
STREAM_KEYS = ("type", "topic", "stream", "source")
JOINT_KEYS = ("name", "joint", "joint_name", "joint_id", "motor_id", "servo_id")
KEYS = (*RUN_KEYS, *STREAM_KEYS, *JOINT_KEYS)
_NAME_CELLS = re.compile(r"(?:.*[./])?(?:joint_|motor_)?names?(?:[._/\[]?(\d+)\]?)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*[A-Za-z])[._/\[]?(\d+)\]?")


@lru_cache(MAX_COLUMNS)
def holds_words(column: str) -> bool:
    """Whether a column's text is kept: it is a key, or it names the elements of vectors."""
    return column.casefold() in KEYS or bool(_NAME_CELLS.fullmatch(column))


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
    former_names: dict[str, str] = field(default_factory=dict)  # by which a setting may know one
    lost_commands: list[LostCommand] = field(default_factory=list)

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

    def rename(self, names: Mapping[str, str]) -> None:
        self.columns = {names.get(name, name): values for name, values in self.columns.items()}
        self.flaws = {names.get(name, name): flaw for name, flaw in self.flaws.items()}

    def keep_rows(self, rows: np.ndarray) -> None:
        self.columns = {name: values[rows] for name, values in self.columns.items()}
        self.lines = None if self.lines is None else self.lines[rows]

    def name_elements(self) -> None:
        """Numbered columns take the names that cells of their own row give them.

        Those are in columns `name0`, `name1` and so on, or in one cell as a list.
        """
        cells = {c: found[1] for c in self.words if (found := _NAME_CELLS.fullmatch(c))}
        slots: dict[int, list[tuple[str, np.ndarray]]] = defaultdict(list)  # names, with their rows
        for column, number in cells.items():
            for code, word in enumerate(self.words[column]):
                listed = re.findall(r"[^\s,;'\"\[\]()]+", word) if word[0] in "[(" else []
                for k, name in [(int(number), word)] if number else enumerate(listed):
                    check_size(self.path, self.rows, sum(map(len, slots.values())))
                    slots[k].append((name, self.columns[column] == code))
        vectors: dict[str, dict[int, str]] = defaultdict(dict)
        for column in self.columns if slots else ():
            if column not in cells and (found := _NUMBERED.fullmatch(column)):
                means = meaning(found[1], {})
                if (means.quantity or means.role or means.derived) and "imu" not in column.lower():
                    vectors[found[1]][int(found[2])] = column
        for stem, numbered in vectors.items():
            for slot, number in (
                zip(sorted(slots), sorted(numbered), strict=False)
                if len(numbered) == len(slots)
                else ()
            ):
                values = self.columns.pop(old := numbered[number])
                for name, rows in slots[slot]:
                    new = f"{stem}[{name}]"
                    self.columns[new] = np.where(rows, values, self.columns.get(new, np.nan))
                    if len(slots[slot]) == 1:
                        self.former_names[new] = old
                    if old in self.flaws:
                        self.flaws[new] = self.flaws[old]
        for column in cells if vectors else ():
            del self.columns[column], self.words[column]

    def drop_unmeasured(self) -> None:
        """A ROS message's covariance starts with -1 where its sensor gives no such reading."""
        for column in [name for name in self.columns if "_covariance" in name]:
            absent, (stem, _, element) = (
                self.columns.pop(column) == -1,
                column.partition("_covariance"),
            )
            if absent.any() and not element.strip("._/[]0"):
                for name in [
                    name
                    for name in self.columns
                    if re.fullmatch(rf"{re.escape(stem)}[./_][wxyz]", name)
                ]:
                    self.columns[name] = np.where(absent, np.nan, self.columns[name])
                    if absent.all():
                        del self.columns[name]
                        self.notes.append(f"There is no {stem}: its covariance is -1.")

    def split(self, keys: tuple[str, ...]) -> Iterator[tuple[str, "Table"]]:
        """The rows for each value of the first column among `keys`; all under "" if none is."""
        key = next((n for n in self.columns if n.casefold().removeprefix("field.") in keys), None)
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
                    table.rename({n: f"{n}[{joint}]" for n in table.columns if not time_rank(n)})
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
