"""Real controllers' success on the real double pendulum, against what realgap predicts.

The table is that of score_trials.py, for each seed of the fit: about 6 CPU minutes a seed.
`--verdict` gives one of the controllers to `validate` in place of that.
"""

import argparse
import csv
import runpy
import sys
from collections.abc import Callable

import numpy as np
import tomlkit
from common import DATA, WORK, show

import realgap
from realgap.runtime import Controller

TRIALS, FOLDER = DATA / "trials" / "double-pendulum", WORK / "trials"
SCORER = runpy.run_path(str(DATA / "tools" / "score_trials.py"))
controllers = sys.modules["controllers"]  # The scorer imported them.
with (TRIALS / "trials.csv").open(newline="") as file:
    ROWS = {row["name"]: row for row in csv.DictReader(file)}


def fitted(name: str, seed: int) -> realgap.Project:
    """To the old logs, and to three runs of each other controller."""
    own = name.removesuffix("-pushed")
    return realgap.Project(
        SCORER["fit"](FOLDER / f"3-runs-without-{own}-seed-{seed}", 3, own, seed)
    )


def control_law(name: str, count: int) -> Callable[[float, np.ndarray], np.ndarray]:
    pushes = float(ROWS[name]["least_push"]), float(ROWS[name]["most_push"])
    return SCORER["pushed"](controllers.load(name, count), count, *pushes)


def predicted(name: str, seed: int) -> float:
    rate, top_speed = float(ROWS[name]["rate"]), float(ROWS[name]["top_speed"])
    plant = fitted(name, seed).plant(count=100, seed=0, rate=rate)
    return 100 * SCORER["successes"](plant, control_law(name, 100), rate, top_speed).mean()


def verdict(name: str) -> None:
    rate, top_speed = float(ROWS[name]["rate"]), float(ROWS[name]["top_speed"])

    def controller(count: int) -> Controller:
        """As on the robot: its readings are a period old, and past a limit it is switched off."""
        law, running = control_law(name, count), np.ones((count, 1), bool)
        past: list[np.ndarray] = []
        periods = 0

        def step(readings: np.ndarray, goal: np.ndarray) -> np.ndarray:
            nonlocal periods
            past[:] = (past or [readings])[-1], readings
            inside = np.abs(readings) <= [4 * np.pi, 4 * np.pi, top_speed, top_speed]
            running[:, 0] &= inside.all(axis=1)
            periods += 1
            return law((periods - 1) / rate, past[0] * running) * running

        return Controller(step, controllers.STATE)

    project = fitted(name, 0)
    settings = tomlkit.parse((file := project.path / "realgap.toml").read_text())
    settings["robot"]["rate"], settings["task"]["tip"] = rate, [0.0, 0.0, 0.3]
    file.write_text(tomlkit.dumps(settings))
    project.validate(sorted((TRIALS / "runs" / name).glob("*.parquet")), controller)
    project.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--verdict", choices=list(ROWS))
    arguments = parser.parse_args()
    if arguments.verdict:
        return verdict(arguments.verdict)
    seeds = range(arguments.seeds)
    real = np.array([100 * int(row["successes"]) / int(row["trials"]) for row in ROWS.values()])
    found = np.array([[predicted(name, seed) for name in ROWS] for seed in seeds])
    rows = [
        [name, *each] for name, each in zip(ROWS, np.vstack([real, found]).T.tolist(), strict=True)
    ]
    rows.append(["mean error in points", "", *np.abs(found - real).mean(axis=1).tolist()])
    show(["controller", "real", *(f"seed {seed}" for seed in seeds)], rows)


if __name__ == "__main__":
    main()
