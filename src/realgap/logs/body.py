"""Guesses which columns are the base's pose, the IMU, the rotors, the battery and an object."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from realgap.core.log import BASE_POSITION, BASE_YAW, VOLTAGE
from realgap.core.robot import Robot
from realgap.logs.names import SENT_ROLES, role_of, split_unit, tokens
from realgap.logs.sources import Source
from realgap.logs.table import Table
from realgap.logs.units import Target

_KINDS = {
    "quat": {"q", "quat", "quaternion", "orientation", "ori", "rotation", "rot", "attitude"},
    "gyro": {"g", "gyro", "gyr", "gyroscope"},
    "accel": {"a", "acc", "accel", "accelerometer", "acceleration"},
    "position": {"p", "pos", "position", "translation"},
}
_BASE = {"base", "body", "trunk", "root", "pose", "odom", "world", "mocap", "vicon", "optitrack"}
_HARMLESS = _BASE | {"imu", "linear", "state", "data", "field", "raw", "observation", "sensor"}
_FRAMES = {"ned", "frd", "enu", "flu", "nwu"}
_COMPASS = {"north": "x", "east": "y", "down": "z", "n": "x", "e": "y", "d": "z"}
_HEADING = {"yaw", "heading", "theta", "psi"}
_OBJECT = {"object", "obj", "cube", "block"}
_ROTOR = {"m", "motor", "motors", "rotor", "rotors", "pwm", "throttle", "esc", "cmd", "command"}
_ROTOR |= {"actuator", "control", "output"}


def body_sources(
    free: Sequence[Source], places: dict[Table, str], robot: Robot | None
) -> list[Source]:
    """Ranked sources for whole sets of axes among the `free` columns."""
    sets: dict[tuple[Table, tuple[str, ...]], dict[str, Source]] = defaultdict(dict)
    headings: dict[tuple[Table, tuple[str, ...]], Source] = {}
    sources = []
    for source in free:
        if source.column in source.table.constants:
            continue
        text, unit = split_unit(source.column)
        words = tokens(source.column if unit == "N" else text)  # pos_n is north, not newtons
        words = [word for word in words if word not in _FRAMES]
        if words and re.fullmatch("[pqag][wxyz]|p[ned]", words[-1]):
            words[-1:] = words[-1]
        if words and words[-1] in _COMPASS:
            words[-1] = _COMPASS[words[-1]]
        if words and (words[-1] in list("wxyz") or words[-1].isdecimal()):
            sets[source.table, tuple(words[:-1])][words[-1]] = source
        elif words and words[-1] in _HEADING:
            headings[source.table, tuple(words[:-1])] = source
        elif _is_voltage(source.column):
            sources.append(
                Source(source.table, source.column, Target(VOLTAGE, split_unit(source.column)[1]))
            )
    if len(sources) > 1:
        sources = [source for source in sources if "bat" in source.key().lower()][:1]
    for (table, name), axes in sets.items():
        sources += _vector(set(name), set(tokens(places[table])), axes, robot)
    for (table, name), heading in headings.items() if robot and robot.floating else ():
        if role_of(places[table]) not in SENT_ROLES:
            sources += _planar_pose(set(name), sets.get((table, name), {}), heading)
    moving = any(source.target.channel.startswith(("base", "imu")) for source in sources)
    for (_, name), axes in sets.items():
        if name and set(name) <= _ROTOR and all(axis.isdecimal() for axis in axes):
            sources += _rotors(name, axes, robot, moving)
    return sources


def _is_voltage(column: str) -> bool:
    """Of the supply: a motor's voltage is a command."""
    words = set(tokens(column))
    supply = words & {"bat", "batt", "battery", "input", "supply", "bus", "present"}
    volts = words & {"voltage", "volts", "v", "mv"}
    named = words & {"vbat", "vbatt", "vbus", "vin"} or (supply and volts) or words == {"voltage"}
    return bool(named) and "[" not in split_unit(column)[0]


def _vector(
    words: set[str], place: set[str], axes: dict[str, Source], robot: Robot | None
) -> Iterator[Source]:
    on_imu = "imu" in words | place
    if on_imu and {"angular", "velocity"} <= words:
        words = words - {"angular", "velocity"} | {"gyro"}
    kind = next((kind for kind, names in _KINDS.items() if names & words), "position")
    order = "wxyz" if kind == "quat" else "xyz"
    tracked = kind == "position" and bool(_OBJECT & (words | place))
    strange = words - _KINDS[kind] - _HARMLESS - ({*_OBJECT, "environment"} if tracked else set())
    if strange or len(axes) != len(order) or role_of(" ".join(place)) in SENT_ROLES:
        return
    thing = "imu" if kind in ("gyro", "accel") or (kind == "quat" and on_imu) else "base"
    thing = "object" if tracked else thing
    if thing == "base" and robot and not robot.floating:
        return
    if numbered := all(axis.isdecimal() for axis in axes):
        # Without a further word, q[0] and pos[0] are joints, unless q always has length 1.
        named = words & (_BASE | {"imu"}) or {w for w in words & _KINDS[kind] if len(w) > 2}
        if not named and not (kind == "quat" and robot and _has_unit_length(axes.values())):
            return
        if kind == "position" and not words & (_BASE | _OBJECT):
            return
        slots = [axes[axis] for axis in sorted(axes, key=int)]
        axes = dict(zip(order, slots, strict=True))
    if set(axes) == set(order) and (
        kind != "quat" or any(np.nan_to_num(k.raw).any() for k in axes.values())
    ):
        rank = len(words - _KINDS[kind]) * 0.1 + 2 * ("odom" in words | place)
        rank += thing == "imu" and not on_imu
        for axis in sorted(order):
            source = axes[axis]
            target = Target(f"{thing}.{kind}_{axis}", split_unit(source.column)[1])
            yield Source(source.table, source.column, target, rank, numbered and kind == "quat")


def _planar_pose(words: set[str], axes: dict[str, Source], heading: Source) -> Iterator[Source]:
    """An x, a y and a heading with no z, as a car's tracker gives. A whole pose outranks it."""
    if set(axes) == {"x", "y"} and words <= _HARMLESS | _KINDS["position"]:
        parts = zip((axes["x"], axes["y"], heading), (*BASE_POSITION[:2], BASE_YAW), strict=True)
        for source, channel in parts:
            target = Target(channel, split_unit(source.column)[1])
            yield Source(source.table, source.column, target, 3 + ("odom" in words))


def _has_unit_length(sources: Iterable[Source]) -> bool:
    length = np.linalg.norm([source.table.columns[source.column] for source in sources], axis=0)
    length = length[np.isfinite(length)]
    return len(length) > 10 and bool(np.mean(np.abs(length - 1) < 0.01) > 0.95)


def _rotors(
    name: tuple[str, ...], axes: dict[str, Source], robot: Robot | None, moving: bool
) -> Iterator[Source]:
    if robot:
        rotors = [actuator.name for actuator in robot.actuators if actuator.mode == "rotor"]
    elif moving and len(axes) in (4, 6, 8) and set(name) - {"cmd", "command", "control"}:
        rotors = [f"rotor{k}" for k in range(len(axes))]
    else:
        return
    sources = [axes[axis] for axis in sorted(axes, key=int)]
    spare = [source.table.columns[source.column] for source in sources[len(rotors) :]]
    if len(rotors) <= len(axes) and not np.nan_to_num(spare).any():
        for rotor, source in zip(rotors, sources, strict=False):
            unit = split_unit(source.column)[1]
            yield Source(
                source.table, source.column, Target(f"{rotor}.command", unit * (unit == "%"))
            )
