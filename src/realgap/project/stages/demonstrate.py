"""The stage that writes simulated demonstrations, for LeRobot to train on."""

import re
import tempfile
from os import PathLike
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.lerobot import ACTION, STATE
from realgap.project.folder import Folder
from realgap.project.policy import usable_policy
from realgap.project.world import world


def demonstrate(
    project: Folder, out: str | PathLike, episodes: int = 50, camera: str = "wrist", seed: int = 0
) -> Path:
    """Run the policy on simulated robots, and write the successes as a LeRobot data set."""
    from realgap.learn.imitate.joint_space import joint_space
    from realgap.learn.imitate.simulated import simulated
    from realgap.logs.lerobot_writer import write_data_set
    from realgap.project.lerobot import units_of

    folder, settings = Path(out), project.reload().settings
    if episodes < 1 or seed < 0 or not re.fullmatch(r"[\w-]+", camera):
        raise InputError("Give 1 episode or more, a seed of 0 or more, and one word as --camera.")
    if folder.exists():
        raise InputError(f"{folder} exists, and stays as it is. Give --out another name.")
    if not float(rate := settings.robot.rate).is_integer():
        raise InputError(
            f"LeRobot needs a whole number of Hz, and `rate` under [robot] is {rate:g}."
        )
    if settings.task.camera not in (None, "colour"):
        raise InputError('Only colour pictures are written. Set camera = "colour" under [task].')
    units, policy, simulation = units_of(project), usable_policy(project), world(project)
    shape = lens.shape if (lens := simulation.task.rig.camera) else None
    interface, taken = joint_space(project.robot, (), shape), []
    columns = [interface.readings.index(f"{joint}.position") for joint in units.joints]
    for demo in simulated(simulation, policy, interface, episodes, seed, project.progress):
        commands = np.clip(demo.commands, *project.robot.limits)
        taken.append(
            {ACTION: units.theirs(commands), STATE: units.theirs(demo.readings[:, columns])}
        )
        if shape and demo.pictures is not None:
            taken[-1][f"observation.images.{camera}"] = demo.pictures.reshape(-1, *shape)
    if not taken:
        raise InputError(f"The policy failed all {episodes} episodes, so nothing was written.")
    instruction = settings.validation.lerobot_task or settings.task.name or ""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
        write_data_set(Path(draft, "set"), taken, units, int(rate), instruction)
        Path(draft, "set").rename(folder)
    project.say(
        f"Wrote {folder}: the {len(taken)} of {episodes} simulated episodes that succeeded, at "
        f"{rate:g} Hz. `lerobot_units` under [validate] is {settings.validation.lerobot_units}."
    )
    return folder
