"""One simulated robot, as a driver would offer it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.program import Op
from realgap.env import State, Task
from realgap.runtime.info import DriverInfo
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator


class EmulatedRobot:
    """A `Plant` that starts each episode as a `task`'s tests do, or else at home.

    `seed` draws it from the `population`, and None takes the likeliest. `changes` then sets
    parameters, by pattern. With `stand`, a flyer is held in place. With `fine`, its period is one
    time step.
    """

    lockstep = True

    def __init__(
        self,
        rig: Rig,
        population: Population,
        residual: Sequence[Op] = (),
        task: Task | None = None,
        seed: int | None = 0,
        changes: Mapping[str, float] = {},
        stand: bool = False,
        fine: bool = False,
    ) -> None:
        if fine:
            rig = copy.copy(rig)
            rig.robot = replace(rig.robot, period=rig.timestep)
        rng, self.task, self.stand = np.random.default_rng(seed or 0), task, stand
        row = population.stated.mean if seed is None else population.sample(rng, 1)[0]
        values = _changed(rig, dict(zip(population.names, row, strict=True)), changes)
        own = [c for c in rig.channels if not c.startswith(("base.", "odometry."))]
        read = self.task.interface.readings if self.task else rig.channels
        channels = [*(c for c in own if c not in read), *read]  # A lidar's must come last.
        self.sim = Simulator(rig, list(values), 1, channels, rng, residual)
        self.sim.batch.bind("site_xpos")
        self.sim.set_parameters(np.array([list(values.values())]))
        self.channels, self.commands = self.sim.channels, self.sim.commands
        self.period, self.goal = rig.robot.period, np.zeros(0)
        gains = {
            actuator.name: actuator.kp * values.get(f"motor/{actuator.name}/gain", 1)
            for actuator in rig.robot.driven
            if actuator.mode == "position"
        }
        self.info = DriverInfo(kp=gains)
        self.image = self.sim.image if rig.camera else None
        self.reset()
        if self.image:
            self.image()  # The first picture takes seconds, which no run could wait.

    def reset(self) -> None:
        self.switch_off([])
        sim = self.sim
        if self.task:
            goal, action = (
                np.zeros((1, len(self.task.interface.goals))),
                np.zeros((1, len(self.commands))),
            )
            state = State(sim, sim.rng, False, np.zeros(1, int), np.zeros(1), goal, action, action)
            self.task.start(state, sim.everyone)
            self.goal = state.goal[0]  # Obstacles, if any, lie on the way to it.
        else:
            sim.reset()

    def apply(self, command: np.ndarray) -> None:
        self.sim.apply(command)
        if self.stand and self.sim.rig.robot.floating:
            self.sim.reset()

    def read(self) -> np.ndarray:
        return np.where(self.sim.diverged()[:, None], np.nan, self.sim.read())

    def close(self) -> None:
        """Nothing needs letting go."""

    def switch_off(self, names: list[str]) -> None:
        """Only these motors are off, besides the passive ones."""
        actuators = self.sim.rig.robot.actuators
        self.sim.drive.enabled[:] = [not a.passive and a.name not in names for a in actuators]
        self.sim.drive.tune()


def _changed(rig: Rig, values: dict[str, float], changes: Mapping[str, float]) -> dict[str, float]:
    for pattern, value in changes.items():
        names = [name for name in rig.catalog.places if fnmatchcase(name, pattern)]
        if not names:
            raise unknown("parameter", pattern, rig.catalog.places, "--set")
        bounds = rig.catalog.parameters(names)
        if not (bounds.low <= value).all() or not (value <= bounds.high).all():
            low, high = bounds.low.max(), bounds.high.min()
            raise InputError(f"--set: {pattern} cannot be {value:g}. Give {low:g} to {high:g}.")
        values |= dict.fromkeys(names, value)
    return values
