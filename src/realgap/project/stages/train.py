"""The stage that makes a policy."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from realgap.core.drives import drives
from realgap.core.errors import InputError, command
from realgap.core.files import intact, read_json
from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.env.compilable import Uncompilable
from realgap.learn.settings import TrainSettings
from realgap.project.fit import stored_fit
from realgap.project.folder import RANGES, ROBOT, Folder
from realgap.project.policy import adopted_file, maker
from realgap.project.settings import checked
from realgap.project.world import backbone_of, world
from realgap.sim.backends import Refusal, gpu

if TYPE_CHECKING:
    from realgap.env.environment import World

FAILURES_VERSION = 1
GPU_ROBOTS = 4096


def train(project: Folder, seed: int | None = None, steps: int | None = None) -> Policy:
    """Train a policy, or go on with training that was cut short."""
    if changed := project.reload().stale("fit"):
        raise InputError(
            f"The fit is stale: {', '.join(changed)} changed since it was made. "
            f"Run {command('identify', project.path, 'LOG...')} again."
        )
    settings = train_settings(project, world(project), seed, steps)
    if maker(project) == "imitate" and seed is None and not steps and not project.stale("train"):
        project.say(f"The policy came from {command('imitate')}. Give --seed to train afresh.")
        return Policy.load(project.result("train", "policy.json"))
    choices = [settings, *_for_gpu(project, settings, steps)]
    if any(project.is_current("train", each.model_dump()) for each in choices):
        project.say("The policy is up to date with these settings.")
        return Policy.load(project.result("train", "policy.json"))
    if settings.teacher and not project.settings.task.history:
        raise InputError(
            "A student needs past readings to infer what its teacher is told. In realgap.toml, "
            "set `history` under [task] (try 20), or remove `teacher` under [train]."
        )
    begun = project.unfinished("train")
    if begun and _resumes(begun, choices, steps):  # It goes on as it began, whatever the defaults.
        settings = checked({"train": begun}, "train.partial/plan.json").train
    elif len(choices) > 1 and (card := gpu()):
        project.say(f"Training on the {card}, with {choices[1].robots:,} robots.")
        try:  # With "auto", training stops at once unless all of it can run there.
            return _produce(project, choices[1], backend="auto")
        except Uncompilable as error:
            obstacle = f"JAX cannot compile the task, because {error}"
        except Refusal as error:
            obstacle = f"MuJoCo Warp cannot simulate {error.effect}"
        project.say(f"Training on the CPU instead, which is slower: {obstacle}.")
    return _produce(project, settings)


def _produce(project: Folder, plan: TrainSettings, **changes: Any) -> Policy:
    settings = plan.model_copy(update=changes)
    with project.producing("train", plan.model_dump()) as folder:
        if settings.start != "scratch" and adopted_file(project):
            from realgap.project.improve import improve

            return improve(project, settings, _training_world(project, settings), folder)
        return reinforce(project, settings, folder)


def reinforce(
    project: Folder, settings: TrainSettings, folder: Path, start: Policy | None = None
) -> Policy:
    """Fill `folder` with a policy and its curves. With a `start`, there is no teacher."""
    from realgap.learn.train import train as learn

    fit, privileged = stored_fit(project), settings.teacher and not start
    if not fit:
        project.say("There is no fit, so the policy trains on the model with assumed ranges.")
    if (folder / "checkpoint.npz").exists():
        project.say("Resuming from the last checkpoint.")
    simulation = _training_world(project, settings)
    backbone = backbone_of(project, simulation.task)  # A mistake in it shows before training.
    if settings.backend == "warp" and not gpu():
        project.say("JAX and MuJoCo Warp have no GPU in common here, so this will be slow.")
    if warning := simulation.task.doubt(simulation):
        project.say(f"Warning: {warning}")
    if (search := simulation.task.search) and not start:  # A resumed run finds the same again.
        found = search(simulation, settings.seed, settings.steps, project.progress)
        simulation = replace(simulation, found=found).adapted()
    teaching = simulation
    if privileged:
        from realgap.learn.distill import history

        brief = replace(_training_world(project, settings, history=0), found=simulation.found)
        teaching = history.with_privileged(brief.adapted() if search else brief)
    student = "camera" if simulation.task.sight else "history" if privileged else None
    hard = _failures(project, simulation) if settings.worst < 1 else None
    deployed = None if student else _corrected(project, settings, simulation.task.interface)
    given = folder, project.progress, deployed, start, hard
    policy, record = learn(teaching, settings, *given, say=project.say)
    provenance = {**(start.provenance if start else {}), "task": project.settings.task.name}
    provenance |= {"seed": settings.seed, "steps": record.best_steps, "identified": bool(fit)}
    provenance["drives"] = drives(project.robot)
    subject = "The teacher's training" if student else "Training"
    ending = "converged" if record.converged else "reached its limit"
    lost = f" {record.diverged} simulations diverged and were restarted." if record.diverged else ""
    project.say(f"{subject} {ending} after {record.steps:,} steps.{lost}")
    if student:
        from realgap.learn.distill import camera, history

        Policy(policy.interface, policy.network, {}, provenance).save(folder / "teacher.json")
        course = settings, folder / "rounds", project.progress
        if privileged:
            policy = history.with_history(teaching, policy, simulation.task.interface, *course)
        if simulation.task.sight:
            policy = camera.with_camera(simulation, policy, *course, backbone)
        interface = _corrected(project, settings, policy.interface) or policy.interface
        policy = history.recorded(simulation.through(interface), policy.network)
        provenance["student"] = student
        project.say(f"The policy is its student, which has a {student}.")
    replace(policy, provenance=provenance).save(folder / "policy.json")
    record.save(folder)
    shutil.rmtree(folder / "rounds", ignore_errors=True)
    return Policy.load(folder / "policy.json")


def train_settings(
    project: Folder, simulation: "World", seed: int | None = None, steps: int | None = None
) -> TrainSettings:
    """The task's defaults, then the project file, then the arguments."""
    settings = project.settings.chosen("train", simulation.task.learning, seed=seed, steps=steps)
    return settings.model_copy(update={"backend": "cpu"} if settings.backend == "auto" else {})


def _for_gpu(project: Folder, settings: TrainSettings, steps: int | None) -> list[TrainSettings]:
    """What `backend = "auto"` would train with on a GPU."""
    stated = project.settings.train
    if stated.backend != "auto":
        return []
    changes: dict[str, Any] = {"backend": "warp"}
    student = settings.teacher or project.settings.task.camera  # Its samples grow with the steps.
    if not (steps or student) and not {"robots", "steps"} & stated.model_fields_set:
        times = max(GPU_ROBOTS // settings.robots, 1)  # as many updates, each from more robots
        changes |= {"robots": times * settings.robots, "steps": times * settings.steps}
    return [settings.model_copy(update=changes)]


def _resumes(begun: dict[str, Any], choices: list[TrainSettings], steps: int | None) -> bool:
    if "imitate" in begun or begun.get("seed") != choices[0].seed:
        return False
    earlier_release = begun.keys() < TrainSettings.model_fields.keys()
    return begun.get("steps") in [c.steps for c in choices] or (earlier_release and not steps)


def _training_world(project: Folder, settings: TrainSettings, **changes: Any) -> "World":
    """The world as training meets it."""
    simulation = world(project, **changes)
    if settings.backend != "cpu":
        from realgap.render.camera.warp import SeeingWarpSimulator

        simulation = replace(simulation, simulator=SeeingWarpSimulator)
    if settings.residual != "simulate":
        simulation = replace(simulation, residual=())
    return simulation.adapted()


def _corrected(project: Folder, settings: TrainSettings, interface: Interface) -> Interface | None:
    """The interface that cancels the fit's residual, if that is asked for."""
    from realgap.export.correction import corrected

    fit = stored_fit(project)
    if fit and fit.residual and settings.residual == "correct":
        return corrected(interface, project.robot, fit.residual, fit.parameters)
    return None


def _failures(project: Folder, simulation: "World") -> np.ndarray | None:
    """The robots on which the last validation saw a failure, if they are still of this world."""
    file = project.path / "validation" / "failures.json"
    if not file.exists() or {"the fit", RANGES, ROBOT} & {*project.stale("validation")}:
        return None
    stored, names = read_json(file, FAILURES_VERSION), simulation.population.names
    with intact(file):
        rows = np.array(stored["rows"], float).reshape(-1, len(stored["names"]))
        if np.isnan(rows).any():
            raise ValueError("a parameter is NaN")
    if set(stored["names"]) != set(names) or not len(rows):
        return None
    project.say(f"Training starts with {len(rows)} robots on which validation saw a failure.")
    return rows[:, [stored["names"].index(name) for name in names]]
