"""Guesses units from magnitudes, where a column's name gives none."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Joint, Robot
from realgap.logs.corrections import commanded, line_for, renamed
from realgap.logs.settings import LogSettings
from realgap.logs.sources import Source, ask
from realgap.logs.table import Table
from realgap.logs.units import UNITS, conversion

FASTEST = 60.0  # rad/s; few joints pass it, and most pass 60 deg/s
SAMPLE = 100_000  # rows enough to judge a speed by


def check_units(
    sources: Sequence[Source], robot: Robot | None, settings: LogSettings, shared: bool
) -> list[Source]:
    """The sources whose unit is still open. A unit of unknown size is refused."""
    still_open = []
    for source in sources:
        channel, unit = renamed(source.target.channel, settings), source.target.unit
        line = line_for(channel, "units", settings, robot)
        try:
            scaled = conversion(unit or 1.0) != (0, 1)
        except ValueError:
            scaled = False
            if not line:
                size = " in 4096/turn" if channel.endswith(".position") else " * 0.001"
                problem = f"the size of {unit!r}, the unit of {source.column!r}, is unknown"
                lines = {source.key(shared): source.target.channel + size}
                raise ask(source.table, problem, lines, ', with the true size (or "")') from None
        named = line is not None and isinstance(settings.units[line], str)
        if named and scaled and source.stated:
            raise InputError(
                f"realgap.toml gives {channel} a unit both under [logs.columns] ({unit}) and "
                f"under [logs.units] ({line}). Keep one, or make the second a factor."
            )
        if not scaled or named:
            source.set_unit("")
        if not (unit or line or source.stated or source.column.casefold() == channel.casefold()):
            still_open.append(source)
    return still_open


def guess_units(
    sources: Sequence[Source],
    still_open: Sequence[Source],
    times: dict[Table, np.ndarray],
    robot: Robot | None,
    shared: bool,
    notes: list[str],
) -> None:
    """Sets the units of `still_open`, which are among `sources`. The axes of a sensor share one."""
    joints = {joint.name: joint for joint in robot.joints} if robot else {}
    by_channel = {source.target.channel: source for source in sources}

    def kind(test: str) -> list[Source]:
        found = [source for source in still_open if test in source.target.channel]
        return [source for source in found if np.isfinite(source.raw).any()]

    def decide(group: list[Source], unit: str, what: str) -> None:
        for source in group:
            source.set_unit(unit)
        if group and unit:
            notes.append(f"By their size, {what} are taken to be in {unit}.")

    positions = [
        source for source in kind(".position") if source.target.channel.endswith("position")
    ]
    slides = [source for source in positions if _joint(source, joints).unit == "m"]
    hinges = [source for source in positions if source not in slides]
    decide(hinges, _angle_unit(hinges, joints, times, shared, notes), "angles")
    for source in [source for source in hinges if source.target.unit]:
        source.certain = _is_not_radians(source, _joint(source, joints))
        source.ambiguity = (
            "" if source.certain else f"{source.column!r} is taken to be in deg, like others."
        )
    in_mm = any(_peak([source]) > 20 for source in slides)
    reach = {source: max(map(abs, _joint(source, joints).range)) for source in slides}
    slides = [
        s for s in slides if _peak([s]) > min(20, 5 * reach[s]) or (in_mm and math.isinf(reach[s]))
    ]
    decide(slides, "mm", "slides' positions")
    for source in kind(".velocity"):
        if position := by_channel.get(f"{source.thing}.position"):
            source.set_unit(_velocity_unit(source, position, times))
    rotors = [source for source in kind(".command") if _is_rotor(source, robot)]
    decide(rotors, _throttle_unit(rotors, shared), "throttles")
    for source in kind(".command"):
        position = by_channel.get(f"{source.thing}.position")
        if position and commanded(source.thing, robot) in ("position", ""):
            source.set_unit(_target_unit(source, position, times, robot))
    decide(base := kind("base.position_"), "mm" * (_speed(base, times) > 100), "base positions")
    decide(held := kind("object.position_"), "mm" * (_peak(held) > 20), "the object's positions")
    decide(gyro := kind("imu.gyro_"), "deg/s" * (_peak(gyro) > 36), "gyro rates")
    decide(accel := kind("imu.accel_"), _accel_unit(accel, shared), "accelerations")
    decide(volts := kind("battery."), "mV" * (_peak(volts) > 1000), "voltages")


def _joint(source: Source, joints: dict[str, Joint]) -> Joint:
    return joints.get(source.thing, Joint("", "rad"))


def _is_rotor(source: Source, robot: Robot | None) -> bool:
    if robot is None:
        return source.thing.startswith("rotor")
    return any(a.name == source.thing and a.mode == "rotor" for a in robot.actuators)


def _peak(sources: Sequence[Source]) -> float:
    """The largest magnitude, but for glitches."""
    samples = [source.raw[:: len(source.raw) // SAMPLE + 1] for source in sources]
    sizes = [np.abs(sample[np.isfinite(sample)]) for sample in samples]
    return max((float(np.quantile(size, 0.98)) for size in sizes if len(size)), default=0.0)


def _slope(time: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Times and rates of change, over 20 ms so that an encoder's steps do not count."""
    present = np.flatnonzero(np.isfinite(values))[:SAMPLE]
    time, values = time[present], values[present]
    gap = max(1, int(0.02 * len(time) / max(np.ptp(time), 0.02))) if len(time) else 1
    span = time[gap:] - time[:-gap]
    rising = span > 0
    return (time[gap:] - span / 2)[rising], (values[gap:] - values[:-gap])[rising] / span[rising]


def _speed(sources: Sequence[Source], times: dict[Table, np.ndarray]) -> float:
    speeds = [np.abs(_slope(times[source.table], source.raw)[1]) for source in sources]
    return max((float(np.quantile(speed, 0.9)) for speed in speeds if len(speed)), default=0.0)


def _angle_unit(
    sources: list[Source],
    joints: dict[str, Joint],
    times: dict[Table, np.ndarray],
    shared: bool,
    notes: list[str],
) -> str:
    large = [source for source in sources if _peak([source]) > 1.1 * math.tau]
    if not large:
        return ""
    source, peak = large[0], _peak(large)
    whole = not any(np.nansum(source.raw % 1) for source in sources)
    reach = [max(map(abs, _joint(source, joints).range)) for source in large]
    past = [_peak([source]) / limit for source, limit in zip(large, reach, strict=True) if limit]
    if (whole and peak > 360) or max(past, default=0) > 1.5 / UNITS["deg"]:
        problem = f"{source.column!r} reaches {peak:g}, which looks like encoder ticks"
        raise InputError(
            f"{source.table.where()}: {problem}. Give any reading at zero, in rad, under "
            "[logs.zeros] in realgap.toml, and the ticks in a turn under [logs.units]:\n"
            '    "*" = "4096/turn"'
        )
    if whole or max(past, default=0) > 2 or (peak < 400 and _speed(large, times) > FASTEST):
        return "deg"
    notes.append(
        f"{source.column!r} is taken to be in rad, so it reaches {peak / math.tau:.1f} turns. "
        f'If it is in degrees, set "{source.key(shared)}" = "{source.target.channel} in deg".'
    )
    return ""


def _is_not_radians(source: Source, joint: Joint) -> bool:
    """Whether as radians it would pass a turn or the joint's range, or step too coarsely."""
    values = np.unique(source.raw[np.isfinite(source.raw)][:SAMPLE])
    outside = values[0] < joint.range[0] - 0.3 or values[-1] > joint.range[1] + 0.3
    coarse = len(values) > 4 and np.diff(values).min() > 0.02
    return bool(_peak([source]) > 1.1 * math.tau or outside or coarse)


def _velocity_unit(source: Source, position: Source, times: dict[Table, np.ndarray]) -> str:
    """The unit in which it agrees with the position's slope; failing that, the position's."""
    time, slope = _slope(times[position.table], position.values)
    present = np.isfinite(source.raw)
    logged = np.abs(np.interp(time, times[source.table][present], source.raw[present]))
    usual = f"{position.target.unit}/s" if f"{position.target.unit}/s" in UNITS else ""
    if len(time) > 20 and (size := np.quantile(logged, 0.8)):
        ratio = np.quantile(np.abs(slope), 0.8) / size
        for unit in (usual, "", "deg/s", "rpm"):
            if 0.8 < ratio / UNITS[unit or "rad/s"] < 1.25:
                return unit
    return usual


def _target_unit(
    source: Source, position: Source, times: dict[Table, np.ndarray], robot: Robot | None
) -> str:
    """The unit in which a position target stays nearest the position."""
    present = np.isfinite(position.raw)
    if not present.any():
        return ""
    reached = np.interp(
        times[source.table], times[position.table][present], position.values[present]
    )
    units = dict.fromkeys([position.target.unit, "", *["deg"] * (_peak([source]) > 1.1 * math.tau)])
    error = {u: np.nanmean(np.abs(source.raw * conversion(u or 1.0)[1] - reached)) for u in units}
    best = min(error, key=error.__getitem__)
    if error[best] < 0.5 * np.abs(reached).mean():
        return best
    return position.target.unit if commanded(source.thing, robot) else ""


def _throttle_unit(sources: list[Source], shared: bool) -> str:
    top = max((np.nanmax(source.raw) for source in sources), default=0)
    bottom = min((np.nanmin(source.raw) for source in sources), default=0)
    if top <= 1:
        return ""
    if 850 <= bottom <= top <= 2150:  # a servo pulse, in µs
        return "1000..2000"
    if bottom >= 0 and 32768 < top <= 65535:
        return "0..65535"
    lines = {source.key(shared): f"{source.target.channel} in 0..{top:.0f}" for source in sources}
    raise ask(
        sources[0].table, "the rotors' full throttle is unknown", lines, ", with the true span"
    )


def _accel_unit(sources: list[Source], shared: bool) -> str:
    """Gravity is most of what an accelerometer feels, and is nothing once it is removed."""
    if len({source.table for source in sources}) != 1 or len(sources) != 3:
        return ""
    size = np.nanmedian(np.linalg.norm([source.raw for source in sources], axis=0))
    for unit in ("", "g", "mg"):
        if 0.7 < size * UNITS[unit or "m/s2"] / UNITS["g"] < 1.6:
            return unit
    lines = {source.key(shared): f"{source.target.channel} in g" for source in sources}
    problem = f"the acceleration's usual size, {size:.3g}, is gravity in no common unit"
    raise ask(sources[0].table, problem, lines, ', with the true unit or factor (or "")')


def unsigned_efforts(sources: Sequence[Source]) -> list[Source]:
    """Guessed efforts that touch zero and never pass it: magnitudes, which would mislead a fit."""
    efforts = [source for source in sources if source.target.channel.endswith(".effort")]
    efforts = [
        source for source in efforts if not source.stated and source.column != source.target.channel
    ]
    lowest = min((np.nanmin(source.raw, initial=np.inf) for source in efforts), default=1)
    return efforts if lowest == 0 else []
