"""What is believed about a legged robot before it has walked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core import inertia
from realgap.core.parameters import Parameters
from realgap.identify import scale
from realgap.identify.regressor import carried_by
from realgap.identify.walking import dynamics
from realgap.identify.walking.soles import Sole
from realgap.sim.rig import Rig

PAYLOAD = 0.3  # of the robot's mass
TOGETHER = 0.3  # the share by which all gains may be off, and likewise all the limbs' masses
APART = 0.04  # and by which one gain may differ from the others


def stated(rig: Rig) -> Parameters:
    """The equations' `columns` as the model has them. What the simulator lacks is zero."""
    names = dynamics.columns(rig)
    lacking = [name for name in names if name not in rig.catalog.places]
    none, unbounded = np.zeros(len(lacking)), np.full(len(lacking), np.inf)
    zeros = Parameters(tuple(lacking), ("",) * len(lacking), none, np.diag(none), none, unbounded)
    return (rig.catalog.parameters([n for n in names if n not in lacking]) + zeros).only(names)


def limbs(rig: Rig, soles: Sequence[Sole]) -> np.ndarray:
    """The columns of all masses but those that may carry a payload.

    Those are the base, and the heaviest link that is no part of a leg.
    """
    carried, own = carried_by(rig, rig.dofs), dynamics.masses(rig) // 10
    legs = carried[np.isin(rig.bodies, [sole.link for sole in soles])].any(axis=0)
    heaviest = np.argmax((rig.catalog.nominal["body/mass"] * ~carried[:, legs].any(axis=1))[own])
    return 10 * np.delete(own, [0, int(heaviest)])


def prior(rig: Rig, soles: Sequence[Sole], usual: Parameters) -> Parameters:
    """Over the `columns`, from the `usual` prior of a fit, which says what the logs exercise."""
    model = stated(rig)
    whole = (usual + model.only([n for n in model.names if n not in usual.names])).only(model.names)
    covariance, mean, light = whole.covariance.copy(), whole.mean, limbs(rig, soles)
    own = (light[:, None] + np.arange(10)).ravel()
    covariance[np.ix_(own, own)] *= scale.FIRM**2
    covariance[np.ix_(own, own)] += TOGETHER**2 * np.outer(mean[own], mean[own])
    trunks = np.setdiff1d(dynamics.masses(rig), light)
    for body in trunks[:, None] + np.arange(10):
        mass, centre, _ = inertia.unpack(mean[body])
        load = PAYLOAD * mean[dynamics.masses(rig)].sum() * mass / mean[trunks].sum()
        places = centre + 0.3 * rig.home[2] * np.vstack([np.eye(3), -np.eye(3)])
        ways = inertia.pack(np.full(6, load), places, np.zeros((3, 3)))
        covariance[np.ix_(body, body)] += ways.T @ ways / 6

    def of(kind: str) -> np.ndarray:
        return np.array([whole.index(name) for name in dynamics.for_joints(rig, kind)])

    def spread(columns: np.ndarray, apart: float, together: float = 0.0) -> None:
        covariance[np.ix_(columns, columns)] = apart**2 * np.eye(len(columns)) + together**2

    driven, free = whole.std[of(dynamics.GAIN)] > 0, whole.std > 0
    gains, dampers, pushes = (of(kind)[free[of(kind)]] for kind in dynamics.MOTOR[:3])
    spread(np.concatenate([gains, dampers, pushes]), APART, TOGETHER)  # One torque constant.
    covariance[np.ix_(dampers, dampers)] += 0.1**2
    spread(of(dynamics.SOFTENING)[driven], 0.002, 0.2)
    spread(of(dynamics.LOAD_FRICTION)[driven], 0.01, 0.1)
    spread(of(dynamics.DELAY)[driven], 0.001, 0.02)
    spread(of(dynamics.ZERO)[free[of(dynamics.ZERO)]], 0.015)
    spread(np.array([whole.index(dynamics.SINK)]), 0.03)
    spread(np.array([whole.index(dynamics.ROLLING)]), 0.005)
    low = whole.low.copy()
    low[of(dynamics.DELAY)] = -rig.timestep / 2  # as early as a step can feel its command
    return replace(whole, covariance=covariance, low=low)
