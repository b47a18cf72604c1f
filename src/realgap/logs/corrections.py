"""The lines of `[logs]` that correct channels, whatever file they came from."""

import math
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.log import (
    ACCEL,
    BASE_POSITION,
    BASE_QUAT,
    BASE_YAW,
    GYRO,
    IMU_QUAT,
    MEASURED,
    SENT,
    VOLTAGE,
    Log,
)
from realgap.core.robot import Robot
from realgap.logs.settings import LogSettings
from realgap.logs.units import conversion

JOINT_QUANTITIES = (*MEASURED, *SENT)
OBJECT_POSITION = tuple(f"object.position_{axis}" for axis in "xyz")  # m, from a pose estimator
BODY_CHANNELS: tuple[str, ...] = (
    *BASE_POSITION,
    *BASE_QUAT,
    *GYRO,
    *ACCEL,
    *IMU_QUAT,
    VOLTAGE,
    *OBJECT_POSITION,
)
BODY_CHANNELS += (BASE_YAW,)
# What a line that names a whole joint acts on. A command counts as the quantity that it sets.
_REACH = {
    "units": ("position", "velocity"),
    "signs": ("position", "velocity", "effort"),
    "zeros": ("position",),
}


def names_of(robot: Robot) -> list[str]:
    """The joints, then the actuators that are not on one."""
    return list(dict.fromkeys([j.name for j in robot.joints] + [a.name for a in robot.actuators]))


def commanded(thing: str, robot: Robot | None) -> str:
    """The quantity that `thing.command` sets, or "" where nothing says."""
    mode = next((a.mode for a in (robot.actuators if robot else ()) if a.name == thing), "")
    return {"torque": "effort", "position": "position", "velocity": "velocity"}.get(mode, "")


def renamed(channel: str, settings: LogSettings) -> str:
    """The channel's name after `[logs.rename]`; "" if it is left out."""
    lines = {old.casefold(): new for old, new in settings.rename.items()}
    thing, _, quantity = channel.rpartition(".")
    new = lines.get(thing.casefold(), thing)
    return lines.get(channel.casefold(), f"{new}.{quantity}" if new else "") if thing else channel


def line_for(channel: str, table: str, settings: LogSettings, robot: Robot | None) -> str | None:
    """The key of `[logs.TABLE]` that covers the channel: its own, its joint's, or a pattern."""
    keys = {key.casefold(): key for key in getattr(settings, table)}
    thing, _, quantity = channel.rpartition(".")
    if quantity == "command":
        quantity = commanded(thing, robot) or "position"
    quantity = quantity.removesuffix("_command")
    wanted = [channel, thing] if quantity in _REACH[table] else [channel]
    own = (keys[name.casefold()] for name in wanted if name.casefold() in keys)
    patterns = (key for low, key in keys.items() if "*" in low and thing and _covers(low, wanted))
    return next(own, None) or next(patterns, None)


def _covers(pattern: str, names: list[str]) -> bool:
    """A pattern with a dot is for channels, and one without is for joints."""
    names = names[:1] if "." in pattern else names[1:]
    return any(fnmatchcase(name.casefold(), pattern) for name in names)


def correct(log: Log, robot: Robot | None, settings: LogSettings, where: str, tidy: bool) -> Log:
    """The log with the model's names, and with every correction applied."""
    channels = _rename(log.channels, robot, settings, where)
    for thing, order in settings.quaternion_order.items():
        slots = [f"{thing}.quat_{axis}" for axis in "wxyz"]
        if all(slot in channels for slot in slots):
            channels |= {
                f"{thing}.quat_{a}": channels[s] for a, s in zip(order, slots, strict=True)
            }
    notes = [*log.notes, *_unused_lines(channels, robot, settings)]
    channels["time"] = log.time
    for name, values in channels.items():
        if key := line_for(name, "units", settings, robot):
            zero, scale = conversion(settings.units[key])
            values = (values - zero) * scale
        if key := line_for(name, "signs", settings, robot):
            values = values * settings.signs[key]
        if key := line_for(name, "zeros", settings, robot):
            values = values - settings.zeros[key]
        channels[name] = values
    time = channels.pop("time")
    if settings.unwrap == "always" or (settings.unwrap == "auto" and not tidy):
        notes += _unwrap(channels, robot, settings.unwrap == "always")
    return Log(log.name, time, channels, tuple(notes))


def _rename(
    channels: Mapping[str, np.ndarray], robot: Robot | None, settings: LogSettings, where: str
) -> dict[str, np.ndarray]:
    known = names_of(robot) if robot else []
    spelling = {name.casefold(): name for name in known} | {name: name for name in known}
    result: dict[str, np.ndarray] = {}
    for old, values in channels.items():
        name = renamed(old, settings)
        thing, _, quantity = name.rpartition(".")
        if robot and thing and quantity in JOINT_QUANTITIES:
            if not (joint := spelling.get(thing) or spelling.get(thing.casefold())):
                raise InputError(
                    f"{unknown('joint', thing, known, where)} Correct the name, or add under "
                    f'[logs.rename] in realgap.toml: "{old.rpartition(".")[0]}" = "JOINT" '
                    '(or "" to leave it out).'
                )
            name = f"{joint}.{quantity}"
        if name in result:
            raise InputError(
                f"{where}: two columns would both be {name}. Remove one; or, if [logs.rename] "
                "swaps two names, give it a line for each direction."
            )
        if name:
            result[name] = values
    return result


def _unused_lines(channels: Iterable[str], robot: Robot | None, settings: LogSettings) -> list[str]:
    """A mistyped key would otherwise correct nothing, silently."""
    lines = [(table, key) for table in _REACH for key in getattr(settings, table)]
    if not lines:
        return []
    known = ["time", *channels]
    if robot:
        known += [f"{name}.{q}" for name in names_of(robot) for q in JOINT_QUANTITIES]
        known += BODY_CHANNELS
    joints = [name.rpartition(".")[0] for name in known if name.endswith(JOINT_QUANTITIES)]
    known = list(dict.fromkeys([*joints, *known]))
    notes = []
    for table, key in lines:
        if not any(fnmatchcase(name.casefold(), key.casefold()) for name in known):
            if robot:
                raise unknown("joint or channel", key, known, f"realgap.toml, [logs.{table}]")
            notes.append(f"{key!r} under [logs.{table}] names nothing in this log.")
    return notes


def _unwrap(channels: dict[str, np.ndarray], robot: Robot | None, always: bool) -> list[str]:
    """Unwraps, in `channels`, the angles that stay within one turn and jump across it."""
    joints = {joint.name: joint for joint in robot.joints} if robot else {}
    notes = []
    for name in [name for name in channels if name.endswith(".position") or name == BASE_YAW]:
        thing = name.removesuffix(".position")
        present = np.isfinite(channels[name])
        angle = channels[name][present]
        if len(angle) < 2 or (thing in joints and joints[thing].unit != "rad"):
            continue
        jump = np.abs(np.diff(angle)).max()
        if not (jump > math.pi if always else 0.8 * math.tau < jump <= np.ptp(angle) < 6.3):
            continue
        angle = np.unwrap(angle)
        if thing in joints and math.isfinite(middle := sum(joints[thing].range) / 2):
            angle -= math.tau * round((np.median(angle) - middle) / math.tau)
        channels[name] = np.full(len(present), np.nan)
        channels[name][present] = angle
        if (command := f"{thing}.command") in channels and commanded(thing, robot) == "position":
            near = np.interp(np.arange(len(present)), np.flatnonzero(present), angle)
            turns = np.round((near - channels[command]) / math.tau)
            channels[command] = channels[command] + math.tau * turns
        notes.append(f'{name} jumps by whole turns and was unwrapped; unwrap = "never" keeps them.')
    return notes
