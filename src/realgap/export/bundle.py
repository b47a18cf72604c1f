"""The files that go onto the robot, each checked against training before it is written."""

from pathlib import Path

from realgap.core.files import write_atomic, write_json
from realgap.core.policy import FORMAT_VERSION, Policy
from realgap.core.robot import Robot
from realgap.export.c_step import to_c
from realgap.export.matching import drives, verified
from realgap.export.onnx_step import onnx_step, to_onnx


def write_bundle(policy: Policy, robot: Robot, folder: Path) -> float:
    """Write policy.onnx, .json, .c and .h. Returns the largest mismatch of ONNX with training."""
    model, interface = to_onnx(policy), policy.interface
    worst = verified(policy, robot, onnx_step(model), "ONNX")
    write_atomic(folder / "policy.onnx", model)
    for name, text in to_c(policy, robot).items():
        write_atomic(folder / name, text)
    description = {
        "period": interface.period,
        "readings": interface.readings,
        "goals": interface.goals,
        "commands": interface.commands,
        "memory_size": interface.memory_size,
        "drives": drives(robot),
    }
    write_json(folder / "policy.json", description | policy.to_dict(), FORMAT_VERSION)
    return worst
