"""A project's arm in LeRobot's terms: its units, and a checkpoint that drives it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.lerobot import STATE, Units, find_calibration, read_calibration
from realgap.env.task import Task
from realgap.importers.policies.files import dig
from realgap.importers.policies.lerobot import checkpoint_folder, controllers, data_set_info
from realgap.project.folder import Folder
from realgap.runtime.controller import Controller


def units_of(project: Folder) -> Units:
    robot, logs, kind = (
        project.robot,
        project.settings.logs,
        project.settings.validation.lerobot_units,
    )
    ranges = {joint.name: joint.range for joint in robot.joints}
    if robot.floating or any(a.mode != "position" or a.name not in ranges for a in robot.driven):
        raise InputError(
            "LeRobot's policies drive a fixed arm of position servos, and this is none."
        )
    motors = {}
    if kind == "normalised":
        if not logs.calibration:
            raise InputError(
                "Normalised values need the arm's calibration. Add under [logs] in realgap.toml: "
                'calibration = "FILE", or the ID of the robot in LeRobot.'
            )
        motors = read_calibration(find_calibration(logs.calibration, project.path))
    own = {actuator.name: ranges[actuator.name] for actuator in robot.driven}
    return Units.of(own, kind, motors, homed=logs.calibration_zero == "2047")


def checkpoint(project: Folder, task: Task, path: Path) -> Callable[[int], Controller]:
    folder, units, settings = checkpoint_folder(path), units_of(project), project.settings
    info, rate, camera = data_set_info(folder), settings.robot.rate, task.rig.camera
    if isinstance(fps := info.get("fps"), int | float) and not np.isclose(fps, rate):
        raise InputError(
            f"{folder} learned at {fps:g} Hz, and the project runs at {rate:g}. Set rate = {fps:g} "
            "under [robot] in realgap.toml. A fit stays valid."
        )
    names, own = dig(info, "features", STATE, "names"), [f"{joint}.pos" for joint in units.joints]
    if isinstance(names, list) and names != own and sorted(map(str, names)) == sorted(own):
        raise InputError(
            f"{folder} has its joints as {names}, and the model as {own}. Reorder one."
        )
    instruction = settings.validation.lerobot_task or settings.task.name or ""
    made = controllers(folder, units, camera.shape if camera else None, instruction)
    project.say(
        f"LeRobot's policy is given {', '.join(units.joints)}, in that order, at {rate:g} Hz. "
        f"`lerobot_units` under [validate] is {settings.validation.lerobot_units}."
        + " Its data set was not found, so check these against it."
        * (not info)
    )
    return made
