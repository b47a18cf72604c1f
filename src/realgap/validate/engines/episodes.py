"""Test episodes under a whole control step, in either engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from realgap.core.policy import Policy
from realgap.core.program import op, run
from realgap.sim.simulator import Simulator
from realgap.tasks.environment import Environment, World

# As `Policy.step`: from readings, goal, memory and any image to commands and the next memory.
Step = Callable[..., tuple[np.ndarray, np.ndarray]]
STREAM = 5  # of random numbers, which neither training nor the gate uses


@dataclass(frozen=True, eq=False)
class Episodes:
    """Arrays with one row an episode, or with steps and then episodes."""

    success: np.ndarray
    failed: np.ndarray
    diverged: int
    metrics: dict[str, np.ndarray]  # averaged over the steps until the episode ended
    given: tuple[np.ndarray, ...]  # to the step
    commands: np.ndarray
    qpos: np.ndarray  # before each step


def begin(world: World, simulator: type[Simulator], count: int, seed: int) -> Environment:
    """One seed gives each engine the same robots, starts, goals, pushes and noise."""
    interface = world.task.interface
    handed = [op("concat", [f"step/{name}"], name) for name in ("command", "next_memory")]
    interface = replace(interface, act=(*interface.act, *handed))
    env = Environment(world.through(interface), count, seed, simulator=simulator)
    env.state.rng, env.sim.rng = np.random.default_rng([seed, STREAM]).spawn(2)
    env.restart(env.sim.everyone)
    return env


def play(
    env: Environment,
    policy: Policy,
    step: Step,
    steps: int,
    report: Callable[[float], None] = lambda done: None,
) -> Episodes:
    """`step` drives. The policy's network only tells the task which action that amounts to."""
    task, count = env.task, env.count
    values: list[tuple[np.ndarray, ...]] = []
    running = getattr(env.sim, "running", np.ones(count, bool))
    success, lasted = np.zeros(count, bool), np.zeros(count)
    metrics = {name: np.zeros(count) for name in task.metrics}
    while len(values) < steps and running.any():
        report(len(values) / steps)
        given = [env.values[name] for name in task.interface.inputs]
        env.values["step/command"], env.values["step/next_memory"] = step(*given)
        values.append((*given, env.values["step/command"], env.sim.qpos.copy()))
        outcome = env.step(run(policy.network, env.values)["action"])
        lasted += running
        for name, metric in task.metrics.items():
            metrics[name] += np.where(running, metric(env.state), 0)
        success |= outcome.success & running
        running &= ~outcome.failed
    *inputs, commands, qpos = map(np.array, zip(*values, strict=True))
    averages = {name: total / lasted for name, total in metrics.items()}
    return Episodes(success, ~running, env.diverged, averages, tuple(inputs), commands, qpos)
