"""LeRobot's calibration files and units, for servos of 4096 ticks a turn.

A servo subtracts its homing offset itself, so ticks are always taken as the servo reports them.
"""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from realgap.core.errors import InputError, unknown

Unit = Literal["degrees", "±100", "0-100"]
Stroke = tuple[float, float]
TICK = 2 * math.pi / 4095  # rad. LeRobot divides a turn by 4095, and its data sets follow.
GRIPPER = "gripper"  # the motor that LeRobot always gives from 0, closed, to 100
HOMED = 2047  # the tick that a servo reads in the pose that LeRobot's calibration starts from
UNITS_FILE = "realgap.json"  # in the meta/ of a data set that realgap wrote
STATE, ACTION = "observation.state", "action"


@dataclass(frozen=True)
class MotorCalibration:
    """One motor's entry in a calibration file."""

    id: int
    drive_mode: int  # 1 reverses ±100 and 0-100 on a Feetech bus, but never degrees
    homing_offset: int
    range_min: int
    range_max: int

    @property
    def middle(self) -> float:
        """The tick at which LeRobot reads 0°."""
        return (self.range_min + self.range_max) / 2

    def from_ticks(self, ticks: ArrayLike, unit: Unit) -> np.ndarray:
        """What LeRobot reads. ±100 and 0-100 stop at the ends of the range."""
        zero, step = self._line(unit)
        return (self._bounded(ticks, unit) - zero) / step

    def to_ticks(self, values: ArrayLike, unit: Unit) -> np.ndarray:
        """The inverse of `from_ticks`, not rounded."""
        zero, step = self._line(unit)
        return self._bounded(zero + step * np.asarray(values, float), unit)

    def radians(self, stroke: Stroke | None = None) -> tuple[float, float]:
        """The tick at which the model's joint is at 0, and the rad in a tick.

        A gripper's 0 and 100 are the ends of its joint's range in the model, given as `stroke`.
        """
        if stroke is None:
            return self.middle, TICK
        (closed, opened), (end, step) = stroke, self._line("0-100")
        tick = (opened - closed) / (100 * step)
        return end - closed / tick, tick

    def to_radians(self, values: ArrayLike, unit: Unit, stroke: Stroke | None = None) -> np.ndarray:
        zero, tick = self.radians(stroke)
        return (self.to_ticks(values, unit) - zero) * tick

    def _line(self, unit: Unit) -> tuple[float, float]:
        """The tick at 0, and the ticks in one of the unit."""
        span = (self.range_max - self.range_min) * (-1 if self.drive_mode else 1)
        return {
            "degrees": (self.middle, 4095 / 360),
            "±100": (self.middle, span / 200),
            "0-100": (self.middle - span / 2, span / 100),
        }[unit]

    def _bounded(self, ticks: ArrayLike, unit: Unit) -> np.ndarray:
        ticks = np.asarray(ticks, float)
        return ticks if unit == "degrees" else np.clip(ticks, self.range_min, self.range_max)


@dataclass(frozen=True, eq=False)
class Units:
    """LeRobot's number for a joint is `scale` times the model's, plus `offset`."""

    kind: str
    joints: tuple[str, ...]
    scale: np.ndarray
    offset: np.ndarray

    @staticmethod
    def of(
        ranges: Mapping[str, Stroke],
        kind: Literal["degrees", "normalised", "radians"],
        motors: Mapping[str, MotorCalibration] = {},
        homed: bool = False,
    ) -> "Units":
        """The model's zero is the middle of each calibrated range, or with `homed` that tick."""
        lines = []
        for name, travel in ranges.items():
            gripper, stroke = GRIPPER in name.casefold(), np.array(travel)
            ends = (0.0 if gripper else -100.0, 100.0)
            if kind == "normalised" and (homed or not gripper):
                if not (motor := motors.get(name)):
                    raise unknown("motor", name, motors, "the calibration")
                ticks = motor.to_ticks(ends, "0-100" if gripper else "±100")
                stroke = (ticks - (HOMED if homed else motor.middle)) * TICK
            elif kind == "radians" or not gripper or not math.isfinite(sum(stroke)):
                stroke, ends = np.arange(2), (0, 1 if kind == "radians" else 180 / math.pi)
            lines.append(np.polyfit(stroke, ends, 1))
        return Units(kind, tuple(ranges), *np.transpose(lines))

    def theirs(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.offset

    def ours(self, values: np.ndarray) -> np.ndarray:
        return (values - self.offset) / self.scale


def calibration_folder() -> Path:
    """Where LeRobot keeps calibrations, by the same environment variables."""
    cache = Path(os.getenv("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    home = os.getenv("HF_LEROBOT_HOME", Path(os.getenv("HF_HOME", cache), "lerobot"))
    return Path(os.getenv("HF_LEROBOT_CALIBRATION", Path(home, "calibration"))).expanduser()


def find_calibration(name: str, folder: Path = Path()) -> Path:
    """`name` is a file, sought from `folder`, or LeRobot's `ID` or `TYPE/ID` of a robot."""
    if (file := folder / Path(name).expanduser()).is_file():
        return file
    robots = calibration_folder() / "robots"
    known = {f"{file.parent.name}/{file.stem}": file for file in sorted(robots.glob("*/*.json"))}
    found = [key for key, file in known.items() if name in (key, file.stem, file.name)]
    if len(found) > 1:
        raise InputError(f"LeRobot has several robots named {name!r}. Write {' or '.join(found)}.")
    if not found:
        raise InputError(
            f"The calibration {name!r} is no file, and no robot in {robots}, which has "
            f"{', '.join(known) or 'none'}. Give LeRobot's --robot.id, or the JSON file's path."
        )
    return known[found[0]]


def read_calibration(path: Path) -> dict[str, MotorCalibration]:
    """By motor name, in the file's order."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Calibrate again.") from None
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path} lists no motors. Give the file that `lerobot-calibrate` wrote.")
    return {name: motor_calibration(entry, f"{path}, {name}") for name, entry in content.items()}


def motor_calibration(entry: object, where: str) -> MotorCalibration:
    names = [field.name for field in fields(MotorCalibration)]
    if not isinstance(entry, dict) or any(type(entry.get(name)) is not int for name in names):
        raise InputError(
            f"{where}: a motor needs the whole numbers {', '.join(names)}. Older files of "
            "LeRobot lack them: run `lerobot-calibrate` again."
        )
    motor = MotorCalibration(*(entry[name] for name in names))
    if motor.range_min >= motor.range_max:
        raise InputError(
            f"{where}: range_min is not below range_max. Calibrate again, and move this joint "
            "through its whole range."
        )
    return motor
