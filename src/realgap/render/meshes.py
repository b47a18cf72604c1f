"""A MuJoCo model's geoms as triangles, few enough to draw on a CPU and to send in a page."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple, TypeAlias

import mujoco
import numpy as np

Geom: TypeAlias = mujoco.mjtGeom
SIDES = 20  # of anything round
CREASE = np.cos(np.radians(28))  # A face further than this from a vertex's normal makes an edge.
CELLS, TILE = 240, 10  # of a height field: the most along a side, and in each of its meshes


class Mesh(NamedTuple):
    """It is smooth wherever faces share a vertex. Seen from outside, they run anticlockwise."""

    vertices: np.ndarray  # (vertices, 3)
    faces: np.ndarray  # (faces, 3)

    def areas(self) -> np.ndarray:
        """Each face's normal, times twice its area."""
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a)

    def normals(self) -> np.ndarray:
        """At the vertices."""
        return _unit(_sums(self.faces.ravel(), self.areas().repeat(3, axis=0), len(self.vertices)))

    def creased(self) -> "Mesh":
        """With a vertex of its own on each side of a sharp edge."""
        facing = _unit(self.areas())[:, None]
        sharp = np.sum(self.normals()[self.faces] * facing, axis=2) < CREASE
        side = 1 + (np.round(2 * facing) + 2).astype(int) @ [25, 5, 1]
        kept, faces = np.unique(128 * self.faces + sharp * side, return_inverse=True)
        return Mesh(self.vertices[kept // 128], faces.reshape(-1, 3))

    def simplified(self, cell: float) -> "Mesh":
        """The vertices in each cube of a grid become the one point that best fits their faces.

        That is clustering with quadrics (Lindstrom, 2000). It keeps flat faces and sharp edges.
        """
        cubes = ((self.vertices - self.vertices.min(axis=0)) / cell).astype(np.int64)
        keys = np.ravel_multi_index(tuple(cubes.T), cubes.max(axis=0) + 1)
        _, cluster, counts = np.unique(keys, return_inverse=True, return_counts=True)
        mean = _sums(cluster, self.vertices, len(counts)) / counts[:, None]
        areas, faces = self.areas(), cluster[self.faces]
        planes = (areas[:, :, None] * _unit(areas)[:, None]).reshape(-1, 9)
        at = sum(_sums(corner, planes, len(cluster)) for corner in self.faces.T)
        pull = np.einsum("vij,vj->vi", np.reshape(at, (-1, 3, 3)), self.vertices - mean[cluster])
        quadrics = _sums(cluster, np.asarray(at), len(counts)).reshape(-1, 3, 3)
        quadrics += np.eye(3) * (0.01 * np.trace(quadrics.T)[:, None, None] + 1e-30)
        shift = np.linalg.solve(quadrics, _sums(cluster, pull, len(counts))[..., None])[..., 0]
        faces = faces[np.all(faces != np.roll(faces, 1, axis=1), axis=1)]
        return Mesh(mean + shift.clip(-cell / 2, cell / 2), faces)


def primitive(kind: Geom, size: np.ndarray) -> Mesh:
    """`size` is as MuJoCo has it. A plane is a thin box."""
    if kind == Geom.mjGEOM_CAPSULE:
        points, faces = _unit_shape(Geom.mjGEOM_SPHERE)
        return Mesh(points * size[0] + np.sign(points) * [0, 0, size[1]], faces)
    if kind == Geom.mjGEOM_PLANE:
        kind, size = Geom.mjGEOM_BOX, np.append(np.where(size[:2] > 0, size[:2], 10), 1e-4)
    scale = {Geom.mjGEOM_SPHERE: [0, 0, 0], Geom.mjGEOM_CYLINDER: [0, 0, 1]}
    points, faces = _unit_shape(kind)
    return Mesh(points * size[scale.get(kind, [0, 1, 2])], faces)


def stored(model: mujoco.MjModel, mesh: int) -> Mesh:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    return Mesh(vertices.astype(float), faces.astype(int))


def terrain(model: mujoco.MjModel, field: int) -> Iterator[Mesh]:
    """A height field in tiles, so that the far ones can be left out."""
    own = model.hfield(field)
    across, along = (np.linspace(-1, 1, n) for n in own.data.shape[::-1])
    every = 1 + max(own.data.shape) // CELLS
    points = (np.dstack([*np.meshgrid(across, along), own.data]) * own.size[:3])[::every, ::every]
    for row, column in product(*(range(0, n - 1, TILE) for n in points.shape[:2])):
        tile = points[row : row + TILE + 1, column : column + TILE + 1]
        yield Mesh(tile.reshape(-1, 3), _quads(np.arange(tile.size // 3).reshape(tile.shape[:2])))


@cache
def _unit_shape(kind: Geom) -> Mesh:
    """A profile of radii and heights, turned about z."""
    sides, angles = SIDES, np.linspace(0, np.pi, SIDES // 2)  # An even count leaves no equator.
    profile = np.column_stack([np.sin(angles), -np.cos(angles)])
    if kind in (Geom.mjGEOM_BOX, Geom.mjGEOM_CYLINDER):
        sides, radius = (4, 2**0.5) if kind == Geom.mjGEOM_BOX else (SIDES, 1)
        profile = np.array([[0, -1], *[[radius, -1]] * 2, *[[radius, 1]] * 2, [0, 1]])
    rings = profile[:, :1] * np.exp(2j * np.pi * (np.arange(sides) + 0.5) / sides)
    points = np.dstack([rings.real, rings.imag, profile[:, 1:].repeat(sides, axis=1)])
    grid = np.arange(rings.size).reshape(rings.shape)
    grid[[0, -1]] = grid[[0, -1], :1]  # A pole is one vertex.
    mesh = Mesh(points.reshape(-1, 3), _quads(np.hstack([grid, grid[:, :1]])))
    mesh = mesh._replace(faces=mesh.faces[np.linalg.norm(mesh.areas(), axis=1) > 1e-9])
    return mesh.creased() if sides == 4 else mesh


def _quads(grid: np.ndarray) -> np.ndarray:
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


def _sums(groups: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column, count) for column in rows.T])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30)
