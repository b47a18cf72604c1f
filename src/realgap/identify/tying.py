"""`tie` under [identify]: like joints that share their values."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from realgap.core.errors import unknown
from realgap.core.parameters import Parameters


def tied(prior: Parameters, groups: Sequence[str], joints: Sequence[str]) -> Parameters:
    """Joints whose names match one pattern share their friction, gains, delay and the like."""
    covariance, mean = prior.covariance.copy(), prior.mean.copy()
    for pattern in groups:
        members = [joint for joint in joints if fnmatchcase(joint, pattern)]
        if not members:
            raise unknown("joint", pattern, joints, "`tie` under [identify] in realgap.toml")
        alike: dict[tuple[str, str], list[int]] = {}
        for k, name in enumerate(prior.names):
            group, _, rest = name.partition("/")
            member, _, quantity = rest.rpartition("/")
            own = quantity in ("offset", "cogging_sin", "cogging_cos") or not prior.std[k]
            if group in ("joint", "motor") and member in members and not own:
                alike.setdefault((group, quantity), []).append(k)
        for columns in alike.values():
            variance, mean[columns] = prior.std[columns].mean() ** 2, mean[columns].mean()
            covariance[columns], covariance[:, columns] = 0, 0
            covariance[np.ix_(columns, columns)] = variance * (1 + 1e-7 * np.eye(len(columns)))
    return replace(prior, mean=mean, covariance=covariance)
