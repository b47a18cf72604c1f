"""A project's logs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from realgap.core.log import Log
from realgap.logs import read_logs


def load_logs(project: Any, paths: Sequence[Path]) -> list[Log]:
    return read_logs(paths, project.robot, project.settings.logs)
