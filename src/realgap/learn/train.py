"""The training loop: rounds of learning, tests and early stopping."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.progress import Progress, silent
from realgap.env.compiled import Uncompilable
from realgap.env.environment import World
from realgap.env.rollout import record_vectors, run_trials
from realgap.learn import checkpoint, ppo, ranges
from realgap.learn.checkpoint import Checkpoint
from realgap.learn.curves import Record, tensorboard
from realgap.learn.device import DeviceTrainer, Learners
from realgap.learn.environment import ADVERSARY, TrainingEnvironment, hardest
from realgap.learn.limits import IN_UPDATE, memory_explained, require_finite
from realgap.learn.settings import TrainSettings

ROUND = 300_000  # steps between checkpoints
DEVICE_ROUND = 1000  # the same for each robot, on a device, which has many more of them
TEST_ROBOTS = 128
TEST_VECTOR_STEPS = 100
TRAINING, TESTING = 0, 1  # streams of random numbers; validation uses others
WARM_UP = 50_000  # steps in which only the critic learns, when the actor is not new
CLONE_WARM_UP = 16_000  # An actor that has only imitated has less to lose.
# A young critic leads a clone astray, so it is pulled toward where it began.
ANCHOR, HALF_LIFE = 0.05, 100_000  # the first weight of that, and the steps in which it halves
Tally = dict[str, list]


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
) -> tuple[Policy, Record]:
    """The policy that tested best. With a `folder`, a checkpoint there is resumed.

    `deployed` is the policy's interface, if that differs from the one it trains through. `start`
    is a policy or a checkpoint to go on from, and `hard` holds robots on which a policy failed.
    `watch` is given the steps and the learner after each update.
    """
    ppo.require_room(world, settings)
    state = _begin(world, settings, start, hard)
    clone = state.learner if _is_clone(start) else None
    if folder and (folder / "checkpoint.npz").exists():
        state = checkpoint.load(folder / "checkpoint.npz", state)
    learner, best, adversary, hard, record, interface = state
    former = world.task.formerly
    world = world.through(interface or (former() if former else world.task.interface))
    device = None
    if getattr(world.simulator, "traceable", False):
        with suppress(Uncompilable):  # It then trains with its own code on the host.
            device = on_device(world, settings, record, hard)
            settings = device.settings
    size = settings.robots // settings.groups * settings.groups * settings.horizon
    rounds = max(max(ROUND, DEVICE_ROUND * settings.robots * bool(device)) // size, 1)
    last = max(settings.steps // size, 1) * size
    events = tensorboard(folder / "curves", record.steps + 1) if folder else nullcontext()

    def note(name: str, value: Any) -> None:
        require_finite({f"the curve {name}": value})
        record.curves.setdefault(name, []).append((record.steps, float(value)))
        if write:
            write(name, float(value), record.steps)

    with ThreadPoolExecutor(settings.groups) as pool, events as write:
        if device:
            device.begin(pool)
        while record.steps < last and not record.converged:
            if device:
                envs = [device.pause()]
                _set_ranges(device.env, record)
                device.env.hard, device.env.met, device.env.diverged = hard, [], 0
            else:
                # Each round starts its episodes afresh, so a resumed run repeats an unbroken one.
                envs = [
                    _environment(world, settings, record, hard, k) for k in range(settings.groups)
                ]
            ended, edges = [], []
            for _ in range(min(rounds, (last - record.steps) // size)):
                before = learner
                learner, adversary, tally = _improve(
                    learner, adversary, envs, pool, record.steps, last, clone, device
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
                if watch:
                    watch(record.steps, learner)
            record.diverged += sum(env.diverged for env in envs)
            hard = hardest(envs)
            if settings.automatic:
                widths = ranges.adapted(envs[0].widths, np.array(edges), np.array(ended))
                record.widths = dict(zip(world.population.patterns, widths.tolist(), strict=True))
                for pattern, width in record.widths.items():
                    note(f"range/{pattern.replace('*', 'all')}", width)
            # A test costs a fifth of a round, so it waits until its result could matter.
            hopeful = settings.stop_at <= 1 or record.steps > 0.85 * last
            if record.steps == last or (hopeful and np.sum(ended) >= 0.25 * len(ended)):
                score = _test(world, learner, [settings.seed, TESTING, record.steps], note)
                if score > record.best_score:
                    best, record.best_score, record.best_steps = learner, score, record.steps
                recent = [rate for _, rate in record.curves["test/success"][-2:]]
                record.converged = len(recent) == 2 and min(recent) >= settings.stop_at
            if folder:
                state = Checkpoint(learner, best, adversary, hard, record, world.task.interface)
                checkpoint.save(folder / "checkpoint.npz", state)
    progress("train", 1.0, f"{record.steps / 1e6:.2f}M steps")
    world = world.through(deployed or world.task.interface)
    return Policy(world.task.interface, ppo.actor(best), _test_vectors(world, best)), record


def on_device(
    world: World,
    settings: TrainSettings,
    record: Record | None = None,
    hard: np.ndarray | None = None,
) -> DeviceTrainer:
    """Raises `Uncompilable` if the task cannot run there. The world's simulator must be Warp's."""
    hard = np.zeros((0, len(world.population.names))) if hard is None else hard
    settings, record = settings.model_copy(update={"groups": 1}), record or Record()
    trainer = DeviceTrainer(env := _environment(world, settings, record, hard, 0))
    env.restart(env.sim.everyone)
    _stagger(env)
    return trainer


def _begin(
    world: World, settings: TrainSettings, start: Policy | Path | None, hard: np.ndarray | None
) -> Checkpoint:
    hard = np.zeros((0, len(world.population.names))) if hard is None else hard
    env = _environment(world, settings, Record(), hard, 0)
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


def _environment(
    world: World, settings: TrainSettings, record: Record, hard: np.ndarray, group: int
) -> TrainingEnvironment:
    env = TrainingEnvironment(world, settings, [settings.seed, TRAINING, record.steps, group], hard)
    _set_ranges(env, record)
    if settings.automatic or settings.curriculum:
        env.restart(env.sim.everyone)
    _stagger(env)
    return env


def _set_ranges(env: TrainingEnvironment, record: Record) -> None:
    env.state.difficulty = _difficulty(env.settings, record.steps)
    if env.settings.automatic:
        env.widths[:] = [record.widths.get(pattern, 1) for pattern in env.world.population.patterns]
        env.edge = ranges.probes(env.count, len(env.widths))


def _stagger(env: TrainingEnvironment) -> None:
    # First episodes end at different times, so that a batch holds all stages of the task. Only
    # a few such times are used, since restarting many robots costs little more than one.
    env.deadline[:] = np.ceil(env.state.rng.integers(1, 11, env.count) * env.length / 10)


def _difficulty(settings: TrainSettings, steps: int) -> float:
    ramp = settings.curriculum * settings.steps
    return min(1.0, 0.3 + 0.7 * steps / ramp) if ramp else 1.0


def _improve(
    learner: ppo.Learner,
    adversary: ppo.Learner | None,
    envs: Sequence[TrainingEnvironment],
    pool: Executor,
    steps: int,
    last: int,
    clone: ppo.Learner | None = None,
    device: DeviceTrainer | None = None,
) -> tuple[ppo.Learner, ppo.Learner | None, Tally]:
    """One batch of steps, and one update from it."""
    settings = envs[0].settings
    for env in envs:
        env.state.difficulty = _difficulty(settings, steps)
    target_kl = settings.target_kl * min(1, 0.2 + 2 * (1 - steps / last))  # smaller, to settle
    anchor = clone and (clone.weights["actor"], ANCHOR * 0.5 ** (steps / HALF_LIFE))
    improve = device.improve if device else partial(_improve_on_host, envs, pool)
    learner, adversary, tally = improve((learner, adversary), target_kl, anchor)
    return ppo.with_normaliser(learner, clone) if clone else learner, adversary, tally


def _improve_on_host(
    envs: Sequence[TrainingEnvironment],
    pool: Executor,
    learners: Learners,
    target_kl: float,
    anchor: Any,
) -> tuple[ppo.Learner, ppo.Learner | None, Tally]:
    settings, rng, (learner, adversary) = envs[0].settings, envs[0].state.rng, learners

    def collect(env: TrainingEnvironment) -> tuple[ppo.Batch, Tally]:
        tally: Tally = defaultdict(list)
        if adversary:
            env.oppose(adversary)
        return ppo.collect(env, learner, settings, tally), tally

    # MuJoCo lets go of Python's lock, so one group's rewards are computed during another's physics.
    batches, tallies = zip(*(pool.map if len(envs) > 1 else map)(collect, envs), strict=True)
    tally: Tally = defaultdict(list)
    for name, values in (item for own in tallies for item in own.items()):
        tally[name] += values
    given = settings, rng, target_kl, envs[0].task.mirror, anchor
    learner, measures = _update(learner, ppo.joined(batches), *given)
    if adversary:
        batch = ppo.joined([a.reversed(b) for a, b in zip(envs, batches, strict=True)])
        own = settings.model_copy(update=ADVERSARY)
        adversary, _ = _update(adversary, batch, own, rng, target_kl)
    tally.update(measures)
    return learner, adversary, tally


def _update(
    learner: ppo.Learner,
    batch: ppo.Batch,
    settings: TrainSettings,
    rng: np.random.Generator,
    target_kl: float,
    mirror: Any = None,
    anchor: Any = None,
) -> tuple[ppo.Learner, dict[str, Any]]:
    size = batch.reward.size
    rows = size - size % settings.minibatches
    order = np.array([rng.permutation(size)[:rows] for _ in range(settings.epochs)])
    order = order.reshape(settings.epochs * settings.minibatches, -1)
    constants = ppo.constants(settings)
    learner, measures = ppo.update(learner, batch, order, mirror, target_kl, *constants, anchor)
    numbers = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves((learner, measures))])
    require_finite({"an update of the networks": numbers}, IN_UPDATE)
    return learner, measures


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
