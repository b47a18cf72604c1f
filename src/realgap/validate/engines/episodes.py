"""Test episodes under a whole control step, in either engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from realgap.core.policy import Policy
from realgap.core.program import op, run
from realgap.env.environment import Environment, World
from realgap.env.rollout import Tally, rollout
from realgap.sim.simulator import Simulator
from realgap.validate.controller import Candidate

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
    policy: Candidate,
    step: Step,
    steps: int,
    report: Callable[[float], None] = lambda done: None,
) -> Episodes:
    """`step` drives. The policy's network only tells the task which action that amounts to."""
    values: list[tuple[np.ndarray, ...]] = []

    def drive(now: dict[str, np.ndarray]) -> np.ndarray:
        report(len(values) / steps)
        given = [now[name] for name in env.task.interface.inputs]
        now["step/command"], now["step/next_memory"] = step(*given)
        values.append((*given, now["step/command"], env.sim.qpos.copy()))
        if not isinstance(policy, Policy):  # A controller's action is its command.
            return now["step/command"]
        return run(policy.network, now)["action"]

    tally = Tally(env)
    tally.running = getattr(env.sim, "running", tally.running)  # Drake skips those that ended.
    for outcome in rollout(env, drive, steps):
        tally.add(outcome)
        if not tally.running.any():
            break
    *inputs, commands, qpos = map(np.array, zip(*values, strict=True))
    failed = ~tally.running
    return Episodes(
        tally.success, failed, env.diverged, tally.metrics, tuple(inputs), commands, qpos
    )
