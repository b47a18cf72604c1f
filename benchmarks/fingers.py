"""The surface of fingers, fitted to the poses of an object that hidden simulated hands move.

    python benchmarks/fingers.py

The hands run in plain MuJoCo, at half the fit's time step and with its solver against creep.
Four logs of 1.6 s are fitted, and two more predicted 0.5 s ahead. The gains are known.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import kept, show

from realgap.identify.identify import identify
from realgap.identify.predict import predict
from realgap.identify.settings import IdentifySettings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from identify.hidden import hand, handled
from identify.plain import hidden_after
from robots import from_text

PLACE = [f"object.position_{axis}" for axis in "xyz"]
HANDS = [
    ("pinch", 0.3, {}),
    ("pinch", 0.7, {}),
    ("pinch", 1.3, {}),
    ("push", 0.2, {"table": 0.5}),
    ("push", 0.5, {"table": 0.25}),
    ("paddle", 0.5, {"solref": "0.03 0.15"}),
]


def measure(name: str, friction: float, built: dict) -> list:
    robot, started = from_text(hand(name)), time.process_time()
    logs = [handled(name, seed, friction, **built) for seed in range(10, 16)]
    fit = identify(robot, logs[:4], IdentifySettings(known={"motor/*/gain": 1.0}))
    seconds, found = round(time.process_time() - started), fit.parameters
    truths = [log.between(start, start + 0.75) for log in logs[4:] for start in (0, 0.4, 0.8)]
    questions = [hidden_after(log, log.time[0] + 0.25) for log in truths]

    def error(answers: list) -> float:
        gaps = [a.table(PLACE) - b.table(PLACE) for a, b in zip(answers, truths, strict=True)]
        return 1000 * float(np.mean([np.linalg.norm(gap[26:], axis=1).mean() for gap in gaps]))

    values = [
        f"{found[key]:.2f} ± {1.645 * found.std[found.index(key)]:.2f}"
        if key in found.names
        else ""
        for key in ("finger/friction", "finger/restitution", "floor/friction")
    ]
    errors = [error(predict(robot, questions, each)) for each in (None, fit)]
    return [name, friction, built.get("table", ""), *values, *errors, seconds]


if __name__ == "__main__":
    header = ["hand", "friction", "table", "fitted", "restitution", "table", "mm before", "after"]
    rows = [kept(f"fingers/{k}", partial(measure, *each)) for k, each in enumerate(HANDS)]
    show([*header, "CPU s"], rows)
