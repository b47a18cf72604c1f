"""Show a policy, live or as a video."""

import itertools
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
    from realgap.play.episodes import Show
    from realgap.play.video import write_video
    from realgap.play.window import live, no_window

    if (episodes is not None and episodes < 1) or seed < 0:
        raise InputError("Play 1 episode or more, with a seed of 0 or more.")
    if out and Path(out).exists():
        raise InputError(f"{out} exists, and stays as it is. Give --out another name.")
    simulation = world(project.reload())
    show = Show(simulation, policy_at(project, simulation, policy or project.path), seed)
    if not out and not (obstacle := no_window()):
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
