"""Policies on an emulated Cortex-M4: what they cost, and what shrinking them loses.

It copies the projects that tasks.py and swing_up.py train, so run those first. Every robot here is
simulated. About ten minutes on one core.
"""

import argparse
import json
import shutil
from functools import partial
from typing import Any

from common import WORK, kept, show
from swing_up import machine

import realgap
from realgap.demo.hidden_pendulum import swing_up_successes
from realgap.export.compiler import HostStep
from realgap.export.cost import Cost, measure
from realgap.export.settings import ExportSettings
from realgap.export.shrinking import quantised, with_network
from realgap.project.stages.distill import distill

CLOCK, FLASH = 168, 32  # MHz, KB
HIDDEN_TRIALS = 500
ERROR = "velocity error, m/s"
TRAINED = {"swing-up": "swing_up/robot_0", "walk": "tasks/go1"}
TRAINED |= {"fly": "tasks/crazyflie", "navigate": "tasks/rover"}


def project(trained: str) -> realgap.Project:
    folder = WORK / "microcontroller" / trained
    if not folder.exists():
        shutil.copytree(WORK / trained, folder, ignore=shutil.ignore_patterns("history"))
    return realgap.Project(folder)


def cost(task: str, int8: bool) -> list[Any]:
    """It needs no closed loop, so the weights are rounded here and not by `distill`."""
    it = project(TRAINED[task])
    policy = realgap.Policy.load(it.path / "train" / "policy.json")
    policy = with_network(policy, quantised(policy.network)) if int8 else policy
    found = measure(policy, it.robot, ExportSettings(clock=CLOCK))
    chip = found.chip
    assert chip and chip.seconds
    times = [
        " / ".join(f"{1e6 * x:.0f}" for x in (t.median, t.percentile_99, t.worst))
        for t in found.host.values()
    ]
    sizes = [f"{n:,}" for n in (chip.flash, chip.ram, chip.instructions)]
    return [task, "int8" if int8 else "float32", *sizes, 1000 * chip.seconds, *times]


def walking(int8: bool, seed: int) -> list[Any]:
    it = project(TRAINED["walk"])
    found = distill(it, flash=FLASH, int8=int8, seed=seed)
    assert found
    chip = found.passed and Cost.load(it.export(flash=FLASH) / "cost.json").chip
    before, after = found.teacher, found.student
    errors = [f"{before[ERROR]:.4f}", f"{after[ERROR]:.4f}"]
    errors.append(f"{after[ERROR] / before[ERROR] - 1:+.1%}")
    rates = [f"{each['success']:.1%}" for each in (before, after)]
    return [found.networks[1], seed, f"{chip.flash:,}" if chip else "not used", *errors, *rates]


def hidden_rate(it: realgap.Project, number: int) -> float:
    """The exported policy.c, compiled for this computer, drives the hidden pendulum."""
    out = it.export()
    about = json.loads((out / "policy.json").read_bytes())
    sources = {name: (out / name).read_text() for name in ("policy.c", "policy.h")}
    step = HostStep(sources, len(about["commands"]))
    return swing_up_successes(machine(number), step, about, HIDDEN_TRIALS) / HIDDEN_TRIALS


def swinging(number: int) -> list[Any]:
    it = project(f"swing_up/robot_{number}")
    distill(it, undo=True)
    before, found = hidden_rate(it, number), distill(it, int8=True)
    assert found and found.passed
    rates = [found.teacher["success"], found.student["success"], before, hidden_rate(it, number)]
    return [number, *(f"{rate:.1%}" for rate in rates)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["cost", "walk", "swing-up"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--robots", type=int, nargs="+", default=[0, 4, 5, 6, 7])
    parser.add_argument("--int8", action="store_true", help="Walk with int8 students.")
    arguments = parser.parse_args()

    def rows(work: Any, cases: list[tuple]) -> list[Any]:
        names = ["_".join(map(str, (work.__name__, *case))) for case in cases]
        return [
            kept(f"microcontroller/{name}", partial(work, *case))
            for name, case in zip(names, cases, strict=True)
        ]

    if "cost" in arguments.only:
        header = ["task", "weights", "flash", "RAM", "instructions", f"ms at {CLOCK} MHz"]
        cases = [(task, int8) for task in TRAINED for int8 in (False, True)]
        show([*header, "NumPy, µs", "ONNX, µs", "C, µs"], rows(cost, cases))
    if "walk" in arguments.only:
        header = ["student", "seed", "flash", "teacher's error, m/s", "student's", "change"]
        cases = [(arguments.int8, seed) for seed in arguments.seeds]
        show([*header, "teacher's success", "student's"], rows(walking, cases))
    if "swing-up" in arguments.only:
        header = ["robot", "fitted, float32", "fitted, int8", "hidden, float32", "hidden, int8"]
        show(header, rows(swinging, [(number,) for number in arguments.robots]))


if __name__ == "__main__":
    main()
