"""What every exported form of a step must agree on: its drives, and its numbers."""

import numpy as np

from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.core.robot import Robot
from realgap.export.onnx_step import Step
from realgap.export.shrinking import is_int8

TOLERANCE = 1e-4  # of a command's range
PROBED = 128  # steps, which outlast the longest history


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


def responds(policy: Policy) -> bool:
    """Whether any command changes at all with the readings or the picture, at once or later."""
    rng, recorded = np.random.default_rng(0), dict(policy.test_vectors)
    sizes = np.repeat([1e-3, 0.03, 0.3, 1, 10], 2)[
        :, None
    ]  # Saturation may hide the small or large.
    memories = np.zeros((2, len(sizes), policy.interface.memory_size), np.float32)
    for k in range(PROBED):
        given = {n: rows[[k % len(rows)] * len(sizes)] for n, rows in recorded.items()}
        given["goal"] = given["goal"] + sizes * rng.standard_normal(given["goal"].shape)
        sensed = [given[name] for name in ("readings", "image") if name in given]
        commands = []
        for memory in memories:
            readings, *image = (x + sizes * rng.standard_normal(x.shape) for x in sensed)
            command, memory[:] = policy.step(readings, given["goal"], memory, *image)
            commands.append(command)
        if (np.abs(commands[0] - commands[1]) > 0).any():
            return True
    return False


def passes_nan(policy: Policy) -> bool:
    """Whether one NaN or infinite reading can make a command NaN, by a path around the network."""
    size = len(policy.interface.readings)
    readings, *others = (np.repeat(rows[-1:], size, axis=0) for rows in inputs(policy))
    spoiled = (np.where(np.eye(size), x, readings) for x in (np.nan, np.inf, -np.inf))
    with np.errstate(all="ignore"):
        return any(np.isnan(policy.step(each, *others)[0]).any() for each in spoiled)
