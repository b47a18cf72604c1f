"""What stands between a controller and a robot: readings are checked, and commands limited."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import BASE_QUAT, IMU_QUAT
from realgap.core.robot import UNLIMITED, Actuator, Joint
from realgap.runtime.setup import WHERE, Setup, look_up, matching

MARGIN = {"rad": 0.1, "m": 0.01}  # past a joint's range, since a policy may lean on an end stop
FASTEST = {"rad": 50.0, "m": 5.0}  # a second, where the model gives no limit
OVERSHOOT = 1.25  # of the model's speed or effort, which a motor at its limit reaches by right
HOTTEST = 70.0  # °C
KINDS = {"position": "position", "velocity": "speed", "effort": "effort"}
KINDS |= {"temperature": "temperature"}


class Fault(Exception):
    """Why a run was stopped.

    `kind` is non-finite, stale, deadline, position, speed, effort, temperature, tilt, limit (of
    any other channel), device, camera, key, signal or exception.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Guard:
    """Raises a `Fault` at the first thing wrong. `needed` are the channels a controller reads."""

    def __init__(self, setup: Setup, channels: Sequence[str], needed: Sequence[str] = ()) -> None:
        self.setup, self.channels = setup, list(channels)
        speeds = [c.replace(".position", ".velocity") for c in channels if c.endswith(".position")]
        for pattern in setup.limits:
            matching(pattern, list(dict.fromkeys([*channels, *speeds, *setup.commands])), "limits")
        limits = reading_limits(setup, channels)
        self.low, self.high = np.array([limits.get(c, UNLIMITED) for c in channels]).T
        self.quat = next((self._columns(q) for q in (IMU_QUAT, BASE_QUAT) if q[0] in channels), [])
        self.max_tilt = setup.max_tilt or (2.0 if setup.mode("rotor").any() else 1.0)
        self.watched = np.array([c in needed or c in limits for c in channels])
        self.watched[self.quat] = True
        self.smooth = np.array([".position" in c or c.startswith("odometry.") for c in channels])
        # Where a speed is measured, the position's change serves only to catch a glitch.
        self.fastest = np.full(len(channels), math.inf)
        for joint in setup.joints:
            if f"{joint.name}.position" in channels:
                column = self.channels.index(f"{joint.name}.position")
                measured = f"{joint.name}.velocity" in channels
                self.fastest[column] = top_speed(setup, joint) * (1 + measured)
                self.watched[column] = True
        self.trusted = np.full(len(channels), np.nan)  # each channel's last sample that passed
        self.sampled, self.slope, self.missed = np.zeros((3, len(channels)))
        self.changed = 0.0  # when a reading last did

        self.least, self.most = command_limits(setup)
        self.servo = setup.mode("position")
        servos = [actuator for actuator in setup.driven if actuator.mode == "position"]
        self.positions = self._columns([f"{actuator.name}.position" for actuator in servos])
        self.reach = np.array([_reach(actuator, setup.effort) for actuator in servos])

    @property
    def complete(self) -> bool:
        """Whether the last read had a sample of all that matters."""
        return not self.missed[self.watched].any()

    def watch(self, raw: np.ndarray, now: float) -> np.ndarray:
        """The readings, with a guess in place of each that is missing, which a NaN stands for."""
        fresh = ~np.isnan(raw)
        self.missed = (self.missed + 1) * ~fresh
        self._refuse(np.isinf(raw) & self.watched, "non-finite", "is infinite")
        stale = (self.missed > self.setup.dropped_reads) & self.watched
        self._refuse(
            stale, "stale", "lacks more samples than `dropped_reads` and `read_time` allow"
        )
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
        return readings

    def check(self, command: np.ndarray) -> np.ndarray:
        command = np.asarray(command, float)
        if command.shape != self.least.shape:
            raise ValueError(f"The controller gave shape {command.shape}, not {self.least.shape}")
        if not np.isfinite(command).all():
            name = self.setup.commands[int(np.isfinite(command).argmin())]
            raise Fault("non-finite", f"The controller's {name} is not finite.")
        return command

    def limit(self, command: np.ndarray) -> np.ndarray:
        """Inside the limits. At reduced effort, a servo's target stays near its position."""
        command, at = command.copy(), self.trusted[self.positions]
        command[self.servo] = np.clip(command[self.servo], at - self.reach, at + self.reach)
        return np.clip(command, self.least, self.most)

    def idle(self) -> np.ndarray:
        """The commands that change nothing: servos stay where they are, and others give zero."""
        idle = np.zeros(len(self.least))
        idle[self.servo] = self.trusted[self.positions]
        return np.clip(idle, self.least, self.most)

    def _check_tilt(self, quat: np.ndarray) -> None:
        if not len(quat) or np.isnan(quat).any():
            return
        w, x, y, z = quat
        if not 0.8 < math.hypot(w, x, y, z) < 1.2:
            raise Fault("tilt", f"The orientation {quat.round(3)} is no unit quaternion.")
        if (tilt := 2 * math.atan2(math.hypot(x, y), math.hypot(w, z))) > self.max_tilt:
            raise Fault("tilt", f"The robot leans by {tilt:.3g} rad, past {self.max_tilt:g}.")

    def _refuse(self, wrong: np.ndarray, kind: str, what: str) -> None:
        if wrong.any():
            raise Fault(kind, f"{self.channels[int(wrong.argmax())]} {what}.")

    def _columns(self, names: Sequence[str]) -> list[int]:
        if lacking := [name for name in names if name not in self.channels]:
            raise InputError(f"The driver must read {lacking[0]}, for the guard and the safe stop.")
        return [self.channels.index(name) for name in names]


def reading_limits(setup: Setup, channels: Sequence[str]) -> dict[str, Sequence[float]]:
    """Of those channels that have any: the user's, or else the model's."""
    model: dict[str, Sequence[float]] = {"*.temperature": (-math.inf, HOTTEST)}
    for joint in setup.joints:
        (low, high), margin, top = joint.range, MARGIN[joint.unit], top_speed(setup, joint)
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


def _reach(servo: Actuator, effort: float) -> float:
    """How far a target may be from the position. The model's gain turns that into effort."""
    if effort in (0, 1):
        return math.inf
    saturating = servo.max_effort / servo.kp if servo.kp else math.inf
    return effort * min(saturating, (servo.limits[1] - servo.limits[0]) / 2)
