"""A MuJoCo model's geoms, as shapes and meshes that other formats can state."""

import re
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np

from realgap.importers.mjcf import unique
from realgap.sim.contacts import solid

Geom = mujoco.mjtGeom
GREY = (0.5, 0.5, 0.5, 1.0)  # MuJoCo's default colour, which gives way to a material's
SHOWN = 2  # the last group of geoms that MuJoCo's viewer shows


@dataclass(frozen=True, eq=False)
class Mesh:
    name: str  # distinct on any file system, and legal in any format
    points: np.ndarray
    faces: np.ndarray

    @property
    def file(self) -> str:
        return f"meshes/{self.name}.obj"

    @cached_property
    def obj(self) -> str:
        """OBJ, which every reader takes. Gazebo ignores a mesh that has no normals."""
        a, b, c = np.moveaxis(self.points[self.faces].astype(float), 1, 0)
        normals = np.cross(b - a, c - a)
        normals[~normals.any(axis=1)] = 1
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        corners = np.stack(np.broadcast_arrays(self.faces, np.arange(len(a))[:, None]), axis=2)
        text = rows("v %.7g %.7g %.7g\n", self.points) + rows("vn %.4f %.4f %.4f\n", normals)
        return text + rows("f %d//%d %d//%d %d//%d\n", corners + 1)


@dataclass(frozen=True, eq=False)
class Shape:
    name: str
    kind: str  # sphere, capsule, cylinder, box or mesh
    size: np.ndarray  # as MuJoCo's: a radius and half a length, or half of each side
    pose: np.ndarray  # (4, 4), in its link
    colour: np.ndarray | None  # None if it is not shown
    friction: float | None  # None if it touches nothing
    mesh: Mesh | None = None
    hull: Mesh | None = None  # which is what MuJoCo collides with


def rows(form: str, table: np.ndarray) -> str:
    return form * len(table) % tuple(table.ravel().tolist())


class Shapes:
    """Makes the shapes of the geoms `own`. `floor` is the geom that they stand on, if any."""

    def __init__(self, model: mujoco.MjModel, own: np.ndarray, floor: int | None) -> None:
        self.model, self.floor, self.solid = model, floor, solid(model)
        self.colours = model.geom_rgba.copy()
        painted = (model.geom_matid >= 0) & np.all(model.geom_rgba == GREY, axis=1)
        self.colours[painted] = model.mat_rgba[model.geom_matid[painted]]
        self.shown = (model.geom_group <= SHOWN) & (self.colours[:, 3] > 0)
        if not self.shown[own].any():  # Its meshes were lost, say, so its solids must stand in.
            self.shown, self.colours[:, 3] = self.solid, 1
        self._meshes: dict[int, tuple[Mesh, Mesh]] = {}
        self._names: set[str] = set()

    def of(self, g: int, pose: np.ndarray) -> Shape:
        geom, kind = self.model.geom(g), Geom(self.model.geom_type[g])
        colour = self.colours[g] if self.shown[g] else None
        common = geom.size, pose, colour, self._friction(g) if self.solid[g] else None
        if (
            kind == Geom.mjGEOM_ELLIPSOID
        ):  # Only SDFormat has them, and PhysX cannot stretch a ball.
            from trimesh.creation import icosphere

            ball = icosphere(3)
            mesh = Mesh(self._name(geom.name), ball.vertices * geom.size, ball.faces)
            return Shape(geom.name, "mesh", *common, mesh, mesh)
        if kind in (Geom.mjGEOM_MESH, Geom.mjGEOM_SDF):
            return Shape(geom.name, "mesh", *common, *self._mesh(int(geom.dataid[0])))
        return Shape(geom.name, kind.name.removeprefix("mjGEOM_").lower(), *common)

    def _friction(self, g: int) -> float:
        """That of its contact with the floor, since other engines mix the two in other ways."""
        model, ends = self.model, np.array([g] if self.floor is None else [g, self.floor])
        for k in np.flatnonzero(np.isin(model.pair_geom1, ends) & np.isin(model.pair_geom2, ends)):
            return float(model.pair_friction[k, 0] * (model.pair_dim[k] > 1))
        ends = ends[model.geom_priority[ends] == model.geom_priority[ends].max()]
        outranks = self.floor is not None or model.geom_priority[g] > 0
        slips = outranks and model.geom_condim[ends].max() == 1
        return 0.0 if slips else float(model.geom_friction[ends, 0].max())

    def _mesh(self, m: int) -> tuple[Mesh, Mesh]:
        if m not in self._meshes:
            model, name = self.model, self._name(self.model.mesh(m).name)
            points = model.mesh_vert[model.mesh_vertadr[m] :][: model.mesh_vertnum[m]]
            faces = model.mesh_face[model.mesh_faceadr[m] :][: model.mesh_facenum[m]]
            hull = whole = Mesh(name, points, faces)
            if model.mesh_graphadr[m] >= 0:
                graph = model.mesh_graph[model.mesh_graphadr[m] :]
                corners, count = graph[:2]
                faces = graph[2 + 3 * corners + 3 * count :][: 3 * count]
                used, faces = np.unique(faces, return_inverse=True)
                hull = Mesh(self._name(f"{name}_hull"), points[used], faces.reshape(-1, 3))
            self._meshes[m] = whole, hull
        return self._meshes[m]

    def _name(self, wish: str) -> str:
        word = re.sub("[^a-z0-9]", "_", wish.lower())[:60]
        return unique(re.sub(r"^(?=\d|(con|prn|aux|nul|(com|lpt)\d)?$)", "_", word), self._names)
