"""The commands that judge a policy."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from realgap.cli.shared import Folder, app, opened

POLICY = "A project, a policy.json, or a folder with one, such as PROJECT/history/train-001."
Seed = Annotated[int, Option(help="Another seed gives other robots and episodes.")]


@app.command()
def validate(
    project: Folder,
    logs: Annotated[
        list[Path] | None,
        Argument(metavar="[LOG]...", help="Of the policy on the real robot, one episode each."),
    ] = None,
    controller: Annotated[
        str | None,
        Option(
            metavar="FILE.py:NAME", help="That, or a LeRobot checkpoint, in the policy's place."
        ),
    ] = None,
) -> None:
    """Test the policy on robots that it never trained on. Exits 1 if it fails the gate."""
    with opened(project) as it:
        verdict = it.validate(logs or (), controller)
        it.report()
    raise typer.Exit(int(not verdict.passed))


@app.command()
def compare(
    project: Folder,
    other: Annotated[Path, Argument(metavar="POLICY", help=POLICY)],
    second: Annotated[
        Path | None, Argument(metavar="[POLICY]", help="In place of the project's own.")
    ] = None,
    trials: Annotated[int | None, Option(help="By default, `trials` under [validate].")] = None,
    seed: Seed = 0,
) -> None:
    """Test two policies on the same robots, starts, goals and pushes."""
    with opened(project) as it:
        it.compare(other, second, trials, seed)


@app.command()
def play(
    project: Folder,
    out: Annotated[Path | None, Option(metavar="FILE", help="A .gif, .webp or .mp4.")] = None,
    episodes: Annotated[int | None, Option(help="1 in a video; no end in a window.")] = None,
    seed: Seed = 0,
    policy: Annotated[Path | None, Option("--policy", metavar="POLICY", help=POLICY)] = None,
    browser: Annotated[
        bool, Option("--browser", help="Live in a browser, with sliders and pushes.")
    ] = False,
    port: Annotated[int, Option(help="Of 127.0.0.1, for --browser.")] = 8080,
) -> None:
    """Show the policy in a window or a browser. With --out, or with no display, write a video."""
    with opened(project) as it:
        it.play(out, episodes, seed, policy, browser, port)
