"""What each command of a policy means, as policy.json states it under `drives`."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from realgap.core.robot import Actuator, Joint


class Actuated(Protocol):
    """A `Robot`, or the runtime's `Setup`."""

    @property
    def joints(self) -> Sequence[Joint]: ...

    @property
    def driven(self) -> Sequence[Actuator]: ...


def drives(robot: Actuated) -> dict[str, dict[str, Any]]:
    """By command: what it means, and how the drive must be set."""
    units = {joint.name: joint.unit for joint in robot.joints}
    return {f"{a.name}.command": _drive(a, units.get(a.name, "")) for a in robot.driven}


def _drive(actuator: Actuator, unit: str) -> dict[str, Any]:
    units = {"torque": "N m" if unit == "rad" else "N", "position": unit, "velocity": f"{unit}/s"}
    return {
        "mode": actuator.mode,
        "unit": units.get(actuator.mode, "1"),
        "limits": list(actuator.limits),
        "kp": actuator.kp,
        "kd": actuator.kd,
        "max_effort": actuator.max_effort if math.isfinite(actuator.max_effort) else None,
    }
