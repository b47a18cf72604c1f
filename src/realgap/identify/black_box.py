"""A predictor that knows no physics, as a yardstick for how much is left to learn."""

import numpy as np

from realgap.identify.windows import Windows


def black_box_error(fitted: Windows, held_out: Windows) -> float:
    """The mean absolute error on `held_out` of kernel ridge regression from lead-ins and commands.

    Its two settings are picked on `held_out`, which flatters it as choosing effects does the fit.
    """
    (seen, answers), (unseen, truth) = (_table(windows) for windows in (fitted, held_out))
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


def _table(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    lead = windows.lead_in.shape[1] - 1
    every, now = max(lead // 12, 1), windows.lead_in[:, -1:]
    past = windows.layout.difference(windows.lead_in[:, :-1:every], now)
    command = (windows.command * windows.enabled)[:, ::every]
    parts = [now, past, command, windows.kp[:, lead], windows.enabled[:, ::every]]
    if windows.feeds_forward:
        parts += [windows.velocity_command[:, ::every], windows.effort_command[:, ::every]]
    inputs = np.concatenate([part.reshape(len(windows), -1) for part in parts], axis=1)
    return np.nan_to_num(inputs), windows.layout.difference(windows.future, now).reshape(
        len(windows), -1
    )
