"""Gauss-Newton on the inverse dynamics, in turns with the odometry and the choice of contacts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array

from realgap.core.parameters import Parameters
from realgap.identify.solver import constrained_step
from realgap.identify.walking import dynamics
from realgap.identify.walking.gait import Gait, first_noise
from realgap.sim.rig import Rig

SMOOTHING = 0.04  # s. Noise in an acceleration would otherwise pass for less mass.
MOST_FRAMES = 1500  # from which rows are taken; those of longer logs are spread further apart
INDEPENDENT = 75  # rows of one kind, at most: the errors of a model are no white noise


@dataclass(frozen=True, eq=False)
class Rows:
    """Errors of one kind, such as one joint's, each followed by its slopes."""

    table: np.ndarray
    aside: np.ndarray


class Estimator:
    """Call `linearise` about the `values`, and then `solve` for better ones."""

    def __init__(self, rig: Rig, gaits: Sequence[Gait], start: Parameters) -> None:
        self.rig, self.gaits, self.values = rig, gaits, start
        self.every = 1 + sum(len(gait.inside) for gait in gaits) // MOST_FRAMES
        self.kinds: list[Rows] = []  # the base's six, each joint's, and each foot's height
        self._noise = first_noise(rig, 1.0)  # for a unit of weight

    def linearise(self) -> None:
        weight = dynamics.weight(self.rig, self.values)
        each = [list(self._rows(gait, weight)) for gait in self.gaits]
        self.kinds = [
            Rows(*map(np.concatenate, zip(*parts, strict=True)))
            for parts in zip(*each, strict=True)
        ]
        for k, rows in enumerate(self.kinds[6 : len(self._noise)], 6):
            if len(rows.table) > 20:
                self._noise[k] = np.hypot(_size(rows.table[:, 0]) / weight, 1e-3 * self.rig.home[2])

    def solve(self, prior: Parameters, everything: bool) -> Parameters:
        """The posterior, with Cauchy's weights. Only with `everything` does it see all rows."""
        free, now = np.flatnonzero(prior.std > 0), self.values.mean
        std, start = prior.std[free], np.where(prior.std > 0, now, prior.mean)
        precision = np.linalg.inv(prior.covariance[np.ix_(free, free)] / std / std[:, None])
        noise = dynamics.weight(self.rig, self.values) * self._noise
        heights = [0.003 * self.rig.home[2]] * (len(self.kinds) - len(noise))
        parts = []
        for rows, least in zip(
            self.kinds, [*0.02 * noise[:6], *0.3 * noise[6:], *heights], strict=True
        ):
            if len(table := rows.table[everything | ~rows.aside]) > 10:
                errors = table[:, 0] + table[:, 1:] @ (start - now)
                parts.append((errors, table[:, 1 + free] * std, least))
        step = np.zeros(len(free))
        for _ in range(3):
            hessian, gradient = precision.copy(), precision @ ((start - prior.mean)[free] / std)
            for errors, slopes, least in parts:
                size = np.hypot(_size(left := errors + slopes @ step), least)
                share = INDEPENDENT / (INDEPENDENT + len(errors))
                weighted = slopes.T * (share / (size**2 + left**2 / 6))
                hessian += weighted @ slopes
                gradient += weighted @ errors
            step = -np.linalg.solve(hessian, gradient)
        covariance = np.zeros_like(prior.covariance)
        covariance[np.ix_(free, free)] = np.linalg.inv(hessian) * std * std[:, None]
        mean = constrained_step(prior, start, hessian, gradient)
        return replace(prior, mean=mean, covariance=(covariance + covariance.T) / 2)

    def _rows(self, gait: Gait, weight: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        found, stretch = gait.balance(self.values, weight * self._noise), gait.stretch
        aside, frames = set_aside(stretch.run, stretch.time), SMOOTHING / stretch.spacing
        # Any mix of valid rows is valid, so each is blended with those of its neighbours that are.
        smooth = csr_array(gaussian_filter1d(np.eye(len(aside)), frames, truncate=3))
        free = found.free & (gait.inside if gait.hung else gait.standing)[:, None]
        standing = np.tile(gait.standing[:, None], 6)
        # The ground is level, so feet that stand together are equally high.
        together = gait.firm & (gait.firm.sum(axis=1, keepdims=True) > 1)
        level = (together / np.maximum(together.sum(axis=1, keepdims=True), 1))[
            :, None
        ] @ found.heights
        parts = (found.base, standing), (found.joints, free), (found.heights - level, together)
        for tables, valid in parts:
            for table, own in zip(tables.swapaxes(0, 1), valid.T, strict=True):
                picked = np.flatnonzero(own)[:: self.every]
                yield smooth[picked].multiply(own) @ table, aside[picked]
        gait.take_up(found.forces, weight)


def set_aside(run: int | np.ndarray, time: np.ndarray) -> np.ndarray:
    """One block of 2 s in every four."""
    return (time // 2 + run) % 4 == 1


def _size(errors: np.ndarray) -> float:
    return float(np.percentile(np.abs(errors), 68.3))
