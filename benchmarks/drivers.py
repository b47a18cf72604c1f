"""The Unitree, ROS 2 and CAN drivers against emulated robots, with no network but loopback.

python benchmarks/drivers.py [runs[=ROBOT,...]] [fits[=ROBOT,...]] [faults] [kills] [timing]

It needs Linux, and root or `unshare -rn`.
"""

import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mujoco
import numpy as np
from common import DATA, WORK, kept, show

import realgap
from realgap.demo import EXAMPLES, ROBOTS
from realgap.project.emulation import emulated_robot
from realgap.project.hardware import setup_of
from realgap.project.policy import usable_policy
from realgap.project.settings import with_values
from realgap.runtime import run_episode
from realgap.runtime.drivers.can import CanBus
from realgap.runtime.drivers.dds import Publisher

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from runtime import live, wired
from runtime.isolation import isolated

G1 = DATA / "policies" / "rl-lab-g1"
LEGS = {"task": "walk", "control": "position", "kp": 35, "kd": 0.5}
SWING = {"task": "swing-up", **ROBOTS["swing-up"][1]}
# The model, its options and the steps to train; then what is served, [deploy], and the goal.
CASES: dict[str, tuple[Any, ...]] = {
    "g1": (G1 / "g1_29dof.xml", {}, 0, "unitree:g1", {"stop": "damp"}, "0.5,0,0"),
    "go2": (
        DATA / "logs/go2-legs/model.xml",
        LEGS,
        300_000,
        "unitree:go2",
        {"stop": "damp"},
        "0.5,0,0",
    ),
    "so101": (
        DATA / "logs/so101-arm/model.xml",
        {"task": "reach"},
        600_000,
        "ros2",
        {},
        "0.25,0.05,0.15",
    ),
    "pendulum": (
        EXAMPLES / "pendulum.urdf",
        SWING,
        2_000_000,
        "can",
        {"stop": "damp", "motor_models": "AK80-6"},
        "",
    ),
}
SECONDS, TRIALS, KILLS, TIMED = 10, 100, 50, 5.0


def project(name: str) -> realgap.Project:
    model, options, steps, _, deploy, _ = CASES[name]
    if not (folder := WORK / "drivers" / name).exists():
        made = realgap.init(model, folder, **options)
        made.train(0, steps) if steps else made.adopt(G1 / "policy.onnx")
    file = folder / "realgap.toml"
    file.write_text(with_values(file, {"deploy": deploy}))
    return realgap.Project(folder)


@contextmanager
def served(it: realgap.Project, kind: str, *options: str) -> Iterator[tuple[Any, str]]:
    command = [sys.executable, "-m", "realgap", "serve", it.path, "--as", kind, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.kill()


def tips(it: realgap.Project, log: np.ndarray) -> np.ndarray:
    """By plain MuJoCo, from the logged positions."""
    model = mujoco.MjModel.from_xml_string(it.robot.mjcf, dict(it.robot.assets))
    data, task, places = mujoco.MjData(model), it.settings.task, []
    body = data.body(task.tip_body) if task.tip_body else data.body(model.nbody - 1)
    for row in log:
        for joint in it.robot.joints:
            data.joint(joint.name).qpos = row[f"{joint.name}position"]
        mujoco.mj_kinematics(model, data)
        places.append(
            body.xpos + body.xmat.reshape(3, 3) @ task.tip if task.tip else body.xipos.copy()
        )
    return np.array(places)


def run(name: str) -> list[Any]:
    it, (*_, kind, _, goal) = project(name), CASES[name]
    with served(it, kind) as (server, address):
        command = [sys.executable, "-m", "realgap", "deploy", it.path, "--driver", address, "--yes"]
        command += ["--seconds", str(SECONDS), *["--goal", goal] * bool(goal)]
        said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        print(said.stdout, said.stderr, file=sys.stderr)
        ended = select.select([server.stdout], [], [], 5)[0] and server.stdout.readline()
    file = sorted((it.path / "runs").glob("run-*.csv"))[-1]
    log = np.genfromtxt(file, delimiter=",", names=True)
    last = log[log["runphase"] == 1][-100:]
    if it.robot.floating:
        outcome = ended.partition("from ")[2].strip(".\n")
    elif goal:
        gaps = np.linalg.norm(tips(it, last) - np.array(goal.split(","), float), axis=1)
        outcome = f"{1000 * np.nanmax(gaps):.0f} mm from the goal, at worst, in the last 2 s"
    else:
        angles = np.array([last[f"{joint.name}position"] for joint in it.robot.joints]).cumsum(0)
        outcome = f"{np.nanmax(np.arccos(-np.cos(angles))):.2f} rad from upright, likewise"
    return [name, kind, said.returncode, outcome]


def runs(names: str = ",".join(CASES)) -> None:
    show(["robot", "served as", "exit status", "outcome"], list(map(run, names.split(","))))


def walked(name: str, folder: str) -> tuple[Path, list[Any]]:
    """A run's log, and the robot's mass and floor. Time is simulated, so no load can spoil it."""
    it, (*_, kind, _, goal) = project(name), CASES[name]
    robot = emulated_robot(it, fine=True)
    bench = wired.Walker(setup_of(it), robot, kind.partition(":")[2])
    run = usable_policy(it), SECONDS, np.array(goal.split(","), float)
    episode = run_episode(bench.connect(), bench.setup, *run, clock=bench, folder=Path(folder))
    assert episode.file and not episode.fault, episode.fault
    values = robot.sim.values
    mass = values["body/mass"].sum() + values["base/payload"].sum()
    return episode.file, [f"{mass:.2f}", values["floor/friction"].item()]


def fit(name: str) -> list[Any]:
    """To the log of a policy's run. A fixed robot's is the last of `runs`, and its fit is small."""
    it = project(name)
    with tempfile.TemporaryDirectory() as scratch:
        file = shutil.copytree(it.path, Path(scratch, name)) / "realgap.toml"
        if it.robot.floating:
            log, truth = walked(name, scratch)
        else:
            log, truth = sorted((it.path / "runs").glob("run-*.csv"))[-1], ["", ""]
            file.write_text(with_values(file, {"identify": {"effects": [], "windows": 8}}))
        started = time.process_time()
        found = realgap.Project(file.parent).identify(log)
    errors = (1000 * found.errors[key] for key in ("model", "fit"))
    return [name, *errors, time.process_time() - started, *truth, " ".join(found.notes)]


def fits(names: str = ",".join(CASES)) -> None:
    header = ["robot", "error before, mrad", "after", "CPU s", "served mass, kg", "served floor"]
    show([*header, "found"], list(map(fit, names.split(","))))


def trials(kind: str, fault: str) -> list[dict]:
    return [vars(wired.inject(kind, fault, seed)) for seed in range(TRIALS)]


def faults() -> None:
    table = {
        (kind, fault): kept(f"drivers/{kind}/{fault}", partial(trials, kind, fault))
        for kind in wired.VARIANTS
        for fault in wired.faults(kind)
    }
    worst = {key: max(trial["periods"] for trial in done) for key, done in table.items()}
    rows = [[f, *(worst.get((kind, f), "") for kind in wired.VARIANTS)] for f in wired.FAULTS]
    show(["worst periods to the stop", *wired.VARIANTS], rows)
    done = [(key, seed, trial) for key, own in table.items() for seed, trial in enumerate(own)]
    wrong = [(*key, seed, t["kind"]) for key, seed, t in done if t["kind"] != wired.FAULTS[key[1]]]
    unsafe = [(*key, seed, trial["unsafe"][0]) for key, seed, trial in done if trial["unsafe"]]
    commands = sum(trial["commands"] for *_, trial in done)
    show(
        ["trials", "commands", "named wrongly", "unsafe"],
        [[len(done), commands, len(wrong), len(unsafe)]],
    )
    for line in wrong + unsafe:
        print(*line)


def kills() -> None:
    rows, start = [], live.Nursery()
    for kind, variants in wired.VARIANTS.items():
        cases = [(kind, list(variants)[seed % len(variants)], seed) for seed in range(KILLS)]
        done = [kept(f"drivers/{kind}/kill/{c[2]}", partial(live.kill, *c, start)) for c in cases]
        waited = [1000 * trial["waited"] for trial in done]
        unsafe = sum(bool(trial["unsafe"]) for trial in done)
        rows.append([kind, len(done), float(np.median(waited)), max(waited), unsafe])
    show(["driver", "kills", "median ms to the stop", "worst", "unsafe"], rows)


def timed(name: str, port: Any) -> list[Any]:
    """When the stream's thread had sent each command, while the policy ran."""
    it, (*_, kind, _, goal), send, times = project(name), CASES[name], port.send, []

    def noting(self: Any, packets: Any) -> None:
        send(self, packets)
        if packets and threading.current_thread() is not threading.main_thread():
            times.append(time.perf_counter())

    with served(it, kind) as (_, address), patch.object(port, "send", noting):
        episode = it.deploy(TIMED, goal or None, driver=address, yes=True, out=WORK / "timed")
    sent = np.array(times) - times[-1] + 1  # The stop takes the last second.
    gaps = 1000 * np.diff(sent[(sent > -TIMED) & (sent < 0)])
    steps = 1000 * np.diff(episode.log.time)
    figures = [1000 / gaps.mean(), np.percentile(gaps, 99), gaps.max(), steps.max()]
    return [name, kind, episode.fault or "none", *map(float, figures)]


def timing() -> None:
    header = ["fault", "commands a second", "99% of gaps within, ms", "worst", "worst policy step"]
    show(["robot", "served as", *header], [timed("g1", Publisher), timed("pendulum", CanBus)])


if __name__ == "__main__":
    parts = {"runs": runs, "fits": fits, "faults": faults, "kills": kills, "timing": timing}
    with isolated():
        for part in sys.argv[1:] or parts:
            name, *arguments = part.split("=")
            parts[name](*arguments)
