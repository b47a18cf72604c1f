"""How wide the randomisation is as training goes: a curriculum, or set by how the policy copes."""

import numpy as np

WIDEST, NARROWEST = 2.5, 0.1  # times the range that was asked for
STEP = 0.2
PROBING = 0.4  # the share of robots that take one range at an end
ENOUGH = 12  # episodes at a range's ends, to judge it by


def probes(robots: int, ranges: int) -> np.ndarray:
    """For each robot, the range that it takes at an end, or -1."""
    return np.where(np.arange(robots) < PROBING * robots, np.arange(robots) % max(ranges, 1), -1)


def adapted(widths: np.ndarray, edge: np.ndarray, success: np.ndarray) -> np.ndarray:
    """Widen each range at whose ends the policy copes, and narrow it where it does not.

    Coping is judged against the other episodes, since exploration alone makes some fail. While
    few of those succeed, the ranges are not yet what holds the policy back.
    """
    usual = success[edge < 0].mean() if np.any(edge < 0) else 0.0
    widths = widths.copy()
    for k in range(len(widths) if usual > 0.2 else 0):
        if np.sum(edge == k) >= ENOUGH:
            share = success[edge == k].mean() / usual
            widths[k] += STEP * (int(share >= 0.9) - int(share < 0.7))
    return np.clip(widths, NARROWEST, WIDEST)
