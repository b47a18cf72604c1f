"""The log arguments that the stages take."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

Paths = Sequence[str | PathLike] | str | PathLike


def as_paths(logs: Paths) -> list[Path]:
    return [Path(logs)] if isinstance(logs, str | PathLike) else [Path(log) for log in logs]
