"""What every exported form of a step must agree on: its drives, and its numbers."""

from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.core.robot import Actuator, Robot
from realgap.export.onnx_step import Step
from realgap.export.shrinking import is_int8

TOLERANCE = 1e-4  # of a command's range


def inputs(policy: Policy) -> list[np.ndarray]:
    """The recorded episode's arguments to `step`."""
    return [policy.test_vectors[name] for name in policy.interface.inputs]


def tolerance(policy: Policy) -> float:
    """In C, an int8 layer rounds its inputs to about 19 bits, where a float has 24.

    A softmax of an image magnifies the rounding of long sums about as much.
    """
    return TOLERANCE * (10 if is_int8(policy) or policy.interface.image else 1)


def ranges(robot: Robot) -> np.ndarray:
    return np.minimum([np.ptp(actuator.limits) for actuator in robot.driven], 10)


def verified(policy: Policy, robot: Robot, step: Step, form: str) -> float:
    """The mismatch of `step`, which is refused if that is too large."""
    worst = mismatch(policy, step, ranges(robot))
    if not worst <= tolerance(policy):
        raise InputError(
            f"The {form} step differs from training by {worst:.2g} of a command's range, so "
            "nothing was exported. If policy.json was edited, restore it; otherwise report this."
        )
    return worst


def mismatch(policy: Policy, step: Step, ranges: np.ndarray) -> float:
    """The worst error of `step`, as a share of `ranges`.

    It is run through the episode that the learner recorded, then from a reset, on readings wild
    enough to saturate, against the policy's own NumPy step.
    """
    vectors = policy.test_vectors
    # Each step starts from training's memory. With the readings fixed, rounding fed back through
    # the last action would grow, there being no robot to correct it.
    answer, kept = step(*inputs(policy))
    errors = [
        np.abs(answer - vectors["command"]) / ranges,
        np.abs(kept[:-1] - vectors["memory"][1:]),
    ]
    rng, memory = np.random.default_rng(0), np.zeros((16, policy.interface.memory_size), np.float32)
    images = [rows[np.arange(16) % len(rows)] for rows in inputs(policy)[3:]]
    for _ in range(8):
        readings = rng.normal(0, 1, (16, vectors["readings"].shape[1]))
        goal = rng.normal(0, 1, (16, len(policy.interface.goals)))
        answer, _ = step(readings, goal, memory, *images)
        command, memory = policy.step(readings, goal, memory, *images)
        errors.append(np.abs(answer - command) / ranges)
    return float(np.max([error.max() for error in errors]))


def passes_nan(policy: Policy) -> bool:
    """Whether one NaN or infinite reading can make a command NaN, by a path around the network."""
    size = len(policy.interface.readings)
    readings, *others = (np.repeat(rows[-1:], size, axis=0) for rows in inputs(policy))
    spoiled = (np.where(np.eye(size), x, readings) for x in (np.nan, np.inf, -np.inf))
    with np.errstate(all="ignore"):
        return any(np.isnan(policy.step(each, *others)[0]).any() for each in spoiled)


def drives(robot: Robot) -> dict[str, dict[str, Any]]:
    """By command: what it means, and how the drive must be set."""
    return {f"{actuator.name}.command": _drive(robot, actuator) for actuator in robot.driven}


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
