"""What replaying a walk takes: a floor, and the pose of the base from leg odometry."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, BASE_QUAT, Log
from realgap.core.parameters import Parameters
from realgap.identify.pose import Layout
from realgap.identify.walking import dynamics
from realgap.identify.walking.gait import Gait, first_noise
from realgap.identify.walking.prior import stated
from realgap.identify.walking.soles import soles
from realgap.identify.walking.stretch import stretches
from realgap.identify.windows import HORIZON, LEAD_IN, Windows, cut_at
from realgap.sim.rig import Rig

POSE = (*BASE_POSITION, *BASE_QUAT)
LEAST_SECONDS = 3.0  # for which the feet alone carry the robot
RECENT = 3.0  # s of a log from which a prediction's starting state comes


def with_pose(log: Log, gait: Gait, values: Parameters, offset: float = 0.0) -> Log:
    """With the base's pose in the rows that the gait covers. `offset` is the log's clock, at 0."""
    rig, pose, time = gait.stretch.rig, gait.track.base.copy(), gait.stretch.time + offset
    pose[:, 2] += rig.robot.ground
    # A replay takes a logged attitude to be the IMU's, with its tilt.
    tilt = np.array([*(values[name] for name in dynamics.TILT), 0])
    pose[:, 3:] = rotation.multiply(pose[:, 3:], rotation.from_vector(tilt)[None])
    covered = np.where((log.time > time[0] - 1e-6) & (log.time < time[-1] + 1e-6), 1, np.nan)
    columns = (covered * np.interp(log.time, time, column) for column in pose.T)
    return replace(log, channels={**log.channels, **dict(zip(POSE, columns, strict=True))})


def with_last_poses(
    rig: Rig, logs: Sequence[Log], cuts: np.ndarray, fitted: Parameters
) -> list[Log]:
    """Each log with the base's pose in the moments before its cut, unless it has one."""
    values, feet, tracked = stated(rig), soles(rig), []
    found = dict(zip(fitted.names, fitted.mean, strict=True))
    values = values.around(np.array([found.get(name, values[name]) for name in values.names]))
    weight = dynamics.weight(rig, values)
    for log, cut in zip(logs, cuts, strict=True):
        if cut >= log.time[-1] or all(map(log.has, POSE)):
            tracked.append(log)
            continue
        recent = log.between(cut - RECENT, cut + 1e-9)
        parts = stretches(rig, [recent], RECENT + 1, shortest=0.06) if len(recent.time) else []
        if not parts or parts[-1].time[-1] + recent.time[0] < cut - 0.05:
            raise InputError(
                f"{log.name}: to predict a walk, give at least four rows of the joints, the gyro "
                "and the accelerometer, with no gap, just before the rows to predict."
            )
        gait = Gait(parts[-1], feet)
        for _ in range(2):
            gait.take_up(gait.balance(values, first_noise(rig, weight)).forces, weight)
        tracked.append(with_pose(log, gait, values, recent.time[0]))
    return tracked


def settling(windows: Windows) -> Windows:
    """With no height to follow in the lead-in, so that the feet sink as far as their load asks."""
    lead_in = windows.lead_in.copy()
    lead_in[..., 2] = np.nan
    return replace(windows, lead_in=lead_in)


def standing_windows(
    rig: Rig, logs: Sequence[Log], gaits: Sequence[Gait], values: Parameters, most: int
) -> Windows:
    """Up to about `most`, in which the robot stays on its feet."""
    seconds = sum(gait.standing.sum() * gait.stretch.spacing for gait in gaits)
    layout, parts = Layout.of(rig), []
    for gait in gaits:
        time, run = gait.stretch.time, gait.stretch.run
        wanted = np.arange(time[0] + LEAD_IN + 0.06, time[-1] - HORIZON, max(seconds / most, 0.11))
        cuts = logs[run].time[np.searchsorted(logs[run].time, wanted)]
        spans = zip(*np.searchsorted(time, [cuts - LEAD_IN, cuts + HORIZON]), strict=True)
        cuts = cuts[[gait.standing[first:last].mean() > 0.7 for first, last in spans]]
        if len(cuts):
            log = with_pose(logs[run].between(-np.inf, time[-1] + 1), gait, values)
            parts.append(cut_at(rig, layout, log, cuts, HORIZON, run, (cuts // 2).astype(int)))
    if seconds < LEAST_SECONDS or not parts:
        raise InputError(
            f"{', '.join(log.name for log in logs[:8])}: too little to fit. The feet alone carry "
            f"the robot for {seconds:.1f} s. Record at least {LEAST_SECONDS:g} s of walking, with "
            "the joints' positions and commands, the gyro and the accelerometer, without gaps."
        )
    return Windows.join(parts)


def without_place(windows: Windows) -> Windows:
    """Only what was measured: the joints and the attitude."""
    lead_in, future = windows.lead_in.copy(), windows.future.copy()
    lead_in[..., :3] = future[..., :3] = np.nan
    return replace(windows, lead_in=lead_in, future=future)
