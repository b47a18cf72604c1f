"""A predictor that knows no physics, as a yardstick for how much is left to learn."""

import numpy as np

from realgap.identify.windows import Windows, difference


def black_box_error(fitted: Windows, held_out: Windows, floating: bool) -> float:
    """The mean absolute error on `held_out` of kernel ridge regression from lead-ins and commands.

    Its two settings are picked on `held_out`, which flatters it as choosing effects does the fit.
    """
    (seen, answers), (unseen, truth) = (_table(windows, floating) for windows in (fitted, held_out))
    centre, width = seen.mean(axis=0), seen.std(axis=0) + 1e-6
    seen, unseen = ((x - centre) / width / np.sqrt(len(width)) for x in (seen, unseen))

    def kernel(a: np.ndarray, curved: float) -> np.ndarray:
        inner = a @ seen.T
        distance = np.sum(a**2, axis=1)[:, None] + np.sum(seen**2, axis=1) - 2 * inner
        return 1 + inner + curved * np.exp(-distance)

    errors = []
    for curved in (0.003, 0.3):
        strengths, axes = np.linalg.eigh(kernel(seen, curved))
        across, projected = kernel(unseen, curved) @ axes, axes.T @ np.nan_to_num(answers)
        for ridge in (1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
            guess = across @ (projected / (strengths + ridge)[:, None])
            errors.append(np.nanmean(np.abs(guess - truth)))
    return float(min(errors))


def _table(windows: Windows, floating: bool) -> tuple[np.ndarray, np.ndarray]:
    lead = windows.lead_in.shape[1] - 1
    every, now = max(lead // 12, 1), windows.lead_in[:, -1:]
    past = difference(windows.lead_in[:, :-1:every], now, floating)
    command = (windows.command * windows.enabled)[:, ::every]
    parts = [now, past, command, windows.kp[:, lead], windows.enabled[:, ::every]]
    inputs = np.concatenate([part.reshape(len(windows), -1) for part in parts], axis=1)
    return np.nan_to_num(inputs), difference(windows.future, now, floating).reshape(
        len(windows), -1
    )
