"""How close the Go1's environment, and its training, come to bare `mujoco.batch`.

The bare batch replays states and controls that the policy met, on the same compiled model, so both
solve like contacts. It takes a turn after each update, so that noise hits both alike. It is timed
with 12 iterations of PGS, and again as realgap runs it: with Newton's solver and no profiler.
"""

import argparse
import copy
import resource
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np
from common import show
from mujoco.batch import Batch
from tasks import project

from realgap.core.program import network, run
from realgap.env.environment import Environment, World
from realgap.env.rollout import rollout
from realgap.identify.residual import HIDDEN
from realgap.learn import ppo
from realgap.learn import train as training
from realgap.learn.compiled import CompiledRollouts
from realgap.learn.networks import orthogonal_layers
from realgap.learn.settings import TrainSettings
from realgap.project.world import world
from realgap.sim.physics import THREADS, stop_profiler
from realgap.sim.population import Population
from realgap.sim.variation import between

SETTLING = 4  # updates before the clock starts
EFFECTS = {"joint/*/load_friction": between(0, 0.1), "joint/*/backlash": between(0, 0.01)}
CASES = {"plain": (1, 48), "effects": (1, 48), "ten times": (10, 2)}  # robots, and updates timed


def with_effects(arena: World) -> World:
    task, joints = arena.task, len(arena.task.rig.dofs)
    robots = Population(task.rig.catalog, assumed=task.assumed, varied=task.varied, chosen=EFFECTS)
    layers = orthogonal_layers(np.random.default_rng(0), [3 * joints, HIDDEN * joints, joints], 0.1)
    return replace(arena, population=robots, residual=network(layers, "state", "force"))


class Bare:
    def __init__(self, arena: World, learner: ppo.Learner, settings: TrainSettings) -> None:
        env, actor = Environment(arena, 256, 0, settings.episode), ppo.actor(learner)
        self.states, self.substeps = [], env.sim.substeps

        def act(values: dict[str, np.ndarray]) -> np.ndarray:
            noise = settings.exploration * env.state.rng.standard_normal(env.state.action.shape)
            return run(actor, values)["action"] + np.float32(noise)

        for _ in rollout(env, act, 24, restart=True):
            state = (env.sim.batch.bind(name).copy() for name in ("qpos", "qvel", "qacc_warmstart"))
            self.states.append([*state, env.command])
        usual = copy.copy(env.sim.rig.model)
        usual.opt.solver, usual.opt.iterations = mujoco.mjtSolver.mjSOL_PGS, 12
        usual.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
        self.usual, self.own = (Batch(x, env.count, THREADS) for x in (usual, env.sim.rig.model))

    def seconds(self, own: bool = False) -> float:
        """For one control step of one robot, once the robots have landed."""
        batch, spent = self.own if own else self.usual, []
        if not own:
            mujoco.set_mjcb_time(None)  # the bindings' own clock
        for before, after in zip(self.states[-9:], self.states[-8:], strict=False):
            batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl = *before[:3], after[3]
            started = time.perf_counter()
            batch.step(nstep=self.substeps)
            spent.append(time.perf_counter() - started)
        stop_profiler()
        return float(np.mean(spent)) / batch.nsim


def measure(case: str) -> list[Any]:
    plain, (times, updates) = world(project("go1")), CASES[case]
    arena, own = with_effects(plain) if case == "effects" else plain, plain.task.learning
    settings = TrainSettings(**own | {name: times * own[name] for name in ("robots", "steps")})
    training.OPENING = 0  # The steps that are timed are the compiled ones.
    size, settling = settings.robots * settings.horizon, max(SETTLING // times, 2)
    collect, collecting, rows, bare = CompiledRollouts.collect, [], [], []

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    def timed(*given: Any) -> Any:
        started, steps = time.perf_counter(), collect(*given)
        collecting.append(time.perf_counter() - started)
        return steps

    def watch(steps: int, learner: ppo.Learner) -> None:
        nonlocal began
        if steps == settling * size:
            bare.extend(Bare(each, learner, settings) for each in dict.fromkeys([arena, plain]))
        elif bare:
            spent = np.array([collecting[-1], *clocks() - began]) / size
            rows.append([*spent, bare[0].seconds(True), *(each.seconds() for each in bare)])
        if len(rows) == updates:
            raise StopIteration
        began = clocks()

    began, CompiledRollouts.collect = clocks(), timed  # type: ignore[method-assign]
    with suppress(StopIteration):
        training.train(arena, settings, watch=watch)
    CompiledRollouts.collect = collect  # type: ignore[method-assign]
    stepping, whole, cpu, tuned, *physics = 1e6 * np.mean(rows, axis=0)
    # With n cores, all idle but one in the serial part, n × wall - CPU = (n - 1) × serial.
    serial = (THREADS * whole - cpu) / (THREADS - 1) if THREADS > 1 else np.nan
    eight = physics[0] * THREADS / 8 / (serial + (cpu - serial) / 8)  # if all the rest scales
    shares = physics[0] / stepping, physics[0] / whole, physics[-1] / whole, eight
    return [case, physics[0], tuned, stepping, whole, serial, *(f"{x:.0%}" for x in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    rows = [measure(case) for case in parser.parse_args().only]
    print(f"On {THREADS} cores. Times are µs for one control step of one robot.\n")
    shares = ["environment's share", "training's share", "of the plain model's", "on eight cores"]
    show(["case", "bare", "tuned", "environment", "training", "serial", *shares], rows)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
