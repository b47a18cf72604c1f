"""`rope`: scripted controllers on the task's own test, and the whole loop on hidden ropes.

Finished runs are kept in benchmarks/work. All of it takes about seven minutes on one core.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from common import WORK, kept, show
from hidden_rope import DOWN, PERIOD, Machine, Rope, record

import realgap
from realgap.demo import EXAMPLES
from realgap.env import Scene, TaskSettings
from realgap.env.box import INNER
from realgap.env.cable import SCATTER, SWING, HeldCable, find_cable
from realgap.env.environment import Environment
from realgap.env.rollout import Tally, rollout
from realgap.export.onnx_step import onnx_step
from realgap.logs import read_logs, write_log
from realgap.project.cable import stored_cable
from realgap.project.world import world
from realgap.tasks.manipulation.rope import CLOSE, SPEED

# The task's own cable has an EI of 6.3e-4 N m². With no fit, it is randomised by four either way.
ROPES = {"limp": Rope(1.5e-4, 0.025), "middling": Rope(9e-4, 0.006), "stiff": Rope(4e-3, 0.005)}
CONTROLLERS = ("rigid", "hanging", "tracking", "anti-sway")
END = [f"cable_end.position_{axis}" for axis in "xyz"]
TRIALS = 100


def project(name: str) -> realgap.Project:
    if not (folder := WORK / "rope" / name).exists():
        realgap.init(EXAMPLES / "arm.xml", folder, task="rope", say=lambda _: None)
        text = (file := folder / "realgap.toml").read_text()
        file.write_text(text.replace("[identify]\n", "[identify]\nmarkers = { middle = 0.11 }\n"))
    return realgap.Project(folder)


def held(it: realgap.Project) -> HeldCable:
    return HeldCable(Scene(it.robot), TaskSettings(**find_cable(it.robot)), SPEED)


def scripted(kind: str, gains: np.ndarray, seed: int) -> Tally:
    """One episode for each row of gains. Each controller is told truly where its hand is.

    It moves the hand to the goal less the cable's offset, which is rigid, or straight down, or
    else the tracked one, smoothed. Against sway, it also moves the hand toward the swinging end.
    """
    it = project("unfitted")
    env, cable = Environment(world(it), len(gains), seed), held(it)
    state, length, tally = env.state, cable.cable.distances[-1], Tally(env)
    speed, smoothing, toward, leading = gains.T[..., None]
    columns, memory = [env.sim.channels.index(channel) for channel in END], {}

    def act(_: Any) -> np.ndarray:
        hand, end = state.site("tip"), env.sim.read()[:, columns]
        mean = memory.setdefault("mean", end - hand)
        mean += (end - hand - mean) * np.maximum(PERIOD / smoothing, 1 / (1 + state.step[:, None]))
        along = state.array("xmat").reshape(state.count, -1, 3, 3)[:, cable.cable.holder, :, 0]
        offset = {"rigid": length * along, "hanging": [0, 0, -length]}.get(kind, mean)
        velocity = speed * (state.goal - offset - hand)
        if kind == "anti-sway":
            moved, memory["end"] = end - memory.get("end", end), end
            velocity += toward * (end - hand - mean) + leading * moved / PERIOD
        return np.pad((velocity @ cable.box.axes.T / SPEED).clip(-1, 1), [(0, 0), (0, 1)]).astype(
            np.float32
        )

    for outcome in rollout(env, act):
        tally.add(outcome)
    return tally


def baseline(kind: str) -> list[Any]:
    """Gains are chosen by two rounds of random search, on other episodes than those of the test."""
    rng, each = np.random.default_rng(0), 8
    middle, spread = np.log([2.0, 0.8, 2.5, 0.2]), 0.7
    for seed in (1, 2):
        tried = middle + spread * rng.standard_normal((32 if kind == "anti-sway" else 12, 4))
        tally = scripted(kind, np.exp(tried).repeat(each, axis=0), seed)
        missed = np.log(tally.metrics["final distance, m"]).reshape(-1, each).mean(axis=1)
        middle, spread = tried[missed.argsort()[: len(tried) // 5]].mean(axis=0), 0.35
    tally = scripted(kind, np.tile(np.exp(middle), (2 * TRIALS, 1)), 3)
    missed = 1000 * np.median(tally.metrics["final distance, m"])
    return [kind, f"{tally.success.mean():.0%}", float(missed), np.exp(middle).round(2).tolist()]


def successes(it: realgap.Project, rope: Rope) -> float:
    """The task's test on a hidden rope, with the exported files alone in control."""
    rng, cable = np.random.default_rng(5), held(it)
    starts, ends = cable.box.positions(rng.uniform(-INNER, INNER, (2, TRIALS, 3)))
    goal = Machine(rope, ends, rng).points[:, -1] + rng.uniform(-SCATTER, SCATTER, (TRIALS, 3))
    lean, bearing = rng.uniform([SWING[0], 0], [SWING[1], 2 * np.pi], (TRIALS, 2)).T
    aside = 9.81 * np.tan(lean) * np.array([np.cos(bearing), np.sin(bearing), 0 * lean])
    machine = Machine(rope, starts, rng, DOWN + aside.T)
    step = onnx_step((it.path / "export/policy.onnx").read_bytes())
    about = json.loads((it.path / "export/policy.json").read_bytes())
    memory, near = np.zeros((TRIALS, about["memory_size"])), []
    for _ in range(round(4 / PERIOD)):
        readings = machine.read()
        command, memory = step(np.transpose([readings[c] for c in about["readings"]]), goal, memory)
        machine.apply(command)
        near.append(np.linalg.norm(machine.points[:, -1] - goal, axis=1) < CLOSE)
    return float(np.all(near[-round(1 / PERIOD) :], axis=0).mean())


def prediction_error(it: realgap.Project, rope: Rope) -> float:
    """Of the free end in mm, over 3 s from the commands alone, on four logs that are not fitted."""
    logs = record(rope, 4, 6.0, 22)
    for log in logs:
        hidden = {
            c: np.where(log.time > 3, np.nan, x)
            for c, x in log.channels.items()
            if "command" not in c
        }
        write_log(replace(log, channels={**log.channels, **hidden}), it.path / "cut" / log.name)
    filled = read_logs(it.predict(it.path / "cut", it.path / "predicted"), it.robot)
    errors = [(a.table(END) - b.table(END))[a.time > 3] for a, b in zip(logs, filled, strict=True)]
    return float(1000 * np.nanmean(np.linalg.norm(errors, axis=2)))


def fitted(name: str) -> list[Any]:
    it, rope = project(name), ROPES[name]
    for log in record(rope, 3, 10.0, 21):
        write_log(log, it.path / "logs" / log.name)
    started = time.process_time()
    it.identify(it.path / "logs")
    seconds, fit, cells = round(time.process_time() - started), stored_cable(it), []
    assert fit
    for k, truth in enumerate([rope.rigidity, rope.rigidity * rope.relaxation]):
        found = np.array([fit.parameters.mean, *fit.parameters.interval()])[:, k]
        cells += [truth, "{:.3g} ({:.3g} to {:.3g})".format(*found * fit.second_moment)]
    errors = [prediction_error(each, rope) for each in (project("unfitted"), it)]
    return [name, *cells, *errors, seconds]


def transfer(name: str) -> list[Any]:
    for it in (both := (project("unfitted"), project(name))):
        it.train(0)
        it.export()
    return [name, *(f"{successes(it, ROPES[name]):.0%}" for it in both)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scripted", "fit", "transfer"])
    parts = parser.parse_args().parts
    if "scripted" in parts:
        rows = [kept(f"rope/{kind}_scripted", partial(baseline, kind)) for kind in CONTROLLERS]
        show(["controller", "success", "median miss, mm", "gains"], rows)
    if "fit" in parts or "transfer" in parts:
        rows = [kept(f"rope/{name}_fit", partial(fitted, name)) for name in ROPES]
        show(
            ["rope", "EI", "fitted", "damping", "fitted", "nominal, mm", "fitted, mm", "CPU s"],
            rows,
        )
    if "transfer" in parts:
        rows = [kept(f"rope/{name}_transfer", partial(transfer, name)) for name in ROPES]
        show(["rope", "trained with no fit", "trained on the fit"], rows)


if __name__ == "__main__":
    main()
