"""A gearbox that rings. Under a fast controller, its resonance decides whether the loop chatters.

At the usual time step that resonance is damped away, so it is fitted at a finer one.
"""

import copy
import itertools
from dataclasses import replace

import numpy as np

from realgap.core import inertia
from realgap.identify import uncertainty
from realgap.identify.effects import Priors
from realgap.identify.selection import Selection
from realgap.identify.solver import Estimate, Solver
from realgap.identify.windows import Windows
from realgap.sim.rig import Rig

STEP = 0.0025  # s: enough for a resonance of about 80 Hz
ROTOR = 0.04  # of a joint's inertia: where a rotor's starts, if rigid motion did not show it
MARGIN = 2.0  # times `least_gain`, since it doubles the cost of every simulation
# Factors on the starting values. A wrong side of the gear for the encoder is a trap for a slope.
SCAN = {"compliance": (0.25, 0.8), "twist_damping": (2, 6), "output_encoder": (0, 2)}


def attempt(
    coarse: Selection, priors: Priors, rig: Rig, fitted: Windows, held_out: Windows
) -> Selection:
    """The model with gearboxes on the finer `rig`, or `coarse` if they do not help there."""
    fine = copy.copy(coarse)
    fine.rig, fine.fitted, fine.held_out = rig, fitted, held_out
    fine.jacobian = copy.copy(coarse.jacobian)
    solver = fine.refine(fitted, rounds=1)  # The finer step alone must earn the gearbox nothing.
    effect = priors.backlash(fine.estimate.parameters, resonant=True)
    before, fine.estimate = fine.error, _with_rotors(solver, fine.estimate.values, priors.driven)
    solver = fine.add(effect)
    grid = list(itertools.product(*SCAN.values()))
    rows = np.tile(fine.estimate.values, (len(grid), 1))
    for quantity, factors in zip(SCAN, np.transpose(grid), strict=True):
        own = [name.endswith(quantity) for name in solver.prior.names] & (solver.prior.std > 0)
        rows[:, own] *= factors[:, None]
    fine.estimate = replace(fine.estimate, values=solver.best(rows))
    fine.refine(fitted, rounds=3, enough=0.0)
    if fine.error < before:
        fine.refine(fitted, rounds=5)
    kept = fine.judge("backlash", fine.error, before, MARGIN)
    coarse.trials = fine.trials
    return fine if kept else coarse


def _with_rotors(solver: Solver, values: np.ndarray, driven: np.ndarray) -> Estimate:
    """Values that move a rigid robot alike, with inertia passed from links to unknown rotors.

    Those keep some from then on: a gearbox with no rotor behind it would show no slope.
    """
    fit, rig = uncertainty.posterior(solver, values, ())[1], solver.jacobian.replay.rig
    low = fit.low.copy()
    for k in np.flatnonzero(driven[: len(rig.dofs)]):
        own, usual = (
            fit.index(f"joint/{rig.robot.joints[k].name}/armature"),
            rig.inertias[rig.dofs[k]],
        )
        if fit.std[own] > 0.7 * ROTOR * usual:
            along = fit.covariance[own] / fit.covariance[own, own]
            values = values + along * (ROTOR * usual - values[own])
            low[own] = ROTOR * usual / 3
    values = np.clip(values, low, fit.high)
    values[fit.bodies] = inertia.made_valid(values[fit.bodies])
    prior = replace(solver.prior, low=low, mean=np.maximum(solver.prior.mean, low))
    return Estimate(prior, np.where(fit.std > 0, values, fit.mean))
