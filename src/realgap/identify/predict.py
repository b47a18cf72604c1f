"""Fill in the end of a log from its commands alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import ACCEL, GYRO, IMU_QUAT, Log
from realgap.core.parameters import NOTHING, Parameters
from realgap.core.robot import Robot
from realgap.identify import contact
from realgap.identify.bands import band_rows
from realgap.identify.car.predict import predict_car
from realgap.identify.car.windows import driving
from realgap.identify.fit import Fit
from realgap.identify.pose import BALL, FREE, Layout
from realgap.identify.replay import Replay
from realgap.identify.sensing import at_servo_gains
from realgap.identify.uncertainty import spread
from realgap.identify.walking.replay import settling, with_last_poses
from realgap.identify.windows import SPACING, Windows, cut_at
from realgap.sim import contacts
from realgap.sim.ground import add_plain_floor
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig
from realgap.sim.scene import Scene

Curves = dict[str, np.ndarray]  # by channel, one value a time step from the last measurement on


def predict(
    robot: Robot,
    logs: Sequence[Log],
    fit: Fit | None = None,
    timestep: float | None = None,
    bands: bool = False,
    walking: bool = False,
) -> list[Log]:
    """Each log, with the rows after its last measured position simulated open loop.

    With `bands`, each predicted position gains the channels `_low` and `_high`: a 90% band.
    With `walking` the robot is on a floor, and leg odometry gives any pose that the logs lack.
    """
    rig = Scene(robot, fit.timestep if fit else timestep).rig
    names: tuple[str, ...] = ()
    best = np.zeros((1, 0))
    if fit:
        own = _own(rig, fit)
        names, best = (
            (*own.names, *fit.observer),
            np.append(own.mean, [*fit.observer.values()])[None],
        )
    elif bands:
        raise InputError("Bands come from a fit. Run `realgap identify` first.")
    if driving(robot, logs):
        return predict_car(robot, logs, fit, timestep, bands)
    layout = Layout.of(rig, {channel for log in logs for channel in log.channels})
    replayed = [at_servo_gains(robot, log, fit.servo_gains) for log in logs] if fit else logs
    cuts = np.array([_last_measured(layout, log) for log in logs])
    horizons = np.array([log.time[-1] for log in logs]) - cuts
    filled = list(logs)
    if walking:
        replayed = with_last_poses(rig, replayed, cuts, fit.parameters if fit else NOTHING)
    # Logs of about one length share a batch.
    lengths = np.ceil(2 * np.log2(np.maximum(horizons, 0.51)))
    for length in np.unique(lengths[horizons > 0]):
        group = np.flatnonzero((lengths == length) & (horizons > 0)).tolist()
        horizon = horizons[group].max() + SPACING
        parts = [cut_at(rig, layout, replayed[k], cuts[k : k + 1], horizon) for k in group]
        windows = Windows.join(parts)
        ground, notes = (add_plain_floor, []) if walking else _scene(rig, windows, fit)
        windows = settling(windows) if walking else windows
        scene = Scene(robot, rig.timestep, ground=ground)
        replay = Replay(scene.rig, names, fit.residual if fit else ())
        records = replay.poses(best, windows, every=1, more=_state)[0]
        poses, states = np.split(records, [len(layout.channels)], axis=-1)
        reaches = _reach(fit, replay, windows, poses) if fit and bands else [{}] * len(group)
        for w, k in enumerate(group):
            if not np.isfinite(records[w]).all():
                raise InputError(
                    f"{logs[k].name}: the simulation diverged. Check the commands' unit with "
                    "`realgap check`, or set a smaller `timestep` under [simulator]."
                )
            curves = _curves(rig, layout, logs[k], windows.lead_in[w, -1], poses[w], states[w])
            filled[k] = _fill(logs[k], cuts[k], rig.timestep, curves, reaches[w])
            filled[k] = replace(filled[k], notes=(*logs[k].notes, *notes))
    return filled


def _own(rig: Rig, fit: Fit) -> Parameters:
    """On a stand, a robot that was fitted on the ground has no base."""
    names = fit.parameters.names
    held = "floor/friction" in names and not rig.robot.floating
    return fit.parameters.only([name for name in names if not held or name in rig.catalog.places])


def _scene(rig: Rig, windows: Windows, fit: Fit | None) -> tuple[Callable, list[str]]:
    """What collides, and a note if the measured poses have ruled anything out."""
    if fit and fit.excluded is None:
        return contacts.free_space, []
    earlier = fit.excluded or () if fit else ()
    fresh = [p for p in contact.passing_through(rig, windows, ahead=False) if p not in earlier]
    return contacts.excluding([*earlier, *fresh]), [contact.describe(fresh)] if fresh else []


def _last_measured(layout: Layout, log: Log) -> float:
    rows = np.flatnonzero(np.isfinite(log.table(layout.channels)).any(axis=1))
    return float(log.time[rows[-1]] if len(rows) else log.time[0] - 1e-5)


def _state(physics: Physics) -> np.ndarray:
    """`qpos` with any free play added to its joint, and then each actuator's force."""
    rig, qpos = physics.rig, physics.qpos.copy()
    qpos[:, rig.qpos[rig.gap_joints]] += qpos[:, rig.gap_qpos]
    force = physics.batch.actuator_force[:, rig.model.actuator_outadr]
    return np.hstack([np.delete(qpos, rig.gap_qpos, axis=1), force])


def _reach(fit: Fit, replay: Replay, windows: Windows, poses: np.ndarray) -> list[Curves]:
    """For each window, half the width of the band."""
    rows = band_rows(fit, _own(replay.rig, fit).names)
    apart = windows.layout.difference(replay.poses(rows, windows, every=1), poses)
    sample = (np.arange(poses.shape[1]) * fit.timestep / SPACING).astype(int)
    floors = fit.band_floor[np.minimum(sample, len(fit.band_floor) - 1)]
    freedoms = Layout.of(replay.rig, fit.channels).freedoms
    floor = dict(zip(freedoms[::-1], floors.T[::-1], strict=False))  # One may lack the base.
    return [
        {
            name: fit.band_scale * np.pad(half + floor.get(name, 0), (1, 0), "edge")
            for name, half in zip(windows.layout.freedoms, own.T, strict=True)
        }
        for own in spread(apart)
    ]


def _curves(
    rig: Rig, layout: Layout, log: Log, now: np.ndarray, poses: np.ndarray, states: np.ndarray
) -> Curves:
    """All that the simulation can say. `now` is the measured pose from which it began."""
    model, dt = rig.model, rig.timestep
    poses = np.vstack([np.where(np.isfinite(now), now, 2 * poses[0] - poses[1]), poses])
    for quat in layout.quats:  # q and -q are one rotation, but what lies between them is not.
        poses[1:, quat] *= np.copysign(1, poses[0, quat] @ poses[1, quat])
    qpos, force = np.hsplit(np.vstack([2 * states[0] - states[1], states]), [model.nq])
    curves = {
        f"{model.joint(joint).name}.position": qpos[:, model.jnt_qposadr[joint]]
        for joint in np.flatnonzero((model.jnt_type != FREE) & (model.jnt_type != BALL))
    }
    curves |= zip(layout.channels, poses.T, strict=True)
    for name in [name for name in curves if name.endswith(".position")]:
        curves[f"{name.removesuffix('position')}velocity"] = np.gradient(curves[name], dt)
    curves |= zip((f"{a.name}.effort" for a in rig.robot.actuators), force.T, strict=True)
    site = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "imu")
    if site >= 0 and not log.channels.keys().isdisjoint([*GYRO, *ACCEL, *IMU_QUAT]):
        qpos[:, : 7 * rig.robot.floating] = poses[:, : 7 * rig.robot.floating]
        curves |= _imu(rig, site, qpos, log.table(IMU_QUAT))
    return curves


def _imu(rig: Rig, site: int, qpos: np.ndarray, logged: np.ndarray) -> Curves:
    """In the site's frame, wherever on the robot that is."""
    model, data, dt = rig.model, mujoco.MjData(rig.model), rig.timestep
    place, quat = np.zeros((len(qpos), 3)), np.zeros((len(qpos), 4))
    known = logged[np.isfinite(logged).all(axis=1)]
    before = known[-1] if len(known) else np.array([1.0, 0, 0, 0])
    for step, configuration in enumerate(qpos):
        data.qpos = configuration
        mujoco.mj_kinematics(model, data)
        mujoco.mju_mat2Quat(quat[step], data.site_xmat[site])
        quat[step] = before = quat[step] * np.copysign(1, quat[step] @ before)
        place[step] = data.site_xpos[site]
    turning = rotation.between(quat[:-1], quat[1:]) / dt
    # The first row is measured, so its small jump to the simulated ones is no acceleration.
    acceleration = np.pad(np.diff(place[1:], 2, axis=0) / dt**2, [(2, 1), (0, 0)], "edge")
    felt = rotation.unrotate(quat, acceleration - model.opt.gravity)
    table = np.hstack([np.vstack([turning[0], turning]), felt, quat])
    return dict(zip((*GYRO, *ACCEL, *IMU_QUAT), table.T, strict=True))


def _fill(log: Log, cut: float, timestep: float, curves: Curves, reach: Curves) -> Log:
    ahead, channels = log.time > cut, dict(log.channels)
    steps = (log.time[ahead] - cut) / timestep

    def written(onto: np.ndarray, curve: np.ndarray) -> np.ndarray:
        values = onto.copy()
        values[ahead] = np.interp(steps, np.arange(len(curve)), curve)
        return values

    for name in curves.keys() & channels.keys():
        channels[name] = written(channels[name], curves[name])
    for name in [name for name in reach if name in log.channels]:
        for side, sign in (("low", -1), ("high", 1)):
            channels[f"{name}_{side}"] = written(
                log.time * np.nan, curves[name] + sign * reach[name]
            )
    return replace(log, channels=channels)
