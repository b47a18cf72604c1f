"""`realgap convert`: recordings as tidy logs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.logs import LogSettings, read_and_guess
from realgap.logs.sources import toml_lines
from realgap.project.recordings import Say, load_logs, show_notes, write_logs
from realgap.project.settings import read_settings

if TYPE_CHECKING:
    from realgap.project.folder import Folder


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
    show_notes(read, say)
    return _write(read, logs, Path(out), settings, say)


def _read_settings(file: Path) -> LogSettings:
    if not file.is_file():
        raise InputError(f"{file}: no such file. Give --settings a TOML file with a [logs] table.")
    settings = read_settings(file, only="logs")
    if "logs" not in settings.model_fields_set:
        raise InputError(f"{file} has no [logs] table. Put its lines under one.")
    return settings.logs.relative_to(file.parent)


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
