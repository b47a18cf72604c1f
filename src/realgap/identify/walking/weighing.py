"""The order of the estimate, and the scale of its forces.

Commands show only ratios: twice the masses, gains and friction would walk alike. Measured torques
or a known value settle that. Otherwise the model does: by its gains if its limbs' masses agree
with them, and else by those masses, since a gain is more often wrong than a drawing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from realgap.core import inertia
from realgap.core.parameters import Parameters
from realgap.core.progress import Progress
from realgap.identify import scale, uncertainty
from realgap.identify.fit import TorqueResidual
from realgap.identify.walking import dynamics
from realgap.identify.walking.efforts import fit_efforts
from realgap.identify.walking.estimate import Estimator
from realgap.identify.walking.gait import Gait
from realgap.identify.walking.prior import limbs
from realgap.sim.rig import Rig

ROUGH, FINE = 3, 2  # passes before and after what is negligible is set to the model's value
AGREE = 0.1  # the share within which a walk shows the limbs' masses against the gains
NEGLIGIBLE = {dynamics.SOFTENING: 0.08, dynamics.LOAD_FRICTION: 0.03}
SMALL_ZEROS = 0.008  # rad: soft feet alone pass for zeros of this root mean square
ALIKE_GAINS = 0.03  # and for gains that differ by this share
UNSEEN = 0.007  # of the robot's mass: a bias that no error shows, as from where a soft foot bears
LEFT = 0.1  # of such a quantity's spread


@dataclass(frozen=True, eq=False)
class Weighing:
    """Only the simulator's parameters."""

    rig: Rig
    prior: Parameters
    trial: Parameters  # which has not seen the data set aside
    final: Parameters
    weighed: bool  # whether anything but the model sets the scale
    basis: str
    torques: tuple[TorqueResidual, ...]
    warnings: tuple[str, ...]

    def at_width(self, factor: float) -> Parameters:
        wide = uncertainty.widened(self.final, self.prior, factor)
        load = np.where(np.arange(len(wide)) < 10, wide.mean / wide.mean[0], 0)
        load *= UNSEEN * wide.mean[dynamics.masses(self.rig)].sum() * (wide.std > 0)
        wide = replace(wide, covariance=wide.covariance + np.outer(load, load))
        return wide if self.weighed else scale.with_uncertainty(wide)

    def describe(self, factor: float) -> str:
        own, fit = dynamics.masses(self.rig), self.at_width(factor)
        mass, std = fit.mean[own].sum(), np.sqrt(fit.covariance[np.ix_(own, own)].sum())
        load = mass - self.rig.catalog.nominal["body/mass"][own // 10].sum()
        return (
            f"The robot weighs {mass:.2f} kg, so it carries {load:.2f} ± {1.645 * std:.2f} kg "
            f"more than the model. {self.basis}"
        )


def estimate(
    rig: Rig,
    gaits: Sequence[Gait],
    prior: Parameters,
    known: Parameters,
    effects: Collection[str] | None,
    progress: Progress,
) -> Weighing:
    light = np.zeros(len(prior))  # the limbs' mass, as a share of the model's
    own = limbs(rig, gaits[0].feet)
    light[own] = 1 / rig.catalog.nominal["body/mass"][own // 10].sum()
    driven = np.isin(prior.names, dynamics.for_joints(rig, dynamics.GAIN)) & (prior.std > 0)
    gains = driven / max(driven.sum(), 1)
    # A step adds an inertia, so a rotor may seem to have less than none. That must bias nothing.
    rotors = np.array([name.endswith("/armature") for name in prior.names])
    belief = replace(prior, low=np.where(rotors, -np.inf, prior.low))
    if effects is not None and "load_friction" not in effects:
        belief = _without(belief, dynamics.for_joints(rig, dynamics.LOAD_FRICTION))
    estimator, gain, agree = Estimator(rig, gaits, belief), 1.0, False
    for k in range(ROUGH + FINE):
        progress("identify", 0.1 + 0.6 * k / (ROUGH + FINE), "inverse dynamics")
        estimator.linearise()
        informed, torques = fit_efforts(rig, gaits, belief, estimator.values)
        weighed = scale.is_known(known) or any(row.used for row in torques)
        informed = informed if weighed else _held(informed, gains, gain)
        settled = k >= ROUGH and (agree or not weighed)
        values = estimator.solve(_held(informed, light, 1) if settled else informed, False)
        if k < ROUGH and not weighed:
            heavier = float(np.clip(light @ values.mean, 0.2, 5))
            gain, values = gain / heavier, _rescaled(values, 1 / heavier)
        if k == ROUGH - 1:
            off = np.log(max(light @ values.mean if weighed else gain, 1e-3))
            agree = abs(off) < max(AGREE, 2 * np.sqrt(light @ values.covariance @ light))
            if agree and not weighed:
                gain, values = 1.0, _rescaled(values, 1 / gain)
            belief = _pruned(rig, belief, values)
        if k < ROUGH + FINE - 1:
            estimator.values = values
    best = estimator.solve(_held(informed, light, 1) if settled else informed, True).mean
    final = estimator.solve(informed, True).around(best)
    simulated = [
        name
        for name, std in zip(prior.names, belief.std, strict=True)
        if name in rig.catalog.places and (std or name.startswith("body/"))
    ]

    def for_simulator(fit: Parameters) -> Parameters:
        mean = np.clip(_softened(rig, gaits, fit), prior.low, prior.high)
        return replace(fit, mean=mean, low=prior.low).only(simulated)

    basis = _basis(scale.is_known(known), weighed, agree, gain)
    warnings = _warnings(rig, final, light, gain)
    trial, final = map(for_simulator, (values, final))
    return Weighing(rig, prior.only(simulated), trial, final, weighed, basis, torques, warnings)


def _held(prior: Parameters, weights: np.ndarray, value: float) -> Parameters:
    """Given that this sum of its quantities is all but exactly that."""
    along = prior.covariance @ weights
    if (variance := weights @ along) < 1e-8:
        return prior
    mean = prior.mean + along * (value - weights @ prior.mean) / variance
    share = 1 - 1e-6 / max(variance, 1e-6)
    return replace(
        prior, mean=mean, covariance=prior.covariance - share * np.outer(along, along) / variance
    )


def _without(prior: Parameters, names: Sequence[str]) -> Parameters:
    kept = ~np.isin(prior.names, names)
    return replace(prior, covariance=prior.covariance * np.outer(kept, kept))


def _pruned(rig: Rig, prior: Parameters, values: Parameters) -> Parameters:
    """Without the effects that barely show. Kept by chance, each would shift the mass."""
    for kind, least in NEGLIGIBLE.items():
        if dynamics.of_joints(rig, values, kind).max() < least:
            prior = _without(prior, dynamics.for_joints(rig, kind))
    shrink = np.eye(len(prior))
    gains, zeros = (
        np.flatnonzero(np.isin(prior.names, dynamics.for_joints(rig, kind)) & (prior.std > 0))
        for kind in (dynamics.GAIN, dynamics.ZERO)
    )
    if len(gains) and values.mean[gains].std() < ALIKE_GAINS * values.mean[gains].mean():
        shrink[np.ix_(gains, gains)] = LEFT * np.eye(len(gains)) + (1 - LEFT) / len(gains)
    if np.sum(values.mean[zeros] ** 2) < SMALL_ZEROS**2 * len(zeros):
        shrink[zeros, zeros] = LEFT
    return replace(prior, covariance=shrink @ prior.covariance @ shrink.T)


def _rescaled(values: Parameters, factor: float) -> Parameters:
    """A robot that moves alike, with all its forces that many times as large."""
    forces = {*scale.FORCES, *inertia.QUANTITIES, "softening"}
    scaled = np.array([name.rpartition("/")[2] in forces for name in values.names])
    return values.around(np.where(scaled & (values.std > 0), factor, 1) * values.mean)


def _softened(rig: Rig, gaits: Sequence[Gait], fit: Parameters) -> np.ndarray:
    """The simulator's motors are linear, so each gets the gains that it had under these loads."""
    mean, delay = fit.mean.copy(), dynamics.of_joints(rig, fit, dynamics.DELAY)
    demands = np.hstack([g.stretch.demands(delay)[0][:, g.standing] for g in gaits])
    asked = demands[:3].sum(axis=0)
    lost = np.sum(demands[3] * asked, axis=0) / (np.sum(asked**2, axis=0) + 1e-9)
    for kind in dynamics.MOTOR[:3]:
        own = [fit.index(name) for name in dynamics.for_joints(rig, kind)]
        mean[own] += lost * dynamics.of_joints(rig, fit, dynamics.SOFTENING)
    return mean


def _basis(known: bool, weighed: bool, agree: bool, gain: float) -> str:
    if weighed:
        return f"That rests on the {'known values' if known else 'measured torques'}."
    source = "gains, with which its limbs' masses agree"
    source = source if agree else f"limbs, by whose masses the gains are {gain:.2f} of the stated"
    return (
        f"That rests on the model's {source}. To narrow it, log each JOINT.effort, or give a gain "
        "or the trunk's mass as `known` under [identify]."
    )


def _warnings(rig: Rig, fit: Parameters, light: np.ndarray, gain: float) -> tuple[str, ...]:
    own = dynamics.masses(rig)
    ratio = fit.mean[own].sum() / rig.catalog.nominal["body/mass"][own // 10].sum()
    if 0.7 < ratio < 2 and 0.6 < light @ fit.mean < 1.6:
        return ()
    return (
        f"The robot comes out at {ratio:.2g} times the model's mass, and its limbs at "
        f"{light @ fit.mean:.2g} times. Check the gains and the model's units, and that no rope "
        "or hand carried part of its weight.",
    )
