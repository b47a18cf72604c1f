"""The fitted robot as URDF, SDFormat and USD, with what each of them lacks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import mujoco

from realgap.core.errors import brief
from realgap.core.files import write_atomic, write_json
from realgap.core.parameters import Parameters
from realgap.core.robot import Robot
from realgap.export.formats.sdf import to_sdf
from realgap.export.formats.tree import Tree, tree_of
from realgap.export.formats.urdf import to_urdf
from realgap.export.formats.usd import to_usd
from realgap.export.mjcf import write_robot

FORMAT_VERSION = 1
WRITERS = {"robot.urdf": to_urdf, "robot.sdf": to_sdf, "robot.usda": to_usd}


def write_formats(
    robot: Robot,
    best: Parameters,
    training: Parameters,
    timestep: float | None,
    folder: Path,
    network: bool = False,
) -> None:
    """Write robot.xml, its ranges and the other formats. formats.json says how each went."""
    files: dict[str, dict[str, Any]] = {}
    drives: dict[str, dict[str, Any]] = {}

    @contextmanager
    def attempting(name: str) -> Iterator[None]:
        (folder / name).unlink(missing_ok=True)
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # No robot, however odd, may cost its owner the policy.
            files[name] = {"error": brief(f"{type(error).__name__}: {error}", 300)}

    @cache
    def tree() -> Tree:
        if "error" in files["robot.xml"]:
            raise ValueError("it is made from robot.xml")
        mjcf = (folder / "robot.xml").read_text("utf-8")
        return tree_of(mujoco.MjModel.from_xml_string(mjcf, dict(robot.assets)), robot, best)

    with attempting("robot.xml"):
        files["robot.xml"] = {
            "lacks": write_robot(robot, best, training, timestep, folder, network)
        }
    for name, writer in WRITERS.items():
        with attempting(name):
            document = writer(tree())
            for mesh in document.meshes:
                write_atomic(folder / mesh.file, mesh.obj)
            write_atomic(folder / name, document.text)
            lacks = [f"{what}: {', '.join(own)}" for what, own in document.lacks.items() if own]
            files[name] = {"lacks": lacks, "renamed": document.renamed}
            drives = {joint.name: asdict(joint.drive) for joint in tree().joints if joint.drive}
    for drive in drives.values():
        drive["max_effort"] = None if math.isinf(drive["max_effort"]) else drive["max_effort"]
    write_json(folder / "formats.json", {"files": files, "drives": drives}, FORMAT_VERSION)
