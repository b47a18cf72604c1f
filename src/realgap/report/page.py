"""report.html: one offline file that says why to trust a policy, or why not."""

import base64
import hashlib
import re
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from realgap.core import inertia
from realgap.core.parameters import Parameters
from realgap.identify.fit import Fit
from realgap.report import films, plots
from realgap.report.summary import summarise
from realgap.validate.conditions import WIDER
from realgap.validate.coverage import MUCH
from realgap.validate.engines import available
from realgap.validate.estimates import Estimate, difference
from realgap.validate.flags import Gauge
from realgap.validate.real import Real
from realgap.validate.study import Study
from realgap.validate.verdict import success_interval

PLOTTED = 9  # margins
OPTIONAL = ("fit", "training", "cloning", "tuning", "verdict", "study", "real", "engines", "views")
FILMS = ("trials", "replays")


def render(**results: Any) -> str:
    """`results` are the stages', as plain values. A section whose result is absent is left out."""
    page: dict[str, Any] = {**dict.fromkeys(OPTIONAL + FILMS), "provenance": {}, **results}
    if fit := page["fit"]:
        page["parameters"] = _parameter_rows(fit)
        page["motion"] = Markup(plots.motion(fit.examples) if fit.examples["channels"] else "")
    if training := page["training"]:
        page["learning"] = Markup(plots.learning(training.curves))
    if tuning := page["tuning"]:
        page["tuned"] = Markup(plots.tuning(vars(tuning)) if tuning.seconds else "")
    if (verdict := page["verdict"]) and verdict.film:
        page["trials"] = films.from_lines(verdict.film)
    if study := page["study"]:
        page |= {"gaps": _gaps(study, page["real"]), "wider": WIDER, "has_drake": available()}
        page["much"] = MUCH
        page["gauges"] = [Gauge(**gauge) for gauge in study.gauges]
        page["failing"] = failing = [row for row in study.margins if row["room"] is not None]
        page["margins"] = Markup(plots.margins(failing[:PLOTTED]) if failing else "")
    if (engines := page["engines"]) is not None:
        counts = engines["successes"]["drake"], engines["trials"]
        page["in_drake"] = Estimate(counts[0] / counts[1], *success_interval(*counts))
        page["open_loop"] = Markup(plots.engines(engines["open_loop"]))
    page["summary"], page["scripts"] = summarise(page), []
    if any(page[name] for name in FILMS):
        player = files("realgap.report") / "templates" / "player.js"
        page["scripts"] = [films.library(), player.read_text("utf-8")]
    page["permitted"] = " ".join(map(_permit, page["scripts"])) or "'none'"
    templates = Environment(
        loader=PackageLoader("realgap.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = lambda value: f"{0 if abs(value) < 1e-12 else value:.3g}"
    templates.filters["percent"] = lambda value: f"{value:.1%}"
    templates.filters |= {"prose": _prose, "plain": asdict}
    return templates.get_template("report.html").render(page)


def _permit(script: str) -> str:
    """The page's policy lets only these scripts run, whatever a user's names hold."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _gaps(study: Study, real: Real | None) -> list[dict[str, Any]]:
    """A gap is the change from the typical robot, as training simulates it."""
    rows = []
    for name, typical in study.typical.items():
        unseen, measured = study.unseen[name], real.measures.get(name) if real else None
        rows.append(
            {
                "name": name,
                "share": name == "success" or "share" in name,
                "typical": typical,
                "unseen": unseen,
                "predicted_gap": difference(unseen, typical),
                "real": measured,
                "real_gap": measured and difference(measured, typical),
            }
        )
    return rows


def _prose(text: str) -> Markup:
    """Escaped, with what stands between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _parameter_rows(fit: Fit) -> dict[str, list[dict[str, Any]]]:
    """The base parameters, the others that the logs narrowed, and the rest."""
    parts = fit.parameters, fit.prior, fit.plausible
    base = _rows(fit, *map(fit.combined, parts))
    rows = {"base": base, "narrowed": [], "rest": []}
    for row, terms in zip(base, fit.base_parameters, strict=True):
        row |= {"terms": list(terms.items())[1:], "at_bound": row["at_bound"] and len(terms) == 1}
    alone = {row["name"] for row in base if not row["terms"]}
    for row in _rows(fit, *parts):
        inertial = row["name"].rpartition("/")[2] in (*inertia.QUANTITIES, "armature")
        if base and inertial and row["interval"]:  # Its interval would be only the prior's doing.
            row |= {"interval": None, "left": 1, "why": "not identifiable alone"}
        if row["name"] not in alone:
            rows["narrowed" if row["left"] < 0.7 else "rest"].append(row)
    return rows


def _rows(fit: Fit, found: Parameters, prior: Parameters, wide: Parameters) -> list[dict[str, Any]]:
    (low, high), trained = found.interval(), wide.only(found.names).interval()
    left = found.std / np.maximum(prior.std, 1e-300)
    return [
        {
            "name": name,
            "terms": [],
            "unit": found.units[k],
            "prior": prior.mean[k],
            "value": found.mean[k],
            "interval": (low[k], high[k]) if found.std[k] else None,
            "why": "known, or read straight from the logs",
            "trained": (trained[0][k], trained[1][k]),
            "left": min(left[k], 1),
            "at_bound": name in fit.at_bound,
        }
        for k, name in enumerate(found.names)
    ]
