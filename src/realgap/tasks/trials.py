"""Run a controller through one test episode on each of many robots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.program import Op, run
from realgap.tasks.environment import Environment, World

FILMED = 4  # episodes whose poses are kept


@dataclass(frozen=True, eq=False)
class Trials:
    """Arrays with one row an episode."""

    success: np.ndarray
    failed: np.ndarray
    reward: np.ndarray  # a step, on average
    metrics: dict[str, np.ndarray]  # the task's, averaged over the steps until the episode ended
    parameters: np.ndarray
    diverged: int
    film: np.ndarray  # (steps, episodes, bodies, 3): where the first few robots' links were


def run_trials(world: World, network: Sequence[Op], count: int, seed: Sequence[int]) -> Trials:
    env = Environment(world, count, seed)
    running, success = np.ones(count, bool), np.zeros(count, bool)
    steps, reward = np.zeros(count), np.zeros(count)
    metrics = {name: np.zeros(count) for name in world.task.metrics}
    film = []
    for _ in range(env.length):
        film.append(env.sim.qpos[:FILMED].copy())
        outcome = env.step(run(network, env.values)["action"])
        steps += running
        reward += outcome.reward * running
        for name, metric in world.task.metrics.items():
            metrics[name] += metric(env.state) * running
        success |= outcome.success & running
        running &= ~outcome.failed
    metrics = {name: total / steps for name, total in metrics.items()}
    return Trials(
        success,
        ~running,
        reward / env.length,
        metrics,
        env.parameters,
        env.diverged,
        np.array(film),
    )
