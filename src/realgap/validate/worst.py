"""Search for the plausible robot on which a policy does worst.

Every candidate is an ordinary draw, so it keeps the fit's correlations and cannot leave the
ranges. A regression on the trials so far says which of them are worth an episode. The worst then
takes each group that is drawn on its own from the draw that lies toward that group's failure.
"""

import numpy as np
from scipy.stats import rankdata

from realgap.env.rollout import Trials
from realgap.validate.axes import ABSENT, Axes
from realgap.validate.bench import Bench, Experiment, Scores
from realgap.validate.estimates import estimate
from realgap.validate.margins import Sweep

CANDIDATES = 4096
ROUNDS = 3
TAIL = 100  # one draw in this many lies further out than that which a group is taken from


def search(bench: Bench, sweep: Sweep, gate: Trials, episodes: int) -> Experiment:
    """What the worst robot is like and how the policy does on it, and the robots that failed."""
    axes, count = sweep.axes, min(max(episodes // (ROUNDS + 1), 8), CANDIDATES // (ROUNDS + 1))
    candidates = axes.widened(bench.draw("candidates", CANDIDATES))
    features = _features(axes, np.vstack([candidates, axes.widened(gate.parameters)]))
    seen, runs = CANDIDATES + np.arange(len(gate.success)), [Scores(gate.success, gate.reward)]
    for _ in range(ROUNDS):
        predicted = features @ _regress(features[seen], _badness(runs))
        predicted[seen] = -np.inf
        chosen = np.argsort(-predicted[:CANDIDATES])[:count]
        runs.append((yield candidates[chosen]))
        seen = np.concatenate([seen, chosen])
    badness, own = _badness(runs), slice(len(gate.success), None)
    predicted = features[seen[own]] @ _regress(features[seen], badness)
    worst = candidates[seen[own][np.argmax(predicted + 0.3 * badness[own])]].copy()
    by_pattern, traits = {axis.pattern: axis for axis in axes.all}, []
    for row in (row for row in sweep.margins() if row["room"] is not None):
        axis = by_pattern[row["pattern"]]
        places = axis.place(candidates) * (1 if row["side"] == "above" else -1)
        if not axis.fitted:
            worst[axis.columns] = candidates[np.argsort(places)[-CANDIDATES // TAIL], axis.columns]
        above = float(np.mean(axis.place(candidates) < axis.place(worst)))
        if np.ptp(places) > 1e-6 * axis.scale and abs(above - 0.5) > 0.4:
            traits.append({"pattern": axis.pattern, "above": above})
    # Its own trial helped to pick it, so only fresh ones say how bad it is.
    again = yield np.tile(worst, (count, 1))
    success, names = np.concatenate([run.success for run in runs[1:]]), bench.world.population.names
    found = {
        "candidates": CANDIDATES,
        "trials": count,
        "success": estimate(again.success),
        "searched": len(success),
        "searched_success": estimate(success),
        "traits": traits[:5],
        "robot": dict(zip(names, worst.tolist(), strict=False)),
    }
    failed = np.vstack([candidates[seen[own][~success]], *[worst] * (not again.success.all())])
    return found, np.unique(failed[:, : len(names)], axis=0)


def _badness(runs: list[Scores]) -> np.ndarray:
    """Failures are rare, so a low reward counts as a step toward one."""
    success, reward = map(np.concatenate, zip(*runs, strict=True))
    return ~success + (1 - rankdata(reward) / len(reward)) ** 2


def _features(axes: Axes, robots: np.ndarray) -> np.ndarray:
    """Each robot's place on each axis, its square, and with less weight every parameter."""

    def standard(columns: np.ndarray) -> np.ndarray:
        spread = columns.std(axis=0)
        varies = spread > 1e-7 * np.abs(columns).max(axis=0) + 1e-12
        return varies * (columns - columns.mean(axis=0)) / (spread + 1e-300)

    places = standard(np.column_stack([axis.place(robots) for axis in axes.all]))
    return np.hstack(
        [places, 0.5 * standard(places**2), 0.3 * standard(np.minimum(robots, ABSENT))]
    )


def _regress(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Ridge regression, with the penalty that best predicts each trial from the others."""
    left, values, right = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    target = target - target.mean()
    projected = left.T @ target

    def left_out(penalty: float) -> float:
        kept = values**2 / (values**2 + penalty)
        return float(np.mean(((target - left @ (kept * projected)) / (1 - left**2 @ kept)) ** 2))

    penalty = min(np.geomspace(10, 1e4, 10), key=left_out)
    return right.T @ (values / (values**2 + penalty) * projected)
