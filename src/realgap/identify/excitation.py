"""Where the logs took the robot: the ranges that they cover, and the poses that it falls from."""

import mujoco
import numpy as np
from scipy.ndimage import uniform_filter1d

from realgap.identify.windows import HORIZON, SPACING, Windows, stride
from realgap.sim.demand import demand
from realgap.sim.rig import Rig

RARE = 0.002  # this share of the samples at each end shows too little to count as covered
STILL = 0.02  # of the travel in a lively window
FAST = 0.045  # s: a mean over this long removes what is faster than about 15 Hz
GROWTH = 4.0  # times over a horizon, by which a lean must grow for its pose to count as unstable


def ranges(rig: Rig, windows: Windows) -> dict[str, list[float]]:
    """The lowest and highest `JOINT.position`, `JOINT.velocity` and `MOTOR.effort` in the logs.

    An effort is what the commands asked for, by the stated gains.
    """
    position = windows.layout.of_joints(windows.future)
    velocity = np.gradient(position, SPACING, axis=1)
    at = windows.lead_in.shape[1] - 2 + stride(rig) * (1 + np.arange(position.shape[1]))
    names = [actuator.name for actuator in rig.robot.actuators]
    effort = windows.command[:, at]
    for k, motor in enumerate(rig.robot.actuators[: position.shape[2]]):
        gains = windows.kp[:, at, k], windows.kd[:, at, k]
        effort[..., k] = demand(motor, effort[..., k], position[..., k], velocity[..., k], gains)
    effort = (effort + windows.effort_command[:, at]) * windows.enabled[:, at]
    found = {}
    for quantity, table in {"position": position, "velocity": velocity, "effort": effort}.items():
        for name, samples in zip(names, np.moveaxis(table, 2, 0), strict=False):
            if np.isfinite(samples).any():
                found[f"{name}.{quantity}"] = np.nanquantile(samples, [RARE, 1 - RARE]).tolist()
    return found


def moving(windows: Windows) -> np.ndarray:
    """Which windows are not still. A robot that friction holds upright shows only that it does.

    A fit would keep it there with a wrong zero, and count each second of that as more evidence.
    """
    position = windows.layout.of_joints(windows.future)
    travel = np.nan_to_num(np.fmax.reduce(position, 1) - np.fmin.reduce(position, 1)).max(axis=1)
    return travel >= STILL * np.quantile(travel, 0.75)


def shaken(rig: Rig, windows: Windows) -> bool:
    """Whether torque commands change fast enough, in enough windows, to ring a gearbox."""
    torque = windows.command[..., rig.mode("torque")]
    fast = torque - uniform_filter1d(torque, round(FAST / rig.timestep) | 1, axis=1, mode="nearest")
    lively = np.sqrt(np.mean(fast**2, axis=1)) > 0.25 * np.sqrt(np.mean(torque**2, axis=(0, 1)))
    return bool(np.any(lively.mean(axis=0) > 0.04))


def unstable(rig: Rig, windows: Windows) -> np.ndarray:
    """Which windows start in a pose from which gravity topples the joints that no servo holds."""
    model, data = rig.model, mujoco.MjData(rig.model)
    loose = rig.mode("torque")[: len(rig.dofs)] & ~windows.held.all(axis=0)
    if rig.robot.floating or not loose.any():
        return np.zeros(len(windows), bool)
    places, dofs, step = rig.qpos[loose], rig.dofs[loose], 1e-4

    def weight(qpos: np.ndarray, joint: int | None = None) -> np.ndarray:
        data.qpos = qpos
        if joint is not None:
            data.qpos[joint] += step
        mujoco.mj_fwdPosition(model, data)
        mujoco.mj_fwdVelocity(model, data)
        return data.qfrc_bias.copy()

    def rate_squared(qpos: np.ndarray) -> float:
        """The largest eigenvalue of -M⁻¹ ∂g/∂q."""
        stiffness = (np.array([weight(qpos, joint) for joint in places]) - weight(qpos)) / step
        acceleration = np.zeros_like(stiffness)
        mujoco.mj_solveM(model, data, acceleration, stiffness)
        return float(np.linalg.eigvals(-acceleration[:, dofs]).real.max())

    return np.array([rate_squared(q) for q in windows.qpos]) > (np.log(GROWTH) / HORIZON) ** 2
