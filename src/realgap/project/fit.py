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
    from realgap.identify.walking.identify import identify as fit_walks

    cleaned, timestep = [clean(robot, log) for log in logs], project.settings.simulator.timestep
    own = {name: value for name, value in settings.known.items() if not name.startswith("soft/")}
    settings = settings.model_copy(update={"known": own})  # A cable has a fit of its own.
    if any(grounded := walks(robot, logs)):
        return fit_walks(robot, cleaned, grounded, settings, timestep, project.progress)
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
    from realgap.identify.walking.support import STILL, on_feet, sway
    from realgap.sim.rig import Rig
    from realgap.sim.soft import rigid

    robot = rigid(project.robot)
    flies = any(actuator.mode == "rotor" for actuator in robot.actuators)
    if not logs or not robot.floating or flies or not robot.actuators or driving(robot, logs):
        return robot
    moves = sway(logs, [*BASE_POSITION, *GYRO]) > STILL
    if _tracked(robot, logs):
        height = np.median(np.concatenate([log.samples(BASE_POSITION[2])[1] for log in logs]))
        standing = (height - robot.ground) / (Rig(robot).home[2] - robot.ground + 1e-9)
        if moves or (0.3 < standing < 1.15 and sway(logs, BASE_POSITION) > 1e-4):
            return robot
    if any(walks(robot, logs)):
        return robot
    if moves:
        return None
    project.say("The logs show no motion of the base, so the robot is taken to be held in the air.")
    if any(on_feet(robot, logs)):
        project.say("But its legs seem to carry it. On the ground, log imu.gyro_* and imu.accel_*.")
    return hung(project)


def walks(robot: Robot, logs: Sequence[Log]) -> list[bool]:
    """Which logs are of legs on the ground, whose base only leg odometry can follow."""
    from realgap.identify.walking.support import has_imu, on_feet

    if _tracked(robot, logs) or not any(map(has_imu, logs)):
        return [False] * len(logs)
    grounded = on_feet(robot, logs)
    if blind := [log.name for log, own in zip(logs, grounded, strict=True) if own > has_imu(log)]:
        raise InputError(
            f"{', '.join(blind[:8])}: the legs carry the robot, but imu.gyro_* or imu.accel_* is "
            "missing. Add them, or leave that log out."
        )
    return grounded


def hung(project: Folder) -> Robot:
    """The robot on a stand."""
    from realgap.importers import load_robot
    from realgap.sim.soft import rigid

    fixed = project.settings.robot.model_copy(update={"base": "fixed"})
    return rigid(load_robot(project.path / fixed.model, fixed)[0])


def _tracked(robot: Robot, logs: Sequence[Log]) -> bool:
    posed = all(log.has(c) for log in logs for c in (*BASE_POSITION, *BASE_QUAT))
    return bool(robot.surroundings) and posed


def replayable(project: Folder, logs: Sequence[Log]) -> Robot:
    if not (robot := as_logged(project, logs)):
        raise InputError(
            "The base moves in these logs. To fit or predict that, they need imu.gyro_*, "
            "imu.accel_* and the joints of legs that carry the robot, with no wheel, loop or "
            "tendon. Or else they need base.position_* and base.quat_*, and the model a floor. "
            "Add those, or record the robot on a stand, with its legs or wheels in the air."
        )
    return robot
