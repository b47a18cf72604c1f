"""The project's simulated robots, for anyone to drive."""

import math
import numbers
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from realgap.core.errors import InputError
from realgap.core.parameters import NOTHING
from realgap.project.cable import cable_parameters
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.project.world import validation_world

if TYPE_CHECKING:
    from realgap.sim.plant import SimulatedPlant

MOST = 100_000  # robots
RATES = 0.1, 100_000.0  # Hz


def plant(
    project: Folder,
    count: int = 1,
    seed: int = 0,
    rate: float | None = None,
    nominal: bool = False,
) -> "SimulatedPlant":
    """`count` robots as `validate` draws them, or with `nominal` the best fit or the model alone.

    They stand in the model file's own surroundings, and on a floor if they float and it has none.
    A command is held for 1 / `rate` seconds, by default for the project's control period.
    """
    from realgap.env.mdp.randomization import ASSUMED, IMU, VARIED
    from realgap.sim.plant import SimulatedPlant, plain_rig
    from realgap.sim.population import Population

    _require("count", count, numbers.Integral, 1, MOST)
    _require("seed", seed, numbers.Integral, 0, math.inf)
    robot, settings, fit = project.reload().robot, project.settings, stored_fit(project)
    if rate is not None:
        _require("rate", rate, numbers.Real, *RATES)
        robot = replace(robot, period=1 / float(rate))
    if changed := project.stale("fit"):
        project.say(f"The fit is stale: {', '.join(changed)} changed. Identify again.")
    rig = plain_rig(robot, fit.timestep if fit else settings.simulator.timestep)
    cable = cable_parameters(project, rig.catalog)
    if nominal:
        population = Population(rig.catalog, fit.parameters + cable if fit else NOTHING)
    elif settings.task.name:
        population = validation_world(project).population
    else:
        fitted, measured = (fit.likely + cable, fit.repeatable) if fit else (NOTHING, ())
        population = Population(rig.catalog, fitted, ASSUMED | IMU, VARIED, settings.vary, measured)
    return SimulatedPlant(
        rig, population, int(count), int(seed), nominal, fit.residual if fit else ()
    )


def _require(name: str, value: Any, kind: type, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:  # type: ignore[operator]
        what = "a whole number" if kind is numbers.Integral else "a number of Hz"
        span = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        raise InputError(f"plant: `{name}` cannot be {value!r}. Give {what} {span}.")
