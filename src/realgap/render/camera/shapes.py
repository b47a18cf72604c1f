"""Everything that is seen, as boxes, cylinders and ellipsoids."""

from typing import NamedTuple

import mujoco
import numpy as np
import trimesh

from realgap.render.meshes import stored
from realgap.sim.camera.stage import Stage, View

Geom = mujoco.mjtGeom
BOX, CYLINDER, ELLIPSOID = (
    int(kind) for kind in (Geom.mjGEOM_BOX, Geom.mjGEOM_CYLINDER, Geom.mjGEOM_ELLIPSOID)
)
BOXES = 8  # at most, to stand in for one mesh
Box = tuple[np.ndarray, np.ndarray, np.ndarray]  # centre, axes as columns, half sizes


class Shapes(NamedTuple):
    """(robots, shapes, ...) in the world's frame. One with no size is absent."""

    centres: np.ndarray
    turns: np.ndarray
    halves: np.ndarray  # half of the size along each of its axes
    types: np.ndarray  # BOX, CYLINDER along z, or ELLIPSOID
    colours: np.ndarray  # as a screen shows them, from 0 to 1


def joined(*parts: Shapes) -> Shapes:
    return Shapes(*(np.concatenate(field, axis=1) for field in zip(*parts, strict=True)))


class Outline:
    """A model's geoms as `Shapes`. A capsule takes three, and a mesh a few boxes."""

    def __init__(self, stage: Stage) -> None:
        model = stage.model
        meshes = {mesh: _mesh_boxes(model, mesh) for mesh in set(model.geom_dataid[stage.shown])}
        pieces = [(g, *box) for g in stage.shown for box in meshes[model.geom_dataid[g]]]
        self.geoms = np.array([piece[0] for piece in pieces], int)
        self._centres, self._turns, self._halves = (
            np.reshape([piece[k] for piece in pieces], (-1, *shape))
            for k, shape in ((1, (3,)), (2, (3, 3)), (3, (3,)))
        )

    def shapes(self, view: View, colours: np.ndarray) -> Shapes:
        """`colours` is (robots, geoms, 3)."""
        types, sizes = view.types[:, self.geoms, None], view.sizes[:, self.geoms]
        capsule, ball = types == Geom.mjGEOM_CAPSULE, types == Geom.mjGEOM_SPHERE
        rod, radius = capsule | (types == CYLINDER), sizes[..., [0, 0, 0]]
        halves = np.where(ball, radius, np.where(rod, sizes[..., [0, 0, 1]], sizes))
        turns = view.turns[:, self.geoms]
        whole = Shapes(
            view.centres[:, self.geoms] + (turns @ self._centres[..., None])[..., 0],
            turns @ self._turns,
            np.where(self._halves > 0, self._halves, halves),
            np.select([rod, ball | (types == ELLIPSOID)], [CYLINDER, ELLIPSOID], BOX)[..., 0],
            colours[:, self.geoms],
        )
        capped = capsule.any(axis=(0, 2))
        caps = whole._replace(halves=radius * capsule, types=np.full_like(whole.types, ELLIPSOID))
        caps = Shapes(*(field[:, capped] for field in caps))
        along = caps.turns[..., 2] * sizes[:, capped, 1:2]
        return joined(
            whole, *(caps._replace(centres=caps.centres + end * along) for end in (-1, 1))
        )


def _mesh_boxes(model: mujoco.MjModel, mesh: int) -> list[Box]:
    """Boxes around parts of a mesh's surface. What is no mesh gets one of no size."""
    if mesh < 0:
        return [(np.zeros(3), np.eye(3), np.zeros(3))]
    vertices, faces = stored(model, mesh)
    surface = trimesh.Trimesh(vertices, faces, process=False)
    samples = trimesh.sample.sample_surface(surface, 1500, seed=0)[0]
    # MuJoCo turns a mesh to its principal axes. A machined part is square to its file's.
    stated = np.zeros(9)
    mujoco.mju_quat2Mat(stated, model.mesh_quat[mesh])
    points = np.vstack([samples, vertices[:: 1 + len(vertices) // 500]])
    choices = [(axes, _split(points @ axes)) for axes in (stated.reshape(3, 3).T, np.eye(3))]
    axes, parts = min(choices, key=lambda choice: sum(map(_volume, choice[1])))
    return [
        (axes @ (p.min(axis=0) + p.max(axis=0)) / 2, axes, np.maximum(np.ptp(p, axis=0) / 2, 1e-4))
        for p in parts
    ]


def _split(points: np.ndarray) -> list[np.ndarray]:
    """Cut the points in two, again and again, for as long as their boxes shrink by much."""
    parts, least = [points], 0.04 * _volume(points)
    while len(parts) < BOXES:
        cuts = [_best_cut(part) for part in parts]
        best = int(np.argmax([saved for saved, _ in cuts]))
        if cuts[best][0] < least:
            break
        parts[best : best + 1] = cuts[best][1]
    return parts


def _best_cut(points: np.ndarray) -> tuple[float, list[np.ndarray]]:
    best: tuple[float, list[np.ndarray]] = 0.0, []
    for axis in range(3 if len(points) > 40 else 0):
        rising = points[np.argsort(points[:, axis])]
        below, above = (
            np.prod(np.maximum.accumulate(p) - np.minimum.accumulate(p) + 1e-4, axis=1)
            for p in (rising, rising[::-1])
        )
        cut = 10 + int(np.argmin((below + above[::-1])[10:-10]))
        if (saved := below[-1] - below[cut] - above[::-1][cut]) > best[0]:
            best = saved, [rising[: cut + 1], rising[cut:]]
    return best


def _volume(points: np.ndarray) -> float:
    return float(np.prod(np.ptp(points, axis=0) + 1e-4))
