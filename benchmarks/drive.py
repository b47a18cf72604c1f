"""`drive` against a tuned pure-pursuit controller, on the same simulated cars and unseen tracks.

Finished runs are kept in benchmarks/work. A seed or a tuning takes about a minute on one core.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import WORK, kept, show
from dart import dart_project, dart_runs

import realgap
from realgap.core.program import run
from realgap.demo import EXAMPLES
from realgap.env.anatomy import Vehicle
from realgap.env.environment import Environment, World
from realgap.env.mdp import driving
from realgap.env.rollout import Tally, rollout
from realgap.project.world import validation_world, world

sys.path.append(str(Path(__file__).parents[1] / "tests" / "tasks"))
from cars import servo_car, urdf_car  # type: ignore[import-not-found]

MODELS = {
    "example": ("car.xml", (EXAMPLES / "car.xml").read_text()),
    "urdf": ("car.urdf", urdf_car()),
    "servo": ("car.xml", servo_car()),
}
EPISODES, TEST_SEED, WANTED = 160, 1000, 0.95
# Lookahead at rest in turning radii and its growth in s; steering gain; grip in bends and in
# braking, in g; s by which braking comes early; the speed loop's gain, and its feed-forward.
FIRST = np.array([0.8, 0.15, 1.0, 0.6, 0.25, 0.1, 1.5, 0.3])
GRIP, CANDIDATES, SHARED, GENERATIONS = 3, 14, 10, 7
Driver = Callable[[Environment], np.ndarray]


def project(name: str) -> realgap.Project:
    folder = WORK / "drive" / name
    if name == "dart":
        it = dart_project(folder, "drive")
        it.identify(dart_runs())
        return it
    if not folder.exists():
        (file := folder.with_name(f"{name}-{MODELS[name][0]}")).parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_text(MODELS[name][1])
        realgap.init(file, folder, task="drive")
    return realgap.Project(folder)


def pure_pursuit(settings: np.ndarray, env: Environment) -> np.ndarray:
    """One row of settings, or one a car. It has the policy's readings and steering map, and knows
    the track's true curvature as far ahead as the policy sees."""
    near, growth, steering, grip, braking, early, gain, forward = np.atleast_2d(settings).T[
        ..., None
    ]
    vehicle = Vehicle.of(env.task.rig.robot)
    tracks, notes, radius = driving.random_tracks(vehicle), env.state.notes, vehicle.radius
    speed, (x, y) = env.values["car_velocity"][:, :1], np.hsplit(env.values["track"], 2)
    known = driving.PREVIEW * radius
    passed = ((near * radius + growth * speed - known[:-1]) / np.diff(known)).clip(0, 1)
    x, y = (part[:, :1] + (passed * np.diff(part)).sum(1, keepdims=True) for part in (x, y))
    wheelbase = vehicle.car.wheelbase
    angle = steering * np.arctan(2 * wheelbase * y / ((x + wheelbase / 2) ** 2 + y**2))

    ahead = np.arange(-0.4, 12.1, 0.4) * radius
    chords = np.diff(tracks.at(notes["track"], notes["along"][:, None] + ahead) @ [1, 1j])
    bends = np.abs(np.angle(chords[:, 1:] / chords[:, :-1])) / (0.4 * radius) + 1e-3
    room = (ahead[1:-1] - early * speed).clip(0)
    wanted = np.sqrt(9.81 * (grip / bends + 2 * braking * room)).min(axis=1, keepdims=True)
    throttle = (gain * (wanted - speed) / driving.SURGE + forward * speed) / vehicle.pace
    action = np.zeros_like(env.state.action)
    action[:, :2] = np.hstack([angle / vehicle.lock, throttle])
    return action


class Repeating:
    """Draws that repeat, so that every candidate meets the same tracks and starts."""

    def __init__(self, seed: int, distinct: int) -> None:
        self.rng, self.distinct = np.random.default_rng(seed), distinct

    def __getattr__(self, name: str) -> Callable:
        def draw(*given: Any) -> np.ndarray:
            drawn = getattr(self.rng, name)(*given)
            return np.resize(drawn[: self.distinct], drawn.shape)

        return draw


def race(cars: World, driver: Driver, count: int, seed: int, distinct: int = 0) -> dict[str, Any]:
    env, vehicle = Environment(cars, count, seed), Vehicle.of(cars.task.rig.robot)
    robots = cars.population.sample(np.random.default_rng(seed), distinct or count)
    env.state.rng = Repeating(seed, len(robots))  # type: ignore[assignment]
    env.restart(env.sim.everyone, np.resize(robots, (count, robots.shape[1])))
    tally, steps = Tally(env), []
    start = reached = env.state.notes["along"].copy()
    for outcome in rollout(env, lambda values: driver(env)):
        ahead, aside, turning = driving.car_velocity(vehicle)(env.state).T
        front = np.arctan2(aside + turning * vehicle.car.wheelbase / 2, ahead.clip(0.5))
        hinges = (env.state.qpos - env.sim.rig.home) @ vehicle.car.steer
        terms = (env.sim.values[kind] for kind in driving.tyres.STEERING)
        steered = driving.tyres.steering_map(hinges, *terms)[:, vehicle.car.front].mean(axis=1)
        slips = np.degrees(abs(steered - front)), driving.slip_angle(vehicle)(env.state)
        row = driving.off_centre(vehicle)(env.state), abs(ahead * turning) / 9.81, *slips
        steps.append(np.where(tally.running & (env.state.time > 1), row, np.nan))
        reached = np.where(tally.running, env.state.notes["along"], reached)
        tally.add(outcome)
    return {
        "success": tally.success,
        "speed": (reached - start) / (tally.steps * env.state.period),
        "steps": np.array(steps),
    }


def summary(result: dict[str, Any]) -> list[Any]:
    """Success, the speed of successful episodes, and the 90th percentiles of g and of slip."""
    high = np.nanpercentile(result["steps"][:, 1:][..., result["success"]], 90, axis=(0, 2))
    return [result["success"].mean(), result["speed"][result["success"]].mean(), *high.tolist()]


def tuned(name: str) -> list[float]:
    """By an evolution strategy, for speed with a margin to the edge, at training's time step."""
    it = project(name)
    cars, edge = world(it, pure_pursuit=False).adapted(), (it.settings.task.track_width or 0) / 2
    cars = replace(cars, task=replace(cars.task, rig=cars.task.quick_rig or cars.task.rig))
    rng, best = np.random.default_rng(0), np.log(FIRST)
    weights = np.log(CANDIDATES / 2 + 0.5) - np.log(np.arange(1, CANDIDATES // 2 + 1))
    for generation in range(GENERATIONS):
        steps = rng.normal(size=(CANDIDATES // 2, len(best))) * [3, 3, 1.5, 2, 4, 5, 5, 6] / 10
        rows = best + np.vstack([steps, -steps]) * 0.88**generation
        driver = partial(pure_pursuit, np.exp(rows).repeat(SHARED, axis=0))
        result = race(cars, driver, CANDIDATES * SHARED, generation, SHARED)
        near = (np.nan_to_num(result["steps"][:, 0]).max(axis=0) / edge - 0.7).clip(0, 0.3) / 0.3
        score = np.where(
            result["success"], result["speed"] * (1 - 0.15 * near), 0.7 * result["speed"]
        )
        best = weights @ rows[np.argsort(-score.reshape(-1, SHARED).mean(axis=1))][: len(weights)]
        best /= weights.sum()
    return np.exp(best).tolist()


def baseline(name: str, scale: float) -> list[Any]:
    """With its grip in bends scaled, which trades speed for success."""
    settings = np.array(kept(f"drive/{name}_tuned", partial(tuned, name)))
    settings[GRIP] *= scale
    it = project(name)
    cars = validation_world(it).through(world(it, pure_pursuit=False).adapted().task.interface)
    return summary(race(cars, partial(pure_pursuit, settings), EPISODES, TEST_SEED))


def learned(name: str, seed: int) -> list[Any]:
    it, started = project(name), time.process_time()
    policy = it.train(seed)
    seconds, cars = round(time.process_time() - started), validation_world(it)

    def driver(env: Environment) -> np.ndarray:
        return run(policy.network, env.values)["action"]

    return [*summary(race(cars.through(policy.interface), driver, EPISODES, TEST_SEED)), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[*MODELS, "dart"], choices=[*MODELS, "dart"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--no-baseline", action="store_true")
    arguments, rows = parser.parse_args(), []
    for name in arguments.only:
        for seed in arguments.seeds:
            rows.append(
                [name, f"seed {seed}", *kept(f"drive/{name}_{seed}", partial(learned, name, seed))]
            )
        # In the baseline's favour, its grip is settled on the test: stepped until 95% is crossed.
        step, passed = 0, set()
        while len(passed) < 2 and abs(step) < 8 and not arguments.no_baseline:
            scale = 1.1**step
            found = kept(f"drive/{name}_pursuit_{step}", partial(baseline, name, scale))
            rows.append([name, f"pure pursuit, grip × {scale:.2f}", *found, ""])
            passed.add(found[0] >= WANTED)
            step += 1 if found[0] >= WANTED else -1
    show(["car", "driver", "success", "m/s", "g", "front slip", "rear slip", "CPU s"], rows)


if __name__ == "__main__":
    main()
