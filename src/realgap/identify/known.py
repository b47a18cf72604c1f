"""Values that the user knows, which are not fitted."""

from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from realgap.core import inertia
from realgap.core.errors import InputError, unknown
from realgap.core.parameters import Parameters
from realgap.sim.catalog import Catalog

VELOCITY_GAIN = 0.45  # how far it may be off, as a share, where the position gain is known
WHERE = "`known` under [identify] in realgap.toml"


def known_values(catalog: Catalog, patterns: Mapping[str, float]) -> Parameters:
    """By name, with no uncertainty. Of two patterns that match a name, the later counts."""
    values: dict[str, float] = {}
    for pattern, value in patterns.items():
        if not (names := [name for name in catalog.places if fnmatchcase(name, pattern)]):
            raise unknown("parameter", pattern, catalog.places, WHERE)
        values |= dict.fromkeys(names, value)
    known = catalog.parameters(list(values)).around(np.array(list(values.values())))
    for name, value, low, high in zip(known.names, known.mean, known.low, known.high, strict=True):
        if not low <= value <= high:
            raise InputError(
                f"{WHERE}: {name} is {value:g}. Give a value from {low:g} to {high:g}."
            )
    return known


def given(prior: Parameters, known: Parameters) -> Parameters:
    """The prior conditioned on those of its quantities that are known.

    What goes with them moves too: a link of known mass keeps its centre of mass and its shape.
    """
    if not (names := [name for name in known.names if name in prior.names]):
        return prior
    mean, covariance = prior.mean.copy(), prior.covariance.copy()
    columns, known = [prior.index(name) for name in names], known.only(names)
    for k, value in zip(columns, known.mean, strict=True):
        if covariance[k, k] > 1e-12 * prior.covariance[k, k]:
            along = covariance[k] / covariance[k, k]
            mean, covariance = (
                mean + along * (value - mean[k]),
                covariance - np.outer(along, covariance[k]),
            )
    covariance[columns], covariance[:, columns] = 0, 0
    for name in [name for name in names if name.endswith("/gain")]:
        partner = name.removesuffix("gain") + "kd_scale"
        if partner in prior.names and covariance[k := prior.index(partner), k] > 0:
            covariance[k] = covariance[:, k] = 0  # One torque constant scales both gains.
            mean[k], covariance[k, k] = known[name], (VELOCITY_GAIN * known[name]) ** 2
    low, high = prior.low.copy(), prior.high.copy()
    low[columns], high[columns] = known.low, known.high
    mean = np.clip(mean, low, high)
    mean[prior.bodies] = inertia.made_valid(mean[prior.bodies])
    mean[columns] = known.mean
    result = replace(prior, mean=mean, covariance=covariance, low=low, high=high)
    if not result.valid(mean[None])[0]:
        raise InputError(
            f"{WHERE}: no real body has that mass, centre and inertia. Inertias are about the "
            "link's origin, and a moment is mass times distance."
        )
    return result


def including(prior: Parameters, known: Parameters) -> Parameters:
    """The prior given what is known, with the known quantities that it lacks at its end."""
    # Free play of zero needs no second hinge.
    further = [
        n for n in known.names if n not in prior.names and (known[n] or not n.endswith("/backlash"))
    ]
    return given(prior, known) + known.only(further)


def without(effect: Parameters, known: Parameters) -> Parameters:
    """The part of an effect that is left to fit. A known value holds in every run."""
    stems = [name.split("/", 2)[2] if name.startswith("run/") else name for name in effect.names]
    return effect.only(
        [n for n, stem in zip(effect.names, stems, strict=True) if stem not in known.names]
    )
