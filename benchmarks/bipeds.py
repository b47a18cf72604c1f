"""`walk` on bipeds and a hexapod, from `init --task walk` alone, beside the published policies.

Each policy is tested on new robots from the task's ranges. Its exported step then drives the
original file in plain MuJoCo, with a payload and a delay. Finished runs are kept in work/.
"""

import argparse
import json
import time
from collections import deque
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from common import DATA, WORK, kept, show

import realgap
from realgap.core.log import GYRO, IMU_QUAT, IMU_VELOCITY
from realgap.demo import EXAMPLES
from realgap.env import anatomy
from realgap.env.rollout import run_trials
from realgap.export.onnx_step import onnx_step
from realgap.project.world import world
from realgap.validate.engines import cross_check

POLICIES, SCENE = DATA / "policies", "scene_mjx_feetonly_flat_terrain.xml"
MODELS = {
    "g1": DATA / "robots/unitree-g1/g1_12dof.xml",
    "berkeley": POLICIES / "playground-berkeley-humanoid" / SCENE,
    "g1-29": POLICIES / "rl-lab-g1/g1_29dof.xml",
    "playground-g1": POLICIES / "playground-g1" / SCENE,
    "t1": POLICIES / "playground-t1" / SCENE,
    "example-biped": EXAMPLES / "biped.xml",
    "example-hexapod": EXAMPLES / "hexapod.xml",
}
HELD_OUT = [2026, 19]  # a stream of random numbers that nothing else uses
RANGES = {"velocity_x": (-0.4, 0.8), "velocity_y": (-0.3, 0.3), "yaw_rate": (-0.5, 0.5)}
GOALS = [(0.8, 0, 0), (0.4, 0, 0), (-0.4, 0, 0), (0, 0.3, 0), (0, -0.3, 0), (0, 0, 0.5)]
GOALS += [(0.5, 0, -0.5), (0, 0, 0)]
PAYLOAD, DELAY, PUSH = 1.0, 0.01, 0.5  # kg, s, and m/s along x and along y, at 3 s and at 7


def model_file(name: str) -> Path:
    """One of `MODELS`, a path, or the name of a URDF in example-robot-data."""
    if name in MODELS or Path(name).exists():
        return MODELS.get(name, Path(name))
    files = metadata.files("example-robot-data") or []
    return next(Path(file.locate()) for file in files if file.name == f"{name}.urdf")


def original(file: Path) -> mujoco.MjModel:
    """As MuJoCo reads it, but for the meshes, which are not at hand, a floor and the payload."""
    spec = mujoco.MjSpec.from_file(str(file))
    for part in [*(geom for geom in spec.geoms if geom.meshname), *spec.meshes]:
        spec.delete(part)
    if not spec.worldbody.geoms:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    model = spec.compile()
    model.body_mass[1] += PAYLOAD
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def plain(file: Path, project: realgap.Project, repeats: int = 2) -> str:
    """Falls, and mean errors, over `GOALS` for 10 s each. Only the exported files are read."""
    model, folder = original(file), project.export()
    told, step = json.loads((folder / "policy.json").read_text()), _step(folder)
    joints = [model.joint(name.removesuffix(".command")) for name in told["commands"]]
    qpos, dofs = np.array([[j.qposadr[0], j.dofadr[0]] for j in joints]).T
    motors = [list(model.actuator_trnid[:, 0]).index(joint.id) for joint in joints]
    drives = [told["drives"][name] for name in told["commands"]]
    kp, kd = np.array([[drive["kp"], drive["kd"]] for drive in drives]).T
    servos, home = model.actuator_biasprm[:, 1].any(), [told["home"][j.name] for j in joints]
    names = [f"{j.name}.{what}" for what in ("position", "velocity") for j in joints]
    order = [[*names, *IMU_QUAT, *GYRO, *IMU_VELOCITY].index(name) for name in told["readings"]]
    imu = next((s.pos for s in map(model.site, range(model.nsite)) if "imu" in s.name), np.zeros(3))
    rng, errors, falls = np.random.default_rng(HELD_OUT), [], 0
    height = anatomy.base_height(project.robot)
    for goal in GOALS * repeats:
        data, memory = mujoco.MjData(model), np.zeros((1, told["memory_size"]))
        data.qpos[2], data.qpos[qpos], turn = height, home, np.zeros(9)
        sent = deque([home] * (late := round(DELAY / model.opt.timestep) + 1), late)
        pushes = {round(t / told["period"]): rng.uniform(-PUSH, PUSH, 2) for t in (3, 7)}
        for k in range(round(10 / told["period"])):
            data.qvel[:2] += pushes.get(k, 0)
            mujoco.mju_quat2Mat(turn, data.qpos[3:7])
            speed, spin = data.qvel[:3] @ turn.reshape(3, 3), data.qvel[3:6]
            errors.append([np.hypot(*(speed[:2] - goal[:2])), abs(spin[2] - goal[2])])
            if turn[8] < 0.5 or data.qpos[2] < 0.4 * height:
                falls += 1
                break
            base = data.qpos[3:7], spin, speed + np.cross(spin, imu)
            readings = np.concatenate([data.qpos[qpos], data.qvel[dofs], *base])[None, order]
            command, memory = step(readings, np.array([goal]), memory)
            for _ in range(round(told["period"] / model.opt.timestep)):
                sent.append(command[0])
                torque = 0 if servos else kp * (sent[0] - data.qpos[qpos]) - kd * data.qvel[dofs]
                data.ctrl[motors] = sent[0] if servos else torque
                mujoco.mj_step(model, data)
    velocity, yaw = np.mean(errors, axis=0)
    return f"{falls} of {repeats * len(GOALS)}, {velocity:.3f}, {yaw:.2f}"


def _step(folder: Path) -> Any:
    return onnx_step((folder / "policy.onnx").read_bytes())


def tested(project: realgap.Project, policy: Any, trials: int, **changes: Any) -> str:
    """Falls and mean errors. Without a policy, those of the hint alone."""
    arena = world(project, **changes)
    arena = arena.through(policy.interface) if policy else arena.adapted()
    idle = np.zeros((trials, len(arena.task.interface.commands)), np.float32)
    found = run_trials(arena, policy.network if policy else lambda _: idle, trials, HELD_OUT)
    velocity, yaw = (values.mean() for values in found.metrics.values())
    return f"{found.failed.sum()} of {trials}, {velocity:.3f}, {yaw:.2f}"


def measure(name: str, how: str, given: argparse.Namespace) -> list[Any]:
    file, label = model_file(name), Path(name).stem
    folder = WORK / "bipeds" / f"{label}-{how}"
    if not folder.exists():
        realgap.init(file, folder, task="walk", say=lambda line: None)
    project, started = realgap.Project(folder), time.process_time()
    if how == "hint":
        return [label, "hint alone", "", "", tested(project, None, given.trials), "", ""]
    if how == "published":
        policy = project.adopt(*file.parent.glob("*.onnx"))
        own = tested(project, policy, given.trials, goal_ranges=RANGES)
        return [label, how, "", "", own, plain(file, project), ""]
    policy, seconds = project.train(int(how), given.steps), round(time.process_time() - started)
    steps = json.loads((folder / "train" / "curves.json").read_text())["steps"]
    row = [
        label,
        f"seed {how}",
        steps / 1e6,
        seconds,
        tested(project, policy, given.trials),
        "",
        "",
    ]
    if file.suffix == ".xml" and "hexapod" not in name:
        row[5] = plain(file, project)
    if given.drake:
        both = cross_check(world(project), policy, given.drake, step=_step(project.export()))
        error = next(iter(both["metrics"].values()))["drake"]
        row[6] = f"{both['successes']['drake']} of {given.drake} succeed, {error:.3f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="*", default=["g1", "berkeley"], help=model_file.__doc__)
    parser.add_argument(
        "--policies", nargs="+", default=["hint", "0", "1", "2"], help="or published"
    )
    parser.add_argument("--steps", type=int, help="in place of the task's own")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--drake", type=int, default=0, help="trials in Drake")
    given, rows = parser.parse_args(), []
    for how, name in ((how, name) for how in given.policies for name in given.robots):
        rows.append(kept(f"bipeds/{Path(name).stem}-{how}", partial(measure, name, how, given)))
        print(rows[-1], flush=True)
    figures = "falls, m/s, rad/s"
    header = ["robot", "policy", "M steps", "CPU s", figures, f"plain MuJoCo: {figures}", "Drake"]
    show(header, sorted(rows, key=lambda row: row[0]))


if __name__ == "__main__":
    main()
