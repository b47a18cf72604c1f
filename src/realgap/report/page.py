"""report.html: one offline file that says why to trust a policy, or why not."""

import re
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from realgap.core.files import intact, read_json
from realgap.core.policy import Policy
from realgap.finetune.summary import FORMAT_VERSION as TUNING_VERSION
from realgap.identify.fit import Fit
from realgap.project.fit import stored_fit
from realgap.project.folder import STAGES, Folder
from realgap.project.stages.train import CURVES_VERSION
from realgap.report import plots
from realgap.report.validation import validation
from realgap.report.views import views


def render(project: Folder) -> str:
    records = {stage: record for stage in STAGES if (record := project.record(stage))}
    parts = ["fit", "training", "tuning", "verdict", "study", "real", "engines", "views", "cloning"]
    page: dict[str, Any] = dict.fromkeys(parts) | {"provenance": {}}
    if fit := stored_fit(project):
        page |= {"fit": fit, "parameters": _parameter_rows(fit)}
        page["motion"] = Markup(plots.motion(fit.examples) if fit.examples["channels"] else "")
        page["findings"] = read_json(project.result("fit", "check.json"), 1)["findings"]
    if "train" in records:
        page["training"] = read_json(project.result("train", "curves.json"), CURVES_VERSION)
        page["learning"] = Markup(plots.learning(page["training"]["curves"]))
        policy = Policy.load(project.result(project.policy_stage, "policy.json"))
        page["provenance"] = policy.provenance
        if "imitated" in policy.provenance:
            from realgap.project.stages.imitate import account

            page["cloning"] = account(policy.provenance["imitated"])
    if summaries := sorted(project.path.glob("finetune/*/summary.json")):
        page["tuning"] = tuning = read_json(summaries[-1], TUNING_VERSION)
        with intact(summaries[-1]):
            page["tuned"] = Markup(plots.tuning(tuning) if tuning["seconds"] else "")
    if "validation" in records:
        page |= validation(project)
    if project.settings.task.camera:
        page["views"] = views(project, second=bool(page["study"]))
    templates = Environment(
        loader=PackageLoader("realgap.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = lambda value: f"{0 if abs(value) < 1e-12 else value:.3g}"
    templates.filters["percent"] = lambda value: f"{value:.1%}"
    templates.filters["prose"] = _prose
    return templates.get_template("report.html").render(
        name=project.path.resolve().name,
        task=project.settings.task.name,
        records=records,
        stale={STAGES[stage]: changed for stage in records if (changed := project.stale(stage))},
        **page,
    )


def _prose(text: str) -> Markup:
    """Escaped, with what stands between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _parameter_rows(fit: Fit) -> dict[str, list[dict[str, Any]]]:
    """The parameters that the logs narrowed, and the rest."""
    found, prior = fit.parameters, fit.prior
    (low, high), trained = found.interval(), fit.plausible.only(found.names).interval()
    left = found.std / np.maximum(prior.std, 1e-300)
    rows: dict[str, list[dict[str, Any]]] = {"narrowed": [], "rest": []}
    for k, name in enumerate(found.names):
        rows["narrowed" if left[k] < 0.7 else "rest"].append(
            {
                "name": name,
                "unit": found.units[k],
                "prior": prior.mean[k],
                "value": found.mean[k],
                "interval": (low[k], high[k]) if found.std[k] else None,
                "trained": (trained[0][k], trained[1][k]),
                "left": min(left[k], 1),
                "at_bound": name in fit.at_bound,
            }
        )
    return rows
