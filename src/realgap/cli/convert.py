"""`realgap convert`."""

from pathlib import Path
from typing import Annotated

import typer

from realgap.cli.guide import say_next


def convert(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[PROJECT] LOG...",
            help="Log files or folders, after the project if there is one.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder for the tidy logs.")],
    settings: Annotated[
        Path | None,
        typer.Option(help="With no project: a TOML file with the table of log settings."),
    ] = None,
) -> None:
    """Write recordings as tidy logs: one CSV file a run, in SI units."""
    from realgap.core.errors import InputError
    from realgap.project.stages import convert as stage

    if alone := not (paths[0] / "realgap.toml").is_file():
        stage.convert_alone(paths, out, settings, typer.echo)
    elif settings:
        raise InputError(f"{paths[0]} has its own settings, in realgap.toml. Leave out --settings.")
    elif len(paths) == 1:
        raise InputError(f"No log was given. Name files or folders after the project, {paths[0]}.")
    else:
        from realgap.project.folder import Folder

        stage.convert(Folder(paths[0], say=typer.echo), paths[1:], out)
    say_next("to look for faults", "check", "PROJECT" if alone else paths[0], out)
