"""How punctually this computer wakes a sleeping loop, measured before anything is powered."""

import numpy as np

from realgap.runtime.clock import Clock, WallClock

TICKS = 100
LONGEST_TICK = 0.005  # s, so that a slow loop is not kept waiting for its ticks


def lateness(period: float, clock: Clock) -> np.ndarray:
    """In s, for each tick of an empty loop. A stall counts once, since missed ticks are skipped."""
    tick, late = min(period, LONGEST_TICK), np.zeros(TICKS)
    for k in range(TICKS):
        clock.wait_until(due := clock.now() + tick)
        late[k] = max(clock.now() - due, 0)
    return late


def jitter_report(period: float, max_late: float, clock: Clock | None = None) -> str:
    late = lateness(period, clock or WallClock())
    median, usual, worst = 1000 * np.quantile(late, [0.5, 0.95, 1])
    text = (
        f"Timing jitter in {TICKS} ticks: median {median:.2f} ms, 95% within {usual:.2f}, "
        f"worst {worst:.2f}. The period is {1000 * period:g} ms."
    )
    if late.max() > max_late:
        risk = f"That is past `max_late`, {1000 * max_late:g} ms, and would stop a run."
    elif usual > 1000 * period / 2:
        risk = "Ticks are often over half a period late."
    else:
        return text
    return f"{text}\nWarning: {risk} Close other programs, or raise this one's priority."
