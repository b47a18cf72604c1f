"""A global search for where to start, since a gain can be wrong by a factor of fifty."""

import itertools

import numpy as np

from realgap.core.parameters import Parameters
from realgap.identify.replay import Replay
from realgap.identify.windows import Windows

GAINS = np.geomspace(0.003, 10, 15)  # times the stated one
DAMPING_RATIOS = (0.3, 0.7, 1.5)
CANDIDATES, ELITE, ROUNDS = 40, 6, 3
# The standard deviation of the first guesses, in natural logarithms.
SPREADS = {"gain": 0.3, "kd_scale": 0.4, "max_effort": 0.3, "armature": 0.7, "friction": 0.8}
SPREADS |= {"damping": 0.5, "delay": 1.0, "lag": 0.7}


def search(replay: Replay, prior: Parameters, windows: Windows, seed: int) -> np.ndarray:
    """Each joint is judged by its own error, so that all are searched at once."""
    return _cross_entropy(replay, prior, windows, _scan_servos(replay, prior, windows), seed)


def _scan_servos(replay: Replay, prior: Parameters, windows: Windows) -> np.ndarray:
    """A grid over each servo's stiffness, with damping to suit it."""
    rig, grid = replay.rig, list(itertools.product(GAINS, DAMPING_RATIOS))
    gain, ratio = np.array([(1.0, 0.0), *grid]).T
    rows, owned = np.tile(prior.mean, (len(gain), 1)), {}
    for k, joint in enumerate(rig.robot.joints):
        kp, kd = windows.kp[..., k].mean(), windows.kd[..., k].mean()
        names = [f"motor/{joint.name}/gain", f"joint/{joint.name}/damping"]
        if rig.robot.actuators[k].mode != "position" or names[0] not in prior.names:
            continue
        owned[k] = [prior.index(name) for name in names]
        wanted = 2 * ratio * np.sqrt(gain * kp * rig.inertias[rig.dofs[k]])
        own = np.minimum(prior[names[1]], wanted / 2) if kd else wanted
        rows[1:, owned[k]] = np.column_stack([gain, own])[1:]
        if kd:
            owned[k].append(prior.index(f"motor/{joint.name}/kd_scale"))
            rows[1:, owned[k][-1]] = (wanted - own)[1:] / kd
    best, rows = prior.mean.copy(), np.where(prior.std > 0, rows, prior.mean)
    if owned:
        errors = _joint_errors(replay, rows, windows)
        errors *= 1 + 0.02 * np.abs(np.log(gain))[:, None]  # Of equals, trust the stated gain.
        for k, columns in owned.items():
            best[columns] = rows[np.argmin(errors[:, k]), columns]
    return best


def _cross_entropy(
    replay: Replay, prior: Parameters, windows: Windows, best: np.ndarray, seed: int
) -> np.ndarray:
    rig, rng = replay.rig, np.random.default_rng(seed)
    places = [rig.catalog.places.get(name, ("", 0)) for name in prior.names]
    spread = np.array([SPREADS.get(kind.partition("/")[2], 0.0) for kind, _ in places])
    joint = np.array([member for _, member in places])
    searched = np.array([kind.startswith(("joint/", "motor/")) for kind, _ in places], bool)
    searched &= ~np.isin(joint, np.flatnonzero(rig.mode("rotor")))
    columns = np.flatnonzero((spread > 0) & searched & (prior.std > 0))
    if not len(columns):
        return best
    spread, joint = spread[columns], joint[columns]
    centre = np.log(np.where(best[columns] > 0, best[columns], 0.2 * prior.std[columns]))
    for _ in range(ROUNDS):
        draws = centre + spread * rng.standard_normal((CANDIDATES, len(columns)))
        draws[0] = centre
        rows = np.tile(best, (CANDIDATES + 1, 1))
        rows[:-1, columns] = np.clip(np.exp(draws), prior.low[columns], prior.high[columns])
        errors = _joint_errors(replay, rows, windows)
        best = rows[np.argmin(np.log(errors[:, np.unique(joint)] + 1e-9).sum(axis=1))]
        elite = np.take_along_axis(draws, np.argsort(errors[:-1, joint], axis=0)[:ELITE], axis=0)
        centre, spread = elite.mean(axis=0), 0.7 * elite.std(axis=0) + 0.3 * spread
    return best


def _joint_errors(replay: Replay, rows: np.ndarray, windows: Windows) -> np.ndarray:
    """(rows, actuators). One with no encoder of its own is judged by all of them."""
    layout, rig = windows.layout, replay.rig
    errors = layout.of_encoders(np.nansum(np.abs(replay.errors(rows, windows)), axis=(1, 2)))
    table = np.zeros((len(rows), len(rig.robot.actuators)))
    table[:, layout.actuators(rig)] = errors
    return np.where(table.any(axis=0), table, errors.mean(axis=1, keepdims=True))
