"""Students of a teacher: one with a history on widely varying drones, and one with a camera.

python benchmarks/students.py [history] [camera] [pick-place]

Finished runs are kept in benchmarks/work.
"""

import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import manipulation
import numpy as np
import tomlkit
from common import WORK, kept, show

import realgap
from realgap.core.policy import Policy
from realgap.demo import EXAMPLES
from realgap.env.environment import World
from realgap.env.rollout import run_trials
from realgap.learn.distill.camera import with_camera
from realgap.learn.distill.history import with_privileged
from realgap.project import world as worlds
from realgap.project.fit import stored_fit
from realgap.project.stages.train import train_settings
from realgap.render.camera.opengl import OpenGLSimulator
from realgap.sim.camera import LOOKS

HELD_OUT = [2026, 99]  # a stream of random numbers that nothing else uses
DRONES, HISTORY, EPISODES = 1000, 20, {"lift": 200, "pick-place": 100}
WIDE = {
    "body/*/mass": {"uniform": [0.5, 1.4], "how": "scale"},
    "body/*/shift_[xy]": {"uniform": [-0.01, 0.01]},
    "motor/*/gain": {"uniform": [0.75, 1.25]},
    "motor/*/lag": {"uniform": [0.02, 0.08], "shared": True},
    "motor/*/delay": {"uniform": [0.0, 0.03], "shared": True},
}
BUDGET = {"steps": 2_000_000, "stop_at": 2.0}
FLYERS: dict[str, dict[str, Any]] = {
    "memoryless": {"train": BUDGET},
    "student": {"task": {"history": HISTORY}, "train": BUDGET | {"teacher": True}},
    "history": {"task": {"history": HISTORY}, "train": BUDGET},
}


def drone_project(name: str, tables: Mapping[str, Any]) -> realgap.Project:
    folder = WORK / "students" / name
    if not folder.exists():
        realgap.init(EXAMPLES / "drone.xml", folder, task="fly")
        content = tomlkit.parse((folder / "realgap.toml").read_text()).unwrap()
        content |= {table: content.get(table, {}) | own for table, own in tables.items()}
        (folder / "realgap.toml").write_text(tomlkit.dumps(content))
    return realgap.Project(folder)


def flown(world: World, policy: Policy) -> dict[str, list[float]]:
    robots = world.population.sample(np.random.default_rng(HELD_OUT), DRONES)
    trials = run_trials(world.through(policy.interface), policy.network, DRONES, HELD_OUT, robots)
    return {"success": trials.success.tolist(), "reward": trials.reward.tolist()}


def flyer(kind: str, seed: int) -> dict[str, Any]:
    tables = FLYERS[kind] | {"vary": WIDE}
    project = drone_project(f"{kind}_{seed}", tables)
    clock = {"start": time.process_time()}
    project.progress = lambda stage, *_: clock.update({stage: time.process_time()})
    policy = project.train(seed)
    result = {"seconds": time.process_time() - clock["start"]}
    if kind == "student":
        teacher = Policy.load(project.path / "train" / "teacher.json")
        result["teacher"] = flown(with_privileged(worlds.world(project, history=0)), teacher)
        result["teacher seconds"] = clock["train"] - clock["start"]
    return result | {"own": flown(worlds.world(project), policy)}


def history() -> None:
    runs = [("memoryless", 0), ("student", 0), ("student", 1), ("history", 0)]
    results = [kept(f"students/{kind}_{seed}", partial(flyer, kind, seed)) for kind, seed in runs]
    base, rows = results[0]["own"], []
    for (kind, seed), result in zip(runs, results, strict=True):
        own, shares = result["own"], ["", ""]
        if teacher := result.get("teacher"):
            seconds = round(result["teacher seconds"])
            rows.append(["teacher", seed, *means(teacher), "", "", seconds])
            shares = [recovered(base[name], own[name], teacher[name]) for name in own]
        rows.append([kind, seed, *means(own), *shares, round(result["seconds"])])
    show(["policy", "seed", "success", "reward", "gap in success", "in reward", "CPU s"], rows)


def means(result: Mapping[str, list[float]]) -> list[str]:
    return [f"{np.mean(result['success']):.1%}", f"{np.mean(result['reward']):.3f}"]


def recovered(base: list[float], student: list[float], teacher: list[float]) -> str:
    """The share of the gap, with a 95% interval from drawing the robots again."""
    gained, gap = (np.subtract(own, base, dtype=float) for own in (student, teacher))
    rows = np.random.default_rng(0).integers(len(gap), size=(2000, len(gap)))
    low, high = np.percentile(gained[rows].sum(axis=1) / gap[rows].sum(axis=1), [2.5, 97.5])
    return f"{gained.sum() / gap.sum():.0%} ({low:.0%} to {high:.0%})"


def teacher_seconds(task: str, seed: int) -> int:
    """Trains the SO-101, as its real logs show it, with a pose estimator."""
    measure = partial(manipulation.measure, task, "so101", seed)
    return kept(f"manipulation/{task}_so101_{seed}", measure)[-1]


def tested(
    count: int, world: World, policy: Policy, simulator: Any = None
) -> dict[str, list[bool]]:
    robots = world.population.sample(np.random.default_rng(HELD_OUT), count)
    world = world.through(policy.interface)
    trials = run_trials(world, policy.network, count, HELD_OUT, robots, simulator=simulator)
    reached = {name: (x > 0).tolist() for name, x in trials.metrics.items() if name == "reached"}
    return reached | {"succeeded": trials.success.tolist()}


def watcher(task: str, looks: str, seed: int) -> dict[str, Any]:
    """What `realgap train` does once [task] has a camera, but from a teacher that is kept."""
    project = manipulation.project(task, "so101", seed)
    teacher = Policy.load(project.result("train", "policy.json"))
    world = school = worlds.world(project, camera="colour")
    if looks == "plain":
        varied = {name: spread for name, spread in world.task.varied.items() if name not in LOOKS}
        school = worlds.world_of(project, replace(world.task, varied=varied), stored_fit(project))
    file = WORK / "students" / f"{task}_{looks}_{seed}" / "policy.json"

    def trained() -> float:
        began, settings = time.process_time(), train_settings(project, world, seed)
        with_camera(school, teacher, settings).save(file)
        return time.process_time() - began

    seconds, student = kept(f"students/{file.parent.name}_seconds", trained), Policy.load(file)
    test = partial(tested, EPISODES[task])
    tests = {"teacher": test(world, teacher), "its own scenes": test(school, student)}
    return {"seconds": seconds, **tests, "OpenGL": test(world, student, OpenGLSimulator)}


def camera(task: str, *runs: tuple[str, int]) -> None:
    rows = []
    for looks, seed in runs:
        seconds = [teacher_seconds(task, seed)]
        result = kept(f"students/{task}_{looks}_{seed}", partial(watcher, task, looks, seed))
        seconds.append(result.pop("seconds"))
        tests = [" / ".join(f"{np.mean(x):.1%}" for x in t.values()) for t in result.values()]
        rows.append([looks, seed, *tests, *map(round, seconds)])
    print(f"Reached, if the task says, / succeeded, of {EPISODES[task]} episodes.")
    show(["looks", "seed", *result, "teacher's CPU s", "student's"], rows)


if __name__ == "__main__":
    parts: dict[str, Any] = {
        "history": history,
        "camera": partial(camera, "lift", ("random", 0), ("random", 1), ("plain", 0)),
        "pick-place": partial(camera, "pick-place", ("random", 0)),
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
