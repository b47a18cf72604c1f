"""The stage that improves a policy from its runs on the robot."""

import itertools
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from realgap.core.drives import drives
from realgap.core.errors import InputError, command, unknown
from realgap.core.plant import Plant
from realgap.core.policy import Policy
from realgap.learn.curves import Record
from realgap.project.folder import Folder
from realgap.project.paths import Paths, as_paths
from realgap.project.policy import ADOPTED, usable_policy
from realgap.project.stages.train import train_settings
from realgap.project.world import world

if TYPE_CHECKING:
    from realgap.env.environment import World
    from realgap.finetune.summary import Summary
    from realgap.project.refit import Model
    from realgap.runtime.console import Console

ROUTES = ("residual", "refit")


def finetune(
    project: Folder,
    logs: Paths = (),
    *,
    route: str = "residual",
    seconds: float = 600.0,
    bound: float = 0.5,
    controller: str | None = None,
    rehearse: bool = True,
    goals: Sequence[Sequence[float]] = (),
    seed: int = 0,
    steps: int | None = None,
    force: bool = False,
    driver: str | Plant | None = None,
    stop: str | None = None,
    console: "Console | None" = None,
) -> "Summary":
    """Improve the policy in up to `seconds` of the robot's time. See docs/finetune.md.

    Without a `console`, each episode starts at once and nothing is asked.
    """
    from realgap.finetune.bench import best
    from realgap.finetune.correction import Correction
    from realgap.finetune.routes import refit_route, residual_route, simulated
    from realgap.finetune.summary import Summary
    from realgap.project.bench import open_bench
    from realgap.project.refit import Model

    paths, refit = as_paths(logs), route == "refit"
    _check_options(route, seconds, bound, bool(paths), controller, rehearse)
    simulation = world(project.reload())
    base = (
        _written(project, simulation, controller) if controller else usable_policy(project, False)
    )
    model = Model(project, simulation, seed, steps, reach=1.0 if refit else bound)
    model.adopted = "adopted" in base.provenance
    if refit:
        _check_refit(model, base, bool(paths))
    if paths:
        model.read(paths, force)
    numbered = (project.path / "finetune" / f"{number:03d}" for number in itertools.count(1))
    folder = next(path for path in numbered if not path.exists())
    if seconds:
        bench = open_bench(project, model, folder, seconds, goals, seed, driver, stop, console)
        modelled = model.refit if rehearse and (paths or model.fits_episodes) else None
        stopped = bench.improve(
            base,
            refit_route(base, model.refit, model.learn)
            if refit
            else residual_route(Correction.of(base, bound), bench, modelled, model.learn),
        )
        tests = bench.tests
        summary = Summary.of(route, tests, bench.history, bench.spent, stopped)
    else:
        pairs = ("base", base), next(refit_route(base, model.refit, model.learn))
        tests = [simulated(model.world, policy, seed, label) for label, policy in pairs]
        summary = Summary.of(route, tests)
    summary.save(folder)
    if summary.improved:
        made: dict = {"finetuned": route, "robot_seconds": summary.seconds}
        made["drives"] = drives(project.robot)
        policy = replace(best(tests).policy, provenance={**base.provenance, **made})
        policy.save(folder / "policy.json")  # Publishing can fail, as while `train` runs.
        _publish(project, model, policy)
    project.say(_account(project, summary, folder, refitted=bool(model.fit)))
    return summary


def _check_options(
    route: str, seconds: float, bound: float, logs: bool, controller: str | None, rehearse: bool
) -> None:
    if route not in ROUTES:
        raise unknown("route", route, ROUTES)
    if not 0 <= seconds < math.inf:
        raise InputError(f"--seconds cannot be {seconds}. Give the most time the robot may run.")
    if not 0 < bound <= 2:
        raise InputError(f"--bound cannot be {bound}. Give more than 0, and at most 2.")
    if not seconds and not (route == "refit" and logs):
        raise InputError("With --seconds 0 the robot never runs. Give --route refit, and its logs.")
    if route == "refit" and (controller or not rehearse):
        raise InputError("--controller and --no-rehearse belong to --route residual.")
    if logs and not rehearse:
        raise InputError("Logs serve only the model, which --no-rehearse turns off. Drop either.")


def _check_refit(model: "Model", base: Policy, logs: bool) -> None:
    if "controller" in base.provenance:
        raise InputError(
            "The policy is a hand-written controller, which has no weights to train. "
            "Give --route residual, or run `realgap train` with a new --seed first."
        )
    if not logs and not model.fits_episodes:
        raise InputError(
            "Contact cannot be fitted, so this robot's episodes cannot refit it. Name logs that "
            "were recorded on a stand, with nothing in its grip, or give --route residual."
        )


def _written(project: Folder, simulation: "World", where: str) -> Policy:
    from realgap.finetune.written import written_policy
    from realgap.tasks.catalog import own_function

    policy = written_policy(own_function(where, project.path), simulation, project.settings.task)
    return replace(policy, provenance={"task": project.settings.task.name, "controller": where})


def _publish(project: Folder, model: "Model", policy: Policy) -> None:
    """The fit and the policy become the project's. Those before them move to history/."""
    # Under the earlier training's settings, so that `realgap run` does not train it away.
    earlier, curves = project.record("train"), Record()
    settings = earlier.settings if earlier else train_settings(project, model.world).model_dump()
    if earlier and "controller" not in policy.provenance:
        curves = Record.load(project.path / "train")
    model.publish()
    with project.producing("train", settings) as folder:
        policy.save(folder / "policy.json")
        curves.save(folder)
        for name in (ADOPTED, "description.toml") * model.adopted:
            if (file := project.path / "train" / name).exists():
                shutil.copy(file, folder)


def _account(project: Folder, summary: "Summary", folder: Path, refitted: bool) -> str:
    lines = [str(summary)] * bool(summary.tests) + [summary.stopped] * bool(summary.stopped)
    if summary.seconds:
        lines.append(f"The robot ran for {summary.seconds:.0f} s. Its readings judged success.")
    else:
        lines += ["The robot did not run. These tests are simulated."] * bool(summary.tests)
    if summary.improved:
        lines.append(f"The project has the new policy. Run {command('export', project.path)}.")
        stale = "The fit is unchanged, so `realgap validate` still simulates the robot as it was."
        lines += [stale] * (not refitted)
    elif len(summary.tests) == 1 and not summary.stopped:
        lines.append("The base worked, or left no time for a candidate. The project is unchanged.")
    else:
        lines.append("Nothing was clearly better than the base, so the project is unchanged.")
    return "\n".join([*lines, f"The record is in {folder}."])
