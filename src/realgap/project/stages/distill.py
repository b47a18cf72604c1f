"""The stage that shrinks a policy. The trained policy, its teacher, is never changed."""

import bisect
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import write_json
from realgap.core.policy import Policy
from realgap.core.program import Op
from realgap.core.robot import Robot
from realgap.export.settings import ExportSettings
from realgap.export.shrinking import described, quantised, widths, with_network
from realgap.project.folder import Folder
from realgap.project.policy import usable_policy
from realgap.project.stages.export import FEWER_PIXELS
from realgap.project.world import world
from realgap.schema import load

if TYPE_CHECKING:
    from realgap.env.environment import Environment, World

FORMAT_VERSION = 1
NARROWEST = 4  # units in a student's hidden layer
MOST_STEPS = 10_000_000  # They are all kept in memory.
WATCHED = 32  # episodes that guide the rounding to int8
COMPARING, WATCHING = 21, 22  # streams of random numbers; training and validation use others


@dataclass(frozen=True)
class Comparison:
    """Both policies in closed loop, on the same robots: "success", and the task's own means."""

    passed: bool
    trials: int
    networks: Sequence[str]  # the teacher's and the student's, in words
    teacher: dict[str, float]
    student: dict[str, float]

    def __str__(self) -> str:
        rows = [(f"{self.trials} simulated robots", "trained", "distilled")]
        rows.append(("network", self.networks[0], self.networks[1]))
        for name, before in self.teacher.items():
            form = ".1%" if name == "success" else ".3g"
            rows.append((name, format(before, form), format(self.student[name], form)))
        first, second = (max(len(row[k]) for row in rows) + 2 for k in (0, 1))
        return "\n".join(f"{a:{first}}{b:{second}}{c}" for a, b, c in rows)


def distill(
    project: Folder,
    *,
    flash: float | None = None,
    ram: float | None = None,
    clock: float | None = None,
    latency: float | None = None,
    int8: bool = False,
    seed: int = 0,
    steps: int | None = None,
    undo: bool = False,
) -> Comparison | None:
    """Make the policy that validate and export use a smaller one, if that does nearly as well.

    Returns None if the trained policy is left in use, because it fits or with `undo`.
    """
    if undo:
        _use_teacher(project.reload())
        return None
    from realgap.learn.distill import smaller as learner

    teacher, robot = usable_policy(project.reload(), distilled=False), project.robot
    if teacher.interface.image:
        raise InputError(
            "`distill` and --int8 do not shrink a policy with a camera, whose cost lies in its "
            f"convolutions. {FEWER_PIXELS} instead."
        )
    budget = project.settings.chosen("export", flash=flash, ram=ram, clock=clock, latency=latency)
    steps = learner.STEPS if steps is None else steps
    if not (int8 or budget.on_chip or budget.latency):
        raise InputError(
            "Give a budget with --flash, --ram, --clock or --latency, or under [export] in "
            "realgap.toml. To round the weights only, give --int8."
        )
    if seed < 0 or not 1 <= steps <= MOST_STEPS:
        raise InputError(f"The seed must be 0 or more, and the steps from 1 to {MOST_STEPS:,}.")
    trials, file = project.settings.validation.trials, project.path / "distill" / "comparison.json"
    settings = budget.model_dump() | {"int8": int8, "seed": seed, "steps": steps, "trials": trials}
    if not project.is_current("distill", settings):
        too_large = _overruns(teacher, teacher.network, robot, budget, int8)
        if not (too_large or int8):
            project.say("The trained policy keeps to this budget as it is.")
            _use_teacher(project)
            return None
        if too_large:
            project.say(f"At its full width, {'; '.join(too_large)}. Sizing a student.")
        hidden = _widest(teacher, robot, budget, int8) if too_large else ()
        simulation = world(project).through(teacher.interface)
        with project.producing("distill", settings) as folder:
            network = teacher.network
            if hidden:
                network = learner.distill(
                    simulation, network, hidden, steps, seed, project.progress
                )
            if int8:
                network = quantised(network, _seen(simulation, network, seed))
            student = with_network(teacher, network)
            comparison = _compare(project, simulation, (teacher, student), budget.max_loss)
            if not comparison.passed:
                shutil.rmtree(folder)
                project.say(
                    f"{comparison}\nThat loses more than `max_loss` under [export], "
                    f"{budget.max_loss:.0%}, so nothing was changed. Try a larger budget or more "
                    f"--steps{'' if int8 else ', or --int8, which makes room for a wider network'}."
                )
                return comparison
            provenance = {**teacher.provenance, "distilled": described(student)}
            replace(student, provenance=provenance).save(folder / "policy.json")
            write_json(folder / file.name, vars(comparison), FORMAT_VERSION)
    comparison = load(Comparison, file, FORMAT_VERSION)
    project.say(f"{comparison}\nFrom now on, validate and export use the distilled policy.")
    return comparison


def _use_teacher(project: Folder) -> None:
    if (project.path / "distill").exists():
        project.retire(project.path / "distill", "distill")
    project.say("Validate and export use the trained policy.")


def _overruns(
    teacher: Policy, network: Sequence[Op], robot: Robot, budget: ExportSettings, int8: bool
) -> list[str]:
    from realgap.export.cost import overruns

    return overruns(with_network(teacher, quantised(network) if int8 else network), robot, budget)


def _widest(teacher: Policy, robot: Robot, budget: ExportSettings, int8: bool) -> tuple[int, int]:
    """The two hidden layers of the largest student that fits, found by building and measuring."""
    from realgap.export.matching import inputs
    from realgap.learn.networks import student

    interface = teacher.interface
    seen = interface.look(*inputs(teacher))["observation"]
    # Other weights compile and branch a little differently, and a computer's time is noisy.
    limits = {"flash": budget.flash, "ram": budget.ram, "clock": budget.clock}
    spare = {name: 0.99 * most for name, most in limits.items() if most}
    if budget.latency and not budget.clock:
        spare["latency"] = 0.8 * 1000 * budget.time_allowed(interface.period)

    def problems(width: int) -> list[str]:
        network = student(seen, (width, width), len(interface.commands), np.random.default_rng(0))
        return _overruns(teacher, network, robot, budget.model_copy(update=spare), int8)

    if found := problems(NARROWEST):
        hint = "" if int8 else ", or add --int8"
        raise InputError(
            f"Even with {NARROWEST} units a layer, {'; '.join(found)}. Raise the budget{hint}."
        )
    wider = range(NARROWEST + 1, max(widths(teacher), default=0) + 1)
    width = NARROWEST + bisect.bisect(wider, False, key=lambda width: bool(problems(width)))
    return width, width


def _seen(simulation: "World", network: Sequence[Op], seed: int) -> dict[str, np.ndarray]:
    """The network's inputs while it drives a few robots."""
    from realgap.env.rollout import run_trials

    rows = []

    def watch(env: "Environment", running: np.ndarray) -> None:
        rows.append([env.values[name][running] for name in ("readings", "goal", "memory")])

    run_trials(simulation, network, WATCHED, [seed, WATCHING], watch=watch)
    return simulation.task.interface.look(*map(np.vstack, zip(*rows, strict=True)))


def _compare(
    project: Folder, simulation: "World", policies: Sequence[Policy], max_loss: float
) -> Comparison:
    from realgap.env.rollout import run_trials

    settings, means = project.settings.validation, []
    for k, policy in enumerate(policies):
        project.progress("compare", k / 2, f"{settings.trials} trials of each policy")
        trials = run_trials(simulation, policy.network, settings.trials, [settings.seed, COMPARING])
        measures = {"success": trials.success, **trials.metrics}
        means.append({name: float(values.mean()) for name, values in measures.items()})
    project.progress("compare", 1.0, f"{settings.trials} trials of each policy")
    passed = round(means[0]["success"] - means[1]["success"], 9) <= max_loss
    return Comparison(passed, settings.trials, [*map(described, policies)], *means)
