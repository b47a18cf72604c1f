"""The tidy log: one CSV file a run, with `time` and `THING.quantity` columns in SI units."""

import csv
import difflib
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from realgap.core.errors import unknown
from realgap.core.files import write_atomic
from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.logs.clock import check_time
from realgap.logs.commands import lost_commands
from realgap.logs.corrections import BODY_CHANNELS, JOINT_QUANTITIES, commanded, correct, names_of
from realgap.logs.joints import FEEDS
from realgap.logs.names import ROLES, SENT_ROLES, meaning, spellings
from realgap.logs.runs import Run
from realgap.logs.settings import LogSettings
from realgap.logs.sources import stated_sources

BLOCK_ROWS = 10_000


def channel_name(column: str, robot: Robot | None) -> str:
    """The channel that a column is named as, whatever its letter case, or ""."""
    if column.lower() in BODY_CHANNELS:
        return column.lower()
    thing, _, quantity = column.rpartition(".")
    if not thing or quantity.lower() not in JOINT_QUANTITIES:
        return ""
    is_joint = robot is not None and thing in names_of(robot)
    # "goal.position" and "state.knee.position" are paths into a record.
    is_path = "." in thing or thing.lower() in ROLES
    return f"{thing}.{quantity.lower()}" if is_joint or not is_path else ""


def is_tidy(run: Run, robot: Robot | None, settings: LogSettings) -> bool:
    """Whether there is `time`, a channel by its name, and no column for a channel it lacks."""
    table = run.tables[0]
    others = [column for column in table.columns if column.lower() != "time"]
    if len(run.tables) > 1 or len(others) != len(table.columns) - 1:
        return False
    if any(source.column in others for source in stated_sources(table, settings)):
        return False
    channels = {channel_name(column, robot).casefold() for column in others} - {""}
    things = [channel.rpartition(".")[0] for channel in channels]
    known = spellings([*things, *(names_of(robot) if robot else ())])
    for column in [column for column in others if not channel_name(column, robot)]:
        means = meaning(column, known)
        quantity = "command" if means.role in SENT_ROLES else means.quantity
        if means.derived or quantity not in JOINT_QUANTITIES:
            continue
        if means.joint and not means.extra:
            if quantity == "command" and means.quantity in FEEDS.get(
                commanded(means.joint, robot), ()
            ):
                quantity = f"{means.quantity}_command"
            if f"{means.joint}.{quantity}".casefold() not in channels:
                return False
        elif "." not in column and not any(c.endswith(f".{quantity}") for c in channels):
            return False
    return bool(channels)


def read_tidy(run: Run, robot: Robot | None, settings: LogSettings) -> Log:
    """Every row and column, changed by nothing but the corrections in `settings`."""
    table = run.tables[0]
    channels, notes = {}, list(table.notes)
    for column in table.columns:
        name = "time" if column.lower() == "time" else channel_name(column, robot)
        if not name and re.fullmatch(r".+\.[A-Za-z]+", column):
            quantity = column.rpartition(".")[2]
            if difflib.get_close_matches(quantity.lower(), JOINT_QUANTITIES, 1, 0.85):
                raise unknown("quantity", quantity, JOINT_QUANTITIES, table.where(-1))
        if not name and (column in table.flaws or column in table.words):
            notes.append(f"The text in {column!r} is left out.")
            channels[column] = np.full(table.rows, np.nan)
        else:
            channels[column if name in channels else name or column] = table.values(column)
    time = channels.pop("time")
    check_time(table, time)
    log = Log(run.name, time, channels, tuple(notes))
    log = correct(log, robot, settings, table.where(-1), tidy=True)
    others = [(table, c) for c in table.columns if c in log.channels and not channel_name(c, robot)]
    return replace(log, lost_commands=tuple(lost_commands(log, others, robot)))


def write_log(log: Log, path: Path) -> None:
    """Numbers are written in full, so reading them back gives the same log."""
    header = io.StringIO()
    names = ["time", *log.channels]
    # A spreadsheet would run a name like "=A1" as a formula.
    csv.writer(header, lineterminator="\n").writerow(re.sub(r"^(?=[-=+@])", "'", n) for n in names)
    parts = [header.getvalue().encode()]
    columns = [log.time, *log.channels.values()]
    for start in range(0, len(log.time), BLOCK_ROWS):
        block = np.column_stack([column[start : start + BLOCK_ROWS] for column in columns])
        rows = np.where(np.isfinite(block), block, np.nan).tolist()
        text = "".join(",".join(map(repr, row)) + "\n" for row in rows)
        parts.append(text.replace("nan", "").encode())
    write_atomic(Path(path), b"".join(parts))
