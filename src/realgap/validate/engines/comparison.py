"""Paired trials in the two engines, and the checks that explain a difference."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any, cast

import numpy as np
from scipy import stats

from realgap.core.policy import Policy
from realgap.core.progress import Progress
from realgap.env.environment import World
from realgap.sim.contacts import colliding
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.validate.controller import Candidate
from realgap.validate.engines import open_loop, wiring
from realgap.validate.engines.conclusion import conclude
from realgap.validate.engines.episodes import Episodes, Step, begin, play
from realgap.validate.engines.gaps import unrepresented
from realgap.validate.engines.simulator import DrakeSimulator

FORMAT_VERSION = 1
BUDGET = 12.5  # CPU s for Drake's trials
FEWEST = 6  # trials; with fewer, not even the loss of all would count as a difference
TOLERANCE = 1e-6  # of an acceleration, or of 1 rad/s² or m/s² if that is more


def compare(
    world: World,
    policy: Candidate,
    trials: int | None,
    seed: int,
    progress: Progress,
    step: Step | None,
) -> dict[str, Any]:
    def reporter(engine: str, start: float, share: float) -> Callable[[float], None]:
        status = f"{count} trials in {engine}"
        return lambda done: progress("second engine", start + share * done, status)

    rig, drive = world.task.rig, step or policy.step
    count = trials or affordable(rig, world.task.seconds)
    first, second = (begin(world, engine, count, seed) for engine in (Simulator, DrakeSimulator))
    missing = unrepresented(first.sim.rig, first.sim.batch.get_model(0))
    mujoco = play(first, policy, drive, first.length, reporter("MuJoCo", 0, 0.1))
    drake = play(second, policy, drive, second.length, reporter("Drake", 0.1, 0.8))
    progress("second engine", 0.9, "open loop")
    expected, found = open_loop.accelerations(world, 8, seed)
    both = {"mujoco": mujoco, "drake": drake}
    lost = int(np.sum(mujoco.success & ~drake.success))
    gained = int(np.sum(drake.success & ~mujoco.success))
    result = {
        "format_version": FORMAT_VERSION,
        "engine": f"Drake {version('drake')}",
        "step": "exported" if step else "policy",
        "criterion": world.task.criterion,
        "trials": count,
        "successes": {name: int(run.success.sum()) for name, run in both.items()},
        "failures": {name: int(run.failed.sum()) for name, run in both.items()},
        "diverged": {name: run.diverged for name, run in both.items()},
        "only": {"mujoco": lost, "drake": gained},
        "p_value": float(stats.binomtest(lost, lost + gained).pvalue) if lost + gained else 1.0,
        "metrics": {name: _paired(mujoco, drake, name) for name in world.task.metrics},
        "acceleration_error": float(np.abs(found - expected).max()),
        "wiring": wiring.model_faults(rig)
        + (wiring.step_faults(policy, drive, mujoco, rig) if isinstance(policy, Policy) else []),
        "open_loop": open_loop.replay(world, policy, mujoco, seed),
        "unrepresented": missing,
    }
    same = np.allclose(found, expected, TOLERANCE, TOLERANCE)
    outcome, conclusion = conclude(result, same, cast(DrakeSimulator, second.sim).complaint)
    progress("second engine", 1.0, outcome)
    return result | {"outcome": outcome, "conclusion": conclusion}


def affordable(rig: Rig, seconds: float) -> int:
    """How many trials fit the budget. It is reckoned, not timed, so that results repeat."""
    shapes = int(colliding(rig.model).any(axis=1).sum())
    grounded = rig.model.njnt > len(rig.dofs) and shapes > 0
    step = 240e-6 + 25e-6 * len(rig.dofs) + 140e-6 * grounded  # CPU s
    step += 700e-6 * rig.handles
    trial = 0.005 * shapes + step * seconds / rig.timestep  # to build it, and to run it
    return int(np.clip(BUDGET / trial, FEWEST, 100))


def _paired(mujoco: Episodes, drake: Episodes, name: str) -> dict[str, float | None]:
    first, second = mujoco.metrics[name], drake.metrics[name]
    spare = len(first) - 1
    margin = float(stats.t.ppf(0.975, spare) * stats.sem(second - first)) if spare else None
    return {"mujoco": float(first.mean()), "drake": float(second.mean()), "margin": margin}
