"""A tidy log that is written row by row, so that a kill loses nothing."""

import csv
import io
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np


class Logbook:
    """Takes the next free name `STEM-001.csv` in `folder`."""

    def __init__(self, folder: Path, stem: str, columns: Sequence[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            self.path = folder / f"{stem}-{number:03d}.csv"
            try:
                self._file = self.path.open("xb", buffering=0)
                break
            except FileExistsError:
                continue
        header = io.StringIO()
        # A spreadsheet would run a name like "=A1" as a formula.
        names = [re.sub(r"^(?=[-=+@])", "'", name) for name in columns]
        csv.writer(header, lineterminator="\n").writerow(names)
        self._rows = 0
        self._put(header.getvalue())

    def write(self, row: np.ndarray) -> None:
        time, *values = np.where(np.isfinite(row), row, np.nan).tolist()
        cells = ",".join(f"{value:.9g}" for value in values).replace("nan", "")
        self._put(f"{time:.6f},{cells}\n")
        self._rows += 1

    def close(self) -> Path | None:
        """The file, if it is worth keeping: one without two rows would only stop `identify`."""
        with self._file:
            os.fsync(self._file.fileno())
        if self._rows >= 2:
            return self.path
        self.path.unlink()
        return None

    def _put(self, text: str) -> None:
        # One call, with no buffer: the row is the operating system's before the next step begins.
        if self._file.write(line := text.encode()) != len(line):
            raise OSError(f"{self.path} could not be written whole. Is the disk full?")
