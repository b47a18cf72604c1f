"""Whether a fit to closed-loop flights finds a drone's true strength.

A simulated Crazyflie follows a wandering target under a cascaded controller, in gusts that no log
holds. Its commands answer those gusts, which makes rotors look feeble to a careless fit.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import DATA, show

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.identify.identify import identify
from realgap.identify.settings import IdentifySettings
from realgap.importers import open_model
from realgap.sim.rig import Rig

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from identify.gusts import TRUTH, flight


def strengths(robot: Robot, log: Log) -> list[float]:
    """The fit's accelerations for a change of throttle at hover, over the true ones."""
    fit, catalog = (
        identify(robot, [log], IdentifySettings(effects=[])).parameters,
        Rig(robot).catalog,
    )
    hover, body = np.mean(log.channels["rotor0.command"]), f"body/{catalog.members['body'][0]}"

    def mean(kind: str) -> float:
        return float(np.mean([fit[f"motor/{motor.name}/{kind}"] for motor in robot.actuators]))

    slope = mean("gain") * (1 + mean("curve") * (2 * hover - 1))
    loads = [f"{body}/{kind}" for kind in ("mass", "inertia_xx", "inertia_yy")]
    late = (mean("delay") + mean("lag")) / (TRUTH["delay"] + TRUTH["lag"])
    return [*(slope * catalog.value(name) / fit[name] for name in loads), late]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 6, 7])
    robot = open_model(DATA / "robots" / "crazyflie" / "cf2x.urdf", rate=100)
    rows = [[k, *strengths(robot, flight(robot, k))] for k in parser.parse_args().seeds]
    show(["seed", "climb", "roll", "pitch", "delay and lag"], rows)


if __name__ == "__main__":
    main()
