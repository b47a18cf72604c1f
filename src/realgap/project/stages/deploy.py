"""Run a policy on a robot."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from realgap.core.policy import Policy
from realgap.project.folder import Folder
from realgap.project.hardware import driver_of, setup_of
from realgap.project.policy import usable_policy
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
    controller = from_policy(Policy.load(Path(policy)) if policy else _own_policy(project), setup)
    text = goal if goal is None or isinstance(goal, str) else ",".join(map(str, goal))
    aim, plant = goal_of(controller.goals, text), driver_of(project, setup)
    console = Console(project.say, 0, yes)
    folder = Path(out or log_folder(project.path, setup))
    return drive(plant, setup, controller, seconds, aim, console, folder, "run")


def _own_policy(project: Folder) -> Policy:
    from realgap.validate.verdict import Verdict

    policy = usable_policy(project)
    if not project.record("validation") or project.stale("validation"):
        project.say("This policy has not been validated as it is now.")
    elif not Verdict.load(project.result("validation", "verdict.json")).passed:
        project.say("This policy failed its validation.")
    return policy
