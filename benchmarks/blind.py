"""Which way of crossing the gap works? Policies meet hidden robots, simulated outside MuJoCo.

Four ways use no logs: "nominal" does not randomise the robot, "drawing" has the default ranges,
"wide" has those below, and "automatic" adapts the default ones.

The product sees only a model and logs. Every way has the same limit on steps, and the same rule
for stopping early. It is hours of computing: finished jobs are kept in benchmarks/work/blind.
"""

import argparse
import importlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from common import CONTINUOUS, DATA, PENDULUM, WORK, show
from swing_up import machine as pendulum

import realgap
from realgap.core import inertia
from realgap.demo.hidden_pendulum import record, sines, swing_up_successes
from realgap.env.environment import World
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.jobs import Job, run_jobs
from realgap.learn.settings import TrainSettings
from realgap.logs import write_log
from realgap.project.world import validation_world, world
from realgap.sim.population import Population
from realgap.sim.variation import Spread, between, scaled, shifted
from realgap.validate.settings import ValidateSettings
from realgap.validate.verdict import validate

DRAWINGS = {"pendulum": PENDULUM, "quadruped": DATA / "robots/go1/go1.xml"}
OPTIONS: dict[str, dict[str, Any]] = {
    "pendulum": {"task": "swing-up", "max_effort": 5, "passive": ["Joint2"], **CONTINUOUS},
    "quadruped": {"task": "walk", "control": "position", "kp": 35, "kd": 0.5},
}
# Pendulums 1 to 3 served to develop the training settings. Baselines use the first four of these.
ROBOTS = {"pendulum": [0, 4, 5, 6, 7, 8, 9, 10], "quadruped": [0, 1, 2]}
UNFITTED = ("nominal", "drawing", "wide", "automatic")  # One policy of these serves every robot.
WAYS = {
    "pendulum": (*UNFITTED, "point", "fit", "adversary"),
    "quadruped": ("nominal", "wide", "fit"),
}
TRAINING = {"automatic": {"automatic": True}, "adversary": {"adversary": 0.02}}
WIDE = {  # what someone might write who distrusts the model
    "body/*/mass": scaled(0.4),
    "joint/*/armature": Spread(log_uniform=(0.3, 3), how="scale"),
    "joint/*/friction": Spread(log_uniform=(0.3, 3), how="scale"),
    "joint/*/damping": Spread(log_uniform=(0.1, 2), how="scale"),
    "motor/*/gain": between(0.7, 1.15),
    "motor/*/delay": between(0, 0.035, shared=True),
    "sensor/*.position/zero": shifted(0.03),
}
# The pendulum is drawn with no armature, which takes the default range, and with a token damping.
WIDE_PENDULUM = WIDE | {"joint/*/damping": between(0, 0.03)}
STEPS = {"pendulum": 4_500_000, "quadruped": 1_000_000}  # the most, for every way
EPISODES = {"pendulum": 100, "quadruped": 60}  # on each hidden robot
TRIALS = {"pendulum": 500, "quadruped": 200}  # for each verdict


class Reshaped(Population):
    """Each link's centre of mass and its inertia about it vary too, apart from its mass.

    The pendulum's drawing gives its links more inertia than a rod of their length could have, so
    the range runs from nearly a point mass to twice what is drawn.
    """

    def sample(self, rng: np.random.Generator, count: int, *widths_and_edge: Any) -> np.ndarray:
        rows = super().sample(rng, count, *widths_and_edge)
        mass, centre, tensor = inertia.unpack(rows[:, self.stated.bodies])
        centre = centre * rng.uniform(0.8, 1.2, mass.shape)[..., None]
        tensor = tensor * np.exp(rng.uniform(*np.log([0.05, 2]), mass.shape))[..., None, None]
        rows[:, self.stated.bodies] = inertia.pack(mass, centre, tensor)
        return rows


def fit(kind: str, number: int) -> dict[str, Any]:
    """A job: the project, identified from a hidden robot's logs."""
    project = realgap.init(DRAWINGS[kind], "out/project", **OPTIONS[kind])
    if kind == "pendulum":
        logs = record(pendulum(number), sines(4, 10, 0.002, (1.2, 0.8), number), 0.002, number)
    else:
        import hidden_quadruped

        logs = hidden_quadruped.logs(number)
    for log in logs:
        write_log(log, Path("logs") / log.name)
    return project.identify("logs").errors


def attempt(kind: str, way: str, numbers: Sequence[int], seed: int) -> dict[str, Any]:
    """A job: train one policy, then let each robot's own fit judge it, and the robot itself."""
    from realgap.learn.train import train

    projects = {number: realgap.Project(f"robot_{number}") for number in numbers}
    source = projects[numbers[0]]
    if way in UNFITTED:
        source = realgap.init(DRAWINGS[kind], "drawing", **OPTIONS[kind])
    arena, started = _training_world(source, kind, way), time.process_time()
    settings = TrainSettings(
        **arena.task.learning | TRAINING.get(way, {}) | {"seed": seed, "steps": STEPS[kind]}
    )
    policy, history = train(arena.adapted(), settings)
    result = {"steps": history.steps, "seconds": time.process_time() - started}
    policy.save(Path("out/policy.json"))

    def verdict(robots: World) -> dict[str, Any]:
        found = validate(robots, policy, ValidateSettings(trials=TRIALS[kind]))
        error = found.metrics.get("velocity error, m/s", [None])[0]
        return {"passed": found.passed, "rate": found.rate, "error": error}

    result["robots"] = {
        number: verdict(validation_world(project)) | {"hidden": _on_hidden(kind, number, policy)}
        for number, project in projects.items()
    }
    return result | ({"without logs": verdict(world(source))} if way in UNFITTED else {})


def _training_world(project: realgap.Project, kind: str, way: str) -> World:
    arena = world(project)
    task, catalog = arena.task, arena.task.rig.catalog
    # Pushes and the floor belong to the task, so every way trains with them.
    scene = {name: s for name, s in task.varied.items() if name.startswith(("base/", "floor/"))}
    if way == "nominal":
        return replace(arena, population=Population(catalog, varied=scene))
    if way == "wide":
        robots, wide = (Reshaped, WIDE_PENDULUM) if kind == "pendulum" else (Population, WIDE)
        return replace(arena, population=robots(catalog, assumed=task.assumed | wide, varied=scene))
    if way == "point":  # Only the fit's uncertainty goes. What varies from day to day stays.
        fitted = arena.population.fitted
        certain = replace(fitted, covariance=0 * fitted.covariance)
        return replace(arena, population=Population(catalog, certain, task.assumed, task.varied))
    return arena


def _on_hidden(kind: str, number: int, policy: realgap.Policy) -> dict[str, Any]:
    step, episodes = onnx_step(to_onnx(policy)), EPISODES[kind]
    if kind == "pendulum":
        successes = swing_up_successes(pendulum(number), step, vars(policy.interface), episodes)
        return {"successes": successes, "episodes": episodes}
    import hidden_quadruped

    return hidden_quadruped.trial(number, policy, episodes, step=step)


def measure(kind: str, way: str, numbers: Sequence[int], seed: int, **how: Any) -> list[dict]:
    files = {f"data/{DRAWINGS[kind].relative_to(DATA)}": DRAWINGS[kind]}
    if kind == "quadruped":
        importlib.import_module("hidden_quadruped")  # A job takes the modules in use along.
    jobs = {str(n): Job(fit, {"kind": kind, "number": n}, files) for n in numbers}
    fits = run_jobs(jobs, WORK / "blind" / f"{kind}-fits", **how)
    jobs = {}
    for group in [numbers] if way in UNFITTED else [[number] for number in numbers]:
        projects = {f"robot_{n}": fits[str(n)].out / "project" for n in group}
        arguments = {"kind": kind, "way": way, "numbers": group, "seed": seed}
        jobs[f"{group[0]} seed {seed}"] = Job(attempt, arguments, files | projects)
    done = run_jobs(jobs, WORK / "blind" / f"{kind}-{way}", **how)
    return [
        {"way": way, "seed": seed, "robot": int(number)} | job.value | outcome
        for job in done.values()
        for number, outcome in job.value["robots"].items()
    ]


def tables(kind: str, results: list[dict]) -> None:
    def score(result: dict) -> float:
        return result["hidden"]["successes"] / result["hidden"]["episodes"]

    def cell(result: dict) -> str:
        hidden, mark = result["hidden"], "pass" if result["passed"] else "fail"
        if kind == "pendulum":
            return f"{score(result):.0%} ({result['rate']:.0%} {mark})"
        walked = f"{hidden['velocity_error']:.3f} m/s, {hidden['falls']} falls, {score(result):.0%}"
        return f"{walked} ({result['error']:.3f} m/s, {result['rate']:.0%} {mark})"

    numbers, rows = sorted({result["robot"] for result in results}), []
    for way, seed in dict.fromkeys((result["way"], result["seed"]) for result in results):
        own = {r["robot"]: r for r in results if (r["way"], r["seed"]) == (way, seed)}
        cells = [cell(own[number]) if number in own else "" for number in numbers]
        mean, steps = (np.mean([f(r) for r in own.values()]) for f in (score, lambda r: r["steps"]))
        alone = next(iter(own.values())).get("without logs")
        rows.append(
            [way, seed, *cells, f"{mean:.1%}", steps / 1e6, f"{alone['rate']:.0%}" if alone else ""]
        )
    header = [f"{kind}: hidden (verdict)", "seed", *map(str, numbers), "mean", "M steps"]
    show([*header, "verdict with no logs"], rows)
    passed, good = [r for r in results if r["passed"]], [r for r in results if score(r) >= 0.9]
    print(f"Of {len(passed)} that pass, {sum(score(r) < 0.7 for r in passed)} score under 70%.")
    print(f"Of {len(good)} that score 90% or more, {sum(r['passed'] for r in good)} pass.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=ROBOTS, default=ROBOTS)
    parser.add_argument("--ways", nargs="+", choices=WAYS["pendulum"], default=WAYS["pendulum"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--baseline-robots", type=int, default=4, help="for point and adversary")
    parser.add_argument("--cluster", help="a Dask scheduler's address")
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        results = []
        for way in (way for way in arguments.ways if way in WAYS[kind]):
            few = arguments.baseline_robots if way in ("point", "adversary") else None
            for seed in arguments.seeds:
                results += measure(kind, way, ROBOTS[kind][:few], seed, cluster=arguments.cluster)
        tables(kind, results)


if __name__ == "__main__":
    main()
