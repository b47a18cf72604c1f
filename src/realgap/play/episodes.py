"""A policy's episodes, one after another, on a `Scenery`."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from realgap.core.policy import Policy
from realgap.env.environment import Environment, World
from realgap.env.rollout import rollout
from realgap.render.scenery import Scenery, poses_of, shapes_of

PLAYING = 21  # a stream of random numbers


class Moment(NamedTuple):
    episode: int  # from 1
    time: float  # s
    goal: str  # in words, where it cannot be drawn
    ending: str  # "success" or "failure", at an episode's last step
    image: np.ndarray | None = None  # what the policy sees, if it has a camera


class Show:
    """`moments` steps `env`, and poses `scenery` to match."""

    def __init__(self, world: World, policy: Policy, seed: int) -> None:
        self.policy, self.period = policy, policy.interface.period
        self.env = Environment(world.through(policy.interface), 1, [seed, PLAYING])
        self.scenery = Scenery(self.env.sim.rig, policy.interface.goals)

    def moments(self, episodes: int | None) -> Iterator[Moment]:
        """Each episode is on a new robot. Without a number of them, they go on for ever."""
        env, scenery, interface = self.env, self.scenery, self.policy.interface
        for episode in itertools.islice(itertools.count(1), episodes):
            for outcome in rollout(env, self.policy.network):
                ending, goal = "", env.state.goal
                if outcome.failed[0] or outcome.timed_out[0]:
                    ending = "success" if outcome.success[0] else "failure"
                scenery.show({**shapes_of(env.sim), **poses_of(env.sim, goal)}, 0)
                words = map("{} {:+.1f}".format, () if scenery.marked else interface.goals, goal[0])
                image = env.values["image"].reshape(interface.image) if interface.image else None
                yield Moment(episode, env.state.time[0], "  ".join(words), ending, image)
                if ending:
                    break
            env.restart(env.sim.everyone)


def in_real_time(
    show: Show, episodes: int | None, say: Callable[[str], object]
) -> Iterator[Moment]:
    due = time.monotonic()
    for moment in show.moments(episodes):
        yield moment
        if moment.ending:
            say(f"Episode {moment.episode}: {moment.ending}.")
        due = max(due + show.period, time.monotonic() - 0.1)
        time.sleep(max(due - time.monotonic(), 0))
