"""Does a policy pass, on robots that it never trained on?"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from scipy.stats import binomtest

from realgap.core.files import write_json
from realgap.env.environment import World
from realgap.env.rollout import Trials, Watch, run_trials
from realgap.schema import load
from realgap.sim.catalog import VISUAL, Values
from realgap.sim.objects import SIZES, extents
from realgap.validate.controller import Candidate
from realgap.validate.settings import ValidateSettings

FORMAT_VERSION = 1
VALIDATION = 2  # a stream of random numbers that training never uses
WIDE = 0.2  # a forecast that reaches this far under the gate leaves the matter open


@dataclass(frozen=True)
class Verdict:
    passed: bool
    successes: int
    trials: int
    interval: tuple[float, float]  # Wilson's, at 95%
    gate: float
    criterion: str
    failures: int  # episodes that ended early, as by a fall
    diverged: int  # simulations that blew up; each counts as a failure
    metrics: dict[str, tuple[float, float]]  # the mean, and its 95% margin
    # The parameters that most separate failures from successes, and by how many deviations.
    suspects: dict[str, float]
    film: dict  # "period", and "points": (episodes, frames, lines, 2 ends, 3) in m
    # A 90% interval for the real robot's success rate, with doubt about the model. The study's.
    expected: tuple[float, float] | None = None
    controller: str = ""  # the name of one written in Python, which stood in for the policy

    @property
    def rate(self) -> float:
        return self.successes / self.trials

    def __str__(self) -> str:
        low, high = self.interval
        close = "" if self.passed or high < self.gate else " That is too close to tell."
        return (
            f"{'Passed' if self.passed else 'Failed'}: {self.successes} of {self.trials} trials "
            f"succeed ({self.rate:.1%}; 95% interval {low:.1%} to {high:.1%}), "
            f"against a gate of {self.gate:.0%}.{close}"
        )

    @property
    def outlook(self) -> str:
        """`expected` in words."""
        if not self.expected:
            return ""
        low, high = self.expected
        doubt = " What is known of the robot does not settle it." * (low < self.gate - WIDE < high)
        return (
            f"On the real robot, expect {low:.0%} to {high:.0%} (a 90% interval, with doubt about "
            f"the model).{doubt}"
        )

    def save(self, path: Path) -> None:
        write_json(path, vars(self), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Verdict":
        return load(Verdict, path, FORMAT_VERSION)


def validate(world: World, policy: Candidate, settings: ValidateSettings) -> Verdict:
    """The gate alone."""
    return judge(world.through(policy.interface), gate_trials(world, policy, settings), settings)


def gate_trials(
    world: World, policy: Candidate, settings: ValidateSettings, watch: Watch | None = None
) -> Trials:
    """Batches of trials, until the interval is clear of the gate. `watch` sees the first."""
    world, seed = world.through(policy.interface), [settings.seed, VALIDATION]
    trials = run_trials(world, policy.network, settings.trials, seed, watch=watch)
    for batch in range(1, settings.suiting(policy).batches or 1):
        low, high = success_interval(int(trials.success.sum()), len(trials.success))
        if not low < settings.gate < high:
            break
        trials = _joined(trials, run_trials(world, policy.network, settings.trials, [*seed, batch]))
    return trials


def judge(world: World, trials: Trials, settings: ValidateSettings) -> Verdict:
    successes, count = int(trials.success.sum()), len(trials.success)
    low, high = success_interval(successes, count)
    return Verdict(
        passed=low >= settings.gate,
        successes=successes,
        trials=count,
        interval=(low, high),
        gate=settings.gate,
        criterion=world.task.criterion,
        failures=int(trials.failed.sum()),
        diverged=trials.diverged,
        metrics={
            name: (float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values))))
            for name, values in trials.metrics.items()
        },
        suspects=_suspects(world, trials),
        film=_film(world, trials),
    )


def success_interval(successes: int, trials: int) -> tuple[float, float]:
    low, high = binomtest(successes, trials).proportion_ci(0.95, "wilson")
    return float(low), float(high)


def _joined(first: Trials, second: Trials) -> Trials:
    def join(a: Any, b: Any) -> Any:
        if isinstance(a, dict):
            return {name: join(a[name], b[name]) for name in a}
        return np.concatenate([a, b]) if np.ndim(a) else a + b

    parts = {name: part for name, part in vars(first).items() if name != "film"}
    return replace(first, **join(parts, vars(second)))


def _suspects(world: World, trials: Trials) -> dict[str, float]:
    names, seeing = world.population.names, world.task.interface.image
    good, bad = trials.parameters[trials.success], trials.parameters[~trials.success]
    if min(len(good), len(bad)) < 5:
        return {}
    spread = trials.parameters.std(axis=0)
    varies = spread > 1e-9 * np.abs(trials.parameters).max(axis=0)
    varies &= np.array([bool(seeing) or not name.startswith(VISUAL) for name in names], bool)
    apart = varies * (bad.mean(axis=0) - good.mean(axis=0)) / (spread + 1e-300)
    chance = 3.5 * np.sqrt(1 / len(good) + 1 / len(bad))  # strict, since many are compared
    return {
        names[k]: float(apart[k]) for k in np.argsort(-abs(apart))[:5] if abs(apart[k]) > chance
    }


def _film(world: World, trials: Trials) -> dict:
    """Stick figures: a line from each link to its children, or to its furthest part.

    A loose object is its three axes, each as long as it is.
    """
    names, filmed = world.population.names, np.arange(trials.film.shape[1])
    rig = world.task.rig.with_gaps(names)
    values = Values(rig.catalog, names, len(filmed))
    values.write(trials.parameters[filmed], filmed)
    model, data = rig.model, mujoco.MjData(rig.model)
    every = max(1, round(0.04 / rig.robot.period))
    carried = [b for b in range(1, model.nbody) if model.body_weldid[model.body_parentid[b]]]
    leaves = [b for b in rig.bodies if b not in model.body_parentid]
    sites = np.flatnonzero(model.body_weldid[model.site_bodyid])

    def lines(qpos: np.ndarray, half: np.ndarray) -> np.ndarray:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        pairs = [(data.xpos[model.body_parentid[b]], data.xpos[b]) for b in carried]
        pairs += [(data.xpos[b], data.xipos[b]) for b in leaves]
        pairs += [(data.xpos[model.site_bodyid[s]], data.site_xpos[s]) for s in sites]
        if rig.object >= 0:
            centre, axes = data.xpos[rig.object], data.xmat[rig.object].reshape(3, 3) * half
            pairs += [(centre - axis, centre + axis) for axis in axes.T]
        return np.array(pairs).round(3)

    _, halves = extents(*(values[kind][filmed, 0] for kind in SIZES))
    episodes = zip(trials.film.swapaxes(0, 1), halves, strict=True)
    points = [[lines(qpos, half) for qpos in episode[::every]] for episode, half in episodes]
    success = trials.success[: len(points)]
    return {"period": every * rig.robot.period, "points": np.array(points), "success": success}
