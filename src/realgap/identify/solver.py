"""Robust Gauss-Newton over windows, with bounds and physically valid inertias."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import nnls

from realgap.core import inertia
from realgap.core.parameters import Parameters
from realgap.identify.jacobian import GEAR_STEP, Jacobian, column_trees
from realgap.identify.windows import HORIZON, Windows

# Errors inside a window run together, so half a second of one joint tells about as much as this
# many independent samples. It sets how far the logs outweigh the prior.
SAMPLES_PER_HORIZON = 3.0
DAMPINGS = (1e-8, 1e-3, 5e-2)
ROUGH_DAMPINGS = (1e-3, 3e-2, 0.3)  # Where gears rattle, no undamped step is good.
RESOLUTION = 1e-4  # rad or m: errors smaller than this are not worth chasing


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where a search stands."""

    prior: Parameters
    values: np.ndarray

    @property
    def parameters(self) -> Parameters:
        return self.prior.around(self.values)

    def plus(self, effect: Parameters) -> "Estimate":
        return Estimate(self.prior + effect, np.concatenate([self.values, effect.mean]))


class Solver:
    """Minimises the log of each joint's mean absolute error, plus the prior's penalty.

    That is the likelihood of Laplace errors of unknown size: a bad window counts little, and no
    scale has to be chosen. In the short windows of a balancing robot, each moment of the
    horizon has a size of its own: early errors are small, and show what a fast controller meets.
    """

    def __init__(self, jacobian: Jacobian, windows: Windows, prior: Parameters) -> None:
        self.jacobian, self.windows, self.prior = jacobian, windows, prior
        self.free = np.flatnonzero(prior.std > 0)
        self.std = prior.std[self.free]
        correlation = prior.covariance[np.ix_(self.free, self.free)] / self.std / self.std[:, None]
        self.precision = np.linalg.inv(correlation)  # Steps are in units of the prior's spread.
        self.overlap = len(windows) * HORIZON / windows.seconds
        self._pooled = (
            (-3,) if windows.short else (-3, -2)
        )  # the axes of the errors that share a size

    def errors(self, rows: np.ndarray) -> np.ndarray:
        return self.jacobian.replay.errors(rows, self.windows)

    def cost(self, rows: np.ndarray, errors: np.ndarray) -> np.ndarray:
        offset = (rows - self.prior.mean)[:, self.free] / self.std
        size, evidence = self._size(errors)
        penalty = np.einsum("ni,ij,nj->n", offset, self.precision, offset) / 2
        return np.sum(np.log(size) * evidence, axis=(1, 2, 3)) + penalty

    def improve(
        self, values: np.ndarray, rounds: int, fresh_from: int = 0, enough: float = 0.004
    ) -> np.ndarray:
        """Stops once a round lowers the error by less than the share `enough`.

        Jacobian of the parameters before `fresh_from` are reused from an earlier search.
        """
        errors = self.errors(values[None])
        cost, total = self.cost(values[None], errors)[0], self._size(errors)[1].sum()
        for _ in range(rounds):
            self.jacobian.measure(values, errors[0], self.windows, fresh_from)
            rows = self._steps(values, errors[0])
            trials = self.errors(rows)
            costs = self.cost(rows, trials)
            best = int(np.argmin(costs))
            gain = cost - costs[best]
            if gain > 0:
                values, errors, cost = rows[best], trials[best][None], costs[best]
            if gain < enough * total:
                break
        return values

    def best(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argmin(self.cost(rows, self.errors(rows)))]

    def linear(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Flat errors, their weights in the cost, and the error that counts as small for each."""
        size, evidence = self._size(errors[None])
        present = np.isfinite(errors)
        weight = (
            present * evidence / size[0] / np.maximum(present.sum(self._pooled, keepdims=True), 1)
        )
        small = np.broadcast_to(0.2 * size[0], errors.shape)
        return np.nan_to_num(errors).ravel(), weight.ravel(), small.ravel()

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Two factors of d(flat errors) / d(free parameters in units of the prior's spread)."""
        return self.jacobian.table, self.jacobian.coordinates[:, self.free] * self.std

    def _size(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = np.isfinite(errors[:1]).sum(self._pooled, keepdims=True)[0]
        size = np.nansum(np.abs(errors), self._pooled, keepdims=True) / np.maximum(count, 1)
        size += RESOLUTION
        return size, SAMPLES_PER_HORIZON * count / errors.shape[2] / self.overlap

    def _blocks(self) -> list[tuple[Any, Any, np.ndarray]]:
        """The rows, columns and entries of the table for each kinematic tree. The rest is zero."""
        table, trees = self.jacobian.table, column_trees(self.jacobian.replay.rig, self.windows)
        if len(set(trees)) == 1:
            return [(slice(None), slice(None), table)]
        trees, blocks = np.resize(trees, len(table)), []
        for tree in np.unique(trees):
            columns = (block := table[own := trees == tree]).any(axis=0)
            blocks.append((own, columns, block[:, columns]))
        return blocks

    def _steps(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        flat, weight, small = self.linear(errors)
        table, coordinates = self.factors()
        pull = self.precision @ ((values - self.prior.mean)[self.free] / self.std)
        step, blocks = np.zeros(len(self.free)), self._blocks()
        for _ in range(3):  # Reweighting on the linear model is cheap beside simulating.
            weights = weight / np.hypot(flat + table @ (coordinates @ step), small)
            hessian = self.precision.copy()
            for own, columns, block in blocks:
                weighted = block * np.sqrt(weights[own])[:, None]
                hessian += coordinates[columns].T @ (weighted.T @ weighted) @ coordinates[columns]
            gradient = coordinates.T @ ((flat * weights) @ table) + pull
            step = -cho_solve(cho_factor(hessian + 1e-3 * np.diag(np.diag(hessian))), gradient)
        stiffness = np.diag(np.diag(hessian - self.precision) + 1)
        rows = [
            constrained_step(self.prior, values, hessian + d * stiffness, gradient)
            for d in (ROUGH_DAMPINGS if self.jacobian.step == GEAR_STEP else DAMPINGS)
        ]
        return np.array([*rows, (values + rows[0]) / 2, (3 * values + rows[2]) / 4])


def constrained_step(
    prior: Parameters, values: np.ndarray, hessian: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """The best of the quadratic model inside the bounds and among valid inertias.

    The model is of a step from `values`, in the free parameters, in units of the prior's spread.
    """
    free, root = np.flatnonzero(prior.std > 0), np.linalg.cholesky(hessian)
    best = values.copy()
    best[free] -= cho_solve((root, True), gradient) * prior.std[free]
    unit = np.eye(len(values))
    lower, upper = (free[np.isfinite(bound[free])] for bound in (prior.low, prior.high))
    normals, levels = [unit[lower], -unit[upper]], [prior.low[lower], -prior.high[upper]]
    bodies = [columns for columns in prior.bodies if prior.std[columns].any()]
    result = values
    for _ in range(5):  # Valid inertias form a cone, which planes close in on.
        for columns in bodies:
            normals.append(inertia.walls(result[columns]) @ unit[columns])
            levels.append(np.full(3, 1e-3 * prior.std[columns[4]]))
        normal, level = np.concatenate(normals), np.concatenate(levels)
        whitened = solve_triangular(root, (normal[:, free] * prior.std[free]).T, lower=True)
        shift = solve_triangular(root.T, _shortest(whitened.T, level - normal @ best))
        result = best.copy()
        result[free] += shift * prior.std[free]
        result = np.clip(result, prior.low, prior.high)
        if prior.valid(result[None])[0]:
            return result
    result[prior.bodies] = inertia.made_valid(result[prior.bodies])
    return np.where(prior.std > 0, result, values)


def recentred(estimate: Estimate, endings: tuple[str, ...], chosen: np.ndarray) -> Estimate:
    """For scales known only to an order of magnitude: a prior of ±100% about the value found."""
    prior = estimate.prior
    scales = np.array([name.endswith(endings) for name in prior.names]) & chosen
    factor = np.where(
        scales, np.maximum(estimate.values / np.where(scales, prior.mean, 1), 1e-3), 1
    )
    covariance = prior.covariance * np.outer(factor, factor)
    return Estimate(
        replace(prior, mean=prior.mean * factor, covariance=covariance), estimate.values
    )


def _shortest(normal: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The shortest vector y with normal @ y >= level, by Lawson and Hanson's reduction."""
    length = np.maximum(np.linalg.norm(normal, axis=1), 1e-300)
    reach = np.max(level / length, initial=0)
    if reach <= 0:
        return np.zeros(normal.shape[1])
    system = np.vstack([normal.T / length, level / length / reach])
    target = np.append(np.zeros(normal.shape[1]), 1)
    rest = system @ nnls(system, target, maxiter=50 * len(level))[0] - target
    return -rest[:-1] / min(rest[-1], -1e-12) * reach
