"""From a run's tables to a log: stated links first, then guesses for what they leave open."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.logs import lerobot
from realgap.logs.ambiguities import resolve
from realgap.logs.body import body_links
from realgap.logs.clock import HELD, merge, time_link, times_of
from realgap.logs.commands import lost_commands
from realgap.logs.corrections import correct, renamed
from realgap.logs.formats.autopilots import autopilot_links, is_from_autopilot
from realgap.logs.joints import joint_links
from realgap.logs.links import Link, ask, keys_of, stated_links, winners
from realgap.logs.names import meaning, split_element, time_rank
from realgap.logs.physics import Mechanism, Signals
from realgap.logs.runs import Run, is_stream
from realgap.logs.scales import check_units, guess_units, unsigned_efforts
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table
from realgap.logs.tidy import channel_name
from realgap.logs.units import Target


@dataclass
class Mapping:
    run: Run
    robot: Robot | None
    settings: LogSettings
    links: list[Link] = field(default_factory=list)
    clocks: dict[Table, Link | None] = field(default_factory=dict)  # of tables that have a link
    ignored: list[Link] = field(default_factory=list)  # by a line of the settings
    joints: dict[tuple[Table, str], str] = field(default_factory=dict)  # of columns, used or not
    notes: list[str] = field(default_factory=list)

    @property
    def shared(self) -> bool:
        return len({(table.path, table.label) for table in self.run.tables}) > 1

    @property
    def guessed(self) -> list[Link]:
        """The links that no line states, and that the column's own name does not."""
        links = [*filter(None, self.clocks.values()), *self.links]
        links = [link for link in links if not link.stated or link.reordered]
        return [link for link in links if link.column.casefold() != str(link.target).casefold()]

    @property
    def rotors(self) -> list[str]:
        if self.robot:
            return [actuator.name for actuator in self.robot.actuators if actuator.mode == "rotor"]
        return [link.thing for link in self.links if link.thing.startswith("rotor")]

    @cached_property
    def mechanism(self) -> Mechanism | None:
        return Mechanism(self.robot) if self.robot and self.robot.mjcf else None

    @property
    def mount(self) -> np.ndarray:
        return self.mechanism.mount if self.mechanism else np.eye(3)

    def link(self, channel: str) -> Link | None:
        return next((link for link in self.links if link.target.channel == channel), None)

    def signals(self) -> Signals:
        """What the links give as they stand."""
        return Signals(self._merged([]))

    def _merged(self, notes: list[str]) -> Log:
        links = [link for link in self.links if link.target.channel]
        time, channels = merge(links, times_of(self.clocks, self.settings, notes), notes)
        log = Log(self.run.name, time, channels, tuple(dict.fromkeys(notes)))
        return correct(log, self.robot, self.settings, links[0].table.where(-1), tidy=False)

    def log(self) -> Log:
        notes = [note for table in self.run.tables for note in table.notes] + self.notes
        for link in self.links:
            if isinstance(link.doubt, InputError):
                raise link.doubt
            notes += filter(None, [link.doubt])
        used = [*self.links, *filter(None, self.clocks.values()), *self.ignored]
        taken = {(link.table, link.column) for link in used}
        left = [(t, c) for t in self.run.tables for c in t.columns if (t, c) not in taken]
        log = self._merged(notes + _left_out(left, used))
        commands = [link for link in self.links if link.quantity == "command" and not link.stated]
        feedforward = [link.thing for link in commands if meaning(link.column, {}).feedforward]
        lost = lost_commands(log, left, self.robot, self.joints, feedforward)
        lost += [command for table in self.run.tables for command in table.lost_commands]
        return replace(log, lost_commands=tuple(dict.fromkeys(lost)))


def map_runs(runs: Sequence[Run], robot: Robot | None, settings: LogSettings) -> list[Mapping]:
    """What one run leaves in doubt, it takes from another that has the same columns."""
    mappings = [_guess(run, robot, settings) for run in runs]
    lerobot.set_units(mappings)
    for mapping in mappings:
        resolve(mapping)

    def key(link: Link) -> tuple[str, str, str]:
        return link.table.label, link.column, re.sub("_[wxyz]$", "", link.quantity)

    certain = {key(k): str(k.target) for mapping in mappings for k in mapping.links if k.certain}
    for n, mapping in enumerate(mappings):
        doubtful = [link for link in mapping.links if link.doubt and key(link) in certain]
        if doubtful:
            lines = settings.columns | {link.key(): certain[key(link)] for link in doubtful}
            mappings[n] = _guess(runs[n], robot, settings.model_copy(update={"columns": lines}))
            resolve(mappings[n])
    return mappings


def _guess(run: Run, robot: Robot | None, settings: LogSettings) -> Mapping:
    run = replace(run, tables=[stream for table in run.tables for stream in table.streams()])
    mapping = Mapping(run, robot, settings)
    shared, notes = mapping.shared, mapping.notes
    stated = [link for table in run.tables for link in stated_links(table, settings)]
    mapping.ignored = [link for link in stated if not link.target.channel]
    links = winners(_candidates(mapping, stated), shared)
    mapping.ignored += [link for link in links if not renamed(link.target.channel, settings)]
    links = [link for link in links if renamed(link.target.channel, settings)]
    if unsigned := unsigned_efforts(links):
        notes.append("Efforts are never negative, so they seem to have no sign.")
    mapping.links = links = [link for link in links if link not in unsigned]
    if all(link.target.channel.endswith((*HELD, ".voltage")) for link in links):
        raise _nothing_measured(run, robot, links)
    if not any(link.target.channel.endswith(".command") for link in links):
        notes.append("No column is a joint's command. If one is, say so under [logs.columns].")
    for table in dict.fromkeys(link.table for link in links):
        mapping.clocks[table] = time_link(table, stated, settings, shared, notes)
    clocks = [link for link in mapping.clocks.values() if link]
    check_units(clocks, robot, settings, shared)
    still_open = check_units(links, robot, settings, shared)
    times = times_of(mapping.clocks, settings, [])
    if "time" in settings.units:
        times = {
            t: correct(Log("", v, {}), None, settings, "", True).time for t, v in times.items()
        }
    guess_units(links, still_open, times, robot, shared, notes)
    return mapping


def _candidates(mapping: Mapping, stated: list[Link]) -> list[Link]:
    tables, robot, settings = mapping.run.tables, mapping.robot, mapping.settings
    settled = [link for link in stated if "." in link.target.channel]
    vectors = [link for link in settled if link.target.channel.startswith("*.")]
    settled = [link for link in settled if link not in vectors]
    taken = {(link.table, link.column) for link in stated}
    known = autopilot_links(tables, robot) if not robot or robot.floating else []
    if any(link.thing == "base" for link in known):  # its other messages are no joints or poses
        taken |= {(t, c) for t in tables for c in t.columns if is_from_autopilot(t, c)} - {
            (link.table, link.column) for link in known
        }
    known = [link for link in known if (link.table, link.column) not in taken]
    taken |= {(link.table, link.column) for link in known}
    free: list[Link] = []
    for table in tables:
        for column in [*table.columns, *table.constants]:
            if (table, column) in taken or time_rank(column) or column in table.words:
                continue
            channel = channel_name(column, robot)
            (settled if channel else free).append(Link(table, column, Target(channel)))
    places = {table: table.label or table.path.stem for table in mapping.run.tables}
    places = {t: name if mapping.shared or is_stream(name) else "" for t, name in places.items()}
    body = body_links(free, places, robot)
    taken = {(link.table, link.column) for link in body}
    free = [link for link in free if (link.table, link.column) not in taken]
    joints, mapping.joints = joint_links(
        free + vectors, settled, places, robot, settings, mapping.notes
    )
    guesses = [link if link.stated else replace(link, rank=link.rank + 1) for link in body + joints]
    return settled + known + guesses


def _nothing_measured(run: Run, robot: Robot | None, links: list[Link]) -> InputError:
    table = max(run.tables, key=lambda table: len(table.columns))
    columns = [column for column in table.columns if not time_rank(column)] or ["COLUMN"]
    joint = robot.joints[0].name if robot and robot.joints else "JOINT"
    problem = f"no column is named as a measurement, among {', '.join(columns[:20])}"
    if links:
        problem += ". If the measurements are in another file, give both, or their folder"
    for note in (note for table in run.tables for note in table.notes if "skipped" in note):
        problem += f". {note.removesuffix('.')}"
    timed = len(columns) < len(table.columns) or len(columns) == 1
    stem, element = split_element(columns[not timed])
    lines = {} if timed else {columns[0]: "time"}
    lines[stem] = f"{'*' if element else joint}.position"
    return ask(table, problem, lines, " lines like")


def _left_out(columns: Sequence[tuple[Table, str]], used: Sequence[Link]) -> list[str]:
    tables = {link.table for link in used}
    vectors = {(link.table, split_element(link.column)[0]) for link in used}
    names = []
    for table, column in columns:
        stem = split_element(column)[0]
        own = column if (table, stem) in vectors else stem
        names.append(own if table in tables else table.label or table.path.name)
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return [f"Left out: {', '.join(names[:12])}{more}."] if names else []


def agree(mappings: Sequence[Mapping]) -> dict[str, str]:
    """Lines for `[logs.columns]` that repeat the guesses.

    A run of small motions cannot show that it is in degrees, so it takes its siblings' unit.
    """
    groups = defaultdict(list)
    for mapping in mappings:
        for link in mapping.guessed:
            groups[link.key(mapping.shared), link.target.channel].append((mapping, link))
    for (key, channel), group in groups.items():
        units = {link.target.unit for _, link in group} - {""}
        for mapping, link in group if len(units) == 1 and channel != "time" else ():
            if not link.target.unit:
                link.set_unit(*units)
                mapping.notes.append(f"{key!r} is taken to be in {link.target.unit}, like others.")
    lines: dict[str, str] = {}
    for mapping in mappings:
        for link in _whole_vectors(mapping.guessed):
            key, text = link.key(mapping.shared), str(link.target)
            if lines.setdefault(key, text) != text:
                lines[keys_of(link.table, link.column)[0]] = text
    return lines


def _whole_vectors(links: list[Link]) -> list[Link]:
    """One link for a vector whose elements differ only in their joint."""
    vectors = defaultdict(list)
    for link in links:
        vectors[link.table, split_element(link.column)[0]].append(link)
    merged = []
    for (table, stem), elements in vectors.items():
        targets = {
            replace(link.target, channel="*." + link.target.channel.rpartition(".")[2])
            for link in elements
        }
        width = sum(split_element(column)[0] == stem for column in table.columns)
        reordered = any(link.reordered for link in elements)
        whole = len(targets) == 1 and 1 < len(elements) == width and not reordered
        merged += [Link(table, stem, targets.pop())] if whole else elements
    return merged
