"""Closed loops and transmissions in a compiled model."""

import mujoco
import numpy as np

from realgap.sim.loops import Linkage
from realgap.sim.soft import equality_bodies, is_soft

Eq, Trn = mujoco.mjtEq, mujoco.mjtTrn


def has_loops(model: mujoco.MjModel) -> bool:
    """Whether an equality constraint ties its parts, other than as one joint mimics another."""
    loops = np.isin(model.eq_type, [Eq.mjEQ_CONNECT, Eq.mjEQ_WELD, Eq.mjEQ_TENDON])
    soft = is_soft(model)[equality_bodies(model)].any(axis=1)
    return bool(np.any(loops & model.eq_active0 & ~soft))


def pulled_joints(model: mujoco.MjModel, qpos: np.ndarray) -> set[int]:
    """The joints on which a tendon's, a crank's or a site's actuator acts."""
    direct = np.isin(model.actuator_trntype, [Trn.mjTRN_JOINT, Trn.mjTRN_JOINTINPARENT])
    if direct.all():
        return set()
    linkage = Linkage(model)
    linkage.data.qpos = qpos + 0.01  # A moment arm may just be zero at home.
    return set(model.dof_jntid[linkage.linearised()[3][~direct].any(axis=0)].tolist())


def holding_controls(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    """(rows, actuators): the control at which a servo gives no force in each pose, or else 0."""
    data, lengths = mujoco.MjData(model), np.zeros((len(qpos), model.nactuator))
    for length, data.qpos in zip(lengths, qpos, strict=True):
        mujoco.mj_fwdKinematics(model, data)
        mujoco.mj_transmission(model, data)
        length[:] = data.actuator_length[model.actuator_outadr]
    gain, (constant, spring, _) = model.actuator_gainprm[:, 0], model.actuator_biasprm[:, :3].T
    servo = (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE) & (spring * gain != 0)
    servo &= model.actuator_dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR
    return np.where(servo, -(constant + spring * lengths) / np.where(servo, gain, 1), 0)
