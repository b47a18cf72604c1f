"""How long a video of 10 s takes to write, with its simulation and its encoding.

python benchmarks/video.py
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pybullet_data
from common import show

from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.core.progress import silent
from realgap.demo import EXAMPLES
from realgap.env.environment import World
from realgap.env.settings import TaskSettings
from realgap.importers import open_model
from realgap.play.episodes import Show
from realgap.play.video import write_video
from realgap.tasks.catalog import make_task, robot_defaults

SECONDS = 10
MESHED = Path(pybullet_data.getDataPath())
ROBOTS = {
    "example quadruped": (EXAMPLES / "quadruped.xml", "walk", {}),
    "the same, on rough ground": (EXAMPLES / "quadruped.xml", "walk", {"terrain": "rough"}),
    "Unitree A1": (MESHED / "a1" / "a1.urdf", "walk", {}),
    "Franka Panda": (MESHED / "franka_panda" / "panda.urdf", "reach", {}),
}


def flailing(file: Path, name: str, settings: dict) -> tuple[World, Policy]:
    """A random network, so that the robot moves, in episodes that never end early."""
    robot = open_model(file, **robot_defaults(name))
    task = make_task(robot, TaskSettings(name=name, **settings))
    task = replace(task, seconds=SECONDS, failed=lambda state: state.step < 0)
    world, actions = World.assumed(task), len(task.interface.commands)
    some = op("select", ["observation"], "some", columns=list(range(actions)))
    weight = np.random.default_rng(0).normal(0, 0.5, (actions, actions))
    mixed = op("dense", ["some"], "action", weight=weight, bias=np.zeros(actions))
    return world, Policy(task.interface, (some, mixed))


def main() -> None:
    rows = []
    for name, robot in ROBOTS.items():
        world, policy = flailing(*robot)
        with tempfile.TemporaryDirectory() as folder:
            start, file = time.process_time(), Path(folder, "video.gif")
            write_video(shown := Show(world, policy, 0), 1, file, silent, lambda text: None)
            spent, size = time.process_time() - start, file.stat().st_size / 1e6
        triangles = f"{shown.scenery.model.nmeshface:,}"
        rows.append([name, triangles, spent, SECONDS / spent, size])
    show(["robot", "triangles", "CPU s", "× real time", "MB"], rows)


if __name__ == "__main__":
    main()
