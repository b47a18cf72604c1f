"""The project's task, on the simulated robots that its fit allows."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from realgap.core.errors import InputError
from realgap.core.parameters import NOTHING, Parameters
from realgap.project.cable import cable_parameters
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder

if TYPE_CHECKING:
    from realgap.env import Task
    from realgap.env.environment import World
    from realgap.identify.fit import Fit
    from realgap.learn.distill.pretrained import Backbone

GEARBOX = ("/backlash", "/compliance", "/twist_damping", "/output_encoder", "/resonant")


def world(project: Folder, **changes: Any) -> "World":
    """The project's task, on the robots to train on: from its fit, or else from assumed ranges.

    `changes` replace settings of [task].
    """
    fit = stored_fit(project)
    return world_of(project, _task(project, fit, project.settings.simulator.timestep, changes), fit)


def _task(project: Folder, fit: "Fit | None", timestep: float | None, changes: dict) -> "Task":
    from realgap.tasks.catalog import make_task

    options = project.settings.task.model_copy(update=changes)
    if fit and not options.channels:  # A velocity that no log holds may not be measurable.
        seen = {channel.rpartition(".")[2] for channel in fit.channels}
        if "position" in seen and "velocity" not in seen:
            measured = ["*.position", "imu.*", "base.*", "odometry.*", "lidar*"]
            options = options.model_copy(update={"channels": measured})
    return make_task(project.robot, options, timestep, project.path)


def backbone_of(project: Folder, task: "Task") -> "Backbone | None":
    """The pretrained layers that `encoder` under [train] names."""
    if not (name := project.settings.train.encoder):
        return None
    if not task.rig.camera:
        raise InputError("`encoder` under [train] needs a task with a `camera`. Remove it.")
    from realgap.learn.distill.pretrained import read_backbone

    return read_backbone(name, project.path, task.rig.camera.shape)


def validation_world(project: Folder) -> "World":
    """The project's task on robots with every fitted effect, and only the fit's uncertainty."""
    from realgap.env.mdp.randomization import VARIED

    if not (fit := stored_fit(project)):
        return world(project)
    period, timestep = project.robot.period, project.settings.simulator.timestep
    if fit.resonant and not timestep:
        timestep = period / math.ceil(period / fit.timestep - 1e-9)
    task = _task(project, fit, timestep, {})
    # The logs replace only the usual guess at how a robot varies. A task's own ranges stand.
    own = [p for p, spread in task.varied.items() if spread != VARIED.get(p)]
    measured = [name for name in fit.repeatable if not any(fnmatchcase(name, p) for p in own)]
    return _on(project, task, fit, fit.likely, measured)


def world_of(project: Folder, task: "Task", fit: "Fit | None") -> "World":
    """A task on robots drawn from a fit, randomised as the task and the project say."""
    fitted = fit.plausible if fit else NOTHING
    # Backlash costs a third more time, and a gait learned without it copes with it. A gearbox
    # that rings costs three times as much. Validation has both.
    if task.feet or (fit and fit.resonant):
        fitted = fitted.only([name for name in fitted.names if not name.endswith(GEARBOX)])
    return _on(project, task, fit, fitted)


def _on(
    project: Folder,
    task: "Task",
    fit: "Fit | None",
    fitted: Parameters,
    measured: Sequence[str] = (),
) -> "World":
    from realgap.env.environment import World
    from realgap.sim.population import Population

    spreads = task.assumed, task.varied, project.settings.vary
    fitted += cable_parameters(project, task.rig.catalog)
    robots = Population(task.rig.catalog, fitted, *spreads, measured)
    return World(task, robots, fit.residual if fit else ())
