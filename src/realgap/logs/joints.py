"""Guesses which columns are which joint's position, velocity, effort and command."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.logs.corrections import commanded, names_of, renamed
from realgap.logs.names import (
    FILLER,
    SENT_ROLES,
    Meaning,
    find_joint,
    is_tool_pose,
    meaning,
    role_of,
    spellings,
    tokens,
)
from realgap.logs.settings import LogSettings
from realgap.logs.sources import Source, ask, keys_of, toml_lines
from realgap.logs.table import Table
from realgap.logs.units import Target

FEEDS = {"position": ("velocity", "effort"), "velocity": ("effort",)}  # beside a servo's target
_AXES = (["x"], ["y"], ["z"])  # ee_pos_x is a point's position, not a joint's


@dataclass
class Column:
    source: Source  # its channel is "" or, from a line for a whole vector, like "*.position"
    means: Meaning
    joint: str = ""
    skipped: bool = False  # by its place in an order

    @property
    def is_position(self) -> bool:
        if self.source.stated:
            return self.source.target.channel == "*.position"
        return self.means.quantity == "position" and self.means.role not in SENT_ROLES


def joint_sources(
    free: Sequence[Source],
    settled: Sequence[Source],
    places: dict[Table, str],
    robot: Robot | None,
    settings: LogSettings,
    notes: list[str],
) -> tuple[list[Source], dict[tuple[Table, str], str]]:
    """Ranked sources for the `free` columns, and the joint of each column, mapped or not.

    `places` are names that may say what a table holds.
    """
    known = spellings([*(names_of(robot) if robot else settings.joints), *settings.rename])
    columns = [c for source in free if (c := _column(source, places[source.table], known))]
    families = defaultdict(list)
    for column in columns:
        families[column.source.table, column.means.family].append(column)
    for family in families.values():
        _assign(family, robot, settings, notes)
    columns = [column for column in columns if not column.skipped]
    measured = {c.joint for c in columns if c.is_position}
    measured |= {source.target.channel.removesuffix(".position") for source in settled}
    if robot:
        _check_unknown_joints(columns, measured, robot, settings, notes)
    columns = [c for c in columns if c.joint and renamed(f"{c.joint}.position", settings)]
    if not robot:
        columns = [c for c in columns if c.joint in measured or c.source.stated]
    sent = {source.target.channel for source in settled}
    sources = []
    for joint in dict.fromkeys(column.joint for column in columns):
        own = [column for column in columns if column.joint == joint]
        mode = commanded(renamed(f"{joint}.command", settings).removesuffix(".command"), robot)
        mode = mode if robot else _evident_mode(own)
        found = [source for column in own if (source := _source(column, mode))]
        if f"{joint}.command" not in sent:
            _check_command(found, own, mode, notes)
        sources += found
    return sources, {(c.source.table, c.source.column): c.joint for c in columns}


def _evident_mode(own: Sequence[Column]) -> str:
    """With no model, a position target is the command, unless only a torque was really sent."""
    sent = [c.means for c in own if c.means.role in SENT_ROLES and not c.means.feedforward]
    sent = [means for means in sent if means.role == "command"] or sent
    return "position" if any(means.quantity == "position" for means in sent) else ""


def _column(source: Source, place: str, known: dict[str, str]) -> Column | None:
    """The column with its meaning, filled in from its file or topic; None if it has none."""
    means = meaning(source.column, known)
    if source.stated:
        return Column(source, means, means.joint)
    joint = means.joint or find_joint(tokens(place), known)[0] * (means.index is None)
    joint = means.joint if means.name else joint
    quantity, role = means.quantity, means.role or role_of(place)
    if not quantity and not means.extra:
        quantity = meaning(place, known).quantity
        named = means.joint or means.role or set(tokens(source.column)) & {"joint", "joints", "j"}
        if not quantity and role not in SENT_ROLES and named:
            quantity = "position"
        elif (
            not quantity
            and not means.role
            and not named
            and not FILLER & set(tokens(source.column))
        ):
            return None
    if means.derived or quantity == "voltage":
        return None
    if not quantity and (role not in SENT_ROLES or (means.extra and not means.role)):
        return None
    if source.column in source.table.constants and quantity not in ("kp", "kd"):
        return None
    return Column(source, replace(means, quantity=quantity, role=role), joint)


def _assign(
    family: list[Column], robot: Robot | None, settings: LogSettings, notes: list[str]
) -> None:
    """Gives joints to columns that differ only by a number or by a vector's element."""
    first = family[0].means
    joints = [joint.name for joint in robot.joints] if robot else []
    numbered = first.index is not None
    if all(column.joint for column in family):
        return
    if is_tool_pose(c.means.name for c in family if not c.joint) and not (
        settings.joints or is_tool_pose(joints)
    ):
        for column in family:
            column.skipped = True
        return
    if numbered:
        family = sorted(family, key=lambda column: column.means.index or 0)
    order: Sequence[str] = ()
    if len(settings.joints) == len(family) and (numbered or len(family) > 1 or not first.name):
        order = settings.joints
    elif robot is None:
        for column in family:
            number = "" if column.means.index is None else column.means.index
            column.joint = column.joint or column.means.name or f"joint{number}"
    elif numbered:
        # A message has room for more motors than the robot has, and the rest are zero.
        spare = family[len(joints) :]
        if (
            joints
            and spare
            and not any(
                np.nan_to_num(c.source.table.columns.get(c.source.column, 0)).any() for c in spare
            )
        ):
            for column in spare:
                column.skipped = True
            family = family[: len(joints)]
        order = _numbered(family, robot, notes)
        for column in family:
            column.source.numbered = [*filter(None, order)] == joints
    elif len(joints) == 1 and len(family) == 1:
        order = joints
    elif (
        len(robot.driven) == 1 and len(family) == 1 and first.role in SENT_ROLES and not first.name
    ):
        order = [robot.driven[0].name]
    elif _in_model_order(family, joints, settings):
        order = [c.joint or joint for c, joint in zip(family, joints, strict=True)]
        pairs = [
            f"{c.means.name} is {j}" for c, j in zip(family, joints, strict=True) if not c.joint
        ]
        notes.append(f"By their order, {', '.join(pairs)}. If not, use [logs.rename].")
    else:
        for column in family:  # "elbow" for elbow_flex
            words = set(tokens(column.means.name)) - FILLER
            fits = [joint for joint in joints if words and words <= set(tokens(joint))]
            column.joint = column.joint or (fits[0] if len(fits) == 1 else "")
    for column, joint in zip(family, order, strict=False):
        column.joint = joint
        column.skipped = not joint


def _numbered(family: list[Column], robot: Robot, notes: list[str]) -> Sequence[str]:
    indices = [column.means.index or 0 for column in family]
    joints = [joint.name for joint in robot.joints]
    numbers = [re.findall(r"\d+", joint) for joint in joints]
    own = {int(n[0]): joint for n, joint in zip(numbers, joints, strict=True) if len(n) == 1}
    in_vector = family[0].source.column.endswith("[0]")
    if len(own) == sum(map(bool, numbers)) and set(indices) <= own.keys() and not in_vector:
        return [own[index] for index in indices]
    orders = [joints, [actuator.name for actuator in robot.actuators]]
    if robot.floating:  # as in MuJoCo, the base's pose or velocity may come first
        orders.append([""] * (7 if family[0].means.quantity == "position" else 6) + joints)
    for order in orders:
        if indices == list(range(indices[0], indices[0] + len(order))):
            if len(order) > 1:
                named = ", ".join(filter(None, order))
                notes.append(f"Numbered columns are taken in the model's order: {named}.")
            return order
    return ()


def _in_model_order(family: list[Column], joints: list[str], settings: LogSettings) -> bool:
    """Whether a vector has other names for the same joints. Sorted names say nothing of order."""
    names = [column.means.name for column in family]
    return (
        len(family) == len(joints)
        and all(names)
        and names != sorted(names, key=str.casefold)
        and all(c.joint in ("", j, *settings.rename) for c, j in zip(family, joints, strict=True))
    )


def _check_unknown_joints(
    columns: list[Column], measured: set[str], robot: Robot, settings: LogSettings, notes: list[str]
) -> None:
    """Positions of no known joint are an error while one of the model's is unaccounted for."""
    found = {renamed(f"{joint}.position", settings) for joint in measured if joint}
    missing = [joint.name for joint in robot.joints if f"{joint.name}.position" not in found]
    commands = {column.joint for column in columns if column.means.role in SENT_ROLES}
    for column in columns:
        means, table = column.means, column.source.table
        unsent = means.role in SENT_ROLES and not means.extra and not any(commands)
        if column.joint or not (column.source.stated or (column.is_position and missing) or unsent):
            continue
        if means.index is not None and not means.extra:
            count = sum(c.means.family == means.family and c.source.table is table for c in columns)
            names = [joint.name for joint in robot.joints]
            raise InputError(
                f"{table.where()}: {count} columns are like {column.source.column!r}, but the "
                f"model has {len(names)} joints. Add under [logs] in realgap.toml a joint for "
                f'each, in order, with "" to skip one:\n'
                f"    joints = {[*names, *[''] * count][:count]}"
            )
        if means.name and missing and not unsent and tokens(means.name)[-1:] not in _AXES:
            raise InputError(
                f"{unknown('joint', means.name, missing, table.where(-1))} Put its name in the "
                'model, or "" to leave it out, under [logs.rename] in realgap.toml:\n'
                + toml_lines({means.name: missing[0]})
            )
        if not means.name and means.index is None and not means.joint:
            quantity = "command" if means.role in SENT_ROLES else "position"
            line = {column.source.column: f"{(missing or ['JOINT'])[0]}.{quantity}"}
            raise ask(table, f"{column.source.column!r} names no joint", line, ", with its joint")


def _source(column: Column, mode: str) -> Source | None:
    """`mode` is the quantity that the joint's command sets, if the model says."""
    source, means = column.source, column.means
    if source.stated:
        channel = source.target.channel.replace("*", column.joint, 1)
        return replace(source, target=replace(source.target, channel=channel))
    quantity, rank = means.quantity, 10.0 * means.extra + (means.role != "measured")
    if means.role in SENT_ROLES and quantity not in ("kp", "kd", "enabled"):
        beside = quantity in FEEDS.get(mode, ())
        if beside and means.extra > bool(means.name and not means.joint):  # "tau_limit_cmd"
            return None
        other = quantity or (mode, means.role) == ("effort", "desired")
        planned = beside and "velocities" in source.column  # of a ROS trajectory, and not sent on
        if planned or (mode and quantity != mode and other and not beside):
            return None
        idle = not np.nan_to_num(source.table.columns[source.column]).any()
        rank += (means.role == "desired") + 2 * (not quantity) + 4 * idle
        rank += 0.5 * (not mode and quantity == "velocity")
        quantity = f"{quantity}_command" if beside else "command"
    return replace(source, target=Target(f"{column.joint}.{quantity}", means.unit), rank=rank)


def _check_command(sources: list[Source], own: list[Column], mode: str, notes: list[str]) -> None:
    """A torque-driven joint can make do with a measured torque; another needs its own command."""
    channel = f"{own[0].joint}.command"
    commands = [source for source in sources if source.target.channel == channel]
    efforts = [source for source in sources if source.target.channel.endswith(".effort")]
    others = [
        c for c in own if c.means.role in SENT_ROLES and c.means.quantity in ("position", "effort")
    ]
    others = [c for c in others if np.nan_to_num(c.source.table.columns[c.source.column]).any()]
    others = [c for c in others if c.means.quantity != mode]
    if commands:
        chosen = min(commands, key=lambda source: source.rank)
        desired = any(c.source.column == chosen.column and c.means.role == "desired" for c in own)
        if mode == "effort" and others and efforts and desired and not chosen.stated:
            notes.append(
                "There are position targets too. If the drive tracked them, its input is the "
                "measured torque; put under [logs.columns]:\n"
                + toml_lines({keys_of(efforts[0].table, efforts[0].column)[0]: channel})
            )
    elif mode == "effort" and efforts:
        plain = max(efforts, key=lambda source: (-(source.rank // 10), source.rank))
        plain.target = replace(plain.target, channel=channel)
        notes.append(f"No column is named as a command, so {plain.column!r} is taken as one.")
    elif others:
        source = others[0].source
        problem = (
            f"the model commands {own[0].joint} by {mode}, but {source.column!r} commands its "
            f"{others[0].means.quantity}. Make the project again with the other --control"
        )
        raise ask(
            source.table, problem, {source.column: channel}, ", if it is the command after all"
        )
