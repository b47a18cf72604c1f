"""`realgap predict`: open-loop prediction of logs."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import SENT, Log
from realgap.project.cable import fill_tracked
from realgap.project.fit import hung, replayable, stored_fit, walks
from realgap.project.folder import Folder
from realgap.project.paths import Paths, as_paths


def predict(project: Folder, logs: Paths, out: str | PathLike, bands: bool = False) -> list[Path]:
    """Write each log to the folder `out`, filled in after its last measured position."""
    from realgap.identify.predict import predict as fill
    from realgap.project.recordings import load_logs, write_logs

    if not (paths := as_paths(logs)):
        raise InputError("No log was given. Name the files or folders to predict.")
    read = load_logs(project.reload(), paths)
    if changed := project.stale("fit"):
        project.say(
            f"The fit is stale: {', '.join(changed)} changed. Run `realgap identify` again."
        )
    fit = stored_fit(project)
    if not fit:
        project.say("There is no fit yet, so this is the model as it is.")
    robot, timestep = replayable(project, read), project.settings.simulator.timestep
    grounded, filled = np.array(walks(robot, read)), list(read)
    for walking in np.unique(grounded).tolist():
        group = np.flatnonzero(grounded == walking).tolist()
        own = hung(project) if grounded.any() and not walking else robot
        done = fill(own, [read[k] for k in group], fit, timestep, bands, walking)
        for k, log in zip(group, done, strict=True):
            filled[k] = log
    filled = fill_tracked(project, filled)
    if whole := [log.name for log, after in zip(read, filled, strict=True) if log is after]:
        project.say(
            f"Nothing to predict in {', '.join(whole[:5])}: the last row is measured. "
            "Empty the measured cells from where the prediction should start."
        )
    pairs = zip(read, filled, strict=True)
    for note in dict.fromkeys(n for log, after in pairs for n in after.notes[len(log.notes) :]):
        project.say(note)
    if empty := _left_empty(read, filled):
        project.say(
            f"These stay empty, since the simulator has nothing of that name: {', '.join(empty)}. "
            "If one is a joint's, give its name in the model under [logs.rename] in realgap.toml."
        )
    written = write_logs(filled, paths, Path(out))
    project.say(f"Wrote {len(written)} logs to {out}.")
    return written


def _left_empty(logs: Sequence[Log], filled: Sequence[Log]) -> list[str]:
    """The measured channels that end in empty cells."""
    names = [
        name
        for log, after in zip(logs, filled, strict=True)
        for name, values in after.channels.items()
        if name in log.channels and np.isnan(values[-1]) and name.rpartition(".")[2] not in SENT
    ]
    return list(dict.fromkeys(names))
