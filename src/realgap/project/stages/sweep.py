"""Run a stage for every combination of some settings, and for several seeds of each."""

import itertools
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from realgap.core.errors import InputError, unknown
from realgap.core.files import write_atomic
from realgap.jobs import Job, JobsFailed, run_jobs
from realgap.jobs.job import pack, unpack
from realgap.learn.curves import Record
from realgap.project.folder import Folder
from realgap.project.paths import Paths, as_paths
from realgap.project.policy import usable_policy
from realgap.project.settings import TABLES, Settings, checked, stored_name
from realgap.project.stages.identify import identify
from realgap.project.stages.train import train
from realgap.project.stages.validate import validate
from realgap.project.sweep_table import Run, summary, write_table
from realgap.project.world import world

FITTING = ("robot", "simulator", "identify", "logs")
# The tables of realgap.toml that bear on each kind of sweep.
STAGES = {
    "identify": FITTING,
    "train": (*FITTING, "task", "vary", "train", "validate"),
    "validate": ("simulator", "vary", "validate"),
}


def sweep(
    project: Folder,
    settings: Mapping[str, Sequence[Any]] | None = None,
    logs: Paths = (),
    *,
    stage: str = "train",
    seeds: int = 3,
    workers: int | None = None,
    cluster: str | None = None,
    threads: int = 1,
) -> list[Run]:
    """Each run is a copy of the project, with `settings` such as {"train.entropy": [0, 0.01]}.

    "identify" refits the logs. "train" does so too if given any, then trains and validates.
    "validate" tests the project's own policy. The project's own results stay as they are.
    """
    paths, settings = as_paths(logs), dict(settings or {})
    _check_plan(settings, stage, seeds, bool(paths))
    base = project.reload().settings.model_dump(mode="json", by_alias=True, exclude_unset=True)
    base.setdefault("validate", {})["gate_only"] = True
    if stage == "validate":
        usable_policy(project)  # It says if the policy is stale.
    sent = {f"logs/{k}/{path.resolve().name}": path for k, path in enumerate(paths)}
    jobs, plans = {}, {}
    for values in itertools.product(*settings.values()):
        chosen = dict(zip(settings, values, strict=True))
        label = "".join(f"{key}={json.dumps(value)} " for key, value in chosen.items())
        content = _changed(base, chosen)
        own = checked(content, label.strip() or "realgap.toml")
        files = _files(project, own, stage, bool(paths))
        _rehearse(project, content, files, stage, label)
        first = own.model_dump(by_alias=True)[stage]["seed"]
        for seed in range(first, first + seeds):
            tables = {stage, "identify"} if paths else {stage}
            seeded = _changed(content, {f"{table}.seed": seed for table in sorted(tables)})
            arguments = {"content": seeded, "stage": stage, "logs": list(sent)}
            name = f"{stage} {label}seed={seed}"
            jobs[name], plans[name] = Job(_run, arguments, files | sent), (chosen, seed)
    folder, failure = project.path / "sweeps", None
    options: dict[str, Any] = {"workers": workers, "cluster": cluster, "threads": threads}
    try:
        done = run_jobs(jobs, folder / "runs", progress=project.progress, **options)
    except JobsFailed as error:
        done, failure = error.done, error
    runs = [Run(*plans[name], each.value, each.out) for name, each in done.items()]
    if runs:
        if earlier := sum(each.earlier for each in done.values()):
            project.say(f"{earlier} of {len(jobs)} runs were already finished.")
        file = write_table(runs, folder, stage)
        project.say(f"{summary(runs)}\nWrote {file}. It names each run's folder, a whole project.")
    if failure:
        raise failure
    return runs


def _check_plan(settings: Mapping[str, Sequence], stage: str, seeds: int, refit: bool) -> None:
    if stage not in STAGES:
        raise unknown("stage", stage, STAGES)
    if seeds < 1:
        raise InputError("A sweep needs at least one seed.")
    if refit == (stage == "validate") and stage != "train":
        raise InputError(f"A sweep of {stage} takes {'no logs' if refit else 'the logs to fit'}.")
    for key, values in settings.items():
        table, *rest = _parts(key)
        if table not in (*TABLES, "vary") or not rest:
            raise unknown(
                "setting", key, (f"{t}.{k}" for t in TABLES for k in TABLES[t].model_fields)
            )
        if table not in STAGES[stage]:
            fix = "Leave out --stage" if table in STAGES["train"] else "Leave it out"
            raise InputError(f"{key} has no bearing on a sweep of {stage}. {fix}.")
        if table in ("identify", "logs") and not refit:
            raise InputError(f"{key} matters only to a new fit. Give the logs too.")
        if rest == ["seed"] and (table == stage or table == "identify"):
            raise InputError(f"{key} is what --seeds counts through. Give that instead.")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"{key} needs a list of values, and has {values!r}.")
        try:
            tomlkit.item(json.loads(json.dumps(values)))
        except (TypeError, ValueError):
            raise InputError(f"{key} cannot be {values!r}. Give numbers, text or lists.") from None
    if len({tuple(_parts(key)) for key in settings}) < len(settings):
        raise InputError("A setting is given twice, in different spellings. Keep one.")


def _parts(key: str) -> list[str]:
    """A table, a setting, and perhaps a name within that. Names may hold dots of their own."""
    table, _, rest = key.strip().partition(".")
    ours = [table] if stored_name(table) == "vary" else [table, rest.partition(".")[0]]
    name = rest if len(ours) == 1 else rest.partition(".")[2]
    return [*map(stored_name, filter(None, ours)), *filter(None, [name.strip("\"'")])]


def _changed(content: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    copy = json.loads(json.dumps(content))
    for key, value in chosen.items():
        *outer, last = _parts(key)
        place = copy
        for name in outer:
            if not isinstance(place := place.setdefault(name, {}), dict):
                raise InputError(f"{key}: `{name}` has no parts. Give whole values for it.")
        if outer == ["vary"]:
            place.pop(last, None)  # The last line that matches a name is the one that counts.
            value = value if isinstance(value, Mapping) else {"value": value}
        place[last] = value
    return copy


def _files(project: Folder, settings: Settings, stage: str, refit: bool) -> dict[str, Path]:
    """What a run needs of the project. It lands in out/, which comes back as a project."""
    from realgap.tasks.catalog import own_files

    names = [settings.robot.model, *own_files(settings.task)]
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{name} lies outside {project.path}. Move it in, so it can travel.")
    names[0] = Path(names[0]).parts[0]  # with its assets
    results = [] if refit else ["fit"]
    if stage == "validate":
        results += [f"{s}/{f}.json" for s in ("train", "distill") for f in ("policy", "stage")]
    elif stage == "train" and settings.train.worst < 1:
        results.append("validation")
    names += [name for name in results if (project.path / name).exists()]
    return {f"out/{name}": project.path / name for name in names}


def _rehearse(project: Folder, content: dict, files: dict, stage: str, label: str) -> None:
    """Find what would stop a run, before any has started."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack(pack(files), Path(scratch))
        try:
            trial = _open(content, Path(scratch, "out"))
            if stage == "train" and (changed := trial.stale("fit")):
                raise InputError(f"The fit is stale: {', '.join(changed)} changed. Give the logs.")
            _ = trial.robot if stage == "identify" else world(trial)
        except InputError as error:
            message = str(error).replace(str(Path(scratch, "out")), str(project.path))
            raise InputError(f"{label.strip()}: {message}".removeprefix(": ")) from None


def _open(content: dict[str, Any], folder: Path) -> Folder:
    write_atomic(folder / "realgap.toml", tomlkit.dumps(content))
    return Folder(folder)


def _run(content: dict[str, Any], stage: str, logs: list[str]) -> dict[str, float]:
    project, results = _open(content, Path("out")), {}
    if logs:
        fit = identify(project, logs)
        results["fit error, mrad or mm"] = 1000 * fit.errors["fit"]
        if stage == "identify":
            return results | {name: fit.parameters[name] for name in fit.parameters.names}
    if stage == "train":
        train(project)
        results["steps"] = Record.load(project.path / "train").steps
    verdict = validate(project)
    metrics = {name: mean for name, (mean, _) in verdict.metrics.items()}
    return {"success": verdict.rate, "passed": verdict.passed} | metrics | results
