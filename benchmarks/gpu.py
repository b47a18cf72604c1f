"""Training on a GPU: its share of bare MuJoCo Warp, how soon a Go1 walks, and how soon it starts.

Each run is a new process that trains as `realgap train` does with `backend = "auto"`. The first
has empty caches. Nothing else should be using the GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from common import DATA, show

import realgap
from realgap.demo import EXAMPLES, ROBOTS
from realgap.sim.backends import gpu

AIM = 0.25  # m/s
GO1 = DATA / "robots/go1/go1.xml", {"task": "walk", "control": "position", "kp": 35, "kd": 0.5}
EFFECTS = {
    "joint/*/load_friction": {"uniform": [0, 0.1]},
    "joint/*/backlash": {"uniform": [0, 0.01]},
    "motor/*/heat_loss": {"uniform": [0, 0.001]},
}
CASES: dict[str, tuple] = {"go1": (*GO1, {}), "go1-effects": (*GO1, {"randomization": EFFECTS})}
CASES["go1-rough"] = (*GO1, {"task": {"terrain": "rough"}})
CASES |= {
    name: (EXAMPLES / file, {"task": name, **own}, {}) for name, (file, own) in ROBOTS.items()
}


def make_project(case: str, train: dict[str, Any], folder: Path) -> realgap.Project:
    model, options, tables = CASES[case]
    realgap.init(model, folder, say=str, **options)
    settings = tomlkit.parse((folder / "realgap.toml").read_text()).unwrap()
    for name, table in (tables | {"train": train}).items():
        settings[name] = settings.get(name, {}) | table
    (folder / "realgap.toml").write_text(tomlkit.dumps(settings))
    return realgap.Project(folder, say=lambda line: print(line, file=sys.stderr))


def measure(case: str, train: dict[str, Any], seed: int, launched: float) -> dict[str, Any]:
    from realgap.env.rollout import run_trials
    from realgap.learn import train as training
    from realgap.project.world import world

    marks, used, learn = [], [], training.train

    def watched(world: Any, settings: Any, *given: Any, **options: Any) -> Any:
        used.append(settings)
        return learn(
            world, settings, *given, **options, watch=lambda *m: marks.append((time.time(), *m))
        )

    training.train = watched  # type: ignore[assignment]
    with tempfile.TemporaryDirectory() as folder:
        project = make_project(case, train, Path(folder, "robot"))
        policy = project.train(seed)
        ended, arena = time.time(), world(project).through(policy.interface)
    (first, size, _), (last, steps, _) = marks[0], marks[-1]
    found = {"start": first - launched, "seconds": ended - first, "steps": steps}
    found["rate"] = (steps - size) / (last - first)
    found["usual rate"] = size / np.median(np.diff([mark[0] for mark in marks]))
    found["success"] = run_trials(arena, policy.network, 256, [99]).success.mean()
    print(found, file=sys.stderr)
    if case == "go1":
        found["arrival"] = arrival(arena, marks) - first
        if used[0].backend == "warp":
            found["bare"] = bare_rate(arena, policy.network, used[0].robots)
    return found


def arrival(arena: Any, marks: list) -> float:
    """When the velocity's error first fell to `AIM`, in 48 test episodes on the CPU's MuJoCo."""
    from realgap.core.program import run
    from realgap.env.environment import Environment
    from realgap.learn import ppo

    for index in np.unique(np.geomspace(min(8, len(marks)), len(marks), 24).astype(int)) - 1:
        env, network, errors = Environment(arena, 48, 99), ppo.actor(marks[index][2]), []
        fallen = np.zeros(env.count, bool)
        for _ in range(env.length):  # After a fall, the robot counts as standing still.
            outcome = env.step(run(network, env.values)["action"])
            fallen |= outcome.failed
            own = outcome.metrics["velocity error, m/s"]
            errors.append(np.where(fallen, np.hypot(*env.state.goal[:, :2].T), own))
        if np.mean(errors) <= AIM:
            return marks[index][0]
    return np.nan


def bare_rate(arena: Any, network: tuple, robots: int) -> float:
    """Control steps a second of `mujoco_warp.step` alone, as one graph, on identical robots.

    It has training's model and room for contacts, and starts each step from a state that the
    trained policy met, so it solves like contacts.
    """
    import mujoco_warp as mjw
    import warp as wp

    from realgap.env.environment import Environment
    from realgap.env.rollout import rollout
    from realgap.sim.backends.warp import WarpSimulator

    env, states = Environment(arena, robots, 0, 10, WarpSimulator), []
    for _ in rollout(env, network, 30, restart=True):
        fields = {name: env.sim.batch.bind(name) for name in ("qpos", "qvel", "qacc_warmstart")}
        states.append({n: wp.array(x, float) for n, x in (fields | {"ctrl": env.command}).items()})
    ours = env.sim.batch.graph(env.sim.substeps)
    ours.own.actuator_gainprm[:] = env.sim.rig.model.actuator_gainprm  # MuJoCo's own servos
    model = mjw.put_model(ours.own)
    data = mjw.make_data(ours.own, robots, naconmax=ours.data.naconmax, njmax=ours.data.njmax)
    model.opt.warn_overflow, spent = 0, []
    with wp.ScopedCapture() as capture:
        for _ in range(env.sim.substeps):
            mjw.step(model, data)
    for state in states[15:] * 3:
        for name, value in state.items():
            wp.copy(getattr(data, name), value)
        wp.synchronize_device()
        began = time.perf_counter()
        for _ in range(2):
            wp.capture_launch(capture.graph)
        wp.synchronize_device()
        spent.append((time.perf_counter() - began) / 2)
    return robots / np.median(spent)


def in_new_process(case: str, train: dict[str, Any], seed: int, cache: str) -> dict[str, Any]:
    line = [sys.executable, __file__, "--one", json.dumps([case, train, seed, time.time()])]
    place = os.environ | dict.fromkeys(
        ["WARP_CACHE_PATH", "CUDA_CACHE_PATH", "XDG_CACHE_HOME"], cache
    )
    output = subprocess.run(line, env=place, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=["go1"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--train", type=json.loads, default={}, help="settings for [train], as JSON"
    )
    parser.add_argument("--cache", help="a folder of compiled code, in place of an empty one")
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        return print(json.dumps(measure(*given.one)))
    if not (card := gpu()):
        sys.exit('There is no GPU that JAX and Warp can use. See "MuJoCo Warp" in docs/scale.md.')
    print(f"{card}, and {len(os.sched_getaffinity(0))} cores. Rates are control steps a second.\n")
    rows = []
    with tempfile.TemporaryDirectory() as empty:
        for case, seed in ((case, seed) for case in given.only for seed in given.seeds):
            run = in_new_process(case, given.train, seed, given.cache or empty)
            print(case, seed, run, file=sys.stderr)
            bare = run.get("bare", np.nan)
            rates = [f"{run['rate']:,.0f}", f"{bare:,.0f}", f"{run['rate'] / bare:.0%}"]
            times = [run["start"], run.get("arrival", np.nan), run["seconds"]]
            rows.append([case, seed, *rates, *times, run["steps"] / 1e6, f"{run['success']:.1%}"])
    times = ["s to the first update", f"then s to {AIM} m/s", "then s to the end"]
    show(["case", "seed", "training", "bare Warp", "share", *times, "M steps", "success"], rows)


if __name__ == "__main__":
    main()
