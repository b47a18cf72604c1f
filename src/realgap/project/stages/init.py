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
from realgap.env import Task
from realgap.importers import departures, import_model, load_robot
from realgap.importers.modes import choose_modes, describe_modes
from realgap.project.settings import checked, render
from realgap.sim import contacts
from realgap.sim.rig import Rig
from realgap.sim.simplified import needed_timestep
from realgap.tasks.catalog import Recipe, make_task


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
    defaults = recipe.robot if recipe else {}
    suited = {key: value for key, value in defaults.items() if key not in options}
    usual = suited.pop("control", None)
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

        stated, _ = load({key: options[key] for key in options if key != "control"})

        def attempt(replace: bool) -> tuple[dict[str, Any], Robot, tuple[str, ...], Task | None]:
            """With `replace`, the task's usual control replaces the model's torque motors."""
            control = choose_modes(stated, options.get("control"), usual if replace else None)
            chosen = suited | options | ({"control": control} if control else {})
            robot, notes = load(chosen)
            if not recipe:
                return {"robot": chosen, "task": {"name": name} if name else {}}, robot, notes, None
            table = {"name": name, **recipe.guess(robot)}
            settings = checked({"task": table}, "The guesses").task
            if replace and "kp" not in options and (gains := recipe.gains(robot, settings)):
                chosen = {key: each for key, each in gains.items() if each} | chosen
                robot, notes = load(chosen)
            return {"robot": chosen, "task": table}, robot, notes, make_task(robot, settings)

        servos = usual == "position" and any(a.mode == "torque" for a in stated.driven)
        try:
            try:  # Legs are not learned by torque. Other actuators stand unless the task refuses.
                content, robot, notes, task = attempt(
                    not imported.actuated or (servos and stated.floating)
                )
            except InputError:
                if not servos or not imported.actuated:
                    raise
                content, robot, notes, task = attempt(True)
        except InputError as error:
            if "realgap.toml" not in str(error) and "[robot]" not in str(error):
                raise
            plain = suited | ({"control": usual} if usual and not imported.actuated else {})
            flags = " ".join(f"--{key} {value}" for key, value in plain.items())
            how = f"with `{flags}` in place of" if flags else "without"
            raise InputError(
                f"{error}\nThere is no realgap.toml yet. To get one, run init {how} --task, and "
                f'then add name = "{name}" under [task].'
            ) from None

    said = [*imported.notes, *notes, *describe_modes(stated, robot, imported.actuated, options)]
    guessed = {k: v for k, v in (content["robot"] | content["task"]).items() if k not in options}
    said += [
        f"Guessed {key} = {value}."
        for key, value in guessed.items()
        if key != "name" and not (key == "control" and isinstance(value, dict))
    ]
    if recipe and task:
        more, advice = recipe.advise(robot, task)
        content["robot"] |= more
        said += [*advice, *(f"{file} was copied into the project: edit it there." for file in own)]
    if imported.actuated and (timestep := needed_timestep(robot)):
        content["simulator"] = {"timestep": timestep}
        said.append("The model is too stiff for the usual time step, so it gets a shorter one.")
    whole = Rig(robot, content.get("simulator", {}).get("timestep"), contacts.full)
    rigs = (task.rig, task.quick_rig) if task else ()
    said += departures.of_physics(whole, imported.actuated)
    said += departures.of_contacts(whole, name or "", *rigs)
    said += departures.of_task(whole, name, task.rig) if name and task else []
    modes = Counter(actuator.mode for actuator in robot.driven)
    if (usual := defaults.get("control")) and usual not in modes:
        said.append(
            f'{name} learns far more readily with control = "{usual}", if the robot offers it.'
        )
    content["robot"]["model"] = "model/robot.xml"
    content["deploy"] = {"calibration": "auto"}  # The default keeps older projects' zeros.
    text = render(content, task.learning if task else {})
    _write(
        out, {f"model/{file}": data for file, data in files.items()} | own | {"realgap.toml": text}
    )
    for note in said:
        say(f"- {note}")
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
