"""What the page shows of a validation."""

from typing import Any

from markupsafe import Markup

from realgap.core.files import intact, read_json
from realgap.project.folder import Folder
from realgap.project.stages.validate import ENGINES_VERSION, stored_study
from realgap.report import plots
from realgap.validate.conditions import WIDER
from realgap.validate.engines import available
from realgap.validate.estimates import Estimate, difference
from realgap.validate.flags import Gauge
from realgap.validate.real import Real
from realgap.validate.study import Study
from realgap.validate.verdict import Verdict, success_interval

PLOTTED = 9  # margins


def validation(project: Folder) -> dict[str, Any]:
    verdict, folder = Verdict.load(project.result("validation", "verdict.json")), project.path
    page: dict[str, Any] = {"verdict": verdict, "films": plots.films(verdict.film)}
    if not (study := stored_study(project)):
        return page
    real_file, engines_file = (folder / "validation" / n for n in ("real.json", "engines.json"))
    real = Real.load(real_file) if real_file.exists() else None
    page |= {"study": study, "real": real, "gaps": _gaps(study, real), "wider": WIDER}
    page |= {"gauges": [Gauge(**gauge) for gauge in study.gauges]}
    page["failing"] = failing = [row for row in study.margins if row["room"] is not None]
    page["margins"] = Markup(plots.margins(failing[:PLOTTED]) if failing else "")
    page |= {"drake": project.settings.validation.drake, "has_drake": available()}
    if engines_file.exists():
        page["engines"] = engines = read_json(engines_file, ENGINES_VERSION)
        with intact(engines_file):
            counts = engines["successes"]["drake"], engines["trials"]
            page["in_drake"] = Estimate(counts[0] / counts[1], *success_interval(*counts))
            page["open_loop"] = Markup(plots.engines(engines["open_loop"]))
    return page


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
