"""A policy's episodes, one after another, on a `Scenery`."""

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
    """`moments` steps `env`, and poses `scenery` to match.

    Each episode is on a new robot, unless `robot` is given: one row of parameters.
    """

    def __init__(
        self, world: World, policy: Policy, seed: int, robot: np.ndarray | None = None
    ) -> None:
        self.policy, self.period = policy, policy.interface.period
        self.env = Environment(world.through(policy.interface), 1, [seed, PLAYING])
        self.scenery = Scenery(self.env.sim.rig, policy.interface.goals)
        self._robot, self._changed = robot, False
        if robot is not None:
            self.env.restart(self.env.sim.everyone, robot)

    def change(self, robot: np.ndarray) -> None:
        """Start the episode again, on this robot from now on."""
        self._robot, self._changed = robot, True

    def moments(self, episodes: int | None) -> Iterator[Moment]:
        """Without a number of episodes, they go on for ever."""
        env, scenery, interface, episode = self.env, self.scenery, self.policy.interface, 1
        while episodes is None or episode <= episodes:
            for outcome in rollout(env, self.policy.network):
                ending, goal, self._changed = "", env.state.goal, False
                if outcome.failed[0] or outcome.timed_out[0]:
                    ending = "success" if outcome.success[0] else "failure"
                scenery.show({**shapes_of(env.sim), **poses_of(env.sim, goal)}, 0)
                words = map("{} {:+.1f}".format, () if scenery.marked else interface.goals, goal[0])
                image = env.values["image"].reshape(interface.image) if interface.image else None
                yield Moment(episode, env.state.time[0], "  ".join(words), ending, image)
                if ending or self._changed:
                    break
            episode += bool(ending)
            env.restart(env.sim.everyone, self._robot)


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
