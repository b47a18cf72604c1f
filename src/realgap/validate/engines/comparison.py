"""Paired trials in the two engines, and what to conclude from them."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy import stats

from realgap.core.policy import Policy
from realgap.core.progress import Progress
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.tasks.environment import World
from realgap.validate.engines import open_loop, wiring
from realgap.validate.engines.episodes import Episodes, Step, begin, play
from realgap.validate.engines.gaps import LEFT_OUT, unrepresented
from realgap.validate.engines.pairs import colliding
from realgap.validate.engines.simulator import DrakeSimulator

FORMAT_VERSION = 1
BUDGET = 11.0  # CPU s for Drake's trials
TOLERANCE = 1e-6  # of an acceleration, or of 1 rad/s² or m/s² if that is more
CHANCE = 0.05  # the p-value below which a difference counts


def compare(
    world: World,
    policy: Policy,
    trials: int | None,
    seed: int,
    progress: Progress,
    step: Step | None,
) -> dict[str, Any]:
    def reporter(engine: str, start: float, share: float) -> Callable[[float], None]:
        return lambda done: progress(
            "second engine", start + share * done, f"{count} trials in {engine}"
        )

    rig, drive = world.task.rig, step or policy.step
    count = trials or affordable(rig, world.task.seconds)
    first, second = (begin(world, engine, count, seed) for engine in (Simulator, DrakeSimulator))
    missing = unrepresented(first.sim.rig, first.sim.batch.get_model(0))
    mujoco = play(first, policy, drive, first.length, reporter("MuJoCo", 0, 0.1))
    drake = play(second, policy, drive, second.length, reporter("Drake", 0.1, 0.8))
    progress("second engine", 0.9, "open loop")
    expected, found = open_loop.accelerations(world, 8, seed)
    both = {"mujoco": mujoco, "drake": drake}
    lost, gained = (
        int(np.sum(a.success & ~b.success)) for a, b in ((mujoco, drake), (drake, mujoco))
    )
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
        "wiring": wiring.model_faults(rig) + wiring.step_faults(policy, drive, mujoco, rig),
        "open_loop": open_loop.replay(world, policy, mujoco, seed),
        "unrepresented": missing,
    }
    outcome, conclusion = _conclude(result, np.allclose(found, expected, TOLERANCE, TOLERANCE))
    progress("second engine", 1.0, outcome)
    return result | {"outcome": outcome, "conclusion": conclusion}


def affordable(rig: Rig, seconds: float) -> int:
    """How many trials fit the budget. It is reckoned, not timed, so that results repeat."""
    step = (
        60e-6 + 12e-6 * rig.model.nv + 200e-6 * (rig.robot.floating and colliding(rig.model).any())
    )
    return int(np.clip(BUDGET / (step * seconds / rig.timestep), 8, 100))


def _paired(mujoco: Episodes, drake: Episodes, name: str) -> dict[str, float | None]:
    first, second = mujoco.metrics[name], drake.metrics[name]
    spare = len(first) - 1
    margin = float(stats.t.ppf(0.975, spare) * stats.sem(second - first)) if spare else None
    return {"mujoco": float(first.mean()), "drake": float(second.mean()), "margin": margin}


def _conclude(result: dict[str, Any], same_dynamics: bool) -> tuple[str, str]:
    successes, only, broken = result["successes"], result["only"], result["diverged"]["drake"]
    score = (
        f"{successes['drake']} of {result['trials']} trials succeed in Drake and "
        f"{successes['mujoco']} in MuJoCo"
    )
    score += f" ({broken} broke down in Drake, and count as failures)" if broken else ""
    absent = [
        gap["what"].lower() for gap in result["unrepresented"] if gap["treatment"] == LEFT_OUT
    ]
    lacks = f" (Drake lacks: {'; '.join(absent)})" if absent else ""
    if result["wiring"]:
        fault = result["wiring"][0]["message"]
        return (
            "wiring",
            f"{score}, with a fault of wiring, not of physics: {fault[0].lower()}{fault[1:]}",
        )
    if not same_dynamics:
        return "physics", (
            f"{score}; the wiring is sound, but free-flight accelerations differ by up to "
            f"{result['acceleration_error']:.2g}, so the engines do not hold the same robot{lacks}."
        )
    if result["p_value"] < CHANCE:
        return "physics", (
            f"{score}; wiring and free flight agree, so the outcome hangs on how an engine treats "
            f"contact, stops, friction or time steps{lacks}, and a real robot may differ as much."
        )
    if not any(successes.values()):
        return "agrees", f"{score}, so the policy fails whichever engine simulates it."
    how = "a difference that chance explains" if sum(only.values()) else "on the same robots"
    return "agrees", f"{score}, {how}, and wiring and free flight agree."
