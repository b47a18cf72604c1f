"""Logs on a policy's clock, with all that it reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.learn.networks import packed
from realgap.runtime.loop import RUN
from realgap.sim.rig import TRACKED

LONGEST_GAP = 0.25  # s without a sample, past which a reading is not guessed
LEAD = 0.1  # s by which a servo's target runs ahead of it, where no log says
MOVED = 0.01  # of a command's range
MOST_STEPS = 2_000_000


@dataclass(frozen=True, eq=False)
class Demonstration:
    """Arrays have one row a control step, and an interface's columns."""

    name: str
    time: np.ndarray  # s, on the log's clock
    readings: np.ndarray
    goal: np.ndarray
    commands: np.ndarray
    usable: np.ndarray  # false where a reading had to be guessed across a gap
    pictures: np.ndarray | None = None  # (pictures, values): a slow camera has fewer than steps
    frames: np.ndarray | None = None  # which of those each step sees

    def picture(self, step: int) -> np.ndarray:
        """Flat, as a policy is given it."""
        assert self.pictures is not None and self.frames is not None
        row = self.pictures[self.frames[step]]
        return row / np.float32(255 if row.dtype == np.uint8 else 1)


def servo_arm(robot: Robot) -> bool:
    """Whether it stays where it is told to, so that its speed matters little to what comes next."""
    return not robot.floating and all(
        a.mode == "position" and not a.passive for a in robot.actuators
    )


def spans(robot: Robot) -> np.ndarray:
    """The size of each command, against which errors are judged."""
    return np.minimum([np.ptp(actuator.limits) for actuator in robot.driven], 10)


def followed(robot: Robot, interface: Interface) -> np.ndarray:
    """(readings, commands): 1 where a reading is the position that a command is the target of."""
    names = [f"{a.name}.position" * (a.mode == "position") for a in robot.driven]
    return 1.0 * np.equal.outer(interface.readings, names)


def demonstrations(
    logs: Sequence[Log],
    robot: Robot,
    interface: Interface,
    goal: Sequence[float] | None = None,
    say: Callable[[str], object] = lambda text: None,
) -> list[Demonstration]:
    """`goal` serves the logs that have none. `say` is told, once each, what was assumed."""
    if goal is not None and (len(goal) != len(interface.goals) or not np.isfinite(goal).all()):
        names = ", ".join(interface.goals)
        raise InputError(
            f"Give --goal a number for each of {names}, with commas between them."
            if names
            else "This policy takes no goal. Leave out --goal."
        )
    if (steps := sum(log.duration for log in logs) / interface.period) > MOST_STEPS:
        raise InputError(
            f"The logs last {steps:,.0f} control steps, and at most {MOST_STEPS:,} fit in memory. "
            "Give fewer, or check the unit of their time under [logs] in realgap.toml."
        )
    notes: dict[str, None] = {}
    goals = dict(zip(goal_columns(interface), [] if goal is None else goal, strict=False))
    made = [
        _resampled(_completed(_controlled(log), robot, interface, goals, notes), interface)
        for log in logs
    ]
    if servo_arm(robot):
        waits = [_wait(demo, robot, interface) for demo in made]
        made = [_after(demo, wait) for demo, wait in zip(made, waits, strict=True)]
        if (idle := np.mean(waits) * interface.period) > 0.25:
            notes[f"The wait before the first move is left out: {idle:.1f} s on average."] = None
    if lost := sum((~demo.usable).sum() for demo in made):
        notes[f"{lost:,} steps are left out, in gaps of over {LONGEST_GAP} s in a reading."] = None
    for note in notes:
        say(note)
    return made


def with_pictures(demo: Demonstration, times: np.ndarray, pictures: np.ndarray) -> Demonstration:
    """Each step sees the newest picture. One with none that is recent is left out."""
    newest = np.searchsorted(times, demo.time + 1e-3) - 1  # Clocks are stored as float32.
    usable = demo.usable & (newest >= 0) & (demo.time - times[newest] <= LONGEST_GAP)
    if usable.sum() < demo.usable.sum() / 2:
        raise InputError(
            f"Most steps of {demo.name} have no picture from the last {LONGEST_GAP} s. Leave it "
            "out, or check that its pictures are on its clock."
        )
    rows = packed(pictures.astype(np.float32))
    return replace(demo, usable=usable, pictures=rows, frames=newest.clip(0))


def at_home(log: Log, robot: Robot) -> tuple[Log, list[str]]:
    """The log with the joints that it says nothing of held at home, and their names."""
    found, servos = {}, [a.name for a in robot.actuators if a.mode == "position"]
    logged = {name.rpartition(".")[0] for name in log.channels if log.has(name)}
    for joint in (absent := [joint for joint in robot.joints if joint.name not in logged]):
        found[f"{joint.name}.position"] = home = np.full(len(log.time), joint.home)
        found[f"{joint.name}.command"] = home * (joint.name in servos)
    if len(absent) == len(robot.joints):
        return log, []
    return replace(log, channels={**log.channels, **found}), [joint.name for joint in absent]


def goal_columns(interface: Interface) -> list[str]:
    return [f"goal.{name}" for name in interface.goals]


def _controlled(log: Log) -> Log:
    """Without the approach and the stop that `deploy` and `record` log too."""
    if not log.has("run.phase"):
        return log
    times = log.time[log.channels["run.phase"] == RUN]
    if not len(times):
        raise InputError(f"{log.name} ends before its controller took over. Leave it out.")
    return log.between(times[0], np.nextafter(times[-1], np.inf))


def _completed(
    log: Log, robot: Robot, interface: Interface, goals: Mapping[str, float], notes: dict[str, None]
) -> Log:
    """With the channels that can be worked out from the others. Any more are an error."""
    found = {name: np.full(len(log.time), x) for name, x in goals.items() if not log.has(name)}
    servos = [actuator.name for actuator in robot.driven if actuator.mode == "position"]
    for name in (*interface.readings, *interface.commands):
        joint, _, quantity = name.rpartition(".")
        if not log.has(f"{joint}.position"):
            continue
        time, position = log.samples(f"{joint}.position")
        off = log.has(f"{joint}.enabled") and not np.nanmax(log.channels[f"{joint}.enabled"])
        if quantity == "velocity" and not log.has(name):
            before, now = (np.interp(log.time - t, time, position) for t in (interface.period, 0))
            found[name] = (now - before) / interface.period
            notes[
                "Velocities are worked out from positions. If the robot cannot measure them, leave "
                "them out of `channels` under [task] in realgap.toml."
            ] = None
        elif quantity == "command" and joint in servos and (off or not log.has(name)):
            found[name] = np.interp(log.time + LEAD, time, position)
            notes[
                f"{joint} has no command, or its motor was off. Its position {LEAD} s later stands "
                "in, which presses on nothing."
            ] = None
        elif quantity == "command" and off:
            raise InputError(f"In {log.name} the motor of {joint} is off. Leave that log out.")
    log = replace(log, channels={**log.channels, **found})
    for name in (*interface.readings, *goal_columns(interface), *interface.commands):
        if not log.has(name):
            raise InputError(f"{log.name} has no {name}, which the policy needs. {_fix(name)}")
    return log


def _fix(channel: str) -> str:
    line = f'If a column holds it, add under [logs.columns] in realgap.toml: COLUMN = "{channel}".'
    if channel in TRACKED:
        return (
            f"Record {', '.join(TRACKED)} with a pose estimator, in m and in the world frame; or "
            f"set `camera` under [task] and clone from pictures, without --reinforce. {line}"
        )
    if channel.startswith("goal."):
        return f"If all demonstrations have one goal, give it with --goal. {line}"
    return line


def _resampled(log: Log, interface: Interface) -> Demonstration:
    period, names = interface.period, (*interface.readings, *interface.commands)
    first = max(log.samples(name)[0][0] for name in names)
    last = min(log.samples(name)[0][-1] for name in interface.readings)
    time = first + period * np.arange(max(np.floor((last - first) / period + 1e-3) + 1, 0))
    readings, usable = np.zeros((len(time), len(interface.readings))), np.ones(len(time), bool)
    for k, name in enumerate(interface.readings):
        times, values = log.samples(name)
        if name.endswith((".position", ".velocity")) or name in TRACKED:
            readings[:, k] = np.interp(time, times, values)
        else:  # Between two quaternions or two ranges there may lie nothing real.
            readings[:, k] = values[np.searchsorted((times[1:] + times[:-1]) / 2, time)]
        after = np.searchsorted(times, time - period / 2).clip(max=len(times) - 1)
        gap = times[after] - times[(after - 1).clip(0)]
        usable &= (gap <= max(LONGEST_GAP, 2 * period)) | (times[after] < time + period / 2)
    if usable.sum() < 2:
        raise InputError(
            f"{log.name} has under two control steps with every reading and command. Leave it "
            "out, or check the unit of its time under [logs] in realgap.toml."
        )
    goal = _averages(log, goal_columns(interface), time, period)
    commands = _averages(log, interface.commands, time, period)
    return Demonstration(log.name, time, readings, goal, commands, usable)


def _averages(log: Log, names: Sequence[str], time: np.ndarray, period: float) -> np.ndarray:
    """Of held values over each step. Sampling a fast log's commands would alias them."""
    table, edges = np.zeros((len(time), len(names))), np.append(time, time[-1] + period) - time[0]
    for k, name in enumerate(names):
        times, values = log.samples(name)
        times = np.append(times - time[0], max(times[-1] - time[0], edges[-1]) + period)
        times[0] = min(times[0], 0)
        area = np.append(0, np.cumsum(values * np.diff(times)))
        table[:, k] = np.diff(np.interp(edges, times, area)) / period
    return table


def _wait(demo: Demonstration, robot: Robot, interface: Interface) -> int:
    """The steps before anything happens. A policy that copied them would never set off."""
    positions = demo.readings @ followed(robot, interface)
    commanded = (abs(demo.commands - demo.commands[0]) > MOVED * spans(robot)).any(axis=1)
    moved = (abs(positions - positions[0]) > 2 * MOVED * spans(robot)).any(axis=1)
    wait = int(commanded.argmax())
    return 0 if moved[:wait].any() or demo.usable[wait:].sum() < 2 else wait


def _after(demo: Demonstration, steps: int) -> Demonstration:
    arrays = ("time", "readings", "goal", "commands", "usable")
    return replace(demo, **{name: getattr(demo, name)[steps:] for name in arrays})
