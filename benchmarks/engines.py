"""Trained projects in MuJoCo and in Drake: what agrees, and what the second engine costs."""

import argparse
import time
from pathlib import Path

from common import show

import realgap
from realgap.core.policy import Policy
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.project.training import world
from realgap.validate.engines import cross_check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, nargs="+")
    parser.add_argument("--trials", type=int)
    arguments, rows = parser.parse_args(), []
    for folder in arguments.projects:
        project = realgap.Project(folder)
        policy, arena = Policy.load(project.result("train", "policy.json")), world(project)
        step, started = onnx_step(to_onnx(policy)), time.process_time()
        result = cross_check(arena, policy, arguments.trials, step=step)
        cost, drift = time.process_time() - started, result["open_loop"]
        print(f"{folder.name}: {result['conclusion']}", flush=True)
        metric = [f"{m['mujoco']:.3f}, {m['drake']:.3f}" for m in result["metrics"].values()]
        scores = [result["trials"], *result["successes"].values(), (metric or [""])[0]]
        gaps = [result["acceleration_error"], drift["gap"][-1], drift["motion"][-1]]
        rows.append([folder.name, *scores, *gaps, cost])
    header = ["project", "trials", "MuJoCo", "Drake", "first metric in each", "free flight"]
    show([*header, "gap after 0.5 s", "motion in 0.5 s", "CPU s"], rows)


if __name__ == "__main__":
    main()
