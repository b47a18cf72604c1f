"""Episodes on the robot, paid for from a budget of its time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.finetune.judge import Judge, Judgement
from realgap.runtime.loop import Episode

FEWEST, MOST = 5, 30  # episodes in a test
TEST_SHARE = 1 / 6  # of the budget, for one test
ENOUGH = 0.95  # A test with this success rate ends the work.
CHANCE = 0.01  # that a policy no better than the base passes for better, in one test
TESTING, PRACTISING = 0, 1  # streams of goals
MOTION = ("position", "speed", "effort", "tilt")  # the faults that a poor policy causes
Entry = tuple[float, str, Judgement]  # the robot's time at an episode's end, and its policy


class Stopped(Exception):
    """No further episode may run."""


@dataclass(frozen=True, eq=False)
class Test:
    """One policy's episodes. Every test meets the same goals, in the same order."""

    label: str
    policy: Policy
    seconds: float  # of the robot's time, from the start of the work to the end of this test
    episodes: Sequence[Judgement]

    @property
    def successes(self) -> int:
        return sum(episode.success for episode in self.episodes)

    @property
    def rate(self) -> float:
        return self.successes / len(self.episodes)

    @property
    def score(self) -> float:
        return float(np.mean([episode.score for episode in self.episodes]))

    def beats(self, other: "Test") -> bool:
        """It succeeds no less often, and scores higher than chance would explain."""
        pairs = zip(self.episodes, other.episodes, strict=False)
        gains = np.array([own.score - theirs.score for own, theirs in pairs])
        if len(gains) < FEWEST or self.rate < other.rate:
            return False
        margin = stats.t.ppf(1 - CHANCE, len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(gains.mean() > margin)


def best(tests: Sequence[Test]) -> Test:
    """The first test is the base's, and stands unless another beats it."""
    better = [test for test in tests[1:] if test.beats(tests[0])]
    return max(better, key=lambda test: (test.rate, test.score), default=tests[0])


@dataclass(eq=False)
class Bench:
    """`run` is one guarded episode of a policy, with a goal. Its weights stay fixed throughout."""

    run: Callable[[Policy, np.ndarray], Episode]
    judge: Judge
    budget: float  # s
    episode_time: float  # s that an episode costs, which grows to the longest seen
    seed: int = 0
    goals: Sequence[np.ndarray] = ()  # taken in turn, in place of the task's own
    tolerant: bool = True  # whether to go on after a fault in `MOTION`
    say: Callable[[str], object] = lambda text: None
    spent: float = 0.0
    tests: list[Test] = field(default_factory=list)
    history: list[Entry] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.trials = int(
            np.clip(round(TEST_SHARE * self.budget / self.episode_time), FEWEST, MOST)
        )

    @property
    def left(self) -> int:
        """How many more episodes the budget allows."""
        return int((self.budget - self.spent) / self.episode_time + 1e-6)

    def improve(self, base: Policy, candidates: Iterator[tuple[str, Policy]]) -> str:
        """Test the base, and then candidates until one is good enough or the time is spent.

        Returns why the work ended early, if it did. The tests that were finished still count.
        """
        try:
            self.test("base", base)
            while best(self.tests).rate < ENOUGH and self.left >= self.trials:
                if not (candidate := next(candidates, None)):
                    break
                self.test(*candidate)
        except (Stopped, InputError, KeyboardInterrupt) as error:
            if not self.spent and not isinstance(error, Stopped):
                raise
            return str(error) or "Ctrl-C was pressed."
        return ""

    def test(self, label: str, policy: Policy) -> None:
        episodes: list[Judgement] = []
        while len(episodes) < self.trials and self.left:
            episodes.append(self.attempt(label, policy, TESTING, len(episodes)))
        if episodes:
            self.tests.append(Test(label, policy, self.spent, episodes))

    def attempt(self, label: str, policy: Policy, stream: int, number: int) -> Judgement:
        """Episodes with the same `stream` and `number` have the same goal."""
        if self.goals:
            goal = self.goals[number % len(self.goals)]
        else:
            goal = self.judge.goal([self.seed, stream, number])
        episode = self.run(policy, goal)
        self.spent += episode.seconds
        self.episode_time = max(self.episode_time, episode.seconds)
        fault = episode.fault
        if episode.trouble:
            raise Stopped(f"The safe stop had trouble. {' '.join(episode.trouble)}")
        if episode.interrupted:
            raise Stopped("The work was stopped by hand.")
        # A fault within the first steps is the starting pose's, and would only come again.
        if fault and not (self.tolerant and fault.kind in MOTION and len(episode.goals) > 2):
            raise Stopped(f"The guard stopped the robot. {fault}")
        judgement = self.judge(policy, episode)
        self.history.append((self.spent, label, judgement))
        outcome = f"stopped. {fault}" if fault else "succeeded." if judgement.success else "failed."
        self.say(f"{self.spent:.0f} s, {label}: reward {judgement.reward:.2f}, {outcome}")
        return judgement
