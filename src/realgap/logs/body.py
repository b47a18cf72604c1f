"""Guesses which columns are the base's pose, the IMU, the rotors, the battery and an object."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from realgap.core.log import VOLTAGE
from realgap.core.robot import Robot
from realgap.logs.links import Link
from realgap.logs.names import SENT_ROLES, role_of, split_unit, tokens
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
_COMPASS = {"north": "x", "east": "y", "down": "z"}
_OBJECT = {"object", "obj", "cube", "block"}
_ROTOR = {"m", "motor", "motors", "rotor", "rotors", "pwm", "throttle", "esc", "cmd", "command"}


def body_links(free: Sequence[Link], places: dict[Table, str], robot: Robot | None) -> list[Link]:
    """Ranked links for whole sets of axes among the `free` columns."""
    sets: dict[tuple[Table, tuple[str, ...]], dict[str, Link]] = defaultdict(dict)
    links = []
    for link in free:
        if link.column in link.table.constants:
            continue
        words = tokens(split_unit(link.column)[0])
        words = [
            *(w for w in words if w not in _FRAMES),
            *(_COMPASS[w] for w in words[-1:] if w in _COMPASS),
        ]
        words = [word for word in words if word not in _COMPASS]
        if words and re.fullmatch("[pqag][wxyz]", words[-1]):
            words[-1:] = words[-1]
        if words and (words[-1] in list("wxyz") or words[-1].isdecimal()):
            sets[link.table, tuple(words[:-1])][words[-1]] = link
        elif _is_voltage(link.column):
            links.append(Link(link.table, link.column, Target(VOLTAGE, split_unit(link.column)[1])))
    if len(links) > 1:
        links = [link for link in links if "bat" in link.key().lower()][:1]
    for (table, name), axes in sets.items():
        links += _vector(set(name), set(tokens(places[table])), axes, robot)
    moving = any(link.target.channel.startswith(("base", "imu")) for link in links)
    for (_, name), axes in sets.items():
        if name and set(name) <= _ROTOR and all(axis.isdecimal() for axis in axes):
            links += _rotors(name, axes, robot, moving)
    return links


def _is_voltage(column: str) -> bool:
    """Of the supply: a motor's voltage is a command."""
    words = set(tokens(column))
    supply = words & {"bat", "batt", "battery", "input", "supply", "bus", "present"}
    volts = words & {"voltage", "volts", "v", "mv"}
    named = words & {"vbat", "vbatt", "vbus", "vin"} or (supply and volts) or words == {"voltage"}
    return bool(named) and "[" not in split_unit(column)[0]


def _vector(
    words: set[str], place: set[str], axes: dict[str, Link], robot: Robot | None
) -> Iterator[Link]:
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
        # Without a further word, q[0] and pos[0] are joints.
        if not (words & (_BASE | {"imu"}) or {w for w in words & _KINDS[kind] if len(w) > 2}):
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
            link = axes[axis]
            target = Target(f"{thing}.{kind}_{axis}", split_unit(link.column)[1])
            yield Link(link.table, link.column, target, rank, numbered and kind == "quat")


def _rotors(
    name: tuple[str, ...], axes: dict[str, Link], robot: Robot | None, moving: bool
) -> Iterator[Link]:
    if robot:
        rotors = [actuator.name for actuator in robot.actuators if actuator.mode == "rotor"]
    elif moving and len(axes) in (4, 6, 8) and set(name) - {"cmd", "command"}:
        rotors = [f"rotor{k}" for k in range(len(axes))]
    else:
        return
    if len(rotors) == len(axes):
        for rotor, axis in zip(rotors, sorted(axes, key=int), strict=True):
            link = axes[axis]
            unit = split_unit(link.column)[1]
            yield Link(link.table, link.column, Target(f"{rotor}.command", unit * (unit == "%")))
