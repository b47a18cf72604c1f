"""What lies between a true value and a reading."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.sim.catalog import LONGEST_DELAY, Values
from realgap.sim.delay import Delay

WARM_UP_TIME = 60.0  # s, a time constant
QUANTITIES = ("zero", "step", "noise", "tails", "drift", "drift_time", "warm_up")
QUANTITIES += ("delay", "jitter", "period", "dropout")  # type: ignore[assignment]


class Sensors:
    """Corrupts (simulations, channels) of true values, once a control period.

    `members` gives, for each channel, the sensor whose parameters it takes.
    """

    def __init__(self, values: Values, members: Sequence[int], count: int, period: float) -> None:
        self.values, self.members, self.period = values, np.array(members, int), period
        shape = (count, len(members))
        self.own = {quantity: np.zeros(shape) for quantity in QUANTITIES}
        self.readings, self.drift, self.age = np.zeros((3, *shape))
        self.running = np.zeros((count, 1))  # s since the sensors were switched on
        self.delay = Delay(shape, math.ceil((LONGEST_DELAY + 0.05) / period))

    def reset(self, ids: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
        """Take up new parameters, and read as if `truth` had always held."""
        for quantity, array in self.own.items():
            array[ids] = self.values[f"sensor/{quantity}"][ids][:, self.members]
        self.delay.set(self.own["delay"][ids] / self.period, ids)
        self.delay.fill(truth, ids)
        self.drift[ids] = self.own["drift"][ids] * rng.standard_normal(truth.shape)
        self.running[ids] = rng.exponential(WARM_UP_TIME, (len(ids), 1))
        self.age[ids] = 0
        self.readings[ids] = self._corrupt(truth, rng, ids)

    def update(self, truth: np.ndarray, rng: np.random.Generator) -> None:
        own, has = self.own, self._has
        self.running += self.period
        if has("jitter"):
            self.delay.set((own["delay"] + own["jitter"] * rng.random(truth.shape)) / self.period)
        if has("delay") or has("jitter"):
            truth = self.delay(truth)
        if has("drift"):  # first-order Gauss-Markov, as an IMU's bias instability is modelled
            kept = np.exp(-self.period / own["drift_time"])
            fresh = own["drift"] * np.sqrt(1 - kept**2) * rng.standard_normal(truth.shape)
            self.drift = kept * self.drift + fresh
        readings = self._corrupt(truth, rng, slice(None))
        if has("period") or has("dropout"):
            self.age += self.period
            due = self.age > own["period"] - 1e-9
            self.age = np.where(due, np.minimum(self.age - own["period"], self.period), self.age)
            arrived = due & (rng.random(truth.shape) >= own["dropout"])
            readings = np.where(arrived, readings, self.readings)
        self.readings = readings

    def _corrupt(
        self, truth: np.ndarray, rng: np.random.Generator, ids: np.ndarray | slice
    ) -> np.ndarray:
        own, has = self.own, self._has
        readings = truth + own["zero"][ids] + self.drift[ids]
        if has("warm_up"):
            readings += own["warm_up"][ids] * -np.expm1(-self.running[ids] / WARM_UP_TIME)
        if has("noise"):
            noise = own["noise"][ids] * rng.standard_normal(truth.shape, np.float32)
            if has("tails"):  # Student's t, scaled to keep the standard deviation
                freedom = 1 / np.maximum(own["tails"][ids], 1e-6)
                noise *= np.sqrt((freedom - 2) / rng.chisquare(freedom))
            readings += noise
        if has("step"):
            step = np.maximum(own["step"][ids], 1e-12)
            readings = np.round(readings / step) * step
        return readings

    def _has(self, quantity: str) -> bool:
        return self.values.has(f"sensor/{quantity}")
