"""What identification found, and its stored form."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.files import intact, read_json, write_json
from realgap.core.parameters import Parameters
from realgap.core.program import Op

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Trial:
    """What one effect bought: mean absolute errors on the data set aside, in rad or m."""

    effect: str
    before: float
    after: float
    kept: bool


@dataclass(frozen=True)
class TorqueResidual:
    """Root mean squares in N m or N. The residuals are on data set aside."""

    joint: str
    measured: float
    model: float  # the residual of the model as it is
    fit: float  # and after the fit by inverse dynamics
    used: bool  # whether its torque was explained well enough to inform the fit


@dataclass(frozen=True, eq=False)
class Fit:
    """A distribution over robots that explain the logs."""

    parameters: Parameters  # best values and their uncertainty
    prior: Parameters  # the same quantities before the logs were used
    training: Parameters  # widened until it covers the data set aside
    widening: float  # by how many times, where the prior leaves room
    coverage: float  # the share of the samples set aside that `training` covers
    residual: tuple[Op, ...]  # from "state" to "force"; empty unless it helped
    observer: dict[str, float]  # for `predict` alone: rates, and a drone's uncorrected values
    timestep: float  # s; the fitted values suit this step
    channels: tuple[str, ...]  # that the logs measure
    # Mean absolute errors on the data set aside, in rad or m: "model", "fit" and "black_box".
    errors: dict[str, float]
    trials: tuple[Trial, ...]
    # A 90% band reaches `band_scale` times (the spread of `training` + `band_floor`).
    band_scale: float
    band_floor: np.ndarray  # (samples, freedoms)
    at_bound: tuple[str, ...]
    inseparable: tuple[dict[str, float], ...]  # each a change that the logs would not show
    # Only the robots that predict the logs about as well as the best. Format 1 lacks it.
    unwidened: Parameters | None = None
    # The values whose variation between runs is in `unwidened`, so that none need be assumed.
    repeatable: tuple[str, ...] = ()
    logged: dict[str, list[float]] = field(default_factory=dict)  # see `identify.excitation`
    examples: dict[str, Any] = field(default_factory=dict)  # windows set aside, for the report
    # The geoms that the logs put inside each other. None, in format 1, is that nothing collides.
    excluded: tuple[tuple[str, str], ...] | None = None
    warnings: tuple[str, ...] = ()  # reasons to distrust the logs or the model
    servo_gains: dict[str, dict[str, int]] = field(default_factory=dict)  # registers, by joint
    # The combinations of inertial numbers that motion can show, each as its terms' coefficients.
    base_parameters: tuple[dict[str, float], ...] = ()
    torque_residuals: tuple[TorqueResidual, ...] = ()
    notes: tuple[str, ...] = ()  # findings in words, such as what a walk says of the payload

    @property
    def plausible(self) -> Parameters:
        """The robots to train on."""
        return _to_simulate(self.training)

    @property
    def likely(self) -> Parameters:
        """The robots to validate on."""
        return _to_simulate(self.unwidened or self.training)

    @property
    def resonant(self) -> bool:
        """Whether it has a gearbox that rings, which needs the fit's own time step."""
        return any(name.endswith("/resonant") for name in self.parameters.names)

    def combined(self, parameters: Parameters) -> Parameters:
        """The base parameters' distribution, given one such as `self.parameters` or `self.prior`.

        Each has the name of its first term.
        """
        terms = self.base_parameters
        matrix = np.array([[each.get(name, 0) for name in parameters.names] for each in terms])
        matrix = matrix.reshape(len(terms), len(parameters))
        covariance = matrix @ parameters.covariance @ matrix.T
        covariance[np.diag_indices(len(terms))] = np.maximum(np.diag(covariance), 0)
        first, far = parameters.only([next(iter(t)) for t in terms]), np.full(len(terms), np.inf)
        return Parameters(first.names, first.units, matrix @ parameters.mean, covariance, -far, far)

    def __str__(self) -> str:
        model, fit, black_box = (1000 * self.errors[k] for k in ("model", "fit", "black_box"))
        lines = [
            f"Error 0.5 s ahead on data set aside, in mrad or mm: {fit:.3g} after the fit, "
            f"{model:.3g} before it, {black_box:.3g} for a black box."
        ]
        lines += [f"- {note}" for note in self.notes]
        for trial in self.trials:
            if trial.kept:
                lines.append(
                    f"- Kept {trial.effect}: {1000 * trial.before:.3g} to {1000 * trial.after:.3g}."
                )
        if dropped := [trial.effect for trial in self.trials if not trial.kept]:
            lines.append(f"- Did not help: {', '.join(dropped)}.")
        for row in self.torque_residuals:
            lines.append(
                f"- Torque residual of {row.joint}: {row.fit:.3g} of {row.measured:.3g} N m or N"
                + (
                    f", from {row.model:.3g}."
                    if row.used
                    else ". It was not used: check its unit and sign."
                )
            )
        if self.at_bound:
            more = f" and {len(self.at_bound) - 6} more" if len(self.at_bound) > 6 else ""
            lines.append(f"- At a bound: {', '.join(self.at_bound[:6])}{more}.")
        if self.inseparable:
            lines.append(f"- Combinations that the logs cannot separate: {len(self.inseparable)}.")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])

    def save(self, path: Path) -> None:
        content = vars(self) | {
            **{name: getattr(self, name).to_dict() for name in _DISTRIBUTIONS},
            "unwidened": self.unwidened and self.unwidened.to_dict(),
            "residual": [step.to_dict() for step in self.residual],
            "trials": [vars(trial) for trial in self.trials],
            "torque_residuals": [vars(row) for row in self.torque_residuals],
        }
        write_json(path, content, FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Fit":
        content = read_json(Path(path), FORMAT_VERSION)
        with intact(path):
            content |= {name: Parameters.from_dict(content[name]) for name in _DISTRIBUTIONS}
            if content.get("unwidened"):
                content["unwidened"] = Parameters.from_dict(content["unwidened"])
            content["logged"] = {
                name: [float(low), float(high)]
                for name, (low, high) in content.get("logged", {}).items()
            }
            old = "warnings" not in content  # format 1
            later = ("warnings", "base_parameters", "torque_residuals", "repeatable", "notes")
            content = dict.fromkeys(later, ()) | content
            for name in ("channels", "at_bound", "inseparable", *later):
                content[name] = tuple(content[name])
            for name in ("widening", "coverage", "timestep", "band_scale"):
                content[name] = float(content[name])
            for name in ("errors", "observer"):
                content[name] = {key: float(value) for key, value in content[name].items()}
            if content.get("excluded") is not None:
                content["excluded"] = tuple((a, b) for a, b in content["excluded"])
            content["examples"] = dict(content["examples"])
            content["residual"] = tuple(map(Op.from_dict, content["residual"]))
            content["trials"] = tuple(Trial(**trial) for trial in content["trials"])
            content["torque_residuals"] = tuple(
                TorqueResidual(**row) for row in content["torque_residuals"]
            )
            content["band_floor"] = np.array(content["band_floor"], float)
            if old:
                content |= {name: _migrated(content[name]) for name in _DISTRIBUTIONS}
            return Fit(**content)


def _to_simulate(robots: Parameters) -> Parameters:
    """Without motors that saturate at under half of their best value, and on the model's floor.

    Logs that never reach a limit leave it a wide Gaussian, though a low one would have shown.
    A fitted floor's height is only where the pose estimator's zero lay.
    """
    kept = np.array([name != "floor/height" for name in robots.names])
    robots = replace(
        robots, mean=robots.mean * kept, covariance=robots.covariance * np.outer(kept, kept)
    )
    limit = [name.endswith("/max_effort") for name in robots.names]
    low = np.where(limit, np.maximum(robots.low, robots.mean / 2), robots.low)
    return replace(robots, low=low)


def _migrated(old: Parameters) -> Parameters:
    """In format 1, the gain of a motor with no joint of its own scaled only its command."""
    names = list(old.names)
    for k, name in enumerate(old.names):
        own = re.fullmatch(r"motor/(?!rotor\d+/)(.+)/gain", name)
        if own and f"joint/{own[1]}/armature" not in names:
            names[k] = f"motor/{own[1]}/command_scale"
    gains = old.only([name for name in old.names if name not in names])
    ones = replace(gains, mean=np.ones(len(gains)), covariance=0 * gains.covariance)
    return replace(old, names=tuple(names)) + ones


_DISTRIBUTIONS = ("parameters", "prior", "training")
