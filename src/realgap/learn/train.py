"""The training loop: rounds of learning, tests and early stopping."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from optree import tree_leaves
from threadpoolctl import threadpool_limits

from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.progress import Progress, silent
from realgap.env.compilable import Uncompilable, require_composed
from realgap.env.environment import World
from realgap.env.rollout import record_vectors, run_trials
from realgap.learn import checkpoint, ppo, ranges, stalling
from realgap.learn.checkpoint import Checkpoint
from realgap.learn.curves import Record, tensorboard
from realgap.learn.environment import ADVERSARY, TrainingEnvironment, difficulty, hardest
from realgap.learn.limits import IN_UPDATE, memory_explained, require_finite
from realgap.learn.rollouts import TESTING, TRAINING, Rollouts, Tally
from realgap.learn.settings import TrainSettings
from realgap.learn.update import Aims, update
from realgap.sim.simulator import Simulator

ROUND = 300_000  # steps between checkpoints
DEVICE_ROUND = 1000  # the same for each robot, on a device, which has many more of them
TEST_ROBOTS = 128
TEST_VECTOR_STEPS = 100
# Steps of each robot. Training opens in NumPy, so that a first policy does not wait for a compiler.
OPENING = 500
WORTH_COMPILING = 2000  # In fewer after that, NumPy loses less than compiling takes.
WARM_UP = 50_000  # steps in which only the critic learns, when the actor is not new
CLONE_WARM_UP = 16_000  # An actor that has only imitated has less to lose.
# A young critic leads a clone astray, so it is pulled toward where it began.
ANCHOR, HALF_LIFE = 0.05, 100_000  # the first weight of that, and the steps in which it halves
Say = Callable[[str], object]


@memory_explained()
@threadpool_limits.wrap(limits=1)  # The actor is small, and its threads would fight MuJoCo's.
def train(
    world: World,
    settings: TrainSettings,
    folder: Path | None = None,
    progress: Progress = silent,
    deployed: Interface | None = None,
    start: Policy | Path | None = None,
    hard: np.ndarray | None = None,
    watch: Callable[[int, ppo.Learner], object] | None = None,
    say: Say = lambda line: None,
) -> tuple[Policy, Record]:
    """The policy that tested best. With a `folder`, a checkpoint there is resumed.

    `deployed` is the policy's interface, if that differs from the one it trains through. `start`
    is a policy or a checkpoint to go on from, and `hard` holds robots on which a policy failed.
    `watch` is given the steps and the learner after each update, and `say` why training is slow.
    """
    ppo.require_room(world, settings)
    if (file := folder and folder / "checkpoint.npz") and file.exists():
        former = world.task.formerly or (lambda: world.task.interface)
        world = world.through(checkpoint.interface_of(file) or former())
    state = _begin(world, settings, start, hard)
    clone = state.learner if _is_clone(start) else None
    if file and file.exists():
        state = checkpoint.load(file, state)
        mirror, (first, _) = state.mirror or world.task.mirror, state.learner.weights["actor"][0]
        if mirror and len(mirror[0]) != len(first):
            say("The checkpoint observes other things and holds no mirror, so symmetry is off.")
            mirror = None
        world = replace(world, task=replace(world.task, mirror=mirror))
    learner, best, adversary, hard, record, *_ = state
    events = tensorboard(folder / "curves", record.steps + 1) if folder else nullcontext()

    def note(name: str, value: Any) -> None:
        require_finite({f"the curve {name}": value})
        record.curves.setdefault(name, []).append((record.steps, float(value)))
        if write:
            write(name, float(value), record.steps)

    if world.simulator.traceable:
        settings = settings.model_copy(update={"groups": 1})
    with ThreadPoolExecutor(settings.groups + 3) as pool, events as write:
        rollouts, opening = Rollouts(world, settings, pool), _opening(world, settings)
        composed = _is_composed(world, settings, say)
        size = settings.robots // settings.groups * settings.groups * settings.horizon
        last = max(settings.steps // size, 1) * size
        while record.steps < last and not record.converged:
            if record.steps >= opening:
                rollouts, opening = _compiled(rollouts, composed, say), math.inf
            period = max(ROUND, DEVICE_ROUND * settings.robots * rollouts.on_device, size)
            period -= period % size
            due = min((record.steps // period + 1) * period, last)
            rollouts.begin(record, hard)
            envs = rollouts.envs
            ended, edges = [], []
            while record.steps < min(due, opening):
                before = learner
                learner, adversary, tally = _improve(
                    learner, adversary, rollouts, record.steps, last, clone
                )
                if start and record.steps < min(CLONE_WARM_UP if clone else WARM_UP, last / 4):
                    learner = ppo.with_actor(learner, before)
                record.steps += size
                ended += tally["success"]
                edges += tally.pop("edge", [])
                for name, values in tally.items():
                    if np.size(values):
                        note(f"train/{name}", np.mean(values))
                tests = record.curves.get("test/success")
                status = f"{record.steps / 1e6:.2f}M steps, reward {np.mean(tally['reward']):.2f}"
                status += f", {tests[-1][1]:.0%} succeed" if tests else ""
                progress("train", record.steps / last, status)
                judged = stalling.is_due(record.steps, size, last)
                if judged and (why := stalling.stalled(record, world.task.terms)):
                    say(why)
                if watch:
                    watch(record.steps, learner)
            leaves = tree_leaves((learner, adversary))
            weights = np.concatenate([np.ravel(leaf) for leaf in leaves])
            require_finite({"an update of the networks": weights}, IN_UPDATE)
            record.diverged += sum(env.diverged for env in envs)
            hard = hardest(envs)
            if settings.automatic:
                widths = ranges.adapted(envs[0].widths, np.array(edges), np.array(ended))
                record.widths = dict(zip(world.population.patterns, widths.tolist(), strict=True))
                for pattern, width in record.widths.items():
                    note(f"range/{pattern.replace('*', 'all')}", width)
            # A test costs a fifth of a round, so it waits until its result could matter.
            hopeful = settings.stop_at <= 1 or record.steps > 0.85 * last
            hopeful &= record.steps >= due and np.sum(ended) >= 0.25 * len(ended)
            if record.steps >= last or hopeful:
                score = _test(world, learner, [settings.seed, TESTING, record.steps], note)
                if score > record.best_score:
                    best, record.best_score, record.best_steps = learner, score, record.steps
                recent = [rate for _, rate in record.curves["test/success"][-2:]]
                record.converged = len(recent) == 2 and min(recent) >= settings.stop_at
            if folder:
                wiring = world.task.interface, world.task.mirror
                state = Checkpoint(learner, best, adversary, hard, record, *wiring)
                checkpoint.save(folder / "checkpoint.npz", state)
    progress("train", 1.0, f"{record.steps / 1e6:.2f}M steps")
    world = world.through(deployed or world.task.interface)
    return Policy(world.task.interface, ppo.actor(best), _test_vectors(world, best)), record


def _opening(world: World, settings: TrainSettings) -> float:
    """The steps that are taken before anything is compiled."""
    if world.simulator.traceable:
        return 0
    long = settings.steps >= (OPENING + WORTH_COMPILING) * settings.robots
    return OPENING * settings.robots if long else math.inf


def _is_composed(world: World, settings: TrainSettings, say: Say) -> bool:
    try:
        require_composed(world.task)
    except Uncompilable as error:
        _go_without(error, world, settings, say)
        return False
    return True


def _compiled(plain: Rollouts, composed: bool, say: Say) -> Rollouts:
    """With the update compiled, and the steps too if they can be."""
    from realgap.learn.cache import keep_compiled  # JAX is slow to import.
    from realgap.learn.compiled import CompiledRollouts

    keep_compiled()
    world, plain.compiled = plain.world, True
    if composed and (world.simulator.traceable or world.simulator is Simulator):
        try:
            return CompiledRollouts(world, plain.settings, plain.pool)
        except Uncompilable as error:
            _go_without(error, world, plain.settings, say)
    return plain


def _go_without(error: Uncompilable, world: World, settings: TrainSettings, say: Say) -> None:
    warp = world.simulator.traceable
    if warp and settings.backend == "auto":  # Whoever chose Warp may rather have the CPU.
        raise error
    how = "Only the physics runs in Warp" if warp else "The task's own code runs in NumPy"
    say(f"{how}, which is slower: JAX cannot compile the task, because {error}.")


def _begin(
    world: World, settings: TrainSettings, start: Policy | Path | None, hard: np.ndarray | None
) -> Checkpoint:
    hard = np.zeros((0, len(world.population.names))) if hard is None else hard
    world = replace(world, simulator=Simulator)  # A device's would be built only to be dropped.
    env = TrainingEnvironment(world, settings, [settings.seed, TRAINING, 0, 0], hard)
    learner, adversary = ppo.begin(env, settings), None
    if isinstance(start, Policy):
        learner = ppo.adopt(learner, start.network)
        if _is_clone(start):  # The critic's own inputs have yet to be measured.
            learner = learner._replace(seen=np.float32(1))
    elif start:
        like = Checkpoint(learner, learner, None, hard, Record(), None)
        learner = checkpoint.load(start, like).best
    if settings.adversary:
        own = settings.model_copy(update=ADVERSARY)
        adversary = ppo.begin(env, own, omniscient_actions=env.sim.rig.model.nv)
    return Checkpoint(learner, learner, adversary, hard, Record(), world.task.interface)


def _is_clone(start: Policy | Path | None) -> bool:
    made = start.provenance if isinstance(start, Policy) else {}
    return "imitated" in made and "steps" not in made


def _improve(
    learner: ppo.Learner,
    adversary: ppo.Learner | None,
    rollouts: Rollouts,
    steps: int,
    last: int,
    clone: ppo.Learner | None = None,
) -> tuple[ppo.Learner, ppo.Learner | None, Tally]:
    """One batch of steps, and one update from it."""
    settings, rng = rollouts.settings, rollouts.rng
    target_kl = settings.target_kl * min(1, 0.2 + 2 * (1 - steps / last))  # smaller, to settle
    anchor = clone and (clone.weights["actor"], ANCHOR * 0.5 ** (steps / HALF_LIFE))
    mirror, compiling = rollouts.world.task.mirror, None
    aims = Aims(target_kl, settings.entropy, settings.exploration, mirror, anchor)
    if rollouts.cold:  # The update compiles while the step does.
        blank = ppo.blank(learner, settings, rollouts.envs[0].length)
        given = learner, blank, settings, np.random.default_rng(0), aims, True
        compiling = rollouts.pool.submit(update, *given)
    batch, moves, tally = rollouts.collect(learner, adversary, difficulty(settings, steps))
    if compiling:
        compiling.result()
    if not steps:
        learner = ppo.with_first_values(learner, batch)
    learner, measures = update(learner, batch, settings, rng, aims, rollouts.compiled)
    if adversary:  # It gains what the policy loses.
        batch = batch._replace(action=moves, reward=-batch.reward)  # type: ignore[arg-type]
        own = settings.model_copy(update=ADVERSARY)
        aims = Aims(target_kl, own.entropy, own.exploration)
        adversary, _ = update(adversary, batch, own, rng, aims, rollouts.compiled)
    return ppo.with_normaliser(learner, clone) if clone else learner, adversary, tally | measures


def _test(
    world: World, learner: ppo.Learner, seed: Sequence[int], note: Callable[[str, Any], None]
) -> float:
    trials = run_trials(world, ppo.actor(learner), TEST_ROBOTS, seed)
    note("test/success", trials.success.mean())
    note("test/reward", trials.reward.mean())
    for name, values in trials.metrics.items():
        note(f"test/{name}", values.mean())
    # One lucky robot in the test should not outweigh a better reward.
    return float(trials.success.mean() + 0.3 * trials.reward.mean())


def _test_vectors(world: World, learner: ppo.Learner) -> dict[str, np.ndarray]:
    """An episode's start, computed by the learner's own network and not by its exported copy."""

    def decide(values: dict[str, np.ndarray]) -> np.ndarray:
        return ppo.mean_action(learner, values["observation"])

    return record_vectors(world, decide, TEST_VECTOR_STEPS)
