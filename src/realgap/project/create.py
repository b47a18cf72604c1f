"""Make a project from a model file."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.robot import Robot
from realgap.project.settings import checked, render
from realgap.sim.model import import_model, load_robot
from realgap.tasks.arm import firm_gains
from realgap.tasks.catalog import guess, make_task, robot_defaults
from realgap.tasks.settings import TaskSettings


def create(
    model: Path, out: Path, task: str | None, options: dict[str, Any], say: Callable[[str], object]
) -> None:
    """Nothing is left behind if the model or an option is refused."""
    if out.is_file() or (out / "realgap.toml").exists() or (out / "model").exists():
        raise InputError(
            f"{out} already holds a project or a model, which stays as it is. "
            "Choose another --out, or edit its realgap.toml."
        )
    suited = {k: v for k, v in (robot_defaults(task) if task else {}).items() if k not in options}
    imported = import_model(model)
    if imported.actuated:  # The model's own actuators stand.
        suited.pop("control", None)
    content: dict[str, Any] = {"robot": {"model": "model/robot.xml", **suited, **options}}
    content["task"] = {"name": task} if task else {}
    settings = checked(content, "The options")
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        write_atomic(draft / "robot.xml", imported.mjcf)
        for name, asset in imported.assets.items():
            write_atomic(draft / name, asset)
        try:
            robot, notes = load_robot(draft / "robot.xml", settings.robot)
        except InputError as error:
            raise InputError(str(error).replace(str(draft / "robot.xml"), str(model))) from None
        try:
            if task in ("lift", "insert") and not imported.actuated and "kp" not in options:
                gains = firm_gains(robot, TaskSettings(**guess(task, robot)))
                suited |= {key: gains[key] for key in gains if gains[key] and key not in options}
                content["robot"] |= suited
                robot, notes = load_robot(draft / "robot.xml", checked(content, "Gains").robot)
            learning = _try_task(task, robot, content) if task else {}
        except InputError as error:
            if "realgap.toml" not in str(error) and "[robot]" not in str(error):
                raise
            plain = {key: value for key, value in suited.items() if not isinstance(value, dict)}
            flags = " ".join(f"--{key} {value}" for key, value in plain.items())
            how = f"with `{flags}` in place of" if flags else "without"
            raise InputError(
                f"{error}\nThere is no realgap.toml yet. To get one, run init {how} --task, and "
                f'then add name = "{task}" under [task].'
            ) from None
        shutil.copytree(draft, out / "model")
    (out / "model").chmod(out.stat().st_mode)  # A temporary folder is private.
    write_atomic(out / "realgap.toml", render(content, learning))
    guesses = [
        f"Guessed {key} = {value}."
        for key, value in (suited | content["task"]).items()
        if key != "name"
    ]
    if home := content["robot"].get("home"):
        guesses.append(f"It does not hang at zero, so its episodes start at home = {home}.")
    if task == "swing-up" and len(robot.driven) == len(robot.joints) > 1:
        guesses.append("Every joint is driven. List any that swings freely under `passive`.")
    for note in (*imported.notes, *notes, *guesses):
        say(f"- {note}")
    modes = Counter(actuator.mode for actuator in robot.driven)
    driven = ", ".join(f"{count} by {mode}" for mode, count in modes.items()) or "none"
    if (usual := robot_defaults(task).get("control") if task else None) and usual not in modes:
        say(f'- {task} learns far more readily with control = "{usual}", if the robot offers it.')
    say(f"Made {out / 'realgap.toml'}. Joints: {len(robot.joints)}. A policy commands: {driven}.")


def _try_task(name: str, robot: Robot, content: dict[str, Any]) -> dict[str, Any]:
    """Add a task's guesses to `content`, and return its defaults for [train]."""
    content["task"] |= guess(name, robot)
    if ":" in name:
        return {}
    task = make_task(robot, checked(content, "The guesses").task)
    if name == "swing-up" and task.ready:  # `excite` and `record` need a home to rest in.
        content["robot"]["home"] = dict(task.ready)
    return dict(task.learning)
