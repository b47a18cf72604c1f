"""From paths to logs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.logs.mapping import agree, map_runs
from realgap.logs.runs import episodes, find_runs, name_uniquely
from realgap.logs.settings import LogSettings
from realgap.logs.tidy import is_tidy, read_tidy


def read_logs(
    paths: Sequence[str | Path], robot: Robot | None = None, settings: LogSettings | None = None
) -> list[Log]:
    """The runs in files and folders. Each log's `notes` say what was assumed or lost.

    With a `robot`, channels take its joints' names; without one they keep the file's.
    """
    return read_and_guess(paths, robot, settings)[0]


def read_and_guess(
    paths: Sequence[str | Path], robot: Robot | None = None, settings: LogSettings | None = None
) -> tuple[list[Log], dict[str, str]]:
    """The logs, and the lines of `[logs.columns]` that had to be guessed to read them."""
    settings = settings or LogSettings()
    runs, skipped = find_runs([Path(path) for path in paths], settings)
    tidy = {run for run in runs if is_tidy(run, robot, settings)}
    runs = [part for run in runs for part in ([run] if run in tidy else episodes(run))]
    name_uniquely(runs)
    raw = [run for run in runs if run not in tidy]
    mappings = dict(zip(raw, map_runs(raw, robot, settings), strict=True))
    lines = agree(list(mappings.values()))
    logs = [read_tidy(run, robot, settings) if run in tidy else mappings[run].log() for run in runs]
    logs = [
        replace(log, source=run.path, episode=run.episode)
        for log, run in zip(logs, runs, strict=True)
    ]
    if skipped:
        logs[0] = replace(logs[0], notes=(*logs[0].notes, *skipped))
    return logs, lines
