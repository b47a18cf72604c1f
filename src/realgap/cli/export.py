"""The commands that make a policy ready for a robot's computer."""

from typing import Annotated

import typer
from typer import Option

from realgap.cli.shared import Folder, app, opened

Flash = Annotated[float | None, Option(metavar="KB", help="The most flash on a Cortex-M4.")]
Ram = Annotated[float | None, Option(metavar="KB", help="The most RAM on a Cortex-M4.")]
Clock = Annotated[
    float | None,
    Option(metavar="MHZ", help="Judge time on a Cortex-M4 this fast, not on this computer."),
]
Latency = Annotated[
    float | None,
    Option(metavar="MS", help="The longest that a step may take. By default, the period."),
]


@app.command()
def export(
    project: Folder,
    flash: Flash = None,
    ram: Ram = None,
    clock: Clock = None,
    latency: Latency = None,
    robot_only: Annotated[
        bool, Option("--robot-only", help="Write only the fitted robot, which needs no policy.")
    ] = False,
) -> None:
    """Write the whole control step as ONNX and C. For int8 or a smaller one, distill first."""
    with opened(project) as it:
        it.export(flash=flash, ram=ram, clock=clock, latency=latency, robot_only=robot_only)


@app.command()
def distill(
    project: Folder,
    flash: Flash = None,
    ram: Ram = None,
    clock: Clock = None,
    latency: Latency = None,
    int8: Annotated[bool, Option("--int8", help="Round the weights to 8 bits.")] = False,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same student.")] = 0,
    steps: Annotated[int | None, Option(help="Control steps for the student to drive.")] = None,
    undo: Annotated[bool, Option("--undo", help="Go back to the trained policy.")] = False,
) -> None:
    """Shrink the policy to a budget, or to int8. Exits 1 if it then does too much worse."""
    budget = {"flash": flash, "ram": ram, "clock": clock, "latency": latency}
    with opened(project) as it:
        comparison = it.distill(**budget, int8=int8, seed=seed, steps=steps, undo=undo)
    raise typer.Exit(int(comparison is not None and not comparison.passed))
