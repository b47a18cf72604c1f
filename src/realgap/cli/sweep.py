"""`realgap sweep`."""

import tomllib
from typing import Annotated, Any

from typer import Option

from realgap.cli.shared import AnyLogs, Folder, app, opened
from realgap.core.errors import InputError

SET_HELP = "A setting and its values, as train.entropy=0,0.01. Several give every combination."


@app.command()
def sweep(
    project: Folder,
    logs: AnyLogs = None,
    lines: Annotated[list[str] | None, Option("--set", metavar="KEY=A,B", help=SET_HELP)] = None,
    seeds: Annotated[int, Option(help="How many for each combination.")] = 3,
    stage: Annotated[str, Option(metavar="identify|train|validate")] = "train",
    workers: Annotated[int | None, Option(help="Runs at once; by default one a core.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, or its scheduler file.")
    ] = None,
    threads: Annotated[int, Option(help="For each run; 0 for all cores.")] = 1,
) -> None:
    """Refit, train or validate over seeds and settings, here or on a cluster."""
    settings: dict[str, list[Any]] = {}
    for line in lines or ():
        key, values = _parse(line)
        settings.setdefault(key, []).extend(values)
    options: dict[str, Any] = {"workers": workers, "cluster": cluster, "threads": threads}
    with opened(project) as it:
        it.sweep(settings, logs or (), stage=stage, seeds=seeds, **options)


def _parse(line: str) -> tuple[str, list[Any]]:
    """Values are written as in realgap.toml, but plain words need no quotes."""
    key, _, text = map(str.strip, line.partition("="))
    words = [word.strip() for word in text.split(",")]
    try:
        values = tomllib.loads(f"values = [{text}]")["values"]
    except tomllib.TOMLDecodeError:
        values = [] if set(text) & set("[]{}\"'") or not all(words) else words
    if not values:
        raise InputError(
            f"--set {line} cannot be read. Write a key, =, and values as in realgap.toml with "
            "commas between them: --set 'train.actor=[64,64],[128,128]'."
        )
    return key, values
