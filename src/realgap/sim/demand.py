"""The effort that a command asks of a motor, by the stated gains and limits."""

import numpy as np

from realgap.core.robot import Actuator


def demand(
    motor: Actuator,
    command: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    gains: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """A servo's torque or force, and any other motor's command. A log shows it as a trial does."""
    kp, kd = gains or (motor.kp, motor.kd)
    if motor.mode == "position":
        return np.clip(
            kp * (command - position) - kd * velocity, -motor.max_effort, motor.max_effort
        )
    if motor.mode == "velocity":
        return np.clip(kd * (command - velocity), -motor.max_effort, motor.max_effort)
    return command
