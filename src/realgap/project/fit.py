"""A project's fit: making, storing and loading it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import write_json
from realgap.core.log import BASE_POSITION, BASE_QUAT, GYRO, Log
from realgap.core.robot import Robot
from realgap.identify.fit import Fit
from realgap.identify.settings import IdentifySettings
from realgap.project.folder import Folder

if TYPE_CHECKING:
    from realgap.diagnose import Finding

STILL = 0.15  # m or rad/s: the most that a base on a stand sways, as a standard deviation


def stored_fit(project: Folder) -> Fit | None:
    return Fit.load(project.result("fit", "fit.json")) if project.record("fit") else None


def fit_logs(
    project: Folder,
    robot: Robot,
    logs: Sequence[Log],
    settings: IdentifySettings,
    start: Fit | None = None,
) -> Fit:
    """`robot` is the project's as the logs had it, which may be on a stand."""
    from realgap.diagnose import clean
    from realgap.identify.identify import identify as fit

    cleaned, timestep = [clean(robot, log) for log in logs], project.settings.simulator.timestep
    own = {name: value for name, value in settings.known.items() if not name.startswith("soft/")}
    settings = settings.model_copy(update={"known": own})  # A cable has a fit of its own.
    on_stand = project.robot.floating and not robot.floating
    return fit(robot, cleaned, settings, timestep, project.progress, start, on_stand)


def save_fit(project: Folder, fit: Fit, findings: "Sequence[Finding]", folder: Path) -> None:
    from realgap.export.mjcf import write_robot

    fit.save(folder / "fit.json")
    write_json(folder / "check.json", {"findings": [vars(finding) for finding in findings]}, 1)
    parts = fit.parameters, fit.plausible, fit.timestep
    write_robot(project.robot, *parts, folder, bool(fit.residual))


def as_logged(project: Folder, logs: Sequence[Log]) -> Robot | None:
    """The robot as the logs had it, or None if it moved on a ground that cannot be simulated."""
    from realgap.identify.car.windows import driving
    from realgap.importers import load_robot
    from realgap.sim.rig import Rig
    from realgap.sim.soft import rigid

    robot, options = rigid(project.robot), project.settings.robot
    flies = any(actuator.mode == "rotor" for actuator in robot.actuators)
    if not logs or not robot.floating or flies or not robot.actuators or driving(robot, logs):
        return robot

    def sway(channels: Sequence[str]) -> float:
        spreads = [np.std(log.samples(c)[1]) for log in logs for c in channels if log.has(c)]
        return max(spreads, default=0.0)

    moves = sway([*BASE_POSITION, *GYRO]) > STILL
    if robot.surroundings and all(log.has(c) for log in logs for c in (*BASE_POSITION, *BASE_QUAT)):
        height = np.median(np.concatenate([log.samples(BASE_POSITION[2])[1] for log in logs]))
        standing = (height - robot.ground) / (Rig(robot).home[2] - robot.ground + 1e-9)
        if moves or (0.3 < standing < 1.15 and sway(BASE_POSITION) > 1e-4):
            return robot
    if moves:
        return None
    project.say("The logs show no motion of the base, so the robot is taken to be held in the air.")
    fixed = options.model_copy(update={"base": "fixed"})
    return rigid(load_robot(project.path / options.model, fixed)[0])


def replayable(project: Folder, logs: Sequence[Log]) -> Robot:
    if not (robot := as_logged(project, logs)):
        raise InputError(
            "The base moves in these logs. Contact with the ground can be fitted or predicted "
            "only if the model file has a floor and the logs have base.position_* and base.quat_*. "
            "Add those, or record the robot on a stand, with its legs or wheels in the air."
        )
    return robot
