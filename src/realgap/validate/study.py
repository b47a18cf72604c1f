"""Everything beyond the gate: where a policy breaks, what it does to its robot, and its gaps."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.files import write_json
from realgap.core.parameters import NOTHING, Parameters
from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.core.progress import Progress, silent
from realgap.env.environment import Environment, World
from realgap.env.rollout import Trials, Watch
from realgap.schema import load
from realgap.validate import conditions, coverage, flags
from realgap.validate.axes import Axes
from realgap.validate.bench import Bench
from realgap.validate.controller import Candidate
from realgap.validate.estimates import Estimate, estimate
from realgap.validate.forecast import ROBOTS, forecast
from realgap.validate.margins import Sweep
from realgap.validate.motion import Motion, Wear, collides
from realgap.validate.settings import ValidateSettings
from realgap.validate.verdict import Verdict, gate_trials, judge
from realgap.validate.worst import search

FORMAT_VERSION = 1
FEWEST = 5  # successes at the gate, below which there is no margin to find
MARGINS, SEARCH, CONDITION, FORECAST = 0.8, 0.32, 0.1, 0.36  # episodes for each trial of the gate
WITH_CONTACTS = 0.7  # of those, since each episode then costs five times as much
RETUNE = "If that matters on your robot, change the controller, and validate it again."
SUCCESS, REWARD = "success", "reward a step"


@dataclass(frozen=True)
class Study:
    """Plain JSON values. An estimate is a value and the two ends of its 95% interval."""

    flags: list[dict[str, str]]  # each has a "kind", a "message" and a "fix"
    gauges: list[dict[str, Any]]
    margins: list[dict[str, Any]]  # the least room first; empty if the policy hardly ever succeeds
    worst: dict[str, Any] | None
    # By measure: on the typical robot as training simulates it, and in the gate's trials.
    typical: dict[str, Estimate]
    unseen: dict[str, Estimate]
    wider: Estimate  # of success
    harder: dict[str, dict[str, Estimate]]
    physics: list[dict[str, Any]]
    trials: int  # for each of those conditions
    coverage: list[dict[str, Any]] = field(default_factory=list)  # empty where no log says

    def __str__(self) -> str:
        lines = [f"Flag ({f['kind']}): {f['message']}\n    Fix: {f['fix']}" for f in self.flags]
        if self.coverage:
            lines.append(coverage.summary(self.coverage))
        if tight := [row for row in self.margins[:3] if row["room"] is not None]:
            rooms = ", ".join(f"{row['pattern']} {row['room']:.1f}" for row in tight)
            lines.append(f"Least room, in plausible errors: {rooms}.")
        rates = {f"ranges {conditions.WIDER:g} times as wide": self.wider}
        rates |= {"the worst plausible robot found": self.worst["success"]} if self.worst else {}
        rates |= {name: found[SUCCESS] for name, found in self.harder.items()}
        rates |= {r["name"]: r["after"] for r in self.physics if r["name"] == conditions.RENDERER}
        for name, (rate, low, high) in rates.items():
            lines.append(f"With {name}: {rate:.0%} succeed ({low:.0%} to {high:.0%}).")
        return "\n".join(lines)

    def save(self, path: Path) -> None:
        write_json(path, vars(self), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Study":
        return load(Study, path, FORMAT_VERSION)


@threadpool_limits.wrap(limits=1)  # The matrices are small, and their threads would fight MuJoCo's.
def study(
    world: World,
    policy: Candidate,
    settings: ValidateSettings,
    fit: Parameters = NOTHING,
    progress: Progress = silent,
    wide: Parameters | None = None,
    logged: Mapping[str, Sequence[float]] = {},
    recorder: Watch = lambda env, running: None,
) -> tuple[Verdict, Study, np.ndarray]:
    """The gate's verdict, the study, and plausible robots outside the gate's that failed.

    `fit` is what the logs showed, and `wide` the same once it covers the errors on data set aside.
    `logged` holds the ranges of the logs.
    """
    task, robot = world.task, world.task.rig.robot
    bench = Bench(world.through(policy.interface), policy.network, settings.seed)
    size = settings.trials * settings.effort * (WITH_CONTACTS if collides(task.rig.model) else 1)
    least = 40 if policy.interface.image else 12  # The second renderer's rate is a headline.
    count, batches = max(least, round(CONDITION * size)), itertools.count()

    def step(status: str) -> None:
        progress("validate", min(next(batches) / (11 + len(task.harder)), 0.99), status)

    step(f"{settings.trials} trials")
    wear, covered = Wear(robot), coverage.Coverage(robot, logged)

    def watch(env: Environment, running: np.ndarray) -> None:
        wear(env, running)
        recorder(env, running)
        if logged:
            covered(env, running)

    gate = gate_trials(world, policy, settings, watch)
    axes = Axes(bench, fit)
    each, wide = max(3, round(FORECAST * size / ROBOTS)), wide or world.population.fitted
    experiments = [conditions.wider(bench, axes, count), forecast(bench, wide, each, axes.widened)]
    if gate.success.sum() >= FEWEST:
        sweep = Sweep(axes, gate)
        experiments.append(sweep.run(bench, round(MARGINS * size)))
        experiments.append(search(bench, sweep, gate, round(SEARCH * size)))
    swept = bench.setting(axes.names)
    wider, (low, high), *searched = swept.together(experiments, partial(step, "margins"))
    rows, (worst, failed) = searched or ([], (None, gate.parameters[:0]))
    step("other physics")
    usual = bench.run("usual", bench.draw("usual", count))
    physics = list(conditions.other_physics(bench, usual, step))
    step("the typical robot")
    as_trained, calm = bench.on(task.quick_rig or task.rig), Wear(robot)
    typical = as_trained.run("typical", np.tile(bench.typical, (count, 1)), calm)
    harder = {}
    for name in task.harder:
        step(name)
        harder[name] = _measured(conditions.harder(bench, name, count))
    gauges = flags.gauges(wear, task)
    trained, ranges = isinstance(policy, Policy), covered.rows(gate.success) if logged else []
    raised = [*flags.gaming(gate, lambda: _idle(bench, count))] if trained else []
    raised += [*coverage.uncovered(ranges), *flags.thin(rows, trained)]
    for flag in (*(flag for _, flag in physics if flag), *flags.harm(gauges)):
        raised.append(flag if trained else replace(flag, fix=RETUNE))
    found = Study(
        [vars(flag) for flag in raised],
        [vars(gauge) for gauge in gauges],
        rows,
        worst,
        _measured(typical, calm),
        _measured(gate, wear),
        wider,
        harder,
        [row for row, _ in physics],
        count,
        ranges,
    )
    failed = np.vstack([failed, usual.parameters[~usual.success]])
    verdict = judge(bench.world, gate, settings)
    expected = min(low, verdict.interval[0]), max(high, verdict.interval[1])
    return replace(verdict, expected=expected), found, failed


def measures(
    success: np.ndarray, good: np.ndarray, metrics: Mapping[str, np.ndarray], motion: Motion | None
) -> dict[str, np.ndarray]:
    """By name, one number an episode: what a real robot's log can show as well as a simulator."""
    own = {SUCCESS: success, "share of the time at the goal": good}
    return own | dict(metrics) | own | (motion.measures() if motion else {})  # Ours lead, and stay.


def _measured(trials: Trials, motion: Motion | None = None) -> dict[str, Estimate]:
    found = measures(trials.success, trials.good, trials.metrics, motion) | {REWARD: trials.reward}
    return {name: estimate(values) for name, values in found.items()}


def _idle(bench: Bench, count: int) -> Trials:
    columns = [0] * len(bench.world.task.interface.commands)
    nothing = (
        op("select", ["memory"], "idle", columns=columns),
        op("affine", ["idle"], "action", scale=0, offset=0),
    )
    return replace(bench, network=nothing).run("idle", bench.draw("idle", count))
