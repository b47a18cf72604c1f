"""A batch of steps from the training robots, with the task's code run by NumPy."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from realgap.env.environment import World
from realgap.learn import ppo
from realgap.learn.curves import Record
from realgap.learn.environment import TrainingEnvironment
from realgap.learn.settings import TrainSettings

TRAINING, TESTING = 0, 1  # streams of random numbers; validation uses others
Tally = dict[str, list]
Steps = tuple[ppo.Batch, np.ndarray | None, Tally]  # with any adversary's actions


class Rollouts:
    """`envs` holds a group of robots each, and `pool` has a thread for each."""

    compiled = False  # whether the update from them is
    on_device = False  # whether the steps stay on Warp's
    cold = False  # whether the next batch must first be compiled

    def __init__(self, world: World, settings: TrainSettings, pool: Executor) -> None:
        self.world, self.settings, self.pool = world, settings, pool
        self.envs: list[TrainingEnvironment] = []

    def begin(self, record: Record, hard: np.ndarray) -> None:
        """Each round starts its episodes afresh, so a resumed run repeats an unbroken one."""
        self.envs, settings = [], self.settings
        for group in range(settings.groups):
            seed = [settings.seed, TRAINING, record.steps, group]
            self.envs.append(env := TrainingEnvironment(self.world, settings, seed, hard))
            env.set_ranges(record)
            if settings.automatic or settings.curriculum:
                env.restart(env.sim.everyone)
            env.stagger()
        self.rng = self.envs[0].state.rng

    def collect(
        self, learner: ppo.Learner, adversary: ppo.Learner | None, difficulty: float
    ) -> Steps:
        def steps(env: TrainingEnvironment) -> Steps:
            tally: Tally = defaultdict(list)
            env.state.difficulty = difficulty
            if adversary:
                env.oppose(adversary)
            batch = ppo.collect(env, learner, self.settings, tally)
            return batch, np.array(env.moves) if adversary else None, tally

        # MuJoCo lets go of Python's lock, so one group's rewards overlap with another's physics.
        return joined(list((self.pool.map if len(self.envs) > 1 else map)(steps, self.envs)))


def joined(groups: Sequence[Steps]) -> Steps:
    if len(groups) == 1:
        return groups[0]
    batches, moves, tallies = zip(*groups, strict=True)
    tally = {name: [x for own in tallies for x in own[name]] for name in tallies[0]}
    return ppo.joined(batches), None if moves[0] is None else np.hstack(moves), tally
