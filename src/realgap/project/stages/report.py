"""Gather the results that there are into one page."""

from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from jinja2 import TemplateError

from realgap.core.errors import InputError
from realgap.core.files import MISSHAPEN, damaged, intact, read_json, write_atomic
from realgap.core.policy import Policy
from realgap.learn.curves import Record
from realgap.project.fit import stored_fit
from realgap.project.folder import STAGES, Folder
from realgap.project.stages.imitate import account
from realgap.project.stages.validate import ENGINES_VERSION, stored_study
from realgap.project.world import world
from realgap.schema import load


def report(project: Folder) -> Path:
    """Write report.html from the results that there are."""
    from realgap.report.page import render

    try:
        page = render(**_results(project.reload()))
    except (*MISSHAPEN, TemplateError) as error:  # The files' checks cannot reach every detail.
        if not (files := _suspects(project)):
            raise
        raise damaged(" or ".join(files), f"{type(error).__name__}: {error}") from None
    write_atomic(file := project.path / "report.html", page)
    project.say(f"Wrote {file}.")
    return file


def _results(project: Folder) -> dict[str, Any]:
    from realgap.diagnose import Finding
    from realgap.finetune import summary
    from realgap.render.film import Film
    from realgap.report.films import replayed
    from realgap.report.views import views
    from realgap.validate.real import Real
    from realgap.validate.verdict import Verdict

    path, settings = project.path, project.settings
    records = {stage: record for stage in STAGES if (record := project.record(stage))}
    found: dict[str, Any] = {"name": path.resolve().name, "task": settings.task.name}
    found |= {"records": records, "drake": settings.validation.drake}
    found["stale"] = {STAGES[s]: [*map(_shown, project.stale(s))] for s in records}
    if "fit" in records:
        found["fit"] = fit = stored_fit(project)
        with suppress(InputError):  # The model may have gone, and the fit still has its page.
            found["replays"] = (
                fit and fit.examples["channels"] and replayed(project.robot, fit.examples)
            )
        found["logs"] = [(_shown(log), digest) for log, digest in records["fit"].logs.items()]
        with intact(file := path / "fit" / "check.json"):
            found["findings"] = [Finding(**each) for each in read_json(file, 1)["findings"]]
    if "train" in records:
        made = Policy.load(project.result(project.policy_stage, "policy.json")).provenance
        found |= {"training": Record.load(path / "train"), "provenance": made}
        found["cloning"] = account(made["imitated"]) if "imitated" in made else ""
        if origin := made.get("adopted"):
            found["cloning"] = f"It was trained elsewhere, and adopted from `{origin['file']}`."
            found["cloning"] += " Training then went on from it." * ("steps" in made)
    if summaries := sorted(path.glob("finetune/*/summary.json")):
        found["tuning"] = load(summary.Summary, summaries[-1], summary.FORMAT_VERSION)
    if "validation" in records:
        found["verdict"] = Verdict.load(path / "validation" / "verdict.json")
        found["study"] = stored_study(project)
        if (file := path / "validation" / "film.json").exists():
            found["trials"] = Film.load(file)
        if (file := path / "validation" / "real.json").exists():
            found["real"] = Real.load(file)
        if (file := path / "validation" / "engines.json").exists():
            found["engines"] = read_json(file, ENGINES_VERSION)
    if settings.task.camera:
        try:
            found["views"] = views(world(project), second=bool(found.get("study")))
        except InputError as error:  # The results that there are still deserve their page.
            found["views"] = {"error": str(error).replace(str(path / "_")[:-1], "")}
    return found


def _shown(name: str) -> str:
    """Of a path that leaves the project, only the end: the rest would describe this computer."""
    parts = PureWindowsPath(name).parts
    return "/".join(["..", *(p for p in parts[-2:] if p != "..")]) if ".." in parts else name


def _suspects(project: Folder) -> list[str]:
    """The results that were edited, or else those that have no hash to vouch for them."""
    names = [name for stage in STAGES for name in project.edited(stage) if name.endswith(".json")]
    files = [project.path / name for name in names if not name.startswith("export")]
    if not files:
        for stage in ("fit", "train", "validation"):
            if record := project.record(stage):
                own = sorted((project.path / stage).glob("*.json"))
                files += [f for f in own if f.name not in ("stage.json", *record.files)]
        files += sorted(project.path.glob("finetune/*/summary.json"))[-1:]
    return [str(file) for file in files]
