"""A log as smooth joint motion, which is what the comparisons read."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from realgap.core.log import FEEDFORWARD, Log
from realgap.core.robot import Robot
from realgap.diagnose.frames import SHORTEST, noise

DELAYS = np.arange(-15, 31) * 0.02  # s by which a command may come before its effect
NOW = 15  # the index of no delay
SMOOTHING = 0.015  # s; the least deviation of the Gaussian filter
FINEST = 0.005  # s between the rows that are filtered
STRIDE = 0.025  # s between the rows that are kept
STRETCH = 30  # rows that stay together in a sample
LONGEST_GAP = 2.0  # s; longer ones are shortened, so that the rows stay few


@dataclass(frozen=True, eq=False)
class Motion:
    """Rows of a log, all smoothed alike. Arrays are (rows, joints), and NaN where unknown."""

    name: str
    time: np.ndarray  # (rows,) s
    position: np.ndarray
    velocity: np.ndarray  # from the position
    acceleration: np.ndarray
    moving: np.ndarray  # whether the velocity is clear of noise and of static friction
    reported: np.ndarray  # the logged velocity
    gain: np.ndarray  # 0 while the motor is off; else the logged kp, or 1
    command: np.ndarray  # (rows, joints, delays)

    def sample(self, most: int) -> "Motion":
        rows = _stretches(self.moving, most)
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)[1:]})


def modes(robot: Robot) -> list[str]:
    """For each joint, what its command means; "" if it has no actuator of its own."""
    by_name: dict[str, str] = {actuator.name: actuator.mode for actuator in robot.actuators}
    return [by_name.get(joint.name, "") for joint in robot.joints]


def observe(robot: Robot, log: Log, most: int) -> Motion | None:
    """Up to `most` rows spread over the log, or None if it has too few positions."""
    clocks = [
        log.samples(channel)[0]
        for joint in robot.joints
        if log.has(channel := f"{joint.name}.position")
    ]
    clocks = [clock for clock in clocks if len(clock) >= SHORTEST]
    if not clocks:
        return None
    step = max(min(float(np.median(np.diff(clock))) for clock in clocks), FINEST)
    time = np.cumsum(np.diff(log.time, prepend=log.time[0]).clip(0, LONGEST_GAP))
    grid = np.arange(0, time[-1], step)
    if len(grid) < SHORTEST:
        return None
    width = max(SMOOTHING / step, 0.8)  # rows
    kept = slice(None, None, max(round(STRIDE / step), 1))

    def measured(channel: str) -> np.ndarray:
        return gaussian_filter1d(_between(time, log.channels.get(channel), grid), width)

    def held(channel: str, default: float) -> np.ndarray:
        if not log.has(channel):
            return np.full(len(grid), default)
        return gaussian_filter1d(_held(time, log.channels[channel], grid, step), width)

    columns, commands = [], []
    for joint, mode in zip(robot.joints, modes(robot), strict=True):
        name = joint.name
        position = measured(f"{name}.position")
        position[: round(3 * width)] = position[-round(3 * width) :] = np.nan  # the filter's edges
        velocity = np.gradient(position, step)
        acceleration = np.diff(position, 2, prepend=np.nan, append=np.nan) / step**2
        speed = np.nan_to_num(np.abs(velocity))
        jitter = noise(log.samples(f"{name}.position")[1]) if speed.any() else 0.0
        moving = speed > max(0.05 * np.percentile(speed, 98), 1.5 * jitter / step / width**1.5)
        command = held(f"{name}.command", np.nan if mode in ("position", "velocity") else 0.0)
        gain = held(f"{name}.enabled", 1.0)
        if mode == "position":
            gain *= held(f"{name}.kp", 1.0)
        if mode in ("position", "velocity") and any(log.has(f"{name}.{q}") for q in FEEDFORWARD):
            # Feed-forward terms count as the change of target that would give the same torque.
            own = next(actuator for actuator in robot.actuators if actuator.name == name)
            kp, kd = held(f"{name}.kp", own.kp), held(f"{name}.kd", own.kd)
            torque = held(f"{name}.effort_command", 0.0)
            if mode == "position":
                torque += kd * held(f"{name}.velocity_command", 0.0)
            stiffness = kp if mode == "position" else kd
            command += torque / np.where(stiffness > 0, stiffness, np.nan)
        series = (position, velocity, acceleration, moving, measured(f"{name}.velocity"), gain)
        columns.append([values[kept] for values in series])
        commands.append(command)
    arrays = [np.stack(column, axis=1) for column in zip(*columns, strict=True)]
    rows = _stretches(arrays[3], most)
    times = grid[kept][rows]
    delayed = np.stack([np.interp(times[:, None] - DELAYS, grid, c) for c in commands], axis=1)
    arrays = [*(array[rows] for array in arrays), delayed]
    return Motion(log.name, np.interp(times, time, log.time), *arrays)


def _stretches(moving: np.ndarray, most: int) -> np.ndarray:
    """About `most` rows, in random stretches that give each joint's motion its share."""
    if len(moving) <= most:
        return np.arange(len(moving))
    starts = np.arange(0, len(moving), STRETCH)
    activity = np.add.reduceat(moving.astype(float), starts)
    chance = (activity / activity.sum(axis=0).clip(1)).sum(axis=1) + 0.02 / len(starts)
    chosen = np.random.default_rng(0).choice(
        starts, max(most // STRETCH, 1), replace=False, p=chance / chance.sum()
    )
    rows = (np.sort(chosen)[:, None] + np.arange(STRETCH)).ravel()
    return rows[rows < len(moving)]


def _between(time: np.ndarray, values: np.ndarray | None, grid: np.ndarray) -> np.ndarray:
    """Interpolated, but not across a gap."""
    if values is None or (present := np.isfinite(values)).sum() < SHORTEST:
        return np.full(len(grid), np.nan)
    time, steps = time[present], np.diff(time[present])
    result = np.interp(grid, time, values[present], left=np.nan, right=np.nan)
    gap = steps[(np.searchsorted(time, grid) - 1).clip(0, len(steps) - 1)]
    return np.where(gap > max(2.5 * np.median(steps), SMOOTHING), np.nan, result)


def _held(time: np.ndarray, values: np.ndarray, grid: np.ndarray, step: float) -> np.ndarray:
    """The mean, over each row of the grid, of a value that is held until its next sample."""
    present = np.isfinite(values)
    time, values = np.append(time[present], time[-1] + step), values[present]
    area = np.append(0, np.cumsum(values * np.diff(time)))
    before, after = (np.interp(grid + side * step / 2, time, area, left=np.nan) for side in (-1, 1))
    return (after - before) / step
