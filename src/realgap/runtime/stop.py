"""The commands of a safe stop."""

from collections.abc import Sequence

import numpy as np

from realgap.runtime.positions import PositionFilter, columns_of, taken
from realgap.runtime.setup import Setup, look_up


class SafeStop:
    """Finite commands, whatever the readings are. They have yet to be limited.

    A missing or impossible reading gives no torque, and moves no target.
    """

    def __init__(self, setup: Setup, channels: Sequence[str], commands: Sequence[str] = ()) -> None:
        names = [actuator.name for actuator in setup.driven]
        words = np.array(setup.stops())
        self.period, self.holds, self.all_off = setup.period, words == "hold", all(words == "off")
        self.servo, self.native = setup.mode("position"), setup.mode("native")
        active = setup.mode("torque") & (words != "off")
        self.kp = np.array([look_up(setup.stop_kp, n, 0.0) for n in names]) * (active & self.holds)
        self.kd = np.array([look_up(setup.stop_kd, n, 0.0) for n in names]) * active
        self.kd *= [f"{name}.kd" not in commands for name in names]  # Such a drive damps by itself.
        joints = {joint.name: k for k, joint in enumerate(setup.joints)}
        self.joints = np.array([joints.get(name, -1) for name in names])
        self.velocities = columns_of(channels, names, "velocity")
        self.begun = False

    def begin(self, positions: PositionFilter, last_command: np.ndarray) -> None:
        self.positions, self.last_command, self.begun = positions, last_command, True
        self.anchor = self.position = taken(positions.position, self.joints)
        self.fastest = taken(positions.fastest, self.joints)
        self.age, self.measured = np.zeros((2, len(last_command)))

    def blind(self, positions: PositionFilter, last_command: np.ndarray) -> np.ndarray:
        """The stop as far as it can be made with no further readings."""
        place = last_command if self.begun else taken(positions.estimate, self.joints)
        return np.where(self.servo, place, np.where(self.native & self.holds, last_command, 0))

    def command(self, raw: np.ndarray) -> np.ndarray:
        """`positions` must have been given these readings."""
        position = taken(self.positions.position, self.joints)
        believed = ~np.isnan(taken(self.positions.newest, self.joints))
        self.age += self.period
        slope = (position - self.position) / self.age
        self.position, self.age[believed] = position, 0
        # Braking on a false speed would drive the joint, so the positions must bear it out, or
        # without them the reading before.
        measured = taken(raw, self.velocities)
        bound, self.measured = np.where(believed, 2 * slope, self.measured), measured
        velocity = np.clip(measured, np.minimum(bound, 0), np.maximum(bound, 0))
        velocity = np.where(believed & np.isnan(measured), slope, velocity)
        velocity = np.where(np.abs(velocity) <= self.fastest, velocity, 0)
        torque = self.kp * np.where(believed, self.anchor - position, 0) - self.kd * velocity
        command = np.where(self.servo, np.where(self.holds, self.anchor, position), torque)
        return np.where(self.native & self.holds, self.last_command, command)
