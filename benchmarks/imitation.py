"""What demonstrations are worth on `lift`, with the SO-101's fit. All of them are simulated.

python benchmarks/imitation.py [start] [mixed] [pictures] [pretrained] [lerobot]

The last clones three real episodes of a humanoid's arms, with no task.
"""

import argparse
import json
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import tomlkit
from common import DATA, WORK, kept, show

import realgap
from realgap.core import frames
from realgap.core.files import write_atomic
from realgap.core.interface import Wiring
from realgap.core.log import Log
from realgap.core.policy import Policy
from realgap.env.arm import Gripper
from realgap.env.environment import Environment, World
from realgap.env.rollout import run_trials
from realgap.learn import ppo
from realgap.learn.distill.camera import with_locator
from realgap.learn.distill.pretrained import read_backbone
from realgap.learn.imitate.hindsight import Hindsight
from realgap.learn.train import train
from realgap.logs import write_log
from realgap.project.demonstrations import DemonstrationLogs
from realgap.project.settings import with_values
from realgap.project.stages.train import train_settings
from realgap.project.world import world
from realgap.render.camera.opengl import OpenGLSimulator
from realgap.sim.rig import TRACKED

HOME = WORK / "imitation"
HELD_OUT, ROBOTS = [2026, 77], 128  # a stream of random numbers that nothing else uses
TARGET, EVERY = 0.9, 20_000  # steps between tests
FITS = {"fitted": {}, "quick": {"effects": [], "windows": 40}}
BORROWED = 800  # updates on a pretrained encoder
OVER, DOWN, CLOSE, UP = range(4)
# A robot that the project's ranges do not hold.
HIDDEN = {
    "sensor/object.position_x/zero": {"value": 0.008},
    "sensor/object.position_y/zero": {"value": -0.008},
    "sensor/*.position/zero": {"value": 0.02},
    "motor/*/gain": {"value": 0.7, "how": "scale"},
    "motor/*/delay": {"value": 0.04},
}


def project(name: str, fit: str = "fitted", **tables: dict[str, Any]) -> realgap.Project:
    folder, fitted = HOME / name, HOME / fit
    if not fitted.exists():
        realgap.init(DATA / "logs/so101-arm/model.xml", fitted, task="lift")
        file = fitted / "realgap.toml"
        file.write_text(with_values(file, {"identify": FITS[fit]}))
    if not realgap.Project(fitted).record("fit"):
        realgap.Project(fitted).identify(DATA / "logs/so101-arm/fit")
    if not folder.exists():
        shutil.copytree(fitted, folder)
        content = tomlkit.parse((folder / "realgap.toml").read_text()).unwrap()
        content |= {table: content.get(table, {}) | own for table, own in tables.items()}
        (folder / "realgap.toml").write_text(tomlkit.dumps(content))
    return realgap.Project(folder)


class Operator:
    """Scripted hands, one for each episode. They see the truth, and know nothing of the policy.

    Each has its own pace, wait and misjudgement of the object's place, and trembles.
    """

    def __init__(self, env: Environment, gripper: Gripper) -> None:
        self.env, self.gripper, self.rng, count = env, gripper, env.state.rng, env.count
        self.pace, self.wait = self.rng.uniform(0.08, 0.18, count), self.rng.uniform(0, 0.4, count)
        self.misjudged, self.tremor = self.rng.normal(0, 0.002, (count, 3)), np.zeros((count, 3))
        self.height = self.rng.uniform(0.07, 0.1, count)
        self.phase, self.since = np.full(count, OVER), np.zeros(count)
        self.aim, self.data = np.zeros((count, 3)), mujoco.MjData(env.sim.rig.model)
        self.limits = env.sim.rig.robot.limits
        self.targets = env.sim.read()[:, : len(env.sim.commands)].astype(float)
        self.targets[:, gripper.motors] = gripper.open

    def commands(self) -> np.ndarray:
        period = self.env.task.interface.period
        self.tremor = 0.8 * self.tremor + self.rng.normal(0, 0.008, self.tremor.shape)  # m/s
        self.since += period
        for k in np.flatnonzero(self.env.state.time >= self.wait):
            self.targets[k] += period * self._speeds(k, period)
            grip = self.gripper.closed if self.phase[k] >= CLOSE else self.gripper.open
            self.targets[k, self.gripper.motors] += 0.4 * (
                grip - self.targets[k, self.gripper.motors]
            )
        return self.targets

    def _speeds(self, k: int, period: float) -> np.ndarray:
        rig, data = self.env.sim.rig, self.data
        data.qpos = self.env.sim.qpos[k]
        mujoco.mj_kinematics(rig.model, data)
        mujoco.mj_comPos(rig.model, data)
        site, jacobian = data.site("realgap/tip"), np.zeros((6, rig.model.nv))
        mujoco.mj_jacSite(rig.model, data, jacobian[:3], jacobian[3:], site.id)
        if self.phase[k] < CLOSE:
            self.aim[k] = data.qpos[rig.object_qpos[:3]] + self.misjudged[k]
        away = self.aim[k] + [0, 0, (0.05, 0, 0, self.height[k])[self.phase[k]]] - site.xpos
        across, distance = np.linalg.norm(away[:2]), np.linalg.norm(away)
        if (across < 0.008, distance < 0.007, self.since[k] > 0.4, False)[self.phase[k]]:
            self.phase[k], self.since[k] = self.phase[k] + 1, 0
        speed = away * min(5, self.pace[k] / (distance + 1e-9)) + self.tremor[k]
        pointing = site.xmat.reshape(3, 3)[:, 2]
        turns = np.cross(jacobian[3:, rig.dofs].T, pointing).T  # of the way that it points
        rows = np.vstack([jacobian[:3, rig.dofs], 0.05 * turns])
        wanted = np.r_[speed, 0.05 * 2 * ([0, 0, -1] - pointing)]
        for _ in range(2):  # A joint that meets its limit leaves the work to the others.
            speeds = np.linalg.solve(rows.T @ rows + 1e-4 * np.eye(len(rig.dofs)), rows.T @ wanted)
            ahead = self.targets[k] + period * speeds
            rows[:, (ahead < self.limits[0]) | (ahead > self.limits[1])] = 0
        return speeds


def demonstrate(it: realgap.Project, folder: Path, count: int, seed: int) -> int:
    """Write `count` successes as tidy logs. Returns how many attempts that took."""
    arena, (low, high) = world(it), it.robot.limits
    own, camera = arena.task.interface, arena.task.rig.camera
    wires = Wiring(own.readings, [], own.commands, own.period, camera and camera.shape)
    command = wires.scale("applied", (high - low) / 2, (high + low) / 2)
    direct = wires.finish([wires.read(own.readings)], command, low, high)
    env = Environment(arena.through(direct), round(1.3 * count) + 6, [seed, 76])
    operator = Operator(env, Gripper(it.robot, it.settings.task))
    rows, pictures, failed = [], [], np.zeros(env.count, bool)
    for _ in range(env.length):
        readings = env.values["readings"]
        pictures += [env.values["image"].astype(np.float16)] if camera else []
        outcome = env.step(np.float32((2 * operator.commands() - high - low) / (high - low)))
        rows.append(np.hstack([readings, env.command]))
        failed |= outcome.failed
    good, times = np.flatnonzero(outcome.success & ~failed), own.period * np.arange(env.length)
    assert len(good) >= count, f"only {len(good)} of {env.count} attempts succeeded"
    shutil.rmtree(folder, ignore_errors=True)
    for k in good[:count]:
        channels = dict(zip((*own.readings, *own.commands), np.array(rows)[:, k].T, strict=True))
        if camera:  # The camera takes the pose estimator's place.
            channels = {name: x for name, x in channels.items() if name not in TRACKED}
        write_log(Log("", times, channels), file := folder / f"take-{k:03d}.csv")
        if camera:
            seen = [picture[k].reshape(camera.shape) for picture in pictures]
            content = [frames.header(camera.shape), *map(frames.frame, times, seen)]
            file.with_suffix(frames.SUFFIX).write_bytes(b"".join(content))
    return int(good[count - 1]) + 1


def success(arena: World, policy: Policy) -> float:
    trials = run_trials(arena.through(policy.interface), policy.network, ROBOTS, HELD_OUT)
    return float(trials.success.mean())


class Enough(Exception):
    """Two tests in a row have reached the target, late enough for exploration to have told."""


def reinforced(seed: int, shown: int) -> dict[str, Any]:
    """Tests by the steps trained, from `shown` demonstrations or from none."""
    it, found, start = project(f"start_{seed}"), {"attempts": 0}, None
    arena, tests = world(it).adapted(), []
    if shown:
        found["attempts"] = demonstrate(it, it.path / "shown", shown, seed)
        start = it.imitate(it.path / "shown", seed=seed)
        tests.append((0, success(arena, start)))

    def watch(steps: int, learner: ppo.Learner) -> None:
        if steps // EVERY > (tests[-1][0] if tests else 0) // EVERY:
            tests.append((steps, success(arena, Policy(arena.task.interface, ppo.actor(learner)))))
            print(f"seed {seed}, {shown} demonstrations: {tests[-1]}", flush=True)
            if steps > 100_000 and min(rate for _, rate in tests[-2:]) >= TARGET:
                raise Enough

    with suppress(Enough):
        train(arena, train_settings(it, arena, seed), start=start, watch=watch)
    return found | {"tests": tests, "length": round(arena.task.seconds / it.robot.period)}


def start(seeds: list[int]) -> None:
    rows = []
    for seed, shown in [(seed, shown) for seed in seeds for shown in (50, 0)]:
        run = kept(f"imitation/start_{seed}_{shown}", partial(reinforced, seed, shown))
        first = next((steps for steps, rate in run["tests"] if rate >= TARGET), "never")
        cloned = f"{run['tests'][0][1]:.1%}" if shown else ""
        last = "{1:.1%} at {0:,}".format(*run["tests"][-1])
        rows.append(
            [seed, shown, run["attempts"], run["attempts"] * run["length"], cloned, first, last]
        )
    header = ["seed", "demonstrations", "attempts", "their steps", "clone", "steps to 90%", "last"]
    show(header, rows)


def mixture(seed: int) -> list[float]:
    """Success on the hidden robot: from its own few demonstrations, simulated ones, and both."""
    it, hidden = project(f"mixed_{seed}"), project("hidden", vary=HIDDEN)
    real, made = it.path / "real", it.path / "simulated"
    demonstrate(hidden, real, 3, seed + 100), demonstrate(it, made, 100, seed + 200)
    cases = (real, ()), (made, ()), (real, made)
    return [success(world(hidden), it.imitate(a, simulated_logs=b, seed=seed)) for a, b in cases]


def mixed(seeds: list[int]) -> None:
    rates = {seed: kept(f"imitation/mixed_{seed}", partial(mixture, seed)) for seed in seeds}
    rows = [[seed, *(f"{rate:.1%}" for rate in own)] for seed, own in rates.items()]
    show(["seed", "3 of the hidden robot", "100 simulated", "both"], rows)


def sighted(seed: int) -> list[Any]:
    """From 50 demonstrations with no tracker: in scenes like theirs, and in OpenGL's."""
    it = project(f"pictures_{seed}", "quick", task={"camera": "colour"})
    if not (it.path / "shown").exists():
        demonstrate(it, it.path / "shown", 50, seed + 300)
    started = time.process_time()
    policy = it.imitate(it.path / "shown", seed=seed)
    seconds, arena = round(time.process_time() - started), world(it).through(policy.interface)
    other = run_trials(arena, policy.network, ROBOTS // 2, HELD_OUT, simulator=OpenGLSimulator)
    return [seed, policy.provenance["imitated"]["success"], float(other.success.mean()), seconds]


def pictures(seeds: list[int]) -> None:
    rows = [kept(f"imitation/pictures_{seed}", partial(sighted, seed)) for seed in seeds]
    show(["seed", "success", "in OpenGL's scenes", "CPU s"], rows)


def borrowed(seed: int) -> list[Any]:
    """The clone of `sighted`, with a locator on a pretrained ResNet, in about the same time."""
    it = project(f"pictures_{seed}", "quick", task={"camera": "colour"})
    source = DemonstrationLogs(it, [it.path / "shown"], [], False, None)
    source.read(None)
    task, started = source.world.task, time.process_time()
    layers = read_backbone("timm/resnet18.a1_in1k", it.path, source.image)
    known = Hindsight(task, Gripper(it.robot, it.settings.task), source.given)
    interface = with_locator(known.seeing, known.learn(BORROWED, seed, it.progress, layers))
    seconds, network = (
        time.process_time() - started,
        Policy.load(it.path / "train/policy.json").network,
    )
    arena = source.world.through(interface)
    other = run_trials(arena, network, ROBOTS // 2, HELD_OUT, simulator=OpenGLSimulator)
    return [seed, float(other.success.mean()), round(seconds)]


def pretrained(seeds: list[int]) -> None:
    pictures(seeds)
    rows = [kept(f"imitation/pretrained_{seed}", partial(borrowed, seed)) for seed in seeds]
    show(["seed", "pretrained, in OpenGL's scenes", "CPU s of its locator"], rows)


def lerobot(seeds: list[int]) -> None:
    """With no task, only the model's names and ranges matter, so a plain one stands in."""
    folder, source = HOME / "lerobot", DATA / "logs/g1-lerobot/original"
    (names,) = json.loads((source / "meta/info.json").read_text())["features"]["action"]["names"]
    links = (f'<body><joint name="{n}" range="-180 180"/><geom size="0.1"/></body>' for n in names)
    write_atomic(
        model := HOME / "arms.xml", f"<mujoco><worldbody>{''.join(links)}</worldbody></mujoco>"
    )
    if not folder.exists():
        realgap.init(model, folder, control="position", kp=50, rate=30)
    clones = [realgap.Project(folder).imitate(source, seed=seed) for seed in seeds]
    errors = [clone.provenance["imitated"]["errors"] for clone in clones]
    show(
        ["seed", *errors[0]],
        [[seed, *own.values()] for seed, own in zip(seeds, errors, strict=True)],
    )


def main() -> None:
    parts = {part.__name__: part for part in (start, mixed, pictures, pretrained, lerobot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.seeds)


if __name__ == "__main__":
    main()
