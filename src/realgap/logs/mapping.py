"""From a run's tables to a log: stated sources first, then guesses for what they leave open."""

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
from realgap.logs.body import body_sources
from realgap.logs.clock import HELD, merge, time_source, times_of
from realgap.logs.commands import lost_commands
from realgap.logs.corrections import correct, renamed
from realgap.logs.formats.autopilots import autopilot_sources, is_from_autopilot
from realgap.logs.joints import joint_sources
from realgap.logs.names import meaning, split_element, time_rank
from realgap.logs.physics import Mechanism, Signals
from realgap.logs.runs import Run, is_stream
from realgap.logs.scales import check_units, guess_units, unsigned_efforts
from realgap.logs.settings import LogSettings
from realgap.logs.sources import Source, ask, keys_of, stated_sources, winners
from realgap.logs.table import Table
from realgap.logs.tidy import channel_name
from realgap.logs.units import Target


@dataclass
class Mapping:
    run: Run
    robot: Robot | None
    settings: LogSettings
    sources: list[Source] = field(default_factory=list)
    clocks: dict[Table, Source | None] = field(default_factory=dict)  # of tables that have a source
    ignored: list[Source] = field(default_factory=list)  # by a line of the settings
    joints: dict[tuple[Table, str], str] = field(default_factory=dict)  # of columns, used or not
    notes: list[str] = field(default_factory=list)

    @property
    def shared(self) -> bool:
        return len({(table.path, table.label) for table in self.run.tables}) > 1

    @property
    def guessed(self) -> list[Source]:
        """The sources that no line states, and that the column's own name does not."""
        sources = [*filter(None, self.clocks.values()), *self.sources]
        sources = [source for source in sources if not source.stated or source.reordered]
        return [
            source
            for source in sources
            if source.column.casefold() != str(source.target).casefold()
        ]

    @property
    def rotors(self) -> list[str]:
        if self.robot:
            return [actuator.name for actuator in self.robot.actuators if actuator.mode == "rotor"]
        return [source.thing for source in self.sources if source.thing.startswith("rotor")]

    @cached_property
    def mechanism(self) -> Mechanism | None:
        return Mechanism(self.robot) if self.robot and self.robot.mjcf else None

    @property
    def mount(self) -> np.ndarray:
        return self.mechanism.mount if self.mechanism else np.eye(3)

    def source(self, channel: str) -> Source | None:
        return next((source for source in self.sources if source.target.channel == channel), None)

    def signals(self) -> Signals:
        """What the sources give as they stand."""
        return Signals(self._merged([]))

    def _merged(self, notes: list[str]) -> Log:
        sources = [source for source in self.sources if source.target.channel]
        time, channels = merge(sources, times_of(self.clocks, self.settings, notes), notes)
        log = Log(self.run.name, time, channels, tuple(dict.fromkeys(notes)))
        return correct(log, self.robot, self.settings, sources[0].table.where(-1), tidy=False)

    def log(self) -> Log:
        notes = [note for table in self.run.tables for note in table.notes] + self.notes
        for source in self.sources:
            if isinstance(source.ambiguity, InputError):
                raise source.ambiguity
            notes += filter(None, [source.ambiguity])
        used = [*self.sources, *filter(None, self.clocks.values()), *self.ignored]
        taken = {(source.table, source.column) for source in used}
        left = [(t, c) for t in self.run.tables for c in t.columns if (t, c) not in taken]
        log = self._merged(notes + _left_out(left, used))
        commands = [
            source for source in self.sources if source.quantity == "command" and not source.stated
        ]
        feedforward = [
            source.thing for source in commands if meaning(source.column, {}).feedforward
        ]
        lost = lost_commands(log, left, self.robot, self.joints, feedforward)
        lost += [command for table in self.run.tables for command in table.lost_commands]
        return replace(log, lost_commands=tuple(dict.fromkeys(lost)))


def map_runs(runs: Sequence[Run], robot: Robot | None, settings: LogSettings) -> list[Mapping]:
    """What one run leaves in doubt, it takes from another that has the same columns."""
    mappings = [_guess(run, robot, settings) for run in runs]
    lerobot.set_units(mappings)
    for mapping in mappings:
        resolve(mapping)

    def key(source: Source) -> tuple[str, str, str]:
        return source.table.label, source.column, re.sub("_[wxyz]$", "", source.quantity)

    certain = {key(k): str(k.target) for mapping in mappings for k in mapping.sources if k.certain}
    for n, mapping in enumerate(mappings):
        known = [s for s in mapping.sources if not s.certain and key(s) in certain]
        body = [source for source in known if source.thing in ("base", "imu") and not source.stated]
        doubtful = [source for source in known if source.ambiguity]
        doubtful += body * any(str(source.target) != certain[key(source)] for source in body)
        if doubtful:
            lines = settings.columns | {source.key(): certain[key(source)] for source in doubtful}
            mappings[n] = _guess(runs[n], robot, settings.model_copy(update={"columns": lines}))
            resolve(mappings[n])
    return mappings


def _guess(run: Run, robot: Robot | None, settings: LogSettings) -> Mapping:
    run = replace(run, tables=[stream for table in run.tables for stream in table.streams()])
    mapping = Mapping(run, robot, settings)
    shared, notes = mapping.shared, mapping.notes
    stated = [source for table in run.tables for source in stated_sources(table, settings)]
    mapping.ignored = [source for source in stated if not source.target.channel]
    sources = winners(_candidates(mapping, stated), shared)
    mapping.ignored += [
        source for source in sources if not renamed(source.target.channel, settings)
    ]
    sources = [source for source in sources if renamed(source.target.channel, settings)]
    if unsigned := unsigned_efforts(sources):
        notes.append("Efforts are never negative, so they seem to have no sign.")
    mapping.sources = sources = [source for source in sources if source not in unsigned]
    if all(source.target.channel.endswith((*HELD, ".voltage")) for source in sources):
        raise _nothing_measured(run, robot, sources)
    if not any(source.target.channel.endswith(".command") for source in sources):
        notes.append("No column is a joint's command. If one is, say so under [logs.columns].")
    for table in dict.fromkeys(source.table for source in sources):
        mapping.clocks[table] = time_source(table, stated, settings, shared, notes)
    clocks = [source for source in mapping.clocks.values() if source]
    check_units(clocks, robot, settings, shared)
    still_open = check_units(sources, robot, settings, shared)
    times = times_of(mapping.clocks, settings, [])
    if "time" in settings.units:
        times = {
            t: correct(Log("", v, {}), None, settings, "", True).time for t, v in times.items()
        }
    guess_units(sources, still_open, times, robot, shared, notes)
    return mapping


def _candidates(mapping: Mapping, stated: list[Source]) -> list[Source]:
    tables, robot, settings = mapping.run.tables, mapping.robot, mapping.settings
    settled = [source for source in stated if "." in source.target.channel]
    vectors = [source for source in settled if source.target.channel.startswith("*.")]
    settled = [source for source in settled if source not in vectors]
    taken = {(source.table, source.column) for source in stated}
    known = autopilot_sources(tables, robot) if not robot or robot.floating else []
    if any(source.thing == "base" for source in known):  # its other messages are no joints or poses
        taken |= {(t, c) for t in tables for c in t.columns if is_from_autopilot(t, c)} - {
            (source.table, source.column) for source in known
        }
    known = [source for source in known if (source.table, source.column) not in taken]
    taken |= {(source.table, source.column) for source in known}
    free: list[Source] = []
    for table in tables:
        for column in [*table.columns, *table.constants]:
            if (table, column) in taken or time_rank(column) or column in table.words:
                continue
            channel = channel_name(column, robot)
            (settled if channel else free).append(Source(table, column, Target(channel)))
    places = {table: table.label or table.path.stem for table in mapping.run.tables}
    places = {t: name if mapping.shared or is_stream(name) else "" for t, name in places.items()}
    body = body_sources(free, places, robot)
    taken = {(source.table, source.column) for source in body}
    free = [source for source in free if (source.table, source.column) not in taken]
    joints, mapping.joints = joint_sources(
        free + vectors, settled, places, robot, settings, mapping.notes
    )
    guesses = [
        source if source.stated else replace(source, rank=source.rank + 1)
        for source in body + joints
    ]
    return settled + known + guesses


def _nothing_measured(run: Run, robot: Robot | None, sources: list[Source]) -> InputError:
    table = max(run.tables, key=lambda table: len(table.columns))
    columns = [column for column in table.columns if not time_rank(column)] or ["COLUMN"]
    joint = robot.joints[0].name if robot and robot.joints else "JOINT"
    problem = f"no column is named as a measurement, among {', '.join(columns[:20])}"
    if sources:
        problem += ". If the measurements are in another file, give both, or their folder"
    for note in (note for table in run.tables for note in table.notes if "skipped" in note):
        problem += f". {note.removesuffix('.')}"
    timed = len(columns) < len(table.columns) or len(columns) == 1
    stem, element = split_element(columns[not timed])
    lines = {} if timed else {columns[0]: "time"}
    lines[stem] = f"{'*' if element else joint}.position"
    return ask(table, problem, lines, " lines like")


def _left_out(columns: Sequence[tuple[Table, str]], used: Sequence[Source]) -> list[str]:
    tables = {source.table for source in used}
    vectors = {(source.table, split_element(source.column)[0]) for source in used}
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
        for source in mapping.guessed:
            groups[source.key(mapping.shared), source.target.channel].append((mapping, source))
    for (key, channel), group in groups.items():
        units = {source.target.unit for _, source in group} - {""}
        for mapping, source in group if len(units) == 1 and channel != "time" else ():
            if not source.target.unit:
                source.set_unit(*units)
                mapping.notes.append(
                    f"{key!r} is taken to be in {source.target.unit}, like others."
                )
    lines: dict[str, str] = {}
    for mapping in mappings:
        for source in _whole_vectors(mapping.guessed):
            key, text = source.key(mapping.shared), str(source.target)
            if lines.setdefault(key, text) != text:
                lines[keys_of(source.table, source.column)[0]] = text
    return lines


def _whole_vectors(sources: list[Source]) -> list[Source]:
    """One source for a vector whose elements differ only in their joint."""
    vectors = defaultdict(list)
    for source in sources:
        vectors[source.table, split_element(source.column)[0]].append(source)
    merged = []
    for (table, stem), elements in vectors.items():
        targets = {
            replace(source.target, channel="*." + source.target.channel.rpartition(".")[2])
            for source in elements
        }
        width = sum(split_element(column)[0] == stem for column in table.columns)
        reordered = any(source.reordered for source in elements)
        whole = len(targets) == 1 and 1 < len(elements) == width and not reordered
        merged += [Source(table, stem, targets.pop())] if whole else elements
    return merged
