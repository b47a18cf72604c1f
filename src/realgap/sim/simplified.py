"""Whether a model that was simplified for speed still moves as the full one does."""

import math

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.robot import Robot
from realgap.sim import contacts
from realgap.sim.mechanism import holding_controls
from realgap.sim.rig import LONGEST_STEP, Rig

SECONDS = 0.6
SWAY, ROLL = 0.05, 0.1  # rad by which servos move, and the share of their limit for other motors
SHOVE = 5.0  # rad/s² or m/s², the most that a torque motor gives
APART, TURNED = 0.05, 0.08  # what may differ: the base's place over its height, and rad
FALLING = 0.35  # rad of tilt. Training ends an episode about there, so nothing later matters.
OFF, OFF_SHARE = 0.02, 0.1  # what a longer step may change: rad or m, plus a share of the motion
MOVED = 0.005  # m, the same for a loose body
SHORTEST = 1e-4  # s, of a time step that is chosen unasked


def checked(simple: Rig, full: Rig) -> Rig | None:
    """`simple`, if its base moves as that of `full` does while the robot stands and sways.

    On a fixed base its joints must, and any loose bodies must end up in the same places.
    """
    if not full.robot.floating:
        first, second = (_swayed(rig, SECONDS) for rig in (simple, full))
        places = [start + k for start in full.tracked.values() for k in range(3)]
        joints, loose = np.abs(first - second)[:, full.qpos], np.abs(first - second)[-1, places]
        return simple if np.all(joints < OFF) and np.all(loose < MOVED) else None
    paths = [_swayed(rig, SECONDS)[:, :7] for rig in (simple, full)]
    upright = np.linalg.norm(rotation.between(full.home[3:7], paths[1][:, 3:])[:, :2], axis=1)
    first, second = (path[np.maximum.accumulate(upright) < FALLING] for path in paths)
    size = max(full.home[2], float(np.linalg.norm(second[:, :3] - full.home[:3], axis=1).max()))
    near = np.linalg.norm(first[:, :3] - second[:, :3], axis=1) < APART * size
    square = np.linalg.norm(rotation.between(first[:, 3:], second[:, 3:]), axis=1) < TURNED
    return simple if np.all(near & square) else None


def needed_timestep(robot: Robot) -> float | None:
    """A shorter step than the usual, if the joints move otherwise with that than with the file's.

    Stiff springs and constraints need one. Contacts are left out, since they magnify any change.
    """
    rig, file = Rig(robot, scene=contacts.free_space), mujoco.MjSpec.from_string(robot.mjcf).option
    if robot.soft:  # They keep the file's.
        return rig.timestep if file.timestep < LONGEST_STEP else None
    if file.timestep >= rig.timestep or not robot.joints:
        return None

    def path(steps: int) -> np.ndarray:
        rig.model.opt.timestep = robot.period / steps
        return _swayed(rig, SECONDS / 2)[:, rig.qpos]

    usual = steps = round(robot.period / rig.timestep)
    finest = math.ceil(robot.period / max(file.timestep, SHORTEST) - 1e-9)
    exact = path(finest)
    allowed = OFF + OFF_SHARE * np.ptp(exact, axis=0).max()
    while steps < finest and not np.all(np.abs(path(steps) - exact) < allowed):
        steps = min(2 * steps, finest)
    return robot.period / steps if steps > usual and np.isfinite(exact).all() else None


def _swayed(rig: Rig, seconds: float) -> np.ndarray:
    """(control steps + 1, nq) under gentle commands. NaN once the simulation has blown up."""
    model, data, robot = rig.model, mujoco.MjData(rig.model), rig.robot
    rest, count = holding_controls(model, rig.home[None])[0], len(robot.actuators)
    most = np.nan_to_num([a.limits[1] * (not a.passive) for a in robot.actuators], posinf=0)
    size = np.where(model.actuator_biasprm[:, 1] < 0, SWAY, ROLL * most)
    torque = np.flatnonzero(rig.mode("torque"))
    size[torque] = np.minimum(size[torque], SHOVE / model.dof_invweight0[rig.dofs[torque]])
    data.qpos, path = rig.home, [rig.home]
    for time in np.arange(0, seconds, robot.period):
        data.ctrl = rest + size * np.sin(np.pi * time * (1 + np.arange(count) % 3) / SECONDS)
        mujoco.mj_step(model, data, round(robot.period / model.opt.timestep))
        path.append(np.where(data.warning.number.any(), np.nan, data.qpos))
    return np.array(path)
