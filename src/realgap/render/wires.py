"""A flex as people see it: a rod along each edge of its surface, which a rigid body carries."""

from collections.abc import Iterator

import mujoco
import numpy as np

MOST = 400  # edges of one flex. Of more, an even sample is drawn.
PLAIN, PAINT = (0.5, 0.5, 0.5, 1), (0.9, 0.45, 0.1, 1)


def edges(model: mujoco.MjModel) -> np.ndarray:
    """(edges, 2): their ends among all the model's vertices."""
    found = [np.zeros((0, 2), int)]
    for flex in np.flatnonzero(model.flex_group <= 2):
        own = model.flex_edge[model.flex_edgeadr[flex] :][: model.flex_edgenum[flex]]
        if model.flex_dim[flex] == 3:
            faces = model.flex_shell[model.flex_shelldataadr[flex] :]
            own = own[np.isin(own, faces[: 3 * model.flex_shellnum[flex]]).all(axis=1)]
        found.append(own[:: 1 + (len(own) - 1) // MOST] + model.flex_vertadr[flex])
    return np.vstack(found)


def looks(model: mujoco.MjModel, size: float) -> Iterator[tuple[list[float], float, tuple]]:
    """For each edge: a rod's ends along z, its radius and its colour. `size` is the robot's."""
    data = mujoco.MjData(model)
    mujoco.mj_fwdKinematics(model, data)
    for ends in edges(model):
        flex = np.searchsorted(model.flex_vertadr, ends[0], "right") - 1
        half = float(np.linalg.norm(np.diff(data.flexvert_xpos[ends], axis=0))) / 2
        colour = tuple(model.flex_rgba[flex].tolist())
        radius = max(model.flex_radius[flex], size / 200)
        yield [0, 0, -half, 0, 0, half], radius, PAINT if colour == PLAIN else colour


def place(model: mujoco.MjModel, data: mujoco.MjData, ends: np.ndarray, mocaps: slice) -> None:
    """Lay these bodies along the edges, as `data.qpos` has them."""
    mujoco.mj_fwdKinematics(model, data)
    first, second = data.flexvert_xpos[ends.T]
    data.mocap_pos[mocaps] = (first + second) / 2
    for quat, along in zip(data.mocap_quat[mocaps], second - first, strict=True):
        mujoco.mju_quatZ2Vec(quat, along)
    mujoco.mj_kinematics(model, data)
