"""Run a policy on a robot."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.drives import drives
from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.project.folder import ROBOT, Folder
from realgap.project.hardware import driver_of, setup_of
from realgap.project.policy import usable_policy
from realgap.project.world import world
from realgap.runtime.console import Console
from realgap.runtime.controller import from_policy
from realgap.runtime.loop import Episode
from realgap.runtime.session import drive, goal_of, log_folder


def deploy(
    project: Folder,
    seconds: float | None = None,
    goal: str | Sequence[float] | None = None,
    policy: str | PathLike | None = None,
    out: str | PathLike | None = None,
    yes: bool = False,
    **options: Any,
) -> Episode:
    """Run the project's policy, or the file `policy`. `options` are settings of [deploy]."""
    setup = setup_of(project.reload(), **options)
    controller = from_policy(
        _given(project, Path(policy)) if policy else _own_policy(project), setup
    )
    text = goal if goal is None or isinstance(goal, str) else ",".join(map(str, goal))
    aim, plant = goal_of(controller.goals, text), driver_of(project, setup)
    console = Console(project.say, 0, yes)
    folder = Path(out or log_folder(project.path, setup))
    return drive(plant, setup, controller, seconds, aim, console, folder, "run")


def _own_policy(project: Folder) -> Policy:
    from realgap.validate.verdict import Verdict

    policy = usable_policy(project)
    record = project.record("validation")
    if not record or record.settings.get("controller") or project.stale("validation"):
        project.say("This policy has not been validated as it is now.")
    elif not Verdict.load(project.result("validation", "verdict.json")).passed:
        project.say("This policy failed its validation.")
    return _with_drives(policy, project)


def _given(project: Folder, file: Path) -> Policy:
    policy, folder = Policy.load(file), file.resolve().parent
    if "drives" in policy.provenance:
        return policy
    if folder.name in ("train", "distill") and (folder.parent / "realgap.toml").is_file():
        source = Folder(folder.parent)
        if ROBOT not in source.stale(folder.name):
            return _with_drives(policy, source)
    # Alone, it can only be compared with what its task does with an action on this robot.
    name, made = project.settings.task.name, policy.provenance
    if name and made.get("task") == name and not {"imitated", "controller"} & made.keys():
        given, own = _response(policy.interface), _response(world(project).task.interface)
        if given.shape != own.shape or not np.allclose(given, own, atol=1e-3):
            raise InputError(
                f"{file} turns its actions into other commands than {name} does on this robot, as "
                "under another `control`. If it is right, give the policy.json of its export."
            )
    project.say(f"{file} does not state its drives, so its modes and gains cannot be checked.")
    return policy


def _response(interface: Interface) -> np.ndarray:
    sizes = len(interface.readings), len(interface.goals), interface.memory_size
    image = np.zeros((1, *interface.image)) if interface.image else None
    readings, goal, memory = (np.zeros((1, size)) for size in sizes)
    values = interface.look(readings, goal, memory, image)
    values["action"] = np.full((1, len(interface.commands)), 0.5, np.float32)
    return run(interface.act, values)["command"]


def _with_drives(policy: Policy, project: Folder) -> Policy:
    """The first release did not store them with a policy, so its project must tell."""
    return replace(policy, provenance={"drives": drives(project.robot), **policy.provenance})
