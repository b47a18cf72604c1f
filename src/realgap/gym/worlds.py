"""What an environment simulates: a task on its example robot, or a project."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from os import PathLike
from typing import Any

from realgap.core.errors import InputError
from realgap.core.interface import Interface, Wiring
from realgap.core.program import op
from realgap.demo import example
from realgap.env import Task
from realgap.env.environment import World
from realgap.importers import open_model
from realgap.project.folder import Folder
from realgap.project.settings import checked
from realgap.project.world import world
from realgap.sim.population import Population
from realgap.tasks.catalog import make_task, robot_defaults

Source = str | PathLike | Folder | World


def make_world(
    task: str | None, project: Source | None, vary: Mapping[str, Any], raw: bool, camera: str | None
) -> World:
    if bool(task) == bool(project):
        raise InputError(
            'Name a task or a project, as in gymnasium.make("realgap/Project-v0", project=FOLDER).'
        )
    if project and camera:
        raise InputError("A project's camera is set by `camera` under [task] in its realgap.toml.")
    world = _example(task, camera) if not project else _of(project)
    if world.task.sight:
        world = world.through(_unaided(world.task.sight.interface))
    # A population keeps a pool of draws, which two environments must not share.
    robots = copy.copy(world.population)
    if vary:  # After adapting, so that observations mean the same on the changed robots.
        lines = {**robots.chosen, **checked({"vary": vary}, "`vary`").vary}
        own = world.task
        robots = Population(own.rig.catalog, robots.fitted, own.assumed, own.varied, lines)
    world = replace(world, population=robots)
    return world.through(_bare(world.task)) if raw else world


def _of(project: Source) -> World:
    if isinstance(project, World):
        return project
    folder = project.reload() if isinstance(project, Folder) else Folder(str(project))
    if changed := folder.stale("fit"):
        folder.say(f"The fit is stale: {', '.join(changed)} changed. Run `realgap identify` again.")
    return world(folder).adapted()


@cache
def _example(name: str, camera: str | None) -> World:
    name, file, options = example(name)
    robot = open_model(file, **robot_defaults(name) | options)
    task = make_task(robot, checked({"task": {"name": name, "camera": camera}}, "`camera`").task)
    if camera and not task.sight:
        raise InputError(f"The task {name} has no camera. Leave out `camera`.")
    return World.assumed(task).adapted()


def _unaided(interface: Interface) -> Interface:
    """Nothing finds the object in the picture: wherever its place would be, the lens's is."""
    nothing = (
        op("select", ["memory"], "unseen", columns=[0] * 3),
        op("affine", ["unseen"], "seen", scale=0, offset=0),
    )
    return replace(interface, observe=(*nothing, *interface.observe))


def _bare(task: Task) -> Interface:
    """Readings and goals as they come, and an action that spans each command's limits."""
    usual, (low, high) = task.interface, task.rig.robot.limits
    wires = Wiring(usual.readings, usual.goals, usual.commands, usual.period, usual.image)
    command = wires.scale("applied", (high - low) / 2, (high + low) / 2)
    return wires.finish([wires.read(usual.readings), "goal"], command, low, high)
