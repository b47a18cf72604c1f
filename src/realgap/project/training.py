"""The stage that makes a policy."""

import importlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import intact, read_json, write_json
from realgap.core.interface import Interface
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


def world(project: Folder, **changes: Any) -> "World":
    """The project's task, on robots drawn from its fit or else from assumed ranges.

    `changes` replace settings of [task].
    """
    from realgap.tasks.catalog import make_task

    robot, fit, settings = project.robot, stored_fit(project), project.settings
    options, timestep = settings.task.model_copy(update=changes), settings.simulator.timestep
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
    if task.feet:  # Backlash costs a third more time, and a gait learned without it copes with it.
        fitted = fitted.only([name for name in fitted.names if not name.endswith(GEARBOX)])
    spreads = task.assumed, task.varied, project.settings.vary
    return World(task, Population(task.rig.catalog, fitted, *spreads), fit.residual if fit else ())


def train(project: Folder, seed: int | None = None, steps: int | None = None) -> Policy:
    """Train a policy, or go on with training that was cut short."""
    if changed := project.reload().stale("fit"):
        raise InputError(
            f"The fit is stale: {', '.join(changed)} changed since it was made. "
            f"Run `realgap identify {project.path} LOG...` again."
        )
    settings = train_settings(project, world(project), seed, steps)
    if _maker(project) == "imitate" and seed is None and not steps and not project.stale("train"):
        project.say("The policy came from `realgap imitate`. Give --seed to train afresh.")
        return Policy.load(project.result("train", "policy.json"))
    if project.is_current("train", settings.model_dump()):
        project.say("The policy is up to date with these settings.")
        return Policy.load(project.result("train", "policy.json"))
    if settings.teacher and not project.settings.task.history:
        raise InputError(
            "A student needs past readings to infer what its teacher is told. In realgap.toml, "
            "set `history` under [task] (try 20), or remove `teacher` under [train]."
        )
    begun = project.unfinished("train")
    if begun and "imitate" not in begun and begun["seed"] == settings.seed:
        earlier_release = begun.keys() < TrainSettings.model_fields.keys()
        if begun["steps"] == settings.steps or (earlier_release and not steps):
            settings = TrainSettings(**begun)  # It goes on as it began, whatever today's defaults.
    with project.producing("train", settings.model_dump()) as folder:
        return reinforce(project, settings, folder)


def reinforce(
    project: Folder, settings: TrainSettings, folder: Path, start: Policy | None = None
) -> Policy:
    """Fill `folder` with a policy and its curves. With a `start`, no teacher is told the truth."""
    from realgap.learn import seeing, students
    from realgap.learn.train import train as learn

    fit, told = stored_fit(project), settings.teacher and not start
    if not fit:
        project.say("There is no fit, so the policy trains on the model with assumed ranges.")
    if (folder / "checkpoint.npz").exists():
        project.say("Resuming from the last checkpoint.")
    arena = _arena(project, settings)
    if doubt := arena.task.doubt(arena):
        project.say(f"Warning: {doubt}")
    school = students.informed(_arena(project, settings, history=0)) if told else arena
    student = "camera" if arena.task.sight else "history" if told else None
    hard = _failures(project, arena) if settings.worst < 1 else None
    deployed = None if student else _corrected(project, settings, arena.task.interface)
    policy, record = learn(school, settings, folder, project.progress, deployed, start, hard)
    provenance = {**(start.provenance if start else {}), "task": project.settings.task.name}
    provenance |= {"seed": settings.seed, "steps": record.best_steps, "identified": bool(fit)}
    subject = "The teacher's training" if student else "Training"
    ending = "converged" if record.converged else "reached its limit"
    lost = f" {record.diverged} simulations diverged and were restarted." if record.diverged else ""
    project.say(f"{subject} {ending} after {record.steps:,} steps.{lost}")
    if student:
        Policy(policy.interface, policy.network, {}, provenance).save(folder / "teacher.json")
        course = settings, folder / "rounds", project.progress
        if told:
            policy = students.with_history(school, policy, arena.task.interface, *course)
        if arena.task.sight:
            policy = seeing.with_camera(arena, policy, *course)
        interface = _corrected(project, settings, policy.interface) or policy.interface
        policy = students.recorded(arena.through(interface), policy.network)
        provenance["student"] = student
        project.say(f"The policy is its student, which has a {student}.")
    policy = replace(policy, provenance=provenance)
    policy.save(folder / "policy.json")
    write_json(folder / "curves.json", vars(record), CURVES_VERSION)
    shutil.rmtree(folder / "rounds", ignore_errors=True)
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
    maker = _maker(project)
    if {ROBOT, TASK}.intersection(changed):  # Its limits, gains or readings may now be wrong.
        command = "run" if maker == "train" else maker
        raise InputError(
            f"{message} Undo that, or run `realgap {command} {project.path}` with the logs."
        )
    if changed:
        project.say(f"{message} Run `realgap {maker}` to bring it up to date.")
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


def _maker(project: Folder) -> str:
    """The command that made the policy."""
    record = project.record("train")
    return "imitate" if record and "imitate" in record["settings"] else "train"


def _arena(project: Folder, settings: TrainSettings, **changes: Any) -> "World":
    """The world as training meets it."""
    arena = world(project, **changes)
    if settings.backend == "warp":
        arena = replace(arena, simulator=importlib.import_module("realgap.sim.warp").WarpSimulator)
    if settings.residual != "simulate":
        arena = replace(arena, residual=())
    return arena.tailored()


def _corrected(project: Folder, settings: TrainSettings, interface: Interface) -> Interface | None:
    """The interface that cancels the fit's residual, if that is asked for."""
    from realgap.export.correction import corrected

    fit = stored_fit(project)
    if fit and fit.residual and settings.residual == "correct":
        return corrected(interface, project.robot, fit.residual, fit.parameters)
    return None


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
