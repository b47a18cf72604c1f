"""The two ways to a better policy. Each yields one candidate after another, with a label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from realgap.core.log import Log
from realgap.core.policy import Policy
from realgap.env import State
from realgap.env.environment import World
from realgap.env.replay import lacking_channels, states
from realgap.env.rollout import run_trials
from realgap.finetune.bench import PRACTISING, Bench, Test
from realgap.finetune.correction import Correction, same_layout, uncorrected, with_test_vectors
from realgap.finetune.judge import Judgement
from realgap.sim.rig import Rig

REAL_STARTS = 0.25  # the share of training episodes that start where the robot really was
CONVINCING = 0.9  # A model in which a policy succeeds this often cannot show what is wrong.
CHECKED = 128  # episodes in a simulated test
PAIRS = 4  # of practice episodes, between changes of the weights
SPREAD = np.array([[0.5], [0.15]])  # of the gains and offsets tried, as shares of the bound
PRACTICE = 1.5  # episodes of practice in a round, for each of its test's
REHEARSAL = 3  # a stream of random numbers that training and validation never use

Candidates = Iterator[tuple[str, Policy]]
Model = Callable[[], tuple[World, Sequence[Log]]]  # refitted to all logs so far, and those logs
Learn = Callable[[World, Policy | None], Policy]  # in this world, from these weights


def refit_route(policy: Policy, model: Model, learn: Learn) -> Candidates:
    """The whole network goes on training."""
    policy = uncorrected(policy)
    while True:
        world, logs = model()
        if same_layout(policy.interface, world.task.interface) and not world.task.search:
            world = world.adapted()
        else:  # A search or an earlier release made its interface, and its weights suit only that.
            world = replace(
                world, task=replace(world.task, interface=policy.interface, mirror=None)
            )
        policy = learn(with_real_starts(world, logs), policy)
        yield "refit and train", policy


def residual_route(
    correction: Correction, bench: Bench, model: Model | None, learn: Learn
) -> Candidates:
    """The correction is rehearsed in a model of the robot, or else practised on the robot itself.

    Rehearsal costs none of the robot's time, but mends only what the model can show.
    """
    rng = np.random.default_rng([bench.seed, PRACTISING])
    while True:
        world, logs = model() if model else (None, ())
        if world and simulated(world, correction.policy(), bench.seed).rate < CONVINCING:
            arena = correction.world(with_real_starts(world, logs))
            start = Policy(arena.task.interface, correction.network) if correction.network else None
            network = learn(arena, start).network
            label = "correction, rehearsed"
            correction = replace(correction, network=network, trim=0 * correction.trim)
        else:
            rounds = max(int(bench.left / (1 + PRACTICE) / bench.trials), 1)
            episodes = bench.left // rounds - bench.trials
            if episodes < 2:
                return
            label = "correction, practised"
            correction = practise(correction, bench, episodes, rng)
        yield label, with_test_vectors(correction.policy(), bench.judge.world)


def practise(
    correction: Correction, bench: Bench, episodes: int, rng: np.random.Generator
) -> Correction:
    """Climb the robot's own reward by changing the gains and offsets, with no model.

    A change and its opposite are tried on one goal, so that the goal's difficulty cancels.
    """
    for batch in np.array_split(np.arange(episodes // 2), max(episodes // 2 // PAIRS, 1)):
        changes, slopes = SPREAD * rng.standard_normal((len(batch), *correction.trim.shape)), []
        for change in changes:
            if bench.left < bench.trials + 2:
                return correction
            number = len(bench.history)
            up, down = (
                bench.attempt("practice", replace(correction, trim=t).policy(), PRACTISING, number)
                for t in (correction.trim + change, correction.trim - change)
            )
            slopes.append(up.score - down.score)
        step = np.tensordot(slopes, changes, 1) / (np.abs(slopes).sum() + 1e-9)
        correction = replace(correction, trim=correction.trim + step)
    return correction


def with_real_starts(world: World, logs: Sequence[Log]) -> World:
    """Some training episodes start in states from the logs, which are where the policy fails."""
    task = world.task
    usable = [
        log
        for log in logs
        if len(log.time) > 2 and not lacking_channels(task.rig, [*filter(log.has, log.channels)])
    ]
    if not usable or task.rig.handles:  # No log says how an object lay, or was held.
        return world

    @cache
    def visited(rig: Rig) -> list[np.ndarray]:
        parts = [
            (*states(world, rig, log, log.time), log.table(task.interface.commands))
            for log in usable
        ]
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def start(state: State, ids: np.ndarray) -> None:
        task.start(state, ids)
        if state.training and len(ids := ids[state.rng.random(len(ids)) < REAL_STARTS]):
            sim, tables = state.sim, visited(state.sim.rig)
            rows = state.rng.integers(len(tables[0]), size=len(ids))
            qpos, qvel, command = (table[rows] for table in tables)
            if sim.rig.robot.floating:  # The goal was drawn for the task's own starting place.
                qpos[:, :3] = sim.qpos[ids, :3]
            sim.start(ids, qpos, qvel, command if np.isfinite(command).all() else None)

    return replace(world, task=replace(task, start=start))


def simulated(world: World, policy: Policy, seed: int, label: str = "") -> Test:
    """A test in the model, which costs none of the robot's time."""
    trials = run_trials(world.through(policy.interface), policy.network, CHECKED, [seed, REHEARSAL])
    episodes = map(Judgement, trials.reward.tolist(), trials.success.tolist())
    return Test(label, policy, 0.0, list(episodes))
