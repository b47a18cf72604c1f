"""Where along an axis a policy stops working, judged from few trials.

Success is taken to be a plateau between two logistic edges. Every such curve on a grid is weighed
by the trials so far, which gives each edge an interval and says where the next trials should go.
Places are in plausible errors, on a grid that is finest near the typical robot.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, expit

from realgap.validate.axes import REACH

CELLS = 39  # on each side of the centre
WARPED = np.linspace(-1, 1, 2 * CELLS + 1) * np.arcsinh(2 * REACH)
PLACES = np.sinh(WARPED) / 2
SOFTNESS = np.array([0.07, 0.17, 0.35, 0.6])  # of an edge, in the warped measure
LUCK = 0.02  # the share of the plateau that is left beyond an edge
SHOWN_BY = 8  # trials, at the least


class Curves:
    """All the curves, for a policy with this success rate on plausible robots."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        # Each edge is counted outward: cell k of the lower one is at -PLACES[k]. The last is none.
        self.edges = np.append(WARPED, np.inf)
        prior = np.append(np.where(WARPED > 0, 0.6, 0.05) / CELLS, 0.35)
        self.cells = np.array(np.nonzero(self.edges[:, None] + self.edges > 0))
        lower, upper = self.edges[self.cells][..., None, None, None]
        # Where failures have one cause, the plateau is higher than the rate.
        tops = np.minimum(rate + (1 - rate) * np.array([0, 0.3, 0.6, 0.9]), 0.995)[:, None, None]
        soft = SOFTNESS[:, None]
        inside = expit((lower + WARPED) / soft) * expit((upper - WARPED) / soft)
        self.success = (tops * (LUCK + (1 - LUCK) * inside)).astype(np.float32)
        self.prior = np.log(prior[self.cells].prod(axis=0))[:, None, None]
        self.logs = np.log(self.success), np.log1p(-self.success)


class Proof(NamedTuple):
    """Trials between two places, which are counted outward."""

    start: float
    place: float
    successes: int
    trials: int


class Evidence:
    """The trials on one axis, once some are added. `ends` are as far as any can go."""

    def __init__(self, curves: Curves, ends: tuple[float, float]) -> None:
        self.curves, self.reach = curves, (-ends[0], ends[1])
        self.wins, self.losses = np.zeros((2, len(PLACES)), np.float32)
        self.places, self.success = np.zeros(0), np.zeros(0, bool)

    def add(self, places: np.ndarray, success: np.ndarray) -> None:
        if not len(places):
            return
        self.places, self.success = np.append(self.places, places), np.append(self.success, success)
        cells = np.abs(np.arcsinh(2 * places)[:, None] - WARPED).argmin(axis=1)
        np.add.at(self.wins, cells, success)
        np.add.at(self.losses, cells, ~success)
        curves = self.curves
        score = curves.prior + curves.logs[0] @ self.wins + curves.logs[1] @ self.losses
        weights = np.exp(score - score.max())
        self._weights = weights / weights.sum()
        each = self._weights.sum(axis=(1, 2))
        self._shares = [np.bincount(c, each, len(curves.edges)).cumsum() for c in curves.cells]

    def curve(self) -> np.ndarray:
        """The expected success rate at each of `PLACES`."""
        return np.tensordot(self._weights.astype(np.float32), self.curves.success, 3)

    def edge(self, side: int, levels: np.ndarray) -> np.ndarray:
        """Quantiles of how far out the lower (0) or upper (1) edge is; infinite past the reach."""
        tops = WARPED + (WARPED[1] - WARPED[0]) / 2  # of the cells
        found = np.sinh(np.interp(levels, self._shares[side][:-1], tops, right=np.inf)) / 2
        return np.where(found > self.reach[side], np.inf, found)

    def proof(self, side: int) -> Proof | None:
        """The nearest place, from the likely edge outward, at which trials show that it fails.

        They are the last few up to there, and close by. They lose half, and not by chance.
        """
        likely, rate = self.edge(side, np.array([0.5]))[0], min(self.curves.rate, 0.995)
        out = np.clip(self.places * (1 if side else -1), -self.reach[1 - side], self.reach[side])
        # Where most trials fail anyway, it takes more failures to rule out chance.
        needed = max(SHOWN_BY, int(np.log(0.01) / np.log1p(-max(rate, 0.01))) + 1)
        order = np.argsort(out)
        out, wins = out[order], np.append(0, np.cumsum(self.success[order]))
        for place in np.unique(out[out >= likely - 0.05 * abs(likely)] if likely < np.inf else []):
            end = int(np.searchsorted(out, place, "right"))
            start = int(np.searchsorted(out, out[max(end - needed, 0)]))
            count, won = end - start, int(wins[end] - wins[start])
            enough = count >= needed and place - out[start] <= max(abs(place) / 2, 0.1)
            if enough and won <= rate * count / 2 and bdtr(won, count, rate) < 0.01:
                return Proof(float(out[start]), float(place), won, count)
        return None

    def doubt(self, side: int) -> float:
        """How much more trials on this side are worth: most for a near edge that is ill placed."""
        if self.reach[side] < 0.1:
            return 0.0
        edges = self.edge(side, np.linspace(0.03, 0.97, 17))
        warped = np.arcsinh(2 * np.minimum(edges, 1.5 * self.reach[side]))
        return float(np.sqrt(warped.std()) / max(np.median(warped), 1))

    def next_places(self, side: int, count: int) -> np.ndarray:
        """Where the edge may be."""
        out = self.edge(side, (np.arange(count) + 0.5) / max(count, 1))
        return np.clip(out, -self.reach[1 - side], self.reach[side]) * (1 if side else -1)
