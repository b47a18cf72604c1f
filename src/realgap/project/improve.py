"""Go on training a policy that was trained elsewhere, on the project's robots."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from realgap.core.drives import drives
from realgap.core.files import write_atomic
from realgap.core.policy import Policy
from realgap.core.program import Op
from realgap.env.environment import World
from realgap.finetune.correction import Correction, with_test_vectors
from realgap.learn.distill.smaller import distill
from realgap.learn.settings import TrainSettings
from realgap.learn.train import train
from realgap.project.folder import Folder
from realgap.project.policy import ADOPTED, adopted_file, usable_policy
from realgap.project.world import validation_world
from realgap.validate.compare import compare

BOUND = 0.5  # of a correction to an action, which is in about rad
CLOCKED = ("gait",)  # reward terms that follow the task's own clock, which this policy never sees
WATCHED = 0.2  # of `steps`: how many more a distilled start learns from
TRIALS = 200


def improve(project: Folder, settings: TrainSettings, world: World, folder: Path) -> Policy:
    """Fill `folder` with a better policy, or delete it if the project's own does as well."""
    before, file = usable_policy(project, distilled=False), adopted_file(project)
    assert file
    base, arena = Policy.load(file), without_clock(world)
    if settings.start == "distilled":
        if not (clone := folder / "clone.json").exists():
            trainable(project, arena, base, settings).save(clone)
        arena = replace(arena, task=replace(arena.task, interface=base.interface, mirror=None))
        policy, record = train(
            arena, settings, folder, project.progress, None, Policy.load(clone), say=project.say
        )
    else:
        correction = Correction.of(base, BOUND)
        own = settings.model_copy(update={"exploration": min(settings.exploration / BOUND, 1.0)})
        learned, record = train(
            correction.world(arena), own, folder, project.progress, say=project.say
        )
        policy = with_test_vectors(replace(correction, network=learned.network).merged(), arena)
    names = "the policy so far", "the one trained on from it"
    found = compare(
        validation_world(project), (before, policy), names, TRIALS, settings.seed, project.progress
    )
    project.say(f"Went on from the adopted policy for {record.steps:,} steps.\n{found}")
    gain = found.successes[1] - found.successes[0]
    if (gain or np.diff(found.means["reward a step"])[0]) <= 0:
        shutil.rmtree(folder)
        project.say("That is no better, so the policy stays as it was. Try more --steps.")
        return before
    made = {"seed": settings.seed, "steps": record.best_steps, "drives": drives(project.robot)}
    replace(policy, provenance={**base.provenance, **made}).save(folder / "policy.json")
    record.save(folder)
    write_atomic(folder / ADOPTED, file.read_bytes())  # Each training starts from the original.
    if (description := file.with_name("description.toml")).exists():
        write_atomic(folder / description.name, description.read_bytes())
    return Policy.load(folder / "policy.json")


def without_clock(world: World) -> World:
    terms = {name: term for name, term in world.task.terms.items() if name not in CLOCKED}
    return replace(world, task=replace(world.task, terms=terms))


def is_plain(network: Sequence[Op]) -> bool:
    """Whether realgap's own training made it, so that training can go on from its weights."""
    return [step.output for step in network[:2]] == ["scaled", "normalised"]


def trainable(project: Folder, world: World, policy: Policy, settings: TrainSettings) -> Policy:
    """Its student, in a network of the kind that training can go on from."""
    steps = settings.student_steps or max(round(WATCHED * settings.steps), 1)
    course = settings.actor, steps, settings.seed, project.progress
    network = distill(world.through(policy.interface), policy.network, *course)
    return Policy(policy.interface, network, provenance={"imitated": {}})  # so it is held near
