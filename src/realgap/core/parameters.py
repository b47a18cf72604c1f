"""Named physical quantities and what is known about them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from realgap.core import inertia
from realgap.core.errors import unknown


@dataclass(frozen=True, eq=False)
class Parameters:
    """A Gaussian over named quantities, kept inside their bounds and to valid inertias.

    A prior and a fit are both one of these. Names read `GROUP/MEMBER/quantity`, as in
    `joint/knee/friction`. Values are absolute and in SI units.
    """

    names: tuple[str, ...]
    units: tuple[str, ...]
    mean: np.ndarray
    covariance: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: str) -> float:
        """The best value."""
        return float(self.mean[self.index(name)])

    def index(self, name: str) -> int:
        if name not in self.names:
            raise unknown("parameter", name, self.names)
        return self.names.index(name)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper end for each quantity."""
        reach = NormalDist().inv_cdf(0.5 + level / 2) * self.std
        return np.maximum(self.mean - reach, self.low), np.minimum(self.mean + reach, self.high)

    def only(self, names: Sequence[str]) -> "Parameters":
        """The distribution of some of the quantities."""
        k = np.array([self.index(name) for name in names], int)
        units = tuple(self.units[i] for i in k)
        covariance = self.covariance[np.ix_(k, k)]
        return Parameters(tuple(names), units, self.mean[k], covariance, self.low[k], self.high[k])

    def __add__(self, other: "Parameters") -> "Parameters":
        """Both sets together, independent of each other."""
        gap = np.zeros((len(self), len(other)))
        return Parameters(
            self.names + other.names,
            self.units + other.units,
            np.concatenate([self.mean, other.mean]),
            np.block([[self.covariance, gap], [gap.T, other.covariance]]),
            np.concatenate([self.low, other.low]),
            np.concatenate([self.high, other.high]),
        )

    def around(self, mean: np.ndarray) -> "Parameters":
        return replace(self, mean=mean)

    @cached_property
    def bodies(self) -> np.ndarray:
        """(bodies, 10): where each body's inertial quantities are, if all are here."""
        place = {name: k for k, name in enumerate(self.names)}
        stems = [name.removesuffix("mass") for name in self.names if name.endswith("/mass")]
        rows = [[place.get(stem + q, -1) for q in inertia.QUANTITIES] for stem in stems]
        return np.array([row for row in rows if min(row) >= 0], int).reshape(-1, 10)

    def valid(self, values: np.ndarray) -> np.ndarray:
        """Which rows are inside the bounds and have inertias that matter could have."""
        inside = np.all((values >= self.low) & (values <= self.high), axis=1)
        body = np.clip(values, self.low, self.high)[:, self.bodies]
        slack = np.einsum("nbkq,nbq->nbk", inertia.walls(body), body)
        rounding = 1e-6 * np.abs(body[..., 4:]).max(axis=-1, keepdims=True, initial=0)
        return inside & np.all(slack >= -rounding, axis=(1, 2))

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(count, quantities), all valid."""
        scale = np.maximum(self.std, 1e-300)
        variances, axes = np.linalg.eigh(self.covariance / scale / scale[:, None])
        root = scale[:, None] * axes * np.sqrt(np.maximum(variances, 0))
        values = self.mean + rng.standard_normal((count, len(self))) @ root.T
        wrong = np.arange(count)
        for attempt in range(40):
            wrong = wrong[~self.valid(values[wrong])]
            if not len(wrong):
                break
            if attempt >= 12:  # Stuck in a narrow corner: retreat toward the valid mean.
                values[wrong] = self.mean + 0.8 * (values[wrong] - self.mean)
            values[wrong] = self._bounce(values[wrong], 2.0 if attempt < 3 else 1.2)
        values[wrong[~self.valid(values[wrong])]] = self.mean
        return values

    def _bounce(self, values: np.ndarray, spring: float) -> np.ndarray:
        # Clipping one quantity would spoil the combinations that the logs pinned down. Moving
        # along the covariance makes the correlated quantities give way with it.
        for k in np.flatnonzero(np.any((values < self.low) | (values > self.high), axis=0)):
            excess = values[:, k] - np.clip(values[:, k], self.low[k], self.high[k])
            along = self.covariance[k] / max(self.covariance[k, k], 1e-300)
            values -= spring * np.outer(excess, along)
        for columns in self.bodies:
            body = np.clip(values[:, columns], self.low[columns], self.high[columns])
            wall = inertia.walls(body)[:, -1]  # the thinnest direction
            excess = np.minimum(np.sum(wall * body, axis=1), 0)
            along = wall @ self.covariance[columns]
            variance = np.maximum(np.sum(along[:, columns] * wall, axis=1), 1e-300)
            values -= spring * (excess / variance)[:, None] * along
        return values

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with null for a missing bound."""
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        for bound in ("low", "high"):
            content[bound] = [float(x) if np.isfinite(x) else None for x in content[bound]]
        return content

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Parameters":
        size = len(content["names"])
        return Parameters(
            tuple(content["names"]),
            tuple(content["units"]),
            np.array(content["mean"], float),
            np.array(content["covariance"], float).reshape(size, size),
            np.array([-np.inf if x is None else x for x in content["low"]], float),
            np.array([np.inf if x is None else x for x in content["high"]], float),
        )


NOTHING = Parameters((), (), np.zeros(0), np.zeros((0, 0)), np.zeros(0), np.zeros(0))
