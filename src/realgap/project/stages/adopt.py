"""The stage that takes a policy that was trained elsewhere, in place of training one."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from realgap.core.drives import drives
from realgap.core.errors import InputError, command
from realgap.core.files import file_hash, write_atomic
from realgap.core.policy import Policy
from realgap.learn.curves import Record
from realgap.project.folder import Folder
from realgap.project.settings import with_values

if TYPE_CHECKING:
    from realgap.adopt.mistakes import Mend
    from realgap.importers.policies.joints import Joints
    from realgap.importers.policies.network import Network

TEST_VECTOR_STEPS = 100


def adopt(
    project: Folder,
    policy: str | PathLike,
    config: str | PathLike | None = None,
    estimate_velocity: bool = False,
) -> Policy:
    """Make an ONNX network the project's policy. `config` says what it sees and does.

    The gains, home pose, rate and goals that it needs replace those in realgap.toml. With
    `estimate_velocity`, the step learns to work out the base's velocity from the other sensors.
    """
    from realgap.adopt.mistakes import likeliest
    from realgap.adopt.step import cautions
    from realgap.adopt.trial import trial
    from realgap.core.program import run
    from realgap.env.rollout import record_vectors
    from realgap.importers.policies.description import compact, to_toml
    from realgap.importers.policies.joints import Joints
    from realgap.importers.policies.network import read_network
    from realgap.importers.policies.read import describe
    from realgap.project.adoption import Adoption, changes

    file, options = Path(policy), project.reload().settings.robot
    network = read_network(file)
    joints = Joints.of(project.robot, project.path / options.model, options.passive)
    if not (found := describe(file, Path(config) if config else None, network, joints)):
        raise _undescribed(project, file, network, joints)
    description, adoption = found.description, Adoption(project, network)
    try:
        arena, adopted = adoption.wired(description)
    except InputError as error:
        raise InputError(f"{file}, by {found.source}: {error}") from None
    tables, first = adoption.needs(description), trial(arena, adopted)
    notes = [*found.notes, *changes(project, tables)]
    if first.falls_at_once:
        mend = likeliest(description, joints, adoption.wired, project.progress)
    elif estimate_velocity:
        arena, adopted, note = adoption.with_estimator(description)
        notes.append(note)
    notes += cautions(description, arena.task.rig.robot, adopted.interface)

    vectors = record_vectors(arena, lambda x: run(adopted.network, x)["action"], TEST_VECTOR_STEPS)
    origin = {"file": file.name, "sha256": file_hash(file)}
    if tables:
        text = with_values(settings := project.path / "realgap.toml", tables)
        write_atomic(kept := _unused(project.path / "history", "realgap"), settings.read_bytes())
        notes.append(f"The earlier realgap.toml is kept as {kept}.")
        project.rewrite(text)
    provenance: dict[str, Any] = {"task": project.settings.task.name, "adopted": origin}
    provenance["drives"] = drives(project.robot)
    with project.producing("train", {"adopt": origin}) as folder:
        replace(adopted, test_vectors=vectors, provenance=provenance).save(folder / "policy.json")
        heading = f"What {file.name} sees and does. To change it, give a copy as --config."
        write_atomic(folder / "description.toml", to_toml(compact(description), heading))
        Record().save(folder)

    for note in notes:
        project.say(f"- {note}")
    state = f", a state of {size}" if (size := network.sizes["state"]) else ""
    project.say(
        f"Adopted {file.name}, by {found.source}: {network.inputs} inputs{state} and "
        f"{network.actions} outputs at {description.rate:g} Hz. On the nominal robot, {first}."
    )
    if first.falls_at_once:
        project.say(_diagnosis(project, file, mend))
    return Policy.load(project.result("train", "policy.json"))


def _diagnosis(project: Folder, file: Path, mend: "Mend | None") -> str:
    from realgap.importers.policies.description import compact, to_toml

    if not mend:
        return (
            "Warning: it falls at once, and no one change of the joint order, quaternion order, "
            "scales, history order, term order, gains or rate mends that. Compare "
            f"{project.path / 'train' / 'description.toml'} with its training, and the model with "
            "the one that it was trained on."
        )
    cause, mended, result = mend
    out = _unused(project.path, "mended")
    write_atomic(out, to_toml(compact(mended), f"The description of {file.name}, but for {cause}."))
    return (
        f"Warning: it falls at once. The likely cause is {cause}: with that, {result}. If its "
        f"training agrees, run {command('adopt', project.path, file, '--config', out)}."
    )


def _undescribed(project: Folder, file: Path, network: "Network", joints: "Joints") -> InputError:
    from realgap.importers.policies.read import draft

    if not (out := project.path / "policy.toml").exists():
        write_atomic(out, draft(network, joints))
    return InputError(
        f"Nothing says what {file} sees and does. Give its trainer's file as --config: Unitree's "
        "deploy.yaml, unitree_rl_gym's YAML or Isaac Lab's IO descriptors. Or complete "
        f"{out}, and run {command('adopt', project.path, file, '--config', out)}."
    )


def _unused(folder: Path, stem: str) -> Path:
    numbered = (folder / f"{stem}-{number:03d}.toml" for number in range(1, 1 << 30))
    return next(path for path in numbered if not path.exists())
