"""A sweep's results: a row a run in a file, and a row a setting on the screen."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.files import write_atomic

PARAMETER = re.compile(r"[a-z]+/\S+$|(body|joint|motor|sensor)/")  # too many for the screen


@dataclass(frozen=True)
class Run:
    settings: dict[str, Any]  # those that were swept
    seed: int
    results: dict[str, float]
    path: Path  # of a whole project


def summary(runs: Sequence[Run]) -> str:
    groups: dict[tuple[str, ...], list[Run]] = {}
    for run in runs:
        groups.setdefault(tuple(map(json.dumps, run.settings.values())), []).append(run)
    names = [name for name in _measured(runs) if not PARAMETER.match(name)]
    rows = [[*runs[0].settings, "seeds", *names]]
    for values, group in groups.items():
        found = {n: [run.results[n] for run in group if n in run.results] for n in names}
        rows.append([*values, str(len(group)), *(_cell(n, found[n]) for n in names)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "Means ± the deviation over seeds. All of it is simulated."])


def write_table(runs: Sequence[Run], folder: Path, stage: str) -> Path:
    """The file's name follows from its runs, so that another sweep never replaces it."""
    text, names = io.StringIO(), _measured(runs)
    table = csv.writer(text, lineterminator="\n")
    table.writerow([*runs[0].settings, "seed", *map(_as_text, names), "project"])
    for run in runs:
        results = [run.results.get(name, "") for name in names]
        place = run.path.relative_to(folder).as_posix()
        table.writerow([*map(json.dumps, run.settings.values()), run.seed, *results, place])
    digest = hashlib.sha256(" ".join(run.path.parent.name for run in runs).encode()).hexdigest()
    write_atomic(file := folder / f"{stage}-{digest[:8]}.csv", text.getvalue())
    return file


def _measured(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.results))


def _cell(name: str, values: list[float]) -> str:
    if name == "passed" or not values:
        return f"{sum(values)} of {len(values)}"
    form = {"success": ".1%", "steps": ",.0f"}.get(name, ".3g")
    if len(values) == 1:
        return format(values[0], form)
    cell = f"{np.mean(values):{form}} ± {np.std(values, ddof=1):{form}}"
    return f"{cell} ({min(values):.0%} to {max(values):.0%})" if name == "success" else cell


def _as_text(name: str) -> str:
    """A spreadsheet would take some names for formulas."""
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name
