"""Demonstrations by a trained policy, on simulated robots."""

from dataclasses import replace

import numpy as np

from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.core.progress import Progress, silent
from realgap.env.environment import Environment, World
from realgap.env.rollout import rollout
from realgap.learn.imitate.demonstrations import Demonstration
from realgap.learn.limits import require_memory, require_sound
from realgap.learn.networks import packed

NOISE = 0.2  # the most noise on an action, so that recoveries are shown too
STREAM = 31  # of random numbers, which neither training nor validation uses


def simulated(
    world: World,
    policy: Policy,
    interface: Interface,
    count: int,
    seed: int,
    progress: Progress = silent,
) -> list[Demonstration]:
    """Those of `count` episodes that succeed, as a policy with `interface` would read them."""
    own = policy.interface
    channels = tuple(dict.fromkeys((*own.readings, *interface.readings)))
    both = replace(own, readings=channels, image=own.image or interface.image)
    numbers = len(interface.readings) + len(interface.goals) + len(interface.commands)
    size = (8 * numbers + 2 * np.prod(interface.image or 0)) * world.task.seconds / own.period
    require_memory(count * size, f"{count:,} demonstrations", "Lower --simulate.")
    env = Environment(world.through(both), count, [seed, STREAM])
    columns, rows, pictures = [channels.index(name) for name in interface.readings], [], []
    deviation, failed = NOISE * np.linspace(0, 1, count)[:, None] ** 2, np.zeros(count, bool)

    def act(values: dict[str, np.ndarray]) -> np.ndarray:
        require_sound(env, values["observation"])
        meant = run((*policy.network, *own.act), dict(values))
        rows.append((meant["readings"][:, columns], meant["goal"], meant["command"]))
        if interface.image:
            pictures.append(packed(meant["image"].reshape(count, *interface.image)))
        noise = deviation * env.state.rng.standard_normal(meant["action"].shape)
        return meant["action"] + np.float32(noise)

    for outcome in rollout(env, act):
        progress("demonstrate", len(rows) / env.length, f"{count} simulated robots")
        failed |= outcome.failed
    readings, goal, commands = (np.stack(part, axis=1) for part in zip(*rows, strict=True))
    steps = np.arange(env.length)
    return [
        Demonstration(
            f"simulated {k}",
            steps * interface.period,
            readings[k],
            goal[k],
            commands[k],
            np.isfinite(readings[k]).all(axis=1),
            np.stack([taken[k] for taken in pictures]) if pictures else None,
            steps if pictures else None,
        )
        for k in np.flatnonzero(outcome.success & ~failed)
    ]
