"""The cable that a project's arm holds: its fit, and its part in a prediction."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.parameters import NOTHING, Parameters
from realgap.project.folder import Folder

if TYPE_CHECKING:
    from realgap.identify.cable import CableFit
    from realgap.sim.cable import Cable
    from realgap.sim.catalog import Catalog
    from realgap.sim.rig import Rig

CABLE_FILE = "cable.json"  # in fit/
TRACKED = "cable_end.position_x"


def stored_cable(project: Folder) -> "CableFit | None":
    if not (file := project.path / "fit" / CABLE_FILE).exists():
        return None
    from realgap.identify.cable import CableFit

    return CableFit.load(file)


def cable_parameters(project: Folder, catalog: "Catalog") -> Parameters:
    """What was fitted of the cable, as far as a rig has it."""
    if not (fit := stored_cable(project)):
        return NOTHING
    return fit.parameters.only([name for name in fit.parameters.names if name in catalog.places])


def fit_tracked(project: Folder, logs: Sequence[Log], folder: Path) -> "CableFit | None":
    """If any log follows a cable's free end, fit the cable and store that in `folder`."""
    if not (logs := [log for log in logs if log.has(TRACKED)]):
        return None
    from realgap.diagnose import clean
    from realgap.identify.cable import fit_cable

    settings, logs = project.settings.identify, [clean(project.robot, log) for log in logs]
    known = {name: value for name, value in settings.known.items() if name.startswith("soft/")}
    columns = [channel.rpartition(".") for log in logs for channel in log.channels]
    things = {thing for thing, _, quantity in columns if quantity == "position_x"}
    rig, cable = _held(project)
    for name in settings.markers.keys() - things:
        raise InputError(f"No log has {name}.position_x. Check `markers` in realgap.toml.")
    if others := sorted(things - {"cable_end", *settings.markers, *rig.tracked}):
        project.say(
            "If these are on the cable, give their distances from its held end as `markers` under "
            f"[identify], and the fit will use them: {', '.join(others)}."
        )
    fit = fit_cable(rig, cable, logs, settings.markers, known, project.progress)
    fit.save(folder / CABLE_FILE)
    return fit


def fill_tracked(project: Folder, logs: Sequence[Log]) -> list[Log]:
    """Each log with its cable's points predicted from its joints, if it has their columns."""
    if not any(TRACKED in log.channels for log in logs):
        return list(logs)
    from realgap.identify.cable import predict_cable

    (rig, cable), markers = _held(project), project.settings.identify.markers
    fit = stored_cable(project)
    return [
        predict_cable(rig, cable, log, markers, fit) if TRACKED in log.channels else log
        for log in logs
    ]


def _held(project: Folder) -> "tuple[Rig, Cable]":
    """The task's, or without a task the model file's."""
    from realgap.sim.cable import held_cables
    from realgap.sim.rig import Rig
    from realgap.tasks.catalog import make_task

    task, timestep = project.settings.task, project.settings.simulator.timestep
    robot = project.robot
    rig = make_task(robot, task, timestep, project.path).rig if task.name else Rig(robot, timestep)
    if not (cables := held_cables(rig)):
        raise InputError(
            "The logs follow a cable's end, and the arm holds no cable. Put one in the model, or "
            "choose a task that adds one, under [task] in realgap.toml."
        )
    return rig, cables.get(task.cable or "") or list(cables.values())[-1]
