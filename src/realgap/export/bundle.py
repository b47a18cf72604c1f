"""The files that go onto the robot, each checked against training before it is written."""

from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import write_atomic, write_json
from realgap.core.policy import FORMAT_VERSION, Policy
from realgap.core.robot import Actuator, Robot
from realgap.export.onnx_step import Step, onnx_step, to_onnx

TOLERANCE = 1e-4  # of a command's range


def write_bundle(policy: Policy, robot: Robot, folder: Path) -> float:
    """Write policy.onnx and policy.json. Returns the largest mismatch with training."""
    model, interface = to_onnx(policy), policy.interface
    ranges = np.array([np.ptp(actuator.limits) for actuator in robot.driven])
    worst = mismatch(policy, onnx_step(model), np.minimum(ranges, 10))
    if not worst <= TOLERANCE:
        raise InputError(
            f"The ONNX step differs from training by {worst:.2g} of a command's range, so nothing "
            "was exported. If train/policy.json was edited, restore it; otherwise report this."
        )
    write_atomic(folder / "policy.onnx", model)
    description = {
        "period": interface.period,
        "readings": interface.readings,
        "goals": interface.goals,
        "commands": interface.commands,
        "memory_size": interface.memory_size,
        "drives": {
            f"{actuator.name}.command": _drive(robot, actuator) for actuator in robot.driven
        },
    }
    write_json(folder / "policy.json", description | policy.to_dict(), FORMAT_VERSION)
    return worst


def mismatch(policy: Policy, step: Step, ranges: np.ndarray) -> float:
    """The worst error of `step`, as a share of `ranges`.

    It is run through the episode that the learner recorded, then from a reset, on readings wild
    enough to saturate, against the policy's own NumPy step.
    """
    vectors = policy.test_vectors
    # Each step starts from training's memory. With the readings fixed, rounding fed back through
    # the last action would grow, there being no robot to correct it.
    answer, kept = step(vectors["readings"], vectors["goal"], vectors["memory"])
    errors = [
        np.abs(answer - vectors["command"]) / ranges,
        np.abs(kept[:-1] - vectors["memory"][1:]),
    ]
    rng, memory = np.random.default_rng(0), np.zeros((16, policy.interface.memory_size), np.float32)
    for _ in range(8):
        readings = rng.normal(0, 1, (16, vectors["readings"].shape[1]))
        goal = rng.normal(0, 1, (16, len(policy.interface.goals)))
        answer, _ = step(readings, goal, memory)
        command, memory = policy.step(readings, goal, memory)
        errors.append(np.abs(answer - command) / ranges)
    return float(np.max([error.max() for error in errors]))


def _drive(robot: Robot, actuator: Actuator) -> dict[str, Any]:
    unit = next((joint.unit for joint in robot.joints if joint.name == actuator.name), "")
    units = {"torque": "N m" if unit == "rad" else "N", "position": unit, "velocity": f"{unit}/s"}
    return {
        "mode": actuator.mode,
        "unit": units.get(actuator.mode, "1"),
        "limits": actuator.limits,
        "kp": actuator.kp,
        "kd": actuator.kd,
        "max_effort": actuator.max_effort if np.isfinite(actuator.max_effort) else None,
    }
