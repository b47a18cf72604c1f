"""The lesson's experiments: learn on one floor, and be tested on another."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from realgap.core.progress import Progress, silent
from realgap.lesson.grid import Grid
from realgap.lesson.learner import q_learning
from realgap.lesson.options import Options


@dataclass(frozen=True, eq=False)
class Experiment:
    title: str
    question: str
    school: Grid  # where it learned
    world: Grid  # where it is tested
    values: np.ndarray  # (seeds, cells, moves)
    lengths: np.ndarray  # (seeds, episodes)
    truth: np.ndarray  # (cells, moves): value iteration on `world`

    @cached_property
    def routes(self) -> list[tuple[int, ...]]:
        return [tuple(self.world.route(values)) for values in self.values]

    @cached_property
    def steps(self) -> list[int | None]:
        """Of each seed's route, or None if it never gets to the goal."""
        return [len(r) - 1 if self.world.cells[r[-1]] == "G" else None for r in self.routes]

    @property
    def typical(self) -> int:
        """The first seed whose route has the commonest length."""
        return self.steps.index(Counter(self.steps).most_common(1)[0][0])

    @cached_property
    def tests(self) -> np.ndarray:
        """(seeds, 2): the chance of reaching the goal, and the mean reward."""
        return np.array([self.world.test(values) for values in self.values])

    @cached_property
    def promised(self) -> float:
        """The mean reward, had the world slipped only as much as the school did."""
        familiar = replace(self.world, slip=self.school.slip)
        return float(np.mean([familiar.test(values)[1] for values in self.values]))


def run_experiments(options: Options, progress: Progress = silent) -> list[Experiment]:
    o = options
    dry = Grid(o.map.upper(), o.goal_reward, o.step_cost, o.hazard_cost)
    cliff = replace(dry, plan=o.hazard_map.upper())
    taught = o.slip if o.train_slip is None else o.train_slip
    wet, wet_cliff = replace(dry, slip=o.slip), replace(cliff, slip=o.slip)
    cost = f"A step cost of {o.other_step_cost:g}" if o.other_step_cost else "No step cost"
    plans = [
        ("Learning the way", "Can trial and error find the shortest path?", dry, dry),
        (f"Only {o.few_episodes} episodes", "How much experience does that take?", dry, dry),
        (
            cost,
            "The reward is how you say what you want. Tested with the usual cost, is it as good?",
            replace(dry, step_cost=o.other_step_cost),
            dry,
        ),
        (
            f"{o.slip:.0%} slips at test only",
            "The real floor is not the simulated one. What becomes of the promised reward?",
            dry,
            wet,
        ),
        (
            f"{taught:.0%} slips in training too",
            "Does a truer simulator give a better policy here, or just a truer promise?",
            replace(dry, slip=taught),
            wet,
        ),
        (
            "A hazard, trained without slips",
            "Now a slip can be fatal. Which route does it trust?",
            cliff,
            wet_cliff,
        ),
        (
            "A hazard, trained with slips",
            "And which, once its simulator slips too?",
            replace(cliff, slip=taught),
            wet_cliff,
        ),
    ]

    @cache
    def learned(school: Grid, episodes: int) -> list[np.ndarray]:
        seeds = range(o.seed, o.seed + o.seeds)
        runs = [q_learning(school, episodes, o.alpha, o.gamma, o.epsilon, s) for s in seeds]
        return [np.array(part) for part in zip(*runs, strict=True)]

    made = []
    for k, (title, question, school, world) in enumerate(plans):
        progress("lesson", k / len(plans), title)
        values, lengths = learned(school, o.few_episodes if k == 1 else o.episodes)
        truth = world.value_iteration(o.gamma)
        made.append(
            Experiment(f"{k + 1}. {title}", question, school, world, values, lengths, truth)
        )
    progress("lesson", 1.0, "")
    return made
