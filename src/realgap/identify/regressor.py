"""A robot's joint torques as a linear function of its parameters: τ = Y(q, q', q'') θ."""

import mujoco
import numpy as np

from realgap.core import inertia
from realgap.sim.rig import Rig


def parameter_names(rig: Rig) -> list[str]:
    """θ: each body's ten inertial numbers, then each joint's armature."""
    members = rig.catalog.members
    bodies = [f"body/{body}/{q}" for body in members["body"] for q in inertia.QUANTITIES]
    return bodies + [f"joint/{joint}/armature" for joint in members["joint"]]


def regressor(
    rig: Rig, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray, base: bool = False
) -> np.ndarray:
    """Y, as (states, joints, θ). A body needs the wrench I a + v ×* I v, which is linear in I.

    With `base`, the six rows of a floating base come first.
    """
    model, data, bodies, states = rig.model, mujoco.MjData(rig.model), rig.bodies, []
    dofs = np.append(np.arange(6 * base), rig.dofs)
    for state in zip(qpos, qvel, qacc, strict=True):
        data.qpos, data.qvel, data.qacc = state
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        mujoco.mj_rnePostConstraint(model, data)
        offset = data.xpos[bodies] - data.subtree_com[model.body_rootid[bodies]]
        axes = np.broadcast_to(data.cdof[dofs], (len(bodies), len(dofs), 6))
        motions = np.concatenate([data.cvel[bodies, None], data.cacc[bodies, None], axes], axis=1)
        states.append((motions, offset, data.xmat[bodies].reshape(-1, 3, 3)))
    motions, offset, frames = map(np.array, zip(*states, strict=True))
    # From MuJoCo's frame at the tree's centre of mass, to each body's own.
    spin = motions[..., :3]
    linear = motions[..., 3:] + np.cross(spin, offset[:, :, None])
    motions = np.concatenate([spin @ frames, linear @ frames], axis=-1)
    velocity, axes = motions[:, :, :1], motions[:, :, 2:]
    momentum, wrench = (np.tensordot(motions[:, :, k], _unit_inertias(), (2, 2)) for k in (0, 1))
    wrench[..., :3] += np.cross(velocity[..., :3], momentum[..., :3])
    wrench[..., :3] += np.cross(velocity[..., 3:], momentum[..., 3:])
    wrench[..., 3:] += np.cross(velocity[..., :3], momentum[..., 3:])
    table = np.swapaxes((axes * carried_by(rig, dofs)[..., None]) @ wrench.swapaxes(2, 3), 1, 2)
    armature = qacc[:, dofs, None] * (dofs[:, None] == rig.dofs)
    return np.concatenate([table.reshape(*table.shape[:2], -1), armature], axis=-1)


def base_parameters(rig: Rig, moving: np.ndarray) -> tuple[dict[str, float], ...]:
    """The combinations of θ that act on those joints, each as its terms' coefficients.

    No motion of them can show more. As is usual, what cannot be told apart is grouped into the
    parameter nearest the base, and a mass into a first moment or an inertia.
    """
    if rig.robot.floating or not moving.any():
        return ()
    rng, names, model = np.random.default_rng(0), parameter_names(rig), rig.model
    count = 20 + 2 * len(names) // moving.sum()
    qpos, (qvel, qacc) = np.tile(rig.home, (count, 1)), np.zeros((2, count, model.nv))
    for state, columns in ((qpos, rig.qpos), (qvel, rig.dofs), (qacc, rig.dofs)):
        state[:, columns[moving]] += rng.uniform(-2, 2, (count, moving.sum()))
    table = regressor(rig, qpos, qvel, qacc)[:, moving].reshape(-1, len(names))
    sizes = np.linalg.norm(table, axis=0)
    bodies = np.arange(10 * len(rig.bodies)).reshape(-1, 10)
    order = [*bodies[:, [4, 5, 6, 7, 8, 9, 1, 2, 3, 0]].ravel(), *range(bodies.size, len(names))]
    order = [k for k in order if sizes[k] > 1e-4 * np.median(sizes[sizes > 1e-9])]
    leading: list[int] = []
    basis = np.zeros((len(table), 0))
    for k in order:  # Gram-Schmidt. A model's rounded angles leave about 1e-4 of a dependent one.
        rest = table[:, k] / sizes[k]
        rest = rest - basis @ (basis.T @ rest)
        if np.linalg.norm(rest) > 1e-3:
            leading, basis = [*leading, k], np.column_stack([basis, rest / np.linalg.norm(rest)])
    coefficients = np.linalg.lstsq(table[:, leading], table, rcond=None)[0]
    felt = np.abs(coefficients) * sizes[leading, None] > 1e-3 * sizes
    return tuple(
        {names[k]: float(f"{row[k]:.6g}") for k in dict.fromkeys([first, *order]) if own[k]}
        for first, row, own in zip(leading, coefficients, felt, strict=True)
    )


def _unit_inertias() -> np.ndarray:
    """(10, 6, 6): the spatial inertia for one unit of each inertial number."""
    units, axes = np.zeros((10, 6, 6)), np.eye(3)
    units[0, 3:, 3:] = axes
    units[1:4, 3:, :3] = np.cross(axes[:, None], axes)
    for k, pair in enumerate(inertia.AXES, 4):
        units[k, "xyz".index(pair[1]), "xyz".index(pair[0])] = 1
    return np.tril(units) + np.tril(units, -1).swapaxes(1, 2)


def carried_by(rig: Rig, dofs: np.ndarray) -> np.ndarray:
    """(bodies, dofs): whether the degree of freedom moves the body."""
    model, carried = rig.model, np.zeros((rig.model.nbody, len(dofs)))
    for body in range(1, model.nbody):
        carried[body] = carried[model.body_parentid[body]] + (model.dof_bodyid[dofs] == body)
    return carried[rig.bodies]
