"""Untrained policies that saturate, and the episodes that training's environment runs with them."""

import shutil
from collections import defaultdict
from functools import cache
from itertools import pairwise

import numpy as np
from robots import example_world

from realgap.core.policy import Policy
from realgap.core.program import network, op, run
from realgap.env.environment import Environment
from realgap.export.compiler import host_compiler
from realgap.export.shrinking import quantised

STEPS, RESET = 40, 25
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow", "-Wvla"]
WARNINGS += ["-Wdouble-promotion", "-Wmissing-prototypes", "-Wcast-qual", "-Wundef"]
STRICT = [*(["gcc", "-std=c99", "-O2"] if shutil.which("gcc") else host_compiler()), *WARNINGS]


def episode(world, ops):
    """(steps, size) arrays of one robot, which is reset on the way."""
    env, rows = Environment(world, 1, 0), defaultdict(list)
    for step in range(STEPS):
        if step == RESET:
            env.restart(env.sim.everyone)
        for name in ("readings", "goal", "memory", "observation"):
            rows[name].append(env.values[name][0].copy())
        rows["action"].append(run(ops, dict(env.values))["action"][0])
        env.step(rows["action"][-1][None])
        rows["command"].append(env.command[0])
    return {name: np.array(values) for name, values in rows.items()}


@cache
def lively(task, int8=False):
    """Layers of odd sizes, scaled so that about a third of the actions are past their limits."""
    world, rng = example_world(task), np.random.default_rng(0)
    size, actions = (
        Environment(world, 1, 0).observation.shape[1],
        len(world.task.interface.commands),
    )
    shapes = pairwise([size, 22, 13, actions])
    layers = [(rng.normal(0, n**-0.5, (n, m)), rng.normal(0, 0.1, m)) for n, m in shapes]
    bounded = op("clip", ["observation"], "bounded", low=-6, high=6)
    tried = episode(world, (bounded, *network(layers, "bounded", "action")))["action"]
    gain = 1 / np.quantile(np.abs(tried), 0.67)
    layers[-1] = (gain * layers[-1][0], gain * layers[-1][1])
    ops = (bounded, *network(layers, "bounded", "action"))
    ops = quantised(ops) if int8 else ops
    return Policy(world.task.interface, ops, episode(world, ops))
