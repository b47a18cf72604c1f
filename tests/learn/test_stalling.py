"""A run that is not learning says so, once and early."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from robots import example_world

from realgap.learn.curves import Record
from realgap.learn.settings import TrainSettings
from realgap.learn.stalling import is_due, stalled
from realgap.learn.train import train


def record(diverged=0, **ends):
    """Each curve runs straight from its first value to its last, over 100,000 steps."""
    steps = np.arange(1, 26) * 4000
    lines = {name.replace("_", "/"): np.linspace(*pair, 25) for name, pair in ends.items()}
    curves = {f"train/{name}": list(zip(steps, line, strict=True)) for name, line in lines.items()}
    return Record(100_000, diverged, curves=curves)


@pytest.mark.parametrize(
    ("curves", "cause"),
    [
        (record(reward=(1, 2), failure=(1, 0.97)), "end in a failure"),
        (record(reward=(-2, -2), failure=(1, 1), reward_a=(1, 1), reward_b=(-3, -3)), "'b'"),
        (record(reward=(1, 1.01), failure=(0, 0)), "nothing that pays"),
        (record(500, reward=(1, 1), failure=(1, 1)), "500 simulations diverged"),
    ],
)
def test_each_cause_is_named(curves, cause):
    assert cause in stalled(curves)


def test_a_run_that_gains_or_succeeds_is_left_alone():
    assert not stalled(record(reward=(-2, -1), failure=(1, 0.3), success=(0, 0)))
    assert not stalled(record(reward=(4, 4), failure=(0, 0), success=(0.5, 0.5)))


@pytest.mark.parametrize(
    ("power", "seated", "warns"), [(0.05, 0, True), (1, 0, False), (0.05, 0.1, False)]
)
def test_a_reward_that_levels_off_short_of_the_goal_warns(power, seated, warns):
    curves = record(failure=(0, 0), reward_near=(0.2, 0.7), reward_seated=(0, seated))
    steps = np.arange(1, 26) * 4000
    curves.curves["train/reward"] = list(zip(steps, (steps / 1e5) ** power, strict=True))
    rewards = {"near": (1, None), "seated": (1, None), "too_deep": (-1, None)}
    assert ("stops short of what 'seated' would" in stalled(curves, rewards)) == warns


@pytest.mark.parametrize(("last", "latest"), [(3_000_000, 505_000), (600_000, 125_000)])
def test_it_is_judged_once_and_early(last, latest):
    (when,) = [steps for steps in range(4096, last, 4096) if is_due(steps, 4096, last)]
    assert when < latest


def test_training_on_a_reward_that_nothing_moves_warns():
    world, said = example_world("reach"), []
    task = replace(world.task, terms={"flat": (1.0, lambda state: np.ones(state.count))}, hold=0)
    task = replace(task, seconds=0.1, good=lambda state: state.step < 0)
    settings = TrainSettings(steps=16 * 25, robots=8, horizon=2, epochs=1, minibatches=1)
    unchanged = {"update": lambda learner, *rest: (learner, {}), "_test_vectors": mock.Mock()}
    with mock.patch.multiple("realgap.learn.train", TEST_ROBOTS=2, **unchanged):
        train(replace(world, task=task), settings, say=said.append)
    assert sum("nothing that pays" in line for line in said) == 1
