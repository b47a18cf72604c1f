"""How near the truth a fit comes when the gain is known, on hidden axes and a six-joint arm.

    python benchmarks/known_values.py [ROBOT...]

Each row is the largest error in % over the robot's joints, from 15 s of logs and default settings.
No log shows the mass of an arm's first link, so that one is left out.
"""

import sys
import tempfile
import time
from pathlib import Path

from common import WORK, kept, show

from realgap.identify.identify import identify
from realgap.identify.settings import IdentifySettings
from realgap.importers import open_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from identify.hidden import built, drawing

ROBOTS, SEEDS = ("slide", "swing", "lift", "arm", "servo arm"), (1, 2)
QUANTITIES = ("mass", "damping", "friction")


def errors(name: str, seed: int) -> list:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "robot.xml").write_text(drawing(name))
        robot = open_model(Path(folder, "robot.xml"))
    log, truth = built(name, seed, 15, effort=name == "servo arm")
    truth.pop("body/link0/mass", None)
    started = time.process_time()
    fit = identify(robot, [log], IdentifySettings(known={"motor/*/gain": 1.0}))
    fit.save(WORK / "known_values" / f"{name}-{seed}.fit.json")
    off = {key: 100 * abs(fit.parameters[key] / value - 1) for key, value in truth.items()}
    worst = [max(v for key, v in off.items() if key.endswith(q)) for q in QUANTITIES]
    return [name, seed, *worst, round(time.process_time() - started)]


if __name__ == "__main__":
    rows = [
        kept(f"known_values/{name}-{seed}", lambda name=name, seed=seed: errors(name, seed))
        for name in sys.argv[1:] or ROBOTS
        for seed in SEEDS
    ]
    show(["robot", "seed", *QUANTITIES, "CPU s"], rows)
