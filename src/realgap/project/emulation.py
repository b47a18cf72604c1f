"""A project's robot, simulated in place of hardware."""

from collections.abc import Mapping

from realgap.core.parameters import NOTHING
from realgap.core.robot import Robot
from realgap.emulator.robot import EmulatedRobot
from realgap.env.mdp.randomization import ASSUMED
from realgap.importers import load_robot
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.project.world import world
from realgap.sim.population import Population
from realgap.sim.rig import Rig


def on_a_stand(project: Folder) -> Robot:
    """With its base held in the air. A flyer has no joints to move there, and stays as it is."""
    options = project.settings.robot
    if not project.robot.floating or not project.robot.joints:
        return project.robot
    return load_robot(project.path / options.model, options.model_copy(update={"base": "fixed"}))[0]


def emulated_robot(
    project: Folder,
    seed: int | None = 0,
    changes: Mapping[str, float] = {},
    stand: bool = False,
    fine: bool = False,
) -> EmulatedRobot:
    """It starts each episode as the task's tests do, or with `stand` at home."""
    fit, task = stored_fit(project), None
    if project.settings.task.name and not stand:
        arena = world(project)
        task, rig, population = arena.task, arena.task.rig, arena.population
    else:
        robot = on_a_stand(project) if stand else project.robot
        rig = Rig(robot, project.settings.simulator.timestep)
        population = Population(rig.catalog, fit.plausible if fit else NOTHING, ASSUMED)
    residual = fit.residual if fit else ()
    return EmulatedRobot(rig, population, residual, task, seed, changes, stand, fine)
