"""One servo of a bus: its registers, and how its counts become the model's units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from realgap.core.lerobot import MotorCalibration
from realgap.core.robot import Actuator

TICK, CENTRE = 2 * math.pi / 4096, 2048  # rad a count of position, and the count that is 0 rad
RPM = 2 * math.pi / 60  # rad/s


class Register(NamedTuple):
    address: int
    size: int = 1

    def of(self, block: bytes, start: int = 0) -> int:
        """Its value in a block that was read from `start`. One of several bytes has a sign."""
        own = block[self.address - start :][: self.size]
        return int.from_bytes(own, "little", signed=self.size > 1)


@dataclass
class Servo:
    """Whole numbers are the servo's own counts."""

    id: int
    actuator: Actuator
    mode: int  # the operating mode that it needs
    goal: Register
    low: int  # of the goal
    high: int
    stored: MotorCalibration  # what its registers hold
    return_delay: float  # s before each answer
    strongest: int  # its own limit on its output
    sustained: int  # the output that it can keep up without tripping its overload protection
    endurance: float = math.inf  # s for which it may give more
    units: Mapping[str, float] = field(default_factory=dict)  # of readings that differ by servo
    step: float = 0.0  # a count of the goal, unless that is a position
    zero: float = CENTRE  # the position that is the model's 0
    tick: float = TICK
    gains: dict[str, int] = field(default_factory=dict)  # the registers p, i and d
    allowed: int = 0  # of its output, in this run
    strained: float = 0.0  # s for which it has been over `sustained`

    @property
    def by_position(self) -> bool:
        return self.actuator.mode == "position" and not self.actuator.passive

    def logged_gains(self) -> dict[str, float]:
        """The registers, and the model's gains, whose scale to the real ones is fitted."""
        own: dict[str, float] = {"kp": self.actuator.kp, "kd": self.actuator.kd}
        own |= {f"servo_{term}": gain for term, gain in self.gains.items()}
        return {f"{self.actuator.name}.{q}": x for q, x in own.items() if self.gains.get("p")}

    def counts(self, command: float) -> int:
        exact = self.zero + command / self.tick if self.by_position else command / self.step
        return min(max(round(exact), self.low), self.high)
