"""A few seconds of a log with no gap, on the simulator's time grid.

Dynamics are compared at frames 20 ms apart, each a mean under a hat function that reaches to its
neighbours. The mean of an acceleration is then exactly the second difference of the positions,
so logs at a policy's own rate will do, and no logged velocity is needed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import convolve1d

from realgap.core.log import ACCEL, GYRO, IMU_QUAT, Log
from realgap.identify.windows import SPACING, step_means
from realgap.sim.rig import Rig

GAP = 0.07  # s: a step's impact could hide in a longer one
AT_STOP = 0.005  # rad or m


class Stretch:
    def __init__(self, rig: Rig, log: Log, start: float, end: float, run: int = 0) -> None:
        self.rig, self.run, dt = rig, run, rig.timestep
        self.log = log = log.between(start - 0.3, end + GAP)
        names = [f"{joint.name}.position" for joint in rig.robot.joints]
        self.logged = np.array([np.isfinite(log.table([name])).sum() > 3 for name in names])
        period = np.median(np.diff(log.samples(names[int(self.logged.argmax())])[0]))
        self.stride = max(round(max(period, SPACING) / dt), 1)  # steps from frame to frame
        self.spacing = self.stride * dt
        # It ends on a frame, since that is where a prediction starts.
        self.steps = end - dt * np.arange(
            (end - start + 1e-9) // self.spacing * self.stride, -1, -1
        )
        self.time = self.steps[:: self.stride]
        self.position = self._curves(names, rig.home[rig.qpos])
        self.gyro, self.accel = self._curves(GYRO, np.zeros(3)), self._curves(ACCEL, np.zeros(3))
        efforts = [f"{joint.name}.effort" for joint in rig.robot.joints]
        self.effort = self._curves(efforts, np.full(len(efforts), np.nan))
        self.feels = all(map(log.has, (*GYRO, *ACCEL)))
        rows = np.isfinite(quats := log.table(IMU_QUAT)).all(axis=1)
        self.quats = log.time[rows], quats[rows]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """From a value at each step, to its mean about each frame."""
        hat = np.bartlett(2 * self.stride + 1) / self.stride
        return convolve1d(values, hat, axis=0, mode="nearest")[:: self.stride]

    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each joint's velocity at the end of each step, and its acceleration, as MuJoCo steps."""
        slope = np.diff(self.position, axis=0) / self.rig.timestep
        after, before = (np.pad(slope, [ends, (0, 0)], "edge") for ends in ((0, 1), (1, 0)))
        return after, (after - before) / self.rig.timestep

    def demands(self, delay: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(4, frames, joints): the torque per unit of each of `dynamics.MOTOR`.

        The second result says where that is not the whole torque: a stop acts, or the command is
        past a range to which the drive may have clipped it.
        """
        rig, speed = self.rig, self.rates()[0]
        edges = np.append(self.steps, self.steps[-1] + rig.timestep) - rig.timestep / 2
        terms, unknown = np.zeros((4, *speed.shape)), np.zeros(speed.shape)
        most = rig.catalog.nominal["motor/max_effort"]
        for k, (joint, motor) in enumerate(zip(rig.robot.joints, rig.robot.actuators, strict=True)):

            def sent(
                quantity: str, default: float, k: int = k, name: str = motor.name
            ) -> np.ndarray:
                if not self.log.has(channel := f"{name}.{quantity}"):
                    return np.full(len(self.steps), default)
                return step_means(self.log, channel, edges - delay[k])

            position, servo = self.position[:, k], motor.mode == "position"
            commanded, command = self.log.has(f"{motor.name}.command"), sent("command", 0)
            terms[0, :, k] = sent("kp", motor.kp) * (command - position) if servo else command
            terms[1, :, k] = sent("kd", motor.kd) * (sent("velocity_command", 0) - speed[:, k])
            terms[2, :, k] = sent("effort_command", 0)
            asked = np.abs(terms[..., k].sum(axis=0))
            terms[..., k] *= sent("enabled", commanded) * np.minimum(most[k] / (asked + 1e-9), 1)
            terms[3, :, k] = -terms[..., k].sum(axis=0) * np.minimum(asked / most[k], 1) ** 2
            room = np.minimum(position - joint.range[0], joint.range[1] - position)
            clipped = np.abs(np.clip(command, *motor.accepts) - command) > 1e-3
            blind = not self.logged[k] or not (commanded or motor.passive)
            unknown[:, k] = (room < AT_STOP) | clipped | blind
        return np.array([self.mean(term) for term in terms]), self.mean(unknown) > 0

    def _curves(self, channels: Sequence[str], defaults: np.ndarray) -> np.ndarray:
        table = np.tile(defaults, (len(self.steps), 1))
        for k, channel in enumerate(channels):
            if self.log.has(channel) and len((samples := self.log.samples(channel))[0]) > 3:
                time, values = (x[np.diff(samples[0], append=np.inf) > 1e-6] for x in samples)
                apart, at = np.diff(time), np.clip(self.steps, time[0], time[-1])
                # Between close or uneven samples a spline would only ring with their noise.
                sparse = np.median(apart) > 0.008 and apart.min() > 0.3 * np.median(apart)
                table[:, k] = (
                    CubicSpline(time, values)(at) if sparse else np.interp(at, time, values)
                )
        return table


def stretches(
    rig: Rig,
    logs: Sequence[Log],
    seconds: float,
    runs: Sequence[int] = (0,),
    longest: float = 10.0,
    shortest: float = 0.5,
) -> list[Stretch]:
    """Up to about that much of these `runs`, evenly spread. Each one's clock starts at zero."""
    pieces = []
    for run in runs:
        log = replace(logs[run], time=logs[run].time - logs[run].time[0])
        for start, end in _spans(rig, log):
            cuts = np.linspace(start, end, math.ceil((end - start) / longest) + 1)
            cuts = log.time[np.searchsorted(log.time, cuts - 1e-9)]  # Frames then fall on rows.
            pieces += [(log, a, b, run) for a, b in pairwise(cuts) if b - a > shortest - 1e-6]
    share = min(seconds / sum((b - a for _, a, b, _ in pieces), 1e-9), 1)
    count = math.ceil(share * len(pieces))
    chosen = ((np.arange(count) + 0.5) * len(pieces) / max(count, 1)).astype(int)
    return [Stretch(rig, *pieces[k]) for k in chosen]


def _spans(rig: Rig, log: Log) -> Iterator[tuple[float, float]]:
    """The start and end of each part in which the joints and any IMU are measured throughout."""
    positions = [f"{joint.name}.position" for joint in rig.robot.joints]
    if not any(map(log.has, positions)):
        return
    times = [log.samples(channel)[0] for channel in (*positions, *GYRO, *ACCEL) if log.has(channel)]
    first, last = max(time[0] for time in times), min(time[-1] for time in times)
    gaps = {(t[k], t[k + 1]) for t in times for k in np.flatnonzero(np.diff(t) > GAP)}
    for begins, ends in [*sorted(gaps), (last, last)]:
        if min(begins, last) > first:
            yield first, min(begins, last)
        first = max(first, ends)
