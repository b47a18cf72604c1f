"""The motion of the site `imu`, wherever on the robot it is."""

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.sim.rig import Rig

Joint = mujoco.mjtJoint
IDENTITY = np.array([1.0, 0, 0, 0])


def mount(rig: Rig) -> np.ndarray:
    """The IMU's quaternion in the base's frame, at home."""
    qpos = rig.home[None].copy()
    if rig.robot.floating:
        qpos[:, 3:7] = IDENTITY
    return site_motion(rig.model, rig.imu, qpos, np.zeros((1, rig.model.nv)))[0][0]


def to_base(rig: Rig, quat: np.ndarray, gyro: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The base's quaternion and spin from the IMU's, with any joints between them at home."""
    turn = mount(rig)
    return rotation.multiply(quat, rotation.inverse(turn)), rotation.rotate(turn, gyro)


def site_motion(
    model: mujoco.MjModel, site: int, qpos: np.ndarray, qvel: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For rows of states: its quaternion, its spin in its own frame, and its world velocity.

    MuJoCo's own sensors are a substep old after a step, and cost a pass over the whole robot.
    """
    bodies = [model.site_bodyid[site]]
    while parent := model.body_parentid[bodies[-1]]:
        bodies.append(parent)
    quat, (spin, velocity) = np.tile(IDENTITY, (len(qpos), 1)), np.zeros((2, len(qpos), 3))

    def move(offset: np.ndarray, turn: np.ndarray = IDENTITY) -> None:
        """To a frame that is fixed in the present one."""
        nonlocal quat, spin, velocity
        if offset.any():
            velocity = velocity + rotation.rotate(quat, np.cross(spin, offset))
        if turn[..., 1:].any():
            quat, spin = rotation.multiply(quat, turn), rotation.unrotate(turn, spin)

    for body in reversed(bodies):
        joints = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
        if not joints or model.jnt_type[joints[0]] != Joint.mjJNT_FREE:
            move(model.body_pos[body], model.body_quat[body])
        for joint in joints:
            q, v = qpos[:, model.jnt_qposadr[joint] :], qvel[:, model.jnt_dofadr[joint] :]
            axis, travel = model.jnt_axis[joint], q[:, :1] - model.qpos0[model.jnt_qposadr[joint]]
            match Joint(model.jnt_type[joint]):
                case Joint.mjJNT_FREE:
                    quat, spin, velocity = q[:, 3:7], v[:, 3:6], v[:, :3]
                case Joint.mjJNT_SLIDE:
                    move(travel * axis)
                    velocity = velocity + rotation.rotate(quat, v[:, :1] * axis)
                case kind:
                    hinge = kind == Joint.mjJNT_HINGE
                    turn = rotation.from_vector(travel * axis) if hinge else q[:, :4]
                    move(model.jnt_pos[joint], turn)
                    spin = spin + (v[:, :1] * axis if hinge else v[:, :3])
                    move(-model.jnt_pos[joint])
    move(model.site_pos[site], model.site_quat[site])
    return quat, spin, velocity
