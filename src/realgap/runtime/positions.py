"""Where the joints are, by an estimate that no single false reading can move."""

from collections.abc import Sequence

import numpy as np

from realgap.runtime.limits import MARGIN, top_speed
from realgap.runtime.setup import Setup


class PositionFilter:
    """A robust line through each joint's last samples. Arrays have one column a joint.

    The slope is the median of the last three differences, of which one false sample spoils two,
    in opposite directions. The last three samples are carried forward at that slope, and the
    estimate is the newer of the two that agree best, kept between the samples. Unlike a plain
    median, it does not lag a joint at a steady speed.
    """

    def __init__(self, setup: Setup, channels: Sequence[str]) -> None:
        self.period, self.names = setup.period, [joint.name for joint in setup.joints]
        self.columns = columns_of(channels, self.names, "position")
        self.margin = np.array([MARGIN[joint.unit] for joint in setup.joints])
        servos = [actuator.name for actuator in setup.driven if actuator.mode == "position"]
        self.servo = np.isin(self.names, servos)
        self.top_speed = np.array([top_speed(setup, joint) for joint in setup.joints])
        # A servo's reading that the guard would call a jump is never believed. Other joints must
        # still be braked when they are too fast.
        strict = self.servo & (columns_of(channels, self.names, "velocity") < 0)
        self.fastest = self.top_speed * np.where(strict, 1, 2)
        self.samples, self.times = np.full((2, 4, len(self.names)), np.nan)
        self.newest = self.estimate = self.heard = np.full(len(self.names), np.nan)
        self.slope, self.started = np.zeros(len(self.names)), False

    @property
    def position(self) -> np.ndarray:
        """The newest sample, which has no lag, where the estimate bears it out."""
        agreed = np.abs(self.newest - self.estimate) <= self.margin
        return np.where(agreed, self.newest, self.estimate)

    def update(self, raw: np.ndarray, now: float) -> None:
        """`newest` is then NaN for a sample that is missing or impossible."""
        sample = taken(raw, self.columns)
        usable = ~np.isnan(sample)
        if self.started:
            # Only silence widens the allowance, or in time it would admit a reading that is stuck.
            allowance = self.fastest * np.maximum(now - self.heard, self.period)
            self.heard = np.where(usable, now, self.heard)
            usable &= np.abs(sample - self.estimate) <= allowance
        self.newest, x, t = np.where(usable, sample, np.nan), self.samples, self.times
        x[:3], t[:3] = np.where(usable, x[1:], x[:3]), np.where(usable, t[1:], t[:3])
        x[3, usable], t[3, usable] = sample[usable], now
        if self.started:
            self.slope = slope = median(
                *((x[1:] - x[:3]) / np.maximum(t[1:] - t[:3], self.period / 2))
            )
            old, last, new = x[1:] + slope * (t[3] - t[1:])
            outvoted = np.minimum(np.abs(new - last), np.abs(new - old)) > np.abs(last - old)
            line = np.where(outvoted, last, new)
            self.estimate = median(x[1:].min(axis=0), line, x[1:].max(axis=0))

    def unsettled(self) -> np.ndarray:
        """The joints that lack three samples. A servo's must also lie on a line."""
        first, second, third = self.samples[1:]
        kinked = self.servo & (np.abs(first - 2 * second + third) > self.margin)
        return (self.columns >= 0) & (np.isnan(first) | kinked)

    def start(self, now: float) -> None:
        """From the median of the samples so far, as if the joints had been resting there."""
        self.estimate, self.started = median(*self.samples[1:]), True
        self.heard = np.full(len(self.names), now)
        self.samples[:], self.times[:] = self.estimate, now + self.period * np.c_[-3:1]


def median(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Twenty times as fast as `np.median`."""
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def columns_of(channels: Sequence[str], names: Sequence[str], quantity: str) -> np.ndarray:
    """Each name's column among the readings, or -1."""
    known = {channel: column for column, channel in enumerate(channels)}
    return np.array([known.get(f"{name}.{quantity}", -1) for name in names], int)


def taken(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """NaN at column -1, and for a value too large to compute with."""
    picked = values[columns] if len(values) else np.zeros(len(columns))
    return np.where((columns >= 0) & (np.abs(picked) < 1e12), picked, np.nan)
