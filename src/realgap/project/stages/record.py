"""Play commands on a robot, and log what it does."""

from os import PathLike
from pathlib import Path
from typing import Any

from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.project.hardware import driver_of, robot_setup
from realgap.runtime.console import Console
from realgap.runtime.loop import Episode
from realgap.runtime.schedule import Schedule
from realgap.runtime.session import drive, log_folder, playing, read_commands


def record(
    project: Folder,
    commands: str | PathLike | None = None,
    seconds: float | None = None,
    amplitude: float = 0.3,
    seed: int | None = None,
    out: str | PathLike | None = None,
    yes: bool = False,
    **options: Any,
) -> Episode:
    """Play a CSV file of commands, or else those that `excite` designs, and log what happens."""
    setup = robot_setup(project.reload(), **options)
    folder = Path(out or log_folder(project.path, setup))
    plant = driver_of(project, setup)  # Designing takes a while, so these mistakes come first.
    setup.stops()
    if commands:
        schedule = read_commands(Path(commands), setup, plant)
    else:
        from realgap.identify.excite import excite
        from realgap.project.emulation import on_a_stand

        seed = len(list(folder.glob("record-*.csv"))) if seed is None else seed
        robot, fit = on_a_stand(project), stored_fit(project)
        length = 20.0 if seconds is None else seconds
        log, _ = excite(robot, fit, length, amplitude, seed, project.progress)
        schedule, seconds = Schedule(log.time, log.table(setup.commands)), None
        stand = " Hold the base on a stand." * project.robot.floating
        project.say(f"The motion was kept in limits in simulation, but not from collisions.{stand}")
    player, length = playing(schedule, setup, plant)
    seconds = length if seconds is None else min(length, seconds)
    console = Console(project.say, 0, yes)
    return drive(plant, setup, player, seconds, (), console, folder, "record")
