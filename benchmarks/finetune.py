"""Fine-tuning on hidden, simulated robots that changed after training.

Each run has ten minutes of robot time, through the runtime and its guard. The result is then judged
by the robot's true state, on fresh episodes. About two CPU minutes a run, once a policy is trained.
"""

import argparse
import fnmatch
import shutil
import time
from functools import partial
from typing import Any

import numpy as np
import swing_up
from common import WORK, kept, show

import realgap
from realgap.project.demo import EXAMPLES, TRIALS, hidden_successes
from realgap.project.finetuning import finetune
from realgap.project.hidden_pendulum import HiddenPendulum, Machine
from realgap.project.serving_robot import ServedRobot
from realgap.project.training import usable_policy, world
from realgap.sim.population import Population
from realgap.tasks.environment import World
from realgap.tasks.trials import run_trials

ROUTES: dict[str, dict[str, Any]] = {
    "residual": {"route": "residual"},
    "refit": {"route": "refit"},
    "practice": {"route": "residual", "rehearse": False},
}
# By name: its number in swing_up.py, its payload in kg and the share of its strength that is left.
# The settings were developed on pendulum 4 with 0.3 kg and 0.8.
PENDULUMS = {"pendulum": (4, 0.15, 0.5), "slow": (0, 0.2, 0.8)}
ARM = {"base/payload": 0.3, "motor/shoulder/gain": 0.5, "motor/*/delay": 0.01}
ARM |= {"sensor/*.position/noise": 0.0005, "sensor/*.velocity/noise": 0.05}


def machine(robot: str) -> Machine:
    number, payload, strength = PENDULUMS[robot]
    return swing_up.machine(number).changed(payload, strength)


def trained(robot: str) -> realgap.Project:
    if robot in PENDULUMS:
        project = swing_up.project(f"robot_{PENDULUMS[robot][0]}")
        if not project.record("export"):
            swing_up.measure(PENDULUMS[robot][0], 0)
        return project
    if not (folder := WORK / "finetune" / "arm").exists():
        realgap.init(EXAMPLES / "arm.xml", folder, task="reach")
    if not (project := realgap.Project(folder)).record("train"):
        project.train()
    return project


def true_successes(robot: str, project: realgap.Project) -> int:
    if robot in PENDULUMS:
        project.export()
        return hidden_successes(project, machine(robot))
    task, policy = world(project).task, usable_policy(project)
    catalog = task.rig.catalog
    values = {
        name: v for pattern, v in ARM.items() for name in fnmatch.filter(catalog.places, pattern)
    }
    arm = catalog.parameters(list(values)).around(np.array(list(values.values())))
    hidden = World(task, Population(catalog, arm)).through(policy.interface)
    return int(run_trials(hidden, policy.network, TRIALS, [99]).success.sum())


def measure(robot: str, route: str, seed: int) -> list[Any]:
    folder, source = WORK / "finetune" / f"{robot}_{route}_{seed}", trained(robot)
    shutil.rmtree(folder, ignore_errors=True)
    project = realgap.Project(shutil.copytree(source.path, folder))
    if robot in PENDULUMS:
        options: dict[str, Any] = {"driver": HiddenPendulum(machine(robot), 1, 0.02, seed + 1)}
        options["stop"] = "damp"
    else:
        options = {"driver": ServedRobot(project, None, ARM)}
    before = kept(f"finetune/{robot}_before", partial(true_successes, robot, project))
    started = time.process_time()
    summary = finetune(project, seed=seed, **options, **ROUTES[route])
    cpu = round(time.process_time() - started)
    tests = ", ".join(
        "{successes}/{episodes} at {seconds:.0f} s".format(**t) for t in summary.tests
    )
    return [robot, route, seed, before, true_successes(robot, project), tests, cpu]


def main() -> None:
    cases = ["pendulum:residual", "pendulum:refit", "pendulum:practice", "arm:practice"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="ROBOT:ROUTE", default=cases)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    runs = [(*case.split(":"), seed) for seed in arguments.seeds for case in arguments.only]
    rows = [kept("finetune/{}_{}_{}".format(*run), partial(measure, *run)) for run in runs]
    truth = [f"before, of {TRIALS}", f"after, of {TRIALS}"]
    show(["robot", "route", "seed", *truth, "tests on the robot", "CPU s"], sorted(rows))


if __name__ == "__main__":
    main()
