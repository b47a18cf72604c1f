"""Which shapes collide, and with what friction, by MuJoCo's rules and within Drake's."""

import mujoco
import numpy as np

from realgap.sim.rig import OBJECT


def mixed(model: mujoco.MjModel, values: np.ndarray) -> np.ndarray:
    """(geoms, geoms): a contact takes the value of the higher priority, or else the larger."""
    first = model.geom_priority[:, None] > model.geom_priority
    larger = np.maximum(values[:, None], values)
    return np.where(first, values[:, None], np.where(first.T, values, larger))


def pair_friction(model: mujoco.MjModel) -> np.ndarray:
    """(geoms, geoms): MuJoCo's sliding friction."""
    friction = mixed(model, model.geom_friction[:, 0]) * (mixed(model, model.geom_condim) > 1)
    stated = model.pair_friction[:, 0] * (model.pair_dim > 1)
    friction[model.pair_geom1, model.pair_geom2] = stated
    friction[model.pair_geom2, model.pair_geom1] = stated
    return friction


def masters(model: mujoco.MjModel, pairs: np.ndarray) -> np.ndarray:
    """For each geom, the one whose surface it takes in Drake, which has no priorities.

    That is the highest in priority of itself and those that it touches: as a rule, the floor. A
    frictionless geom is passed over, since in Drake it makes its own contacts slide anyway. A loose
    object ranks above all, or the wall of a hole would make the fingers on a peg as slippery.
    """
    rank = np.argsort(np.lexsort((model.geom_friction[:, 0], model.geom_priority)))
    if (loose := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, OBJECT)) >= 0:
        rank[loose] = model.ngeom
    candidates = (pairs & (model.geom_condim > 1)) | np.eye(model.ngeom, dtype=bool)
    return np.argmax(np.where(candidates, rank, -1), axis=1) if model.ngeom else rank


def own_friction(model: mujoco.MjModel, pairs: np.ndarray) -> np.ndarray:
    """For each geom in Drake, where a contact takes the harmonic mean of two."""
    master, friction = masters(model, pairs), pair_friction(model)
    wanted, other = friction[np.arange(model.ngeom), master], friction[master, master]
    return wanted * other / np.maximum(2 * other - wanted, 0.1 * other + 1e-12)
