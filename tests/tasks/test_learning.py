"""Each task teaches something in seconds, on its example robot."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from robots import example_world

from realgap.env.rollout import run_trials
from realgap.learn.settings import TrainSettings
from realgap.learn.train import train
from realgap.tasks.catalog import BUILT_IN

# Steps of training, the length of a test in s, the reward term to judge, and its least gain.
LESSONS = {
    "swing-up": (40_000, 3.0, "height", 0.02),
    "reach": (10_000, 1.5, "approach", 0.1),
    "walk": (16_000, 2.0, "velocity", 0.03),
    "fly": (40_000, 2.0, "approach", 0.03),
    "navigate": (10_000, 4.0, "progress", 0.05),
    "drive": (8_000, 1.5, "progress", 0.02),
    "lift": (10_000, 2.0, "approach", 0.02),
    "pick-place": (10_000, 2.0, "approach", 0.02),
    "insert": (20_000, 2.0, "approach", 0.01),
    "push": (10_000, 2.0, "approach", 0.01),
    "rope": (14_000, 1.5, "approach", 0.1),
    "balance": (30_000, 2.0, "alive", 0.05),
    "get-up": (10_000, 1.0, "upright", 0.02),
    "rotate": (6_000, 2.0, "turning", 0.02),
}


def gain(name, seed=0):
    steps, seconds, term, _ = LESSONS[name]
    world = example_world(name).adapted()
    world = replace(world, task=replace(world.task, seconds=seconds, hold=0))
    brief = {"steps": steps, "robots": 64, "horizon": 16, "seed": seed, "episode": seconds}
    with mock.patch("realgap.learn.train.TEST_ROBOTS", 2):
        policy, _ = train(world, TrainSettings(**{**world.task.learning, **brief}))
    robots = world.population.sample(np.random.default_rng(1), 32)
    idle = np.zeros((32, len(policy.interface.commands)), np.float32)  # as a new network acts
    before, after = (
        run_trials(world, actor, 32, [1], robots).terms[term].mean()
        for actor in (lambda values: idle, policy.network)
    )
    return after - before


@pytest.mark.parametrize("name", BUILT_IN)
def test_learning_beats_the_untrained_policy(name):
    assert gain(name) > LESSONS[name][3]
