"""The commands that learn from demonstrations, and that write them."""

from pathlib import Path
from typing import Annotated

from typer import Option

from realgap.cli.shared import Folder, Logs, Seed, app, goal_numbers, opened


@app.command()
def imitate(
    project: Folder,
    logs: Logs,
    reinforce: Annotated[
        bool, Option("--reinforce", help="Go on from the clone with reinforcement learning.")
    ] = False,
    steps: Annotated[int | None, Option(help="The most control steps of --reinforce.")] = None,
    simulate: Annotated[
        int, Option(metavar="COUNT", help="Add this many simulated runs of the trained policy.")
    ] = 0,
    simulated_log: Annotated[
        list[Path] | None,
        Option(metavar="LOG", help="Add simulated demonstrations. May be given several times."),
    ] = None,
    share: Annotated[
        float | None, Option(help="Of each batch, for LOG... beside the simulated ones; 0.5.")
    ] = None,
    goal: Annotated[
        str | None, Option(metavar="X,Y,...", help="For logs that have no goal columns.")
    ] = None,
    video: Annotated[
        str | None, Option(metavar="NAME", help="Which camera of a LeRobot data set to use.")
    ] = None,
    updates: Annotated[int | None, Option(help="Of the network, while cloning; 6000.")] = None,
    seed: Seed = None,
) -> None:
    """Clone demonstrations as the project's policy, alone or as the start for training."""
    with opened(project) as it:
        it.imitate(
            logs,
            reinforce=reinforce,
            simulate=simulate,
            simulated_logs=simulated_log or (),
            share=share,
            goal=None if goal is None else goal_numbers(goal),
            video=video,
            updates=updates,
            seed=seed,
            steps=steps,
        )


@app.command()
def demonstrate(
    project: Folder,
    out: Annotated[Path, Option(metavar="FOLDER", help="The data set to make.")],
    episodes: Annotated[int, Option(help="How many to try. Those that succeed are kept.")] = 50,
    camera: Annotated[str, Option(metavar="NAME", help="As in observation.images.NAME.")] = "wrist",
    seed: Annotated[int, Option(help="Another seed gives other robots and episodes.")] = 0,
) -> None:
    """Write simulated runs of the policy as a LeRobot data set."""
    with opened(project) as it:
        it.demonstrate(out, episodes, camera, seed)
