"""Adopt the published policies, and hold their exports to the originals.

    python benchmarks/adopt.py [published] [mistakes]

`published` replays each policy's steps.csv through the exported ONNX and C, and then lets the ONNX
drive the nominal robot. `mistakes` spoils a description, and prints the cause that `adopt` names.
"""

import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from common import DATA

import realgap
from realgap.core import rotation
from realgap.core.log import BASE_POSITION, BASE_QUAT
from realgap.export.compiler import HostStep, host_compiler
from realgap.export.onnx_step import onnx_step
from realgap.importers.policies.description import to_toml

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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ["published", "mistakes"]:
            {"published": published, "mistakes": mistakes}[part](Path(folder))
