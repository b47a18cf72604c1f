"""Numbers with 95% intervals, and a test for paired trials."""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest, t

from realgap.validate.verdict import success_interval


class Estimate(NamedTuple):
    """The ends are None where one sample is all there is."""

    value: float
    low: float | None
    high: float | None

    def __format__(self, style: str) -> str:
        ends = "" if self.low is None else f" ({self.low:{style}} to {self.high:{style}})"
        return f"{self.value:{style}}{ends}"


def estimate(samples: np.ndarray) -> Estimate:
    """The mean: with Wilson's interval for true or false, and with Student's for numbers."""
    value, count = float(samples.mean()), len(samples)
    if samples.dtype == bool:
        return Estimate(value, *success_interval(int(samples.sum()), count))
    if count < 2:
        return Estimate(value, None, None)
    reach = float(t.ppf(0.975, count - 1) * samples.std(ddof=1) / math.sqrt(count))
    return Estimate(value, value - reach, value + reach)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first` less `second`, from independent samples. For rates this is Newcombe's interval."""
    value = first.value - second.value
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Estimate(value, None, None)
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above)


def paired_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """`first` less `second`, trial by trial. For rates this is Bonett and Price's interval."""
    if first.dtype != bool:
        return estimate(first - second)
    count = len(first) + 2
    wins, losses = (np.sum(first & ~second) + 1) / count, (np.sum(second & ~first) + 1) / count
    reach = 1.96 * math.sqrt((wins + losses - (wins - losses) ** 2) / count)
    low, high = np.clip([wins - losses - reach, wins - losses + reach], -1, 1).tolist()
    return Estimate(float(first.mean() - second.mean()), low, high)


def paired_test(first: np.ndarray, second: np.ndarray) -> float:
    """McNemar's exact two-sided p: how often equal success rates would disagree so lopsidedly."""
    wins, disagreements = int(np.sum(first & ~second)), int(np.sum(first != second))
    return float(binomtest(wins, disagreements).pvalue) if disagreements else 1.0
