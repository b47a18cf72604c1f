"""The shapes that a robot stands on, and where they meet level ground."""

from dataclasses import dataclass
from itertools import product

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.env import anatomy
from realgap.env.anatomy.body import solid_geoms
from realgap.sim.rig import Rig

Geom = mujoco.mjtGeom
LEVEL = 0.03  # of the base's height: points this near a foot's lowest at home are its sole
FLAT = 0.1  # of that height: a sole that is longer than this can take a moment


@dataclass(frozen=True, eq=False)
class Sole:
    """Spheres in the frame of a link. A corner has no radius."""

    link: int
    centres: np.ndarray
    radii: np.ndarray
    flat: bool

    def contact(self, place: np.ndarray, quat: np.ndarray) -> np.ndarray:
        """(frames, 3): the lowest point, given the link's poses. Near ties are blended."""
        points = place[:, None] + rotation.rotate(quat[:, None], self.centres[None])
        points[..., 2] -= self.radii
        weights = np.exp((points[..., 2:].min(axis=1, keepdims=True) - points[..., 2:]) / 0.003)
        return np.sum(points * weights, axis=1) / weights.sum(axis=1)


def soles(rig: Rig) -> list[Sole]:
    model, data, found = rig.model, mujoco.MjData(rig.model), []
    data.qpos = rig.home
    mujoco.mj_kinematics(model, data)
    for link in (model.body(name).id for name in anatomy.feet(rig.robot)):
        spheres = np.vstack([_spheres(model, data, geom) for geom in solid_geoms(model, link)])
        bottoms = spheres[:, 2] - spheres[:, 3]
        height = data.qpos[2] - bottoms.min()
        own = spheres[bottoms <= bottoms.min() + LEVEL * height]
        centres = (own[:, :3] - data.xpos[link]) @ data.xmat[link].reshape(3, 3)
        flat = np.ptp(own[:, :2], axis=0).max() > FLAT * height
        found.append(Sole(link, centres, own[:, 3], bool(flat)))
    return found


def _spheres(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """(spheres, 4): centres in the world and radii, whose hull is about the geom."""
    size, radius = model.geom_size[geom], 0.0
    match Geom(model.geom_type[geom]):
        case Geom.mjGEOM_SPHERE:
            points, radius = np.zeros((1, 3)), size[0]
        case Geom.mjGEOM_CAPSULE:
            points, radius = np.outer([-1, 1], [0, 0, size[1]]), size[0]
        case Geom.mjGEOM_CYLINDER:
            turns, ends = np.meshgrid(np.arange(24) * np.pi / 12, [-size[1], size[1]])
            points = np.stack([size[0] * np.cos(turns), size[0] * np.sin(turns), ends], axis=-1)
        case Geom.mjGEOM_ELLIPSOID:
            points, radius = np.vstack([np.eye(3), -np.eye(3)]) * (size - size.min()), size.min()
        case Geom.mjGEOM_MESH | Geom.mjGEOM_SDF:
            mesh = model.mesh(model.geom_dataid[geom])
            points = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            points = points[:: len(points) // 2000 + 1]
        case _:
            points = np.array(list(product((-1, 1), repeat=3))) * size
    points = data.geom_xpos[geom] + points.reshape(-1, 3) @ data.geom_xmat[geom].reshape(3, 3).T
    return np.column_stack([points, np.full(len(points), radius)])
