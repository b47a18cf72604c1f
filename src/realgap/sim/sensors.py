"""The state of a batch of sensors. Their equations are in `sensor_models.py`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from realgap.sim import sensor_models as models
from realgap.sim.catalog import LONGEST_DELAY, Values
from realgap.sim.delay import Delay

QUANTITIES = ("zero", "step", "noise", "tails", "drift", "drift_time", "warm_up")
QUANTITIES += ("delay", "jitter", "period", "dropout", "differenced")  # type: ignore[assignment]


class Sensors:
    """Corrupts (simulations, channels) of true values, once a control period.

    `members` gives, for each channel, the sensor whose parameters it takes. `positions` gives,
    by the column of a velocity, that of the position from which it may be differenced.
    """

    def __init__(
        self,
        values: Values,
        members: Sequence[int],
        count: int,
        period: float,
        positions: Mapping[int, int] = {},
    ) -> None:
        self.velocities, self.positions = list(positions), list(positions.values())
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
        self.running[ids] = rng.exponential(models.WARM_UP_TIME, (len(ids), 1))
        self.age[ids] = 0
        self.readings[ids] = self._corrupt(truth, rng, ids)

    def update(self, truth: np.ndarray, rng: np.random.Generator) -> None:
        own, has = self.own, self._has
        self.running += self.period
        if has("jitter"):
            self.delay.set((own["delay"] + own["jitter"] * rng.random(truth.shape)) / self.period)
        if has("delay") or has("jitter"):
            truth = self.delay(truth)
        if has("drift"):
            process = own["drift"], own["drift_time"], self.period
            self.drift = models.gauss_markov(self.drift, *process, rng.standard_normal(truth.shape))
        readings = self._corrupt(truth, rng, slice(None))
        if has("period") or has("dropout"):
            lost = rng.random(truth.shape) < own["dropout"]
            readings, self.age = models.sample_and_hold(
                self.readings, readings, self.age, own["period"], lost, self.period
            )
        if self.velocities:
            own_columns = slice(None), self.velocities
            slope = (readings - self.readings)[:, self.positions] / self.period
            readings[own_columns] += own["differenced"][own_columns] * (slope - truth[own_columns])
        self.readings = readings

    def _corrupt(
        self, truth: np.ndarray, rng: np.random.Generator, ids: np.ndarray | slice
    ) -> np.ndarray:
        own, has = self.own, self._has
        readings = truth + own["zero"][ids] + self.drift[ids]
        if has("warm_up"):
            readings += models.warm_up(own["warm_up"][ids], self.running[ids])
        if has("noise"):
            noise = own["noise"][ids] * rng.standard_normal(truth.shape, np.float32)
            if has("tails"):
                freedom = 1 / np.maximum(own["tails"][ids], 1e-6)
                noise *= models.heavy_tails(freedom, rng.chisquare(freedom))
            readings += noise
        if has("step"):
            readings = models.quantise(readings, own["step"][ids])
        return readings

    def _has(self, quantity: str) -> bool:
        return self.values.has(f"sensor/{quantity}")
