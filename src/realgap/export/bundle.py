"""The files that go onto the robot, each checked against training before it is written."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from realgap.core.drives import drives
from realgap.core.files import write_atomic, write_json
from realgap.core.policy import Policy
from realgap.core.robot import Robot
from realgap.export.c_step import to_c
from realgap.export.matching import verified
from realgap.export.onnx_step import onnx_step, to_onnx


def write_bundle(policy: Policy, robot: Robot, folder: Path, view: Mapping[str, Any] = {}) -> float:
    """Write the policy in each form, and the systemd unit. Returns ONNX's mismatch with training.

    `view` describes the camera of a policy that has one.
    """
    model, interface = to_onnx(policy), policy.interface
    worst = verified(policy, robot, onnx_step(model), "ONNX")
    write_atomic(folder / "policy.onnx", model)
    for name, text in to_c(policy, robot).items():
        write_atomic(folder / name, text)
    unit = files("realgap.export") / "templates" / "realgap.service"
    write_atomic(folder / unit.name, unit.read_text("utf-8"))
    description: dict[str, Any] = {
        "period": interface.period,
        "readings": interface.readings,
        "goals": interface.goals,
        "commands": interface.commands,
        "memory_size": interface.memory_size,
        "home": {joint.name: joint.home for joint in robot.joints},
        "drives": drives(robot),
    }
    if interface.image:
        description["image"] = {**view, "shape": interface.image}
    write_json(folder / "policy.json", description | policy.to_dict(), policy.format_version)
    return worst
