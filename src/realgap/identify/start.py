"""A global search for where to start, since a gain can be wrong by a factor of fifty."""

import numpy as np

from realgap.core.parameters import Parameters
from realgap.identify.replay import Replay
from realgap.identify.windows import Windows

CANDIDATES, ELITE, ROUNDS = 64, 8, 5
# The standard deviation of the first guesses, in natural logarithms.
SPREADS = {"gain": 2.0, "kd_scale": 1.5, "max_effort": 0.7, "armature": 1.0, "friction": 1.0}
SPREADS |= {"damping": 1.2, "delay": 1.0, "lag": 0.7}


def search(replay: Replay, prior: Parameters, windows: Windows, seed: int) -> np.ndarray:
    """The cross-entropy method over motors and joints. Each joint keeps what suits it best."""
    rig, rng = replay.rig, np.random.default_rng(seed)
    places = [rig.catalog.places.get(name, ("", 0)) for name in prior.names]
    spread = np.array([SPREADS.get(kind.partition("/")[2], 0.0) for kind, _ in places])
    joint = np.array([member for _, member in places])
    columns = np.flatnonzero((spread > 0) & (joint < len(rig.dofs)) & (prior.std > 0))
    if not len(columns):
        return prior.mean
    # A torque gain is known well, so it may move only as far as its prior says.
    relative = prior.std[columns] / np.maximum(prior.mean[columns], 1e-12)
    spread = np.where(relative < 0.5, relative, spread[columns])
    centre = np.log(np.maximum(prior.mean[columns], 0.2 * prior.std[columns]))
    joint, best = joint[columns] + 6 * rig.robot.floating, prior.mean
    for _ in range(ROUNDS):
        draws = centre + spread * rng.standard_normal((CANDIDATES, len(columns)))
        draws[0] = centre
        rows = np.tile(prior.mean, (CANDIDATES + 1, 1))
        rows[:-1, columns] = np.clip(np.exp(draws), prior.low[columns], prior.high[columns])
        rows[-1] = best
        errors = np.nansum(np.abs(replay.errors(rows, windows)), axis=(1, 2))
        best = rows[np.argmin(np.log(errors + 1e-9).sum(axis=1))]
        order = np.argsort(errors[:-1, joint], axis=0)[:ELITE]
        elite = np.take_along_axis(draws, order, axis=0)
        centre, spread = elite.mean(axis=0), 0.8 * elite.std(axis=0) + 0.2 * spread
    return best
