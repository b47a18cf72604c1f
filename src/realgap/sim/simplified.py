"""Whether a model that was simplified for speed still moves as the full one does."""

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.sim.rig import Rig

SECONDS = 0.6
SWAY, ROLL = 0.05, 0.1  # rad by which servos move, and the share of their limit for other motors
APART, TURNED = 0.05, 0.08  # what may differ: the base's place over its height, and rad
FALLING = 0.35  # rad of tilt. Training ends an episode about there, so nothing later matters.


def checked(simple: Rig, full: Rig) -> Rig | None:
    """`simple`, if its base moves as that of `full` does while the robot stands and sways."""
    paths = _base_path(simple), _base_path(full)
    upright = np.linalg.norm(rotation.between(full.home[3:7], paths[1][:, 3:])[:, :2], axis=1)
    first, second = (path[np.maximum.accumulate(upright) < FALLING] for path in paths)
    size = max(full.home[2], float(np.linalg.norm(second[:, :3] - full.home[:3], axis=1).max()))
    near = np.linalg.norm(first[:, :3] - second[:, :3], axis=1) < APART * size
    square = np.linalg.norm(rotation.between(first[:, 3:], second[:, 3:]), axis=1) < TURNED
    return simple if np.all(near & square) else None


def _base_path(rig: Rig) -> np.ndarray:
    """(control steps + 1, 7) under gentle commands."""
    model, data, robot = rig.model, mujoco.MjData(rig.model), rig.robot
    servo, count = rig.mode("position"), len(robot.actuators)
    most = np.nan_to_num([a.limits[1] * (not a.passive) for a in robot.actuators], posinf=0)
    rest = np.resize(rig.home[rig.qpos], count) * servo
    data.qpos, path = rig.home, [rig.home[:7]]
    for time in np.arange(0, SECONDS, robot.period):
        wave = np.sin(2 * np.pi * time * (1 + np.arange(count) % 3) / (2 * SECONDS))
        data.ctrl = rest + wave * np.where(servo, SWAY, ROLL * most)
        mujoco.mj_step(model, data, round(robot.period / rig.timestep))
        path.append(data.qpos[:7].copy())
    return np.array(path)
