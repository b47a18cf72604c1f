"""Whether a run is failing to learn, and the likely cause, from its curves so far."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from realgap.learn.curves import Record

SHARE, LATEST = 0.2, 500_000  # It is judged after this share of its steps, or this many.
FEWEST = 20  # updates that show a trend
RARE = 0.02  # of episodes: fewer successes than this are luck
FLAT = 0.05  # the least rise of the reward, as a share of its size, that is learning
LEVEL = 0.15  # With less of its whole rise in the last quarter, the reward has levelled off.
UNPAID = 1e-3  # of a reward term's weight


def is_due(steps: int, batch: int, last: int) -> bool:
    """True once in a run: after the update that passes the point of judgement."""
    return steps - batch < max(min(SHARE * last, LATEST), FEWEST * batch) <= steps


def stalled(record: Record, rewards: Mapping[str, tuple[float, Any]] = {}) -> str:
    """A warning, or nothing if episodes succeed, or last and earn more than they did.

    Earning more is not enough if that has levelled off before one of the task's `rewards` pays.
    """

    def mean(name: str, start: float = 0.75, end: float = 1.0) -> float:
        points = record.curves.get(name, [])
        values = [value for at, value in points if start < at / record.steps <= end]
        return float(np.mean(values)) if values else 0.0

    first, now, failing = mean("train/reward", 0, 0.15), mean("train/reward"), mean("train/failure")
    rises = now - first > FLAT * max(abs(first), abs(now))
    paid = {name: mean(f"train/reward/{name}") / w for name, (w, _) in rewards.items() if w > 0}
    unpaid = [repr(name) for name, share in paid.items() if abs(share) < UNPAID]
    stuck = unpaid and now - mean("train/reward", 0.5, 0.75) < LEVEL * (now - first)
    learning = rises and failing < 0.9 and not stuck
    if learning or max(mean("train/success"), mean("test/success", 0)) >= RARE:
        return ""
    terms = {name: mean(name) for name in record.curves if name.startswith("train/reward/")}
    worst = min(terms, key=terms.__getitem__, default="").removeprefix("train/reward/")
    if record.diverged > record.steps / 2000:
        cause = (
            f"{record.diverged} simulations diverged. Shorten `timestep` under [simulator], or "
            "lower `kp`"
        )
    elif failing > 0.5 and now < 0:
        cause = (
            f"the reward is negative, so failing early pays. Its largest cost is {worst!r}: "
            "weaken that under [task.weights], or add a reward for staying alive"
        )
    elif failing > 0.5:
        cause = (
            f"{failing:.0%} of episodes end in a failure, such as a fall. Check that the motors "
            "can carry the robot (`max_effort`, `kp`, `home`), or ask less of it: slower goals, "
            "or `curriculum` under [train]"
        )
    elif rises:
        cause = (
            f"the policy stops short of what {' and '.join(unpaid)} would pay for. Trying may cost "
            "more than it earns: look at the test of failure, the costs under [task.weights], and "
            "whether stiff servos (`kp`) make every contact hard"
        )
    else:
        cause = (
            "exploration finds nothing that pays. An action may be too weak to move the robot "
            "(`max_effort`, `kp`, `exploration`), or no reward term leads toward the goal"
        )
    return (
        f"Warning: after {record.steps:,} steps almost no episode succeeds, and the reward went "
        f"from {first:.2f} to {now:.2f}. The likely cause: {cause}. Training goes on; Ctrl-C "
        "stops it."
    )
