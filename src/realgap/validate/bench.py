"""One policy on robots of our choosing, with random numbers that nothing else uses."""

import itertools
import zlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from realgap.env.environment import World
from realgap.env.rollout import Actor, Trials, Watch, run_trials
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

STUDY = 20  # a stream of random numbers; training and the gate use others


class Scores(NamedTuple):
    success: np.ndarray
    reward: np.ndarray


# It yields robots to try, is sent how they did, and returns what it found.
Experiment = Generator[np.ndarray, Scores, Any]


@dataclass(frozen=True, eq=False)
class Bench:
    """A `purpose` names a stream of random numbers. Runs that share one are paired."""

    world: World
    network: Actor
    seed: int
    simulator: type[Simulator] = Simulator

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([*self._seed(purpose), 1])

    def draw(self, purpose: str, count: int) -> np.ndarray:
        """Plausible robots: a row each, as the gate would draw them."""
        return self.world.population.sample(self.rng(purpose), count)

    def run(self, purpose: str, robots: np.ndarray, watch: Watch | None = None) -> Trials:
        count, seed = len(robots), self._seed(purpose)
        return run_trials(self.world, self.network, count, seed, robots, watch, self.simulator)

    def together(self, experiments: Sequence[Experiment], step: Callable[[], object]) -> list[Any]:
        """Their results. A batch costs much however small, so each round of all shares one."""
        asked: dict[int, np.ndarray] = {}
        results = {}

        def answer(k: int, scores: Any) -> None:
            try:
                asked[k] = experiments[k].send(scores)
            except StopIteration as ended:
                results[k] = ended.value

        for k in range(len(experiments)):
            answer(k, None)
        for number in itertools.count():
            if not asked:
                break
            step()
            (ran, asked), start = (asked, {}), 0
            trials = self.run(f"round {number}", np.vstack(list(ran.values())))
            for k, robots in ran.items():
                own = slice(start, start := start + len(robots))
                answer(k, Scores(trials.success[own], trials.reward[own]))
        return [results[k] for k in range(len(experiments))]

    @cached_property
    def typical(self) -> np.ndarray:
        """The average robot. A mean keeps the fit's correlations, and a median would not."""
        robots = self.draw("typical", 2048)
        return np.where(np.all(robots == robots[0], axis=0), robots[0], robots.mean(axis=0))

    def on(self, rig: Rig) -> "Bench":
        return replace(self, world=replace(self.world, task=replace(self.world.task, rig=rig)))

    def setting(self, names: Sequence[str]) -> "Bench":
        """A bench whose robots are rows of these parameters, which it cannot draw itself."""
        catalog = self.world.task.rig.catalog
        population = Population(catalog, catalog.parameters(names))
        return replace(self, world=replace(self.world, population=population))

    def _seed(self, purpose: str) -> list[int]:
        return [self.seed, STUDY, zlib.crc32(purpose.encode())]
