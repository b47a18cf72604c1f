"""From a run's tables to a log: stated links first, then guesses for what they leave open."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.logs.body import body_links
from realgap.logs.clock import HELD, merge, time_link, times_of
from realgap.logs.corrections import correct, renamed
from realgap.logs.joints import joint_links
from realgap.logs.links import Link, ask, keys_of, stated_links, winners
from realgap.logs.names import split_element, time_rank
from realgap.logs.runs import Run, is_stream
from realgap.logs.scales import check_units, guess_units, unsigned_efforts
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table
from realgap.logs.tidy import channel_name
from realgap.logs.units import Target


@dataclass
class Mapping:
    run: Run
    links: list[Link]
    clocks: dict[Table, Link | None]  # of the tables that have a link
    notes: list[str]

    @property
    def shared(self) -> bool:
        return len({(table.path, table.label) for table in self.run.tables}) > 1

    @property
    def guessed(self) -> list[Link]:
        """The links that no line states, and that the column's own name does not."""
        links = [*filter(None, self.clocks.values()), *self.links]
        links = [link for link in links if not link.stated]
        return [link for link in links if link.column.casefold() != str(link.target).casefold()]

    def log(self, robot: Robot | None, settings: LogSettings) -> Log:
        notes = [note for table in self.run.tables for note in table.notes] + self.notes
        time, channels = merge(self.links, times_of(self.clocks, settings, notes), notes)
        log = Log(self.run.name, time, channels, tuple(dict.fromkeys(notes)))
        return correct(log, robot, settings, self.links[0].table.where(-1), tidy=False)


def guess_mapping(run: Run, robot: Robot | None, settings: LogSettings) -> Mapping:
    run = replace(run, tables=[stream for table in run.tables for stream in table.streams()])
    mapping = Mapping(run, [], {}, [])
    shared, notes = mapping.shared, mapping.notes
    stated = [link for table in run.tables for link in stated_links(table, settings)]
    links = winners(_candidates(run, stated, robot, settings, shared, notes), shared)
    links = [link for link in links if renamed(link.target.channel, settings)]
    if unsigned := unsigned_efforts(links):
        notes.append("Efforts are never negative, so they seem to have no sign.")
    mapping.links = links = [link for link in links if link not in unsigned]
    if all(link.target.channel.endswith((*HELD, ".voltage")) for link in links):
        raise _nothing_measured(run, robot, links)
    if not any(link.target.channel.endswith(".command") for link in links):
        notes.append("No column is named as a command. If one is, say so under [logs.columns].")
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
    notes += _left_out(
        run, [*links, *clocks, *(link for link in stated if not link.target.channel)]
    )
    return mapping


def _candidates(
    run: Run,
    stated: list[Link],
    robot: Robot | None,
    settings: LogSettings,
    shared: bool,
    notes: list[str],
) -> list[Link]:
    settled = [link for link in stated if "." in link.target.channel]
    vectors = [link for link in settled if link.target.channel.startswith("*.")]
    settled = [link for link in settled if link not in vectors]
    taken = {(link.table, link.column) for link in stated}
    free: list[Link] = []
    for table in run.tables:
        for column in [*table.columns, *table.constants]:
            if (table, column) in taken or time_rank(column) or column in table.words:
                continue
            channel = channel_name(column, robot)
            (settled if channel else free).append(Link(table, column, Target(channel)))
    places = {table: table.label or table.path.stem for table in run.tables}
    places = {table: name if shared or is_stream(name) else "" for table, name in places.items()}
    body = body_links(free, places, robot, notes)
    taken = {(link.table, link.column) for link in body}
    free = [link for link in free if (link.table, link.column) not in taken]
    guesses = body + joint_links(free + vectors, settled, places, robot, settings, notes)
    return settled + [
        link if link.stated else replace(link, rank=link.rank + 1) for link in guesses
    ]


def _nothing_measured(run: Run, robot: Robot | None, links: list[Link]) -> InputError:
    table = max(run.tables, key=lambda table: len(table.columns))
    columns = [column for column in table.columns if not time_rank(column)] or ["COLUMN"]
    joint = robot.joints[0].name if robot and robot.joints else "JOINT"
    problem = f"no column is named as a measurement, among {', '.join(columns[:20])}"
    if links:
        problem += ". If the measurements are in another file, give both, or their folder"
    timed = len(columns) < len(table.columns) or len(columns) == 1
    stem, element = split_element(columns[not timed])
    lines = {} if timed else {columns[0]: "time"}
    lines[stem] = f"{'*' if element else joint}.position"
    return ask(table, problem, lines, " lines like")


def _left_out(run: Run, used: Sequence[Link]) -> list[str]:
    taken = {(link.table, link.column) for link in used}
    tables = {link.table for link in used}
    vectors = {(link.table, split_element(link.column)[0]) for link in used}
    names = []
    for table in run.tables:
        if table not in tables:
            names.append(table.label or table.path.name)
            continue
        for column in table.columns:
            if (table, column) not in taken:
                stem = split_element(column)[0]
                names.append(column if (table, stem) in vectors else stem)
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
        whole = len(targets) == 1 and 1 < len(elements) == width
        merged += [Link(table, stem, targets.pop())] if whole else elements
    return merged
