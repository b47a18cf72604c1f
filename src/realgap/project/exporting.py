"""The stages that make a policy ready for a robot's computer."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from realgap.project.folder import Folder
from realgap.project.training import usable_policy

if TYPE_CHECKING:
    pass


def export(project: Folder) -> Path:
    """Write the whole control step to export/, once it has been checked against training."""
    from realgap.export.bundle import write_bundle

    policy = usable_policy(project.reload())
    files = [project.path / "export" / name for name in ("policy.onnx", "policy.json")]
    if not project.is_current("export", {}) or not all(map(Path.exists, files)):
        with project.producing("export", {}) as folder:
            worst = write_bundle(policy, project.robot, folder)
            if project.record("fit"):
                skipped = shutil.ignore_patterns("stage.json", "fit.json", "check.json")
                shutil.copytree(project.path / "fit", folder, ignore=skipped, dirs_exist_ok=True)
        project.say(f"The exported step matches training to {worst:.0e} of a command's range.")
    project.say(f"Exported {files[0]}.")
    return project.path / "export"
