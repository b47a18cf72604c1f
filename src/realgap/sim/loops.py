"""Inverse kinematics of closed chains and transmissions, by Gauss-Newton."""

import copy

import mujoco
import numpy as np

STRIDE = 0.1  # rad or m at a time: short steps keep a linkage on the branch that it starts on
LOOPS = 1e3  # times the weight of a target, where there are more of those than freedoms
SINGULAR = 1e-7  # of the largest singular value


class Linkage:
    """A model's equality constraints and transmissions, at the configuration `data.qpos`."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model = copy.copy(model)
        off = mujoco.mjtDisableBit
        model.opt.disableflags |= off.mjDSBL_CONTACT | off.mjDSBL_LIMIT | off.mjDSBL_FRICTIONLOSS
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self.data = mujoco.MjData(model)

    def linearised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The constraints' violation and its Jacobian, and the actuators' lengths and theirs."""
        model, data = self.model, self.data
        mujoco.mj_fwdPosition(model, data)
        moments, first = np.zeros((model.nout, model.nv)), model.actuator_outadr
        if moments.size:
            sparsity = data.moment_rownnz, data.moment_rowadr, data.moment_colind
            mujoco.mju_sparse2dense(moments, data.actuator_moment, *sparsity)
        loops = data.efc_J[: data.ne * model.nv].reshape(data.ne, model.nv).copy()
        return data.efc_pos[: data.ne].copy(), loops, data.actuator_length[first], moments[first]

    def solve(self, movable: np.ndarray, lengths: np.ndarray | float = np.nan) -> np.ndarray:
        """Move those degrees of freedom until the loops close and the actuators have `lengths`.

        A length of NaN is left free. Returns (nv, actuators): the motion for a change of each.
        """
        rounds = 0
        while True:
            violation, loops, now, moments = self.linearised()
            error, wanted = np.nan_to_num(lengths - now), np.isfinite(lengths - now)
            rows = np.vstack([moments * wanted[:, None], LOOPS * loops])
            coupling, closing = np.hsplit(np.linalg.pinv(rows * movable, SINGULAR), [len(now)])
            far = np.abs(coupling @ error).max() / STRIDE
            step = coupling @ error / max(far, 1) - closing @ (LOOPS * violation)
            enough = 40 + int(min(3 * far, 100 * np.abs(error).max(initial=0)))
            rounds = rounds - 1 if rounds else enough
            if (size := np.abs(step).max()) < 1e-6 or rounds == 1:
                return coupling
            mujoco.mj_integratePos(self.model, self.data.qpos, step, min(1, 2 * STRIDE / size))


def close_loops(
    model: mujoco.MjModel, qpos: np.ndarray, qvel: np.ndarray, unknown: np.ndarray
) -> None:
    """In (rows, nq) and (rows, nv), move the `unknown` degrees of freedom to close every loop."""
    linkage = Linkage(model)
    for position, velocity in zip(qpos, qvel, strict=True):
        linkage.data.qpos = position
        linkage.solve(unknown)
        position[:], loops = linkage.data.qpos, linkage.linearised()[1]
        velocity -= np.linalg.pinv(loops * unknown, SINGULAR) @ (loops @ velocity)
