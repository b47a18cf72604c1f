"""A run as a person starts it, from `realgap` or from `python -m realgap.runtime`."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.core.track import goal_distances
from realgap.runtime.console import Console, finite_numbers
from realgap.runtime.controller import Controller
from realgap.runtime.effort import Effort
from realgap.runtime.follower import Follower
from realgap.runtime.impedance import Impedance, part_names
from realgap.runtime.info import info_of
from realgap.runtime.jitter import jitter_report
from realgap.runtime.limits import command_limits
from realgap.runtime.loop import Episode, Goal, run_episode
from realgap.runtime.schedule import Schedule, read_schedule
from realgap.runtime.setup import Setup
from realgap.runtime.start import start_pose


def drive(
    plant: Plant,
    setup: Setup,
    controller: Controller,
    seconds: float | None,
    goal: Goal,
    console: Console,
    folder: Path,
    stem: str,
) -> Episode:
    """Wait for the start, run, and say how it ended, on the screen and in `folder`/journal."""

    def before() -> None:
        for note in (*info_of(plant).notes, *Effort(setup, plant).warnings()):
            console.say(note)
        if not getattr(plant, "lockstep", False):
            console.say(jitter_report(setup.period, setup.max_late))
        if setup.effort:
            stops = " or ".join(dict.fromkeys(setup.stops()))
            console.say(f"Effort {setup.effort:.0%}. Safe stop: {stops}. Enter or Ctrl-C stops.")
            console.ask("Stand clear, with the emergency stop in reach. Press Enter to start.")
        else:
            console.ask("The motors will be off, so support the robot. Press Enter to start.")

    episode = run_episode(
        plant,
        setup,
        controller,
        seconds,
        goal,
        folder=folder,
        stem=stem,
        before=before,
        console=console,
    )
    fault = episode.fault
    ending = f"Stopped ({fault.kind}) after" if fault else "Finished after"
    lines = [f"{ending} {episode.seconds:.2f} s. {fault or ''}".strip()]
    lines += [f"THE STOP MAY HAVE FAILED. Check the robot. {text}" for text in episode.trouble]
    with (folder / "journal").open("a", encoding="utf-8") as journal:
        when = datetime.now().astimezone().isoformat(timespec="seconds")
        # Only the kind of driver: a path or a host's name would tell of this computer.
        kind = Path(setup.driver).name if ".py:" in setup.driver else setup.driver.partition(":")[0]
        print(when, episode.log.name, kind, *lines, file=journal)
    console.say("\n".join(lines + ([f"Wrote {episode.file}."] if episode.file else [])))
    return episode


def log_folder(home: Path, setup: Setup) -> Path:
    """With its motors off a robot is moved by hand, which `identify` must not take for physics."""
    return home / ("runs" if setup.effort else "checks")


def exit_status(episode: Episode) -> int:
    """The stop key is the usual end of a run with no set length."""
    kind = episode.fault.kind if episode.fault else "key"
    return 1 if episode.trouble else {"key": 0, "signal": 130}.get(kind, 1)


def read_commands(path: Path, setup: Setup, plant: Plant) -> Schedule:
    """With the further parts that the plant takes. Gains that it does not take are its own."""
    parts = [n for n in part_names(setup) if n in plant.commands or n.endswith("_command")]
    return read_schedule(path, setup.commands, parts)


def playing(schedule: Schedule, setup: Setup, plant: Plant) -> tuple[Controller, float]:
    """The controller that plays these commands, and how long they last."""
    least, most = command_limits(Setup(setup.period, setup.joints, setup.actuators))
    whole, parts = Impedance(replace(setup, effort=1.0), plant), schedule.optional
    ends = zip(whole.least[whole.taken], whole.most[whole.taken], strict=True)
    limits = dict(zip(whole.names, ends, strict=True))
    low, high = np.reshape([limits.get(name, (0, 0)) for name in parts], (-1, 2)).T
    least, most, names = np.r_[least, low], np.r_[most, high], (*setup.commands, *parts)
    # Clipping would hide a wrong unit, and play it at full strength.
    slack = 1e-3 * (most - least)
    if (outside := (schedule.rows < least - slack) | (schedule.rows > most + slack)).any():
        row, k = np.argwhere(outside)[0]
        if names[k] not in plant.commands and names[k] in parts:
            raise InputError(f"The robot does not take {names[k]}. Remove that column.")
        raise InputError(
            f"At {schedule.time[row]:g} s, {names[k]} is {schedule.rows[row, k]:g}, "
            f"outside its limits of {least[k]:g} to {most[k]:g}. Check the file's units."
        )
    effort, rows = Effort(setup, plant), schedule.rows[:: 1 + len(schedule.rows) // 5000]
    poses = np.tile(start_pose(setup), (len(rows), 1))
    poses[:, effort.joints] = rows[:, np.flatnonzero(setup.mode("position"))]
    effort.require_holding(poses, "a pose of these commands")
    steps, sent = itertools.count(), [name not in parts or name in limits for name in names]
    player = Controller(
        lambda readings, goal: schedule(next(steps) * setup.period)[sent],
        parts=[name for name in parts if name in limits],
    )
    return player, float(schedule.time[-1] + setup.period)


def goal_of(names: Sequence[str], text: str | None) -> Goal:
    """From numbers, or a CSV file of them over time. With neither, a walker stands still."""
    if not names and text:
        raise InputError("This policy takes no goal. Leave out --goal.")
    if (distances := goal_distances(names)) is not None:
        if not (text and Path(text).is_file()):
            raise InputError("Give --goal a CSV file with the x and y of a track's centre line.")
        return Follower(Path(text), distances)
    if not text and all("velocity" in name or "rate" in name for name in names):
        return np.zeros(len(names))
    if text and len(numbers := finite_numbers(text)) == len(names):
        return numbers
    if text and Path(text).is_file():
        return read_schedule(Path(text), names)
    raise InputError(
        f"Give --goal a number for each of {', '.join(names)}, with commas between them, or a CSV "
        "file with those columns and `time`."
    )
