"""Show a policy, live or as a video."""

import itertools
from importlib.util import find_spec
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
    browser: bool = False,
    port: int = 8080,
) -> Path | None:
    """Show the policy in a window, or in a `browser` at `port` of this computer.

    With `out`, or with no display, write a video and return it.
    """
    from realgap.play.episodes import Show
    from realgap.play.video import write_video
    from realgap.play.window import live, no_window

    if (episodes is not None and episodes < 1) or seed < 0:
        raise InputError("Play 1 episode or more, with a seed of 0 or more.")
    if out and Path(out).exists():
        raise InputError(f"{out} exists, and stays as it is. Give --out another name.")
    if browser and (out or not 0 <= port < 65536):
        raise InputError("--browser writes no video, and takes a --port from 0 to 65535.")
    if browser and not find_spec("viser"):
        raise InputError('--browser needs viser: pip install ".[viewer]".')
    simulation = world(project.reload())
    played = policy_at(project, simulation, policy or project.path)
    if browser:
        from realgap.play.browser import serve

        for _ in serve(simulation, played, seed, episodes, port, project.say):
            pass
        return None
    show = Show(simulation, played, seed)
    if not out and not (obstacle := no_window()):
        live(show, episodes, project.say)
        return None
    if not out:
        project.say(f"{obstacle}, so this writes a video. --browser needs no display.")
        numbered = (project.path / f"play-{number}.gif" for number in itertools.count(1))
        out = next(path for path in numbered if not path.exists())
    try:
        write_video(show, episodes or 1, Path(out), project.progress, project.say)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error}. Give --out another place.") from None
    project.say(f"Wrote {out}.")
    return Path(out)
