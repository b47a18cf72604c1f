"""Adopt the published policies, and hold their exports to the originals.

    python benchmarks/adopt.py [published] [mistakes] [improved]

`published` replays each policy's steps.csv through the exported ONNX and C, and then lets the ONNX
drive the nominal robot. `mistakes` spoils a description, and prints the cause that `adopt` names.
`improved` trains on from Playground's Go1 policy, for a hidden robot with slow, weak motors.
"""

import shutil
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import DATA, WORK, kept, show

import realgap
from realgap.core import rotation
from realgap.core.log import BASE_POSITION, BASE_QUAT
from realgap.export.compiler import HostStep, host_compiler
from realgap.export.onnx_step import onnx_step
from realgap.importers.policies.description import to_toml
from realgap.logs import write_log
from realgap.project.settings import with_values

POLICIES = DATA / "policies"
GOALS = np.array([[0.5, 0, 0], [0, 0.3, 0], [0.3, 0, 0.5], [0, 0, 0]])
# The mean velocity error in plain MuJoCo for those goals, from that folder's README, in m/s.
REFERENCE = {
    "playground-go1": (0.05, 0.19, 0.10, 0.00),
    "playground-berkeley-humanoid": (0.18, 0.18, 0.18, 0.13),
    "playground-g1": (0.16, 0.35, 0.29, 0.18),
    "playground-t1": (0.11, 0.14, 0.11, 0.00),
    "rl-lab-g1": (0.07, 0.09, 0.10, 0.00),
}
HIDDEN, STEPS, TRIALS, EPISODES = 2, 600_000, 200, 100  # The machine is hidden_quadruped's slowest.


def adopted(name: str, out: Path, said: list[str]) -> tuple[realgap.Project, Path]:
    folder = POLICIES / name
    model, network = next(folder.glob("scene*"), folder / "g1_29dof.xml"), *folder.glob("*.onnx")
    project = realgap.init(model, out, say=said.append)
    project.adopt(network)
    return project, network


def published(scratch: Path) -> None:
    for name, reference in REFERENCE.items():
        project, _ = adopted(name, scratch / name, [])
        out = project.export()
        own, onnx = (
            realgap.Policy.load(out / "policy.json").interface,
            onnx_step((out / "policy.onnx").read_bytes()),
        )
        sources = {file: (out / file).read_text() for file in ("policy.c", "policy.h")}
        rows = np.genfromtxt(
            POLICIES / name / "steps.csv", delimiter=",", names=True, deletechars=""
        )
        columns = own.readings, [f"goal.{goal}" for goal in own.goals], own.commands
        tables = [np.column_stack([rows[column] for column in each])[:, None] for each in columns]
        worst = []
        for step in (onnx, HostStep(sources, len(own.commands), host_compiler())):
            memory, errors = np.zeros((1, own.memory_size)), []
            for readings, goal, wanted in zip(*tables, strict=True):
                command, memory = step(readings, goal, memory)
                errors.append(np.abs(command - wanted).max())
            worst.append(max(errors))
        found = tracking(project, own, onnx)
        print(
            f"{name}: ONNX {worst[0]:.1e}, C {worst[1]:.1e} rad; tracks to {found.round(2)} m/s, "
            f"at most {np.abs(found - reference).max():.3f} from plain MuJoCo",
            flush=True,
        )


def tracking(project: realgap.Project, own: Any, step: Any) -> np.ndarray:
    plant = project.plant(count=len(GOALS), nominal=True)

    def read(channels: Any) -> np.ndarray:
        return plant.read()[:, [plant.channels.index(channel) for channel in channels]]

    memory, errors = np.zeros((len(GOALS), own.memory_size)), []
    for _ in range(round(10 / own.period)):
        command, memory = step(read(own.readings), GOALS, memory)
        before = read(BASE_POSITION)
        plant.apply(command)
        velocity = rotation.unrotate(read(BASE_QUAT), (read(BASE_POSITION) - before) / own.period)
        errors.append(np.linalg.norm(velocity[:, :2] - GOALS[:, :2], axis=1))
    return np.mean(errors, axis=0)


def mistakes(scratch: Path) -> None:
    def unscaled(right: dict[str, Any]) -> dict[str, Any]:
        terms = right["observation"]
        return {
            "observation": [t | {"scale": 1} if "velocities" in t["term"] else t for t in terms]
        }

    cases = {
        "rl-lab-g1": {
            "history by step": lambda right: {"history_layout": "by step"},
            "no scale on joint velocities": unscaled,
        },
        "playground-berkeley-humanoid": {
            "left and right swapped": lambda right: {
                "joints": np.roll(right["joints"], 6).tolist()
            },
            "an action scale of 1": lambda right: {"action_scale": 1},
            "a quarter of kp": lambda right: {"kp": [a.kp / 4 for a in robot.driven]},
            "a rate of 25 Hz": lambda right: {"rate": 25},
        },
    }
    for name, spoilers in cases.items():
        said: list[str] = []
        project, network = adopted(name, scratch / f"{name}-spoiled", said)
        robot, settings = project.robot, (project.path / "realgap.toml").read_bytes()
        right = tomllib.loads((project.path / "train" / "description.toml").read_text())
        for mistake, spoil in spoilers.items():
            (project.path / "realgap.toml").write_bytes(settings)
            (config := scratch / "wrong.toml").write_text(to_toml(right | spoil(right), mistake))
            project.adopt(network, config)
            print(f"{name}, {mistake}: {said[-2].partition('Hz. ')[2]} {said[-1]}", flush=True)


def improved(scratch: Path, starts: Sequence[str] = ("adopted", "distilled")) -> None:
    rows = [["as adopted", *kept("adopt/before", before).values()]]
    for start in starts:
        rows.append([start, *kept(f"adopt/{start}", partial(after, start)).values()])
    show(["policy", "verdict", "true success", "true error, m/s", "falls", "CPU s"], rows)


def before() -> dict[str, float]:
    import hidden_quadruped as hidden

    if not (folder := WORK / "adopt" / "fitted").exists():
        realgap.init(hidden.DRAWING, folder, **hidden.OPTIONS)
    project = realgap.Project(folder)
    _set(project, identify={"effects": [], "windows": 40})
    _set(project, validate={"trials": TRIALS, "gate_only": True})
    if not project.record("fit"):
        for log in hidden.logs(HIDDEN):
            write_log(log, folder / "logs" / log.name)
        project.identify(folder / "logs")
    (config := folder / "go1.toml").write_text('preset = "playground-go1"\nkd = 0.5')
    started = time.process_time()
    project.adopt(POLICIES / "playground-go1" / "go1_policy.onnx", config, estimate_velocity=True)
    return judged(project, time.process_time() - started)


def after(start: str) -> dict[str, float]:
    shutil.rmtree(folder := WORK / "adopt" / start, ignore_errors=True)
    project = realgap.Project(shutil.copytree(WORK / "adopt" / "fitted", folder))
    _set(project, train={"start": start})
    started = time.process_time()
    project.train(seed=0, steps=STEPS)
    return judged(project, time.process_time() - started)


def judged(project: realgap.Project, seconds: float) -> dict[str, float]:
    import hidden_quadruped as hidden

    rate = project.validate().rate
    true = hidden.trial(HIDDEN, realgap.Policy.load(project.path / "train/policy.json"), EPISODES)
    found = {"verdict": rate, "true": true["successes"] / EPISODES, "error": true["velocity_error"]}
    return found | {"falls": true["falls"], "seconds": round(seconds)}


def _set(project: realgap.Project, **tables: dict[str, Any]) -> None:
    (file := project.path / "realgap.toml").write_text(with_values(file, tables))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        parts = {part.__name__: part for part in (published, mistakes, improved)}
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))
