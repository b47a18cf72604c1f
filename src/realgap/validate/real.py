"""Score logs of a policy on the real robot by the same task that scores simulated trials."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import intact, read_json, write_json
from realgap.core.frames import SUFFIX, read_frames
from realgap.core.log import BASE_POSITION, BASE_QUAT, IMU_QUAT, Log
from realgap.core.policy import Policy
from realgap.core.vision import Shape
from realgap.env.environment import World
from realgap.env.replay import repeated, replay, states
from realgap.validate.controller import Candidate
from realgap.validate.estimates import Estimate, estimate
from realgap.validate.motion import SPEED, Motion
from realgap.validate.study import measures

FORMAT_VERSION = 1
RUNNING = 1  # the `run.phase` in which the policy is in control
SLACK = 3  # control steps that a whole episode's log may lack
FOREIGN = 0.1  # of full scale: commands that typically differ by more are another controller's


@dataclass(frozen=True)
class Real:
    logs: list[str]
    measures: dict[str, Estimate]  # those that the logs can show
    notes: list[str]

    def save(self, path: Path) -> None:
        write_json(path, vars(self), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Real":
        content = read_json(path, FORMAT_VERSION)
        with intact(path):
            found = {name: Estimate(*values) for name, values in content["measures"].items()}
            return Real(content["logs"], found, content["notes"])


class Runs:
    """Logs on the policy's clock, one episode each. Tables are (steps + 1, logs, channels)."""

    def __init__(self, logs: Sequence[Log], world: World) -> None:
        interface = world.task.interface
        self.logs = [_controlled(log, interface.commands) for log in logs]
        self.period, self.steps = interface.period, round(world.task.seconds / interface.period)
        self.lengths = np.array([round(log.duration / self.period) + SLACK for log in self.logs])

    def lacks(self, channels: Sequence[str]) -> list[str]:
        return [name for name in channels if not all(log.has(name) for log in self.logs)]

    def table(self, channels: Sequence[str], held: bool = False) -> np.ndarray:
        """The nearest samples, or if `held` those in force in the middle of each step."""
        table = np.zeros((self.steps + 1, len(self.logs), len(channels)))
        for (k, column), _ in np.ndenumerate(table[0]):
            (time, values), start = self.logs[k].samples(channels[column]), self.logs[k].time[0]
            ticks = start + self.period * (np.arange(self.steps + 1) + held / 2)
            borders = time[1:] if held else (time[1:] + time[:-1]) / 2
            table[:, k, column] = values[np.searchsorted(borders, ticks, "right")]
        return table

    def images(self, shape: Shape) -> Iterator[np.ndarray] | None:
        """For each step, (logs, *shape). None unless such pictures lie beside every log."""
        files = [log.source for log in self.logs if log.source]
        if sum(file.with_suffix(SUFFIX).exists() for file in files) < len(self.logs):
            return None
        films, ticks = [], self.period * (np.arange(self.steps + 1) + 0.5)
        for log, (time, images) in zip(self.logs, map(read_frames, files), strict=True):
            if images.shape[1:] != shape or not len(time):
                return None
            films.append((images, np.searchsorted(time[1:], log.time[0] + ticks)))
        return (np.array([images[at[k]] for images, at in films]) for k in range(len(ticks)))


def score(world: World, policy: Candidate, logs: Sequence[Log]) -> Real:
    world = world.through(policy.interface)
    runs, robot, interface = Runs(logs, world), world.task.rig.robot, policy.interface
    joints = [f"{joint.name}.position" for joint in robot.joints]
    goals = [f"goal.{name}" for name in interface.goals]
    commands, motion, notes = runs.table(interface.commands, held=True), Motion(robot), []
    position = (
        commands if runs.lacks(joints) else runs.table(joints)
    )  # A stand-in is dropped below.
    for step in range(runs.steps):
        motion.add(commands[step], position[step + 1], step < runs.lengths)
    actions = np.zeros(commands.shape, np.float32)
    images = runs.images(interface.image) if interface.image else itertools.repeat(None)
    if isinstance(policy, Policy) and images and not runs.lacks([*interface.readings, *goals]):
        given = runs.table(interface.readings), runs.table(goals, True), images
        actions, again = repeated(policy, *given)
        apart = np.mean(np.abs(again - commands) / motion.full, axis=2)
        for log, length, own in zip(logs, runs.lengths, apart.T, strict=True):
            if np.median(own[:length]) > FOREIGN:
                notes.append(
                    f"In {log.name} the commands are not what this policy gives for the readings. "
                    "Check that it is a log of this policy, from its first step."
                )
    needed = [*goals, *(name for name in joints if name in interface.readings)]
    quat = IMU_QUAT if runs.lacks(BASE_QUAT) else BASE_QUAT
    lacking = runs.lacks([*needed, *((*BASE_POSITION, *quat) if robot.floating else ())])
    if np.sum(world.task.rig.model.jnt_type == mujoco.mjtJoint.mjJNT_FREE) > robot.floating:
        lacking.append("the poses of the task's loose objects")
    if world.task.rig.markers and world.task.rig.materials:
        lacking.append("the shape of the task's cable")
    found = motion.measures()
    if lacking:
        notes.append(f"Success cannot be judged, since a log lacks {', '.join(lacking)}.")
    else:
        ticks = runs.period * np.arange(runs.steps + 1)
        logged = [states(world, world.task.rig, log, log.time[0] + ticks) for log in runs.logs]
        qpos, qvel = (np.stack(part, axis=1) for part in zip(*logged, strict=True))
        tally = replay(world, qpos, qvel, runs.table(goals, True), actions, runs.lengths)
        found = measures(tally.success, tally.good, tally.metrics, motion)
        if short := [log.name for log, n in zip(logs, runs.lengths, strict=True) if n < runs.steps]:
            seconds = f"{world.task.seconds:g} s"
            notes.append(f"These end before {seconds}, and count as failures: {', '.join(short)}.")
    if runs.lacks(joints):
        found.pop(SPEED)
    return Real([log.name for log in logs], {n: estimate(v) for n, v in found.items()}, notes)


def _controlled(log: Log, commands: Sequence[str]) -> Log:
    """From the policy's first command to its last."""
    if lacking := [name for name in commands if not log.has(name)]:
        raise InputError(
            f"{log.name} has no {lacking[0]}, so it is no log of this policy. Give logs of it "
            "running on the robot, one episode a file, as `realgap deploy` writes them."
        )
    phase = log.table(["run.phase"])[:, 0] == RUNNING if log.has("run.phase") else True
    rows = np.flatnonzero(phase & np.isfinite(log.channels[commands[0]]))
    if not len(rows):
        raise InputError(f"{log.name} ends before the policy took control. Leave it out.")
    # With no phases, the last command may be held, unlogged, to the end.
    end = np.nextafter(log.time[rows[-1]], np.inf) if log.has("run.phase") else np.inf
    return log.between(log.time[rows[0]], end)
