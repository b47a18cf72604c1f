"""Closed tracks, and the goal by which a car's policy is shown the way ahead.

Training and the runtime share these functions, which run on NumPy's arrays and on JAX's.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.arrays import Array, library

# How far along the track each of the goal's points lies, in the car's turning radii.
PREVIEW = np.array([0, 0.5, 1, 1.5, 2.25, 3, 4, 5, 6.5, 8, 10, 12])


def goal_names(distances: np.ndarray) -> tuple[str, ...]:
    """Each says how far ahead its point lies, as `track_250mm.x` does."""
    return tuple(f"track_{1000 * d:.0f}mm.{axis}" for d in distances for axis in "xy")


def goal_distances(names: Sequence[str]) -> np.ndarray | None:
    """In m, or None if these are not the goals of a track."""
    found = [re.fullmatch(r"track_(\d+)mm\.x", name) for name in names[::2]]
    distances = np.array([int(match[1]) / 1000 for match in found if match])
    return distances if names and goal_names(distances) == tuple(names) else None


@dataclass(frozen=True, eq=False)
class Tracks:
    """Centre lines of one length. `which` picks one a row, and `along` is m from its start."""

    points: np.ndarray  # (tracks, points, 2) m, evenly spaced around each lap
    length: float  # m

    def at(self, which: Array, along: Array) -> Array:
        """(rows, places, 2), for `along` of (rows, places)."""
        xp, count = library(along), self.points.shape[1]
        place, points = along * (count / self.length), xp.asarray(self.points.reshape(-1, 2))
        whole, start = xp.floor(place), which.astype(int)[:, None] * count
        first, second = (points[start + (whole.astype(int) + k) % count] for k in (0, 1))
        return first + (second - first) * (place - whole)[..., None]

    def tangent(self, which: Array, along: Array) -> Array:
        step = self.length / self.points.shape[1]
        ends = self.at(which, along[:, None] + np.array([-step, step]))
        return (ends[:, 1] - ends[:, 0]) / (2 * step)

    def abreast(self, which: Array, along: Array, position: Array) -> Array:
        """The place beside a position, sought from the last. So a track may cross itself."""
        for _ in range(2):
            away = position - self.at(which, along[:, None])[:, 0]
            along = along + (away * self.tangent(which, along)).sum(axis=1)
        return along

    def goal(self, which: Array, along: Array, distances: np.ndarray) -> Array:
        return self.at(which, along[:, None] + distances).reshape(len(along), -1)
