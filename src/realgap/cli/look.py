"""The commands that only look: at a project, or at the installation."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from realgap.cli.guide import say_next
from realgap.cli.shared import Folder, app, opened
from realgap.core.errors import unknown


@app.command()
def status(project: Folder) -> None:
    """Say which results are current, stale or missing."""
    with opened(project, err=True) as it:
        for stage, state in it.status().items():
            typer.echo(f"{stage:9} {state}")


@app.command()
def settings(
    project: Annotated[
        Path | None, Argument(metavar="[PROJECT]", help="Without one, the defaults.")
    ] = None,
) -> None:
    """Print every setting, with its meaning. The text is itself a project file."""
    from realgap.project.template import full

    if not project:
        typer.echo(full({}, {}), nl=False)
        return say_next("to make a project", "init", "MODEL", "--out", "PROJECT", err=True)
    with opened(project, err=True) as it:
        typer.echo(it.settings_text(), nl=False)


@app.command()
def parameters(
    project: Folder, pattern: Annotated[str, Argument(help="Such as 'motor/*/delay'.")] = "*"
) -> None:
    """List the simulator's parameters, with their fitted or stated values."""
    from realgap.core.parameters import NOTHING
    from realgap.project.cable import cable_parameters
    from realgap.project.fit import stored_fit
    from realgap.project.world import world
    from realgap.sim.catalog import KINDS
    from realgap.sim.rig import Rig

    with opened(project, err=True) as it:
        held = it.settings.task.cable_length and world(it).task.rig  # The task adds that cable.
        catalog, fit = (held or Rig(it.robot)).catalog, stored_fit(it)
        found = cable_parameters(it, catalog) + (fit.parameters if fit else NOTHING)
        if not (names := [name for name in catalog.places if fnmatchcase(name, pattern)]):
            raise unknown("parameter", pattern, catalog.places)
        for name in names:
            kind, value = KINDS[catalog.places[name][0]], f"{catalog.value(name):.4g}"
            if name in found.names:
                value = f"{found[name]:.4g} ± {found.std[found.index(name)]:.1g}"
            typer.echo(f"{name:44} {value:>20} {kind.unit:10} {kind.meaning}")


@app.command()
def doctor() -> None:
    """Check the installation, extras, rendering, GPU and serial ports. Exits 1 if it is broken."""
    from realgap.doctor import examine

    broken = False
    for finding in examine():
        typer.echo(f"{finding.state:8} {finding.subject:22} {finding.detail}")
        broken |= finding.state == "broken"
    say_next(*(("once that is mended", "doctor") if broken else ("to see the whole loop", "demo")))
    raise typer.Exit(int(broken))
