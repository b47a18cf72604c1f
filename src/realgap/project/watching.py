"""Comparing two policies, and watching one. Neither changes a project's results."""

import itertools
import os
import subprocess
import sys
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.project.folder import Folder
from realgap.project.training import usable_policy, world

if TYPE_CHECKING:
    from realgap.tasks.environment import World
    from realgap.validate.compare import Comparison

Place = str | PathLike  # a project, a folder that holds a policy.json, or that file


def compare(
    project: Folder,
    other: Place,
    second: Place | None = None,
    trials: int | None = None,
    seed: int = 0,
) -> "Comparison":
    """The project's policy against `other`, or `other` against `second`, on the project's task."""
    from realgap.validate.compare import compare as paired

    arena, (a, b) = world(project.reload()), (other, second) if second else (project.path, other)
    policies = _policy(project, arena, a), _policy(project, arena, b)
    trials = project.settings.validation.suiting(*policies).trials if trials is None else trials
    if not 2 <= trials <= 100_000 or seed < 0:
        raise InputError("A comparison takes 2 to 100,000 trials, and a seed of 0 or more.")
    found = paired(arena, policies, (str(a), str(b)), trials, seed, project.progress)
    project.say(str(found))
    return found


def play(
    project: Folder,
    out: str | PathLike | None = None,
    episodes: int | None = None,
    seed: int = 0,
    policy: Place | None = None,
) -> Path | None:
    """Show the policy in a window. With `out`, or with no display, write a video and return it."""
    from realgap.validate.show import Show, live
    from realgap.validate.video import write_video

    if (episodes is not None and episodes < 1) or seed < 0:
        raise InputError("Play 1 episode or more, with a seed of 0 or more.")
    if out and Path(out).exists():
        raise InputError(f"{out} exists, and stays as it is. Give --out another name.")
    arena = world(project.reload())
    show = Show(arena, _policy(project, arena, policy or project.path), seed)
    if not out and not (obstacle := _no_window()):
        live(show, episodes, project.say)
        return None
    if not out:
        project.say(f"{obstacle}, so this writes a video.")
        numbered = (project.path / f"play-{number}.gif" for number in itertools.count(1))
        out = next(path for path in numbered if not path.exists())
    try:
        write_video(show, episodes or 1, Path(out), project.progress, project.say)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error}. Give --out another place.") from None
    project.say(f"Wrote {out}.")
    return Path(out)


def _no_window() -> str:
    """Why no window can open, if none can. MuJoCo's viewer would end the process."""
    if sys.platform == "darwin":
        return (
            "" if "MJPYTHON_BIN" in os.environ else "On macOS a window needs `mjpython -m realgap`"
        )
    probe = "import glfw; glfw.init(); glfw.window_hint(glfw.VISIBLE, 0); "
    probe += "raise SystemExit(not glfw.create_window(9, 9, '', None, None))"
    opened = subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0
    return "" if opened else "No window can be opened"


def _policy(project: Folder, arena: "World", place: Place) -> Policy:
    path = Path(place)
    if (path / "realgap.toml").is_file():
        policy = usable_policy(Folder(path, project.say))
    elif (file := path / "policy.json" if path.is_dir() else path).is_file():
        policy = Policy.load(file)
    else:
        raise InputError(
            f"{path} holds no policy. Give a project, a policy.json, or a folder with one, such "
            f"as {project.path / 'history' / 'train-001'}."
        )
    given, own = policy.interface, arena.task.interface
    for what in ("commands", "goals", "period"):
        if getattr(given, what) != getattr(own, what):
            raise InputError(
                f"{path} has the {what} {getattr(given, what)}, and {project.path} has "
                f"{getattr(own, what)}. Give a policy for the same robot, task and rate."
            )
    camera = arena.task.rig.camera
    if given.image not in (None, camera and camera.shape):
        raise InputError(
            f"{path} sees pictures of {given.image}, and {project.path} has "
            f"{f'a camera of {camera.shape}' if camera else 'no camera'}. Set `camera` and "
            "`camera_size` under [task] as they were in its training."
        )
    return policy
