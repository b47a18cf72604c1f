"""Where a bus servo's zero is, on an arm that LeRobot has calibrated."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from realgap.core.errors import InputError
from realgap.core.lerobot import GRIPPER, MotorCalibration, find_calibration, read_calibration
from realgap.core.robot import Joint
from realgap.runtime.drivers.servo import Servo
from realgap.runtime.setup import WHERE, Setup

WORDS = ("none", "auto", "servos")  # Any other `calibration` names a file or a robot.
WHOLE_TURN = (0, 4095)
MOST_OVERTRAVEL = 0.15  # rad


def with_motors(setup: Setup, folder: Path) -> Setup:
    """With the content of the calibration that it names, which other computers then need not have.

    A file is sought from `folder`.
    """
    if (word := setup.calibration.lower()) in WORDS or (word == "file" and setup.motors):
        return replace(setup, calibration=word)
    motors = read_calibration(find_calibration(setup.calibration, folder))
    return replace(setup, calibration="file", motors=motors)


def is_calibrated(motor: MotorCalibration) -> bool:
    low, high = motor.range_min, motor.range_max
    return low < high and (bool(motor.homing_offset) or (low, high) != WHOLE_TURN)


def from_file(servo: Servo, motors: Mapping[str, MotorCalibration]) -> tuple[str, MotorCalibration]:
    """A servo's name in the file, and its entry, which must be the one that the servo holds."""
    name = next((name for name, motor in motors.items() if motor.id == servo.id), None)
    if name is None:
        raise InputError(
            f"The calibration has no servo {servo.id}, for {servo.actuator.name}. Check "
            f"`calibration` and `ids` {WHERE}."
        )
    filed, held = (
        (m.homing_offset, m.range_min, m.range_max) for m in (motors[name], servo.stored)
    )
    if held not in (filed, (filed[0], *WHOLE_TURN)):
        raise InputError(
            f"Servo {servo.id} holds the homing offset and range {held}, and the calibration of "
            f"{name} has {filed}. It may be another arm's. If it is right, connect once with "
            'LeRobot, which writes it to the servos; or use calibration = "servos".'
        )
    return name, motors[name]


def calibrate(servo: Servo, name: str, motor: MotorCalibration, joint: Joint) -> float:
    """Set its zero. Returns the rad by which the real stops lie past the model's range."""
    stroke = name == GRIPPER and (motor.range_min, motor.range_max) != WHOLE_TURN
    limited = all(map(math.isfinite, joint.range))
    servo.zero, servo.tick = motor.radians(joint.range if stroke and limited else None)
    reach = (motor.range_max - motor.middle) * servo.tick
    past = 0.0 if stroke else max(reach - joint.range[1], joint.range[0] + reach, 0)
    return min(past, MOST_OVERTRAVEL)
