"""Guesses units from magnitudes, where a column's name gives none."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Joint, Robot
from realgap.logs.corrections import commanded, line_for, renamed
from realgap.logs.links import Link, ask
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table
from realgap.logs.units import UNITS, conversion

FASTEST = 60.0  # rad/s; few joints pass it, and most pass 60 deg/s
SAMPLE = 100_000  # rows enough to judge a speed by


def check_units(
    links: Sequence[Link], robot: Robot | None, settings: LogSettings, shared: bool
) -> list[Link]:
    """The links whose unit is still open. Efforts in a unit of unknown size lose their channel."""
    still_open = []
    for link in links:
        channel, unit = renamed(link.target.channel, settings), link.target.unit
        line = line_for(channel, "units", settings, robot)
        try:
            scaled = conversion(unit or 1.0) != (0, 1)
        except ValueError:
            scaled = False
            if not line:
                size = " in 4096/turn" if channel.endswith(".position") else " * 0.001"
                problem = f"the size of {unit!r}, the unit of {link.column!r}, is unknown"
                lines = {link.key(shared): link.target.channel + size}
                raise ask(link.table, problem, lines, ', with the true size (or "")') from None
        named = line is not None and isinstance(settings.units[line], str)
        if named and scaled and link.stated:
            raise InputError(
                f"realgap.toml gives {channel} a unit both under [logs.columns] ({unit}) and "
                f"under [logs.units] ({line}). Keep one, or make the second a factor."
            )
        if not scaled or named:
            link.set_unit("")
        if not (unit or line or link.stated or link.column.casefold() == channel.casefold()):
            still_open.append(link)
    return still_open


def guess_units(
    links: Sequence[Link],
    still_open: Sequence[Link],
    times: dict[Table, np.ndarray],
    robot: Robot | None,
    shared: bool,
    notes: list[str],
) -> None:
    """Sets the units of `still_open`, which are among `links`. The axes of a sensor share one."""
    joints = {joint.name: joint for joint in robot.joints} if robot else {}
    by_channel = {link.target.channel: link for link in links}

    def kind(test: str) -> list[Link]:
        found = [link for link in still_open if test in link.target.channel]
        return [link for link in found if np.isfinite(link.raw).any()]

    def decide(group: list[Link], unit: str, what: str) -> None:
        for link in group:
            link.set_unit(unit)
        if group and unit:
            notes.append(f"By their size, {what} are taken to be in {unit}.")

    positions = [link for link in kind(".position") if link.target.channel.endswith("position")]
    slides = [link for link in positions if _joint(link, joints).unit == "m"]
    hinges = [link for link in positions if link not in slides]
    decide(hinges, _angle_unit(hinges, joints, times, shared, notes), "angles")
    for link in [link for link in hinges if link.target.unit]:
        link.certain = _is_not_radians(link, _joint(link, joints))
        link.doubt = "" if link.certain else f"{link.column!r} is taken to be in deg, like others."
    in_mm = any(_peak([link]) > 20 for link in slides)
    reach = {link: max(map(abs, _joint(link, joints).range)) for link in slides}
    slides = [
        s for s in slides if _peak([s]) > min(20, 5 * reach[s]) or (in_mm and math.isinf(reach[s]))
    ]
    decide(slides, "mm", "slides' positions")
    for link in kind(".velocity"):
        if position := by_channel.get(f"{link.thing}.position"):
            link.set_unit(_velocity_unit(link, position, times))
    rotors = [link for link in kind(".command") if _is_rotor(link, robot)]
    decide(rotors, _throttle_unit(rotors, shared), "throttles")
    for link in kind(".command"):
        position = by_channel.get(f"{link.thing}.position")
        if position and commanded(link.thing, robot) in ("position", ""):
            link.set_unit(_target_unit(link, position, times, robot))
    decide(base := kind("base.position_"), "mm" * (_speed(base, times) > 100), "base positions")
    decide(held := kind("object.position_"), "mm" * (_peak(held) > 20), "the object's positions")
    decide(gyro := kind("imu.gyro_"), "deg/s" * (_peak(gyro) > 36), "gyro rates")
    decide(accel := kind("imu.accel_"), _accel_unit(accel, shared), "accelerations")
    decide(volts := kind("battery."), "mV" * (_peak(volts) > 1000), "voltages")


def _joint(link: Link, joints: dict[str, Joint]) -> Joint:
    return joints.get(link.thing, Joint("", "rad"))


def _is_rotor(link: Link, robot: Robot | None) -> bool:
    if robot is None:
        return link.thing.startswith("rotor")
    return any(a.name == link.thing and a.mode == "rotor" for a in robot.actuators)


def _peak(links: Sequence[Link]) -> float:
    """The largest magnitude, but for glitches."""
    samples = [link.raw[:: len(link.raw) // SAMPLE + 1] for link in links]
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


def _speed(links: Sequence[Link], times: dict[Table, np.ndarray]) -> float:
    speeds = [np.abs(_slope(times[link.table], link.raw)[1]) for link in links]
    return max((float(np.quantile(speed, 0.9)) for speed in speeds if len(speed)), default=0.0)


def _angle_unit(
    links: list[Link],
    joints: dict[str, Joint],
    times: dict[Table, np.ndarray],
    shared: bool,
    notes: list[str],
) -> str:
    large = [link for link in links if _peak([link]) > 1.1 * math.tau]
    if not large:
        return ""
    link, peak = large[0], _peak(large)
    whole = not any(np.nansum(link.raw % 1) for link in links)
    reach = [max(map(abs, _joint(link, joints).range)) for link in large]
    past = [_peak([link]) / limit for link, limit in zip(large, reach, strict=True) if limit]
    if (whole and peak > 360) or max(past, default=0) > 1.5 / UNITS["deg"]:
        problem = f"{link.column!r} reaches {peak:g}, which looks like encoder ticks"
        raise InputError(
            f"{link.table.where()}: {problem}. Give any reading at zero, in rad, under "
            "[logs.zeros] in realgap.toml, and the ticks in a turn under [logs.units]:\n"
            '    "*" = "4096/turn"'
        )
    if whole or max(past, default=0) > 2 or (peak < 400 and _speed(large, times) > FASTEST):
        return "deg"
    notes.append(
        f"{link.column!r} is taken to be in rad, so it reaches {peak / math.tau:.1f} turns. "
        f'If it is in degrees, set "{link.key(shared)}" = "{link.target.channel} in deg".'
    )
    return ""


def _is_not_radians(link: Link, joint: Joint) -> bool:
    """Whether as radians it would pass a turn or the joint's range, or step too coarsely."""
    values = np.unique(link.raw[np.isfinite(link.raw)][:SAMPLE])
    outside = values[0] < joint.range[0] - 0.3 or values[-1] > joint.range[1] + 0.3
    coarse = len(values) > 4 and np.diff(values).min() > 0.02
    return bool(_peak([link]) > 1.1 * math.tau or outside or coarse)


def _velocity_unit(link: Link, position: Link, times: dict[Table, np.ndarray]) -> str:
    """The unit in which it agrees with the position's slope; failing that, the position's."""
    time, slope = _slope(times[position.table], position.values)
    present = np.isfinite(link.raw)
    logged = np.abs(np.interp(time, times[link.table][present], link.raw[present]))
    usual = f"{position.target.unit}/s" if f"{position.target.unit}/s" in UNITS else ""
    if len(time) > 20 and (size := np.quantile(logged, 0.8)):
        ratio = np.quantile(np.abs(slope), 0.8) / size
        for unit in (usual, "", "deg/s", "rpm"):
            if 0.8 < ratio / UNITS[unit or "rad/s"] < 1.25:
                return unit
    return usual


def _target_unit(
    link: Link, position: Link, times: dict[Table, np.ndarray], robot: Robot | None
) -> str:
    """The unit in which a position target stays nearest the position."""
    present = np.isfinite(position.raw)
    if not present.any():
        return ""
    reached = np.interp(times[link.table], times[position.table][present], position.values[present])
    units = dict.fromkeys([position.target.unit, "", *["deg"] * (_peak([link]) > 1.1 * math.tau)])
    error = {u: np.nanmean(np.abs(link.raw * conversion(u or 1.0)[1] - reached)) for u in units}
    best = min(error, key=error.__getitem__)
    if error[best] < 0.5 * np.abs(reached).mean():
        return best
    return position.target.unit if commanded(link.thing, robot) else ""


def _throttle_unit(links: list[Link], shared: bool) -> str:
    top = max((np.nanmax(link.raw) for link in links), default=0)
    bottom = min((np.nanmin(link.raw) for link in links), default=0)
    if top <= 1:
        return ""
    if 850 <= bottom <= top <= 2150:  # a servo pulse, in µs
        return "1000..2000"
    if bottom >= 0 and 32768 < top <= 65535:
        return "0..65535"
    lines = {link.key(shared): f"{link.target.channel} in 0..{top:.0f}" for link in links}
    raise ask(links[0].table, "the rotors' full throttle is unknown", lines, ", with the true span")


def _accel_unit(links: list[Link], shared: bool) -> str:
    """Gravity is most of what an accelerometer feels, and is nothing once it is removed."""
    if len({link.table for link in links}) != 1 or len(links) != 3:
        return ""
    size = np.nanmedian(np.linalg.norm([link.raw for link in links], axis=0))
    for unit in ("", "g", "mg"):
        if 0.7 < size * UNITS[unit or "m/s2"] / UNITS["g"] < 1.6:
            return unit
    lines = {link.key(shared): f"{link.target.channel} in g" for link in links}
    problem = f"the acceleration's usual size, {size:.3g}, is gravity in no common unit"
    raise ask(links[0].table, problem, lines, ', with the true unit or factor (or "")')


def unsigned_efforts(links: Sequence[Link]) -> list[Link]:
    """Guessed efforts that touch zero and never pass it: magnitudes, which would mislead a fit."""
    efforts = [link for link in links if link.target.channel.endswith(".effort")]
    efforts = [link for link in efforts if not link.stated and link.column != link.target.channel]
    lowest = min((np.nanmin(link.raw, initial=np.inf) for link in efforts), default=1)
    return efforts if lowest == 0 else []
