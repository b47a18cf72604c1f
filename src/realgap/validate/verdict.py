"""Does a policy pass, on robots that it never trained on?"""

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
from scipy.stats import binomtest

from realgap.core.files import intact, read_json, write_json
from realgap.core.policy import Policy
from realgap.env.environment import World
from realgap.env.rollout import Trials, Watch, run_trials
from realgap.sim.catalog import VISUAL, Values
from realgap.sim.objects import SIZES, extents
from realgap.validate.settings import ValidateSettings

FORMAT_VERSION = 1
VALIDATION = 2  # a stream of random numbers that training never uses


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

    @property
    def rate(self) -> float:
        return self.successes / self.trials

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{'Passed' if self.passed else 'Failed'}: {self.successes} of {self.trials} trials "
            f"succeed ({self.rate:.1%}; 95% interval {low:.1%} to {high:.1%}), "
            f"against a gate of {self.gate:.0%}."
        )

    def save(self, path: Path) -> None:
        write_json(path, vars(self), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Verdict":
        content = read_json(Path(path), FORMAT_VERSION)
        with intact(path):
            content["interval"] = tuple(content["interval"])
            return Verdict(**content)


def validate(world: World, policy: Policy, settings: ValidateSettings) -> Verdict:
    """The gate alone."""
    return judge(world.through(policy.interface), gate_trials(world, policy, settings), settings)


def gate_trials(
    world: World, policy: Policy, settings: ValidateSettings, watch: Watch | None = None
) -> Trials:
    world, seed = world.through(policy.interface), [settings.seed, VALIDATION]
    return run_trials(world, policy.network, settings.trials, seed, watch=watch)


def judge(world: World, trials: Trials, settings: ValidateSettings) -> Verdict:
    successes = int(trials.success.sum())
    low, high = success_interval(successes, settings.trials)
    return Verdict(
        passed=low >= settings.gate,
        successes=successes,
        trials=settings.trials,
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
