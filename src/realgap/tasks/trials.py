"""Run a controller through one test episode on each of many robots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.program import Op, run
from realgap.sim.simulator import Simulator
from realgap.tasks.environment import Environment, World

FILMED = 4  # episodes whose poses are kept
RECORDED_IMAGES = 3  # the most steps in the test vectors of a policy with a camera
# Called after each step, with which episodes had not ended before it. It must change nothing.
Watch = Callable[[Environment, np.ndarray], object]


@dataclass(frozen=True, eq=False)
class Trials:
    """Arrays with one row an episode."""

    success: np.ndarray
    failed: np.ndarray
    reward: np.ndarray  # a step, on average
    metrics: dict[str, np.ndarray]  # the task's, averaged over the steps until the episode ended
    parameters: np.ndarray
    diverged: int
    film: np.ndarray  # (steps, episodes, positions): the first few robots' `qpos`
    terms: dict[str, np.ndarray]  # they sum to `reward`
    good: np.ndarray  # the share of all steps at which the task's `good` held


def run_trials(
    world: World,
    network: Sequence[Op],
    count: int,
    seed: Sequence[int],
    robots: np.ndarray | None = None,
    watch: Watch | None = None,
    simulator: type[Simulator] | None = None,
) -> Trials:
    """Given `robots`, one row of parameters an episode, the trials can be paired.

    Two runs with one seed then meet the same starts, goals and pushes, whatever the policy reads.
    """
    env = Environment(world, count, seed, simulator=simulator)
    if robots is not None:
        env.state.rng, env.sim.rng = np.random.default_rng(seed).spawn(2)
        env.restart(env.sim.everyone, robots)
    running, success = np.ones(count, bool), np.zeros(count, bool)
    steps, reward, good = np.zeros((3, count))
    metrics = {name: np.zeros(count) for name in world.task.metrics}
    terms: dict[str, np.ndarray] = {}
    film = []
    for _ in range(env.length):
        film.append(env.sim.qpos[:FILMED].copy())
        outcome = env.step(run(network, env.values)["action"])
        steps += running
        reward += outcome.reward * running
        good += running & (env.state.good_for > 0)
        for name, term in outcome.terms.items():
            terms[name] = terms.get(name, 0) + term * running / env.length
        for name, metric in world.task.metrics.items():
            metrics[name] += metric(env.state) * running
        if watch:
            watch(env, running)
        success |= outcome.success & running
        running &= ~outcome.failed
    return Trials(
        success,
        ~running,
        reward / env.length,
        {name: total / steps for name, total in metrics.items()},
        env.parameters,
        env.diverged,
        np.array(film),
        terms,
        good / env.length,
    )


def record_vectors(
    world: World, decide: Callable[[dict[str, np.ndarray]], np.ndarray], steps: int
) -> dict[str, np.ndarray]:
    """An episode's start, as a policy's `test_vectors`. `decide` takes values to the action."""
    env, interface, rows = Environment(world, 1, 0), world.task.interface, []
    for _ in range(min(steps, RECORDED_IMAGES) if interface.image else steps):
        given = {name: env.values[name] for name in interface.inputs}
        if interface.image:  # as it will be stored
            given["image"] = given["image"].astype(np.float16).astype(np.float32)
            env.values = interface.look(**given)
        env.step(decide(env.values))
        rows.append(given | {"command": env.command})
    return {name: np.vstack([row[name] for row in rows]) for name in rows[0]}
