"""MuJoCo against Drake: on trained projects, or on every URDF under a folder."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import show

import realgap
from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.env import Task
from realgap.env.environment import World
from realgap.env.mdp.randomization import ASSUMED
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.importers import open_model
from realgap.project.world import world
from realgap.sim.ground import add_floor
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.validate.engines import cross_check
from realgap.validate.engines.open_loop import accelerations
from realgap.validate.engines.simulator import DrakeSimulator
from realgap.validate.engines.wiring import model_faults


def projects(folders: list[Path], trials: int | None) -> None:
    rows = []
    for folder in folders:
        project = realgap.Project(folder)
        policy, arena = Policy.load(project.result("train", "policy.json")), world(project)
        step, started = onnx_step(to_onnx(policy)), time.process_time()
        result = cross_check(arena, policy, trials, step=step)
        cost, drift = time.process_time() - started, result["open_loop"]
        print(f"{folder.name}: {result['conclusion']}", flush=True)
        metric = [f"{m['mujoco']:.3f}, {m['drake']:.3f}" for m in result["metrics"].values()]
        scores = [result["trials"], *result["successes"].values(), (metric or [""])[0]]
        gaps = [result["acceleration_error"], drift["gap"][-1], drift["motion"][-1]]
        rows.append([folder.name, *scores, *gaps, cost])
    header = ["project", "trials", "MuJoCo", "Drake", "first metric in each", "free flight"]
    show([*header, "gap after 0.5 s", "motion in 0.5 s", "CPU s"], rows)


def model(file: Path) -> list[Any]:
    """Free flight, the wiring, and 0.1 s of servos holding home, on a floor if it floats."""
    robot = open_model(file, control="position")
    rig = Rig(robot, scene=add_floor if robot.floating else lambda spec: None)
    idle: Any = None
    arena = World(Task(rig, idle, idle, {}, idle), Population(rig.catalog, assumed=ASSUMED))
    expected, found = accelerations(arena, 2, 0)
    first, second = Simulator(rig, (), 1, ()), DrakeSimulator(rig, (), 1, ())
    for sim in (first, second):
        sim.reset()
        held = np.resize(np.append(sim.position, np.zeros(len(robot.actuators))), len(sim.driven))
        for _ in range(5):
            sim.apply(held[None, sim.driven])
    error, gap = np.abs(found - expected).max(), np.abs(first.qpos - second.qpos).max()
    broke = second.complaint[:80] or bool(second.diverged()[0])
    return [float(error), len(model_faults(rig)), float(gap), broke]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, nargs="*")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--urdfs", type=Path, help="a folder, such as example-robot-data's")
    arguments, rows = parser.parse_args(), []
    if arguments.projects:
        projects(arguments.projects, arguments.trials)
    for file in sorted(arguments.urdfs.rglob("*.urdf")) if arguments.urdfs else []:
        try:
            rows.append([file.name, *model(file)])
        except InputError:
            print(f"{file.name} does not import.")
    if rows:
        show(["model", "free flight", "wiring faults", "gap after 0.1 s", "broke down"], rows)


if __name__ == "__main__":
    main()
