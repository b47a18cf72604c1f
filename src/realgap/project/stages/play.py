"""Show a policy, live or as a video."""

import itertools
import os
import subprocess
import sys
from os import PathLike
from pathlib import Path

from realgap.core.errors import InputError
from realgap.project.folder import Folder
from realgap.project.policy import Place, policy_at
from realgap.project.world import world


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
    simulation = world(project.reload())
    show = Show(simulation, policy_at(project, simulation, policy or project.path), seed)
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
