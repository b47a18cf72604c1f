"""`realgap excite`: the commands to record next."""

import itertools
from os import PathLike
from pathlib import Path

from realgap.core.errors import InputError
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder


def excite(
    project: Folder,
    out: str | PathLike | None = None,
    seconds: float = 20.0,
    amplitude: float = 0.3,
    seed: int = 0,
) -> Path:
    """Write the commands to record next, as a tidy log. See `identify.excite.excite`."""
    from realgap.identify.excite import excite as design
    from realgap.importers import load_robot
    from realgap.logs import write_log
    from realgap.sim.soft import rigid

    # An amplitude is a share of a joint's own range, however far a policy may aim past it.
    options = project.reload().settings.robot.model_copy(update={"overshoot": False})
    robot, fit = load_robot(project.path / options.model, options)[0], stored_fit(project)
    numbered = (project.path / f"excitation-{number}.csv" for number in itertools.count(1))
    file = Path(out) if out else next(path for path in numbered if not path.exists())
    if file.exists():
        raise InputError(f"{file} exists, and stays as it is. Give --out another name.")
    log, left = design(rigid(robot), fit, seconds, amplitude, seed, project.progress)
    write_log(log, file)
    most = ", ".join(
        f"{name} to {left[name]:.0%}" for name in sorted(left, key=left.__getitem__)[:5]
    )
    basis = "the fit" if fit else "the nominal model, so start with a low --amplitude"
    project.say(
        f"Wrote {file}. Play it from rest at home, and log the positions beside the commands.\n"
        f"It should narrow the intervals of {most}.\n"
        f"Its limits were checked in simulation on {basis}. Collisions were not checked."
    )
    return file
