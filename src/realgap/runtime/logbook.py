"""A tidy log that is written row by row, so that a kill loses nothing."""

import csv
import io
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from realgap.core import frames


class Logbook:
    """Takes the next free name `STEM-001.csv` in `folder`. Any pictures go beside it."""

    def __init__(self, folder: Path, stem: str, columns: Sequence[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            self.path = folder / f"{stem}-{number:03d}.csv"
            if self.path.with_suffix(frames.SUFFIX).exists():
                continue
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
        self._frames: BinaryIO | None = None
        _put(self._file, header.getvalue().encode())

    def write(self, row: np.ndarray) -> None:
        time, *values = np.where(np.isfinite(row), row, np.nan).tolist()
        cells = ",".join(f"{value:.9g}" for value in values).replace("nan", "")
        _put(self._file, f"{time:.6f},{cells}\n".encode())
        self._rows += 1

    def show(self, time: float, image: np.ndarray) -> None:
        """A new picture, at the time of the first row that had it."""
        if not self._frames:
            self._frames = self.path.with_suffix(frames.SUFFIX).open("xb", buffering=0)
            _put(self._frames, frames.header(image.shape))
        _put(self._frames, frames.frame(round(time, 6), image))

    def close(self) -> Path | None:
        """The file, if it is worth keeping: one without two rows would only stop `identify`."""
        for file in filter(None, (self._file, self._frames)):
            with file:
                os.fsync(file.fileno())
            if self._rows < 2:
                Path(file.name).unlink()
        return self.path if self._rows >= 2 else None


def _put(file: BinaryIO, content: bytes) -> None:
    # One call, with no buffer: it is the operating system's before the next step begins.
    if file.write(content) != len(content):
        raise OSError(f"{file.name} could not be written whole. Is the disk full?")
