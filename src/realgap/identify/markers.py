"""Stretches of logs in which a tracker follows points on a held cable, and their replay."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.interpolate import Akima1DInterpolator

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.sim.cable import END, Cable, Carrier
from realgap.sim.rig import Rig

LEAD, HORIZON = 1.5, 2.5  # s in which a replay is drawn to the log, and in which it then runs free
FEWEST = 3  # windows
PULL = 2.0  # 1/s, times the cable's mass: the damper that draws it. An error fades at about 4/s.
GAP = 0.07  # s: across a longer one, the free end's velocity is unknown
LOST = 100.0  # m, where a cable is put whose simulation blew up
Curve = Callable[[np.ndarray], np.ndarray]  # of time


def channels_of(markers: Iterable[str]) -> list[str]:
    return [f"{marker}.position_{axis}" for marker in markers for axis in "xyz"]


@dataclass(frozen=True, eq=False)
class Swings:
    """Windows of one length. A log holds too little of a cable's state to start from, so in the
    `LEAD` before each one, a damper joins the simulated free end to the measured one."""

    rig: Rig
    cable: Cable
    markers: dict[str, float]  # m from the held end
    joints: np.ndarray  # (windows,) of `Curve`, each giving the joints' positions
    starts: np.ndarray  # (windows,) s
    velocity: np.ndarray  # (windows, steps of the lead, 3) of the free end, or NaN
    times: np.ndarray  # (windows, samples) s after the start
    measured: np.ndarray  # (windows, samples, markers, 3) m, or NaN

    @staticmethod
    def tiling(
        rig: Rig, cable: Cable, logs: Sequence[Log], markers: Mapping[str, float], most: int
    ) -> "Swings":
        """An even sample of the windows in which the free end is seen."""
        spans = []
        for log in logs:
            _require_attached(rig, cable, log, joints := _joints(rig, cable, log))
            seen = log.time[np.isfinite(log.table(channels_of([END]))).all(axis=1)]
            for start in np.arange(log.time[0] + LEAD, log.time[-1] - 0.6 * HORIZON, HORIZON):
                if np.histogram(seen, [start - LEAD, start, start + HORIZON])[0].min() >= 8:
                    spans.append((log, joints, start, start + HORIZON))
        if len(spans) < FEWEST:
            raise InputError(
                f"To fit {cable.name}, {END} must be seen for {LEAD + FEWEST * HORIZON:g} s or "
                "more, at 10 Hz or more. Record for longer."
            )
        chosen = np.unique(np.linspace(0, len(spans) - 1, most).round().astype(int))
        return Swings._of(rig, cable, markers, [spans[k] for k in chosen])

    @staticmethod
    def after(
        rig: Rig, cable: Cable, log: Log, markers: Mapping[str, float], cut: float
    ) -> "Swings":
        """One window, from a time to the log's end."""
        return Swings._of(rig, cable, markers, [(log, _joints(rig, cable, log), cut, np.inf)])

    @staticmethod
    def _of(rig: Rig, cable: Cable, markers: Mapping[str, float], spans: list) -> "Swings":
        length = float(cable.distances[-1])
        for name in [name for name, far in markers.items() if not 0 < far < 1.02 * length]:
            raise InputError(
                f"`markers` in realgap.toml: {name} is not on the cable. Give its distance from "
                f"the held end in m, up to {length:.3g}."
            )
        markers = {**markers, END: length}
        rows = [(log.time > start) & (log.time <= end) for log, _, start, end in spans]
        times = np.zeros((len(spans), max(row.sum() for row in rows)))
        measured = np.full((*times.shape, len(markers), 3), np.nan)
        lead, velocity = np.arange(-round(LEAD / rig.timestep), 0) * rig.timestep, []
        for k, ((log, _, start, _), row) in enumerate(zip(spans, rows, strict=True)):
            times[k, : row.sum()] = log.time[row] - start
            measured[k, : row.sum()] = log.table(channels_of(markers))[row].reshape(
                row.sum(), -1, 3
            )
            velocity.append(_velocity(log, start + lead - rig.timestep / 2))
        _, joints, starts, _ = map(np.array, zip(*spans, strict=True))
        return Swings(rig, cable, markers, joints, starts, np.array(velocity), times, measured)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, windows: np.ndarray | slice) -> "Swings":
        own = ("joints", "starts", "velocity", "times", "measured")
        return replace(self, **{name: getattr(self, name)[windows] for name in own})

    def predicted(self, names: Sequence[str], rows: np.ndarray, delays: np.ndarray) -> np.ndarray:
        """(rows, *measured.shape): what a tracker that is so late would read of each cable."""
        cable, h, lead = self.cable, self.rig.timestep, self.velocity.shape[1]
        clock = np.arange(-lead - 1, self.times.max() / h + 3) * h
        paths = [
            joints(start + clock - delay)
            for delay in delays
            for joints, start in zip(self.joints, self.starts, strict=True)
        ]
        path, count = np.stack(paths, axis=1), len(paths)
        carrier = Carrier(self.rig, cable, names, rows.repeat(len(self), axis=0))
        carrier.settle(path[0], quickly=True)
        end, weights = cable.bodies[-1], cable.between(list(self.markers.values()))
        damper = min(PULL * cable.material.mass, 0.1 * self.rig.model.body_mass[end] / h)
        force, velocity = (
            carrier.batch.xfrc_applied[:, end, :3],
            np.tile(self.velocity, (len(rows), 1, 1)),
        )
        nodes = [carrier.nodes]
        for k in range(len(clock) - 2):
            carrier.step(*path[k : k + 3])
            nodes.append(carrier.nodes)
            if k <= lead:
                error = velocity[:, k] - (nodes[-1] - nodes[-2])[:, -1] / h if k < lead else 0
                force[:] = damper * np.nan_to_num(error)
        points = np.nan_to_num(weights @ np.array(nodes[lead + 1 :]), nan=LOST)
        whole, share = np.divmod(np.tile(self.times, (len(rows), 1)) / h, 1)
        before, after = (points[whole.astype(int) + k, np.arange(count)[:, None]] for k in (0, 1))
        return (before + share[..., None, None] * (after - before)).reshape(
            -1, *self.measured.shape
        )


def _joints(rig: Rig, cable: Cable, log: Log) -> Curve:
    """Before the first sample and after the last they stand still. One with none is at home."""
    curves, moving = {}, _moving(rig, cable)
    for k, joint in enumerate(rig.robot.joints):
        channel = f"{joint.name}.position"
        if log.has(channel) and len((samples := log.samples(channel))[0]) > 2:
            curves[k] = Akima1DInterpolator(*samples, method="makima")
    if not curves.keys() & moving:
        raise InputError(f"{log.name} has {END}, but no position of a joint that moves the cable.")

    def positions(time: np.ndarray) -> np.ndarray:
        table = np.tile(rig.home[rig.qpos], (len(time), 1))
        for k, curve in curves.items():
            table[:, k] = curve(time.clip(curve.x[0], curve.x[-1]))
        return table

    return positions


def _moving(rig: Rig, cable: Cable) -> set[int]:
    model, bodies = rig.model, [cable.holder]
    while bodies[-1]:
        bodies.append(model.body_parentid[bodies[-1]])
    return set(np.flatnonzero(np.isin(model.jnt_bodyid[rig.joint_ids], bodies)).tolist())


def _velocity(log: Log, time: np.ndarray) -> np.ndarray:
    """Of the free end, between the samples on either side."""
    points = log.table(channels_of([END]))
    seen = np.isfinite(points).all(axis=1)
    if seen.sum() < 2:
        return np.full((len(time), 3), np.nan)
    gaps = np.diff(log.time[seen])
    slopes = np.diff(points[seen], axis=0) / gaps[:, None]
    slopes[gaps > max(GAP, 1.5 * np.median(gaps))] = np.nan
    padded = np.pad(slopes, [(1, 1), (0, 0)], constant_values=np.nan)
    return padded[np.searchsorted(log.time[seen], time)]


def _require_attached(rig: Rig, cable: Cable, log: Log, joints: Curve) -> None:
    points, data, reach = log.table(channels_of([END])), mujoco.MjData(rig.model), []
    seen = np.flatnonzero(np.isfinite(points).all(axis=1))
    seen = seen[:: 1 + len(seen) // 50]
    mujoco.mj_kinematics(rig.model, data)
    hand, frame = data.xpos[cable.holder], data.xmat[cable.holder].reshape(3, 3)
    grip = cable.held(data)[0]
    for data.qpos[rig.qpos], point in zip(joints(log.time[seen]), points[seen], strict=True):
        mujoco.mj_kinematics(rig.model, data)
        reach.append(np.linalg.norm(point - hand - frame @ grip))
    if reach and not 0.4 < np.median(reach) / cable.distances[-1] < 1.15:
        raise InputError(
            f"{log.name}: {END} is {np.median(reach):.3g} m from the hand, and the cable is "
            f"{cable.distances[-1]:.3g} m long. Give it in m and in the model's world frame, and "
            "check `cable_length` and `tip` in realgap.toml."
        )
