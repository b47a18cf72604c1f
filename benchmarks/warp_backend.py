"""MuJoCo Warp beside the CPU backend: agreement, speed and learning, on Warp's default device.

Each new shape of robot first compiles for a minute or so.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import warp as wp
from common import kept, show

from realgap.env.environment import Environment
from realgap.gym.worlds import make_world
from realgap.learn.settings import TrainSettings
from realgap.learn.train import train
from realgap.sim.backends.warp import WarpSimulator
from realgap.sim.simulator import Simulator

SECONDS = 0.5
TASKS = ["swing-up", "walk", "reach", "fly", "navigate", "walk, rough ground"]


def follow(task: str, simulator: type[Simulator], robots: int) -> tuple[np.ndarray, float]:
    """Positions under random actions, and the steps a second after the first."""
    name, _, variant = task.partition(", ")
    world = replace(make_world(name, None, {}, False), simulator=simulator)
    world = world.harder(variant) if variant else world
    env, rng, rows = Environment(world, robots, 0, episode=5), np.random.default_rng(0), []
    # A shared machine's other work would count against a wall clock, and a GPU's own would not.
    clock, times = time.perf_counter if wp.get_device().is_cuda else time.process_time, []
    for _ in range(round(SECONDS / world.task.interface.period)):
        env.step(rng.uniform(-0.3, 0.3, env.state.action.shape).astype(np.float32))
        rows.append(env.sim.qpos.copy())
        times.append(clock())
    return np.array(rows), robots * (len(times) - 1) / (times[-1] - times[0])


def compare(task: str, robots: int) -> list[Any]:
    (warp, rate), (cpu, cpu_rate) = (follow(task, s, robots) for s in (WarpSimulator, Simulator))
    apart = np.abs(warp - cpu).max(axis=(0, 2))
    return [
        task,
        f"{np.median(apart):.1e}, {apart.max():.1e}",
        round(rate, -2),
        round(cpu_rate, -2),
    ]


def learn(task: str, backend: str, steps: int, seed: int) -> list[float]:
    simulator = WarpSimulator if backend == "warp" else Simulator
    world = replace(make_world(task, None, {}, False), simulator=simulator)
    settings = TrainSettings(**{**world.task.learning, "steps": steps, "seed": seed})
    curves = train(world, settings)[1].curves
    return [curves["test/reward"][-1][1], curves["test/success"][-1][1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", default=TASKS)
    parser.add_argument("--robots", type=int, default=128)
    parser.add_argument("--learn", default="reach")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    given, device = parser.parse_args(), wp.get_device()
    stem = f"warp/{'gpu' if device.is_cuda else 'cpu'}"
    print(
        f"Warp's device: {device.name}. Errors are the median and the worst robot's, in rad or m.\n"
    )
    rows = [
        kept(f"{stem}_{t}_{given.robots}", partial(compare, t, given.robots)) for t in given.tasks
    ]
    show(["task", "error", "Warp steps/s", "CPU steps/s"], rows)
    rows = []
    for seed in given.seeds:
        rows.append([seed])
        for backend in ("warp", "cpu"):
            name = f"{stem}_{given.learn}_{backend}_{given.steps}_{seed}"
            rows[-1] += kept(name, partial(learn, given.learn, backend, given.steps, seed))
    show(["seed", "Warp reward", "Warp success", "CPU reward", "CPU success"], rows)


if __name__ == "__main__":
    main()
