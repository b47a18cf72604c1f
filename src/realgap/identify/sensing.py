"""A sensor's resolution, noise and lag, read straight from its samples."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from realgap.core.log import ACCEL, BASE_POSITION, GYRO, Log
from realgap.core.robot import Robot
from realgap.sim.rig import Rig

MOST_SAMPLES = 50_000  # of each log; more would not change a median
AT_HOME = {"rad": 2e-3, "m": 2e-4}  # a few steps of an encoder
EXACT = 2e-5  # rad or m: a position with less noise and a finer step is taken to have none


def sensor_values(robot: Robot, logs: Sequence[Log]) -> dict[str, float]:
    """Values for the simulator's `sensor/...` parameters, where the logs show them."""
    positions = [f"{joint.name}.position" for joint in robot.joints]
    values = {}
    for channel in positions + ([*GYRO, *ACCEL, *BASE_POSITION] if robot.floating else []):
        series = [log.samples(channel)[1][:MOST_SAMPLES] for log in logs if log.has(channel)]
        if series := [samples for samples in series if len(samples) > 20]:
            step = _resolution(np.concatenate([np.diff(samples) for samples in series]))
            # A fourth difference all but removes smooth motion, and scales noise by √70.
            rough = np.concatenate([np.diff(samples, 4) for samples in series]) / math.sqrt(70)
            values[f"sensor/{channel}/step"] = step
            values[f"sensor/{channel}/noise"] = math.sqrt(
                max(_spread(rough) ** 2 - step**2 / 12, 0)
            )
    for joint in robot.joints:
        stem = f"sensor/{joint.name}.velocity"
        pairs = [_against_position(log, joint.name) for log in logs]
        votes = [_is_differenced(log, joint.name) for log in logs]
        # An exact position from a simulator's every step would pass the same test.
        rough = max(values.get(f"sensor/{joint.name}.position/{q}", 0) for q in ("step", "noise"))
        if votes.count(True) > votes.count(False) and rough > EXACT:
            # Its lateness and its noise then follow from the position's, at any control rate.
            values |= {f"{stem}/differenced": 1.0, f"{stem}/delay": 0.0, f"{stem}/noise": 0.0}
        elif pairs := [pair for pair in pairs if pair.size]:
            surplus, acceleration, rough = np.concatenate(pairs, axis=1)
            lateness = -surplus @ acceleration / (acceleration @ acceleration + 1e-9)
            values[f"{stem}/delay"] = float(np.clip(lateness, 0, 0.1))
            values[f"{stem}/noise"] = _spread(rough)
    return values


def homed(rig: Rig, logs: Sequence[Log], varying: Collection[str]) -> dict[str, float]:
    """`sensor/.../homed`, for encoders whose zero is `varying` and yet read home as logs begin.

    They were zeroed wherever friction had left their joints.
    """
    values = {}
    for joint, home in zip(rig.robot.joints, rig.home[rig.qpos], strict=True):
        if f"sensor/{(channel := f'{joint.name}.position')}/zero" in varying:
            firsts = [log.samples(channel)[1][0] for log in logs if log.has(channel)]
            if np.median(np.abs(firsts - home)) < AT_HOME[joint.unit]:
                values[f"sensor/{channel}/homed"] = 1.0
    return values


def servo_gains(robot: Robot, logs: Sequence[Log]) -> dict[str, dict[str, int]]:
    """The gain registers of bus servos, from the last log that has them."""
    gains: dict[str, dict[str, int]] = {}
    for log in logs:
        for name, term in itertools.product((joint.name for joint in robot.joints), "pid"):
            if log.has(channel := f"{name}.servo_{term}"):
                gains.setdefault(name, {})[term] = round(log.samples(channel)[1][-1])
    return gains


def at_servo_gains(robot: Robot, log: Log, gains: Mapping[str, Mapping[str, int]]) -> Log:
    """The log with `kp` from its gain registers, so that the model's `kp` stands for `gains`."""
    channels = dict(log.channels)
    for actuator in robot.actuators:
        name, reference = actuator.name, gains.get(actuator.name, {}).get("p")
        if reference and log.has(f"{name}.servo_p"):
            channels[f"{name}.kp"] = actuator.kp * log.channels[f"{name}.servo_p"] / reference
            channels.pop(f"{name}.kd", None)
    return replace(log, channels=channels)


def _is_differenced(log: Log, joint: str) -> bool | None:
    """Whether each velocity is the change of position since the row before. None if unknown."""
    table = log.table([f"{joint}.position", f"{joint}.velocity"])
    rows = np.flatnonzero(np.isfinite(table).all(axis=1))[:MOST_SAMPLES]
    periods, change = np.diff(log.time[rows]), np.diff(table[rows, 0])
    velocity, moving = table[rows[1:], 1], change != 0
    if moving.sum() < 20:
        return None
    # A loop divides by its last period, by the one in which the reading is used, or by a constant.
    divisors = periods, np.roll(periods, -1), np.median(periods)
    miss = min(_spread((velocity - change / np.maximum(dt, 1e-9))[moving]) for dt in divisors)
    return miss < 0.05 * _spread(np.diff(table[rows, 1])[moving])


def _against_position(log: Log, joint: str) -> np.ndarray:
    """Rows of the velocity's surplus over the position's slope, its own slope, and its noise."""
    table = log.table([f"{joint}.position", f"{joint}.velocity"])
    rows = np.flatnonzero(np.isfinite(table).all(axis=1))[:MOST_SAMPLES]
    time, (position, velocity) = log.time[rows], table[rows].T
    if len(rows) < 40 or time[-1] - time[0] < 0.5:
        return np.zeros((3, 0))
    span = int(np.clip(0.04 / max(np.median(np.diff(time)), 1e-6), 2, len(rows) // 4))
    travel = np.append(0, np.cumsum((velocity[1:] + velocity[:-1]) / 2 * np.diff(time)))
    elapsed = np.maximum(time[span:] - time[:-span], 1e-6)
    surplus, change = ((x[span:] - x[:-span]) / elapsed for x in (travel - position, velocity))
    rough = np.resize(np.diff(velocity, 3) / math.sqrt(20), len(surplus))
    return np.array([surplus, change, rough])


def _resolution(changes: np.ndarray) -> float:
    """The step of which all changes are multiples, or 0."""
    changes = np.abs(changes[np.abs(changes) > 1e-7])
    if len(changes) < 10:
        return 0.0
    step = changes.min()
    multiples = changes[changes < 50 * step] / step
    whole = np.abs(multiples - multiples.round()) < 0.1
    return float(step) if len(multiples) >= 10 and whole.mean() > 0.95 else 0.0


def _spread(values: np.ndarray) -> float:
    """A standard deviation that ignores outliers."""
    return float(np.percentile(np.abs(values), 68.3))
