"""The training loop: tests, early stopping, curves and checkpoints."""

import io
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX import SummaryWriter
from threadpoolctl import threadpool_limits

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.progress import Progress, silent
from realgap.learn import ppo, ranges
from realgap.learn.settings import TrainSettings
from realgap.tasks.environment import Environment, World
from realgap.tasks.trials import run_trials

FORMAT_VERSION = 1
ROUND = 300_000  # steps between checkpoints
TEST_ROBOTS = 128
TEST_VECTOR_STEPS = 100
TRAINING, TESTING = 0, 1  # streams of random numbers; validation uses others


@dataclass
class Record:
    """How training has gone."""

    steps: int = 0
    diverged: int = 0  # simulations that blew up, and were restarted
    converged: bool = False
    best_score: float = -1e9
    best_steps: int = 0
    widths: dict[str, float] = field(default_factory=dict)  # of the ranges, if automatic
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


@threadpool_limits.wrap(limits=1)  # The actor is small, and its threads would fight MuJoCo's.
def train(
    world: World,
    settings: TrainSettings,
    folder: Path | None = None,
    progress: Progress = silent,
    deployed: Interface | None = None,
) -> tuple[Policy, Record]:
    """The policy that tested best. With a `folder`, a checkpoint there is resumed.

    `deployed` is the policy's interface, if that differs from the one it trains through.
    """
    learner = best = ppo.begin(_environment(world, settings, Record()), settings)
    record = Record()
    if folder and (folder / "checkpoint.npz").exists():
        learner, best, record = _load(folder / "checkpoint.npz", learner)
    size = settings.robots * settings.horizon
    last = max(settings.steps // size, 1) * size
    writer = SummaryWriter(str(folder / "curves"), purge_step=record.steps + 1) if folder else None

    def note(name: str, value: Any) -> None:
        record.curves.setdefault(name, []).append((record.steps, float(value)))
        if writer:
            writer.add_scalar(name, float(value), record.steps)

    try:
        while record.steps < last and not record.converged:
            # Each round starts its episodes afresh, so a resumed run repeats an unbroken one.
            env, ended, edges = _environment(world, settings, record), [], []
            for _ in range(min(max(ROUND // size, 1), (last - record.steps) // size)):
                env.state.difficulty = _difficulty(settings, record.steps)
                tally: dict[str, list] = defaultdict(list)
                batch = ppo.collect(env, learner, settings, tally)
                learner, measures = _update(learner, batch, env, settings, record.steps / last)
                record.steps += size
                ended += tally["success"]
                edges += tally.pop("edge", [])
                for name, values in (tally | measures).items():
                    if np.size(values):
                        note(f"train/{name}", np.mean(values))
                tests = record.curves.get("test/success")
                status = f"{record.steps / 1e6:.2f}M steps, reward {np.mean(tally['reward']):.2f}"
                status += f", {tests[-1][1]:.0%} succeed" if tests else ""
                progress("train", record.steps / last, status)
            record.diverged += env.diverged
            if settings.automatic:
                widths = ranges.adapted(env.widths, np.array(edges), np.array(ended))
                record.widths = dict(zip(world.population.patterns, widths.tolist(), strict=True))
                for pattern, width in record.widths.items():
                    note(f"range/{pattern.replace('*', 'all')}", width)
            # A test costs a fifth of a round, so it waits until its result could matter.
            hopeful = settings.stop_at <= 1 or record.steps > 0.75 * last
            if record.steps == last or (hopeful and np.sum(ended) >= 0.25 * len(ended)):
                seed = [settings.seed, TESTING, record.steps]
                trials = run_trials(world, ppo.actor(learner), TEST_ROBOTS, seed)
                note("test/success", trials.success.mean())
                note("test/reward", trials.reward.mean())
                for name, values in trials.metrics.items():
                    note(f"test/{name}", values.mean())
                # One lucky robot in the test should not outweigh a better reward.
                score = float(trials.success.mean() + 0.3 * trials.reward.mean())
                if score > record.best_score:
                    best, record.best_score, record.best_steps = learner, score, record.steps
                recent = [rate for _, rate in record.curves["test/success"][-2:]]
                record.converged = len(recent) == 2 and min(recent) >= settings.stop_at
            if folder:
                _save(folder / "checkpoint.npz", learner, best, record)
    finally:
        if writer:
            writer.close()
    progress("train", 1.0, f"{record.steps / 1e6:.2f}M steps")
    world = world.through(deployed or world.task.interface)
    return Policy(world.task.interface, ppo.actor(best), _test_vectors(world, best)), record


def _environment(world: World, settings: TrainSettings, record: Record) -> Environment:
    env = Environment(
        world, settings.robots, [settings.seed, TRAINING, record.steps], settings.episode
    )
    env.state.difficulty = _difficulty(settings, record.steps)
    if settings.automatic:
        env.widths[:] = [record.widths.get(pattern, 1) for pattern in world.population.patterns]
        env.edge = ranges.probes(env.count, len(env.widths))
    if settings.automatic or settings.curriculum:
        env.restart(env.sim.everyone)
    # First episodes end at different times, so that a batch holds all stages of the task. Only
    # a few such times are used, since restarting many robots costs little more than one.
    env.deadline[:] = np.ceil(env.state.rng.integers(1, 11, env.count) * env.length / 10)
    return env


def _difficulty(settings: TrainSettings, steps: int) -> float:
    ramp = settings.curriculum * settings.steps
    return min(1.0, 0.3 + 0.7 * steps / ramp) if ramp else 1.0


def _update(
    learner: ppo.Learner, batch: ppo.Batch, env: Environment, settings: TrainSettings, done: float
) -> tuple[ppo.Learner, dict[str, Any]]:
    size = batch.reward.size
    rows = size - size % settings.minibatches
    order = np.array([env.state.rng.permutation(size)[:rows] for _ in range(settings.epochs)])
    order = order.reshape(settings.epochs * settings.minibatches, -1)
    target_kl = settings.target_kl * min(1, 0.2 + 2 * (1 - done))  # smaller steps, to settle
    constants = settings.discount, settings.trace, settings.entropy, settings.exploration
    return ppo.update(learner, batch, order, env.task.mirror, target_kl, *constants)


def _test_vectors(world: World, learner: ppo.Learner) -> dict[str, np.ndarray]:
    """An episode's start, computed by the learner's own network and not by its exported copy."""
    env, rows = Environment(world, 1, 0), defaultdict(list)
    for _ in range(TEST_VECTOR_STEPS):
        for name in ("readings", "goal", "memory"):
            rows[name].append(env.values[name][0])
        env.step(ppo.mean_action(learner, env.observation))
        rows["command"].append(env.command[0])
    return {name: np.array(values) for name, values in rows.items()}


def _save(path: Path, learner: ppo.Learner, best: ppo.Learner, record: Record) -> None:
    content, header = io.BytesIO(), {"format_version": FORMAT_VERSION, **vars(record)}
    np.savez(content, *jax.tree.leaves((learner, best)), record=json.dumps(header))
    write_atomic(path, content.getvalue())


def _load(path: Path, like: ppo.Learner) -> tuple[ppo.Learner, ppo.Learner, Record]:
    leaves, structure = jax.tree.flatten((like, like))
    try:
        with np.load(path, allow_pickle=False) as stored:
            header = json.loads(str(stored["record"]))
            arrays = [stored[f"arr_{k}"].reshape(np.shape(leaf)) for k, leaf in enumerate(leaves)]
    except Exception as error:  # A damaged zip archive raises nearly anything.
        raise InputError(f"{path} is damaged ({error}). Delete it to train afresh.") from None
    if header.pop("format_version") > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release. Upgrade realgap.")
    learner, best = jax.tree.unflatten(structure, arrays)
    return learner, best, Record(**header)
