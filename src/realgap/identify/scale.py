"""The scale of forces, for robots that only servos drive.

Their logs show only ratios: twice the masses, gains and friction would move alike. Left to itself
a fit drifts to a scale where the priors are cheapest, or to that of a gain that was only guessed.
But legs must carry a trunk, and an arm a load, that did not shrink with them. So the masses in
the model set the scale.
"""

from dataclasses import replace

import numpy as np

from realgap.core.parameters import Parameters

FIRM = 0.15  # the share that is left of each link's usual freedom
UNCERTAINTY = 0.12  # how far the model's masses may be off together, as a standard deviation
DRIFTED = 2.0  # times too light or too heavy, at which a fit is brought back to the drawing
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
    """How many times as heavy as in the drawing a typical link is."""
    masses = prior.bodies[:, 0]
    return float(np.exp(np.mean(np.log(values[masses] / prior.mean[masses]))))


def rescaled(prior: Parameters, values: np.ndarray) -> np.ndarray:
    """Values that move the robot alike, with links about as heavy as the drawing's."""
    factor = 1 / mass_ratio(prior, values)
    scaled = values * factor ** _powers(prior)
    # A limit that the logs reached shrank with the rest. One that they did not is still as stated.
    limits = [name.endswith("/max_effort") for name in prior.names]
    scaled[limits] = np.clip(prior.mean, *np.sort([values, values * factor], axis=0))[limits]
    bodies = prior.bodies
    mass = np.clip(scaled[bodies[:, 0]], prior.low[bodies[:, 0]], prior.high[bodies[:, 0]])
    scaled[bodies] *= (mass / scaled[bodies[:, 0]])[:, None]
    return scaled


def _powers(parameters: Parameters) -> np.ndarray:
    """Of the scale, in each quantity."""

    def power(name: str) -> int:
        quantity = name.rpartition("/")[2]
        return (name.startswith("body/") or quantity in FORCES) - (quantity == "compliance")

    return np.array([power(name) for name in parameters.names], int)
