"""Two policies on the same robots, starts, goals and pushes."""

from dataclasses import dataclass

import numpy as np

from realgap.core.policy import Policy
from realgap.core.progress import Progress, silent
from realgap.env.environment import World
from realgap.validate.bench import Bench
from realgap.validate.estimates import Estimate, paired_difference, paired_test


@dataclass(frozen=True)
class Comparison:
    """Pairs hold the first policy's figure and then the second's."""

    names: tuple[str, str]
    trials: int
    successes: tuple[int, int]
    alone: tuple[int, int]  # trials in which only that policy succeeded
    p: float  # McNemar's exact test, two-sided
    # For success, the reward and each metric: the two means, and the second less the first.
    means: dict[str, tuple[float, float]]
    differences: dict[str, Estimate]

    @property
    def winner(self) -> str | None:
        """The name of the one that succeeds more often, if p is below 0.05."""
        return self.names[self.alone[1] > self.alone[0]] if self.p < 0.05 else None

    def __str__(self) -> str:
        width = max(map(len, self.means))
        lines = [f"A: {self.names[0]}", f"B: {self.names[1]}"]
        lines.append(f"{'':{width}} {'A':>8} {'B':>8}   B - A, with its 95% interval")
        for name, (first, second) in self.means.items():
            lines.append(
                f"{name:{width}} {first:8.3f} {second:8.3f}   {self.differences[name]:+.3f}"
            )
        better = f"{'AB'[self.alone[1] > self.alone[0]]} succeeds more often"
        lines.append(
            f"Of {self.trials} paired trials on simulated robots, only A succeeds in "
            f"{self.alone[0]} and only B in {self.alone[1]}. "
            f"{better if self.winner else 'That shows no difference'} (p = {self.p:.2g})."
        )
        return "\n".join(lines)


def compare(
    world: World,
    policies: tuple[Policy, Policy],
    names: tuple[str, str],
    trials: int,
    seed: int,
    progress: Progress = silent,
) -> Comparison:
    """The trials are not the gate's, so a policy chosen here still meets the gate unseen."""
    found = []
    for number, policy in enumerate(policies):
        progress("compare", number / 2, names[number])
        bench = Bench(world.through(policy.interface), policy.network, seed)
        run = bench.run("compare", bench.draw("compare", trials))
        own = {"success": run.success, "reward a step": run.reward}
        found.append(own | run.metrics | own)  # A task's metric of the same name gives way.
    progress("compare", 1.0, f"{trials} trials each")
    first, second = found
    a, b = first["success"], second["success"]
    return Comparison(
        names,
        trials,
        (int(a.sum()), int(b.sum())),
        (int(np.sum(a & ~b)), int(np.sum(b & ~a))),
        paired_test(a, b),
        {name: (float(first[name].mean()), float(second[name].mean())) for name in first},
        {name: paired_difference(second[name], first[name]) for name in first},
    )
