"""The stage that makes a policy from demonstrations."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from realgap.core.drives import drives
from realgap.core.errors import InputError, command
from realgap.core.files import write_atomic
from realgap.core.policy import Policy
from realgap.learn.curves import Record
from realgap.project.folder import ROBOT, TASK, Folder
from realgap.project.paths import Paths, as_paths
from realgap.project.stages import train
from realgap.project.world import backbone_of

if TYPE_CHECKING:
    from realgap.project.demonstrations import DemonstrationLogs

HIDDEN = (128, 128)  # where no task has layers of its own
TRIALS, TESTING = 128, 32  # robots, and their stream of random numbers
NOTABLE = 0.02  # of the steps


def imitate(
    project: Folder,
    logs: Paths,
    *,
    reinforce: bool = False,
    simulate: int = 0,
    simulated_logs: Paths = (),
    share: float | None = None,
    goal: Sequence[float] | None = None,
    video: str | None = None,
    updates: int | None = None,
    seed: int | None = None,
    steps: int | None = None,
) -> Policy:
    """Clone the demonstrations in `logs` as the project's policy. See docs/imitate.md."""
    from realgap.project.demonstrations import DemonstrationLogs

    paths, others = as_paths(logs), as_paths(simulated_logs)
    options: dict[str, Any] = {"simulate": simulate, "share": share, "updates": updates}
    _check(project.reload(), bool(paths), bool(others), reinforce, seed, steps, **options)
    source = DemonstrationLogs(project, paths, others, reinforce, video)
    if source.world:
        settings = train.train_settings(project, source.world, seed, steps)
    else:
        settings = project.settings.chosen("train", seed=seed)
    demonstrator = _demonstrator(project)
    if simulate and not demonstrator:
        raise InputError(
            "--simulate needs a trained policy to demonstrate. "
            f"Run {command('train', project.path)} first, or give --simulated-log."
        )
    planned = options | {"video": video, "reinforce": reinforce}
    planned["goal"] = None if goal is None else [float(number) for number in goal]
    planned["simulated_logs"] = sorted(map(project.relative, others))
    planned["demonstrator"] = hashlib.sha256(demonstrator).hexdigest() if simulate else ""
    plan = (settings.model_dump() if reinforce else {"seed": settings.seed}) | {"imitate": planned}
    if project.is_current("train", plan, source.files):
        policy = Policy.load(project.result("train", "policy.json"))
        project.say("The policy is up to date with these logs and settings.")
        project.say(account(policy.provenance["imitated"]))
        return policy
    source.read(goal)  # Bad logs must not displace a training that was cut short.
    with project.producing("train", plan, source.files) as folder:
        if demonstrator:  # It would otherwise be lost to the next --simulate.
            write_atomic(folder / "demonstrator.json", demonstrator)
        file = folder / ("clone.json" if reinforce else "policy.json")
        if not file.exists():
            stated = source.through_task or "actor" in project.settings.train.model_fields_set
            hidden = settings.actor if stated else HIDDEN
            _cloned(project, source, folder, hidden, settings.seed, **options).save(file)
        policy = Policy.load(file)
        project.say(account(policy.provenance["imitated"]))
        if reinforce:
            policy = train.reinforce(project, settings, folder, policy)
        else:
            Record().save(folder)
    if reinforce:
        _compare(project, policy)
    return policy


def account(figures: Mapping[str, Any]) -> str:
    """What a clone's provenance holds under "imitated", in words."""
    errors, count = figures["errors"], figures["demonstrations"]
    lines = [
        f"Cloned {count} demonstration{'s' * (count > 1)} of {figures['steps']:,} steps in all"
    ]
    if figures["simulated"]:
        lines[0] += (
            f", as {figures['share']:.0%} of each batch beside {figures['simulated']} simulated"
        )
    lines[0] += "."
    if figures["too_fast"] + figures["out_of_reach"] > NOTABLE:
        lines.append(
            f"The policy cannot give the logged commands at {figures['too_fast']:.0%} of steps, "
            f"which are too fast, and at {figures['out_of_reach']:.0%} more, which move as no "
            f"action does. It misses {figures['most_missed']} most often."
        )
    unseen = f"{errors['held_out']:.3f} on {figures['held_out']} held out, " if count > 1 else ""
    lines.append(
        f"An action, which runs from -1 to 1, is off by {unseen}{errors['learned']:.3f} on those "
        f"learned from. A constant action would be off by {errors['constant']:.3f}."
    )
    if errors.get("held_out", 0) > errors["constant"]:
        lines.append("So it does not predict a demonstration that it has not seen. Record more.")
    if "success" in figures:
        lines.append(
            f"The clone succeeds on {figures['success']:.0%} of {TRIALS} simulated robots."
        )
    else:
        lines.append(
            "With no task, it was never run in closed loop. Deploy it at low effort first."
        )
    return "\n".join(lines)


def _check(
    project: Folder,
    logs: bool,
    others: bool,
    reinforce: bool,
    seed: int | None,
    steps: int | None,
    simulate: int,
    share: float | None,
    updates: int | None,
) -> None:
    if not logs:
        raise InputError("No log was given. Name the files or folders of the demonstrations.")
    if min(simulate, seed or 0) < 0 or (updates is not None and updates < 1):
        raise InputError("--simulate and --seed must be 0 or more, and --updates 1 or more.")
    if share is not None and not (0 < share < 1 and (simulate or others)):
        raise InputError("--share lies between 0 and 1, and needs --simulate or --simulated-log.")
    if steps is not None and not reinforce:
        raise InputError("--steps belongs to --reinforce. To clone for longer, give --updates.")
    if (reinforce or simulate) and not project.settings.task.name:
        option = "--reinforce" if reinforce else "--simulate"
        raise InputError(f"{option} needs a task. Set `name` under [task] in realgap.toml.")
    if project.settings.task.name and (changed := project.stale("fit")):
        raise InputError(
            f"The clone would be tested on a stale fit: {', '.join(changed)} changed since it was "
            f"made. Run {command('identify', project.path, 'LOG...')} again."
        )


def _compare(project: Folder, policy: Policy) -> None:
    """Exploration first makes a good clone worse, and a short training can end there."""
    after = Record.load(project.path / "train").success
    if after < policy.provenance["imitated"]["success"]:
        project.say(
            f"After reinforcement only {after:.0%} succeed, fewer than with the clone. Give more "
            "--steps, or leave out --reinforce."
        )


def _demonstrator(project: Folder) -> bytes:
    """The file of the project's trained policy, or of the one that a clone replaced."""
    if not (record := project.record("train")) or {ROBOT, TASK} & {*project.stale("train")}:
        return b""
    planned, kept = record.settings.get("imitate"), project.path / "train" / "demonstrator.json"
    if not kept.exists() and planned and not planned["reinforce"]:
        return b""
    return (kept if kept.exists() else kept.with_stem("policy")).read_text("utf-8").encode()


def _cloned(
    project: Folder,
    source: "DemonstrationLogs",
    folder: Path,
    hidden: Sequence[int],
    seed: int,
    simulate: int,
    share: float | None,
    updates: int | None,
) -> Policy:
    from realgap.env.rollout import run_trials
    from realgap.learn.imitate import cloning
    from realgap.learn.imitate.hindsight import clone_grasps
    from realgap.learn.imitate.simulated import simulated

    others = source.others
    if simulate and source.world:
        demonstrator = Policy.load(folder / "demonstrator.json")
        made = simulated(
            source.world, demonstrator, source.interface, simulate, seed, project.progress
        )
        if not made:
            raise InputError(
                f"The trained policy failed all {simulate} simulated demonstrations. Train it for "
                "longer, or leave out --simulate."
            )
        others = others + made
    interface = source.suited(others)
    course = share or 0.5, updates or cloning.UPDATES, seed, project.progress
    rig = source.world.task.rig if source.world else None
    if source.world and source.grasps:
        given = source.world, project.settings.task, source.given, hidden, others
        policy = clone_grasps(*given, *course, backbone_of(project, source.world.task))
    else:
        policy = cloning.clone(interface, project.robot, source.given, hidden, others, *course, rig)
    figures = dict(policy.provenance["imitated"])
    if source.world:
        trials = run_trials(
            source.world.through(policy.interface), policy.network, TRIALS, [seed, TESTING]
        )
        figures["success"] = float(trials.success.mean())
    provenance = {"task": project.settings.task.name, "seed": seed, "imitated": figures}
    return replace(policy, provenance=provenance | {"drives": drives(project.robot)})
