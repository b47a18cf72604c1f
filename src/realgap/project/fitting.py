"""The stages that work on logs."""

import itertools
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from realgap.core.errors import FaultyLogs, InputError
from realgap.core.files import write_json
from realgap.core.log import BASE_POSITION, GYRO, Log
from realgap.core.robot import Robot
from realgap.identify.fit import Fit
from realgap.identify.settings import IdentifySettings
from realgap.project.folder import Folder

if TYPE_CHECKING:
    from realgap.diagnose import Finding

STILL = 0.15  # m or rad/s: the most that a base on a stand sways, as a standard deviation
Paths = Sequence[str | PathLike] | str | PathLike


def check(project: Folder, logs: Paths = ()) -> "list[Finding]":
    """What is wrong with the logs, compared with each other and with the model."""
    from realgap.diagnose import diagnose
    from realgap.project.recordings import load_logs

    paths = as_paths(logs)
    project.reload()
    read = load_logs(project, paths) if paths else []
    return diagnose(_as_logged(project, read) or project.robot, read)


def identify(project: Folder, logs: Paths, force: bool = False) -> Fit:
    """Fit the simulator to the logs. A fault in them stops it, unless `force` is set."""
    from realgap.logs.runs import log_files
    from realgap.project.recordings import load_logs

    if not (paths := as_paths(logs)):
        raise InputError("No log was given. Name the files or folders to fit.")
    read = load_logs(project.reload(), paths)
    robot, settings = replayable(project, read), project.settings
    plan = ("fit", settings.identify.model_dump(), log_files(paths))
    if project.is_current(*plan):
        project.say("The fit is up to date with these logs and settings.")
        return Fit.load(project.result("fit", "fit.json"))
    findings = findings_for_fit(project, robot, read, force)
    if notes := sum(finding.severity != "fault" for finding in findings):
        project.say(f"Notes from the check of the logs: {notes}. The report lists them.")
    with project.producing(*plan) as folder:
        fit = fit_logs(project, robot, read, settings.identify)
        save_fit(project, fit, findings, folder)
    project.say(str(fit))
    return fit


def findings_for_fit(
    project: Folder, robot: Robot, logs: Sequence[Log], force: bool
) -> "list[Finding]":
    """The check's findings. A fault among them is refused, or with `force` only told."""
    from realgap.diagnose import diagnose

    findings = diagnose(robot, logs)
    if faults := describe([finding for finding in findings if finding.severity == "fault"]):
        if not force:
            advice = "Nothing was fitted. Correct that, or fit anyway with --force."
            raise FaultyLogs(f"{faults}\n{advice}")
        project.say(faults)
    return findings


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
    on_stand = project.robot.floating and not robot.floating
    return fit(robot, cleaned, settings, timestep, project.progress, start, on_stand)


def save_fit(project: Folder, fit: Fit, findings: "Sequence[Finding]", folder: Path) -> None:
    from realgap.export.mjcf import write_robot

    fit.save(folder / "fit.json")
    write_json(folder / "check.json", {"findings": [vars(finding) for finding in findings]}, 1)
    parts = fit.parameters, fit.plausible, fit.timestep
    write_robot(project.robot, *parts, folder, bool(fit.residual))


def predict(project: Folder, logs: Paths, out: str | PathLike, bands: bool = False) -> list[Path]:
    """Write each log to the folder `out`, filled in after its last measured position."""
    from realgap.identify.predict import predict as fill
    from realgap.project.recordings import load_logs, write_logs

    if not (paths := as_paths(logs)):
        raise InputError("No log was given. Name the files or folders to predict.")
    read = load_logs(project.reload(), paths)
    if changed := project.stale("fit"):
        project.say(
            f"The fit is stale: {', '.join(changed)} changed. Run `realgap identify` again."
        )
    fit = stored_fit(project)
    if not fit:
        project.say("There is no fit yet, so this is the model as it is.")
    filled = fill(replayable(project, read), read, fit, project.settings.simulator.timestep, bands)
    if whole := [log.name for log, after in zip(read, filled, strict=True) if log is after]:
        project.say(
            f"Nothing to predict in {', '.join(whole[:5])}: the last row is measured. "
            "Empty the measured cells from where the prediction should start."
        )
    written = write_logs(filled, paths, Path(out))
    project.say(f"Wrote {len(written)} logs to {out}.")
    return written


def excite(
    project: Folder,
    out: str | PathLike | None = None,
    seconds: float = 20.0,
    amplitude: float = 0.3,
    seed: int = 0,
) -> Path:
    """Write the commands to record next, as a tidy log. See `identify.excite.excite`."""
    from realgap.identify.excite import excite as design
    from realgap.logs import write_log

    robot, fit = project.reload().robot, stored_fit(project)
    numbered = (project.path / f"excitation-{number}.csv" for number in itertools.count(1))
    file = Path(out) if out else next(path for path in numbered if not path.exists())
    if file.exists():
        raise InputError(f"{file} exists, and stays as it is. Give --out another name.")
    log, left = design(robot, fit, seconds, amplitude, seed, project.progress)
    write_log(log, file)
    most = ", ".join(
        f"{name} to {left[name]:.0%}" for name in sorted(left, key=left.__getitem__)[:5]
    )
    basis = "the fit" if fit else "the model as drawn, so start with a low --amplitude"
    project.say(
        f"Wrote {file}. Play it from rest at home, and log the positions beside the commands.\n"
        f"It should narrow the intervals of {most}.\n"
        f"Its limits were checked in simulation on {basis}. Collisions were not checked."
    )
    return file


def _as_logged(project: Folder, logs: Sequence[Log]) -> Robot | None:
    """The robot as the logs had it, or None if it moved on the ground, which no fit simulates."""
    from realgap.sim.model import load_robot

    robot, options = project.robot, project.settings.robot
    if not logs or not robot.floating or any(a.mode == "rotor" for a in robot.actuators):
        return robot
    for log in logs:
        moves = [np.std(log.samples(c)[1]) for c in (*BASE_POSITION, *GYRO) if log.has(c)]
        if max(moves, default=0) > STILL:
            return None
    project.say("The logs show no motion of the base, so the robot is taken to be held in the air.")
    return load_robot(project.path / options.model, options.model_copy(update={"base": "fixed"}))[0]


def replayable(project: Folder, logs: Sequence[Log]) -> Robot:
    if not (robot := _as_logged(project, logs)):
        raise InputError(
            "The base moves in these logs, and contact with the ground cannot be fitted or "
            "predicted. Record the robot on a stand, with its legs or wheels in the air."
        )
    return robot


def stored_fit(project: Folder) -> Fit | None:
    return Fit.load(project.result("fit", "fit.json")) if project.record("fit") else None


def describe(findings: "Sequence[Finding]") -> str:
    """Findings that share a fix are listed together, above it."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for finding in findings:
        alike.setdefault((finding.severity, finding.kind, finding.fix), []).append(finding.message)
    lines = []
    for (severity, kind, fix), messages in alike.items():
        lines += [*(f"{severity} ({kind}): {message}" for message in messages), f"    Fix: {fix}"]
    return "\n".join(lines)


def as_paths(logs: Paths) -> list[Path]:
    return [Path(logs)] if isinstance(logs, str | PathLike) else [Path(log) for log in logs]
