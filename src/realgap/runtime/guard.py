"""What stands between a controller and a robot: readings are checked, and commands limited."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import BASE_QUAT, IMU_QUAT
from realgap.core.plant import Plant
from realgap.core.robot import UNLIMITED
from realgap.runtime.effort import Effort
from realgap.runtime.impedance import Impedance
from realgap.runtime.info import info_of
from realgap.runtime.limits import command_limits, reading_limits
from realgap.runtime.positions import PositionFilter
from realgap.runtime.setup import Setup, matching

KINDS = {"position": "position", "velocity": "speed", "effort": "effort"}
KINDS |= {"temperature": "temperature"}


class Fault(Exception):
    """Why a run was stopped.

    `kind` is non-finite, stale, deadline, position, speed, effort, temperature, tilt, limit (of
    any other channel), device, camera, track, key, signal or exception.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Guard:
    """Raises a `Fault` at the first thing wrong. `needed` are the channels a controller reads."""

    def __init__(self, setup: Setup, plant: Plant, needed: Sequence[str] = ()) -> None:
        self.setup, self.channels = setup, (channels := list(plant.channels))
        speeds = [c.replace(".position", ".velocity") for c in channels if c.endswith(".position")]
        self.impedance = Impedance(setup, plant)
        known = list(dict.fromkeys([*channels, *speeds, *setup.commands, *self.impedance.names]))
        for pattern in setup.limits:
            matching(pattern, known, "limits")
        self.overtravel = info_of(plant).overtravel
        limits = reading_limits(setup, channels, self.overtravel)
        self.low, self.high = np.array([limits.get(c, UNLIMITED) for c in channels]).T
        self.quat = next((self._columns(q) for q in (IMU_QUAT, BASE_QUAT) if q[0] in channels), [])
        self.up = setup.imu_up if IMU_QUAT[0] in channels else (0, 0, 1)
        self.max_tilt = setup.max_tilt or (2.0 if setup.mode("rotor").any() else 1.0)
        self.watched = np.array([c in needed or c in limits for c in channels])
        self.watched[self.quat] = True
        self.smooth = np.array([".position" in c or c.startswith("odometry.") for c in channels])
        self.positions = positions = PositionFilter(setup, channels)
        self.read = positions.columns >= 0  # the joints whose position is
        self.columns = positions.columns[self.read]
        self.watched[self.columns] = True
        # Where a speed is measured, the position's change serves only to catch a glitch.
        measured = np.isin([f"{name}.velocity" for name in positions.names], channels)
        self.fastest = np.full(len(channels), math.inf)
        self.fastest[self.columns] = (positions.top_speed * (1 + measured))[self.read]
        # A kink that not even an impact explains.
        self.glitch = np.maximum(positions.top_speed * setup.period / 2, 2.5 * positions.margin)
        self.trusted = np.full(len(channels), np.nan)  # each channel's last sample that passed
        self.sampled, self.slope, self.missed = np.zeros((3, len(channels)))
        self.changed = 0.0  # when a reading last did

        self.least, self.most = command_limits(setup)
        self.servo, self.effort = setup.mode("position"), Effort(setup, plant)
        self._columns([f"{servo.name}.position" for servo in self.effort.servos])

    @property
    def complete(self) -> bool:
        """Whether the last read had a sample of all that matters."""
        return not self.missed[self.watched].any()

    def settled(self, raw: np.ndarray, now: float, patient: bool) -> bool:
        """Whether enough readings agree for the robot to start. `watch` then takes the last."""
        if not (unsettled := self.positions.unsettled()).any():
            self.positions.start(now)
            self.trusted[self.columns] = self.positions.estimate[self.read]
            self.sampled[:] = self.changed = now
            return True
        self._count_missing(raw)
        if not patient:
            name = self.positions.names[int(unsettled.argmax())]
            raise Fault("position", f"No three readings of {name}.position in a row agree.")
        return False

    def watch(self, raw: np.ndarray, now: float) -> np.ndarray:
        """The readings, with a guess in place of each that is missing (NaN) or a glitch."""
        fresh = self._count_missing(raw)
        if (outside := (raw < self.low) | (raw > self.high)).any():
            k = int(outside.argmax())
            kind = KINDS.get(self.channels[k].rpartition(".")[2], "limit")
            limits = f"{self.low[k]:.4g} to {self.high[k]:.4g}"
            raise Fault(kind, f"{self.channels[k]} is {raw[k]:.4g}, outside {limits}.")
        raw = np.where(np.isinf(raw), np.nan, raw)
        age = np.maximum(now - self.sampled, self.setup.period)
        slope = (raw - self.trusted) / age
        self._refuse(np.abs(slope) > self.fastest, "speed", "changes faster than its speed limit")
        if (fresh & (raw != self.trusted)).any():
            self.changed = now
        if now - self.changed > (self.setup.frozen_time or math.inf):
            raise Fault("stale", f"No reading has changed for {now - self.changed:.3g} s.")
        # A controller that differences positions would take a repeated one for a sudden halt.
        readings = np.where(fresh, raw, self.trusted + self.slope * age)
        self._check_tilt(readings[self.quat])
        self.slope = np.where(fresh & self.smooth, np.where(np.isnan(slope), 0, slope), self.slope)
        self.trusted = np.where(fresh, raw, self.trusted)
        self.sampled[fresh] = now
        if (false := np.abs(self.positions.newest - self.positions.estimate) > self.glitch).any():
            columns = self.positions.columns[false]
            readings[columns] = self.trusted[columns] = self.positions.estimate[false]
            self.slope[columns] = 0
        return readings

    def check(self, command: np.ndarray, parts: Sequence[str] = ()) -> np.ndarray:
        """`parts` are the names of any values that follow the commands."""
        command, shape = np.asarray(command, float), (len(self.least) + len(parts),)
        if command.shape != shape:
            raise ValueError(f"The controller gave shape {command.shape}, not {shape}")
        if not np.isfinite(command).all():
            name = (*self.setup.commands, *parts)[int(np.isfinite(command).argmin())]
            raise Fault("non-finite", f"The controller's {name} is not finite.")
        return command

    def limit(self, command: np.ndarray) -> np.ndarray:
        """The limiter that every command passes.

        At reduced effort a servo's target stays in the window about its estimated position, and
        also in that about its newest reading, unless that is so far off that it would force a
        push. At any effort, it passes its joint's stops only as far as its full effort needs.
        """
        effort, command = self.effort, command.copy()
        window, joints = effort.window, effort.joints
        if effort.overshoots:
            at, speed = self.positions.position[joints], self.positions.slope[joints]
            reach = effort.saturating + effort.lead * np.abs(speed)  # Damping takes kd × speed.
            low, high = (
                np.minimum(effort.stops[0], at - reach),
                np.maximum(effort.stops[1], at + reach),
            )
            command[self.servo] = command[self.servo].clip(low, high)
        if effort.windowed:
            newest, estimate = self.positions.newest[joints], self.positions.estimate[joints]
            near = self.positions.margin[joints].clip(window, 2 * window)
            newest = np.where(np.abs(newest - estimate) <= near, newest, estimate)
            low, high = np.maximum(newest, estimate) - window, np.minimum(newest, estimate) + window
            command[self.servo] = command[self.servo].clip(low, high)
        return command.clip(self.least, self.most)

    def limit_parts(self, parts: np.ndarray, command: np.ndarray) -> np.ndarray:
        """The limiter's second half: the gains and feed-forward terms beside a limited command."""
        places = np.array([self.positions.newest, self.positions.estimate])[:, self.effort.joints]
        error = np.fmax(*np.abs(command[self.servo] - places))
        return self.impedance.limit(parts, self.effort, error)

    def idle(self) -> np.ndarray:
        """The commands that change nothing: servos stay where they are, and others give zero."""
        idle = np.zeros(len(self.least))
        idle[self.servo] = self.positions.estimate[self.effort.joints]
        return np.clip(idle, self.least, self.most)

    def _count_missing(self, raw: np.ndarray) -> np.ndarray:
        fresh = ~np.isnan(raw)
        self.missed = (self.missed + 1) * ~fresh
        self._refuse(np.isinf(raw) & self.watched, "non-finite", "is infinite")
        stale = (self.missed > self.setup.dropped_reads) & self.watched
        self._refuse(
            stale, "stale", "lacks more samples than `dropped_reads` and `read_time` allow"
        )
        return fresh

    def _check_tilt(self, quat: np.ndarray) -> None:
        if not len(quat) or np.isnan(quat).any():
            return
        if not 0.8 < (length := math.hypot(*quat)) < 1.2:
            raise Fault("tilt", f"The orientation {quat.round(3)} is no unit quaternion.")
        w, x, y, z = quat / length
        vertical = 2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)
        if (tilt := math.acos(np.clip(np.dot(vertical, self.up), -1, 1))) > self.max_tilt:
            raise Fault("tilt", f"The robot leans by {tilt:.3g} rad, past {self.max_tilt:g}.")

    def _refuse(self, wrong: np.ndarray, kind: str, what: str) -> None:
        if wrong.any():
            raise Fault(kind, f"{self.channels[int(wrong.argmax())]} {what}.")

    def _columns(self, names: Sequence[str]) -> list[int]:
        if lacking := [name for name in names if name not in self.channels]:
            raise InputError(f"The driver must read {lacking[0]}, for the guard and the safe stop.")
        return [self.channels.index(name) for name in names]
