"""The demonstrations that a project is given, and the interface that they are cloned through."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.learn.imitate.actions import ASIDE
from realgap.learn.imitate.demonstrations import (
    Demonstration,
    at_home,
    demonstrations,
    servo_arm,
    spans,
    with_pictures,
)
from realgap.learn.imitate.joint_space import joint_space
from realgap.logs.pictures import VideoReader, find_video
from realgap.logs.runs import log_files
from realgap.project.folder import Folder
from realgap.project.hardware import setup_of
from realgap.project.recordings import load_logs
from realgap.project.world import world
from realgap.runtime.camera import KINDS, fitted

CHANNELS = {"depth": 1, "colour": 3, "both": 4}


class DemonstrationLogs:
    """The logs in `paths`, and the simulated ones in `others`. Pictures wait for `read`.

    A task's own interface serves, unless there is none or it cannot be given pictures.
    """

    def __init__(
        self,
        project: Folder,
        paths: Sequence[Path],
        others: Sequence[Path],
        reinforce: bool,
        video: str | None,
    ) -> None:
        task, self.project = project.settings.task, project
        self.world = world(project).adapted() if task.name else None
        kind = None if reinforce else task.camera  # Reinforcement learns from the pose estimator.
        self.image = (task.camera_size, task.camera_size, CHANNELS[kind]) if kind else None
        if video and not self.image:
            raise InputError("--video needs `camera` under [task], and no --reinforce.")
        if self.image and self.world and not self.world.task.rig.camera:
            raise InputError(
                f"The task {task.name} has no camera. Under [task] in realgap.toml, remove "
                "`camera` or `name`."
            )
        self.files, other_files = log_files(paths), log_files(others)
        if both := {f.resolve() for f in self.files} & {f.resolve() for f in other_files}:
            raise InputError(f"{min(both)} is given both as a LOG and as simulated. Choose one.")
        given = load_logs(project, paths)
        self.count, self.logs = len(given), given + (load_logs(project, others) if others else [])
        self.films = [find_video(log, video) for log in self.logs if self.image]
        self.files += dict.fromkeys([*other_files, *(film.path for film in self.films)])
        own = self.world and self.world.task
        self.grasps = bool(self.image and own and own.sight and own.grip)  # what it sees
        if project.settings.train.encoder and not (self.grasps or reinforce):
            raise InputError("`encoder` under [train] needs a task that grasps what it sees.")
        self.through_task = bool(own and (self.grasps or not self.image))
        if own and self.through_task:
            self.interface = own.sight.interface if own.sight and self.grasps else own.interface
        else:
            self.interface = joint_space(project.robot, self._goals(), self.image)

    def read(self, goal: Sequence[float] | None) -> None:
        """Make the demonstrations `given` and `others`, which have the columns of `interface`."""
        project, robot, interface = self.project, self.project.robot, self.interface
        logs, absent = zip(*(at_home(log, robot) for log in self.logs), strict=True)
        if self.world:  # A task needs every joint that it reads.
            logs = tuple(self.logs)
        elif names := dict.fromkeys(name for own in absent for name in own):
            project.say(f"Where a log lacks them, these are held at home: {', '.join(names)}.")
        demos = demonstrations(logs, robot, interface, goal, project.say)
        if not self.world and servo_arm(robot):
            _check_start(project, demos[: self.count])
        if self.image:
            projector = VideoReader(partial(fitted, setup=setup_of(project), shape=self.image))
            for k, (log, film) in enumerate(zip(self.logs, self.films, strict=True)):
                project.progress("pictures", k / len(demos), log.name)
                times, pictures = projector.read(film, log)
                if pictures.shape[1:] != self.image:
                    raise InputError(
                        f"{film.path} holds {_words(pictures.shape[1:])}, and the policy sees "
                        f"{_words(self.image)}. Change `camera` or `camera_size` under [task]."
                    )
                demos[k] = with_pictures(demos[k], times, pictures)
            project.progress("pictures", 1.0, f"{len(demos)} logs")
        self.given, self.others = demos[: self.count], demos[self.count :]

    def suited(self, others: Sequence[Demonstration]) -> Interface:
        """The same readings and commands, with strides that suit all the demonstrations."""
        if self.through_task:
            return self.interface
        demos = [*self.given, *others]
        return joint_space(self.project.robot, self.interface.goals, self.image, demos)

    def _goals(self) -> Sequence[str]:
        """The task's, or with none, whichever the logs hold."""
        if self.world:
            return self.world.task.interface.goals
        columns = dict.fromkeys(c for log in self.logs for c in log.channels if log.has(c))
        return [column.removeprefix("goal.") for column in columns if column.startswith("goal.")]


def _check_start(project: Folder, demos: Sequence[Demonstration]) -> None:
    """`deploy` begins at home, which means nothing to a clone that never saw it."""
    starts, robot = np.array([each.readings[0] for each in demos]), project.robot
    lines = [
        f"    {json.dumps(joint.name, ensure_ascii=False)} = {np.median(own):.3f}"
        for joint, own, span in zip(robot.joints, starts.T, spans(robot), strict=False)
        if abs(own - joint.home).min() > ASIDE * span
    ]
    if lines:
        project.say(
            "`realgap deploy` starts at home, and no demonstration does. Put this under "
            "[robot.home] in realgap.toml, and run imitate again:\n" + "\n".join(lines)
        )


def _words(shape: Sequence[int]) -> str:
    return f"{KINDS.get(shape[2], f'{shape[2]} channels')} at {shape[1]} by {shape[0]}"
