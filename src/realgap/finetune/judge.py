"""An episode's reward and success, from the robot's readings alone."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.env.environment import Environment, World
from realgap.env.replay import lacking_channels, repeated, replay, states
from realgap.runtime.loop import RUN, Episode

OFFLINE = "`--route refit --seconds 0` with logs needs no judging."


@dataclass(frozen=True)
class Judgement:
    reward: float  # a step, on average. Steps that a fault or a failure cut off earn nothing.
    success: bool

    @property
    def score(self) -> float:
        return self.reward + self.success


class Judge:
    """Refuses a task that no readings can judge."""

    def __init__(self, world: World) -> None:
        self.world, task = world, world.task
        model = task.rig.model
        own = model.body_rootid[model.jnt_bodyid[task.rig.joint_ids]]
        own = own if len(own) else model.body_rootid[model.jnt_bodyid[:1]]
        loose = ~np.isin(model.body_rootid[model.jnt_bodyid], own)
        loose |= task.rig.soft[model.jnt_bodyid] & bool(task.rig.markers)  # a tracked cable
        if Environment(world, 1, 0).sim.obstacles.size or loose.any():
            raise InputError(
                "This task's success depends on touching obstacles or objects, which no reading "
                f"shows. So its episodes on the robot cannot be judged. {OFFLINE}"
            )

    def require(self, channels: Sequence[str]) -> None:
        """Refuse a robot whose readings are too few."""
        if lacking := lacking_channels(self.world.task.rig, channels):
            raise InputError(
                f"To judge an episode, the driver must also read {', '.join(lacking)}. "
                f"Motion capture can give a base's position. {OFFLINE}"
            )

    def goal(self, seed: Sequence[int]) -> np.ndarray:
        """One of the task's own."""
        return Environment(self.world, 1, seed).state.goal[0]

    def __call__(self, policy: Policy, episode: Episode) -> Judgement:
        log, world = episode.log, self.world
        rows = np.flatnonzero(log.channels["run.phase"] == RUN)[: len(episode.readings)]
        if len(rows) < 2:
            return Judgement(0.0, False)
        # A step is judged by the row after it. The last step's is the first of the safe stop.
        rows = np.append(rows, min(rows[-1] + 1, len(log.time) - 1))
        qpos, qvel = (part[rows, None] for part in states(world, world.task.rig, log, log.time))
        readings, goals = (np.asarray(part)[:, None] for part in (episode.readings, episode.goals))
        actions, _ = repeated(policy, readings, goals, itertools.repeat(None))
        tally = replay(world, qpos, qvel, goals, actions)
        return Judgement(float(tally.reward[0]), bool(tally.success[0]) and not episode.fault)
