"""The exports of PX4 and ArduPilot, whose messages have fixed names, units and frames.

Both give the world as north-east-down and the body as forward-right-down.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from realgap.core import rotation
from realgap.core.log import VOLTAGE
from realgap.core.robot import Robot
from realgap.logs.formats.rows import Rows
from realgap.logs.sources import Source
from realgap.logs.table import Table
from realgap.logs.units import Target

# (message, field, channel), the better source of a channel first. A field's group is its axis.
_FIELDS = (
    ("vehicle_local_position", r"([xyz])", "base.position"),
    ("vehicle_odometry", r"position\W(\d+)\]?", "base.position"),
    ("vehicle_attitude|vehicle_odometry", r"q\W(\d+)\]?", "base.quat"),
    ("sensor_combined|", r"gyro_rad\W(\d+)\]?", "imu.gyro"),
    ("vehicle_angular_velocity", r"xyz\W(\d+)\]?", "imu.gyro"),
    ("sensor_combined|", r"accelerometer_m_s2\W(\d+)\]?", "imu.accel"),
    ("vehicle_acceleration", r"xyz\W(\d+)\]?", "imu.accel"),
    ("actuator_motors", r"control\W(\d+)\]?", "rotor"),
    ("actuator_outputs", r"output\W(\d+)\]?", "rotor"),
    ("battery_status", r"voltage_v()", VOLTAGE),
    ("[XN]KF1|", r"P([NED])", "base.position"),
    ("[XN]KQ|AHR2|", r"Q([1-4])", "base.quat"),
    ("[XN]KF1|ATT|", r"RollPitchYaw_([wxyz])", "base.quat"),
    ("IMU|", r"Gyr([XYZ])", "imu.gyro"),
    ("IMU|", r"Acc([XYZ])", "imu.accel"),
    ("RCOU|", r"C(\d+)", "rotor"),
    ("BAT", r"Volt()", VOLTAGE),
)
_MESSAGES = "|".join(dict.fromkeys(m for names, _, _ in _FIELDS for m in names.split("|") if m))
# A message's name, with the first instance and the version that an export may add to it.
_MESSAGE = re.compile(rf"(?:(.*?)[\W_])??({_MESSAGES})(?:_v\d)?(?:\W?_?0+\]?)?")
_ANCHORS = re.compile(r"vehicle_|sensor_combined|actuator_|[XN]K|RCOU")  # names of no one else
_CLOCKS = ("timestamp", "TimeUS")  # µs
_INSTANCES = ("C", "I", "Inst", "Instance")  # of an ArduPilot message: which filter or sensor


def flights(files: Sequence[Path]) -> Iterator[tuple[str, list[Path], list[Path]]]:
    """For each export with a file a message: its name, the files to read, and all its files."""
    named = {file: found for file in files if (found := _MESSAGE.fullmatch(file.stem))}
    anchors = [(f.parent, found[1] or "") for f, found in named.items() if _ANCHORS.match(found[2])]
    for folder, name in dict.fromkeys(anchors):
        used = [f for f, found in named.items() if (f.parent, found[1] or "") == (folder, name)]
        other = re.compile(re.escape(name) + r"[\W_]?(?:[a-z]\w+_\d+|[A-Z][A-Z\d]{1,3})")
        unused = [f for f in files if f.parent == folder and other.fullmatch(f.stem)]
        yield name, used, [*used, *(file for file in unused if file not in named)]


def read_dataflash(lines: Iterable[str], path: Path) -> list[Table]:
    """ArduPilot's text log, in which FMT lines name the fields of each message."""
    messages: dict[str, tuple[list[str], Rows]] = {}
    for number, line in enumerate(lines, 1):
        kind, *cells = (cell.strip() for cell in line.split(","))
        if kind == "FMT" and len(cells) > 4 and re.fullmatch(_MESSAGES, cells[2]):
            messages.setdefault(cells[2], (cells[4:], Rows(path, cells[2])))
        elif kind in messages:
            fields, rows = messages[kind]
            if len(cells) == len(fields) and line.endswith("\n"):
                rows.add(dict(zip(fields, cells, strict=True)), number)
            elif not rows.table.notes:
                rows.table.notes.append(f"Broken {kind} lines were left out, from line {number}.")
    return [rows.finish() for _, rows in messages.values()]


def _message(table: Table, column: str) -> tuple[str, str]:
    """The message that a column is from, and its field. The message is "" if nothing names it."""
    *places, field = re.split(r"[./](?=[A-Za-z])", column)
    place = "/".join(places) or table.label
    if found := _MESSAGE.fullmatch(place or table.path.stem):
        return found[2], field
    return place or "RCIN" * ("RCIN" in table.path.stem), field  # the sticks have RCOU's fields


def is_from_autopilot(table: Table, column: str) -> bool:
    """In a run with an autopilot's pose, whether a column is of another of its messages."""
    clocks = any(name.endswith(_CLOCKS) for name in table.columns)
    return clocks and bool(table.label or _message(table, column)[0] or "TimeUS" in table.columns)


def _fields(table: Table) -> Iterator[tuple[str, int, str]]:
    """Each known column, with its place in `_FIELDS` and its axis."""
    ardupilot = any(column.endswith(("TimeUS", "KF1.PN", "RCOU.C1")) for column in table.columns)
    for column in table.columns:
        message, field = _message(table, column)
        for k, (messages, pattern, _) in enumerate(_FIELDS):
            found = re.fullmatch(pattern, field)
            sure = ardupilot or field[:1].islower() or _ANCHORS.match(message)
            if found and sure and re.fullmatch(messages, message):
                yield column, k, found[1]
                break


def prepare(table: Table) -> None:
    """Gives an autopilot's table a clock in s, one row an instant, and a quaternion."""
    for prefix in [c[:-4] for c in table.columns if re.fullmatch(r"(.*\W)?Roll", c)]:
        if {f"{prefix}Pitch", f"{prefix}Yaw"} <= table.columns.keys():
            quat = np.array([1.0, 0, 0, 0])
            for name, axis in zip(("Yaw", "Pitch", "Roll"), np.eye(3)[::-1], strict=True):
                turn = np.radians(table.columns[prefix + name])[:, None] * axis
                quat = rotation.multiply(quat, rotation.from_vector(turn))
            quat *= np.where(quat[:, :1] < 0, -1, 1)
            added = {f"{prefix}RollPitchYaw_{a}": q for a, q in zip("wxyz", quat.T, strict=True)}
            known = _fields(replace(table, columns=table.columns | added))
            table.columns |= {column: added[column] for column, _, _ in known if column in added}
    if not any(_fields(table)):
        return
    for key in _INSTANCES:
        if key in table.columns:
            table.keep_rows(table.columns[key] == np.nanmin(table.columns[key]))
    for clock in _CLOCKS:
        time = table.columns.get(clock)
        if time is not None and (clock == "TimeUS" or np.ptp(time) >= 100 * len(time)):
            table.columns[clock] = time / 1e6
            table.clocks.add(clock)
            table.columns.pop("timestamp_sample", None)


def autopilot_sources(tables: Sequence[Table], robot: Robot | None) -> list[Source]:
    """Ranked sources into realgap's frames, which have y and z the other way."""
    rotors = [a.name for a in robot.actuators if a.mode == "rotor"] if robot else []
    sources = []
    for table in tables:
        outputs: dict[int, list[str]] = {}
        for column, k, axis in _fields(table):
            channel, rank = _FIELDS[k][2], k / 100
            if channel == "rotor":
                if np.nan_to_num(table.columns[column]).any():
                    outputs.setdefault(k, []).append(column)
                continue
            axes = "wxyz" if channel == "base.quat" else "xyz"
            if axis.isdecimal():
                axis = axes[int(axis) - ("Q" in _FIELDS[k][1]) :][:1]
            axis = axis.translate(str.maketrans("NED", "xyz")).lower()
            name = f"{channel}_{axis}".rstrip("_")
            sources.append(
                Source(table, column, Target(name, "", -1 if axis in ("y", "z") else 1), rank)
            )
        for k, columns in outputs.items():
            columns.sort(key=lambda column: int(re.findall(r"\d+", column)[-1]))
            names = rotors if robot else [f"rotor{n}" for n in range(len(columns))]
            for column, name in (
                zip(columns, names, strict=False) if len(columns) >= len(names) else ()
            ):
                unit = "1000..2000" * bool(np.nanmax(table.columns[column]) > 850)
                sources.append(Source(table, column, Target(f"{name}.command", unit), k / 100))
    return sources
