"""A few of the windows set aside, for the report to plot and play."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from realgap.core.log import Log
from realgap.identify.windows import SPACING, Windows


def quartiles(errors: np.ndarray) -> np.ndarray:
    """The windows at the three quartiles of the error's size, and the worst."""
    ranked = np.argsort(np.nansum(np.abs(errors), axis=(1, 2)))
    return ranked[(np.array([0.25, 0.5, 0.75, 1.0]) * (len(ranked) - 1)).astype(int)]


def examples(
    logs: Sequence[Log], held_out: Windows, before: np.ndarray, after: np.ndarray
) -> dict[str, Any]:
    """Windows with a typical, a large and the largest error, in the channels that move most."""
    layout = held_out.layout
    names = [name for name in layout.freedoms if name in layout.channels]
    poses, freedoms = (
        [order.index(n) for n in names] for order in (layout.channels, layout.freedoms)
    )
    measured = held_out.future[..., poses]
    motion = np.nansum(np.abs(np.diff(measured, axis=1)), axis=1)
    shown = np.sort(np.argsort(-motion.sum(axis=0))[: min(4, np.sum(motion.sum(axis=0) > 0))])
    lively = np.flatnonzero(motion.sum(axis=1) >= np.median(motion.sum(axis=1)))
    picks = lively[quartiles(after[lively])]

    def listed(offset: np.ndarray) -> list:
        curves = (measured + offset[..., freedoms])[picks][..., shown].round(5)
        return np.ma.masked_invalid(curves).tolist()

    def whole(offset: np.ndarray) -> list:
        return np.ma.masked_invalid(layout.moved(held_out.future, offset)[picks].round(4)).tolist()

    return {
        "titles": [f"{logs[held_out.run[w]].name}, {held_out.cut[w]:.1f} s" for w in picks],
        "channels": [names[k] for k in shown],
        "spacing": SPACING,
        "measured": listed(0 * after),
        "model": listed(before),
        "fit": listed(after),
        "poses": {"channels": layout.channels, "measured": whole(np.zeros_like(after))}
        | {"model": whole(before), "fit": whole(after)},
    }
