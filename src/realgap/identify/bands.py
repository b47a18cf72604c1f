"""The bands that `predict` draws around a prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.identify import uncertainty
from realgap.identify.fit import Fit
from realgap.identify.replay import Replay
from realgap.identify.windows import Windows
from realgap.sim.rig import Rig


def band_rows(fit: Fit, names: Sequence[str]) -> np.ndarray:
    """The robots whose spread a band follows, each with the observer's rates.

    They are always the same ones, so the luck of so few draws is in the band's scale too.
    """
    robots, count = fit.training.only(names), uncertainty.DRAWS
    draws = robots.sample(np.random.default_rng(0), count)
    return np.column_stack([draws, np.tile(list(fit.observer.values()), (count, 1))])


def with_bands(fit: Fit, rig: Rig, windows: Windows, held_out: Windows, unseen: np.ndarray) -> Fit:
    """The fit, with bands that are scaled on `windows`, which it has seen.

    The few windows set aside may by chance be hard or easy ones. So they show only by what factor
    a typical one's errors were larger `unseen` than they are now.
    """
    replay = Replay(rig, (*fit.parameters.names, *fit.observer), fit.residual)
    best = np.append(fit.parameters.mean, list(fit.observer.values()))[None]
    pair = np.abs([unseen, replay.errors(best, held_out)[0]])
    before, after = np.log(np.nansum(pair, axis=(2, 3)) + 1e-12).mean(axis=1)
    errors = replay.errors(np.vstack([best, band_rows(fit, fit.parameters.names)]), windows)
    optimism = max(np.exp(before - after), 1.0)
    scale, floor = uncertainty.band(optimism * errors[0], np.nan_to_num(errors[1:]))
    return replace(fit, band_scale=scale, band_floor=floor)
