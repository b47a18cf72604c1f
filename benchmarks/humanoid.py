"""The time to fit a 29-joint humanoid on a stand, from a minute of a hidden, simulated G1's logs.

    python benchmarks/humanoid.py [--seeds N...] [--effort]

The hidden robot is stepped by plain MuJoCo at 1 ms. Its masses, joints and gains differ from the
file's, its commands are late, and its encoders are noisy. All joints move at once.
"""

import argparse
import resource
import time
from functools import partial

import mujoco
import numpy as np
from common import DATA, kept, show

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.identify.identify import identify
from realgap.identify.replay import Replay
from realgap.identify.windows import tile
from realgap.importers import open_model
from realgap.sim import contacts
from realgap.sim.rig import Rig

MODEL = DATA / "policies/rl-lab-g1/g1_29dof.xml"
KP, KD, RATE, STEP, LATE = 40.0, 1.5, 200, 0.001, 8  # N m/rad, N m s/rad, Hz, s, steps


def hidden(robot: Robot, rng: np.random.Generator) -> tuple[mujoco.MjModel, np.ndarray]:
    """A model, and each servo's gain as a share of the stated one."""
    model = mujoco.MjModel.from_xml_string(robot.mjcf)
    model.opt.timestep = STEP
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    heavier = rng.uniform(0.85, 1.15, model.nbody)
    model.body_mass *= heavier
    model.body_inertia *= heavier[:, None]
    model.dof_armature *= rng.uniform(0.7, 2, model.nv)
    model.dof_frictionloss *= rng.uniform(0.7, 2, model.nv)
    model.dof_damping *= rng.uniform(0.7, 2, model.nv)
    model.dof_solref[:], model.dof_solimp[:, :2] = (2 * STEP, 1), 0.99  # Friction must not creep.
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model, rng.uniform(0.9, 1.1, model.nv)


def record(
    model: mujoco.MjModel, gain: np.ndarray, rng: np.random.Generator, seconds: int, effort: bool
) -> Log:
    times, (low, high) = np.arange(seconds * RATE) / RATE, model.jnt_range.T
    reach = np.minimum((high - low) / 4, 0.4)
    middle = np.clip(0, low + 1.5 * reach, high - 1.5 * reach)
    cycles = rng.uniform(0.1, 2, (4, 1, model.nv)) * times[:, None] + rng.random((4, 1, model.nv))
    commands = middle + reach * np.sin(2 * np.pi * cycles).mean(axis=0)
    data, every, rows = mujoco.MjData(model), round(1 / RATE / STEP), []
    data.qpos[:] = commands[0]
    for step in range(len(times) * every):
        target = commands[max(step - LATE, 0) // every]
        data.qfrc_applied[:] = gain * (KP * (target - data.qpos) - KD * data.qvel)
        if step % every == 0:
            rows.append([data.qpos.copy(), data.qfrc_applied.copy()])
        mujoco.mj_step(model, data)
    noisy = np.array(rows) + rng.normal(0, [[3e-4], [0.05]], np.shape(rows))
    tables = {"command": commands, "position": noisy[:, 0]}
    tables |= {"effort": noisy[:, 1]} if effort else {}
    names = [model.joint(k).name for k in range(model.nv)]
    columns = {f"{n}.{q}": x[:, k] for q, x in tables.items() for k, n in enumerate(names)}
    return Log(f"run{rng.integers(1000)}.csv", times, columns)


def measure(seed: int, effort: bool) -> list:
    robot = open_model(MODEL, control="position", kp=KP, kd=KD, base="fixed")
    model, gain = hidden(robot, rng := np.random.default_rng(seed))
    *logs, test = (record(model, gain, rng, 20, effort) for _ in range(4))
    started = time.process_time()
    fit = identify(robot, logs)
    seconds, rig = time.process_time() - started, Rig(robot, fit.timestep, contacts.free_space)
    errors, windows = [], tile(rig, [test], 100)
    for found in (fit.parameters.only([]), fit.parameters):
        replay = Replay(rig, found.names, fit.residual if len(found) else ())
        errors.append(1000 * np.nanmean(np.abs(replay.errors(found.mean[None], windows))))
    friction = [fit.parameters[f"joint/{joint.name}/friction"] for joint in robot.joints]
    off = 100 * np.median(np.abs(friction / model.dof_frictionloss - 1))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    effects = ", ".join(trial.effect for trial in fit.trials if trial.kept)
    return [seed, round(seconds), memory, *errors, off, effects]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--effort", action="store_true", help="log each joint's torque too")
    given = parser.parse_args()
    rows = [
        kept(f"humanoid/{seed}_{given.effort}", partial(measure, seed, given.effort))
        for seed in given.seeds
    ]
    errors = "model's error, mrad", "fit's", "friction's median error, %"
    show(["seed", "CPU s", "GB", *errors, "effects kept"], rows)
