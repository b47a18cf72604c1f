"""Simulated robots in their model's own surroundings, behind the `Plant` protocol."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from realgap.core.errors import InputError
from realgap.core.program import Op
from realgap.core.robot import Robot
from realgap.sim import contacts
from realgap.sim.ground import add_plain_floor
from realgap.sim.population import Population
from realgap.sim.rig import LONGEST_STEP, Rig
from realgap.sim.scene import Scene
from realgap.sim.simulator import Simulator


def plain_rig(robot: Robot, longest: float | None = None) -> Rig:
    """With all of the file's contacts, and a time step of at most `longest` s."""
    ground = add_plain_floor if robot.floating else contacts.full
    steps = math.ceil(robot.period / (longest or LONGEST_STEP) - 1e-9)
    return Scene(robot, robot.period / steps, ground=ground).rig


class SimulatedPlant:
    """Robots that are drawn once from a population, or are all its mean if `nominal`.

    `parameters` has each one's values, by name.
    """

    def __init__(
        self,
        rig: Rig,
        population: Population,
        count: int,
        seed: int,
        nominal: bool = False,
        residual: Sequence[Op] = (),
    ) -> None:
        rng, self.period = np.random.default_rng(seed), rig.robot.period
        rows = (
            np.tile(population.stated.mean, (count, 1))
            if nominal
            else population.sample(rng, count)
        )
        # A task's population also has values for the things that it adds.
        own = [k for k, name in enumerate(population.names) if name in rig.catalog.places]
        self.parameters = {population.names[k]: rows[:, k] for k in own}
        self._sim = Simulator(rig, list(self.parameters), count, rig.channels, rng, residual)
        self._sim.set_parameters(rows[:, own])
        self._range = np.array([a.accepts for a in rig.robot.driven]).reshape(-1, 2).T
        self.channels, self.commands = self._sim.channels, self._sim.commands
        self.reset()

    def reset(self) -> None:
        """The same robots, at home and at rest."""
        self._sim.reset()

    def read(self) -> np.ndarray:
        """(robots, channels). A robot whose simulation blew up reads NaN until the next reset."""
        return np.where(self._sim.diverged()[:, None], np.nan, self._sim.read())

    def apply(self, command: ArrayLike) -> None:
        """Hold (robots, commands), or one row for all, for `period`. The model's ranges clip it."""
        shape = (self._sim.count, len(self.commands))
        try:
            values = np.asarray(command, float)
        except (TypeError, ValueError):
            raise InputError(f"plant.apply needs an array of numbers, of shape {shape}.") from None
        if values.shape not in (shape, shape[1:], (1, shape[1])):
            raise InputError(
                f"plant.apply got the shape {values.shape}, and needs {shape}: a row for each "
                f"robot, with the columns {', '.join(self.commands) or 'none'}."
            )
        if len(wrong := np.nonzero(~np.isfinite(values))[-1]):
            raise InputError(f"plant.apply: {self.commands[wrong[0]]} is not a finite number.")
        self._sim.apply(np.clip(values, *self._range))

    def close(self) -> None:
        """Nothing needs letting go."""
