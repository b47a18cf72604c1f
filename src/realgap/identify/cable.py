"""A held cable's stiffness, damping and curl, from points on it that a tracker follows.

The arm is moved as its encoders say, so no error of its own model is blamed on the cable.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from realgap.core.errors import InputError, unknown
from realgap.core.files import intact, read_json, write_json
from realgap.core.log import Log
from realgap.core.parameters import Parameters
from realgap.core.progress import Progress, silent
from realgap.identify.markers import HORIZON, LOST, Swings, channels_of
from realgap.sim.cable import END, RELAXATION, SAGGING, Cable
from realgap.sim.catalog import KINDS
from realgap.sim.rig import Rig

FORMAT_VERSION = 1
MOST = 24  # windows
TYPICAL = (
    0.003  # m. Errors over about this count as Laplace's do, so a stray marker matters little.
)
WILD = 3.0  # times the median error, past which a window is not fitted
INDEPENDENT = 3  # samples, which a coordinate's errors in one window are worth
# The unknowns are the logarithms of the stiffness and of the damping over it, two curls, and the
# tracker's delay and offset. These are the spreads of their prior, and their finite differences.
SPREADS = np.array([2.3, 1.5, 1.0, 1.0, 0.05, 0.005, 0.005, 0.005])
STEPS = np.array([1e-3, 1e-2, 1e-3, 1e-3, 1e-4])
SIMULATED = ("stiffness", "damping", "curl_1", "curl_2")
# A few segments are not a continuous rod. This is the spread that their bias adds to each unknown.
COARSENESS = np.array([0.04, 0.15, 0.03, 0.03, 0.002, 0, 0, 0])


@dataclass(frozen=True, eq=False)
class CableFit:
    name: str
    parameters: Parameters  # the cable's, and the delay of the tracker
    second_moment: float  # m⁴: the stiffness times this is the bending stiffness EI
    offset: tuple[float, ...]  # m, of the tracker's readings from the model's frame
    errors: dict[str, float]  # m, in the median window of those set aside: "model" and "fit"
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        low, high = self.parameters.interval(0.9)
        quantities = [name.rpartition("/")[2] for name in self.parameters.names]
        spans = dict(zip(quantities, np.c_[self.parameters.mean, low, high], strict=True))
        shown = [("Bending stiffness", "stiffness", self.second_moment, "N m²")]
        shown += [("Bending damping", "damping", self.second_moment, "N m² s")]
        shown += [(f"Curl about axis {k}", f"curl_{k}", 1, "rad") for k in (1, 2)]
        shown += [("The tracker's delay", "delay", 1000, "ms")]
        lines = [
            f"Error of the points on {self.name} up to {HORIZON:g} s ahead, on data set aside: "
            f"{1000 * self.errors['fit']:.1f} mm after the fit, {1000 * self.errors['model']:.1f} "
            "before it. With 90% intervals:"
        ]
        for label, key, scale, unit in shown:
            if key in spans:
                best, least, most = spans[key] * scale
                lines.append(f"- {label}: {best:.3g} {unit} ({least:.3g} to {most:.3g}).")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])

    def save(self, path: Path) -> None:
        write_json(path, vars(self) | {"parameters": self.parameters.to_dict()}, FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "CableFit":
        content = read_json(path, FORMAT_VERSION)
        with intact(path):
            content |= {name: tuple(content[name]) for name in ("offset", "warnings")}
            content["parameters"] = Parameters.from_dict(content["parameters"])
            return CableFit(**content)


def fit_cable(
    rig: Rig,
    cable: Cable,
    logs: Sequence[Log],
    markers: Mapping[str, float] = {},
    known: Mapping[str, float] = {},
    progress: Progress = silent,
) -> CableFit:
    """`markers` are points besides the free end, each with its distance from the held end in m.

    Motion shows only the stiffness and damping per unit of mass, so the mass is the model's.
    """
    swings = Swings.tiling(rig, cable, logs, markers, MOST)
    problem, aside = _Problem(swings, known), np.arange(len(swings)) % 3 == 1
    progress("cable", 0.0, "searching")
    values = problem.scan()
    values = problem.solve(values, _calm(_misses(problem.errors(values[None])), ~aside))[0]
    stated = swings.predicted([], np.zeros((1, 0)), np.zeros(1)) - swings.measured
    misses = {"model": _misses(stated), "fit": _misses(problem.errors(values[None]))}
    errors = {key: float(np.median(each[aside])) for key, each in misses.items()}
    progress("cable", 0.7, "on all the data")
    values, covariance = problem.solve(values, calm := _calm(misses["fit"], aside | True))
    progress("cable", 1.0, f"{1000 * errors['fit']:.1f} mm")

    warnings, spread = [], np.sqrt(np.diag(covariance))
    if errors["fit"] > 0.06 * cable.distances[-1]:
        warnings.append(
            "the cable's model explains these logs badly. Check `cable_length`, `tip`, `markers` "
            "and the tracker's frame, and that the cable touched nothing."
        )
    if not calm.all():
        warnings.append(
            f"{np.sum(~calm)} of {len(calm)} stretches of the logs were left out, since the cable "
            "whipped or was touched there."
        )
    if spread[1] > 0.5:
        warnings.append("the damping is barely known. Record jerks, each followed by a free swing.")
    elif problem.free[1] and values[1] < problem.low[1] + 0.01:
        warnings.append("the damping is the least that this `timestep` allows. Shorten that.")
    parameters, moment = problem.parameters(values, covariance), cable.material.second_moment
    offset = tuple(values[5:].tolist())
    return CableFit(cable.name, parameters, moment, offset, errors, tuple(warnings))


def predict_cable(
    rig: Rig, cable: Cable, log: Log, markers: Mapping[str, float], fit: CableFit | None
) -> Log:
    """The log with its points filled in after the free end's last sample, from its joints."""
    seen = np.isfinite(log.table(channels_of([END]))).all(axis=1)
    cut = log.time[seen][-1] if seen.any() else log.time[0] - 1e-9
    if not (ahead := log.time > cut).any():
        return log
    swings, values = Swings.after(rig, cable, log, markers, cut), {}
    if fit:
        values = dict(zip(fit.parameters.names, fit.parameters.mean, strict=True))
    own = {name: value for name, value in values.items() if name.startswith("soft/")}
    delay = np.array([values.get(f"sensor/{END}.position_x/delay", 0.0)])
    points = swings.predicted(list(own), np.array([list(own.values())]), delay)[0, 0]
    if np.abs(points).max() > LOST / 2:
        raise InputError(
            f"{log.name}: the cable's simulation diverged. Shorten `timestep` in realgap.toml."
        )
    points += fit.offset if fit else 0
    channels = dict(log.channels)
    for name, curve in zip(
        channels_of(swings.markers), points.reshape(len(points), -1).T, strict=True
    ):
        if name in channels:
            channels[name] = np.append(channels[name][~ahead], curve)
    return replace(log, channels=channels)


def _misses(errors: np.ndarray) -> np.ndarray:
    """The first candidate's mean distance in each window."""
    return np.nanmean(np.linalg.norm(errors[0], axis=-1), axis=(1, 2))


def _calm(misses: np.ndarray, among: np.ndarray) -> np.ndarray:
    """A whipping cable is chaotic: its errors and their slopes would drown the other windows'."""
    return among & (misses <= WILD * np.median(misses[among]))


class _Problem:
    """Least squares over the unknowns that `SPREADS` lists, but for those that are known."""

    def __init__(self, swings: Swings, known: Mapping[str, float]) -> None:
        self.swings, cable, rig = swings, swings.cable, swings.rig
        material, length, stem = cable.material, cable.distances[-1], f"soft/{cable.name}/"
        if not material.second_moment:
            raise InputError(
                f"{cable.name} has no bending stiffness to fit. Give its flex an <elasticity>."
            )
        own = [name for name in rig.catalog.places if name.startswith(stem)]
        self.known: dict[str, float] = {}
        for pattern, value in known.items():
            if not (matches := [name for name in own if fnmatchcase(name, pattern)]):
                raise unknown("parameter", pattern, own, "`known` in realgap.toml")
            self.known |= dict.fromkeys(matches, value)
        self.fitted = [stem + quantity for quantity in SIMULATED]
        self.names = list(dict.fromkeys([*self.fitted, *self.known]))
        self.free = np.array([name not in self.known for name in self.fitted] + [True] * 4)
        self.free[2:4] &= material.soft.flex < 0
        usual = 9.81 * material.mass * length**2 / SAGGING / material.second_moment
        self.prior = np.append(np.log([usual, RELAXATION]), np.zeros(6))
        self.low, self.high = self.prior - 3 * SPREADS, self.prior + 3 * SPREADS
        self.low[1] = np.log(rig.timestep / 2) if material.soft.flex < 0 else self.low[1]

    def rows(self, values: np.ndarray) -> np.ndarray:
        """(candidates, names)."""
        stiffness = self.known.get(self.fitted[0], np.exp(values[:, 0])) + 0 * values[:, 0]
        rows = np.zeros((len(values), len(self.names)))
        rows[:, :4] = np.column_stack([stiffness, stiffness * np.exp(values[:, 1]), values[:, 2:4]])
        rows[:, [self.names.index(name) for name in self.known]] = list(self.known.values())
        return rows

    def errors(self, values: np.ndarray, windows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(candidates, windows, samples, markers, 3), and NaN where there is no sample."""
        swings = self.swings[windows]
        points = swings.predicted(self.names, self.rows(values), values[:, 4])
        return points + values[:, None, None, None, 5:] - swings.measured

    def scan(self) -> np.ndarray:
        """The best of stiffnesses a factor of two apart, on two windows."""
        candidates = self.prior + np.outer(np.log(2) * np.arange(-7, 8), np.eye(8)[0])
        errors = np.nanmean(np.abs(self.errors(candidates, slice(0, 4, 2))), axis=(2, 3, 4))
        return candidates[errors.min(axis=1).argmin()]

    def solve(self, start: np.ndarray, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best values, and their covariance from how the windows disagree about them."""
        free, count = self.free, int(windows.sum())
        samples = np.isfinite(self.swings[windows].measured[..., 0]).sum() / count
        weight, simulated = np.sqrt(INDEPENDENT / samples), np.flatnonzero(free[:5])

        def whole(x: np.ndarray) -> np.ndarray:
            values = start.copy()
            values[free] = x
            return values

        def softened(errors: np.ndarray) -> np.ndarray:
            errors = np.nan_to_num(errors.reshape(len(errors), -1)) / TYPICAL
            return weight * errors / (1 + errors**2) ** 0.25

        @lru_cache(1)  # One batch gives both, for little more than either.
        def linearised(*x: float) -> tuple[np.ndarray, np.ndarray]:
            nudges = np.vstack([np.zeros(8), np.eye(8)[simulated] * STEPS[simulated, None]])
            errors = self.errors(whole(np.array(x)) + nudges, windows)
            flat = softened(np.vstack([errors, [errors[0] + 1e-6 * axis for axis in np.eye(3)]]))
            slopes = (flat[1:] - flat[0]).T / np.append(STEPS[simulated], [1e-6] * 3)
            penalty = (x - self.prior[free]) / SPREADS[free]
            return np.append(flat[0], penalty), np.vstack([slopes, np.diag(1 / SPREADS[free])])

        found = least_squares(
            lambda x: linearised(*x)[0],
            np.clip(start, self.low, self.high)[free],
            lambda x: linearised(*x)[1],
            (self.low[free], self.high[free]),
            x_scale="jac",
            ftol=0.01,
            max_nfev=15,
        )
        data = slice(-int(free.sum()))
        pulls = (found.jac * found.fun[:, None])[data].reshape(count, -1, free.sum()).sum(axis=1)
        scatter = np.cov(pulls.T) * count + np.diag(SPREADS[free] ** -2.0)
        inverse, covariance = np.linalg.inv(found.jac.T @ found.jac), np.diag(COARSENESS**2 * free)
        covariance[np.ix_(free, free)] += inverse @ scatter @ inverse
        return whole(found.x), covariance

    def parameters(self, values: np.ndarray, covariance: np.ndarray) -> Parameters:
        """In the catalog's units, with bounds that keep a vague Gaussian off zero."""
        row, count = self.rows(values[None])[0], len(self.names)
        slopes = np.zeros((count + 3, 8))  # of the parameters, by the unknowns
        slopes[:4, :4], slopes[1, 0], slopes[count:, 4] = np.diag([*row[:2], 1, 1]), row[1], 1
        slopes[:4] *= self.free[:4, None]
        names = (*self.names, *(f"sensor/{channel}/delay" for channel in channels_of([END])))
        kinds = [KINDS[f"{name.partition('/')[0]}/{name.rpartition('/')[2]}"] for name in names]
        low, high = np.array([(kind.low, kind.high) for kind in kinds]).T
        low[:2] = row[:2] * np.exp(-3 * np.sqrt(np.diag(covariance)[:2].cumsum()))
        mean, units = np.append(row, [max(values[4], 0)] * 3), tuple(kind.unit for kind in kinds)
        found = Parameters(names, units, mean, slopes @ covariance @ slopes.T, low, high)
        is_chain = self.swings.cable.material.soft.flex < 0
        return found.only([name for name in names if is_chain or name not in self.fitted[2:]])
