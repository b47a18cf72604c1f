"""Commands or goals over time, from a CSV file. It is strict, since the numbers move a robot."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Schedule:
    """Each row holds until the next."""

    time: np.ndarray  # s, from 0
    rows: np.ndarray
    optional: tuple[str, ...] = ()  # the names of the last columns

    def __call__(self, time: float) -> np.ndarray:
        return self.rows[np.searchsorted(self.time, time + 1e-6) - 1]


def read_schedule(path: Path, names: Sequence[str], optional: Sequence[str] = ()) -> Schedule:
    """The columns `time`, `names` and any of `optional`. An empty cell keeps the value above it."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        delimiter = max(",;\t", key=next((line for line in lines if line.strip()), "").count)
        cells = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    except (UnicodeError, csv.Error):
        raise InputError(f"{path} is not CSV in UTF-8. Save it as that.") from None
    numbered = [(number, row) for number, row in enumerate(cells, 1) if any(row)]
    if len(numbered) < 2:
        raise InputError(f"{path} has no rows. Give it a header, and a row for each time.")
    header = [name.removeprefix("'").casefold().removeprefix("goal.") for name in numbered[0][1]]
    columns, found = {}, tuple(name for name in optional if name.casefold() in header)
    for name in ("time", *names, *found):
        if header.count(name.casefold()) != 1:
            raise InputError(
                f"{path}, line {numbered[0][0]}: the header must name {name} once. "
                f"It needs: time, {', '.join(names)}."
            )
        columns[name] = header.index(name.casefold())
    rows = [[math.nan] * len(columns)]
    for number, row in numbered[1:]:
        if len(row) <= max(columns.values()) or any(row[len(header) :]):
            raise InputError(f"{path}, line {number}: {len(row)} cells, not {len(header)}.")
        values = []
        for (name, column), above in zip(columns.items(), rows[-1], strict=True):
            try:
                values.append(float(row[column]) if row[column] else above)
            except ValueError:
                values.append(math.nan)
            if not math.isfinite(values[-1]):
                raise InputError(
                    f"{path}, line {number}: {name} is {row[column]!r}. "
                    "Write a plain number, with a point for decimals."
                )
        if values[0] <= rows[-1][0]:
            raise InputError(f"{path}, line {number}: the time does not rise. Sort the rows.")
        rows.append(values)
    table = np.array(rows[1:])
    return Schedule(table[:, 0] - table[0, 0], table[:, 1:], found)
