"""`python -m realgap.runtime EXPORT`: deploy on a computer that has only NumPy and the drivers."""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.runtime.console import Console
from realgap.runtime.controller import from_policy
from realgap.runtime.drivers import FORMS, open_driver
from realgap.runtime.drivers.calibration import with_motors
from realgap.runtime.session import drive, exit_status, goal_of, log_folder, playing, read_commands
from realgap.runtime.setup import STOPS, Setup


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m realgap.runtime", description="Run an export.")
    add = parser.add_argument
    add("export", type=Path, nargs="?", default=Path(), help="Its folder; by default this one.")
    add("--driver", help=FORMS)
    add("--camera", help="For a policy that sees: OpenCV's number or device, or a video file.")
    add("--calibration", help="Of LeRobot: auto, servos, none, a robot's id or its file.")
    add("--stop", type=str.lower, choices=STOPS, help="The safe stop of every joint.")
    add("--effort", type=float, help="The share of each motor's effort to use.")
    add("--motors-off", action="store_true", help="Read, compute and log, but send nothing.")
    add("--seconds", type=float, help="Without it, until stopped.")
    add("--goal", help="Numbers with commas between them, or a CSV file of them over time.")
    add("--policy", type=Path, metavar="FILE", help="Instead of the export's policy.json.")
    add("--play", type=Path, metavar="FILE", help="Play and record these commands instead.")
    add("--out", type=Path, metavar="FOLDER", help="Of the log; runs.")
    add("--yes", action="store_true", help="Start without waiting for Enter.")
    return parser.parse_args()


def _run(options: argparse.Namespace) -> int:
    if not (file := options.export / "deploy.json").is_file():
        raise InputError(
            f"{file} is missing, and the guard needs its limits. Name the export's folder. If it "
            "is an older export, run `realgap export PROJECT` again, which adds the file."
        )
    given = {"driver": options.driver, "stop": options.stop and {"*": options.stop}}
    given |= {"camera": options.camera, "calibration": options.calibration}
    given["effort"] = 0.0 if options.motors_off else options.effort
    setup = replace(Setup.load(file), **{k: v for k, v in given.items() if v is not None})
    if not options.camera and (video := options.export / setup.camera).is_file():
        setup = replace(setup, camera=str(video))
    setup = with_motors(setup, Path())
    if options.play:
        setup = replace(setup, view={}, ready={}, grip={}, stance={})
    plant = open_driver(setup, options.export)
    if options.play:
        controller, seconds = playing(read_commands(options.play, setup, plant), setup, plant)
        seconds = seconds if options.seconds is None else min(seconds, options.seconds)
    else:
        policy = Policy.load(options.policy or options.export / "policy.json")
        controller, seconds = from_policy(policy, setup), options.seconds
    goal, stem = goal_of(controller.goals, options.goal), "record" if options.play else "run"
    console = Console(partial(print, flush=True), 0, options.yes)
    folder = options.out or log_folder(Path(), setup)
    return exit_status(drive(plant, setup, controller, seconds, goal, console, folder, stem))


if __name__ == "__main__":
    try:
        sys.exit(_run(_arguments()))
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
