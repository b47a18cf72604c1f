"""A robot as frozen data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from realgap.core.errors import InputError

# What a command means: a torque or force, a position or velocity target, a rotor's
# throttle from 0 to 1, or whatever the model's own actuator (on a tendon, say) takes.
Mode = Literal["torque", "position", "velocity", "rotor", "native"]
UNLIMITED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Joint:
    """A hinge or slide that can be measured. Not a mimic joint, nor a part of a soft body."""

    name: str
    unit: Literal["rad", "m"]
    home: float = 0.0
    range: tuple[float, float] = UNLIMITED
    max_speed: float = math.inf  # unit/s
    soft_range: tuple[float, float] = UNLIMITED  # a controller's limits, inside the stops


@dataclass(frozen=True)
class Actuator:
    """What one `NAME.command` channel drives. One on a joint has that joint's name."""

    name: str
    mode: Mode
    limits: tuple[float, float]  # of a policy's command, in the mode's unit
    max_effort: float = math.inf  # N m or N; a rotor's thrust at full throttle
    kp: float = 0.0
    kd: float = 0.0
    passive: bool = False  # a policy may not drive it; a log may
    accepts: tuple[float, float] = UNLIMITED  # the model itself clips a command to this range


@dataclass(frozen=True, eq=False)
class Robot:
    """A model, with the order, limits and channels that every stage agrees on.

    `mjcf` compiles given `assets`, with no other file. Its actuators are `actuators`, in order.
    One on a joint has gear 1, no control range and the force `kp * (command - position) -
    kd * velocity`, `kd * (command - velocity)` or `command`, by mode. A rotor acts along the z
    axis of its site, with a force of `max_effort * command`. A force range is written only where
    `max_effort` cannot say it: if it is one-sided, or includes gravity compensation.
    """

    mjcf: str
    joints: tuple[Joint, ...]
    actuators: tuple[Actuator, ...]
    floating: bool = False  # if so, the free joint comes first and there is a site "imu"
    period: float = 0.02  # s between a policy's commands
    assets: Mapping[str, bytes] = field(default_factory=dict)
    surroundings: tuple[str, ...] = ()  # the file's solid geoms that are not the robot's
    ground: float = 0.0  # m, the height of the file's floor under a floating robot
    soft: tuple[str, ...] = ()  # the file's cloths, cables and other soft bodies

    @property
    def driven(self) -> tuple[Actuator, ...]:
        """The actuators that a policy commands."""
        return tuple(actuator for actuator in self.actuators if not actuator.passive)

    @property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest position of each joint."""
        low, high = np.reshape([joint.range for joint in self.joints], (-1, 2)).T
        return low, high

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest command of each driven actuator, which must be finite."""
        for actuator in self.driven:
            if not np.isfinite(actuator.limits).all():
                raise InputError(
                    f"Nothing limits the command of {actuator.name}. "
                    "Set `max_effort` under [robot] in realgap.toml, or give the joint a range."
                )
        low, high = np.reshape([actuator.limits for actuator in self.driven], (-1, 2)).T
        return low, high
