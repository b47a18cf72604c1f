"""Fill in the end of a car's log from its commands alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, Log
from realgap.core.parameters import NOTHING
from realgap.core.robot import Robot
from realgap.identify.bands import band_rows
from realgap.identify.car.fit import CHANNELS
from realgap.identify.car.replay import Replay
from realgap.identify.car.windows import HORIZON, MARKS, Run, Windows, on_floor, turned
from realgap.identify.fit import Fit
from realgap.identify.uncertainty import spread
from realgap.sim.car import UP
from realgap.sim.imu import site_motion
from realgap.sim.rig import Rig

Curves = dict[str, np.ndarray]  # by channel, one value a time step from the last pose on


def predict_car(
    robot: Robot, logs: Sequence[Log], fit: Fit | None, timestep: float | None, bands: bool
) -> list[Log]:
    """Each log, with the rows after its last measured pose simulated open loop."""
    best = fit.parameters if fit else NOTHING
    rig = on_floor(robot, fit.timestep if fit else timestep).with_gaps(best.names)
    replay, filled = Replay(rig, best.names), list(logs)
    runs = [Run.of(robot, replay.car, log) for log in logs]
    ends = np.array([log.samples(BASE_POSITION[0])[0][-1] for log in logs])
    cuts = np.array([run.time[-1] for run in runs])
    horizons = np.array([log.time[-1] for log in logs]) - cuts
    lengths = np.ceil(2 * np.log2(np.maximum(horizons, 0.51)))  # Like logs share a batch.
    lengths[ends == [log.time[-1] for log in logs]] = np.nan
    for length in np.unique(lengths[np.isfinite(lengths)]):
        group = np.flatnonzero(lengths == length).tolist()
        longest = max(horizons[group].max(), HORIZON)
        windows = Windows.at(
            [runs[k] for k in group], list(cuts[group, None]), rig.timestep, longest
        )
        qpos, mount = replay.states(best.mean[None], windows)
        paths = _in_world(replay.path(qpos, mount), windows)[0]
        reaches = _reach(fit, replay, windows) if fit and bands else None
        for w, k in enumerate(group):
            if not np.isfinite(qpos[0, w]).all():
                raise InputError(
                    f"{logs[k].name}: the simulation diverged. Check the commands' units, or set a "
                    "smaller `timestep` under [simulator]."
                )
            curves = _curves(replay, logs[k], paths[w], qpos[0, w], cuts[k])
            for c, name in enumerate(CHANNELS if reaches is not None else ()):
                for side, sign in (("low", -1), ("high", 1)) * (name in logs[k].channels):
                    curves[f"{name}_{side}"] = curves[name] + sign * reaches[w, :, c]  # type: ignore[index]
            filled[k] = _filled(logs[k], ends[k], cuts[k], rig.timestep, curves)
    return filled


def _in_world(paths: np.ndarray, windows: Windows) -> np.ndarray:
    return windows.pose[:, None] + turned(paths, windows.pose[:, 2:])


def _reach(fit: Fit, replay: Replay, windows: Windows) -> np.ndarray:
    """(windows, steps + 1, 3): half the width of a 90% band."""
    draws = band_rows(fit, fit.parameters.names)
    paths = _in_world(replay.path(*replay.states(draws, windows, 7)), windows)
    time = np.arange(paths.shape[2]) * fit.timestep
    floor = np.column_stack([np.interp(time, MARKS, column) for column in fit.band_floor.T])
    # The floor is ahead and to the left of the start, which is turned in the world.
    parts = (turned(floor * keep, windows.pose[:, 2:]) for keep in ([1, 0, 1], [0, 1, 0]))
    return fit.band_scale * (spread(paths) + np.hypot(*parts))


def _curves(replay: Replay, log: Log, path: np.ndarray, qpos: np.ndarray, cut: float) -> Curves:
    """All that the simulation can say. What it has no zero for goes on from its last sample."""
    rig, car, dt = replay.rig, replay.car, replay.rig.timestep

    def last(names: Sequence[str], usual: np.ndarray) -> np.ndarray:
        table = log.table(names)[log.time <= cut]
        return next(iter(table[np.isfinite(table).all(axis=1)][::-1]), usual)

    def turning_from(names: Sequence[str], quat: np.ndarray) -> np.ndarray:
        first = last(names, quat[0])
        return rotation.multiply(rotation.from_vector((path[:, 2:] - path[0, 2]) * UP), first)

    curves = dict(zip(CHANNELS, path.T, strict=True))
    curves[BASE_POSITION[2]] = np.full(len(path), last(BASE_POSITION[2:], qpos[0, 2:3])[0])
    curves |= zip(BASE_QUAT, turning_from(BASE_QUAT, car.level(path[:1, 2])).T, strict=True)
    for joint, column, dof in zip(rig.robot.joints, rig.qpos, rig.dofs, strict=True):
        angle, name = qpos[:, column], f"{joint.name}.position"
        curves[name] = angle + (last([name], angle[:1])[0] - angle[0]) * (dof in car.wheels)
        curves[f"{joint.name}.velocity"] = np.gradient(angle, dt)
    if not log.channels.keys().isdisjoint([*GYRO, *ACCEL, *IMU_QUAT]):
        quat, spin, felt = _imu(rig, qpos)
        table = np.hstack([spin, felt, turning_from(IMU_QUAT, quat)])
        curves |= zip((*GYRO, *ACCEL, *IMU_QUAT), table.T, strict=True)
    return curves


def _imu(rig: Rig, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its attitude, spin and specific force. It is taken to ride on the base."""
    qvel, dt = np.zeros((len(qpos), rig.model.nv)), rig.timestep
    steps = np.hstack(
        [np.diff(qpos[:, :3], axis=0), rotation.between(qpos[:-1, 3:7], qpos[1:, 3:7])]
    )
    qvel[:, :6] = np.vstack([2 * steps[0] - steps[1], steps]) / dt
    quat, spin, velocity = site_motion(rig.model, rig.imu, qpos, qvel)
    felt = rotation.unrotate(quat, np.gradient(velocity, dt, axis=0) - rig.model.opt.gravity)
    return quat, spin, felt


def _filled(log: Log, end: float, cut: float, dt: float, curves: Curves) -> Log:
    ahead, channels = log.time > end, dict(log.channels)
    for name, curve in curves.items():
        if name in channels or name.endswith(("_low", "_high")):
            channels[name] = channels.get(name, log.time * np.nan).copy()
            channels[name][ahead] = np.interp(
                log.time[ahead] - cut, dt * np.arange(len(curve)), curve
            )
    return replace(log, channels=channels)
