"""The commands that drive a robot, or stand in for one."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from realgap.cli.shared import Folder, app, opened
from realgap.core.errors import InputError

Driver = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="udp:HOST:PORT, serial:DEVICE, feetech:DEVICE, dynamixel:DEVICE, "
        "unitree:ROBOT:INTERFACE, ros2, can:CHANNEL, FILE.py:CLASS or an installed driver's "
        "NAME:ADDRESS.",
    ),
]
Stop = Annotated[str | None, Option(metavar="hold|damp|off", help="The safe stop of every joint.")]
Effort = Annotated[float | None, Option(help="The share of each motor's effort to use.")]
Goal = Annotated[
    str | None,
    Option(metavar="X,Y,...|FILE", help="Numbers, a CSV file of them over time, or a car's track."),
]
Calibration = Annotated[
    str | None,
    Option(metavar="auto|servos|none|ID|FILE", help="LeRobot's calibration of bus servos."),
]
Yes = Annotated[bool, Option("--yes", help="Start without waiting for Enter.")]
Out = Annotated[Path | None, Option(metavar="FOLDER", help="Of the log; PROJECT/runs.")]


@app.command()
def deploy(
    project: Folder,
    driver: Driver = None,
    stop: Stop = None,
    effort: Effort = None,
    motors_off: Annotated[
        bool, Option("--motors-off", help="Read, compute and log, but send nothing.")
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Run no policy: test each joint's zero, sign and scale.")
    ] = False,
    seconds: Annotated[float | None, Option(help="Without it, until stopped.")] = None,
    goal: Goal = None,
    policy: Annotated[Path | None, Option(metavar="FILE", help="Another policy.json.")] = None,
    out: Out = None,
    yes: Yes = False,
    camera: Annotated[
        str | None, Option(metavar="N|FILE", help="OpenCV's number or device, or a video file.")
    ] = None,
    calibration: Calibration = None,
) -> None:
    """Run the policy on a robot, under the guard. Exits 1 if the guard stops it."""
    from realgap.runtime.console import Console
    from realgap.runtime.session import exit_status

    options = {"driver": driver, "stop": stop, "effort": 0 if motors_off else effort}
    options["calibration"] = _from_here(calibration)
    judged = "to set the run beside the verdict", "validate", project, out or project / "runs"
    gently = ["once no joint is at fault", "deploy", project, "--seconds", 5]
    gently += ["--driver", driver] if driver else []
    with opened(project, *(gently if check else judged)) as it:
        if check:
            from realgap.project.findings import describe
            from realgap.project.stages.bringup import bring_up

            findings = bring_up(it, Console(it.say, 0, yes), **options)
            status = int(any(finding.severity == "fault" for finding in findings))
            verdict = "" if status else "No joint disagrees with the simulator."
            it.say(f"{describe(findings)}\n{verdict}".strip())
        else:
            episode = it.deploy(seconds, goal, policy, out, yes, camera=camera, **options)
            status = exit_status(episode)
    raise typer.Exit(status)


@app.command()
def record(
    project: Folder,
    commands: Annotated[
        Path | None, Argument(help="A CSV file to play. Without it, they are designed now.")
    ] = None,
    driver: Driver = None,
    stop: Stop = None,
    effort: Effort = None,
    seconds: Annotated[float | None, Option(help="20 if designed; at most this of a file.")] = None,
    amplitude: Annotated[float, Option(help="If designed: of each command's half range.")] = 0.3,
    seed: Annotated[int | None, Option(min=0, help="If designed; another for each run.")] = None,
    out: Out = None,
    yes: Yes = False,
    calibration: Calibration = None,
) -> None:
    """Play an excitation on a robot under the guard, and log it for `identify`."""
    from realgap.runtime.session import exit_status

    options = {"driver": driver, "stop": stop, "effort": effort}
    options["calibration"] = _from_here(calibration)
    with opened(project, "to fit the logs", "identify", project, out or project / "runs") as it:
        episode = it.record_log(commands, seconds, amplitude, seed, out, yes, **options)
    raise typer.Exit(exit_status(episode))


@app.command()
def serve(
    project: Folder,
    port: Annotated[int, Option(min=0, max=65535, help="Of UDP. 0 takes any free one.")] = 9870,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    serial: Annotated[bool, Option("--serial", help="Use a pseudo-terminal instead.")] = False,
    seed: Annotated[int, Option(min=0, help="Which of the robots that training uses.")] = 0,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter, or a pattern. May be repeated."),
    ] = None,
    stand: Annotated[bool, Option("--stand", help="Start at home, with the base held.")] = False,
    lockstep: Annotated[bool, Option("--lockstep", help="Move only when commanded.")] = False,
    kind: Annotated[
        str | None,
        Option("--as", metavar="ROBOT", help="unitree:go2, unitree:g1, unitree:h1, ros2 or can."),
    ] = None,
) -> None:
    """Offer a simulated robot, and print its address for --driver."""
    values = dict(map(_change, changes or []))
    with opened(project) as it:
        try:
            it.serve(None if serial else port, host, seed, values, stand, lockstep, kind)
        except KeyboardInterrupt:
            raise typer.Exit(130) from None


def _from_here(name: str | None) -> str | None:
    """A file in a setting is sought from the project, but one that is typed from here."""
    return str(Path(name).resolve()) if name and Path(name).is_file() else name


def _change(text: str) -> tuple[str, float]:
    from realgap.runtime.console import finite_numbers

    name, _, value = text.rpartition("=")
    if not name or len(numbers := finite_numbers(value)) != 1:
        raise InputError(f"--set {text}: write it as in --set 'motor/*/gain=0.8'.")
    return name.strip(), numbers[0]
