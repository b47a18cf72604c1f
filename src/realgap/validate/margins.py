"""Sweep each group of parameters to where the policy fails, and rank the groups by their room."""

from typing import Any

import numpy as np

from realgap.env.rollout import Trials
from realgap.sim.catalog import KINDS
from realgap.validate.axes import Axes, Axis
from realgap.validate.bench import Bench, Experiment
from realgap.validate.edges import PLACES, Curves, Evidence

ROUNDS = 4  # batches, each placed by those before it
THIN = 1.0  # plausible errors of room
WIDEN = 1.5  # plausible errors that a suggested range reaches
READINGS = {"base.position": "m", "object.position": "m", ".position": "rad"}
READINGS |= {".velocity": "rad/s", ".gyro": "rad/s", ".accel": "m/s²"}


class Sweep:
    """The evidence on every axis. The gate's trials count too, each at its own place."""

    def __init__(self, axes: Axes, gate: Trials) -> None:
        curves, tried = Curves(float(gate.success.mean())), axes.widened(gate.parameters)
        self.axes = axes
        self.found = [
            Evidence(curves, (a.ends[0] / a.scale, a.ends[1] / a.scale)) for a in axes.all
        ]
        for axis, evidence in zip(axes.all, self.found, strict=True):
            evidence.add(axis.place(tried) / axis.scale, gate.success)

    def run(self, bench: Bench, episodes: int) -> Experiment:
        for number in range(ROUNDS):
            plan = _plan(self.found, episodes // ROUNDS, first=not number)
            if not (count := sum(map(len, plan))):
                break
            cuts = np.cumsum([len(places) for places in plan])[:-1]
            drawn = np.split(self.axes.widened(bench.draw(f"margins {number}", count)), cuts)
            each = zip(self.axes.all, drawn, plan, strict=True)
            scores = yield np.vstack([axis.moved(rows, at * axis.scale) for axis, rows, at in each])
            outcomes = np.split(scores.success, cuts)
            for evidence, places, success in zip(self.found, plan, outcomes, strict=True):
                evidence.add(places, success)
        return self.margins()

    def margins(self) -> list[dict[str, Any]]:
        """A row an axis, by the trials so far, with the least room first."""
        rows = map(_margin, self.axes.all, self.found)
        return sorted(rows, key=lambda row: np.inf if row["room"] is None else row["room"])


def _plan(found: list[Evidence], count: int, first: bool) -> list[np.ndarray]:
    """For each axis, the places to try. Many hold to their ends, so those come first."""
    if first:
        ends = [
            [r * way for r, way in zip(e.reach, (-1, 1), strict=True) if r > 0.1] for e in found
        ]
        return [np.repeat(own, max(3, count // sum(map(len, ends)))) for own in ends]
    doubts = np.array([[evidence.doubt(0), evidence.doubt(1)] for evidence in found])
    shares = np.round(count * doubts / max(doubts.sum(), 1e-9)).astype(int)
    return [
        np.concatenate([evidence.next_places(side, own[side]) for side in (0, 1)])
        for evidence, own in zip(found, shares, strict=True)
    ]


def _margin(axis: Axis, evidence: Evidence) -> dict[str, Any]:
    def value(places: Any) -> Any:
        return (axis.centre + np.asarray(places, float)).tolist()

    row: dict[str, Any] = {"below": None, "above": None, "room": None, "thin": False}
    for side, (key, way) in enumerate([("below", -1), ("above", 1)]):
        near, likely, far = evidence.edge(side, np.array([0.05, 0.5, 0.95]))
        if evidence.reach[side] > 0.1 and np.isfinite(likely):
            ends = sorted([way * near, way * min(far, evidence.reach[side])])
            row[key] = value(axis.scale * np.array([way * likely, *ends]))
            if row["room"] is None or likely < row["room"]:
                row |= {"room": float(likely), "side": key}
                row["thin"] = bool(likely < THIN and far < WIDEN)
    counts = evidence.wins + evidence.losses
    points = np.column_stack([value(axis.scale * PLACES), evidence.curve(), evidence.wins, counts])
    return row | {
        "pattern": axis.pattern,
        "meaning": KINDS[axis.kind].meaning,
        "unit": _unit(axis),
        "centre": axis.centre,
        "error": axis.scale,
        "trained": value(axis.trained),
        "fitted": value(axis.fitted) if axis.fitted else None,
        "swept": value(axis.ends),
        "points": points.tolist(),  # each: a value, the fitted success there, successes, trials
        "measure": _measure(axis),
        "widen": _widen(axis),
    }


def _unit(axis: Axis) -> str:
    unit = "×" if axis.relative else KINDS[axis.kind].unit
    if unit == "reading":
        return next((own for ending, own in READINGS.items() if ending in axis.pattern), "")
    return "" if unit == "1" else unit


def _measure(axis: Axis) -> str:
    if not axis.fitted:
        return f"No log gives it: {axis.check}"
    if axis.doubt > 0.3 * axis.scale:
        return "The logs leave it in doubt: record what `realgap excite` designs, and fit again"
    return f"The logs pin it down, but it may differ on the day: {axis.check}"


def _widen(axis: Axis) -> str:
    """A line for [vary], which is relative to the model's or the fit's value."""
    places = np.clip([-WIDEN * axis.scale, WIDEN * axis.scale], *axis.ends) + axis.centre
    if not axis.relative and not axis.ends[0]:
        places[0] = KINDS[axis.kind].low
    if axis.relative:
        how, (low, high) = "scale", places / axis.stated
    else:
        alone = not axis.stated or (len(axis.columns) == 1 and not axis.fitted)
        how, (low, high) = ("set", places) if alone else ("add", places - axis.stated)
    low, high = (0 if abs(end) < 0.01 * axis.scale else end for end in (low, high))
    shared = ", shared = true" if axis.kind.endswith(("delay", "lag")) else ""
    return f'"{axis.pattern}" = {{ uniform = [{low:.3g}, {high:.3g}], how = "{how}"{shared} }}'
