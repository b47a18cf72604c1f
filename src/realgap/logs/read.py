"""From paths to logs."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.logs.corrections import correct
from realgap.logs.settings import LogSettings


def read_logs(
    paths: Sequence[Path], robot: Robot | None = None, settings: LogSettings | None = None
) -> list[Log]:
    files = [f for p in map(Path, paths) for f in (sorted(p.glob("*.csv")) if p.is_dir() else [p])]
    return [
        correct(_read(f), robot, settings or LogSettings(), f"{f}, line 1", True) for f in files
    ]


def _read(path: Path) -> Log:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    if len(rows) < 2:
        raise InputError(f"{path}: the log is empty. Record it again, or leave it out.")
    table = np.array([[float(cell or "nan") for cell in row] for row in rows[1:]])
    channels = dict(zip(rows[0], table.T.copy(), strict=True))
    time = channels.pop("time")
    for row in np.flatnonzero(np.diff(time) < 0)[:1]:
        raise InputError(f"{path}, line {row + 3}: time runs backwards. Split the file there.")
    return Log(path.name, time, channels)
