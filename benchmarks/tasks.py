"""Each task with its default settings, tested on simulated robots that it never trained on.

Finished runs are kept in benchmarks/work. All of it takes about an hour on two cores.
"""

import argparse
import time
from functools import partial
from typing import Any

import numpy as np
from common import DATA, WORK, kept, show
from mujoco.batch import Batch

import realgap
from realgap.core.files import read_json
from realgap.core.program import run
from realgap.learn.train import train
from realgap.project.demo import EXAMPLES
from realgap.project.training import train_settings, world
from realgap.sim.physics import THREADS
from realgap.tasks.environment import Environment

LEGS = {"task": "walk", "control": "position", "kp": 35, "kd": 0.5}
CASES: dict[str, tuple[Any, dict[str, Any]]] = {
    "go1": (DATA / "robots/go1/go1.xml", LEGS),
    "go2": (DATA / "logs/go2-legs/model.xml", LEGS),
    "crazyflie": (DATA / "robots/crazyflie/cf2x.urdf", {"task": "fly"}),
    "rover": (EXAMPLES / "rover.xml", {"task": "navigate"}),
    "so101": (DATA / "logs/so101-arm/model.xml", {"task": "reach"}),
}


def project(name: str) -> realgap.Project:
    folder = WORK / "tasks" / name
    if not folder.exists():
        realgap.init(CASES[name][0], folder, **CASES[name][1])
    return realgap.Project(folder)


def measure(name: str, seed: int) -> list[Any]:
    it = project(name)
    if name == "so101":
        it.identify(DATA / "logs/so101-arm/fit")
    started = time.process_time()
    it.train(seed)
    seconds, verdict = round(time.process_time() - started), it.validate()
    steps = read_json(it.path / "train" / "curves.json", 1)["steps"]
    metrics = "; ".join(f"{key}: {mean:.3f}" for key, (mean, _) in verdict.metrics.items())
    rates = [f"{count / verdict.trials:.1%}" for count in (verdict.successes, verdict.failures)]
    return [name, seed, *rates, metrics, steps / 1e6, seconds]


def speed(steps: int = 150) -> list[list[Any]]:
    """Control steps a second on the Go1, driven by its trained policy."""
    it = project("go1")
    policy, arena = realgap.Policy.load(it.result("train", "policy.json")), world(it)
    settings = train_settings(it, arena)

    def rates(count: int, steps: int) -> tuple[float, float]:
        env, seconds = Environment(arena, count, 0, settings.episode), np.zeros(2)
        bare = Batch(env.sim.batch.model, count, THREADS)
        for field in ("actuator_biasprm", "actuator_forcerange"):  # without which it has no servos
            bare.expand(field)[:] = env.sim.batch.expand(field)
        for _ in range(
            steps
        ):  # By turns and from the same states, so that both meet the same load.
            action, state = run(policy.network, env.values)["action"], env.sim.batch.state.copy()
            started = time.perf_counter()
            if len(ids := np.flatnonzero(env.step(action).failed)):
                env.restart(ids)
            middle = time.perf_counter()
            bare.state[:] = state
            bare.step(nstep=env.sim.substeps)
            seconds += time.perf_counter() - middle, middle - started
        return tuple(count * steps / seconds)

    bare, stepping = rates(settings.robots, steps)
    marks: list[float] = []
    brief = settings.model_copy(update={"steps": 30 * settings.robots * settings.horizon})
    train(arena, brief, progress=lambda *_: marks.append(time.perf_counter()))
    training = settings.robots * settings.horizon / np.mean(np.diff(marks[2:-1]))
    rows = {"bare mujoco.batch": bare, "the environment": stepping, "whole training": training}
    rows["the environment, ten times the robots"] = rates(10 * settings.robots, steps // 5)[1]
    return [[label, round(rate), f"{rate / bare:.0%}"] for label, rate in rows.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--speed", action="store_true", help="needs a trained go1")
    arguments = parser.parse_args()
    cases = [(name, seed) for seed in arguments.seeds for name in arguments.only]
    rows = [kept(f"tasks/{name}_{seed}", partial(measure, name, seed)) for name, seed in cases]
    show(["robot", "seed", "success", "ended early", "means", "M steps", "CPU s"], sorted(rows))
    if arguments.speed:
        show(["Go1", "steps a second", "of bare"], speed())


if __name__ == "__main__":
    main()
