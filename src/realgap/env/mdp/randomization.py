"""Domain randomisation: ranges for patterns of parameters, as in realgap.toml."""

from glob import escape

from realgap.core.robot import Robot
from realgap.sim.variation import Spread, between, scaled, shifted

__all__ = ["ASSUMED", "IMU", "VARIED", "Spread", "between", "calibrated", "scaled", "shifted"]

# What to expect of a model with no fit. VARIED is how one real robot differs from day to day.
# An armature, friction or damping of zero is sized from the robot instead: see `sim.unstated`.
ASSUMED = {
    "body/*/mass": scaled(0.15),
    "joint/*/armature": scaled(0.3),
    "joint/*/friction": scaled(0.5),
    "joint/*/damping": scaled(0.5),
    "motor/*/gain": scaled(0.15),
    "motor/*/delay": between(0, 0.02, shared=True),
    "sensor/*.position/zero": shifted(0.01),
    "sensor/*.position/noise": between(0, 0.001),
    "sensor/*.velocity/noise": between(0, 0.1),
}
IMU = {
    "sensor/imu.gyro_*/noise": between(0.005, 0.05),
    "sensor/imu.gyro_*/drift": between(0, 0.01),
    "sensor/imu.gyro_*/warm_up": shifted(0.01),
    "sensor/imu.quat_*/noise": between(0, 0.003),
    "imu/tilt_*": shifted(0.015),
}
VARIED = {
    "body/*/mass": scaled(0.03),
    "joint/*/friction": scaled(0.25),
    "joint/*/damping": scaled(0.25),
    "motor/*/gain": scaled(0.05),
    "motor/*/delay": shifted(0.003, shared=True),
    "sensor/*.position/zero": shifted(0.005),
    "sensor/*.position/noise": scaled(0.5),
    "sensor/*.velocity/noise": scaled(0.5),
}


def calibrated(robot: Robot, turn: float, slide: float = 0.0) -> dict[str, Spread]:
    """Encoder zeros within `turn` rad, or on slides any `slide` m. No policy can sense them."""
    slides = [escape(joint.name) for joint in robot.joints if slide and joint.unit == "m"]
    zeros = {f"sensor/{name}.position/zero": between(-slide, slide) for name in slides}
    return {"sensor/*.position/zero": between(-turn, turn)} | zeros
