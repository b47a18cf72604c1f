"""The loop that runs a policy in an environment."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from realgap.core.program import Op, run
from realgap.tasks.environment import Environment, Outcome

Actor = Callable[[dict[str, np.ndarray]], np.ndarray] | Sequence[Op]


def rollout(
    env: Environment, actor: Actor, steps: int | None = None, restart: bool = False
) -> Iterator[Outcome]:
    """Each step's outcome, by default for the length of an episode.

    With `restart`, episodes that have ended begin anew once the caller has seen their outcome.
    """
    for _ in range(env.length if steps is None else steps):
        outcome = env.step(
            actor(env.values) if callable(actor) else run(actor, env.values)["action"]
        )
        yield outcome
        if restart and len(ended := np.flatnonzero(outcome.failed | outcome.timed_out)):
            env.restart(ended)
