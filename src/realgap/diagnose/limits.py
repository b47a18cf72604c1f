"""How far and how fast the joints moved: too much for the model, or too little for a fit."""

from collections.abc import Iterator, Sequence

import numpy as np

from realgap.core.errors import command
from realgap.core.robot import Robot
from realgap.diagnose.balance import Dynamics
from realgap.diagnose.finding import Finding
from realgap.diagnose.motion import Motion

# Lengths are compared with angles through a lever of 0.1 m.
RADIANS = {"rad": 1.0, "m": 10.0}
ABSORBED = 0.2  # rad of zero offset that the fit takes up
STILL = 0.05  # rad


def extremes(motions: Sequence[Motion]) -> tuple[np.ndarray, np.ndarray]:
    """Each joint's lowest and highest position; NaN for one that is never measured."""
    position = np.concatenate([motion.position for motion in motions])
    return np.fmin.reduce(position), np.fmax.reduce(position)


def span(motions: Sequence[Motion]) -> np.ndarray:
    """Each joint's widest motion within one log."""
    return np.fmax.reduce([np.subtract(*extremes([motion])[::-1]) for motion in motions])


def overshoot(robot: Robot, motion: Motion) -> np.ndarray:
    """How far each joint went past its range, in rad; negative if it did not."""
    low, high = extremes([motion])
    ranges = np.array([joint.range for joint in robot.joints])
    beyond = np.nan_to_num(np.maximum(ranges[:, 0] - low, high - ranges[:, 1]), nan=-1.0)
    return beyond.clip(-1) * [RADIANS[joint.unit] for joint in robot.joints]


def check_limits(robot: Robot, motions: Sequence[Motion]) -> Iterator[Finding]:
    beyond = np.array([overshoot(robot, motion) for motion in motions])
    low, high = extremes(motions)
    fastest = np.fmax.reduce(np.abs(np.concatenate([motion.velocity for motion in motions])))
    for j, joint in enumerate(robot.joints):
        name, unit = joint.name, joint.unit
        if beyond[:, j].max() > 0.02:
            message = (
                f"{name} moves between {low[j]:.3g} and {high[j]:.3g} {unit}, but the model stops "
                f"it at {joint.range[0]:.3g} and {joint.range[1]:.3g}; it goes furthest in "
                f"{motions[int(beyond[:, j].argmax())].name}."
            )
            fix = (
                "Check the joint's zero. Else widen its range in the model, or remove the range "
                f"with {command('init', '--continuous', name)}."
            )
            severity = "fault" if beyond[:, j].max() > ABSORBED else "note"
            yield Finding("limit", severity, name, message, fix)
        elif fastest[j] > 1.2 * joint.max_speed:
            message = (
                f"{name} reaches {fastest[j]:.3g} {unit}/s, past the model's {joint.max_speed:.3g}."
            )
            yield Finding("limit", "note", name, message, "Raise the model's speed limit.")


def check_excitation(dynamics: Dynamics, motions: Sequence[Motion]) -> Iterator[Finding]:
    robot, driven = dynamics.robot, {actuator.name for actuator in dynamics.robot.driven}
    spans = span(motions) if motions else np.full(len(robot.joints), np.nan)
    for j, joint in enumerate(robot.joints):
        if np.isnan(spans[j]) and dynamics.looped and joint.name not in driven:
            continue  # the loop moves it
        if np.isnan(spans[j]):
            message = f"No log measures {joint.name} for long enough, so it is not identified."
        elif spans[j] * RADIANS[joint.unit] < STILL:
            message = (
                f"{joint.name} moves by only {spans[j]:.2g} {joint.unit}: too little to identify "
                "it, and its wiring is undecidable."
            )
        else:
            continue
        fix = "Record a run that moves the joint both ways, slowly and quickly."
        yield Finding("unexcited", "note", joint.name, message, fix)
