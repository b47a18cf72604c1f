"""The four parts that a drive may take beside its command, and their limits.

Such a drive gives kp (command - position) + kd (velocity_command - velocity) + effort_command.
"""

import math

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import FEEDFORWARD
from realgap.core.plant import Plant
from realgap.core.robot import Actuator
from realgap.runtime.effort import Effort
from realgap.runtime.info import info_of
from realgap.runtime.limits import command_limits, top_speed
from realgap.runtime.setup import WHERE, Setup, look_up

PARTS = (*FEEDFORWARD, "kp", "kd")
VELOCITY, EFFORT, KP, KD = range(4)  # the rows of an array of parts. Its columns are actuators.
# By mode. The others would repeat the command, or mean nothing.
TAKEN = {"position": PARTS, "velocity": ("effort_command", "kd"), "torque": ("kd",)}


def part_names(setup: Setup) -> list[str]:
    """All that a driver of this robot may list among its `commands`, beside `Setup.commands`."""
    return [f"{a.name}.{q}" for q in PARTS for a in setup.driven if q in TAKEN.get(a.mode, ())]


class Impedance:
    """Which parts a plant takes. It is sent the `nominal` ones, or a controller's own."""

    def __init__(self, setup: Setup, plant: Plant) -> None:
        self.setup, self.servo, info = setup, setup.mode("position"), info_of(plant)
        grid = np.array([[f"{a.name}.{part}" for a in setup.driven] for part in PARTS])
        self.taken = np.isin(grid, [name for name in part_names(setup) if name in plant.commands])
        self.names: list[str] = grid[self.taken].tolist()
        self.nominal, self.most = np.zeros((2, *grid.shape))
        self.damping = np.zeros(len(setup.driven))  # the kd of the safe stop
        self.allowed = (setup.effort or 1) * np.array([a.max_effort for a in setup.driven])
        joints = {joint.name: joint for joint in setup.joints}
        for k in np.flatnonzero(self.taken.any(axis=0)):
            actuator, name = setup.driven[k], setup.driven[k].name
            kd = self._kd(actuator) if self.taken[KD, k] else actuator.kd
            kp, usual = actuator.kp * self.servo[k], max(kd, info.damping * self.servo[k])
            largest = info.largest.get(f"{name}.kd", math.inf)
            self.damping[k] = min(look_up(setup.stop_kd, name, usual), largest)
            if kp:  # A motor that the fit found stronger than stated is asked for less.
                self.allowed[k] /= max(look_up(setup.servo_kp, name, kp) / kp, 1)
            speed = (setup.effort or 1) * top_speed(setup, joints[name])
            self.nominal[:, k] = 0, 0, kp, kd
            self.most[:, k] = speed, self.allowed[k], kp, max(kd, self.damping[k])
        self.least = self.most * np.c_[[-1, -1, 0, 0]]
        for name, (row, k) in zip(self.names, np.argwhere(self.taken), strict=True):
            low, high = look_up(setup.limits, name, (self.least[row, k], self.most[row, k]))
            if row in (VELOCITY, EFFORT):
                low, high = max(low, self.least[row, k]), min(high, self.most[row, k])
                low, high = (low, high) if math.isfinite(high - low) else (0, 0)
            needed = max(self.nominal[row, k], self.damping[k] * (row == KD))
            if not -math.inf < low <= 0 <= needed <= high < math.inf:
                raise InputError(
                    f"{name} needs finite limits that allow 0 and {needed:g}. Set them {WHERE}."
                )
            top = info.largest.get(name, math.inf)
            self.least[row, k] = max(low, -top) * (row in (VELOCITY, EFFORT))
            self.most[row, k] = min(high, top)
        sizes = dict(zip(setup.commands, np.abs(command_limits(setup)).max(axis=0), strict=True))
        for name, size in (sizes | dict(zip(grid.flat, self.nominal.flat, strict=True))).items():
            if size > info.largest.get(name, math.inf):
                raise InputError(
                    f"{name} reaches {size:g} in the model, and the drive takes at most "
                    f"{info.largest[name]:g}. Correct the model, or the motor's name {WHERE}."
                )

    def limit(self, parts: np.ndarray, effort: Effort, error: np.ndarray) -> np.ndarray:
        """Where a servo's effort is limited by a window, the three terms share that effort.

        The feed-forward terms come first, and kp is lowered to fit what they leave. `error` is
        the furthest that each servo may be from its target, which is already in the window.
        """
        parts = np.where(self.taken, parts.clip(self.least, self.most), self.nominal)
        if effort.windowed and self.names:
            own = self.servo.copy()
            own[own] = windowed = np.isfinite(effort.window)
            velocity, torque, kp, kd = parts[:, own]
            used = (kd * np.abs(velocity) + np.abs(torque)) / self.allowed[own]
            parts[:KP, own] /= np.maximum(used, 1)
            stiffer = np.fmax(effort.window[windowed] / np.maximum(error[windowed], 1e-9), 1)
            room = (1 - np.minimum(used, 1)) * self.nominal[KP, own] * stiffer
            parts[KP, own] = np.minimum(kp, room)
        return np.where(self.taken, parts, self.nominal)

    def stopping(self) -> np.ndarray:
        """The parts of the safe stop. Only a servo that holds keeps its kp."""
        words, parts = np.array(self.setup.stops()), self.nominal.copy()
        damped = self.setup.mode("torque") | (self.servo & (words == "damp"))
        parts[KD, damped] = self.damping[damped]
        parts[KP, words != "hold"] = parts[KD, words == "off"] = 0
        return np.where(self.taken, parts, self.nominal)

    def _kd(self, actuator: Actuator) -> float:
        if actuator.mode == "torque":
            return 0.0
        if not (kd := actuator.kd or look_up(self.setup.servo_kd, actuator.name, 0)):
            raise InputError(
                f"The model gives {actuator.name} no kd, and a real drive would oscillate without "
                f"one. If the joint's damping stands for it, give that as `servo_kd` {WHERE}."
            )
        return kd
