"""A project's logs: reading them, keeping the guessed mapping, and converting them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import tomlkit

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.log import Log
from realgap.logs import LogSettings, read_and_guess, write_log
from realgap.logs.formats import READERS
from realgap.logs.links import toml_lines
from realgap.logs.runs import log_files
from realgap.project.settings import read_settings

if TYPE_CHECKING:
    from realgap.project.folder import Folder

Say = Callable[[str], object]


def load_logs(project: "Folder", paths: Sequence[Path]) -> list[Log]:
    """Read logs. What had to be guessed is shown, and kept in the project file."""
    logs, guessed = read_and_guess(paths, project.robot, project.settings.logs)
    if guessed:
        file = project.path / "realgap.toml"
        _keep(guessed, file)
        project.reload()
        project.say(
            f"Guessed what the columns hold. Correct it under [logs.columns] in {file}:\n"
            + toml_lines(guessed)
        )
    _show_notes(logs, project.say)
    return logs


def convert(project: "Folder", logs: Sequence[Path], out: Path) -> list[Path]:
    """Write each run to the folder `out` as a tidy log, with the model's names."""
    return _write(load_logs(project, logs), logs, Path(out), project.settings.logs, project.say)


def convert_alone(
    logs: Sequence[Path], out: Path, settings_file: Path | None = None, say: Say = print
) -> list[Path]:
    """`convert` with no model. `settings_file` is a TOML file with a `[logs]` table."""
    settings = _read_settings(settings_file) if settings_file else LogSettings()
    try:
        read, guessed = read_and_guess(logs, None, settings)
    except InputError as error:
        file = str(settings_file or "a TOML file given with --settings")
        raise InputError(str(error).replace("realgap.toml", file)) from error
    if guessed:
        say(
            "Guessed what the columns hold. To correct it, give --settings a file with:\n"
            f"    [logs.columns]\n{toml_lines(guessed)}"
        )
    _show_notes(read, say)
    return _write(read, logs, Path(out), settings, say)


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
    return f"{name.stem if name.suffix.lower() in READERS else name.name}.csv"


def _keep(lines: dict[str, str], file: Path) -> None:
    text = file.read_bytes().decode("utf-8-sig")
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    logs = document.setdefault("logs", tomlkit.table(is_super_table=True))
    logs.setdefault("columns", tomlkit.table())
    for key, target in lines.items():
        document["logs"]["columns"][key] = target  # type: ignore[index]
    write_atomic(file, tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n"))


def _read_settings(file: Path) -> LogSettings:
    if not file.is_file():
        raise InputError(f"{file}: no such file. Give --settings a TOML file with a [logs] table.")
    settings = read_settings(file, only="logs")
    if "logs" not in settings.model_fields_set:
        raise InputError(f"{file} has no [logs] table. Put its lines under one.")
    return settings.logs


def _show_notes(logs: Sequence[Log], say: Say) -> None:
    """Each note once, however many logs share it."""
    names = defaultdict(list)
    for log in logs:
        for note in log.notes:
            names[note].append(log.name)
    for note, (first, *others) in names.items():
        say(f"{first}{f' and {len(others)} more' if others else ''}: {note}")


def _write(
    logs: Sequence[Log], sources: Sequence[Path], out: Path, settings: LogSettings, say: Say
) -> list[Path]:
    targets = write_logs(logs, sources, out)
    for log, target in zip(logs, targets, strict=True):
        say(f"Wrote {target}: {len(log.time):,} rows, {len(log.channels)} channels.")
    if any(getattr(settings, t) for t in ("rename", "quaternion_order", "units", "signs", "zeros")):
        say(
            "These files have the corrections under [logs] in them. Remove those lines before "
            "reading these files, or they will be corrected twice."
        )
    return targets
