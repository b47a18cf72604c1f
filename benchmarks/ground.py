"""Legged robots that are fitted on the ground, from their joints and IMU alone.

    python benchmarks/ground.py [plain] [hidden] [verdicts[=ROBOT,...]]

`plain` changes published robots in plain MuJoCo, and `hidden` takes quadrupeds in Drake.
`verdicts` trains on each fit, and compares what validation says with the robot in Drake.
Finished parts are kept in benchmarks/work/ground.
"""

import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import hidden_quadruped as drake
import numpy as np
import plain_walker
from common import DATA, WORK, kept, show
from plain_walker import Change

import realgap
from realgap.core.log import Log
from realgap.logs import write_log
from realgap.project.world import validation_world
from realgap.sim.rig import Rig
from realgap.validate.settings import ValidateSettings
from realgap.validate.verdict import validate

# The robot, its largest goals, the seconds walked, and how it differs.
PLAIN = [
    ("go1", [1.2, 0.6, 1.0], 30, Change(2.0, 0.3)),
    ("go1", [1.2, 0.6, 1.0], 30, Change(0.8, 0.6, delay=0.016)),
    ("playground-go1", [1.0, 0.5, 1.0], 30, Change(2.5, 0.45, delay=0.008)),
    ("playground-go1", [0.5, 0.3, 0.5], 30, Change(1.2, 0.9, gain=0.8)),
    ("playground-berkeley-humanoid", [0.6, 0.4, 0.6], 30, Change(1.5, 0.25, delay=0.006)),
    ("playground-t1", [0.8, 0.5, 0.8], 20, Change(4.0, 0.3)),
    ("rl-lab-g1", [1.0, 0.3, 0.2], 60, Change(5.0, 0.3, delay=0.008)),
]
HIDDEN = range(20, 25)  # Machines 10 to 12 served to develop the fit.
FIRST, STEPS, TRIALS, EPISODES = 500_000, 600_000, 200, 60


def walker(name: str) -> tuple[realgap.Project, realgap.Policy]:
    """A project with no fit. The Go1's policy is our own, and the others' are published."""
    folder, source = WORK / "ground" / name, DATA / "policies" / name
    if not folder.exists():
        if name == "go1":
            realgap.init(drake.DRAWING, folder, **drake.OPTIONS).train(0, FIRST)
        else:
            model = next(source.glob("scene*"), source / "g1_29dof.xml")
            realgap.init(model, folder).adopt(next(source.glob("*.onnx")))
    return realgap.Project(folder), realgap.Policy.load(folder / "train" / "policy.json")


def fitted(name: str, logs: Sequence[Log], folder: str) -> dict[str, Any]:
    """`realgap identify`, in a copy of that project, with default settings."""
    project = realgap.Project(shutil.copytree(WORK / "ground" / name, f"{folder}/project"))
    for log in logs:
        write_log(log, project.path / "logs" / log.name)
    started = time.process_time()
    fit = project.identify(project.path / "logs")
    own, floor = fit.parameters.bodies[:, 0], fit.parameters.only(["floor/friction"])
    return {
        "load": fit.parameters.mean[own].sum() - Rig(project.robot).model.body_mass.sum(),
        "reach": 1.645 * np.sqrt(fit.parameters.covariance[np.ix_(own, own)].sum()),
        "floor": [floor.mean[0], *np.ravel(floor.interval())],
        "bounded": floor.low[0] if "bounded from below" in str(fit) else 0,
        "errors": fit.errors,
        "logged": sum(log.duration for log in logs),
        "seconds": time.process_time() - started,
    }


def without_efforts(log: Log) -> Log:
    return replace(log, channels={n: x for n, x in log.channels.items() if ".effort" not in n})


def load(found: dict) -> str:
    return f"{found['load']:.2f} ± {found['reach']:.2f}"


def floor(found: dict) -> str:
    mean, low, high = found["floor"]
    return (
        f"over {found['bounded']:.2f}"
        if found["bounded"]
        else f"{mean:.2f} ({low:.2f} to {high:.2f})"
    )


def scores(found: dict) -> str:
    return "{:.0f} to {:.0f}".format(*(1000 * found["errors"][key] for key in ("model", "fit")))


def _plain(number: int) -> dict[str, Any]:
    name, top, seconds, change = PLAIN[number]
    project, policy = walker(name)
    log = plain_walker.walk(project.robot, change, policy, top, seconds, 100 + number)
    with TemporaryDirectory() as folder:
        return fitted(name, [log], folder)


def plain() -> None:
    rows = []
    for number, (name, _, _, change) in enumerate(PLAIN):
        found = kept(f"ground/plain-{number}", partial(_plain, number))
        rows.append([name, round(found["logged"]), change.gain, change.payload, load(found)])
        rows[-1] += [change.floor, floor(found), scores(found), round(found["seconds"])]
    header = ["robot", "s walked", "gain", "payload, kg", "fitted", "floor", "fitted"]
    show([*header, "error, mrad", "CPU s"], rows)


def _hidden(number: int) -> dict[str, Any]:
    (project, policy), machine = walker("go1"), drake.machine(number)
    log, found = drake.walk(machine, policy, 30, number), {}
    for way, own in (("efforts", log), ("nothing", without_efforts(log))):
        with TemporaryDirectory() as folder:
            found[way] = fitted("go1", [own], folder)
    masses = Rig(project.robot).catalog.nominal["body/mass"]
    return found | {"load": machine.payload + (machine.mass - 1) @ masses}


def hidden() -> None:
    rows = []
    for number in HIDDEN:
        found, machine = (
            kept(f"ground/hidden-{number}", partial(_hidden, number)),
            drake.machine(number),
        )
        weighed, unweighed = found["efforts"], found["nothing"]
        miss = (weighed["load"] - found["load"]) / machine.payload
        rows.append([number, machine.payload, found["load"], load(weighed), f"{miss:+.0%}"])
        rows[-1] += [load(unweighed), machine.floor, floor(unweighed), scores(unweighed)]
    header = ["robot", "payload, kg", "all over the model", "with efforts", "miss", "without"]
    show([*header, "floor", "fitted", "error, mrad"], rows)


def _verdict(number: int) -> dict[str, Any]:
    first, machine = walker("go1")[1], drake.machine(number)
    logs = [without_efforts(drake.walk(machine, first, 20, 3 * number + k)) for k in range(2)]
    with TemporaryDirectory() as folder:
        found = fitted("go1", [*logs, *drake.logs(number)], folder)
        project = realgap.Project(f"{folder}/project")
        project.train(0, STEPS)
        policy = realgap.Policy.load(project.path / "train" / "policy.json")
        verdict = validate(validation_world(project), policy, ValidateSettings(trials=TRIALS))
    expected = {"error": verdict.metrics["velocity error, m/s"][0], "rate": verdict.rate}
    return found | expected | {"hidden": drake.trial(number, policy, EPISODES)}


def verdicts(numbers: str = "0,1,2") -> None:
    rows = []
    for number in map(int, numbers.split(",")):
        found = kept(f"ground/verdict-{number}", partial(_verdict, number))
        real = found["hidden"]
        rows.append(
            [number, f"{real['velocity_error']:.3f} ± {real['margin']:.3f}", found["error"]]
        )
        rows[-1] += [f"{real['velocity_error'] / found['error'] - 1:+.0%}", real["falls"]]
        rows[-1] += [f"{real['successes'] / EPISODES:.0%}", f"{found['rate']:.0%}", floor(found)]
    header = ["robot", "error in Drake, m/s", "in the verdict", "worse by", f"falls of {EPISODES}"]
    show([*header, "success", "in the verdict", "fitted floor"], rows)


if __name__ == "__main__":
    parts: dict[str, Any] = {"plain": plain, "hidden": hidden, "verdicts": verdicts}
    for part in sys.argv[1:] or parts:
        name, *arguments = part.split("=")
        parts[name](*arguments)
