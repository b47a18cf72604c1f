"""Sweep each group of parameters to where the policy fails, and rank the groups by their room."""

from typing import Any

import numpy as np

from realgap.env.rollout import Trials
from realgap.sim.catalog import KINDS
from realgap.validate.axes import Axes, Axis
from realgap.validate.bench import Bench, Experiment
from realgap.validate.edges import PLACES, SHOWN_BY, Curves, Evidence

ROUNDS = 4  # batches, each placed by those before it
CONFIRMING = (0.6, 0.9)  # then batches at these quantiles of each edge that no trials show yet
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
        for number in range(ROUNDS + len(CONFIRMING)):
            if number < ROUNDS:
                plan = _plan(self.found, episodes // ROUNDS, first=not number)
            else:
                plan = _confirm(self.found, episodes // ROUNDS, CONFIRMING[number - ROUNDS])
            if not (count := sum(map(len, plan))):
                continue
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


def _confirm(found: list[Evidence], count: int, level: float) -> list[np.ndarray]:
    """Trials at one place for each edge that is only inferred, the nearest edges first."""
    wanted = []
    for k, evidence in enumerate(found):
        for side, way in enumerate((-1, 1)):
            likely, aim = evidence.edge(side, np.array([0.5, level]))
            reach, proof = evidence.reach[side], evidence.proof(side)
            aim = float(np.clip(aim, -evidence.reach[1 - side], reach))
            if reach > 0.1 and np.isfinite(likely) and (not proof or proof.place > aim + 1e-9):
                wanted.append((likely, k, way * aim))
    each, plan = SHOWN_BY + 2, [np.zeros(0)] * len(found)
    for _, k, place in sorted(wanted)[: max(count // each, 8)]:
        plan[k] = np.append(plan[k], np.full(each, place))
    return plan


def _margin(axis: Axis, evidence: Evidence) -> dict[str, Any]:
    def value(places: Any) -> Any:
        lowest = 0 if axis.relative else KINDS[axis.kind].low
        return np.maximum(axis.centre + np.asarray(places, float), lowest).tolist()

    row: dict[str, Any] = {"below": None, "above": None, "room": None, "thin": False}
    row |= {"shown": {}, "suspected": False, "coupled": axis.coupled}
    for side, (key, way) in enumerate([("below", -1), ("above", 1)]):
        near, likely, far = evidence.edge(side, np.array([0.05, 0.5, 0.95]))
        if evidence.reach[side] <= 0.1 or not np.isfinite(likely):
            continue
        if not (proof := evidence.proof(side)):
            row["suspected"] = True
            continue
        span = np.array([min(near, proof.place), max(far, proof.place)])
        ends = np.sort(np.clip(way * axis.scale * span, *axis.ends))
        row[key] = value(np.clip([way * axis.scale * proof.place, *ends], *axis.ends))
        start = value(np.clip(way * axis.scale * proof.start, *axis.ends))
        row["shown"][key] = {"from": start, "successes": proof.successes, "trials": proof.trials}
        room = min(float(likely), proof.place)  # The trials that show it may lie well past it.
        if row["room"] is None or room < row["room"]:
            row |= {"room": room, "side": key}
            row["thin"] = bool(likely < THIN and max(far, proof.place) < WIDEN)
    grid, counts = axis.centre + axis.scale * PLACES, evidence.wins + evidence.losses
    points = np.column_stack([grid, evidence.curve(), evidence.wins, counts])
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
        "widen": _widen(axis, row.get("side", "above")),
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
        return "The logs leave it uncertain: record what `realgap excite` designs, and fit again"
    return f"The logs pin it down, but it may differ on the day: {axis.check}"


def _widen(axis: Axis, side: str) -> str:
    """A line for [randomization], which is relative to the model's or the fit's value."""
    places = np.clip([-WIDEN * axis.scale, WIDEN * axis.scale], *axis.ends) + axis.centre
    if not axis.relative and not axis.ends[0]:
        places[0] = KINDS[axis.kind].low
    if axis.relative:
        how, (low, high) = "scale", places / axis.stated
    else:
        alone = not axis.stated or (len(axis.columns) == 1 and not axis.fitted)
        how, (low, high) = ("set", places) if alone else ("add", places - axis.stated)
    if how == "add" and low < 0 <= KINDS[axis.kind].low:  # Taking away could pass zero.
        fewer = "scale", (places[0] / axis.stated, max(places[1] / axis.stated, 1))
        how, (low, high) = fewer if side == "below" else ("add", (0, max(high, 0)))
    low, high = (
        0 if abs(end) < 0.01 * (axis.scale if how != "scale" else 1) else end for end in (low, high)
    )
    shared = ", shared = true" if axis.kind.endswith(("delay", "lag")) else ""
    return f'"{axis.pattern}" = {{ uniform = [{low:.3g}, {high:.3g}], how = "{how}"{shared} }}'
