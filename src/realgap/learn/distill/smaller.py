"""Teach a small network to act as a large one does."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.program import Op, run
from realgap.core.progress import Progress, silent
from realgap.env.environment import Environment, World
from realgap.learn.distill.dagger import ROUNDS, STREAM, dagger, labelled, of_actions
from realgap.learn.supervised import Data

STEPS = 300_000
ROBOTS = 128


@threadpool_limits.wrap(limits=1)
def distill(
    world: World,
    teacher: Sequence[Op],
    hidden: Sequence[int],
    steps: int = STEPS,
    seed: int = 0,
    progress: Progress = silent,
) -> tuple[Op, ...]:
    """A network from "observation" to "action", with these hidden layers."""
    episode = world.task.learning.get("episode", world.task.seconds)
    env = Environment(world, ROBOTS, [seed, STREAM], episode)
    # So that all stages are seen at once.
    env.deadline[:] = env.state.rng.integers(1, env.length + 1, ROBOTS)
    length = max(steps // (ROUNDS * ROBOTS), 1)

    def collect(student: Sequence[Op] | None, done: int) -> Data:
        def label(step: int) -> tuple[np.ndarray, Data]:
            wanted = run(teacher, dict(env.values))["action"]
            action = run(student, dict(env.values))["action"] if student else wanted
            return action, {"observation": env.observation.copy(), "wanted": wanted}

        return labelled(env, length, label)

    begin = of_actions(hidden, seed, world.task.interface.action_limit)
    return dagger(collect, begin, steps, seed, "distill", progress)
