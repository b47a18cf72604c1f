"""A short run on the nominal robot, which shows whether a policy was wired as it was trained."""

from dataclasses import dataclass, replace

import numpy as np

from realgap.core.policy import Policy
from realgap.env.environment import Environment, World
from realgap.env.rollout import Tally, rollout
from realgap.sim.population import Population

ROBOTS, SECONDS = 6, 3.0
GENTLE = 0.6  # of the goals' ranges, since a sound policy may fall at their ends
STREAM = 30  # of random numbers, which neither training nor validation uses


@dataclass(frozen=True)
class Trial:
    falls: int  # of ROBOTS
    metric: str  # the task's first, such as the velocity error
    error: float  # its mean, until a fall

    @property
    def falls_at_once(self) -> bool:
        return 2 * self.falls >= ROBOTS

    def __str__(self) -> str:
        measured = f" ({self.metric}: {self.error:.2f})" * bool(self.metric and not self.falls)
        return f"{self.falls} of {ROBOTS} episodes of {SECONDS:g} s fell or failed{measured}"


def trial(world: World, policy: Policy, enough: int = ROBOTS) -> Trial:
    """With no noise or pushes, on the best fit or else the model. It ends at `enough` falls."""
    task = replace(world.task, interface=policy.interface, seconds=SECONDS, terms={})
    if task.feet:
        task = replace(task, update=lambda state: None, good=lambda state: state.step > 0)
    robots = Population(task.rig.catalog, world.population.fitted)
    env = Environment(World(task, robots, world.residual), ROBOTS, [STREAM])
    env.state.difficulty = GENTLE
    env.restart(env.sim.everyone, np.tile(robots.stated.mean, (ROBOTS, 1)))
    tally = Tally(env)
    for outcome in rollout(env, policy.network):
        tally.add(outcome)
        if np.sum(~tally.running) >= enough:
            break
    metric, values = next(iter(tally.metrics.items()), ("", -tally.good))
    return Trial(int(np.sum(~tally.running)), metric, float(values.mean()))
