"""The stage that makes a policy."""

import importlib
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import intact, read_json, write_json
from realgap.core.parameters import NOTHING
from realgap.core.policy import Policy
from realgap.learn.settings import TrainSettings
from realgap.project.fitting import stored_fit
from realgap.project.folder import ROBOT, TASK, Folder
from realgap.project.settings import checked

if TYPE_CHECKING:
    from realgap.identify.fit import Fit
    from realgap.tasks.environment import World
    from realgap.tasks.task import Task

CURVES_VERSION = FAILURES_VERSION = 1
GEARBOX = ("/backlash", "/compliance", "/twist_damping", "/output_encoder")


def world(project: Folder) -> "World":
    """The project's task, on robots drawn from its fit or else from assumed ranges."""
    from realgap.tasks.catalog import make_task

    robot, fit, settings = project.robot, stored_fit(project), project.settings
    options, timestep = settings.task, settings.simulator.timestep
    if fit and not options.channels:  # A velocity that no log holds may not be measurable.
        seen = {channel.rpartition(".")[2] for channel in fit.channels}
        if "position" in seen and "velocity" not in seen:
            measured = ["*.position", "imu.*", "base.*", "odometry.*", "lidar*"]
            options = options.model_copy(update={"channels": measured})
    return world_of(project, make_task(robot, options, timestep, project.path), fit)


def world_of(project: Folder, task: "Task", fit: "Fit | None") -> "World":
    """A task on robots drawn from a fit, which vary as the task and the project's [vary] say."""
    from realgap.sim.population import Population
    from realgap.tasks.environment import World

    fitted = fit.plausible if fit else NOTHING
    if task.feet:  # A gearbox's second, nearly massless hinge is unstable under a foot's impacts.
        fitted = fitted.only([name for name in fitted.names if not name.endswith(GEARBOX)])
    spreads = task.assumed, task.varied, project.settings.vary
    return World(task, Population(task.rig.catalog, fitted, *spreads), fit.residual if fit else ())


def train(project: Folder, seed: int | None = None, steps: int | None = None) -> Policy:
    """Train a policy, or go on with training that was cut short."""
    from realgap.export.correction import corrected
    from realgap.learn.train import train as learn

    if changed := project.reload().stale("fit"):
        raise InputError(
            f"The fit is stale: {', '.join(changed)} changed since it was made. "
            f"Run `realgap identify {project.path} LOG...` again."
        )
    arena, fit = world(project), stored_fit(project)
    settings = train_settings(project, arena, seed, steps)
    if project.is_current("train", settings.model_dump()):
        project.say("The policy is up to date with these settings.")
        return Policy.load(project.result("train", "policy.json"))
    begun = project.unfinished("train")
    if begun and begun["seed"] == settings.seed:
        earlier_release = begun.keys() < TrainSettings.model_fields.keys()
        if begun["steps"] == settings.steps or (earlier_release and not steps):
            settings = TrainSettings(**begun)  # It goes on as it began, whatever today's defaults.
    if settings.backend == "warp":
        arena = replace(arena, simulator=importlib.import_module("realgap.sim.warp").WarpSimulator)
    if not fit:
        project.say("There is no fit, so the policy trains on the model with assumed ranges.")
    deployed = None
    if fit and fit.residual and settings.residual != "simulate":
        arena = replace(arena, residual=())
    arena = arena.tailored()
    if fit and fit.residual and settings.residual == "correct":
        deployed = corrected(arena.task.interface, project.robot, fit.residual, fit.parameters)
    with project.producing("train", settings.model_dump()) as folder:
        if (folder / "checkpoint.npz").exists():
            project.say("Resuming from the last checkpoint.")
        hard = _failures(project, arena) if settings.worst < 1 else None
        policy, record = learn(arena, settings, folder, project.progress, deployed, hard=hard)
        provenance = {"task": project.settings.task.name, "seed": settings.seed}
        provenance |= {"steps": record.best_steps, "identified": bool(fit)}
        policy = replace(policy, provenance=provenance)
        policy.save(folder / "policy.json")
        write_json(folder / "curves.json", vars(record), CURVES_VERSION)
    ending = "converged" if record.converged else "reached its limit"
    lost = f" {record.diverged} simulations diverged and were restarted." if record.diverged else ""
    project.say(f"Training {ending} after {record.steps:,} steps.{lost}")
    return policy


def train_settings(
    project: Folder, arena: "World", seed: int | None = None, steps: int | None = None
) -> TrainSettings:
    """The task's defaults, then the project file, then the arguments."""
    given = {
        key: value for key, value in {"seed": seed, "steps": steps}.items() if value is not None
    }
    chosen = {
        **arena.task.learning,
        **project.settings.train.model_dump(exclude_unset=True),
        **given,
    }
    return checked({"train": chosen}, "The options").train


def usable_policy(project: Folder, distilled: bool = True) -> Policy:
    """The project's policy, or with `distilled` off the trained one even if it has a student."""
    file, changed = project.result("train", "policy.json"), project.stale("train")
    message = f"The policy is stale: {', '.join(changed)} changed since it was trained."
    if {ROBOT, TASK}.intersection(changed):  # Its limits, gains or readings may now be wrong.
        raise InputError(f"{message} Undo that, or run `realgap run {project.path}` with the logs.")
    if changed:
        project.say(f"{message} Run `realgap train` to bring it up to date.")
    if distilled and project.policy_stage == "distill":
        undo = f"`realgap distill {project.path} --undo` returns to the trained one"
        project.say(f"Using the distilled policy. {undo}.")
        return Policy.load(project.result("distill", "policy.json"))
    if distilled and project.record("distill"):
        project.say(
            "The distilled policy came from an earlier training, so the trained one is used. "
            "Run `realgap distill` again."
        )
    return Policy.load(file)


def _failures(project: Folder, arena: "World") -> np.ndarray | None:
    """The robots on which the last validation saw a failure, if they are still of this world."""
    file = project.path / "validation" / "failures.json"
    if not file.exists() or {"the fit", "[vary]", ROBOT} & {*project.stale("validation")}:
        return None
    stored, names = read_json(file, FAILURES_VERSION), arena.population.names
    with intact(file):
        rows = np.array(stored["rows"], float).reshape(-1, len(stored["names"]))
    if set(stored["names"]) != set(names) or not len(rows):
        return None
    project.say(f"Training starts with {len(rows)} robots on which validation saw a failure.")
    return rows[:, [stored["names"].index(name) for name in names]]
