"""Logs cut into short windows on the simulator's time grid.

A window has a lead-in, whose measurements give the starting state, and then a horizon, which is
predicted from the commands alone. A pose is the base's position and quaternion, where the base
floats, followed by the joints' positions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.interpolate import CubicSpline

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, BASE_QUAT, VOLTAGE, Log
from realgap.core.robot import Robot
from realgap.sim.rig import Rig

LEAD_IN = 0.24  # s
HORIZON = 0.5  # s
SPACING = 0.02  # s between the poses that are compared
BLOCK = 2.0  # s; whole blocks are set aside, since neighbouring windows share their errors


@dataclass(frozen=True, eq=False)
class Windows:
    """Arrays whose first axis is the window. NaN means that nothing was measured."""

    run: np.ndarray  # which log
    cut: np.ndarray  # s from the log's start to the end of the lead-in
    block: np.ndarray
    command: np.ndarray  # (windows, steps, actuators), the mean over each step
    kp: np.ndarray  # as `command`
    kd: np.ndarray
    enabled: np.ndarray
    held: np.ndarray  # (windows, joints): the log lacks this joint
    voltage: np.ndarray
    heat: np.ndarray  # (windows, actuators): recent mean square of a torque command
    begin: np.ndarray  # the step of the first measurement
    start: np.ndarray  # (windows, pose) at that step
    speed: np.ndarray  # (windows, freedoms) at that step
    lead_in: np.ndarray  # (windows, lead-in steps + 1, pose)
    future: np.ndarray  # (windows, samples, pose), `SPACING` apart

    def __len__(self) -> int:
        return len(self.run)

    def __getitem__(self, which: np.ndarray | slice) -> "Windows":
        return Windows(*(getattr(self, field.name)[which] for field in fields(self)))

    def at_most(self, count: int) -> "Windows":
        """An evenly spread part, which covers no moment more than about twice."""
        count = min(count, round(2 * self.seconds / HORIZON))
        places = np.linspace(0, len(self) - 1, min(count, len(self)))
        if count * BLOCK < self.seconds:  # A steady beat could pick the same moment of each repeat.
            places = (np.arange(len(places)) + np.arange(len(places)) * 0.618 % 1) / len(places)
            places *= len(self) - 1
        return self[places.round().astype(int)]

    def shortened(self, seconds: float) -> "Windows":
        """The same, with a shorter horizon."""
        samples, lead = round(seconds / SPACING), self.lead_in.shape[1] - 1
        steps = lead + (self.command.shape[1] - lead) // self.future.shape[1] * samples
        inputs = {n: getattr(self, n)[:, :steps] for n in ("command", "kp", "kd", "enabled")}
        return replace(self, future=self.future[:, :samples], **inputs)

    def most_excited(self, count: int) -> "Windows":
        """A part in which things move: half spread evenly, half where each column moves most."""
        motion = np.nansum(np.abs(np.diff(self.future, axis=1)), axis=1)
        by_turns = np.argsort(-motion[:, motion.any(axis=0)], axis=0)[::2].ravel()
        even = np.linspace(0, len(self) - 1, count // 2).round().astype(int)
        return self[np.sort(list(dict.fromkeys([*even, *by_turns]))[:count])]

    @property
    def seconds(self) -> float:
        """How much of the logs the horizons cover. They may overlap."""
        order = np.lexsort((self.cut, self.run))
        apart = np.where(np.diff(self.run[order]) == 0, np.diff(self.cut[order]), np.inf)
        return float(np.minimum(apart, HORIZON).sum() + HORIZON)

    @staticmethod
    def join(parts: Sequence["Windows"]) -> "Windows":
        names = [field.name for field in fields(Windows)]
        return Windows(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))


def pose_channels(robot: Robot) -> list[str]:
    base = [*BASE_POSITION, *BASE_QUAT] if robot.floating else []
    return base + [f"{joint.name}.position" for joint in robot.joints]


def difference(a: np.ndarray, b: np.ndarray, floating: bool) -> np.ndarray:
    """Pose `a` less pose `b`, with one column a degree of freedom."""
    if not floating:
        return a - b
    turn = rotation.between(b[..., 3:7], a[..., 3:7])
    return np.concatenate([a[..., :3] - b[..., :3], turn, a[..., 7:] - b[..., 7:]], axis=-1)


def stride(rig: Rig) -> int:
    """Steps between the poses that are compared."""
    return max(1, round(SPACING / rig.timestep))


def tile(rig: Rig, logs: Sequence[Log], most: int) -> Windows:
    """Up to about `most` windows, spread over all that the logs hold."""
    total = sum(log.duration for log in logs)
    length = float(np.clip(total / 12, HORIZON, BLOCK))
    spacing = max(HORIZON / 8, total / most)
    length = max(length, spacing)
    parts, blocks = [], 0
    for run, log in enumerate(logs):
        time = _measured_times(rig.robot, log)
        if len(time) < 2:
            continue
        starts = np.arange(time[0] + LEAD_IN, time[-1] - HORIZON + 1e-6, length)
        each = max(1, round((length - HORIZON) / spacing) + 1)
        wanted = (starts[:, None] + np.linspace(0, length - HORIZON, each)).ravel()
        block = blocks + np.arange(len(wanted)) // each
        cuts = time[np.searchsorted(time, wanted + 1e-9) - 1]
        keep = np.array([_usable(rig, log, time, cut) for cut in cuts], bool)
        if keep.any():
            parts.append(cut_at(rig, log, cuts[keep], HORIZON, run, block[keep]))
        blocks += len(starts)
    if sum(map(len, parts)) < 4:
        need = "base pose in free flight" if rig.robot.floating else "positions"
        raise InputError(
            f"{', '.join(log.name for log in logs)}: too little to fit. Record at least 3 s of "
            f"commands and {need}, without gaps."
        )
    return Windows.join(parts)


def cut_at(
    rig: Rig, log: Log, cuts: np.ndarray, horizon: float, run: int = 0, block: np.ndarray | int = 0
) -> Windows:
    """The windows of one log whose lead-ins end at `cuts`."""
    robot, dt, count = rig.robot, rig.timestep, len(cuts)
    # Unix times are too large for the sums and the small tolerances here.
    log, cuts = replace(log, time=log.time - log.time[0]), cuts - log.time[0]
    lead, samples = round(LEAD_IN / dt), int(np.ceil(horizon / (stride(rig) * dt) - 1e-9))
    grid = cuts[:, None] + dt * np.arange(-lead, samples * stride(rig) + 1)
    channels = pose_channels(robot)
    home = np.concatenate([rig.home[:7] if robot.floating else [], rig.home[rig.qpos]])
    poses = log.table(channels)
    if robot.floating:
        _keep_hemisphere(poses[:, 3:7])
    lead_in = np.stack([_resample(log.time, poses, t[: lead + 1], t[lead]) for t in grid])
    ahead = grid[:, lead + stride(rig) :: stride(rig)]
    future = np.stack([_resample(log.time, poses, t, np.inf) for t in ahead])
    if robot.floating:
        for pose in (lead_in, future):
            pose[..., 3:7] /= np.linalg.norm(pose[..., 3:7], axis=-1, keepdims=True)

    known = np.isfinite(lead_in)
    begin = np.where(known.any(axis=(1, 2)), known.any(axis=2).argmax(axis=1), lead)
    first = np.take_along_axis(lead_in, known.argmax(axis=1)[:, None], axis=1)[:, 0]
    for k, channel in enumerate(channels):  # With no sample in the lead-in, take the last before.
        earlier = _latest(log, channel, cuts, home[k])
        first[:, k] = np.where(np.isfinite(first[:, k]), first[:, k], earlier)
    later = np.minimum(begin + round(0.03 / dt), lead)
    moved = difference(lead_in[np.arange(count), later], first, robot.floating)
    speed = np.nan_to_num(moved / (dt * np.maximum(later - begin, 1))[:, None])
    for k, joint in enumerate(robot.joints, start=6 * robot.floating):
        logged = _latest(log, f"{joint.name}.velocity", cuts, 0.0)
        speed[:, k] = np.where((later - begin) * dt < 0.01, logged, speed[:, k])

    names = [actuator.name for actuator in robot.actuators]
    resting = np.zeros((count, len(names)))
    resting[:, : len(robot.joints)] = first[:, 7 * robot.floating :]
    resting *= rig.mode("position")
    # A motor that no policy drives is taken to be off, unless the log commands it.
    on = [not a.passive or log.has(f"{a.name}.command") for a in robot.actuators]

    def means(quantity: str, defaults: Sequence) -> np.ndarray:
        pairs = zip(names, defaults, strict=True)
        return np.stack([_step_means(log, f"{n}.{quantity}", grid, d) for n, d in pairs], axis=-1)

    held = [
        not (log.has(f"{j.name}.position") or log.has(f"{j.name}.command")) for j in robot.joints
    ]
    return Windows(
        run=np.full(count, run),
        cut=cuts,
        block=np.broadcast_to(block, count),
        command=means("command", list(resting.T[..., None])),
        kp=means("kp", [a.kp for a in robot.actuators]),
        kd=means("kd", [a.kd for a in robot.actuators]),
        enabled=np.clip(means("enabled", on), 0, 1),
        held=np.tile(np.array(held, bool), (count, 1)),
        voltage=_latest(log, VOLTAGE, cuts, np.nan),
        heat=np.stack([_heat(log, a.name, a.mode, cuts - LEAD_IN) for a in robot.actuators], 1),
        begin=begin,
        start=first,
        speed=speed,
        lead_in=lead_in,
        future=future,
    )


def _measured_times(robot: Robot, log: Log) -> np.ndarray:
    channels = BASE_POSITION + BASE_QUAT if robot.floating else pose_channels(robot)
    present = np.isfinite(log.table(channels))
    return log.time[present.all(axis=1) if robot.floating else present.any(axis=1)]


def _usable(rig: Rig, log: Log, time: np.ndarray, cut: float) -> bool:
    first, last = np.searchsorted(time, [cut - LEAD_IN, cut + HORIZON - 1e-6])
    if last >= len(time):
        return False
    steps = np.diff(time[max(first - 1, 0) : last + 1])
    if len(steps) < 3 or steps.max() > max(5 * np.median(steps), 0.05):
        return False  # The commands in a gap are unknown too.
    if rig.mode("rotor").any():  # The ground is not simulated, so a drone must be clear of it.
        height = log.channels[BASE_POSITION[2]]
        part = log.between(cut - LEAD_IN, cut + HORIZON).channels[BASE_POSITION[2]]
        return bool(np.nanmin(part) > np.nanmin(height) + min(0.15, np.nanstd(height)))
    return True


def _resample(time: np.ndarray, table: np.ndarray, at: np.ndarray, until: float) -> np.ndarray:
    """The columns at the times `at`, from no row after `until`. NaN outside rows and in gaps."""
    first, last = np.searchsorted(time, [at[0], min(at[-1], until) + 1e-9])
    rows = slice(max(first - 2, 0), last if np.isfinite(until) else last + 2)
    time, table = time[rows], table[rows]
    result = np.full((len(at), table.shape[1]), np.nan)
    present = np.isfinite(table) & (np.diff(time, append=np.inf) > 1e-9)[:, None]
    for pattern in np.unique(present.T, axis=0):
        columns, t = np.flatnonzero(np.all(pattern == present.T, axis=1)), time[pattern]
        values = table[pattern][:, columns]
        if len(t) == 1:
            result[np.ix_([np.abs(at - t[0]).argmin()], columns)] = values
        elif len(t) > 1:
            steps, nearest = np.diff(t), np.clip(np.searchsorted(t, at) - 1, 0, len(t) - 2)
            inside = (at > t[0] - 1e-6) & (at < t[-1] + 1e-6)
            inside &= steps[nearest] < max(3 * np.median(steps), 0.03)
            if np.median(steps) > 0.008 and steps.min() > 0.3 * np.median(steps):
                curve = CubicSpline(t, values)(at[inside])
            else:  # Close or uneven samples: a spline would only ring with their noise.
                curve = np.stack([np.interp(at[inside], t, column) for column in values.T], axis=1)
            result[np.ix_(inside, columns)] = curve
    return result


def _step_means(log: Log, channel: str, grid: np.ndarray, default: np.ndarray) -> np.ndarray:
    """The mean over each step of a channel that holds its value until the next sample."""
    if not log.has(channel):
        return np.broadcast_to(default, grid[:, 1:].shape).astype(float)
    time, values = log.samples(channel)
    time = np.concatenate([[min(grid.min(), time[0]) - 1], time, [max(grid.max(), time[-1]) + 1]])
    area = np.append(0, np.cumsum(np.append(values[0], values) * np.diff(time)))
    return np.diff(np.interp(grid, time, area)) / np.diff(grid)


def _latest(log: Log, channel: str, at: np.ndarray, default: float) -> np.ndarray:
    if not log.has(channel):
        return np.full(len(at), default)
    time, values = log.samples(channel)
    return values[np.maximum(np.searchsorted(time, at + 1e-9) - 1, 0)]


def _heat(log: Log, name: str, mode: str, at: np.ndarray, memory: float = 30.0) -> np.ndarray:
    if mode != "torque" or not log.has(f"{name}.command"):
        return np.zeros(len(at))
    time, torque = log.samples(f"{name}.command")
    work = torque**2 * np.diff(time, append=time[-1]) / memory
    spans = zip(*np.searchsorted(time, [at - 6 * memory, at]), at, strict=True)
    return np.array([work[a:b] @ np.exp((time[a:b] - t) / memory) for a, b, t in spans])


def _keep_hemisphere(quat: np.ndarray) -> None:
    """q and -q are one rotation, but interpolating between them is not."""
    rows = np.flatnonzero(np.isfinite(quat).all(axis=1))
    flips = np.sum(quat[rows[1:]] * quat[rows[:-1]], axis=1) < 0
    quat[rows[1:]] *= np.where(np.cumsum(flips) % 2, -1, 1)[:, None]
