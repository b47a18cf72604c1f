"""The floor's friction, from the forces on the feet.

Shear over load never exceeds it, and equals it while a foot slides.
"""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from realgap.core.parameters import Parameters
from realgap.identify.walking.gait import Gait
from realgap.sim.rig import Rig

NAME = "floor/friction"
SLIDING = (
    0.25  # m/s for a base 0.3 m high. Odometry errs by less, and a foot that creeps is slower.
)
FEWEST, RAREST = 15, 0.01  # of the frames under load: fewer slips than these may be errors
PYRAMID = 0.8  # the mean, over directions, of the share of the friction that MuJoCo's pyramid gives
UNCERTAINTY = 0.2  # as a share: a mean over 40 ms mixes a brief slip with the grip after it
USUAL = (0.5, 1.25)  # of floors


def before(rig: Rig) -> Parameters:
    stated = rig.catalog.parameters([NAME])
    return replace(stated, mean=np.array([np.mean(USUAL)]), covariance=np.array([[0.5**2]]))


def friction(rig: Rig, gaits: Sequence[Gait]) -> tuple[Parameters, Parameters, str]:
    """What the logs show, the floors to simulate, and that in words. All suit the model's cone."""
    forces = np.concatenate([gait.forces[1:-1][gait.firm[1:-1]] for gait in gaits])
    slips = np.concatenate(
        [np.stack([g.track.slips[:-1], g.track.slips[1:]], 2)[g.firm[1:-1]] for g in gaits]
    )[..., :2]
    shear = np.linalg.norm(forces[:, :2], axis=1) + 1e-9
    ratios = shear / forces[:, 2]
    ratios /= PYRAMID if rig.model.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL else 1
    against = -np.einsum("nka,na->nk", slips, forces[:, :2] / shear[:, None])
    sliding = against.min(axis=1) > SLIDING * (rig.home[2] / 0.3) ** 0.25
    sliding &= against.sum(axis=1) > 0.7 * np.linalg.norm(slips.sum(axis=1), axis=1)
    reached, count = np.quantile(ratios, 0.9), sliding.sum()
    # A real slide is among the largest ratios. A heel that lands looks like one, and is not.
    usual = max(np.quantile(ratios, np.clip(1 - 6 * count / len(ratios), 0.3, 0.9)), reached / 2)
    if count >= max(FEWEST, RAREST * len(ratios)) and np.median(ratios[sliding]) > usual:
        low, mean, high = np.quantile(ratios[sliding], [0.25, 0.5, 0.75])
        std = np.hypot(UNCERTAINTY * mean, 2 * (high - low) / np.sqrt(count))
        found = replace(before(rig), mean=np.array([mean]), covariance=np.array([[std**2]]))
        found = replace(found, low=found.mean / 2)
        (low,), (high,) = found.interval()
        said = (
            f"The floor's friction is {mean:.2f}, from {low:.2f} to {high:.2f}. "
            f"Feet slid for {count / len(ratios):.0%} of their time under load."
        )
        return found, found, said
    least = max(0.9 * reached, 0.05)
    low, high = max(least, USUAL[0]), max(least + 0.75, USUAL[1])

    def spanning(start: float) -> Parameters:
        mean, variance = np.array([(start + high) / 2]), np.array([[((high - start) / 3) ** 2]])
        return replace(before(rig), mean=mean, covariance=variance, low=np.array([least]))

    said = (
        f"The feet hardly slipped, so the floor's friction is only bounded from below, at "
        f"{least:.2f}. Training and validation assume {low:.2f} to {high:.2f}. To measure it, log "
        "fast starts and turns."
    )
    return spanning(least), spanning(low), said
