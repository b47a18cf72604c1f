"""Channels that contradict themselves or each other: the clock, wrapped angles, velocities."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.diagnose.balance import FEWEST
from realgap.diagnose.finding import Finding, listing, setting
from realgap.diagnose.motion import Motion, observe
from realgap.diagnose.wiring import nearest_unit

TIME_UNITS = {1e-3: '"ms"', 1e-6: '"us"', 1e-9: '"ns"', 1e3: "1000", 1e6: "1000000"}


def check_clock(robot: Robot, logs: Sequence[Log]) -> tuple[list[Log], list[Finding]]:
    """The logs with their time in seconds, and a fault if it was not."""
    factors = [_seconds(robot, log) for log in logs]
    findings = []
    for factor in set(factors) - {1.0}:
        wrong = [log for log, own in zip(logs, factors, strict=True) if own == factor]
        names = [log.name for log in wrong]
        message = (
            f"The unit of time is not the second in {listing(names)}: rows are "
            f"{np.median(np.diff(wrong[0].time)):.3g} apart."
        )
        fix = setting("units", [f"time = {TIME_UNITS[factor]}"], names * (len(wrong) < len(logs)))
        findings.append(Finding("unit", "fault", "time", message, fix))
    times = [log.time * factor for log, factor in zip(logs, factors, strict=True)]
    times = [time - time[0] if time[0] > 1e6 else time for time in times]  # dates read badly
    return [replace(log, time=time) for log, time in zip(logs, times, strict=True)], findings


def _seconds(robot: Robot, log: Log) -> float:
    """The factor that gives seconds. Robots are logged at between 2 Hz and 20 kHz."""
    step = float(np.median(np.diff(log.time))) if len(log.time) > FEWEST else 0.0
    if step <= 0:
        return 1.0
    if step > 0.5 or (step < 5e-5 and log.duration < 0.5):
        return min(TIME_UNITS, key=lambda factor: abs(math.log(step * factor / 0.01)))
    if step >= 0.05 and (motion := observe(robot, log, 1000)):  # 2 kHz or more, in ms?
        derived, reported = np.nansum(motion.velocity**2), np.nansum(motion.reported**2)
        if 500**2 * derived < reported < 2000**2 * derived:
            return 1e-3
    return 1.0


def unwrap(robot: Robot, logs: Sequence[Log]) -> tuple[list[Log], list[Finding]]:
    """The logs without jumps of a whole turn, and a fault for each joint that had one."""
    result, findings = [], []
    for log in logs:
        channels = dict(log.channels)
        for joint in robot.joints:
            channel = f"{joint.name}.position"
            if joint.unit != "rad" or not log.has(channel):
                continue
            time, values = log.samples(channel)
            smooth = np.unwrap(values)
            jumps = np.abs(np.diff(values)) > math.pi
            within_a_turn = np.ptp(values) < 2 * math.pi + 0.05
            if jumps.any() and within_a_turn and np.abs(np.diff(smooth))[jumps].max() < 1:
                channels[channel] = channels[channel].copy()
                channels[channel][np.isfinite(channels[channel])] = smooth
                message = (
                    f"{channel} wraps by a turn at {time[jumps.argmax()]:.2f} s in {log.name}."
                )
                fix = 'In realgap.toml, set `unwrap = "always"` under [logs].'
                findings.append(Finding("wrap", "fault", joint.name, message, fix))
        result.append(replace(log, channels=channels))
    return result, findings


def check_velocities(robot: Robot, motions: Sequence[Motion]) -> Iterator[Finding]:
    """Each logged velocity against the slope of its position, which is taken to be right."""
    for j, joint in enumerate(robot.joints):
        verdicts = {motion.name: _disagreement(robot, motion, j) for motion in motions}
        for kind, severity, claim, line in dict.fromkeys(filter(None, verdicts.values())):
            names = [name for name, own in verdicts.items() if own and own[0] == kind]
            fix = f'Check the driver, or add `"{joint.name}.velocity" = ""` under [logs.rename].'
            if line:
                table = {"sign": "signs", "swap": "rename", "unit": "units"}[kind]
                only = names * (len(names) < len(motions))
                fix = setting(table, [f'"{joint.name}.velocity" = {line}'], only)
            message = f"{joint.name}.velocity {claim} in {listing(names)}."
            yield Finding(kind, severity, joint.name, message, fix)


def _disagreement(robot: Robot, motion: Motion, j: int) -> tuple[str, str, str, str] | None:
    """The kind, the severity, what is wrong and the setting that corrects it."""
    slope, left = _regress(motion, j, j)
    if math.isnan(slope):
        return None
    if left > 0.1:
        for other, joint in enumerate(robot.joints):
            other_slope, other_left = _regress(motion, j, other)
            if other != j and abs(other_slope - 1) < 0.2 and other_left < left / 4:
                claim = f"is the slope of {joint.name}.position"
                return "swap", "fault", claim, json.dumps(f"{joint.name}.velocity")
    if left > 0.4:
        return "velocity", "note", "has little to do with the slope of the position", ""
    if slope < 0:
        return "sign", "fault", "has the opposite sign to the slope of the position", "-1"
    if 0.8 < slope < 1.25:
        return None
    claim = f"is {slope:.2g} times the slope of the position"
    if 0.6 < slope < 1.4:  # a driver's filter can do that
        return "velocity", "note", claim, ""
    factor = nearest_unit(robot.joints[j], 1 / slope)
    factor = factor if abs(factor * slope - 1) < 0.1 else 1 / slope
    return "unit", "fault", claim, f"{factor:.4g}"


def _regress(motion: Motion, j: int, of: int) -> tuple[float, float]:
    """The gain from the slope of position `of` to velocity `j`, and the share left unexplained.

    The acceleration takes up the lag of the driver's filter.
    """
    terms = np.column_stack([motion.velocity[:, of], motion.acceleration[:, of]])
    reported = motion.reported[:, j]
    rows = np.isfinite(terms.sum(axis=1) + reported) & motion.moving[:, of]
    if rows.sum() < FEWEST:
        return math.nan, math.nan
    terms, reported = terms[rows], reported[rows]
    if not reported.any():
        return 0.0, 1.0
    weights = np.linalg.lstsq(terms, reported)[0]
    left = np.sum((terms @ weights - reported) ** 2) / np.sum(reported**2)
    gain = np.linalg.norm(terms @ weights) / np.linalg.norm(terms[:, 0])
    # A lag of more than an eighth of a period leaves the sign and the size open.
    in_phase = np.linalg.norm(terms[:, 0] * weights[0]) > 0.7 * np.linalg.norm(terms @ weights)
    return float(np.copysign(gain, weights[0])), float(left if in_phase else 1.0)
