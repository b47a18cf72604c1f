"""The motion of the site `imu`, wherever on the robot it is."""

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.arrays import Array, library
from realgap.sim.rig import Rig

Joint = mujoco.mjtJoint
Motion = tuple[Array, Array, Array]  # a quaternion, a spin in its own frame and a world velocity
IDENTITY = np.array([1.0, 0, 0, 0])


def mount(rig: Rig) -> np.ndarray:
    """The IMU's quaternion in the base's frame, at home."""
    qpos = rig.home[None].copy()
    if rig.robot.floating:
        qpos[:, 3:7] = IDENTITY
    return site_motion(rig.model, rig.imu, qpos, np.zeros((1, rig.model.nv)))[0][0]


def site_motion(model: mujoco.MjModel, site: int, qpos: Array, qvel: Array) -> Motion:
    """For rows of states, in NumPy or under `jax.jit`: it branches only on the model.

    MuJoCo's own sensors are a substep old after a step, and cost a pass over the whole robot.
    """
    bodies = [model.site_bodyid[site]]
    while parent := model.body_parentid[bodies[-1]]:
        bodies.append(parent)
    xp = library(qpos, qvel)
    still = xp.zeros((len(qpos), 3))
    motion = xp.tile(IDENTITY, (len(qpos), 1)), still, still
    for body in reversed(bodies):
        joints = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
        if not joints or model.jnt_type[joints[0]] != Joint.mjJNT_FREE:
            motion = _fixed(motion, model.body_pos[body], model.body_quat[body])
        for joint in joints:
            q, v = qpos[:, model.jnt_qposadr[joint] :], qvel[:, model.jnt_dofadr[joint] :]
            motion = _across(model, joint, motion, q, v)
    return _fixed(motion, model.site_pos[site], model.site_quat[site])


def _across(model: mujoco.MjModel, joint: int, motion: Motion, q: Array, v: Array) -> Motion:
    """The motion past a joint, whose own columns begin `q` and `v`."""
    kind, axis, anchor = model.jnt_type[joint], model.jnt_axis[joint], model.jnt_pos[joint]
    if kind == Joint.mjJNT_FREE:
        return q[:, 3:7], v[:, 3:6], v[:, :3]
    travel, speed = (q[:, :1] - model.qpos0[model.jnt_qposadr[joint]]) * axis, v[:, :1] * axis
    quat, spin, velocity = _fixed(motion, anchor, IDENTITY)
    if kind == Joint.mjJNT_SLIDE:
        velocity = velocity + rotation.rotate(quat, rotation.cross(spin, travel) + speed)
    else:
        ball = kind == Joint.mjJNT_BALL
        turn, speed = (q[:, :4], v[:, :3]) if ball else (rotation.from_vector(travel), speed)
        quat, spin = rotation.multiply(quat, turn), rotation.unrotate(turn, spin) + speed
    return _fixed((quat, spin, velocity), -anchor, IDENTITY)


def _fixed(motion: Motion, offset: np.ndarray, turn: np.ndarray) -> Motion:
    """That of a frame with this constant pose in the moving one."""
    quat, spin, velocity = motion
    if offset.any():
        velocity = velocity + rotation.rotate(quat, rotation.cross(spin, offset))
    if turn[1:].any():
        quat, spin = rotation.multiply(quat, turn), rotation.unrotate(turn, spin)
    return quat, spin, velocity
