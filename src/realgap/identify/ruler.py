"""The scale of forces, for servos logged on a stand.

Such logs show only ratios: twice the masses, gains and friction would move alike. Left to itself
a fit drifts to a small scale, where the priors are cheapest. That is harmless on a fixed base, but
legs must carry a trunk that did not shrink with them. So the drawing's limbs serve as the ruler.
"""

from dataclasses import replace

import numpy as np

from realgap.core.parameters import Parameters

FIRM = 0.15  # the share that is left of each link's usual freedom
DOUBT = 0.12  # how far the ruler itself may be off, as a standard deviation
FORCES = {"armature", "friction", "damping", "twist_damping", "stiction", "cogging_sin"}
FORCES |= {"cogging_cos", "residual_scale", "gain", "kd_scale", "back_emf"}


def held_to_drawing(prior: Parameters) -> Parameters:
    """Holding only a sum of the limbs' moments does not do: other effects stand in for gravity."""
    firm = np.where([name.startswith("body/") for name in prior.names], FIRM, 1)
    return replace(prior, covariance=prior.covariance * np.outer(firm, firm))


def with_doubt(fit: Parameters) -> Parameters:
    """The fit, unsure again of the one scale that all its forces share."""

    def power(name: str) -> int:
        quantity = name.rpartition("/")[2]
        return (name.startswith("body/") or quantity in FORCES) - (quantity == "compliance")

    ray = DOUBT * fit.mean * [power(name) for name in fit.names]
    return replace(fit, covariance=fit.covariance + np.outer(ray, ray))
