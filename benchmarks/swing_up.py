"""Exported swing-up policies on hidden, simulated pendulums: identified, and from the model.

Each pendulum is seen only through four logs of 10 s. About five minutes each, on two cores.
Robots 1 to 3 served to develop the training settings, so the default leaves them out.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from typing import Any

from common import CONTINUOUS, PENDULUM, WORK, hidden_machine, kept, show

import realgap
from realgap.core.files import read_json
from realgap.demo.hidden_pendulum import Machine, record, sines
from realgap.demo.run import TRIALS, hidden_successes
from realgap.logs import write_log


def project(name: str) -> realgap.Project:
    folder = WORK / "swing_up" / name
    if not folder.exists():
        options = {"task": "swing-up", "max_effort": 5, "passive": ["Joint2"], **CONTINUOUS}
        realgap.init(PENDULUM, folder, **options)
    return realgap.Project(folder)


def machine(number: int) -> Machine:
    """The first has the longest delay and the weakest motor that the target allows."""
    drawn = hidden_machine(number)
    return replace(drawn, delay=0.025, gain=(0.8, 0.8)) if number == 0 else drawn


def measure(number: int, seed: int) -> dict[str, Any]:
    own = project(f"robot_{number}")
    for log in record(machine(number), sines(4, 10, 0.002, (1.2, 0.8), number), 0.002, number):
        write_log(log, own.path / "logs" / log.name)
    started = time.monotonic()
    verdict = own.run(own.path / "logs", seed)
    return {
        "hidden": hidden_successes(own, machine(number)),
        "validated": verdict.rate,
        "steps": read_json(own.path / "train" / "curves.json", 1)["steps"],
        "seconds": round(time.monotonic() - started),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", type=int, nargs="+", default=[0, 4, 5, 6, 7])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments, rows = parser.parse_args(), []
    for seed in arguments.seeds:
        results = {
            n: kept(f"swing_up/{n}_{seed}", partial(measure, n, seed)) for n in arguments.robots
        }
        drawing = project(f"drawing_{seed}")
        drawing.run(seed=seed)
        for number, result in results.items():
            truth = machine(number)
            masses = f"{truth.mass[0] / 0.5235 - 1:+.0%}, {truth.mass[1] / 0.6256 - 1:+.0%}"
            facts = [number, masses, f"{truth.gain[0] - 1:+.0%}", 1000 * truth.delay, seed]
            scores = [
                hidden_successes(drawing, truth),
                result["hidden"],
                f"{result['validated']:.0%}",
            ]
            rows.append([*facts, *scores, result["steps"] / 1e6, result["seconds"]])
    header = ["robot", "masses", "motor", "delay, ms", "seed", f"drawing, of {TRIALS}"]
    show([*header, f"identified, of {TRIALS}", "validation", "M steps", "wall s"], rows)


if __name__ == "__main__":
    main()
