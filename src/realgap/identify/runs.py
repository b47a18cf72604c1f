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
FEWEST_SESSIONS = 3  # from which on one can be told to be the odd one
ODD = 0.3  # A session of which a smaller share counts is named.
TAILS = 2.0  # degrees of freedom of the Student's t that sessions follow


def for_each(runs: np.ndarray, deviation: Parameters) -> Parameters:
    """A copy of the prior for each run, about zero and with no bounds."""
    names = tuple(f"run/{run}/{name}" for run in runs for name in deviation.names)
    far, covariance = np.full(len(names), np.inf), np.kron(np.eye(len(runs)), deviation.covariance)
    return Parameters(
        names, deviation.units * len(runs), np.zeros(len(names)), covariance, -far, far
    )


def deviated(name: str, value: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return value * np.exp(deviation) if name.endswith(FACTORS) else value + deviation


def in_runs(
    names: Sequence[str], rows: np.ndarray, row: np.ndarray, run: np.ndarray
) -> dict[str, np.ndarray]:
    """By name, the values that `rows[row[i]]` gives to log `run[i]`."""
    values = {name: rows[row, k] for k, name in enumerate(names) if not name.startswith("run/")}
    runs, columns = _columns(names)
    for name, own in columns.items():
        deviations = np.zeros((len(rows), max(*runs, run.max()) + 1))
        deviations[:, runs] = rows[:, own]
        values[name] = deviated(name, values[name], deviations[row, run])
    return values


def shared(fit: Parameters) -> Parameters:
    """The robot's own values, without those of single runs or of the observer."""
    return fit.only([name for name in fit.names if not name.startswith(("run/", "observer/"))])


def varying(names: Sequence[str]) -> list[str]:
    """The values of which each run has its own."""
    return list(_columns(names)[1])


def centred(fit: Parameters, weighted: bool = False) -> Parameters:
    """The same runs, as deviations from their median. One odd day then moves no shared value.

    If `weighted`, it is from their mean by the weights that the covariance, a prior's, gives them.
    """
    mean = fit.mean.copy()
    for name, columns in _columns(fit.names)[1].items():
        k, own = fit.index(name), mean[columns]
        middle = np.average(own, weights=_weights(fit, columns)) if weighted else np.median(own)
        if name.endswith("/delay") and (short := fit.low[k] - mean[k] - middle) > 0:
            # No delay is negative. The lag gives up the rest, which keeps the latency.
            lag = fit.index(name.removesuffix("delay") + "lag")
            passed = min(short, mean[lag]) * (fit.std[lag] > 0)
            mean[[lag, k]] += [-passed, passed]
            middle += short - passed
        mean[k], mean[columns] = deviated(name, mean[k], middle), mean[columns] - middle
    return fit.around(mean)


def of_these(fit: Parameters, prior: Parameters) -> Parameters:
    """The fit, with the shared values taken as the mean of these runs and not of all possible ones.

    Otherwise they could all move one way and every run the other, which would count the variation
    between runs a second time. So it is conditioned on the deviations' weighted mean.
    """
    columns = list(_columns(fit.names)[1].values())
    means = np.zeros((len(columns), len(fit)))
    for mean, own in zip(means, columns, strict=True):
        weights = _weights(prior, own)
        mean[own] = weights / np.sqrt(weights.sum())
    moved = means @ fit.covariance
    return replace(
        fit, covariance=fit.covariance - moved.T @ np.linalg.solve(moved @ means.T, moved)
    )


def sessions(logs: Sequence[Log]) -> np.ndarray:
    """A number for each log. Those in one folder are taken to be of one session."""
    folders = [str(log.source and log.source.absolute().parent) for log in logs]
    return np.unique(folders, return_inverse=True)[1]


def poolable(fit: Parameters, session: np.ndarray) -> bool:
    runs = _columns(fit.names)[0]
    return len(runs) >= FEWEST and FEWEST_SESSIONS <= len(set(session[runs])) <= len(runs) / 2


def pooled(
    prior: Parameters, fit: Parameters, session: np.ndarray
) -> tuple[Parameters, np.ndarray]:
    """The prior, with runs and sessions as far apart as `fit` shows them to be: empirical Bayes.

    A deviation is its session's plus the run's own. The sessions' follow Student's t, so an odd
    one, such as of another machine, is left to itself and hardly moves the shared values.
    The second result is, for each log, its session's variance over the usual one.
    """
    runs, columns = _columns(prior.names)
    own, width = np.transpose(list(columns.values())), len(columns)
    block = np.ix_(own.ravel(), own.ravel())
    # In these units, the deviations of the first prior are independent and have a variance of 1.
    unit = np.kron(np.eye(len(runs)), np.linalg.cholesky(prior.covariance[np.ix_(own[0], own[0])]))
    strengths, axes = np.linalg.eigh(unit.T @ np.linalg.solve(fit.covariance[block], unit))
    strengths = np.maximum(strengths - 1, 0)
    # A deviation counts as measured only as far as the logs have narrowed it.
    information = (axes * strengths) @ axes.T
    evidence = information @ np.linalg.solve(unit, fit.mean[own.ravel()])
    members = session[runs][:, None] == np.unique(session[runs])
    design = np.kron(np.hstack([np.eye(len(runs)), members]), np.eye(width))
    information, evidence = design.T @ information @ design, design.T @ evidence
    variances, oddness = np.ones((len(runs) + members.shape[1], width)), np.ones(members.shape[1])
    for _ in range(12):  # MacKay's iteration, in which each effect counts as far as logs show it
        covariance = np.linalg.inv(information + np.diag(1 / variances.ravel()))
        squares = (covariance @ evidence).reshape(-1, width) ** 2
        shown = 1 - np.diag(covariance).reshape(-1, width) / variances
        (within, between), counts = (np.split(x, [len(runs)]) for x in (squares, shown))
        # Half an observation's worth of a guess: runs differ by 1/3 and sessions by 1/2 as much.
        variances[: len(runs)] = (within.sum(axis=0) + 0.05) / (counts[0].sum(axis=0) + 0.5)
        usual = (1 / oddness @ between + 0.125) / (counts[1].sum(axis=0) + 0.5)
        oddness = (TAILS + between @ (1 / usual)) / (TAILS + counts[1].sum(axis=1))
        variances[len(runs) :] = np.outer(oddness, usual)
    root, covariance = unit @ design * np.sqrt(variances.ravel()), prior.covariance.copy()
    covariance[block], of_logs = root @ root.T, np.ones(len(session))
    of_logs[runs] = members @ oddness
    return replace(prior, covariance=covariance), of_logs


def thinned(run: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Which windows to keep, given each one's log and the share to keep of every log."""
    return np.arange(len(run)) * 0.618 % 1 < shares[run]


def odd_sessions(logs: Sequence[Log], shares: np.ndarray) -> list[str]:
    """A warning for each folder of logs that hardly counted."""
    folders = {log.source.parent: s for log, s in zip(logs, shares, strict=True) if log.source}
    return [
        f"The logs in {folder} differ from the other sessions as another machine's would, so only "
        f"{share:.0%} of their time was fitted. If the robot is now as it was then, fit them alone."
        for folder, share in folders.items()
        if share < ODD
    ]


def with_variation(robots: Parameters, fit: Parameters, session: np.ndarray | None) -> Parameters:
    """`robots`, plus the spread of the runs in `fit`: all of it, or that within a `session`."""
    runs, columns = _columns(fit.names)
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
    runs, columns = _columns(fit.names)
    if len(runs) < FEWEST:
        return ()
    # In a quarter of the runs at least, the logs must have said more than the prior.
    shown = [n for n, own in columns.items() if np.mean(fit.std[own] < 0.7 * prior.std[own]) > 0.25]
    names = shared(fit).names
    if {name for name in names if name.endswith(FACTORS) and fit.std[fit.index(name)]} <= {*shown}:
        # A change in these would have shown as one in those.
        shown += [name for name in names if name.endswith(("/mass", "/damping"))]
    return tuple(shown)


def _weights(prior: Parameters, columns: list[int]) -> np.ndarray:
    """Of generalised least squares, for the mean of these deviations."""
    return np.linalg.solve(prior.covariance[np.ix_(columns, columns)], np.ones(len(columns)))


def _columns(names: Sequence[str]) -> tuple[list[int], dict[str, list[int]]]:
    """The runs, and by name where their deviations are."""
    runs, columns = set(), dict[str, list[int]]()
    for k, name in enumerate(names):
        if name.startswith("run/"):
            _, run, target = name.split("/", 2)
            runs.add(int(run))
            columns.setdefault(target, []).append(k)
    return sorted(runs), columns
