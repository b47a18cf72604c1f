"""The base's attitude and spin from an IMU that may be turned, or ride on a moving link."""

from collections.abc import Sequence

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.log import GYRO, IMU_QUAT
from realgap.env.kinematics import at_zero, chain
from realgap.env.signals import ControlStep, Signal, wired_once
from realgap.sim.rig import Rig


@wired_once
def base_attitude(step: ControlStep) -> tuple[Signal, Signal]:
    """The base's quaternion, and its spin in its own frame."""
    rig, quat, spin = step.scene.rig, step.read(IMU_QUAT), step.read(GYRO)
    if (mount := _mount(rig))[1:].any():
        quat, spin = quat @ _undo(mount)[0], spin @ _undo(mount)[1]
    data = at_zero(rig)
    for k in reversed(chain(rig, rig.imu)):
        if (joint := rig.robot.joints[k]).unit == "m":
            continue
        axis = rotation.unrotate(data.xquat[1], data.xaxis[rig.joint_ids[k]])
        angle, speed = step.read([f"{joint.name}.position"]), [f"{joint.name}.velocity"]
        rate, half = step.read(speed) if step.measures(speed) else angle.rate(), angle / 2
        quat = half.cos() * quat + half.sin() * (quat @ _undo(np.array([0, *axis]))[0])
        back = half.circle() @ np.array([[0, *-axis], [1, 0, 0, 0]])
        spin = spin.in_frame(back) - rate @ axis[None]
    return quat, spin


def mirrored_imu(rig: Rig, channels: Sequence[str], mirror: np.ndarray) -> np.ndarray:
    """A matrix that mirrors readings, given the one for an IMU that is square with the base."""
    into_base = np.eye(len(channels))
    for group, matrix in zip((IMU_QUAT, GYRO), _undo(_mount(rig)), strict=True):
        if set(group) <= set(channels):
            columns = [channels.index(channel) for channel in group]
            into_base[np.ix_(columns, columns)] = matrix
    return into_base @ mirror @ into_base.T


def _mount(rig: Rig) -> np.ndarray:
    """The IMU's quaternion in the base's frame, with each joint at zero."""
    data, quat = at_zero(rig), np.empty(4)
    turn = data.xmat[1].reshape(3, 3).T @ data.site_xmat[rig.imu].reshape(3, 3)
    mujoco.mju_mat2Quat(quat, turn.ravel())
    return np.where(np.abs(quat) < 1e-12, 0, quat)


def _undo(mount: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that take a row of the IMU's quaternion, and of its spin, to the base's."""
    return rotation.multiply(np.eye(4), rotation.inverse(mount)), rotation.rotate(mount, np.eye(3))
