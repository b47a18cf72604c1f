"""The robots to train or test on: what the logs left unknown, and what really varies."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

import numpy as np

from realgap.core import inertia
from realgap.core.errors import unknown
from realgap.core.parameters import NOTHING, Parameters
from realgap.sim.catalog import Catalog
from realgap.sim.variation import Spread

POOL = 512  # draws from a fit are made this many at a time


class Population:
    """Draws rows of values for `names`.

    Each row is a draw from `fitted`, changed by spreads whose keys are patterns of names. The
    `assumed` ones stand in for what the fit lacks. The `varied` ones apply on top of it. The
    user's `chosen` ones replace both, and must match something. The names in `measured` take no
    `varied` spread, since `fitted` holds how they vary.

    A zero cannot be scaled. So where the model states no armature, friction or damping, an
    assumed scale gives way to a range from zero to the catalog's ceiling.
    """

    def __init__(
        self,
        catalog: Catalog,
        fitted: Parameters = NOTHING,
        assumed: Mapping[str, Spread] = {},
        varied: Mapping[str, Spread] = {},
        chosen: Mapping[str, Spread] = {},
        measured: Collection[str] = (),
    ) -> None:
        def matches(pattern: str) -> list[str]:
            return [name for name in catalog.places if fnmatchcase(name, pattern)]

        rule = {n: (p, s) for p, s in varied.items() for n in matches(p) if n not in measured}
        for name in [name for name in fitted.names if name.startswith(("floor/", "object/"))]:
            if name in rule and rule[name][1].how == "set":  # A guess at a surface yields to a fit.
                del rule[name]
        for pattern, spread in assumed.items():
            rule |= {n: (pattern, spread) for n in matches(pattern) if n not in fitted.names}
        for pattern, spread in chosen.items():
            if not matches(pattern):
                raise unknown(
                    "parameter", pattern, catalog.places, "[randomization] in realgap.toml"
                )
            rule |= dict.fromkeys(matches(pattern), (pattern, spread))
        bodies = [name.removesuffix("mass") for name in rule if fnmatchcase(name, "body/*/mass")]
        whole = [stem + quantity for stem in bodies for quantity in inertia.QUANTITIES]
        extra = [name for name in dict.fromkeys([*whole, *rule]) if name not in fitted.names]
        self.fitted, self.stated = fitted, fitted + catalog.parameters(extra)
        self.names, self.chosen = self.stated.names, chosen
        groups: dict[tuple[str, Spread], list[int]] = {}
        for name, key in rule.items():
            groups.setdefault(key, []).append(self.names.index(name))
        self.patterns = [pattern for pattern, _ in groups]
        self.spreads = [spread for _, spread in groups]
        self._columns = [np.array(columns) for columns in groups.values()]
        self._ceilings = np.zeros(len(self.names))  # zero for whatever is stated, fitted or chosen
        for name, (pattern, spread) in rule.items():
            kind, member = catalog.place(name)
            guessed = pattern in assumed and pattern not in chosen and name not in fitted.names
            unstated = kind in catalog.ceilings and not catalog.value(name)
            if guessed and unstated and spread.how == "scale":
                self._ceilings[self.names.index(name)] = catalog.ceilings[kind][member]
        self._pool = np.zeros((0, len(fitted)))
        self._pool_rng: np.random.Generator | None = None

    def sample(
        self,
        rng: np.random.Generator,
        count: int,
        widths: np.ndarray | None = None,
        edge: np.ndarray | None = None,
    ) -> np.ndarray:
        """(count, names).

        `widths` stretch each spread about its middle, and row `i` takes spread number `edge[i]`
        at one of its two ends.
        """
        rows = np.tile(self.stated.mean, (count, 1))
        rows[:, : len(self.fitted)] = self._from_fit(rng, count)
        bodies = self.stated.bodies
        mass = rows[:, bodies[:, 0]]
        for k, (spread, columns) in enumerate(zip(self.spreads, self._columns, strict=True)):
            shape = (count, 1 if spread.shared else len(columns))
            place = rng.standard_normal(shape) if spread.normal else rng.uniform(-1, 1, shape)
            if edge is not None:
                place[edge == k] = np.sign(place[edge == k]) * (2 if spread.normal else 1)
            place = place if widths is None else place * widths[k]
            draw = spread.at(place)
            before = {"set": 0, "add": rows[:, columns]}.get(spread.how)
            rows[:, columns] = rows[:, columns] * draw if before is None else before + draw
            if (ceilings := self._ceilings[columns]).any():
                # Squared, since most robots lie far under the ceiling: half under a quarter of it.
                rows[:, columns] += ceilings * np.maximum((1 + place) / 2, 0) ** 2
        rows = np.clip(rows, self.stated.low, self.stated.high)
        # A heavier body is a denser one: it keeps its centre of mass and its shape.
        rows[:, bodies[:, 1:]] *= (rows[:, bodies[:, 0]] / mass)[..., None]
        return rows

    def _from_fit(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if not len(self.fitted):
            return np.zeros((count, 0))
        if rng is not self._pool_rng or len(self._pool) < count:
            self._pool, self._pool_rng = self.fitted.sample(rng, max(POOL, count)), rng
        rows, self._pool = self._pool[:count], self._pool[count:]
        return rows
