"""The command that improves a policy from its runs on the robot."""

from typing import Annotated

import typer
from typer import Option

from realgap.cli.deploy import Driver, Stop, Yes
from realgap.cli.shared import AnyLogs, Folder, Force, app, goal_numbers, opened


@app.command()
def finetune(
    project: Folder,
    logs: AnyLogs = None,
    route: Annotated[
        str,
        Option(
            metavar="residual|refit",
            help="Correct a frozen policy, or refit the simulator and go on training.",
        ),
    ] = "residual",
    seconds: Annotated[float, Option(help="The most that the robot may run, with tests.")] = 600,
    bound: Annotated[
        float, Option(help="The most that a correction changes an action, which runs from -1 to 1.")
    ] = 0.5,
    controller: Annotated[
        str | None,
        Option(metavar="FILE.py:FUNCTION", help="Correct this hand-written controller instead."),
    ] = None,
    rehearse: Annotated[
        bool, Option(help="Learn the correction in a model refitted to the episodes, if it can be.")
    ] = True,
    goal: Annotated[
        list[str] | None,
        Option(metavar="X,Y,...", help="May be given several times. Without it, the task's own."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Of the goals and of learning.")] = 0,
    steps: Annotated[
        int | None, Option(help="Simulated steps in a round. Without it, a fifth of training's.")
    ] = None,
    force: Force = False,
    driver: Driver = None,
    stop: Stop = None,
    yes: Yes = False,
) -> None:
    """Improve the policy from episodes on the robot. Exits 1 if the work is stopped early."""
    from realgap.runtime.console import Console

    with opened(project) as it:
        summary = it.finetune(
            logs or (),
            route=route.strip().lower(),
            seconds=seconds,
            bound=bound,
            controller=controller,
            rehearse=rehearse,
            goals=[goal_numbers(text) for text in goal or ()],
            seed=seed,
            steps=steps,
            force=force,
            driver=driver,
            stop=stop,
            console=Console(it.say, 0, yes),
        )
    raise typer.Exit(int(bool(summary.stopped)))
