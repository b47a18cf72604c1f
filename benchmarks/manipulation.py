"""`lift`, `pick-place` and `insert` from state, at their default settings, on simulated robots
and objects that training never met.

The SO-101 is fitted to its real logs, unless its name says "drawn" or "urdf". Finished runs are
kept in benchmarks/work. All of it takes about an hour on one core.
"""

import argparse
import shutil
import time
from dataclasses import replace
from functools import partial
from typing import Any

from common import DATA, WORK, kept, show
from tasks import project as reaching

import realgap
from realgap.core.files import read_json
from realgap.demo import EXAMPLES
from realgap.env.rollout import run_trials
from realgap.project.world import world
from realgap.tasks.catalog import make_task

SO101 = DATA / "logs/so101-arm/model.xml"
MODELS = {"so101": SO101, "so101-joint": SO101, "so101-target": SO101, "so101-drawn": SO101}
MODELS["so101-urdf"] = SO101.with_suffix(".urdf")
MODELS["example"] = EXAMPLES / "gripper_arm.xml"
EDITS = {"so101-joint": 'commands = "joint"', "so101-target": 'place_in = "target"'}
LEFT_OUT = {("insert", "so101-urdf"), ("insert", "so101-target"), ("lift", "so101-target")}
TRIALS, HELD_OUT = 500, 77  # a stream of random numbers that nothing else uses
FITTED = -1  # in place of a seed, for the project that only holds a fit
FINE = 0.001  # s, where training's time step is 0.005


def project(task: str, name: str, seed: int) -> realgap.Project:
    folder = WORK / "manipulation" / f"{task}-{name}-{seed}"
    if not folder.exists():
        realgap.init(MODELS[name], folder, task=task)
        if name in EDITS:
            file = folder / "realgap.toml"
            file.write_text(file.read_text().replace("[task]\n", f"[task]\n{EDITS[name]}\n"))
        if name in ("so101", *EDITS):  # A fit depends on the task only through its gains.
            fitted = project(task, "so101-drawn", FITTED) if task == "insert" else reaching("so101")
            if not fitted.record("fit"):
                fitted.identify(DATA / "logs/so101-arm/fit")
            shutil.copytree(fitted.path / "fit", folder / "fit")
    return realgap.Project(folder)


def measure(task: str, name: str, seed: int) -> list[Any]:
    it, started = project(task, name, seed), time.process_time()
    policy = it.train(seed)
    seconds, usual = round(time.process_time() - started), world(it)
    finer = replace(usual, task=make_task(it.robot, it.settings.task, FINE))
    worlds = {usual: TRIALS, finer: TRIALS // 2, usual.harder(*usual.task.harder): TRIALS // 2}
    rates = [
        f"{run_trials(each, policy.network, count, [HELD_OUT, seed]).success.mean():.1%}"
        for each, count in worlds.items()
    ]
    steps = read_json(it.path / "train" / "curves.json", 1)["steps"]
    return [task, name, seed, *rates, round(steps / 1e6, 2), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["lift", "pick-place", "insert"])
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, nargs="+", help="by default 0, and 1 too for so101")
    given = parser.parse_args()
    rows = [
        kept(f"manipulation/{task}_{name}_{seed}", partial(measure, task, name, seed))
        for task in given.tasks
        for name in given.only
        if (task, name) not in LEFT_OUT
        for seed in given.seeds or range(2 if name == "so101" else 1)
    ]
    show(["task", "robot", "seed", "success", "at 1 ms", "harder", "M steps", "CPU s"], rows)


if __name__ == "__main__":
    main()
