"""The commands. Each only calls the method of the same name on a `Project`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from realgap.cli import adopt, deploy, export, finetune, imitate, lesson, look, sweep, validate  # noqa: F401
from realgap.cli.convert import convert
from realgap.cli.guide import say_next
from realgap.cli.screen import screen
from realgap.cli.shared import AnyLogs, Folder, Force, Logs, Seed, Steps, app, opened

TASKS = (
    "swing-up, reach, lift, pick-place, insert, push, rope, walk, balance, get-up, fly, navigate, "
    "drive, rotate"
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("realgap"))
        raise typer.Exit


@app.callback()
def realgap(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Take a robot from simulation to reality."""


@app.command()
def init(
    model: Annotated[Path, Argument(help="A URDF, xacro or MJCF file.")],
    out: Annotated[Path, Option(metavar="PROJECT", help="The folder to make.")],
    task: Annotated[str | None, Option(help=f"{TASKS}, or your own FILE.py:FUNCTION.")] = None,
    control: Annotated[
        str | None,
        Option(
            metavar="torque|position|velocity", help="What a command is; by default, the file's."
        ),
    ] = None,
    kp: Annotated[float | None, Option(help="Position gain, in N m/rad.")] = None,
    kd: Annotated[float | None, Option(help="Velocity gain, in N m s/rad.")] = None,
    max_effort: Annotated[float | None, Option(help="The policy's limit, in N m or N.")] = None,
    rate: Annotated[float | None, Option(metavar="HZ", help="Of the policy; 50.")] = None,
    fixed_base: Annotated[bool, Option("--fixed-base", help="Weld the base in place.")] = False,
    continuous: Annotated[
        list[str] | None, Option(metavar="JOINT", help="Remove its range. May be repeated.")
    ] = None,
    passive: Annotated[
        list[str] | None, Option(metavar="JOINT", help="The policy leaves it. May be repeated.")
    ] = None,
) -> None:
    """Make a project from a robot file. It says what it repaired or assumed."""
    from realgap.project.api import init as make

    make(
        model,
        out,
        task=task,
        control=control,
        kp=kp,
        kd=kd,
        max_effort=max_effort,
        rate=rate,
        fixed_base=fixed_base,
        continuous=continuous or (),
        passive=passive or (),
        say=typer.echo,
    )
    say_next("with the robot's logs", "run" if task else "identify", out, "LOG...")


@app.command()
def check(
    project: Folder,
    logs: AnyLogs = None,
    as_json: Annotated[bool, Option("--json", help="Print only the findings, as JSON.")] = False,
) -> None:
    """Say what is wrong with the logs and the model. Exits 1 on a fault."""
    from realgap.project.api import Project
    from realgap.project.findings import describe

    with screen():
        findings = Project(project).check(logs or ())
    faults = sum(finding.severity == "fault" for finding in findings)
    if as_json:
        typer.echo(json.dumps({"findings": [vars(finding) for finding in findings]}, indent=1))
    else:
        total = f"Faults: {faults}. Notes: {len(findings) - faults}."
        typer.echo(f"{describe(findings)}\n{total}".lstrip())
    why, stage = ("once they are mended", "check") if faults else ("to fit the logs", "identify")
    say_next(why, stage, project, *(logs if logs and len(logs) < 4 else ["LOG..."]), err=as_json)
    raise typer.Exit(int(faults > 0))


@app.command()
def identify(project: Folder, logs: Logs, force: Force = False) -> None:
    """Fit the simulator to logs: system identification."""
    with opened(project) as it:
        it.identify(logs, force)
        it.report()


@app.command()
def predict(
    project: Folder,
    logs: Logs,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the logs.")],
    bands: Annotated[bool, Option("--bands", help="Add columns for a 90% band.")] = False,
) -> None:
    """Simulate the rows after each log's last measured position."""
    with opened(project) as it:
        it.predict(logs, out, bands)


@app.command()
def excite(
    project: Folder,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, in the project.")] = None,
    seconds: Annotated[float, Option(help="Rounded to a multiple of 2.")] = 20.0,
    amplitude: Annotated[float, Option(help="As a share of each command's half range.")] = 0.3,
    seed: Annotated[int, Option(min=0, help="Another seed gives another sequence.")] = 0,
) -> None:
    """Design the commands to record next, to pin down what is least known."""
    with opened(project, "to play it on the robot", "record", project, "FILE") as it:
        it.excite(out, seconds, amplitude, seed)


@app.command()
def train(project: Folder, seed: Seed = None, steps: Steps = None) -> None:
    """Train a policy, or go on with training that was cut short."""
    with opened(project) as it:
        it.train(seed, steps)


@app.command()
def report(project: Folder) -> None:
    """Write report.html from the results that there are."""
    with opened(project) as it:
        it.report()


@app.command()
def run(
    project: Folder,
    logs: AnyLogs = None,
    seed: Seed = None,
    steps: Steps = None,
    force: Force = False,
) -> None:
    """Identify (given logs), train, validate, export and report."""
    with opened(project) as it:
        verdict = it.run(logs or (), seed, steps, force)
    raise typer.Exit(int(not verdict.passed))


@app.command()
def demo(
    task: Annotated[
        str, Option(help=f"Whose example robot to use: {TASKS}, walk-biped, walk-hexapod.")
    ] = "swing-up",
    out: Annotated[Path | None, Option(metavar="PROJECT", help="realgap-demo by default.")] = None,
    real: Annotated[
        bool, Option("--real", help="Use a real pendulum's logs: from REALGAP_DATA, or downloaded.")
    ] = False,
    seed: Seed = None,
    steps: Steps = None,
) -> None:
    """Run the whole loop on an example robot."""
    from realgap.demo import example
    from realgap.demo.run import demo as show

    with screen() as shown:
        verdict = show(task, out, real, seed, steps, shown.say, shown.progress)
    say_next("with your own robot", "init", "MODEL", "--out", "PROJECT", "--task", example(task)[0])
    raise typer.Exit(int(not verdict.passed))


app.command()(convert)
