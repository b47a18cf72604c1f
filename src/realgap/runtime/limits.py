"""The limits of readings and of commands: the user's, or else the model's."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import UNLIMITED, Joint
from realgap.runtime.setup import WHERE, Setup, look_up

MARGIN = {"rad": 0.1, "m": 0.01}  # past a joint's range, since a policy may lean on an end stop
FASTEST = {"rad": 50.0, "m": 5.0}  # a second, where the model gives no limit
OVERSHOOT = 1.25  # of the model's speed or effort, which a motor at its limit reaches by right
HOTTEST = 70.0  # °C


def reading_limits(
    setup: Setup, channels: Sequence[str], overtravel: Mapping[str, float]
) -> dict[str, Sequence[float]]:
    """Of those channels that have any: the user's, or else the model's."""
    model: dict[str, Sequence[float]] = {"*.temperature": (-math.inf, HOTTEST)}
    for joint in setup.joints:
        (low, high), top = joint.range, top_speed(setup, joint)
        margin = MARGIN[joint.unit] + overtravel.get(joint.name, 0)
        model[f"{joint.name}.position"] = (low - margin, high + margin)
        model[f"{joint.name}.velocity"] = (-top, top)
    for actuator in setup.driven:
        most = OVERSHOOT * actuator.max_effort
        model[f"{actuator.name}.effort"] = (-most, most)
    limits = {c: look_up(setup.limits, c, look_up(model, c, None)) for c in channels}
    return {channel: pair for channel, pair in limits.items() if pair}


def top_speed(setup: Setup, joint: Joint) -> float:
    if stated := look_up(setup.limits, f"{joint.name}.velocity", None):
        return max(map(abs, stated))
    if math.isfinite(joint.max_speed):
        return OVERSHOOT * joint.max_speed
    wheels = [a for a in setup.driven if a.name == joint.name and a.mode == "velocity"]
    return max([FASTEST[joint.unit], *(OVERSHOOT * abs(end) for a in wheels for end in a.limits)])


def command_limits(setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest of each command, at the effort that is allowed."""
    rows = []
    for actuator, name in zip(setup.driven, setup.commands, strict=True):
        share = 1.0 if actuator.mode in ("position", "native") else setup.effort or 1.0
        low, high = look_up(setup.limits, name, UNLIMITED)
        low, high = max(low, share * actuator.limits[0]), min(high, share * actuator.limits[1])
        if not -math.inf < low <= high < math.inf:
            raise InputError(f"{name} needs finite limits within the model's. Set them {WHERE}.")
        if actuator.mode in ("torque", "velocity", "rotor") and not low <= 0 <= high:
            raise InputError(f"The limits of {name} must allow 0, or the robot could not stop.")
        rows.append((low, high))
    least, most = np.array(rows).T
    return least, most
