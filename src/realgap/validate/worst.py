"""Search for the plausible robot on which a policy does worst.

Every candidate is an ordinary draw, so it keeps the fit's correlations and cannot leave the
ranges. A regression on the trials so far says which of them are worth an episode.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import rankdata

from realgap.tasks.trials import Trials
from realgap.validate.axes import Axes
from realgap.validate.bench import Bench
from realgap.validate.estimates import estimate

CANDIDATES = 4096
ROUNDS = 2


def search(
    bench: Bench, axes: Axes, gate: Trials, episodes: int, step: Callable[[str], object]
) -> tuple[dict[str, Any], np.ndarray]:
    """What the worst robot is like and how the policy does on it, and the robots that failed."""
    candidates, count = bench.draw("candidates", CANDIDATES), max(episodes // (ROUNDS + 1), 8)
    features = _features(axes, np.vstack([candidates, gate.parameters]))
    seen, runs = CANDIDATES + np.arange(len(gate.success)), [gate]
    for number in range(ROUNDS):
        step("the worst case")
        predicted = features @ _regress(features[seen], _badness(runs))
        predicted[seen] = -np.inf
        chosen = np.argsort(-predicted[:CANDIDATES])[: min(count, CANDIDATES // ROUNDS)]
        runs.append(bench.run(f"search {number}", candidates[chosen]))
        seen = np.concatenate([seen, chosen])
    badness, own = _badness(runs), slice(len(gate.success), None)
    weights = _regress(features[seen], badness)
    worst = seen[own][np.argmax(features[seen[own]] @ weights + 0.3 * badness[own])]
    # Its own trial helped to pick it, so only fresh ones say how bad it is.
    step("the worst case")
    again = bench.run("worst", np.tile(candidates[worst], (count, 1)))
    success = np.concatenate([run.success for run in runs[1:]])
    failed = np.union1d(seen[own][~success], np.full(int(not again.success.all()), worst))
    found = {
        "candidates": CANDIDATES,
        "trials": count,
        "success": estimate(again.success),
        "searched": len(success),
        "searched_success": estimate(success),
        "traits": _traits(axes, candidates, worst, features[worst] * weights),
        "robot": dict(zip(bench.world.population.names, candidates[worst].tolist(), strict=True)),
    }
    return found, candidates[failed]


def _badness(runs: list[Trials]) -> np.ndarray:
    """Failures are rare, so a low reward counts as a step toward one."""
    success, reward = (
        np.concatenate([getattr(r, key) for r in runs]) for key in ("success", "reward")
    )
    return ~success + (1 - rankdata(reward) / len(reward)) ** 2


def _features(axes: Axes, robots: np.ndarray) -> np.ndarray:
    """Each robot's place on each axis, its square, and with less weight every parameter."""

    def standard(columns: np.ndarray) -> np.ndarray:
        spread = columns.std(axis=0)
        varies = spread > 1e-7 * np.abs(columns).max(axis=0) + 1e-12
        return varies * (columns - columns.mean(axis=0)) / (spread + 1e-300)

    places = standard(np.column_stack([axis.place(axes.widened(robots)) for axis in axes.all]))
    return np.hstack([places, 0.5 * standard(places**2), 0.3 * standard(np.minimum(robots, 1e9))])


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


def _traits(axes: Axes, robots: np.ndarray, worst: int, blame: np.ndarray) -> list[dict[str, Any]]:
    """The axes that do most to make one robot the worst, and how far out on each it lies."""
    count, widened, traits = len(axes.all), axes.widened(robots), []
    blame = blame[:count] + blame[count : 2 * count]
    for k in np.argsort(-blame)[:4]:
        places = axes.all[k].place(widened)
        if blame[k] > 0.2 * blame.max() > 0:
            share = float(np.mean(places < places[worst]))
            traits.append({"pattern": axes.all[k].pattern, "above": share})
    return traits
