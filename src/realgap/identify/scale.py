"""The scale of forces, for robots that only servos drive.

Their logs show only ratios: twice the masses, gains and friction would move alike. Left to itself
a fit drifts to a scale where the priors are cheapest, or to that of a gain that was only guessed.
But legs must carry a trunk, and an arm a load, that did not shrink with them. So the masses in
the model set the scale.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from realgap.core import inertia
from realgap.core.parameters import Parameters
from realgap.identify.solver import constrained_step
from realgap.identify.windows import Windows
from realgap.sim.rig import Rig

FIRM = 0.15  # the share that is left of each link's usual freedom
UNCERTAINTY = 0.12  # how far the model's masses may be off together, as a standard deviation
DRIFTED = 2.0  # times too light or too heavy, at which a fit is brought back to the nominal model
FORCES = {"armature", "friction", "damping", "twist_damping", "stiction", "cogging_sin"}
FORCES |= {"cogging_cos", "residual_scale", "gain", "kd_scale", "back_emf", "feedforward_scale"}


def is_known(known: Parameters) -> bool:
    """Whether one of these values fixes the scale."""
    return bool(np.any(_powers(known) * known.mean))


def anchored(prior: Parameters) -> Parameters:
    """Holding only a sum of the limbs' moments does not do: other effects stand in for gravity."""
    firm = np.where([name.startswith("body/") for name in prior.names], FIRM, 1)
    return replace(prior, covariance=prior.covariance * np.outer(firm, firm))


def with_uncertainty(fit: Parameters) -> Parameters:
    """The fit, unsure again of the one scale that all its forces share."""
    ray = UNCERTAINTY * fit.mean * _powers(fit)
    return replace(fit, covariance=fit.covariance + np.outer(ray, ray))


def mass_ratio(prior: Parameters, values: np.ndarray) -> float:
    """How many times as heavy as in the nominal model a typical link is."""
    masses = prior.bodies[:, 0]
    return float(np.exp(np.mean(np.log(values[masses] / prior.mean[masses]))))


def rescaled(prior: Parameters, values: np.ndarray) -> np.ndarray:
    """Values that move the robot alike, with links about as heavy as the nominal model's."""
    factor = 1 / mass_ratio(prior, values)
    scaled = values * factor ** _powers(prior)
    # A limit that the logs reached shrank with the rest. One that they did not is still as stated.
    limits = [name.endswith("/max_effort") for name in prior.names]
    scaled[limits] = np.clip(prior.mean, *np.sort([values, values * factor], axis=0))[limits]
    bodies = prior.bodies
    mass = np.clip(scaled[bodies[:, 0]], prior.low[bodies[:, 0]], prior.high[bodies[:, 0]])
    scaled[bodies] *= (mass / scaled[bodies[:, 0]])[:, None]
    return scaled


def as_configured(windows: Windows, fit: Parameters, known: Parameters) -> np.ndarray:
    """The fit's values, with each velocity gain scaled as its known position gain if logs allow.

    A servo's velocity gain and its joint's viscous friction move it alike.
    """
    values = fit.mean.copy()
    for k, joint in enumerate(windows.layout.joints):
        gain, names = f"motor/{joint}/gain", [f"motor/{joint}/kd_scale", f"joint/{joint}/damping"]
        if gain in known.names and set(names) <= set(fit.names) - set(known.names):
            (scale, damping), off = map(fit.index, names), fit[names[0]] - known[gain]
            moved = values[damping] + off * windows.kd[..., k].mean()
            if abs(off) < 2 * fit.std[scale] and moved >= 0:
                values[[scale, damping]] = known[gain], moved
    return values


def by_density(rig: Rig, fit: Parameters, prior: Parameters) -> np.ndarray:
    """Of the values that no log tells from the fit's, those whose links differ mainly in density.

    Once the scale is known this picks the likeliest masses: a CAD model has a part's shape right
    more often than its weight. A slide's moving mass counts as its load, unless a rotor is stated.
    """
    covariance = prior.covariance.copy()
    for columns in prior.bodies:
        block = np.ix_(columns, columns)
        density = covariance[block][0] / max(prior.std[columns[0]], 1e-300)
        covariance[block] = FIRM**4 * covariance[block] + np.outer(density, density)
    for joint in rig.robot.joints:
        name = f"joint/{joint.name}/armature"
        if joint.unit == "m" and name in prior.names and not prior[name]:
            covariance[prior.index(name), prior.index(name)] *= FIRM**4
    free = np.flatnonzero(prior.std > 0)
    std, block = prior.std[free], np.ix_(free, free)
    after, wide, firm = (
        c[block] / std / std[:, None] for c in (fit.covariance, prior.covariance, covariance)
    )
    variances, axes = eigh(after, wide)
    identified, precision = axes[:, variances < 0.8], np.linalg.inv(firm)
    hessian = precision + 1e8 * identified @ identified.T
    return constrained_step(
        prior, fit.mean, hessian, precision @ ((fit.mean - prior.mean)[free] / std)
    )


def _powers(parameters: Parameters) -> np.ndarray:
    """Of the scale, in each quantity."""

    def power(name: str) -> int:
        quantity = name.rpartition("/")[2]
        return (quantity in FORCES or quantity in inertia.QUANTITIES) - (quantity == "compliance")

    return np.array([power(name) for name in parameters.names], int)
