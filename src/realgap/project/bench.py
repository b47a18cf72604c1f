"""Fine-tuning's way to the robot: through its driver, under the guard."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.core.policy import Policy
from realgap.finetune.bench import FEWEST, Bench
from realgap.finetune.judge import Judge
from realgap.project.folder import Folder
from realgap.project.hardware import connect, setup_of
from realgap.project.refit import Model
from realgap.runtime.console import Console
from realgap.runtime.jitter import jitter_report
from realgap.runtime.loop import Episode, run_episode


def open_bench(
    project: Folder,
    model: Model,
    folder: Path,
    seconds: float,
    goals: Sequence[Sequence[float]],
    seed: int,
    driver: str | Plant | None,
    stop: str | None,
    console: Console | None,
) -> Bench:
    """The robot behind its guard, not yet powered."""
    judge = Judge(model.world)  # It may refuse the task, whatever the driver.
    if driver is None or isinstance(driver, str):
        plant, setup = connect(project, driver=driver, stop=stop)
    else:
        plant, setup = driver, setup_of(project, stop=stop)
    task, person = model.world.task, console or Console(project.say, unattended=True)
    judge.require(plant.channels)
    cost, names = task.seconds + setup.stop_time, task.interface.goals
    if seconds < 2 * FEWEST * cost:
        raise InputError(
            f"{seconds:g} s cannot hold {FEWEST} episodes each of the base and of a candidate. "
            f"Give --seconds {math.ceil(2 * FEWEST * cost)} or more."
        )
    if not setup.effort:
        raise InputError("`effort` under [deploy] is 0, so nothing could be learned. Raise it.")
    if any(len(goal) != len(names) or not np.isfinite(goal).all() for goal in goals):
        needs = f"one number for each of {', '.join(names)}" if names else "none on this task"
        raise InputError(f"A goal takes {needs}. Correct --goal.")
    if not getattr(plant, "lockstep", False):
        person.say(jitter_report(setup.period, setup.max_late))

    def run(policy: Policy, goal: np.ndarray) -> Episode:
        if not policy.finite:
            raise InputError(
                "Fine-tuning stopped, because a candidate holds numbers that are not finite. It "
                "never reached the robot. Check the task's reward terms, and any --controller."
            )
        aim = f" The goal is {', '.join(f'{number:.3g}' for number in goal)}." * bool(names)
        prompt = f"Put the robot at its start, stand clear and press Enter.{aim}"
        episode = run_episode(
            plant,
            setup,
            policy,
            task.seconds,
            goal,
            folder=folder / "episodes",
            stem="episode",
            before=lambda: person.ask(prompt),
            console=person,
        )
        if episode.file and model.fits_episodes:
            model.logs.append(episode.log)
            model.files.append(episode.file)
        return episode

    # After a fault, only a person may start a real robot again.
    tolerant = not person.unattended or getattr(plant, "lockstep", False)
    aims = [np.array(goal, float) for goal in goals]
    return Bench(run, judge, seconds, cost, seed, aims, tolerant, project.say)
