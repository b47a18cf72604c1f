"""Finds the runs among files and folders: which files belong together, and their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from realgap.core.errors import InputError
from realgap.logs.formats import autopilots, open_text, read_tables, readers, ros, suffix
from realgap.logs.names import (
    FILLER,
    QUANTITIES,
    ROLES,
    SENT_ROLES,
    meaning,
    split_element,
    time_rank,
    tokens,
)
from realgap.logs.settings import LogSettings
from realgap.logs.table import RUN_KEYS, Table

MAX_FILES = 100_000
_STREAMS = {*ROLES, *QUANTITIES, "imu", "odom", "pose", "mocap", "event", "events"} - {"q", "u"}
_SIDE_FILES = (".txt", ".json", ".log", ".dat")  # in a folder, these are often not logs
_NAME_FILES = ("joint_list.txt", "joint_names.txt")
_PROSE = ("readme", "notes", "license")


@dataclass(eq=False)
class Run:
    name: str
    path: Path  # its file, or the folder of its files
    tables: list[Table]
    episode: int | None = None  # its number, if its file has a column of them


def is_stream(name: str) -> bool:
    """Whether a file's name says what it holds and no more, as "joint_states" does."""
    return bool(_STREAMS & set(tokens(name))) and not _run_words(name)


def _run_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in tokens(name) if word not in _STREAMS and word not in FILLER)


def log_files(paths: Sequence[Path]) -> list[Path]:
    """The files that `paths` name or hold, each once."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        found = list(_walk(path, 0)) if path.is_dir() else [path]
        if not found:
            kinds = ", ".join(readers())
            raise InputError(f"{path} holds no log. Name a folder with files of: {kinds}.")
        if len(found) > MAX_FILES:
            raise InputError(f"{path} holds over {MAX_FILES:,} logs. Name a smaller folder.")
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / "meta/info.json").is_file() and (folder / "data").is_dir():  # LeRobot
        folder = folder / "data"
    for path in sorted(folder.iterdir(), key=_natural):
        if path.name.startswith((".", "~$", "__")):
            continue
        if path.is_dir():
            if depth == 16:
                raise InputError(f"{path} is over 16 folders deep. Name a folder nearer the logs.")
            yield from _walk(path, depth + 1)
        elif suffix(path) in readers():
            yield path


def _natural(path: Path) -> list[str]:
    """Sorts part_9 before part_10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def find_runs(paths: Sequence[Path], settings: LogSettings) -> tuple[list[Run], list[str]]:
    """The runs, and notes on the files that were passed over."""
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    runs, skipped, files = [], [], log_files(paths)
    for name, used, whole in autopilots.flights([f for f in files if suffix(f) == ".csv"]):
        folder = used[0].parent
        tables = [table for file in used for table in read_tables(file, settings)]
        runs += [Run(name or folder.absolute().name, folder / name, tables)] * bool(tables)
        files = sorted({*files} - {*whole}, key=files.index)
    for file in files:
        in_bag = suffix(file) in (".db3", ".mcap") and file.with_name("metadata.yaml").is_file()
        groups[file.parent, ("/",) if in_bag else _run_words(file.stem)].append(file)
    for (folder, words), files in groups.items():
        name = folder.absolute().name
        if words == ("/",):
            # A compressed file may lie beside its unpacked twin.
            files = [f for f in files if f.suffix != ".zstd" or f.with_suffix("") not in files]
            runs.append(Run(name, folder, read_tables(files[0], settings, *files[1:])))
            continue
        parts = []
        for file in files:
            optional = suffix(file) in _SIDE_FILES and file not in paths
            if tables := _tables(file, settings, optional):
                parts.append(Run(file.name, file, tables))
            elif file.name.casefold() not in _NAME_FILES:
                skipped.append(f"{file} was passed over: it has no rows of numbers with times.")
        halves = [run for run in parts if len(parts) > 1 and not _is_whole(run)]
        if len(halves) > 1 and any(_STREAMS & set(tokens(run.path.stem)) for run in halves):
            parts = [run for run in parts if run not in halves]
            tables = [table for run in halves for table in run.tables]
            parts.append(Run("_".join(words) or name, folder / "_".join(words), tables))
        runs += parts
    if not runs and paths:
        raise InputError(" ".join([*skipped, f"{paths[0]} holds no log. Check the path."]))
    runs = _join_topics(runs)
    for run in runs:
        if all(map(ros.is_rostopic, run.tables)):
            ros.read_rostopic(run.tables, settings)
        for table in run.tables:
            autopilots.prepare(table)
    return runs, skipped


def _join_topics(runs: list[Run]) -> list[Run]:
    """Files of `rostopic echo -p` in one folder are one run if they were recorded together."""
    joined: list[Run] = []
    spans: dict[Run, tuple[float, float]] = {}
    for run in runs:
        time = run.tables[0].columns["time"] if all(map(ros.is_rostopic, run.tables)) else [0]
        start, end = time[0], time[-1]
        for other, (first, last) in spans.items():
            copy = run.path.name == other.path.name or (_is_whole(run) and _is_whole(other))
            if other.path.parent == run.path.parent and start <= last and first <= end and not copy:
                other.tables += run.tables
                other.name = run.path.absolute().parent.name
                break
        else:
            joined.append(run)
            spans |= {run: (start, end)} if start > 1e18 else {}  # Unix time, unlike a simulator's
    return joined


def _tables(file: Path, settings: LogSettings, optional: bool) -> list[Table]:
    if file.name.casefold() in _NAME_FILES or (optional and file.stem.casefold() in _PROSE):
        return []
    tables = read_tables(file, settings)
    if optional and not settings.rate:
        timed = any(time_rank(column) for table in tables for column in table.columns)
        tables = tables if timed else []
    elif not tables and not optional:
        raise InputError(
            f"{file}: the log is empty, with no row of numbers after line 1. Record it again, "
            "or leave it out."
        )
    for table in tables:
        _name_elements(table, settings)
    return tables


def _name_elements(table: Table, settings: LogSettings) -> None:
    """Vectors take the names that a text file beside them lists, if there are as many."""
    widths = Counter(split_element(column)[0] for column in table.columns if column.endswith("]"))
    for listing in _NAME_FILES if widths else ():
        if (file := table.path.with_name(listing)).is_file():
            with open_text(file, settings) as text:
                names = re.findall(r"[^\s,;]+", text.read())
            new = {
                f"{vector}[{k}]": f"{vector}[{name}]"
                for vector, width in widths.items()
                for k, name in enumerate(names)
                if width == len(set(names)) == len(names)
            }
            table.rename(new)


def _is_whole(run: Run) -> bool:
    """Whether the file has both commands and measured positions."""
    means = [meaning(column, {}) for table in run.tables for column in table.columns]
    sent = [m.role in SENT_ROLES for m in means]
    return any(sent) and any(
        m.quantity == "position" and not is_sent for m, is_sent in zip(means, sent, strict=True)
    )


def episodes(run: Run) -> list[Run]:
    """The runs in a file that numbers them in a column."""
    parts = list(run.tables[0].split(RUN_KEYS)) if len(run.tables) == 1 else []
    runs = [
        Run(f"{run.path.stem}_{word}", run.path, [table], int(word) if word.isdecimal() else None)
        for word, table in parts
    ]
    return runs if len(runs) > 1 else [replace(run, episode=runs[0].episode if runs else None)]


def name_uniquely(runs: list[Run]) -> None:
    """Namesakes take on the names of their folders, as many as tell them apart."""
    for depth in range(max((len(run.path.resolve().parents) for run in runs), default=0)):
        counts = Counter(run.name for run in runs)
        if len(counts) == len(runs):
            return
        for run in runs:
            folders = run.path.resolve().parents
            if counts[run.name] > 1 and depth < len(folders):
                run.name = f"{folders[depth].name}_{run.name}"
    for k, run in enumerate(runs):
        run.name = f"{k + 1}_{run.name}"
