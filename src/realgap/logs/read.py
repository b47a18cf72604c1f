"""From paths to logs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.logs.mapping import agree, guess_mapping
from realgap.logs.runs import find_runs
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
    mappings = {
        run.name: guess_mapping(run, robot, settings)
        for run in runs
        if not is_tidy(run, robot, settings)
    }
    lines = agree(list(mappings.values()))
    logs = [
        mappings[run.name].log(robot, settings)
        if run.name in mappings
        else read_tidy(run, robot, settings)
        for run in runs
    ]
    if skipped:
        logs[0] = replace(logs[0], notes=(*logs[0].notes, *skipped))
    return logs, lines
