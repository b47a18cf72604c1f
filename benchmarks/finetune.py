"""Fine-tuning on hidden, simulated pendulums that changed after training.

Each run has ten minutes of robot time, through the runtime and its guard. The exported result is
then judged by the pendulum's true state, on fresh episodes. About 90 CPU s for each candidate.
"""

import argparse
import shutil
import time
from functools import partial
from typing import Any

import swing_up
from common import WORK, kept, show

import realgap
from realgap.demo.hidden_pendulum import HiddenPendulum
from realgap.demo.run import TRIALS, hidden_successes
from realgap.project.stages.finetune import finetune

ROUTES: dict[str, dict[str, Any]] = {
    "refit": {"route": "refit"},
    "residual": {"route": "residual"},
    "practice": {"route": "residual", "rehearse": False},
}
# By the number in swing_up.py: the payload in kg, and the share of the motor's strength left.
# The settings were developed on pendulum 4 with 0.3 kg and 0.8.
CHANGES = {4: (0.15, 0.5), 0: (0.2, 0.8)}


def measure(number: int, route: str, seed: int) -> list[Any]:
    trained = swing_up.project(f"robot_{number}")
    if not trained.record("export"):
        swing_up.measure(number, 0)
    folder = WORK / "finetune" / f"{number}_{route}_{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    project = realgap.Project(shutil.copytree(trained.path, folder))
    machine = swing_up.machine(number).changed(*CHANGES[number])
    before, started = hidden_successes(project, machine), time.process_time()
    plant = HiddenPendulum(machine, 1, project.robot.period, seed + 1)
    summary = finetune(project, seed=seed, driver=plant, stop="damp", **ROUTES[route])
    cpu = round(time.process_time() - started)
    project.export()
    tests = ("{successes}/{episodes} at {seconds:.0f} s".format(**test) for test in summary.tests)
    return [number, route, seed, before, hidden_successes(project, machine), ", ".join(tests), cpu]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robot", type=int, choices=CHANGES, default=4)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=["refit", "residual"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    runs = [(arguments.robot, r, seed) for r in arguments.routes for seed in arguments.seeds]
    rows = [kept("finetune/{}_{}_{}".format(*run), partial(measure, *run)) for run in runs]
    truth = [f"before, of {TRIALS}", f"after, of {TRIALS}"]
    show(["robot", "route", "seed", *truth, "tests on the robot", "CPU s"], rows)


if __name__ == "__main__":
    main()
