"""How close the Go1's environment, and its training, come to bare `mujoco.batch`.

The bare batch replays the states and controls that the environment met, on the same compiled
model, so both solve the same contacts. Their turns alternate, so that noise hits both alike.
It needs the policy that `tasks.py --only go1` trains.
"""

import resource
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import show
from mujoco.batch import Batch
from tasks import project
from threadpoolctl import threadpool_limits

from realgap.core.program import run
from realgap.env.environment import Environment
from realgap.learn import ppo
from realgap.learn.settings import TrainSettings
from realgap.learn.train import train
from realgap.project.policy import usable_policy
from realgap.project.world import world
from realgap.sim.physics import THREADS

STEPS, TURNS = 16, 8


def walk(env: Environment, network: tuple, noise: float, states: list | None = None) -> None:
    for _ in range(STEPS):
        before = [env.sim.batch.bind(name).copy() for name in ("qpos", "qvel", "qacc_warmstart")]
        action = run(network, env.values)["action"]
        outcome = env.step(action + noise * env.state.rng.standard_normal(action.shape, np.float32))
        if states is not None:
            states.append([*before, env.command])
        if len(ended := np.flatnonzero(outcome.failed | outcome.timed_out)):
            env.restart(ended)


def bare_seconds(batch: Batch, states: list, substeps: int) -> float:
    """For one control step of one robot."""
    spent = 0.0
    for batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl in states:
        started = time.perf_counter()
        batch.step(nstep=substeps)
        spent += time.perf_counter() - started
    return spent / len(states) / batch.nsim


def environment_seconds(envs: list[Environment], network: tuple, noise: float) -> float:
    with ThreadPoolExecutor(len(envs)) as pool:
        started = time.perf_counter()
        list(pool.map(lambda env: walk(env, network, noise), envs))
    return (time.perf_counter() - started) / STEPS / sum(env.count for env in envs)


@threadpool_limits.wrap(limits=1)  # as in training
def main() -> None:
    arena = world(project("go1"))
    settings = TrainSettings(**arena.task.learning)
    probe, states = Environment(arena, settings.robots, 0, settings.episode), []
    network, noise = usable_policy(project("go1")).network, settings.exploration / 2
    for kept in (None, None, states):
        walk(probe, network, noise, kept)
    batch = Batch(probe.sim.rig.model, settings.robots, THREADS)

    def bare() -> float:
        return bare_seconds(batch, states, probe.sim.substeps)

    rows, marks = [], []
    for times, groups, turns in ((1, 1, TURNS), (10, 1, 2), (10, 2, 2)):
        count = times * settings.robots // groups
        envs = [Environment(arena, count, k, settings.episode) for k in range(groups)]
        environment_seconds(envs, network, noise)  # The robots land.
        pairs = [(environment_seconds(envs, network, noise), bare()) for _ in range(turns)]
        rows.append([f"environment, {groups} × {count} robots", *np.mean(pairs, axis=0)])

    def watch(steps: int, learner: ppo.Learner) -> None:
        ppo.actor(learner)  # It waits for the update.
        marks.append((time.perf_counter(), bare(), time.perf_counter()))

    size = settings.robots * settings.horizon
    train(arena, settings.model_copy(update={"steps": 3 * TURNS * size}), watch=watch)
    ended, plain, began = np.array(marks[2:]).T  # The first updates compile.
    rows.append(["training", np.mean(ended[1:] - began[:-1]) / size, plain.mean()])
    table = [[name, 1e6 * own, 1e6 * plain, f"{plain / own:.0%}"] for name, own, plain in rows]
    show([f"on {THREADS} cores", "µs a control step", "bare", "share of bare speed"], table)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
