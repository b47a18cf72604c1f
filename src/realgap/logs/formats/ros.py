"""What ROS messages say about time, whether they come from a bag or from `rostopic echo -p`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from realgap.logs.settings import LogSettings
from realgap.logs.table import Table

LATENCY = 0.005  # s; stamps this near their receipt are on the recorder's clock
STAMP = "header.stamp"
FIELDS = ("positions", "velocities", "accelerations", "effort")


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One joint's part of a `JointTrajectory` message."""

    joint: str
    received: float  # s
    start: float  # s on the controller's clock; 0 means on receipt
    due: np.ndarray  # (points,) s from the start
    values: np.ndarray  # (points, FIELDS), NaN where not given


def trajectories_in(message: Any, received: float) -> list[Trajectory] | None:
    """Those of a decoded `JointTrajectory`, alone or as an action's goal; else None."""
    for field in ("goal", "trajectory"):
        message = getattr(message, field, message)
    if not hasattr(message, "joint_names") or not hasattr(message, "points"):
        return None
    values = np.full((len(message.joint_names), len(message.points), len(FIELDS)), np.nan)
    for p, point in enumerate(message.points):
        for f, field in enumerate(FIELDS):
            if len(given := getattr(point, field, ())):
                values[:, p, f] = given
    due = np.array([_seconds(point.time_from_start) for point in message.points])
    start = _seconds(message.header.stamp)
    pairs = zip(message.joint_names, values, strict=True)
    return [Trajectory(joint, received, start, due, own) for joint, own in pairs]


def _seconds(stamp: Any) -> float:
    return float(stamp.sec + stamp.nanosec / 1e9)


def is_rostopic(table: Table) -> bool:
    """Whether it is the output of `rostopic echo -p`, whose times are in ns."""
    time = table.columns.get("time", np.zeros(1))
    fields = all(name == "time" or name.startswith("field") for name in table.columns)
    in_ns = np.max(time) > 1e18 or np.ptp(time) > 1e4 * len(time)
    return fields and in_ns and "time" not in table.clocks


def read_rostopic(tables: Sequence[Table], settings: LogSettings) -> None:
    """Puts the topics of one run in seconds, and on one clock."""
    planned = {}
    for table in tables:
        table.columns["time"] = table.columns["time"] / 1e9
        if f"field.{STAMP}" in table.columns:
            table.columns[STAMP] = table.columns.pop(f"field.{STAMP}") / 1e9
        if found := list(_printed_trajectories(table)):
            planned[table] = found
    synchronise(tables, planned, settings)


def _printed_trajectories(table: Table) -> Iterator[Trajectory]:
    due = [v for name, v in table.columns.items() if re.search(r"points\d+\.time_from_start", name)]
    joints: dict[str, np.ndarray] = {}
    for name, column in table.columns.items() if due else ():
        if found := re.search(rf"points(\d+)\.({'|'.join(FIELDS)})\[(.+)\]", name):
            values = joints.setdefault(found[3], np.full((table.rows, len(due), 4), np.nan))
            values[:, int(found[1]), FIELDS.index(found[2])] = column
    starts = table.columns.get(STAMP, np.zeros(table.rows))
    for joint, values in joints.items():
        for row in np.flatnonzero(np.isfinite(values).any(axis=(1, 2))):
            seconds = np.array([column[row] for column in due]) / 1e9
            yield Trajectory(joint, table.columns["time"][row], starts[row], seconds, values[row])


def synchronise(
    tables: Sequence[Table], planned: Mapping[Table, list[Trajectory]], settings: LogSettings
) -> None:
    """Puts topics, whose `time` is their receipt, on one clock, and plays their trajectories.

    Stamps say when a reading was taken, but only receipt is shared by all topics. So stamps give
    the spacing of a topic's rows, and receipt their place among the others'.
    """
    topics = sorted((table for table in tables if table not in planned), key=lambda t: -t.rows)
    stamps = {table: table.columns.pop(STAMP, np.zeros(1)) for table in topics}
    stamps = {t: s for t, s in stamps.items() if (s > 0).all() and len(np.unique(s)) > t.rows / 2}
    origin, pace = _pace(stamps) if len(tables) > 1 else (0.0, 1.0)
    shifts: dict[Table, float] = {}
    for table in topics:
        time = origin + (table.columns["time"] - origin) * pace
        offset = float(np.median(time - stamps.get(table, time)))
        near = 1.0 if settings.align == "time" else LATENCY
        same = (shift for shift in (0.0, *shifts.values()) if abs(shift - offset) <= near)
        shifts[table] = next(same, offset)
        time = stamps.get(table, time) + shifts[table]
        order = np.argsort(time, kind="stable")
        table.columns = {name: v[order] for name, v in (table.columns | {"time": time}).items()}
        table.lines = None if table.lines is None else table.lines[order]
        table.clocks = {"time"}
    for table, shift in shifts.items() if len(set(shifts.values())) > 1 else ():
        if shift:
            size = f"{abs(shift) * 1e3:.0f} ms" if abs(shift) < 1 else f"{abs(shift):.1f} s"
            table.notes.append(
                f"The stamps of {_name(table)} run {size} {'behind' if shift > 0 else 'ahead of'} "
                "their receipt, and were moved to the recorder's clock."
                + ' align = "time" keeps them.'
                * (abs(shift) < 1)
            )
    for table, messages in planned.items():
        by_joint = defaultdict(list)
        for message in messages:
            by_joint[message.joint].append(message)
        states = [t for t in topics if any(_position(t, joint) for joint in by_joint)] or topics
        state = states[0] if states else table
        time, shift = state.columns["time"], shifts.get(state, 0.0)
        table.columns, table.clocks, table.lines, table.flaws = {"time": time}, {"time"}, None, {}
        for joint, own in by_joint.items():
            received = origin + (np.array([message.received for message in own]) - origin) * pace
            starts = np.array([message.start for message in own])
            now = (starts == 0) | (np.abs(starts - received) < LATENCY)
            starts = np.where(now, received, starts + shift)
            measured = state.columns.get(_position(state, joint), np.full(len(time), np.nan))
            for field, values in _play(own, received, starts, time, measured).items():
                table.columns[name := f"points.command.{field}[{joint}]"] = values
                table.former_names[name] = f"points.{field}[{joint}]"


def _name(table: Table) -> str:
    return f"/{table.label}" if table.label else table.path.name


def _position(table: Table, joint: str) -> str:
    names = (f"position[{joint}]", f"actual.positions[{joint}]", f"feedback.positions[{joint}]")
    return next((column for column in table.columns if column.endswith(names)), "")


def _pace(stamps: Mapping[Table, np.ndarray]) -> tuple[float, float]:
    """The first receipt, and the stamps' seconds in one of receipt, as in a slow simulator."""
    for table, stamp in list(stamps.items())[:1]:
        time = table.columns["time"]
        first, *_, last = np.array_split(np.column_stack([time, stamp]), 4)
        passed, stamped = np.median(last, 0) - np.median(first, 0) if len(time) > 20 else (0, 0)
        if abs(passed - stamped) > 4 * LATENCY and min(passed, stamped) > 0:
            table.notes.append(
                f"The stamps of {_name(table)} run at {stamped / passed:.4g} times the pace of the "
                "recorder's clock. Their pace is used for all topics."
            )
            return float(time[0]), float(stamped / passed)
    return 0.0, 1.0


def _play(
    messages: Sequence[Trajectory],
    received: np.ndarray,
    starts: np.ndarray,
    time: np.ndarray,
    measured: np.ndarray,
) -> dict[str, np.ndarray]:
    """A trajectory controller's targets at `time`. Each message takes over from the one before."""
    begins = np.maximum(starts, received)
    ends = np.minimum.accumulate(np.append(begins[1:], np.inf)[::-1])[::-1]
    seen = np.isfinite(measured)
    first = np.interp(begins[0], time[seen], measured[seen]) if seen.any() else np.nan
    state, played = np.array([first, 0, 0, 0]), np.full((len(time), len(FIELDS)), np.nan)
    for message, start, begin, end in zip(messages, starts, begins, ends, strict=True):
        if end <= begin:
            continue
        due, rows = start + message.due, slice(*np.searchsorted(time + 1e-6, [begin, end]))
        at = np.append(time[rows], min(end, time[-1]))
        ahead = due > begin + 1e-6
        if ahead.any():
            values = np.vstack([state, message.values[ahead]])
            values[0] = np.where(np.isnan(state), values[1], state)
            targets = _spline(np.append(begin, due[ahead]), values, at)
        else:  # overdue points are jumped to, and a message with none stops the joint
            last = message.values[-1] if len(due) else state * [1, 0, 0, 0]
            targets = np.tile(last, (len(at), 1))
        played[rows], state = targets[:-1], targets[-1]
    given = np.isfinite(np.vstack([message.values for message in messages])).any(axis=0)
    # Velocities and accelerations beside positions only shape the spline.
    sent = [0 if given[0] else 1, 3]
    return {FIELDS[f]: played[:, f] for f in sent if given[f]}


def _spline(knots: np.ndarray, values: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Linear through positions; cubic given velocities too, and quintic given accelerations."""
    k = (np.searchsorted(knots, time, "right") - 1).clip(0, len(knots) - 2)
    span = np.maximum(np.diff(knots)[k], 1e-9)
    s = ((time - knots[k]) / span).clip(0, 1)
    before, after = values[k], values[k + 1]
    result = before + (after - before) * s[:, None]
    order = int(np.cumprod(np.isfinite(values[1:, :3]).all(axis=0)).sum())
    if order > 1:  # the polynomial in s with these derivatives at both ends
        ends = np.hstack(
            [side[:, :order] * span[:, None] ** range(order) for side in (before, after)]
        )
        slopes = [np.polynomial.polynomial.polyder(np.eye(2 * order), d) for d in range(order)]
        rows = [slope[0] for slope in slopes] + [slope.sum(axis=0) for slope in slopes]
        weights = np.linalg.solve(rows, ends.T)
        for d, slope in enumerate(slopes):
            result[:, d] = np.polynomial.polynomial.polyval(s, slope @ weights, False) / span**d
    return result
