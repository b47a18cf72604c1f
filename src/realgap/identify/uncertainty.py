"""How sure a fit may be, and a distribution wide enough to train on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh, qr

from realgap.core.parameters import Parameters
from realgap.identify.solver import Solver

LEVEL = 0.9  # of bands
DRAWS = 19  # The lowest and highest of 19 draws bound 90% of further ones.
COVERED = 0.8  # the share of the samples set aside that the training distribution must reach
FLOORS = (0.3, 1.0, 3.0)  # of a band, as shares of the mean error
WIDENINGS = (1.0, 1.6, 2.5, 4.0, 6.0)
# Some of a wrong model's bias leaves no trace in the errors. It is taken to be as large as a
# change of the parameters that would move the predictions by this share of the error.
HIDDEN_BIAS = 0.85


def posterior(
    solver: Solver, values: np.ndarray, alternatives: Sequence[np.ndarray]
) -> tuple[Parameters, Parameters]:
    """The best values with a covariance that does not trust the model.

    It is a sandwich estimate: the pull of each block of time, and of each log, on the parameters
    is one observation, so errors that run together count once. To that is added how far the
    values moved under the `alternatives`, models with a further effect that fit about as well.

    The first has that and a hidden bias, so that its intervals hold the true values. The second has
    neither: such shifts make up for an effect that the model lacks, and leave the motion as it is.
    """
    prior, windows, free = solver.prior, solver.windows, solver.free
    flat, weight, small = solver.linear(solver.errors(values[None])[0])
    table, coordinates = solver.factors()
    length = np.hypot(flat, small)
    weighted = table * (weight / (5 * small))[:, None]
    information = coordinates.T @ (weighted.T @ table) @ coordinates
    pulls = (table * (weight * flat / length)[:, None]).reshape(len(windows), -1, table.shape[1])
    pulls = pulls.sum(axis=1) @ coordinates
    scatter = np.zeros_like(information)
    for groups in (windows.block, windows.run):
        members = np.unique(groups)[:, None] == groups
        sums = members @ pulls
        sums -= sums.mean(axis=0)
        scatter += sums.T @ sums * len(sums) / max(len(sums) - 1, 1) / 2

    strengths, axes = eigh(information, solver.precision)  # axes: unit variance under the prior
    strengths = np.maximum(strengths, 0)
    evidence = float(weight @ (5 * small))
    hidden = strengths * HIDDEN_BIAS**2 * evidence / max(np.sum(strengths > 1), 1)
    meat = np.diag(1 + strengths) + axes.T @ scatter @ axes
    whitened = meat / np.outer(1 + strengths, 1 + strengths)
    wide = whitened + np.diag(hidden / (1 + strengths) ** 2)
    for alternative in alternatives:
        shift = (
            axes.T @ solver.precision @ (np.pad(alternative, (0, len(values)))[free] / solver.std)
        )
        wide += np.outer(shift, shift) / np.sqrt(len(alternatives))
    root = solver.std[:, None] * axes

    def unwhitened(matrix: np.ndarray) -> Parameters:
        covariance = np.zeros_like(prior.covariance)
        covariance[np.ix_(free, free)] = root @ matrix @ root.T
        return widened(replace(prior, mean=values, covariance=covariance), prior, 1.0)

    return unwhitened(wide), unwhitened(whitened)


def widened(fit: Parameters, prior: Parameters, factor: float) -> Parameters:
    """`factor` times as wide, but in no direction wider than the prior."""
    free, variances, root = _against_prior(fit, prior)
    covariance = np.zeros_like(fit.covariance)
    covariance[np.ix_(free, free)] = (root * np.clip(factor**2 * variances, 0, 1)) @ root.T
    return replace(fit, covariance=covariance)


def calibrate(
    errors_of_draws: Callable[[float], np.ndarray], errors: np.ndarray
) -> tuple[float, float, float, np.ndarray]:
    """The least widening that covers the data set aside, its coverage, a band's scale and floor.

    `errors` are the best values', and `errors_of_draws` gives those of draws at a widening.
    """
    present = np.isfinite(errors)
    noise = _typical(errors)[0]  # One sample ahead, the error is the sensor's and the observer's.
    for widening in WIDENINGS:
        draws = np.nan_to_num(errors_of_draws(widening))
        low, high = np.quantile(draws, [0.5 - LEVEL / 2, 0.5 + LEVEL / 2], axis=0, method="weibull")
        coverage = float(((low < noise) & (high > -noise))[present].mean())
        if coverage >= COVERED:
            break
    return widening, coverage, *band(errors, draws)


def band(errors: np.ndarray, draws: np.ndarray) -> tuple[float, np.ndarray]:
    """A scale and a floor, with which `scale * (spread + floor)` holds `LEVEL` of the errors.

    Only the draws' spread grows where the logs never went. So the floor is the lowest that gives
    nearly the narrowest band.
    """
    present, bands, widths = np.isfinite(errors), [], []
    apart, typical = spread(draws), _typical(errors)
    for share in FLOORS:
        floor = share * typical + 1e-6
        ratio = (np.abs(errors) / (apart + floor))[present]
        # The conformal allowance for few windows, unless it would rest on a single wild one.
        plain, allowed = np.quantile(ratio, [LEVEL, min(LEVEL * (1 + 1 / len(errors)), 0.95)])
        bands.append((float(min(allowed, 1.25 * plain)), floor))
        widths.append(bands[-1][0] * (apart + floor)[present].mean())
    return bands[int(np.argmax(np.array(widths) <= 1.2 * min(widths)))]


def spread(draws: np.ndarray) -> np.ndarray:
    """The median distance of draws from their median. A mean would rest on a few wild ones."""
    return np.nanmedian(np.abs(draws - np.nanmedian(draws, axis=0)), axis=0)


def at_bound(fit: Parameters) -> tuple[str, ...]:
    gap = np.minimum(fit.mean - fit.low, fit.high - fit.mean)
    return tuple(np.array(fit.names, object)[(gap <= 1e-3 * fit.std) & (fit.std > 0)])


def inseparable(fit: Parameters, prior: Parameters) -> tuple[dict[str, float], ...]:
    """Joint changes that the logs would not show, though they would show each part alone.

    Each gives how far its quantities move, in their own units.
    """
    free, variances, root = _against_prior(fit, prior)
    std = prior.std[free]
    inverse = np.linalg.inv(root / std[:, None])
    alone = np.sum(inverse**2 * (1 / np.maximum(variances, 1e-12) - 1)[:, None], axis=0)
    felt = alone > 25  # Alone, the logs would narrow it five times or more.
    hidden = (root / std[:, None])[np.ix_(felt, variances > 0.5)]
    basis, sizes, _ = np.linalg.svd(hidden, full_matrices=False)
    basis = basis[:, sizes > 0.3]
    if not basis.size:
        return ()
    # Of all bases of that space, one with a single pivot in each vector has the fewest terms.
    pivots = qr(basis.T, pivoting=True)[2][: basis.shape[1]]
    names, units = np.array(fit.names, object)[free][felt], std[felt]
    found = []
    for change in (basis @ np.linalg.inv(basis[pivots])).T:
        largest = [k for k in np.argsort(-np.abs(change))[:6] if abs(change[k]) > 0.15]
        if len(largest) > 1:
            found.append({names[k]: float(change[k] * units[k]) for k in largest})
    return tuple(found)


def _typical(errors: np.ndarray) -> np.ndarray:
    """(samples, freedoms): the mean size over the windows."""
    return np.nansum(np.abs(errors), axis=0) / np.maximum(np.isfinite(errors).sum(axis=0), 1)


def _against_prior(fit: Parameters, prior: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Axes along which both are uncorrelated: the fit's variances there, the prior's being 1."""
    free = np.flatnonzero(prior.std > 0)
    std, block = prior.std[free], np.ix_(free, free)
    before, after = (p.covariance[block] / std / std[:, None] for p in (prior, fit))
    variances, axes = eigh(after, before)
    return free, variances, std[:, None] * (before @ axes)
