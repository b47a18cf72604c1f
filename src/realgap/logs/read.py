"""From paths to logs."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.logs.settings import LogSettings


def read_logs(
    paths: Sequence[Path], robot: Robot | None = None, settings: LogSettings | None = None
) -> list[Log]:
    files = [f for p in map(Path, paths) for f in (sorted(p.glob("*.csv")) if p.is_dir() else [p])]
    return [_read(file, robot) for file in files]


def _read(path: Path, robot: Robot | None) -> Log:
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
    if robot:
        known = [joint.name for joint in robot.joints]
        for name in channels:
            if name.endswith(".position") and name[:-9] not in known:
                raise unknown("joint", name[:-9], known, f"{path}, line 1")
    return Log(path.name, time, channels)
