"""Success against seconds of the robot's time: as a table, a plot and a stored record."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scipy.stats import binomtest

from realgap.core.files import write_atomic, write_json
from realgap.finetune.bench import Entry, Test, best

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Summary:
    """Each test has "seconds", "policy", "successes", "episodes", "interval" and "reward"."""

    route: str
    seconds: float  # for which the robot ran: tests, practice, approaches and stops
    tests: list[dict]  # the base's first
    episodes: list[dict]  # "seconds", "policy", "success" and "reward"
    kept: int  # the test whose policy the project now has
    stopped: str  # why the work ended early, if it did

    @staticmethod
    def of(
        route: str,
        tested: Sequence[Test],
        history: Sequence[Entry] = (),
        seconds: float = 0.0,
        stopped: str = "",
    ) -> "Summary":
        tests = [
            {
                "seconds": round(test.seconds, 2),
                "policy": test.label,
                "successes": test.successes,
                "episodes": len(test.episodes),
                "interval": _interval(test.successes, len(test.episodes)),
                "reward": sum(episode.reward for episode in test.episodes) / len(test.episodes),
            }
            for test in tested
        ]
        episodes = [
            {"seconds": round(time, 2), "policy": label, **vars(judgement)}
            for time, label, judgement in history
        ]
        kept = tested.index(best(tested)) if tests else 0
        return Summary(route, round(seconds, 2), tests, episodes, kept, stopped)

    @property
    def improved(self) -> bool:
        return self.kept > 0

    def __str__(self) -> str:
        lines = [f"{'robot s':>8}  {'policy':22}{'success':>9}  {'95% interval':14}{'reward':>7}"]
        for k, test in enumerate(self.tests):
            count = f"{test['successes']} of {test['episodes']}"
            interval = "{:.0%} to {:.0%}".format(*test["interval"])
            lines.append(
                f"{test['seconds']:8.0f}  {test['policy']:22}{count:>9}  {interval:14}"
                f"{test['reward']:7.2f}{'  kept' * (k == self.kept)}"
            )
        return "\n".join(lines)

    def save(self, folder: Path) -> None:
        write_json(folder / "summary.json", vars(self), FORMAT_VERSION)
        if self.episodes:
            write_atomic(folder / "success.svg", self._plot())

    def _plot(self) -> str:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.4), layout="constrained")
        success, reward = figure.subplots(1, 2, sharex=True)
        for k, test in enumerate(self.tests):
            rate, (low, high) = test["successes"] / test["episodes"], test["interval"]
            reach = [[max(rate - low, 0)], [max(high - rate, 0)]]
            colour = "#0b6bcb" if k == self.kept else "#7b8794"
            label = "the policy that was kept" if k == self.kept else None
            success.errorbar(test["seconds"], rate, reach, fmt="o", color=colour, label=label)
        for won, marker, colour in ((True, "o", "#0b6bcb"), (False, "x", "#d97706")):
            chosen = [episode for episode in self.episodes if episode["success"] == won]
            points = ([episode[key] for episode in chosen] for key in ("seconds", "reward"))
            label = "succeeded" if won else "failed"
            reward.scatter(*points, s=16, color=colour, marker=marker, label=label)
        success.set(title="Success in each test, with its 95% interval", ylim=(-0.04, 1.04))
        reward.set(title="Reward a step in each episode", xlim=(0, 1.05 * self.seconds))
        for plot in (success, reward):
            plot.set_xlabel("seconds of robot time")
            plot.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()


def _interval(successes: int, episodes: int) -> list[float]:
    return [float(end) for end in binomtest(successes, episodes).proportion_ci(0.95, "wilson")]
