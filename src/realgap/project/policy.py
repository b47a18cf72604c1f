"""Which policy a stage works on: the project's own, or one that the user names."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from realgap.core.errors import InputError, command
from realgap.core.policy import Policy
from realgap.project.folder import ROBOT, TASK, Folder

if TYPE_CHECKING:
    from realgap.env.environment import World

Place = str | PathLike  # a project, a folder that holds a policy.json, or that file
ADOPTED = "adopted.json"  # in train/, once training has gone on from it


def usable_policy(project: Folder, distilled: bool = True) -> Policy:
    """The project's policy, or with `distilled` off the trained one even if it has a student."""
    file, changed = project.result("train", "policy.json"), project.stale("train")
    message = f"The policy is stale: {', '.join(changed)} changed since it was trained."
    made_by = maker(project)
    if {ROBOT, TASK}.intersection(changed):  # Its limits, gains or readings may now be wrong.
        made_by = "adopt" if adopted_file(project) else made_by
        fix = command("run" if made_by == "train" else made_by, project.path)
        given = "the policy" if made_by == "adopt" else "the logs"
        raise InputError(f"{message} Undo that, or run {fix} with {given}.")
    if changed and made_by != "adopt":  # That one depends on no fit, stale or not.
        project.say(f"{message} Run {command(made_by, project.path)} to bring it up to date.")
    if distilled and project.policy_stage == "distill":
        undo = f"{command('distill', project.path, '--undo')} returns to the trained one"
        project.say(f"Using the distilled policy. {undo}.")
        file = project.result("distill", "policy.json")
    elif distilled and project.record("distill"):
        project.say(
            "The distilled policy came from an earlier training, so the trained one is used. "
            "Run `realgap distill` again."
        )
    if not (policy := Policy.load(file)).finite:
        raise InputError(
            f"{file} holds numbers that are not finite, so it cannot be used. Delete {file.parent} "
            "and make the policy again."
        )
    return policy


def maker(project: Folder) -> str:
    """The command that made the policy."""
    record = project.record("train")
    return next((way for way in ("imitate", "adopt") if record and way in record.settings), "train")


def adopted_file(project: Folder) -> Path | None:
    """Where the policy that was trained elsewhere is, if the project's is that or came of it."""
    name = "policy.json" if maker(project) == "adopt" else ADOPTED
    return file if (file := project.path / "train" / name).exists() else None


def policy_at(project: Folder, simulation: "World", place: Place) -> Policy:
    path = Path(place)
    if (path / "realgap.toml").is_file():
        policy = usable_policy(Folder(path, project.say))
    elif path.suffix.lower() == ".onnx":
        raise InputError(
            f"{path} is a bare network. Bring it into a copy of the project with "
            f"{command('adopt', 'COPY', path)}, and give that copy."
        )
    elif (file := path / "policy.json" if path.is_dir() else path).is_file():
        policy = Policy.load(file)
    else:
        raise InputError(
            f"{path} holds no policy. Give a project, a policy.json, or a folder with one, such "
            f"as {project.path / 'history' / 'train-001'}."
        )
    given, own = policy.interface, simulation.task.interface
    for what in ("commands", "goals", "period"):
        if getattr(given, what) != getattr(own, what):
            raise InputError(
                f"{path} has the {what} {getattr(given, what)}, and {project.path} has "
                f"{getattr(own, what)}. Give a policy for the same robot, task and rate."
            )
    camera = simulation.task.rig.camera
    if given.image not in (None, camera and camera.shape):
        raise InputError(
            f"{path} sees pictures of {given.image}, and {project.path} has "
            f"{f'a camera of {camera.shape}' if camera else 'no camera'}. Set `camera` and "
            "`camera_size` under [task] as they were in its training."
        )
    return policy
