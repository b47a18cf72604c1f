"""A project's logs: reading them, keeping the guessed mapping, and writing them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import tomlkit

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.log import Log
from realgap.logs import read_and_guess, write_log
from realgap.logs.formats import readers, suffix
from realgap.logs.runs import log_files
from realgap.logs.sources import toml_lines

if TYPE_CHECKING:
    from realgap.project.folder import Folder

Say = Callable[[str], object]


def load_logs(project: "Folder", paths: Sequence[Path]) -> list[Log]:
    """Read logs. What had to be guessed is shown, and kept in the project file."""
    from realgap.sim.soft import rigid

    settings = project.settings.logs.relative_to(project.path)
    logs, guessed = read_and_guess(paths, rigid(project.robot), settings)
    if guessed:
        file = project.path / "realgap.toml"
        _keep(guessed, file)
        project.reload()
        project.say(
            f"Guessed what the columns hold. Correct it under [logs.columns] in {file}:\n"
            + toml_lines(guessed)
        )
    show_notes(logs, project.say)
    return logs


def write_logs(logs: Sequence[Log], sources: Sequence[Path], out: Path) -> list[Path]:
    """Write each log to the folder `out` as CSV under its own name, but never over `sources`."""
    names = [_csv_name(Path(log.name)) for log in logs]
    counts = Counter(name.casefold() for name in names)
    targets = [
        out / (name if counts[name.casefold()] == 1 else f"{log.name}.csv")
        for name, log in zip(names, logs, strict=True)
    ]
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    inputs = log_files([Path(source) for source in sources])
    for target in filter(Path.exists, targets):
        if any(target.samefile(file) for file in inputs):
            raise InputError(f"{target} is one of the logs given. Give --out another folder.")
    for log, target in zip(logs, targets, strict=True):
        write_log(log, target)
    return targets


def _csv_name(name: Path) -> str:
    if name.suffix.lower() == ".csv":
        return name.name
    return f"{name.stem if suffix(name) in readers() else name.name}.csv"


def _keep(lines: dict[str, str], file: Path) -> None:
    text = file.read_bytes().decode("utf-8-sig")
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    logs = document.setdefault("logs", tomlkit.table(is_super_table=True))
    logs.setdefault("columns", tomlkit.table())
    for key, target in lines.items():
        document["logs"]["columns"][key] = target  # type: ignore[index]
    write_atomic(file, tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n"))


def show_notes(logs: Sequence[Log], say: Say) -> None:
    """Each note once, however many logs share it."""
    names = defaultdict(list)
    for log in logs:
        for note in [*log.notes, *(f"{c.message} {c.fix}" for c in log.lost_commands)]:
            names[note].append(log.name)
    for note, (first, *others) in names.items():
        say(f"{first}{f' and {len(others)} more' if others else ''}: {note}")
