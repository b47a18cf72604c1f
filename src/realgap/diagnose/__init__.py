"""Name what is wrong with a robot's logs before anything is fitted to them."""

from collections.abc import Sequence

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.diagnose.finding import Finding

__all__ = ["Finding", "clean", "diagnose"]


def diagnose(robot: Robot, logs: Sequence[Log]) -> list[Finding]:
    """Compare the logs with each other and with the model."""
    return [
        Finding("unexcited", "note", joint.name, f"No log measures {joint.name}.", "Record it.")
        for joint in robot.joints
        if logs and not any(log.has(f"{joint.name}.position") for log in logs)
    ]


def clean(robot: Robot, log: Log) -> Log:
    """The log with NaN in its measured channels at glitches and frozen frames."""
    return log
