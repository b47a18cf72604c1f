"""Make a project from a model file."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.robot import Robot
from realgap.importers import import_model, load_robot
from realgap.project.proposal import propose
from realgap.project.settings import checked
from realgap.project.template import short
from realgap.tasks.catalog import Recipe


def create(
    model: Path, out: Path, name: str | None, options: dict[str, Any], say: Callable[[str], object]
) -> None:
    """Nothing is left behind if the model or an option is refused, or the disk is full."""
    if out.is_file() or (out / "realgap.toml").exists() or (out / "model").exists():
        raise InputError(
            f"{out} already holds a project or a model, which stays as it is. "
            "Choose another --out, or edit its realgap.toml."
        )
    recipe, own = _recipe(name, out)
    checked({"robot": options}, "The options")
    imported = import_model(model)
    files: dict[str, str | bytes] = {"robot.xml": imported.mjcf, **imported.assets}
    with tempfile.TemporaryDirectory() as scratch:
        _write(Path(scratch), files)

        def load(chosen: dict[str, Any]) -> tuple[Robot, tuple[str, ...]]:
            draft, settings = Path(scratch, "robot.xml"), checked({"robot": chosen}, "The options")
            try:
                return load_robot(draft, settings.robot)
            except InputError as error:
                raise InputError(str(error).replace(str(draft), str(model))) from None

        proposal = propose(load, imported, options, recipe)
    content, robot, task = proposal.content, proposal.robot, proposal.task
    content["task"] |= {"name": name} if name else {}
    content["robot"]["model"] = "model/robot.xml"
    content["deploy"] = {"calibration": "auto"}  # The default keeps older projects' zeros.
    text = short(content, task.learning if task else {})
    _write(
        out, {f"model/{file}": data for file, data in files.items()} | own | {"realgap.toml": text}
    )
    copied = [f"{file} was copied into the project: edit it there." for file in own]
    for note in (*imported.notes, *proposal.notes, *copied):
        say(f"- {note}")
    modes = Counter(actuator.mode for actuator in robot.driven)
    driven = ", ".join(f"{count} by {mode}" for mode, count in modes.items()) or "none"
    say(f"Made {out / 'realgap.toml'}. Joints: {len(robot.joints)}. A policy commands: {driven}.")


def _recipe(name: str | None, out: Path) -> tuple[Recipe | None, dict[str, bytes]]:
    """The task, and the user's file to copy. One that is not in this folder can be added later."""
    if not name or ":" not in name:
        return Recipe(name) if name else None, {}
    file = Path(name.rpartition(":")[0])
    if file.parent != Path() or not file.is_file() or (out / file).exists():
        return None, {}
    with suppress(InputError):  # `train` will say what is wrong with it.
        if (recipe := Recipe(name)).takes_scene:
            return recipe, {file.name: file.read_bytes()}
    return None, {}


def _write(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """A full disk or Ctrl-C leaves nothing that a second try would refuse."""
    new = next((path for path in [*folder.parents[::-1], folder] if not path.exists()), None)
    try:
        for name, content in files.items():
            write_atomic(folder / name, content)
    except BaseException:
        shutil.rmtree(new or folder / "model", ignore_errors=True)
        raise
