"""`rotate` on the LEAP hand and the example hand, from `init --task rotate` alone.

Each policy is tested on new robots from the task's ranges. Its exported step then drives the
original file in plain MuJoCo, from its keyframe, with other cubes. Finished runs are kept in work/.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from common import DATA, WORK, kept, show

import realgap
from realgap.core.files import read_json
from realgap.demo import EXAMPLES
from realgap.env.rollout import run_trials
from realgap.export.onnx_step import onnx_step
from realgap.project.world import world

MODELS = {"leap": DATA / "robots/leap-hand/scene_mjx_cube.xml", "example": EXAMPLES / "hand.xml"}
HELD_OUT = [2026, 19]  # a stream of random numbers that nothing else uses
SECONDS, FALLEN = 10.0, -0.05  # s, and the height in m under which the LEAP's cube has dropped
# Scales on the cube's size and mass, and its friction: the lowest and the highest.
NEAR, WIDE = ([0.9, 0.7, 0.2], [1.1, 1.3, 0.5]), ([0.85, 0.5, 0.25], [1.15, 2, 1])
# By name: those ranges, the time step if it is not the file's, and whether the cube lies at first.
CONDITIONS = {
    "near the file's cube": (NEAR, None, False),
    "the task's ranges": (WIDE, None, False),
    "near, at rest first": (NEAR, None, True),
    "near, 2 ms steps": (NEAR, 0.002, False),
}


def original(size: float, mass: float, friction: float, timestep: float | None) -> mujoco.MjModel:
    """The LEAP's file as MuJoCo reads it, but for meshes and textures, which are not at hand."""
    spec = mujoco.MjSpec.from_file(str(MODELS["leap"]))
    for geom in spec.geoms:
        geom.material = ""
    for part in [*(g for g in spec.geoms if g.meshname), *spec.meshes, *spec.materials]:
        spec.delete(part)
    for texture in spec.textures:
        spec.delete(texture)
    cube = spec.geom("cube")
    cube.size, cube.mass, cube.friction[0] = cube.size * size, cube.mass * mass, friction
    spec.option.timestep = timestep or spec.option.timestep
    return spec.compile()


def episode(model: mujoco.MjModel, told: dict, step: Any, resting: bool) -> list[float]:
    """Whether the cube drops, its mean spin about x, y and z, the part of the last that comes
    while no finger touches it, and its deepest contact in mm. A drop ends the turning."""
    data, memory = mujoco.MjData(model), np.zeros((1, told["memory_size"]))
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    read, driven = (
        [model.joint(name.rpartition(".")[0]) for name in told[key]]
        for key in ("readings", "commands")
    )
    motors = [list(model.actuator_trnid[:, 0]).index(joint.id) for joint in driven]
    cube, moves = model.geom("cube").id, model.body_treeid[model.geom_bodyid] >= 0
    mujoco.mj_step(model, data, round(resting / model.opt.timestep))
    substeps, turn, free, depth = round(told["period"] / model.opt.timestep), np.zeros(3), 0.0, 0.0
    for k in range(round(SECONDS / told["period"])):
        readings = data.qpos[[joint.qposadr[0] for joint in read]]
        command, memory = step(readings[None], np.zeros((1, 0)), memory)
        data.ctrl[motors] = command[0]
        for _ in range(substeps):
            mujoco.mj_step(model, data)
            turn += (spin := data.sensor("cube_angvel").data * model.opt.timestep / SECONDS)
            own = (data.contact.geom == cube).any(axis=1)
            free += spin[2] * (not moves[data.contact.geom[own]].all(axis=1).any())
            if k > 5:  # The keyframe lets it fall 3 cm.
                depth = max(depth, -1000 * data.contact.dist[own].min(initial=0))
        if data.body("cube").xpos[2] < FALLEN:
            return [1, *turn, free, depth]
    return [0, *turn, free, depth]


def plain(folder: Path, condition: str, count: int) -> list[Any]:
    """Only the exported files are read."""
    told = json.loads((folder / "policy.json").read_text())
    step = onnx_step((folder / "policy.onnx").read_bytes())
    ranges, timestep, resting = CONDITIONS[condition]
    cubes = np.exp(np.random.default_rng(HELD_OUT).uniform(*np.log(ranges), (count, 3)))
    rows = np.array([episode(original(*cube, timestep), told, step, resting) for cube in cubes])
    dropped, x, y, z, free, depth = rows.T
    shares = [f"{share:.0%}" for share in (dropped.mean(), np.mean((z > 0.5) & (dropped == 0)))]
    return [z.mean(), *shares, np.hypot(x, y).mean(), f"{free.sum() / z.sum():.0%}", depth.mean()]


def measure(name: str, seed: int, steps: int | None, hint: bool) -> dict[str, Any]:
    folder = WORK / "hands" / f"{Path(name).stem}-{seed}-{steps}-{hint}"
    if not folder.exists():
        realgap.init(MODELS.get(name, Path(name)), folder, task="rotate")
        file, setting = folder / "realgap.toml", "" if hint else "finger_gait = false\n"
        file.write_text(file.read_text().replace("[task]\n", f"[task]\n{setting}", 1))
    project, started = realgap.Project(folder), time.process_time()
    policy = project.train(seed, steps)
    seconds = round(time.process_time() - started)
    done = read_json(folder / "train" / "curves.json", 1)["steps"]
    trials = run_trials(world(project).through(policy.interface), policy.network, 100, HELD_OUT)
    shares = [f"{share.mean():.0%}" for share in (trials.failed, trials.success)]
    row = [trials.metrics["turning, rad/s"].mean(), *shares, done / 1e6, seconds]
    return {"row": row, "export": str(project.export())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=MODELS, help="names, or model files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="in place of the task's own limit")
    parser.add_argument("--episodes", type=int, default=50, help="of each kind in plain MuJoCo")
    parser.add_argument("--no-hint", action="store_true")
    given, own, others = parser.parse_args(), [], []
    for name, seed in [(name, seed) for name in given.only for seed in given.seeds]:
        key = f"hands/{Path(name).stem}_{seed}_{given.steps}_{given.no_hint}"
        found = kept(key, partial(measure, name, seed, given.steps, not given.no_hint))
        own.append([Path(name).stem, seed, *found["row"]])
        for k, condition in enumerate(CONDITIONS if name == "leap" else ()):
            run = partial(plain, Path(found["export"]), condition, given.episodes)
            others.append([condition, seed, *kept(f"{key}_{k}_{given.episodes}", run)])
    show(["hand", "seed", "rad/s", "dropped", "success", "M steps", "CPU s"], own)
    header = ["rad/s", "dropped", "success", "net tumble, rad/s", "untouched", "deepest, mm"]
    show(["plain MuJoCo", "seed", *header], others)


if __name__ == "__main__":
    main()
