"""`realgap check`: faults in the logs."""

from typing import TYPE_CHECKING

from realgap.project.fit import as_logged
from realgap.project.folder import Folder
from realgap.project.paths import Paths, as_paths

if TYPE_CHECKING:
    from realgap.diagnose import Finding


def check(project: Folder, logs: Paths = ()) -> "list[Finding]":
    """What is wrong with the logs, compared with each other and with the model."""
    from realgap.diagnose import diagnose
    from realgap.project.recordings import load_logs

    paths = as_paths(logs)
    project.reload()
    read = load_logs(project, paths) if paths else []
    return diagnose(as_logged(project, read) or project.robot, read)
