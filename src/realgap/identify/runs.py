"""What differs from one run to the next: a random-effects model.

A parameter `run/N/NAME` is log N's own deviation of NAME. That of a gain or a friction is the
logarithm of a factor, so that it favours no scale of forces. Any other is added.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core.log import Log
from realgap.core.parameters import Parameters

FACTORS = ("/gain", "/friction")
FEWEST = 6  # runs, from which on their spread is worth more than an assumed one


def for_each(runs: np.ndarray, deviation: Parameters) -> Parameters:
    """A copy of the prior for each run, about zero and with no bounds."""
    names = tuple(f"run/{run}/{name}" for run in runs for name in deviation.names)
    far, covariance = np.full(len(names), np.inf), np.kron(np.eye(len(runs)), deviation.covariance)
    return Parameters(
        names, deviation.units * len(runs), np.zeros(len(names)), covariance, -far, far
    )


def deviated(name: str, value: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return value * np.exp(deviation) if name.endswith(FACTORS) else value + deviation


def shared(fit: Parameters) -> Parameters:
    """The robot's own values, without those of single runs or of the observer."""
    return fit.only([name for name in fit.names if not name.startswith(("run/", "observer/"))])


def centred(fit: Parameters) -> Parameters:
    """The same runs, as deviations from their median. One odd day then moves no shared value."""
    mean = fit.mean.copy()
    for name, columns in _columns(fit)[1].items():
        k, middle = fit.index(name), np.median(mean[columns])
        middle = middle if name.endswith(FACTORS) else max(middle, fit.low[k] - mean[k])
        mean[k], mean[columns] = deviated(name, mean[k], middle), mean[columns] - middle
    return fit.around(mean)


def sessions(logs: Sequence[Log]) -> np.ndarray:
    """A number for each log. Those in one folder are taken to be of one session."""
    folders = [str(log.source and log.source.absolute().parent) for log in logs]
    return np.unique(folders, return_inverse=True)[1]


def with_variation(robots: Parameters, fit: Parameters, session: np.ndarray | None) -> Parameters:
    """`robots`, plus the spread of the runs in `fit`: all of it, or that within a `session`."""
    runs, columns = _columns(fit)
    shifts = np.zeros((len(runs), len(robots)))
    for name, own in columns.items():
        shifts[:, robots.index(name)] = fit.mean[own] * (fit[name] if name.endswith(FACTORS) else 1)
    freedom = len(runs)
    if session is not None and len(runs) - len(set(session[runs])) >= FEWEST - 1:
        same = session[runs][:, None] == session[runs]
        shifts -= same @ shifts / same.sum(axis=1, keepdims=True)
        freedom -= len(set(session[runs]))
    # They move together, as the zeros of a chain that hung at rest do. Few runs show that poorly.
    together = shifts.T @ shifts
    apart = np.diag(np.diag(together)) / max(freedom, 1)
    return replace(robots, covariance=robots.covariance + (together + 2 * apart) / (freedom + 2))


def measured(fit: Parameters, prior: Parameters) -> tuple[str, ...]:
    """The values whose variation from run to run the logs showed, so that none need be assumed."""
    runs, columns = _columns(fit)
    if len(runs) < FEWEST:
        return ()
    # In a quarter of the runs at least, the logs must have said more than the prior.
    shown = [n for n, own in columns.items() if np.mean(fit.std[own] < 0.7 * prior.std[own]) > 0.25]
    names = shared(fit).names
    if {name for name in names if name.endswith(FACTORS) and fit.std[fit.index(name)]} <= {*shown}:
        # A change in these would have shown as one in those.
        shown += [name for name in names if name.endswith(("/mass", "/damping"))]
    return tuple(shown)


def _columns(fit: Parameters) -> tuple[list[int], dict[str, list[int]]]:
    """The runs, and by name where their deviations are."""
    runs, columns = set(), dict[str, list[int]]()
    for k, name in enumerate(fit.names):
        if name.startswith("run/"):
            _, run, target = name.split("/", 2)
            runs.add(int(run))
            columns.setdefault(target, []).append(k)
    return sorted(runs), columns
