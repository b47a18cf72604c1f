"""Logs cut into short windows on the simulator's time grid.

A window has a lead-in, whose measurements give the starting state, and then a horizon, which is
predicted from the commands alone.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, SENT, VOLTAGE, Log
from realgap.identify.mechanism import Mechanism, may_couple
from realgap.identify.pose import Layout
from realgap.sim.rig import Rig

LEAD_IN = 0.24  # s
HORIZON = 0.5  # s
SPACING = 0.02  # s between the poses that are compared
BLOCK = 2.0  # s; whole blocks are set aside, since neighbouring windows share their errors
KNOTS = 5  # moments of a lead-in at which a mechanism is linearised
TOSS = 1.0  # s: the longest horizon of a body that has no motor
TOSS_LEAD_IN = 0.02  # s of its poses give its starting velocity; more could hold an impact


@dataclass(frozen=True, eq=False)
class Windows:
    """Arrays whose first axis is the window. NaN means that nothing was measured."""

    layout: Layout
    run: np.ndarray  # which log
    cut: np.ndarray  # s from the log's start to the end of the lead-in
    block: np.ndarray
    command: np.ndarray  # (windows, steps, actuators), the mean over each step
    velocity_command: np.ndarray  # as `command`
    effort_command: np.ndarray
    kp: np.ndarray
    kd: np.ndarray
    enabled: np.ndarray
    held: np.ndarray  # (windows, joints): the log lacks this joint, and no mechanism moves it
    voltage: np.ndarray
    heat: np.ndarray  # (windows, actuators): recent mean square of a torque command
    begin: np.ndarray  # the step of the first measurement
    qpos: np.ndarray  # (windows, nq) at that step, taking the encoders' zeros as right
    qvel: np.ndarray
    coupling: np.ndarray  # (windows, knots, nv, encoders): see `Mechanism.solve`; or no knots
    lead_in: np.ndarray  # (windows, lead-in steps + 1, pose)
    future: np.ndarray  # (windows, samples, pose), `SPACING` apart

    def __len__(self) -> int:
        return len(self.run)

    def __getitem__(self, which: np.ndarray | slice) -> "Windows":
        return Windows(
            self.layout, *(getattr(self, field.name)[which] for field in fields(self)[1:])
        )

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
        inputs = {n: getattr(self, n)[:, :steps] for n in SENT}
        return replace(self, future=self.future[:, :samples], **inputs)

    def sent_early(self, steps: int) -> "Windows":
        """The same, with all that was sent to the robot that many steps sooner."""
        later = np.minimum(np.arange(self.command.shape[1]) + steps, self.command.shape[1] - 1)
        return replace(self, **{name: getattr(self, name)[:, later] for name in SENT})

    def with_lead_in(self, rig: Rig, seconds: float) -> "Windows":
        """The same with a shorter lead-in, if encoders alone give the state at its start."""
        cut = self.lead_in.shape[1] - 1 - round(seconds / rig.timestep)
        span = max(round(0.02 / rig.timestep), 1)
        first, later = self.lead_in[:, cut], self.lead_in[:, cut + span]
        if self.layout.bodies or self.coupling.size or not np.isfinite(first + later).all():
            return self
        qpos, qvel = self.qpos.copy(), self.qvel.copy()
        qpos[:, rig.qpos] = self.layout.of_joints(first)
        qvel[:, rig.dofs] = self.layout.of_joints(later - first) / (span * rig.timestep)
        later_ones = {name: getattr(self, name)[:, cut:] for name in (*SENT, "lead_in")}
        return replace(self, begin=0 * self.begin, qpos=qpos, qvel=qvel, **later_ones)

    def most_excited(self, count: int) -> "Windows":
        """A part in which things move: half spread evenly, half where each column moves most."""
        motion = np.nansum(np.abs(np.diff(self.future, axis=1)), axis=1)
        by_turns = np.argsort(-motion[:, motion.any(axis=0)], axis=0)[::2].ravel()
        even = np.linspace(0, len(self) - 1, count // 2).round().astype(int)
        return self[np.sort(list(dict.fromkeys([*even, *by_turns]))[:count])]

    def clear_of_stops(self, rig: Rig) -> bool:
        """Whether every joint that has a range is held, or was measured well inside it."""
        low, high = np.reshape([joint.range for joint in rig.robot.joints], (-1, 2)).T
        position = self.layout.of_joints(self.future)
        room = np.fmin.reduce(np.minimum(position - low, high - position), axis=1)
        return bool(np.all((room > 0.02 * (high - low)) | np.isinf(high - low) | self.held))

    @property
    def short(self) -> bool:
        """Whether the horizon was shortened, for a fixed robot that a controller balanced."""
        return not self.layout.bodies and self.future.shape[1] * SPACING < HORIZON / 2

    @property
    def feeds_forward(self) -> bool:
        return bool(self.velocity_command.any() or self.effort_command.any())

    @property
    def seconds(self) -> float:
        """How much of the logs the horizons cover. They may overlap."""
        order = np.lexsort((self.cut, self.run))
        apart = np.where(np.diff(self.run[order]) == 0, np.diff(self.cut[order]), np.inf)
        return float(np.minimum(apart, HORIZON).sum() + HORIZON)

    @staticmethod
    def join(parts: Sequence["Windows"]) -> "Windows":
        names = [field.name for field in fields(Windows)[1:]]
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return Windows(parts[0].layout, *arrays)


def stride(rig: Rig) -> int:
    """Steps between the poses that are compared."""
    return max(1, round(SPACING / rig.timestep))


def tile(rig: Rig, logs: Sequence[Log], most: int, horizon: float = HORIZON) -> Windows:
    """Up to about `most` windows, spread over all that the logs hold."""
    layout = Layout.of(rig, {name for log in logs for name in log.channels if log.has(name)})
    if rig.robot.actuators:
        parts = _tile_driven(rig, layout, logs, most, horizon)
    else:
        parts = _tile_tosses(rig, layout, logs, most)
    if sum(map(len, parts)) < 4:
        need = "positions" if not rig.robot.floating else "the base's pose"
        need += " in free flight" * bool(rig.mode("rotor").any())
        advice = f"at least 3 s of commands and {need}"
        advice = advice if rig.robot.actuators else "the pose in at least 4 tosses or slides"
        raise InputError(
            f"{', '.join(log.name for log in logs[:8])}: too little to fit. Record {advice}, "
            "without gaps."
        )
    return Windows.join(parts)


def _tile_driven(
    rig: Rig, layout: Layout, logs: Sequence[Log], most: int, horizon: float
) -> list[Windows]:
    total = sum(log.duration for log in logs)
    length = float(np.clip(total / 12, HORIZON, BLOCK))
    spacing = max(HORIZON / 8, total / most)
    length = max(length, spacing)
    parts, blocks = [], 0
    for run, log in enumerate(logs):
        time = _measured_times(rig, layout, log)
        if len(time) < 2:
            continue
        starts = np.arange(time[0] + LEAD_IN, time[-1] - horizon + 1e-6, length)
        each = max(1, round((length - horizon) / spacing) + 1)
        wanted = (starts[:, None] + np.linspace(0, length - horizon, each)).ravel()
        block = blocks + np.arange(len(wanted)) // each
        cuts = time[np.searchsorted(time, wanted + 1e-9) - 1]
        keep = np.array([_usable(rig, log, time, cut, horizon) for cut in cuts], bool)
        if keep.any():
            parts.append(cut_at(rig, layout, log, cuts[keep], horizon, run, block[keep]))
        blocks += len(starts)
    return parts


def _tile_tosses(rig: Rig, layout: Layout, logs: Sequence[Log], most: int) -> list[Windows]:
    """From each log's first poses on, end to end. Windows in which nothing moves are left out."""
    horizon = min(float(np.median([log.duration for log in logs])), TOSS)
    parts: list[Windows] = []
    for run, log in enumerate(logs[:most]):
        time = _measured_times(rig, layout, log)
        if len(time) > 5:
            wanted = np.arange(max(time[0] + TOSS_LEAD_IN, time[2]), time[-1] - 0.1, horizon)
            wanted = wanted[(time[-1] - wanted > horizon / 2) | (wanted <= wanted[:1])]
            cuts = time[np.searchsorted(time, wanted + 1e-9) - 1]
            if len(cuts):
                blocks = sum(map(len, parts)) + np.arange(len(cuts))
                windows = cut_at(rig, layout, log, cuts, horizon, run, blocks)
                travel = layout.difference(windows.future, windows.lead_in[:, -1:])
                parts.append(windows[np.any(np.abs(travel) > 0.01, axis=(1, 2))])
    return parts


def cut_at(
    rig: Rig,
    layout: Layout,
    log: Log,
    cuts: np.ndarray,
    horizon: float,
    run: int = 0,
    block: np.ndarray | int = 0,
) -> Windows:
    """The windows of one log whose lead-ins end at `cuts`."""
    robot, dt, count = rig.robot, rig.timestep, len(cuts)
    # Unix times are too large for the sums and the small tolerances here.
    log, cuts = replace(log, time=log.time - log.time[0]), cuts - log.time[0]
    lead, samples = round(LEAD_IN / dt), int(np.ceil(horizon / (stride(rig) * dt) - 1e-9))
    grid = cuts[:, None] + dt * np.arange(-lead, samples * stride(rig) + 1)
    poses = log.table(layout.channels)
    for quat in layout.quats:
        _keep_hemisphere(poses[:, quat])
    lead_in = np.stack([_resample(log.time, poses, t[: lead + 1], t[lead]) for t in grid])
    ahead = grid[:, lead + stride(rig) :: stride(rig)]
    future = np.stack([_resample(log.time, poses, t, np.inf) for t in ahead])
    for pose, quat in itertools.product((lead_in, future), layout.quats):
        pose[..., quat] /= np.linalg.norm(pose[..., quat], axis=-1, keepdims=True)

    begin, first, speed = _start(rig, layout, log, cuts, lead_in)
    (at, dofs), mechanism = layout.addresses(rig), Mechanism(rig, layout, log)
    qpos, qvel = np.tile(rig.home, (count, 1)), np.zeros((count, rig.model.nv))
    qpos[:, at], qvel[:, dofs] = first[:, : len(at)], speed[:, : len(dofs)]
    knots = np.linspace(0, lead, KNOTS * may_couple(rig)).round().astype(int)
    coupling = np.zeros((count, len(knots), rig.model.nv, len(layout.encoders)))
    coupling[..., rig.dofs, np.arange(len(rig.dofs))] = 1
    for w in range(count * mechanism.coupled):
        qpos[w], moving = mechanism.solve(first[w])
        qvel[w, rig.dofs] = 0
        qvel[w] += moving @ layout.of_encoders(speed[w])
        for k, pose in enumerate(lead_in[w, knots]):
            coupling[w, k] = mechanism.solve(np.where(np.isfinite(pose), pose, first[w]))[1]

    names = [actuator.name for actuator in robot.actuators]
    resting = np.zeros((count, len(names)))
    resting[:, : len(robot.joints)] = qpos[:, rig.qpos]
    resting *= rig.mode("position")
    # A motor that no policy drives, or whose joint only follows, is off unless the log commands it.
    on = np.array([not a.passive or log.has(f"{a.name}.command") for a in robot.actuators], bool)
    on[: len(robot.joints)] &= ~mechanism.follows

    def means(quantity: str, defaults: ArrayLike) -> np.ndarray:
        table = np.zeros((count, grid.shape[1] - 1, len(names))) + defaults
        for k, name in enumerate(names):
            if log.has(f"{name}.{quantity}"):
                table[..., k] = step_means(log, f"{name}.{quantity}", grid)
        return table

    heat = [_heat(log, a.name, a.mode, cuts - LEAD_IN) for a in robot.actuators]
    return Windows(
        layout=layout,
        run=np.full(count, run),
        cut=cuts,
        block=np.broadcast_to(block, count),
        command=means("command", resting[:, None]),
        velocity_command=means("velocity_command", 0.0),
        effort_command=means("effort_command", 0.0),
        kp=means("kp", [a.kp for a in robot.actuators]),
        kd=means("kd", [a.kd for a in robot.actuators]),
        enabled=np.clip(means("enabled", on), 0, 1),
        held=np.tile(mechanism.held, (count, 1)),
        voltage=_latest(log, VOLTAGE, cuts, np.nan),
        heat=np.reshape(heat, (len(names), count)).T,
        begin=begin,
        qpos=qpos,
        qvel=qvel,
        coupling=coupling,
        lead_in=lead_in,
        future=future,
    )


def _start(
    rig: Rig, layout: Layout, log: Log, cuts: np.ndarray, lead_in: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The step at which each simulation starts, and the pose and its velocity there."""
    dt, lead, known = rig.timestep, lead_in.shape[1] - 1, np.isfinite(lead_in)
    begin = np.where(known.any(axis=(1, 2)), known.any(axis=2).argmax(axis=1), lead)
    first = np.take_along_axis(lead_in, known.argmax(axis=1)[:, None], axis=1)[:, 0]
    home = np.append(rig.home[layout.addresses(rig)[0]], np.zeros(len(layout.transmissions)))
    for k, channel in enumerate(layout.channels):  # With no sample in the lead-in, the last before.
        earlier = _latest(log, channel, cuts, home[k])
        first[:, k] = np.where(np.isfinite(first[:, k]), first[:, k], earlier)
    if not rig.robot.actuators:  # An observer would fight the contacts, and has no lag to settle.
        last = np.where(known[:, -1], lead_in[:, -1], first)
        speeds = [_toss_velocity(rig, layout, log.between(-np.inf, cut + 1e-9)) for cut in cuts]
        return np.full(len(cuts), lead), last, np.array(speeds)
    later = np.minimum(begin + round(0.03 / dt), lead)
    moved = layout.difference(lead_in[np.arange(len(cuts)), later], first)
    speed = np.nan_to_num(moved / (dt * np.maximum(later - begin, 1))[:, None])
    for k, name in enumerate((*layout.joints, *layout.transmissions), 6 * len(layout.bodies)):
        logged = _latest(log, f"{name}.velocity", cuts, 0.0)
        speed[:, k] = np.where((later - begin) * dt < 0.01, logged, speed[:, k])
    return begin, first, speed


def _toss_velocity(rig: Rig, layout: Layout, log: Log) -> np.ndarray:
    """At the log's end, from a line through its last poses, less their fall if they are falling."""
    poses, speed = log.table(layout.channels), np.zeros((len(layout.bodies), 6))
    gravity = rig.model.opt.gravity
    for body, quat in enumerate(layout.quats):
        rows = np.flatnonzero(np.isfinite(poses[:, quat.start - 3 : quat.stop]).all(axis=1))
        if len(rows) < 2:
            continue
        ago = log.time[rows] - log.time[rows[-1]]
        recent = slice(-max(np.sum(ago >= -TOSS_LEAD_IN - 1e-9), 3), None)
        own, time = poses[rows[recent]], ago[recent]
        path = np.nan_to_num(layout.difference(own, own[-1])[:, 6 * body : 6 * body + 6])
        bend = np.polyfit(time, path[:, :3], 2)[0] if len(time) > 2 else gravity / 2
        if 2 * bend @ gravity > gravity @ gravity / 2:
            # MuJoCo's velocity is that of half a step before its position.
            path[:, :3] -= np.outer(time * (time + rig.timestep), gravity / 2)
        speed[body] = np.polyfit(time, path, 1)[0]
    return speed.ravel()


def _measured_times(rig: Rig, layout: Layout, log: Log) -> np.ndarray:
    present = np.isfinite(log.table(layout.channels))
    return log.time[present[:, :7].all(axis=1) if rig.robot.floating else present.any(axis=1)]


def _usable(rig: Rig, log: Log, time: np.ndarray, cut: float, horizon: float) -> bool:
    first, last = np.searchsorted(time, [cut - LEAD_IN, cut + horizon - 1e-6])
    if last >= len(time):
        return False
    steps = np.diff(time[max(first - 1, 0) : last + 1])
    if len(steps) < 3 or steps.max() > max(5 * np.median(steps), 0.05):
        return False  # The commands in a gap are unknown too.
    if rig.mode("rotor").any():  # The ground is not simulated, so a drone must be clear of it.
        height = log.channels[BASE_POSITION[2]]
        part = log.between(cut - LEAD_IN, cut + horizon).channels[BASE_POSITION[2]]
        return bool(np.nanmin(part) > np.nanmin(height) + min(0.15, np.nanstd(height)))
    return True


def _resample(time: np.ndarray, table: np.ndarray, at: np.ndarray, until: float) -> np.ndarray:
    """The columns at the times `at`, from no row after `until`. NaN outside rows and in gaps."""
    first, last = np.searchsorted(time, [at[0], min(at[-1], until) + 1e-9])
    rows = slice(max(first - 2, 0), last if np.isfinite(until) else last + 2)
    time, table = time[rows], table[rows]
    result = np.full((len(at), table.shape[1]), np.nan)
    present = np.isfinite(table) & (np.diff(time, append=np.inf) > 1e-9)[:, None]
    for pattern in {column.tobytes(): column for column in present.T}.values():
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


def step_means(log: Log, channel: str, grid: np.ndarray) -> np.ndarray:
    """The mean over each step of a channel that holds its value until the next sample."""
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
