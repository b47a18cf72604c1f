"""Name what is wrong with a robot's logs before anything is fitted to them."""

from collections.abc import Sequence

from threadpoolctl import threadpool_limits

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.diagnose.attitude import check_attitude
from realgap.diagnose.balance import Dynamics
from realgap.diagnose.commands import check_commands
from realgap.diagnose.finding import Finding, one_of_each
from realgap.diagnose.forces import check_forces
from realgap.diagnose.frames import check_gaps, mask_frames
from realgap.diagnose.limits import check_excitation, check_limits
from realgap.diagnose.model import check_model
from realgap.diagnose.motion import observe
from realgap.diagnose.readings import check_clock, check_velocities, unwrap
from realgap.diagnose.search import search
from realgap.diagnose.tracking import check_lags, check_tracking, small_offsets
from realgap.diagnose.transmissions import motor_side

__all__ = ["Finding", "clean", "diagnose"]

ROWS = 4000  # of each log that are compared; frames and pushes are looked for in all of them


def diagnose(robot: Robot, logs: Sequence[Log]) -> list[Finding]:
    """Compare the logs with each other and with the model. Faults come first.

    Each step undoes the faults that it finds, so that one cause is not reported many times.
    """
    dynamics = Dynamics(robot)
    findings = list(check_model(dynamics))
    if logs:
        logs, clock = check_clock(robot, [log for log in logs if len(log.time)])
        gaps = list(check_gaps(logs))
        logs, frames = mask_frames(logs)
        logs, wraps = unwrap(robot, logs)
        with threadpool_limits(1):  # the matrices are small, and threads only wait for each other
            motors, moved = motor_side(dynamics, logs)
            findings += [*clock, *wraps, *check_commands(dynamics, logs)]
            findings += [
                f
                for f in _joints(dynamics, logs)
                if f.kind != "unexcited" or f.subject not in moved
            ]
            findings += (
                [f for f in _joints(motors, logs) if "Undecidable" not in f.message]
                if motors
                else []
            )
            findings += check_attitude(dynamics, logs)
        findings += [*frames, *gaps]
    return one_of_each(findings)


def clean(robot: Robot, log: Log) -> Log:
    """The log with NaN in its measured channels at glitches and frozen frames."""
    return mask_frames([log])[0][0]


def _joints(dynamics: Dynamics, logs: Sequence[Log]) -> list[Finding]:
    robot = dynamics.robot
    logged = [motion for log in logs if (motion := observe(robot, log, ROWS))]
    if not logged:
        return list(check_excitation(dynamics, []))
    tracked, findings = check_tracking(dynamics, logged)
    motions, found = search(dynamics, tracked)
    findings += found
    rescaled = {f.subject for f in found if (f.kind, f.severity) == ("unit", "fault")}
    findings += [f for f in check_limits(robot, tracked) if f.subject not in rescaled]
    findings += check_lags(dynamics, motions)
    faulty = {finding.subject for finding in findings if finding.severity == "fault"}
    findings += [f for f in check_velocities(robot, logged) if f.subject not in faulty]
    findings += check_excitation(dynamics, motions)
    findings += small_offsets(dynamics, motions)
    if motions == logged:  # a miswired log is full of forces that never were
        findings += check_forces(dynamics, logs, motions)
    return findings
