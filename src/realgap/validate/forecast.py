"""The success to expect on the real robot, which is one robot and not the mean of many.

Each of a few robots that the logs allow is tried several times, with all that varies from one
episode to the next drawn anew. A beta-binomial model then tells how far their success rates
truly differ, and how far only by the luck of few trials.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
from scipy.special import betainc, expit
from scipy.stats import betabinom

from realgap.core.parameters import Parameters
from realgap.validate.bench import Bench, Experiment

ROBOTS = 30
LEVEL = 0.9


def forecast(
    bench: Bench, fitted: Parameters, each: int, widened: Callable[[np.ndarray], np.ndarray]
) -> Experiment:
    """The range of one robot's success rate. `fitted` stands in for the bench's own fit."""
    population, assumed = bench.world.population, bench.world.task.assumed
    guesses = set(assumed).difference(population.chosen)
    lasting = np.array(
        [
            name not in fitted.names and any(fnmatchcase(name, pattern) for pattern in guesses)
            for name in population.names
        ],
        bool,
    )
    bodies = population.stated.bodies
    lasting[bodies] = lasting[bodies[:, :1]]
    rng, robots = bench.rng("forecast"), []
    for values in fitted.sample(rng, ROBOTS) if len(fitted) else np.zeros((ROBOTS, 0)):
        one = copy.copy(population)
        one.fitted = replace(fitted, mean=values, covariance=0 * fitted.covariance)
        episodes = one.sample(rng.spawn(1)[0], each)
        robots.append(np.where(lasting, episodes[0], episodes))
    scores = yield widened(np.vstack(robots))
    return rate_interval(scores.success.reshape(ROBOTS, each).sum(axis=1), each)


def rate_interval(successes: np.ndarray, trials: int) -> tuple[float, float]:
    """Where a further robot's success rate lies, given each robot's successes in `trials`."""
    mean, concentration = np.meshgrid(expit(np.linspace(-7, 7, 113)), np.geomspace(0.1, 1000, 17))
    a, b = (mean * concentration).ravel(), ((1 - mean) * concentration).ravel()
    score = betabinom.logpmf(successes[:, None], trials, a, b).sum(axis=0)
    weights = np.exp(score - score.max()) * np.sqrt(mean * (1 - mean)).ravel()  # Jeffreys's prior
    rates = np.linspace(0, 1, 101)
    below = betainc(a, b, rates[:, None]) @ weights / weights.sum()
    tail = (1 - LEVEL) / 2
    return float(rates[below <= tail].max()), float(rates[below >= 1 - tail].min())
