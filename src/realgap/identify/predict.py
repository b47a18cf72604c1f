"""Fill in the end of a log from its commands alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import GYRO, IMU_QUAT, Log
from realgap.core.robot import Robot
from realgap.identify.fit import Fit
from realgap.identify.identify import DRAWS
from realgap.identify.replay import Replay
from realgap.identify.uncertainty import spread
from realgap.identify.windows import SPACING, Windows, cut_at, difference, pose_channels
from realgap.sim.rig import Rig


def predict(
    robot: Robot,
    logs: Sequence[Log],
    fit: Fit | None = None,
    timestep: float | None = None,
    bands: bool = False,
) -> list[Log]:
    """Each log, with the rows after its last measured position simulated open loop.

    With `bands`, each predicted position gains the channels `_low` and `_high`: a 90% band.
    """
    rig = Rig(robot, fit.timestep if fit else timestep)
    replay, best = Replay(rig, ()), np.zeros((1, 0))
    if fit:
        replay = Replay(rig, (*fit.parameters.names, *fit.observer), fit.residual)
        best = np.append(fit.parameters.mean, list(fit.observer.values()))[None]
    elif bands:
        raise InputError("Bands come from a fit. Run `realgap identify` first.")
    cuts = np.array([_last_measured(robot, log) for log in logs])
    horizons = np.array([log.time[-1] for log in logs]) - cuts
    filled = list(logs)
    # Logs of about one length share a batch.
    lengths = np.ceil(2 * np.log2(np.maximum(horizons, 0.51)))
    for length in np.unique(lengths[horizons > 0]):
        group = np.flatnonzero((lengths == length) & (horizons > 0)).tolist()
        horizon = horizons[group].max() + SPACING
        windows = Windows.join([cut_at(rig, logs[k], cuts[k : k + 1], horizon) for k in group])
        poses = replay.poses(best, windows, every=1)[0]
        reaches = _reach(fit, replay, windows, poses) if fit and bands else [None] * len(group)
        for k, pose, reach, now in zip(group, poses, reaches, windows.lead_in[:, -1], strict=True):
            if not np.isfinite(pose).all():
                raise InputError(
                    f"{logs[k].name}: the simulation diverged. Check the commands' unit with "
                    "`realgap check`, or set a smaller `timestep` under [simulator]."
                )
            start = np.where(np.isfinite(now), now, 2 * pose[0] - pose[1])
            filled[k] = _fill(rig, logs[k], cuts[k], np.vstack([start, pose]), reach)
    return filled


def _last_measured(robot: Robot, log: Log) -> float:
    rows = np.flatnonzero(np.isfinite(log.table(pose_channels(robot))).any(axis=1))
    return float(log.time[rows[-1]] if len(rows) else log.time[0] - 1e-5)


def _reach(fit: Fit, replay: Replay, windows: Windows, poses: np.ndarray) -> np.ndarray:
    """(windows, steps, freedoms): half the width of the band."""
    draws = fit.training.only(fit.parameters.names).sample(np.random.default_rng(0), DRAWS)
    rows = np.column_stack([draws, np.tile(list(fit.observer.values()), (DRAWS, 1))])
    apart = difference(replay.poses(rows, windows, every=1), poses, replay.rig.robot.floating)
    sample = (np.arange(poses.shape[1]) * fit.timestep / SPACING).astype(int)
    floor = fit.band_floor[np.minimum(sample, len(fit.band_floor) - 1)]
    return fit.band_scale * (spread(apart) + floor)


def _fill(rig: Rig, log: Log, cut: float, poses: np.ndarray, reach: np.ndarray | None) -> Log:
    robot, names = rig.robot, pose_channels(rig.robot)
    curves = dict(zip(names, poses.T, strict=True))
    for joint in robot.joints:
        curves[f"{joint.name}.velocity"] = np.gradient(
            curves[f"{joint.name}.position"], rig.timestep
        )
    if robot.floating:
        turning = rotation.between(poses[:-1, 3:7], poses[1:, 3:7]) / rig.timestep
        curves |= zip(GYRO, np.vstack([turning[0], turning]).T, strict=True)
        curves |= zip(IMU_QUAT, poses[:, 3:7].T, strict=True)
    ahead, channels = log.time > cut, dict(log.channels)
    steps = (log.time[ahead] - cut) / rig.timestep

    def written(onto: np.ndarray, curve: np.ndarray) -> np.ndarray:
        values = onto.copy()
        values[ahead] = np.interp(steps, np.arange(len(curve)), curve)
        return values

    for name in curves.keys() & channels.keys():
        channels[name] = written(channels[name], curves[name])
    if reach is not None:
        freedoms = [*names[:3], "", "", "", *names[7:]] if robot.floating else names
        for name, half in zip(freedoms, np.vstack([reach[0], reach]).T, strict=True):
            for side, sign in (("low", -1), ("high", 1)) if name in channels else ():
                channels[f"{name}_{side}"] = written(log.time * np.nan, curves[name] + sign * half)
    return replace(log, channels=channels)
