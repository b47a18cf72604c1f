"""All that the runtime knows about a robot, as plain data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.files import intact, read_json, write_json
from realgap.core.lerobot import MotorCalibration, motor_calibration
from realgap.core.robot import Actuator, Joint
from realgap.runtime.gravity import Body

FORMAT_VERSION = 4
# The fields that each format added. The oldest format that holds what is used is the one written.
ADDED = {
    2: "camera camera_field camera_timeout view ready grip",
    3: "calibration servo_gains servo_kp holding_torque motors servo_max_effort bodies stance"
    " imu_up",
    4: "pause servo_kd stream_rate motor_models motor_ranges controllers topics",
}
# What is stored of each joint and actuator. The rest concerns only the simulator.
STORED = {
    "joints": ("name", "unit", "home", "range", "max_speed"),
    "actuators": ("name", "mode", "limits", "max_effort", "kp", "kd", "passive"),
}
STOPS = ("hold", "damp", "off")
WHERE = "under [deploy] in realgap.toml"


@dataclass(frozen=True, eq=False)
class Setup:
    """The robot, the settings of `runtime.settings`, and what the task and the fit add.

    A table's keys may be patterns.
    """

    period: float
    joints: tuple[Joint, ...]
    actuators: tuple[Actuator, ...]
    driver: str = ""
    stop: Mapping[str, str] = field(default_factory=dict)
    stop_time: float = 1.0
    stop_kp: Mapping[str, float] = field(default_factory=dict)
    stop_kd: Mapping[str, float] = field(default_factory=dict)
    effort: float = 1.0  # At 0 the motors stay off.
    ramp: float = 0.5
    approach_speed: float = 0.5
    read_time: float | None = None
    dropped_reads: int = 1
    frozen_time: float | None = None
    max_late: float = 0.05
    timeout: float | None = None
    max_tilt: float | None = None
    limits: Mapping[str, Sequence[float]] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)
    zeros: Mapping[str, float] = field(default_factory=dict)
    baud: int = 1_000_000
    ids: Mapping[str, int] = field(default_factory=dict)
    torque_constant: Mapping[str, float] = field(default_factory=dict)
    camera: str = ""
    camera_field: float | None = None
    camera_timeout: float = 0.25
    view: Mapping[str, Any] = field(default_factory=dict)  # the camera that the task simulates
    ready: Mapping[str, float] = field(default_factory=dict)  # joints that start away from home
    grip: Mapping[str, float] = field(default_factory=dict)  # a gripper's first commands
    calibration: str = "none"
    servo_gains: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    servo_kp: Mapping[str, float] = field(default_factory=dict)
    holding_torque: Mapping[str, float] = field(default_factory=dict)
    motors: Mapping[str, MotorCalibration] = field(default_factory=dict)  # a calibration's file
    servo_max_effort: Mapping[str, float] = field(default_factory=dict)  # as fitted
    bodies: tuple[Body, ...] = ()
    stance: Mapping[str, float] = field(default_factory=dict)  # N m that servos need to stand
    imu_up: tuple[float, ...] = (0.0, 0.0, 1.0)  # the base's z axis, in the IMU's frame
    pause: float = 0.0
    servo_kd: Mapping[str, float] = field(default_factory=dict)
    stream_rate: float = 500.0
    motor_models: Mapping[str, str] = field(default_factory=dict)
    motor_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    controllers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    topics: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        times: tuple[str, ...] = (
            "period",
            "stop_time",
            "ramp",
            "approach_speed",
            "dropped_reads",
            "max_late",
        )
        times += ("pause", "stream_rate")
        for name in (*times, "read_time", "frozen_time", "timeout", "max_tilt", "camera_timeout"):
            if not 0 <= (getattr(self, name) or 0) < math.inf:
                raise InputError(f"`{name}` cannot be {getattr(self, name)}. Give 0 or more.")
        by_joint = ("stop_kp", "stop_kd", "torque_constant", "zeros", "servo_kp", "holding_torque")
        for table in (*by_joint, "servo_kd", "scales", "servo_max_effort", "stance"):
            for key, value in getattr(self, table).items():
                if not math.isfinite(value) or (value < 0 and table not in ("scales", "zeros")):
                    raise InputError(f"`{table}` of {key} cannot be {value}.")
        if not 0 <= (self.camera_field or 0) < 180:
            raise InputError(f"`camera_field` cannot be {self.camera_field}. Give under 180°.")
        if not 0 <= self.effort <= 1:
            raise InputError(f"The effort cannot be {self.effort}. Give a share from 0 to 1.")
        if not 0 < self.period < self.patience:
            raise InputError(f"`timeout` must be longer than the period of {self.period:g} s.")
        if not self.driven:
            raise InputError("No joint is driven. Check `passive` and `control` in realgap.toml.")
        for table in (
            *by_joint,
            "stop",
            "ids",
            "servo_gains",
            "servo_kd",
            "motor_models",
            "motor_ranges",
        ):
            for pattern in getattr(self, table):
                matching(pattern, [actuator.name for actuator in self.actuators], table)
        for word in self.stop.values():
            if word not in STOPS:
                raise unknown("safe stop", word, STOPS)
        for pattern, (low, high) in self.limits.items():
            if not low < high:
                raise InputError(f"The limits of {pattern} {WHERE} must be [lowest, highest].")

    @property
    def driven(self) -> tuple[Actuator, ...]:
        return tuple(actuator for actuator in self.actuators if not actuator.passive)

    @property
    def commands(self) -> tuple[str, ...]:
        return tuple(f"{actuator.name}.command" for actuator in self.driven)

    @property
    def patience(self) -> float:
        """s without a command, after which the device should stop by itself."""
        return self.timeout or max(0.1, 2 * self.period + self.max_late)

    @property
    def read_wait(self) -> float:
        return self.read_time or self.period / 2

    def mode(self, *modes: str) -> np.ndarray:
        """Which driven actuators have one of these modes."""
        return np.array([actuator.mode in modes for actuator in self.driven])

    def stops(self) -> list[str]:
        return [self.stop_of(actuator) for actuator in self.driven]

    def stop_of(self, actuator: Actuator) -> str:
        """Only a servo has a default: for the others, each choice can break some robot."""
        servo = actuator.mode in ("position", "velocity")
        word = look_up(self.stop, actuator.name, "hold" if servo else "")
        if not word or (actuator.mode == "rotor" and word != "off"):
            choices = '"off"' if actuator.mode == "rotor" else '"hold", "damp" or "off"'
            raise InputError(
                f"Declare the safe stop of {actuator.name}, since cutting its motor may drop the "
                f"robot. Set `stop` {WHERE}, or give --stop, as {choices}."
            )
        return word

    def save(self, path: Path) -> None:
        content, version = _spelled(asdict(self)), FORMAT_VERSION
        for part, keys in STORED.items():
            content[part] = [{key: one[key] for key in keys} for one in content[part]]
        plain = _spelled(asdict(Setup(self.period, self.joints, self.actuators)))
        while version > 1 and all(content[key] == plain[key] for key in ADDED[version].split()):
            content = {k: v for k, v in content.items() if k not in ADDED[version].split()}
            version -= 1
        write_json(path, content, version)

    @staticmethod
    def load(path: str | Path) -> "Setup":
        content = read_json(Path(path), FORMAT_VERSION)
        with intact(Path(path)):
            joints = [Joint(**_numbers(j, "range", "max_speed")) for j in content["joints"]]
            drives = [Actuator(**_numbers(a, "limits", "max_effort")) for a in content["actuators"]]
            limits = _numbers(content["limits"], *content["limits"])
            content |= {"joints": tuple(joints), "actuators": tuple(drives), "limits": limits}
            content["bodies"] = tuple(Body(**body) for body in content.get("bodies", ()))
            content["imu_up"] = tuple(map(float, content.get("imu_up", Setup.imu_up)))
            motors = content.get("motors", {}).items()
            content["motors"] = {
                name: motor_calibration(m, f"{path}, {name}") for name, m in motors
            }
            return Setup(**content)


def look_up(table: Mapping[str, Any], name: str, default: Any) -> Any:
    """The value under this name, or else under the longest pattern that matches it."""
    keys = [name] if name in table else [key for key in table if fnmatchcase(name, key)]
    return table[max(keys, key=len)] if keys else default


def matching(pattern: str, names: Sequence[str], table: str) -> list[str]:
    """A line that applies to nothing is a mistake, and may be a limit that someone relies on."""
    found = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
    if not found:
        raise unknown("name", pattern, names, f"`{table}` {WHERE}")
    return found


def _spelled(value: Any) -> Any:
    """JSON has no infinity, so it is stored as text."""
    if isinstance(value, Mapping):
        return {key: _spelled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _numbers(content: dict[str, Any], *keys: str) -> dict[str, Any]:
    def number(value: Any) -> Any:
        return tuple(map(float, value)) if isinstance(value, list) else float(value)

    return content | {key: number(content[key]) for key in keys}
