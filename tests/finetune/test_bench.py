"""The budget and the decisions, on a stand-in whose episodes are scored by a formula."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from realgap.finetune import bench as benches
from realgap.finetune.bench import Bench, best
from realgap.finetune.judge import Judgement
from realgap.runtime.guard import Fault


class Formula:
    def __init__(self, score):
        self.score = score

    def goal(self, seed):
        return np.random.default_rng(seed).normal(size=1)

    def __call__(self, policy, episode):
        return self.score(policy, episode)


def bench_of(score, budget=600, faults=(), steps=50, interrupted=False, **options):
    faults, ran = iter(faults), []

    def run(policy, goal):
        ran.append(policy)
        ending = {"fault": next(faults, None), "trouble": (), "interrupted": interrupted}
        return SimpleNamespace(seconds=11, goals=[goal] * steps, **ending)

    return Bench(run, Formula(score), budget, 11, **options), ran


def candidates(*policies):
    return (("candidate", policy) for policy in policies)


@given(st.floats(110, 2000))
def test_every_second_is_counted_and_the_budget_holds(budget):
    bench, ran = bench_of(lambda policy, episode: Judgement(0, False), budget)
    bench.improve(0, itertools.repeat(("candidate", 1)))
    assert budget - 11 * bench.trials <= bench.spent == 11 * len(ran) <= budget + 1e-4
    assert best(bench.tests).policy == 0


def test_a_small_gain_shows_through_goals_of_very_different_difficulty():
    bench, _ = bench_of(lambda policy, episode: Judgement(policy + episode.goals[0][0], False))
    bench.improve(0.0, candidates(-0.1, 0.02, 0.01))
    assert best(bench.tests).policy == 0.02


def test_luck_seldom_replaces_the_base():
    rng = np.random.default_rng(0)

    def noise(shift=0.0):
        episodes = [Judgement(rng.normal(shift), False) for _ in range(9)]
        return benches.Test("", None, 0, episodes)

    assert np.mean([noise().beats(noise()) for _ in range(600)]) < 0.025
    assert np.mean([noise(3).beats(noise()) for _ in range(100)]) > 0.95


def test_more_reward_does_not_buy_less_success():
    bench, _ = bench_of(lambda policy, e: Judgement(9 * policy, not policy and e.goals[0][0] > 0))
    bench.improve(0, candidates(1))
    assert bench.tests[0].rate > 0
    assert best(bench.tests).policy == 0


def test_the_work_ends_once_a_policy_is_good_enough():
    bench, ran = bench_of(lambda policy, episode: Judgement(0, policy > 0))
    assert bench.improve(0, candidates(1, 2)) == ""
    assert set(ran) == {0, 1}


@pytest.mark.parametrize(
    ("kind", "options", "goes_on"),
    [
        ("speed", {}, True),
        ("speed", {"tolerant": False}, False),
        ("tilt", {"steps": 0}, False),
        *((kind, {}, False) for kind in ("key", "signal", "stale", "temperature", "device")),
    ],
)
def test_only_a_fault_of_the_policys_own_lets_the_robot_run_again(kind, options, goes_on):
    faults = [None, Fault(kind, "Because.")]
    bench, ran = bench_of(lambda policy, episode: Judgement(0, False), faults=faults, **options)
    stopped = bench.improve(0, candidates())
    assert (len(ran), "Because." in stopped) == ((bench.trials, False) if goes_on else (2, True))


def test_ctrl_c_during_the_safe_stop_starts_no_further_episode():
    bench, ran = bench_of(lambda policy, episode: Judgement(0, False), interrupted=True)
    assert "by hand" in bench.improve(0, candidates(1))
    assert len(ran) == 1


def test_ctrl_c_while_learning_keeps_what_was_tested():
    def interrupted():
        yield "candidate", 1
        raise KeyboardInterrupt

    bench, _ = bench_of(lambda policy, episode: Judgement(policy, False))
    assert "Ctrl-C" in bench.improve(0, interrupted())
    assert best(bench.tests).policy == 1
