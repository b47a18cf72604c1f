"""Columns that look like commands and are left out. A fit would blame the robot for their work."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from realgap.core.log import FEEDFORWARD, Log, LostCommand
from realgap.core.robot import Robot
from realgap.logs.corrections import commanded, names_of
from realgap.logs.names import (
    SENT_ROLES,
    VERSIONS,
    is_tool_pose,
    meaning,
    role_of,
    spellings,
    split_element,
    time_rank,
    tokens,
)
from realgap.logs.table import Table

_BOOKKEEPING = {"seq", "id", "index", "layout", "count", "counter", "tick", "crc", "latency"}


def lost_commands(
    log: Log,
    left_out: Iterable[tuple[Table, str]],
    robot: Robot | None,
    joints: Mapping[tuple[Table, str], str] = {},
    feedforward: Sequence[str] = (),
) -> list[LostCommand]:
    """`joints` are by column. `feedforward` are those whose command is named as one."""
    measured = [c.removesuffix(".position") for c in log.channels if c.endswith(".position")]
    driven = [actuator.name for actuator in robot.driven] if robot else measured
    lacking = [name for name in driven if not log.has(f"{name}.command")]
    # A torque-driven joint with no command may be swinging freely.
    servos = [name for name in lacking if name in measured and commanded(name, robot) == "position"]
    known = spellings(names_of(robot) if robot else measured)
    lost: dict[tuple[str, str], list[tuple[Table, str]]] = defaultdict(list)
    for table, column in left_out:
        means, words = meaning(column, known), set(tokens(column))
        role = means.role or role_of(table.label)
        values = table.columns[column][np.isfinite(table.columns[column])]
        if (
            role not in SENT_ROLES
            or (means.derived and not (means.feedforward and means.quantity == "effort"))
            or means.quantity in ("kp", "kd", "enabled")
            or (means.quantity == "voltage" and "input" in words)
            or words & _BOOKKEEPING
            or time_rank(column)
            or column.startswith("goal.")
            or column in table.words
            or not values.any()
        ):
            continue
        joint = joints.get((table, column), means.joint)
        mode, steady = commanded(joint, robot), not np.ptp(values)
        if joint in lacking or (
            not joint and not steady and (servos or 0 < len(lacking) == len(driven))
        ):
            lost[joint, "which has no command" if joint else ""].append((table, column))
        elif mode == "effort" and means.quantity == "position":
            gains = log.channels.get(f"{joint}.kp", np.zeros(1))
            if joint in feedforward or np.nan_to_num(gains).any():
                lost[joint, "whose drive closes a position loop that the model lacks"].append(
                    (table, column)
                )
        elif (
            mode in ("position", "velocity") and not words & VERSIONS and "velocities" not in words
        ):
            added = (
                means.feedforward
                or means.extra
                or (mode, means.quantity) == ("position", "velocity")
            )
            # Another name for the target, such as the plan behind it, adds nothing to the drive.
            if added and means.quantity != mode and not _is_used(values, log, joint):
                lost[joint, "beside the one that is used"].append((table, column))
    return [_describe(joint, why, columns, lacking) for (joint, why), columns in lost.items()]


def _is_used(values: np.ndarray, log: Log, joint: str) -> bool:
    """Whether the values are, but for their unit, those of one of the joint's commands."""
    channels = [f"{joint}.{quantity}" for quantity in ("command", *FEEDFORWARD)]
    sent = [log.samples(channel)[1] for channel in channels if log.has(channel)]
    sent = [other for other in sent if len(other) == len(values) and np.ptp(other) * np.ptp(values)]
    return any(abs(np.corrcoef(values, other)[0, 1]) > 0.999 for other in sent)


def _describe(
    joint: str, why: str, columns: list[tuple[Table, str]], lacking: Sequence[str]
) -> LostCommand:
    names = list(dict.fromkeys(column for _, column in columns))
    shown = ", ".join(map(repr, names[:8])) + ", ..." * (len(names) > 8)
    ignore = f'"{split_element(names[0])[0]}" = ""'
    if is_tool_pose([meaning(name, {}).name for name in names]):
        message = (
            f"The action ({shown}) is a pose of the tool, and no target for each joint, so no "
            "command is made of it."
        )
        return LostCommand("", message, "Record the joint targets that the servos were sent.")
    message = f"{shown} looks like a command and is left out"
    message += f" for {joint}, {why}." if joint else f", while {', '.join(lacking[:4])} has none."
    channel = f"{joint or 'JOINT'}.{'effort_command' if why.startswith('beside') else 'command'}"
    fix = (
        f'Say what it is under [logs.columns] in realgap.toml: `"{names[0]}" = "{channel}"`; '
        f"or add `{ignore}` if it does not act on the robot."
    )
    if why.startswith("whose"):
        fix = f"Make the project again with `--control position`. {fix}"
    return LostCommand(joint, message, fix)
