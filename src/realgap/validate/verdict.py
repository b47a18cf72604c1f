"""Does a policy pass, on robots that it never trained on?"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest

from realgap.core.files import write_json
from realgap.env.environment import World
from realgap.env.rollout import Trials, Watch, run_trials
from realgap.schema import load
from realgap.sim.catalog import VISUAL
from realgap.validate.controller import Candidate
from realgap.validate.settings import ValidateSettings

FORMAT_VERSION = 1
VALIDATION = 2  # a stream of random numbers that training never uses
FILMED = 500  # trials, at most, whose motion is kept until the worst are known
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
    # A 90% interval for the real robot's success rate, with the model's uncertainty. The study's.
    expected: tuple[float, float] | None = None
    controller: str = ""  # the name of one written in Python, which stood in for the policy
    # Trials that are worth watching: a title, a row of the first batch, and whether it succeeded.
    telling: tuple[tuple[str, int, bool], ...] = ()
    film: dict = field(default_factory=dict)  # early releases' stick figures, in their place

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
        unsettled = " What is known of the robot does not settle it." * (
            low < self.gate - WIDE < high
        )
        return (
            f"On the real robot, expect {low:.0%} to {high:.0%} (a 90% interval, with the "
            f"model's uncertainty).{unsettled}"
        )

    def save(self, path: Path) -> None:
        write_json(path, vars(self), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Verdict":
        return load(Verdict, path, FORMAT_VERSION)


def validate(
    world: World, policy: Candidate, settings: ValidateSettings, watch: Watch | None = None
) -> Verdict:
    """The gate alone."""
    trials = gate_trials(world, policy, settings, watch)
    return judge(world.through(policy.interface), trials, settings)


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
        telling=_telling(trials, min(settings.trials, FILMED)),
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


def _telling(trials: Trials, count: int) -> tuple[tuple[str, int, bool], ...]:
    """Of the first `count`, the worst by success and then by reward, and the median."""
    order = np.lexsort((trials.reward[:count], trials.success[:count])).tolist()
    chosen = dict(zip(order, ("Worst trial", "Second worst", "Third worst"), strict=False))
    chosen.setdefault(order[len(order) // 2], "Median trial")
    return tuple((title, row, bool(trials.success[row])) for row, title in chosen.items())
