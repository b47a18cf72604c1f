"""Each task with its default settings, tested on simulated robots that it never trained on.

Finished runs are kept in benchmarks/work. All of it takes about two hours on two cores.
"""

import argparse
import time
from functools import partial
from typing import Any

from common import DATA, WORK, kept, show

import realgap
from realgap.core.files import read_json
from realgap.demo import EXAMPLES
from realgap.project.world import world
from realgap.validate.settings import ValidateSettings

LEGS = {"task": "walk", "control": "position", "kp": 35, "kd": 0.5}
CASES: dict[str, tuple[Any, dict[str, Any]]] = {
    "go1": (DATA / "robots/go1/go1.xml", LEGS),
    "go2": (DATA / "logs/go2-legs/model.xml", LEGS),
    "crazyflie": (DATA / "robots/crazyflie/cf2x.urdf", {"task": "fly"}),
    "rover": (EXAMPLES / "rover.xml", {"task": "navigate"}),
    "example-car": (EXAMPLES / "car.xml", {"task": "drive"}),
    "so101": (DATA / "logs/so101-arm/model.xml", {"task": "reach"}),
    "example-arm": (EXAMPLES / "arm.xml", {"task": "reach"}),
    "example-drone": (EXAMPLES / "drone.xml", {"task": "fly"}),
    "example-quadruped": (EXAMPLES / "quadruped.xml", {"task": "walk"}),
    "so101-push": (DATA / "logs/so101-arm/model.xml", {"task": "push"}),
    "unfitted-so101-push": (DATA / "logs/so101-arm/model.xml", {"task": "push"}),
    "example-arm-push": (EXAMPLES / "arm.xml", {"task": "push"}),
    "unfitted-so101-rope": (DATA / "logs/so101-arm/model.xml", {"task": "rope"}),
    "example-arm-rope": (EXAMPLES / "arm.xml", {"task": "rope"}),
    "upkie": (DATA / "robots/upkie/upkie.urdf", {"task": "balance"}),
    "example-two-wheeler": (EXAMPLES / "two_wheeler.xml", {"task": "balance"}),
    "leap-rotate": (DATA / "robots/leap-hand/scene_mjx_cube.xml", {"task": "rotate"}),
    "example-hand-rotate": (EXAMPLES / "hand.xml", {"task": "rotate"}),
    "go1-get-up": (DATA / "robots/go1/go1.xml", {"task": "get-up"}),
    "example-quadruped-get-up": (EXAMPLES / "quadruped.xml", {"task": "get-up"}),
}
# Further cases: which one each is made from, and what it adds under [task].
EDITED = {
    "go1-rough": ("go1", 'terrain = "rough"'),
    "so101-push-no-hints": ("so101-push", "push_line = false\napproach_funnel = false"),
    "go1-get-up-no-hint": ("go1-get-up", "homing_pattern = false"),
}
CASES |= {name: CASES[plain] for name, (plain, _) in EDITED.items()}


def project(name: str) -> realgap.Project:
    folder = WORK / "tasks" / name
    if not folder.exists():
        realgap.init(CASES[name][0], folder, **CASES[name][1])
        if name in EDITED:
            file = folder / "realgap.toml"
            file.write_text(file.read_text().replace("[task]\n", f"[task]\n{EDITED[name][1]}\n", 1))
    return realgap.Project(folder)


def measure(name: str, seed: int, steps: int | None) -> list[Any]:
    from realgap.validate.verdict import validate  # trainers.py would be timed importing it.

    it = project(name)
    if name.startswith("so101") and not it.record("fit"):
        it.identify(DATA / "logs/so101-arm/fit")
    started = time.process_time()
    policy = it.train(seed, steps)
    seconds = round(time.process_time() - started)
    verdict = validate(world(it), policy, ValidateSettings())
    steps = read_json(it.path / "train" / "curves.json", 1)["steps"]
    metrics = "; ".join(f"{key}: {mean:.3f}" for key, (mean, _) in verdict.metrics.items())
    rates = [f"{count / verdict.trials:.1%}" for count in (verdict.successes, verdict.failures)]
    return [name, seed, *rates, metrics, steps / 1e6, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="in place of each task's own limit")
    arguments = parser.parse_args()
    cases = [(name, seed) for seed in arguments.seeds for name in arguments.only]
    rows = [
        kept(f"tasks/{n}_{seed}", partial(measure, n, seed, arguments.steps)) for n, seed in cases
    ]
    show(["robot", "seed", "success", "ended early", "means", "M steps", "CPU s"], sorted(rows))


if __name__ == "__main__":
    main()
