"""The commands of a safe stop."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.runtime.guard import command_limits, top_speed
from realgap.runtime.setup import Setup, look_up


class SafeStop:
    """Finite commands inside the limits, whatever the readings are.

    A missing or impossible reading gives no torque, and moves no target.
    """

    def __init__(self, setup: Setup, channels: Sequence[str]) -> None:
        names = [actuator.name for actuator in setup.driven]
        words = np.array(setup.stops())
        self.period, self.holds, self.all_off = setup.period, words == "hold", all(words == "off")
        self.least, self.most = command_limits(setup)
        self.servo, self.native = setup.mode("position"), setup.mode("native")
        active = setup.mode("torque") & (words != "off")
        self.kp = np.array([look_up(setup.stop_kp, n, 0.0) for n in names]) * (active & self.holds)
        self.kd = np.array([look_up(setup.stop_kd, n, 0.0) for n in names]) * active
        speeds = {joint.name: top_speed(setup, joint) for joint in setup.joints}
        self.fastest = np.array([2 * speeds.get(name, math.inf) for name in names])
        known = {channel: column for column, channel in enumerate(channels)}
        self.columns = [
            [known.get(f"{n}.{q}", -1) for n in names] for q in ("position", "velocity")
        ]

    def begin(self, trusted: np.ndarray, last_command: np.ndarray) -> None:
        """`trusted` are the last readings before the fault, which may itself be a false one."""
        self.anchor = self.position = self._joints(trusted)[0]
        self.last_command, self.age = last_command, np.zeros(len(last_command))

    def command(self, raw: np.ndarray) -> np.ndarray:
        position, velocity = self._joints(raw)
        self.age += self.period
        slope = (position - self.position) / self.age
        believed = np.abs(slope) <= self.fastest
        # The allowance must not grow until it admits a reading that is stuck at a false value.
        believed &= np.abs(position - self.position) <= self.fastest * self.period
        self.position = np.where(believed, position, self.position)
        self.age[believed] = 0
        # Braking on a false speed would drive the joint, so the positions must bear it out.
        borne_out = np.clip(velocity, np.minimum(2 * slope, 0), np.maximum(2 * slope, 0))
        velocity = np.where(believed, np.where(np.isnan(velocity), slope, borne_out), velocity)
        velocity = np.where(np.abs(velocity) <= self.fastest, velocity, 0)
        torque = self.kp * np.where(believed, self.anchor - position, 0) - self.kd * velocity
        target = np.where(self.holds, self.anchor, self.position)
        command = np.where(self.servo, target, torque)
        command = np.where(self.native & self.holds, self.last_command, command)
        return np.clip(command, self.least, self.most)

    def _joints(self, readings: np.ndarray) -> np.ndarray:
        """Positions and velocities, one column an actuator, with NaN where there is none."""
        usable = np.where(np.abs(readings) < 1e12, readings, np.nan)
        return np.append(usable, np.nan)[self.columns]
