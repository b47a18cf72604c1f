"""How long each task takes to learn with its hint, and without. All robots are simulated."""

import argparse
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from common import DATA, kept, show

import realgap
from realgap.core.progress import silent
from realgap.demo import EXAMPLES
from realgap.env.rollout import run_trials
from realgap.learn import ppo
from realgap.learn.settings import TrainSettings
from realgap.learn.train import train
from realgap.project.world import world as project_world

ENOUGH, TRIALS = 0.8, 64  # the share of so many test episodes that must succeed
GROWTH = 1.4  # of the steps, from one test to the next
CASES: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "walk": ("stepping_pattern", DATA / "robots/go1/go1.xml", {"kp": 35, "kd": 0.5}),
    "swing-up": (
        "lqr_funnel",
        EXAMPLES / "pendulum.urdf",
        {"control": "torque", "passive": ["elbow"]},
    ),
    "lift": ("approach_funnel", EXAMPLES / "gripper_arm.xml", {}),
    "push": ("push_line approach_funnel", EXAMPLES / "arm.xml", {}),
    "get-up": ("homing_pattern", EXAMPLES / "quadruped.xml", {}),
    "pick-place": ("carry_path approach_funnel", EXAMPLES / "gripper_arm.xml", {}),
    "insert": ("approach_funnel", EXAMPLES / "gripper_arm.xml", {}),
    "drive": ("pure_pursuit", EXAMPLES / "car.xml", {}),
    "rotate": ("finger_gait", EXAMPLES / "hand.xml", {}),
}


class Learned(Exception):
    """Ends a training run."""


def measure(name: str, hinted: bool, seed: int, limit: int | None = None) -> list[Any]:
    hints, file, options = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        project = realgap.init(file, Path(folder, name), task=name, say=lambda _: None, **options)
        world = project_world(project, **dict.fromkeys(hints.split(), hinted)).adapted()
    settings = TrainSettings(**{**world.task.learning, "seed": seed, "stop_at": 2})
    due, started, row = 0.05 * settings.steps, time.process_time(), []

    if search := world.task.search:
        world = replace(world, found=search(world, seed, settings.steps, silent)).adapted()

    def watch(steps: int, learner: ppo.Learner) -> None:
        nonlocal due, started, row
        last = steps + settings.robots * settings.horizon > (limit or settings.steps)
        if steps >= due or last:
            paused = time.process_time()
            success = run_trials(world, ppo.actor(learner), TRIALS, [seed, steps]).success.mean()
            row = [name, hinted, seed, f"{success:.0%}", steps / 1e6, round(paused - started)]
            due, started = GROWTH * steps, started + time.process_time() - paused
            if success >= ENOUGH or last:
                raise Learned

    with suppress(Learned):
        train(world, settings, watch=watch)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="give up after these, before a task's own limit")
    given = parser.parse_args()
    runs = [(name, on, seed) for seed in given.seeds for name in given.only for on in (True, False)]
    rows = [
        kept("hints/{}_{}_{}".format(*run), partial(measure, *run, given.steps)) for run in runs
    ]
    show(["task", "hint", "seed", "success", "M steps", "CPU s"], rows)


if __name__ == "__main__":
    main()
