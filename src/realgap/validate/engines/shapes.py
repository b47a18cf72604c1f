"""A MuJoCo model's collision shapes, in Drake."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from pydrake import geometry
from pydrake.common import MemoryFile
from pydrake.common.eigen_geometry import Quaternion
from pydrake.math import RigidTransform
from pydrake.multibody.plant import CoulombFriction, MultibodyPlant
from pydrake.multibody.tree import RigidBody
from scipy.spatial import ConvexHull

from realgap.sim.contacts import colliding, moving
from realgap.sim.rig import OBJECT
from realgap.validate.engines.gaps import CORNERS
from realgap.validate.engines.pairs import masters, own_friction

Kind = mujoco.mjtGeom
SLAB = np.array([400.0, 400.0, 1.0])  # m, for a plane: unlike a half space, it has a bounding box
PATCH = 2.0  # m of a height field on each side of the robot; all of it takes seconds to build
SINKING = 0.0015  # m, the depth at which a ball's pressure field pushes as hard as its spring
DISSIPATION = 10.0  # s/m, Hunt and Crossley's, for a contact that MuJoCo damps critically
# A pressure field's cells, as a share of the radius. Wheels must be round; limbs need not.
FINENESS = {Kind.mjGEOM_CYLINDER: 0.2, Kind.mjGEOM_CAPSULE: 1.0}
PEG = 0.4  # At 0.2, a trial of `insert` takes four times as long.


def pose(position: Any, quat: np.ndarray) -> RigidTransform:
    return RigidTransform(Quaternion(quat / np.linalg.norm(quat)), position)


def add_shapes(
    plant: MultibodyPlant,
    scene: geometry.SceneGraph,
    model: mujoco.MjModel,
    bodies: Sequence[RigidBody],
    near: np.ndarray,
) -> None:
    """Height fields are cut down to what lies around the point `near`."""
    pairs, free = colliding(model), moving(model)
    friction, master = own_friction(model, pairs), masters(model, pairs)
    # A single point serves a ball. Flat faces need a pressure field, and so does all on a mesh.
    rounded = np.isin(model.geom_type, [int(Kind.mjGEOM_SPHERE), int(Kind.mjGEOM_CAPSULE)])
    rounded &= ~pairs[:, model.geom_type == Kind.mjGEOM_HFIELD].any(axis=1)
    gripped = np.arange(model.ngeom) == mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, OBJECT)
    rounded &= ~gripped  # Between two points, it would swivel freely.
    made = {}
    for g in np.flatnonzero(pairs.any(axis=1)).tolist():
        body, place = model.geom_bodyid[g], pose(model.geom_pos[g], model.geom_quat[g])
        shape: geometry.Shape
        if model.geom_type[g] == Kind.mjGEOM_PLANE:
            shape, place = geometry.Box(*SLAB), place @ RigidTransform(SLAB * [0, 0, -0.5])
        elif model.geom_type[g] == Kind.mjGEOM_HFIELD:
            frame = pose(model.body_pos[body], model.body_quat[body]) @ place
            shape = _patch(model, model.geom_dataid[g], frame.inverse() @ near)
        else:
            shape = _solid(model, g)
        stiffness, dissipation = _spring(model, master[g], body)
        surface, slip = geometry.ProximityProperties(), CoulombFriction(friction[g], friction[g])
        geometry.AddContactMaterial(surface, dissipation, stiffness, slip)
        share = min(FINENESS.get(Kind(model.geom_type[g]), 0.5), PEG if gripped[g] else 1)
        fineness = max(model.geom_size[g, 0], 1e-3) * share
        if free[g] and not rounded[g]:
            modulus = stiffness / (np.pi * SINKING)
            geometry.AddCompliantHydroelasticProperties(fineness, modulus, surface)
        elif not rounded[g]:
            geometry.AddRigidHydroelasticProperties(fineness, surface)
        made[g] = plant.RegisterCollisionGeometry(bodies[body], place, shape, str(g), surface)
    apart = geometry.CollisionFilterDeclaration()
    for g, own in made.items():
        others = [other for h, other in made.items() if h > g and not pairs[g, h]]
        apart.ExcludeBetween(geometry.GeometrySet(own), geometry.GeometrySet(others))
    plant.set_adjacent_bodies_collision_filters(False)
    scene.collision_filter_manager().Apply(apart)


def _spring(model: mujoco.MjModel, g: int, body: int) -> tuple[float, float]:
    """The stiffness in N/m at which `body` rests as deep in geom `g`, and the dissipation."""
    first, second = model.geom_solref[g]
    impedance = np.clip(model.geom_solimp[g, 1], 1e-4, 0.95)
    if first > 0:  # a time constant and a damping ratio; otherwise minus stiffness and damping
        rate, ratio = 1 / (max(first, 2 * model.opt.timestep) * second), second
    else:
        rate, ratio = np.sqrt(-first), -second / (2 * np.sqrt(-first))
    mass = 1 / max(model.body_invweight0[body, 0], 1e-4)  # MuJoCo's contacts scale with it
    return float(mass * rate**2 / (1 - impedance)), float(DISSIPATION * ratio)


def _solid(model: mujoco.MjModel, g: int) -> geometry.Shape:
    x, y, z = model.geom_size[g]
    match Kind(model.geom_type[g]):
        case Kind.mjGEOM_SPHERE:
            return geometry.Sphere(x)
        case Kind.mjGEOM_CAPSULE:
            return geometry.Capsule(x, 2 * y)
        case Kind.mjGEOM_CYLINDER:
            return geometry.Cylinder(x, 2 * y)
        case Kind.mjGEOM_ELLIPSOID:
            return geometry.Ellipsoid(x, y, z)
        case Kind.mjGEOM_BOX:
            return geometry.Box(2 * x, 2 * y, 2 * z)
    mesh = model.geom_dataid[g]
    points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    if len(points) > CORNERS:  # Qhull starts from four, and then adds whichever lies furthest out.
        points = points[ConvexHull(points, qhull_options=f"Q9 TA{CORNERS - 4}").vertices]
    return geometry.Convex(points.T.astype(float), str(g))


def _patch(model: mujoco.MjModel, field: int, near: np.ndarray) -> geometry.Mesh:
    counts, size = (model.hfield_nrow[field], model.hfield_ncol[field]), model.hfield_size[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: np.prod(counts)].reshape(counts)
    axes, kept = [], []
    for count, half, centre in zip(counts, size[1::-1], near[1::-1], strict=True):
        axis, cell = np.linspace(-half, half, count, retstep=True)
        kept.append(np.abs(axis - np.clip(centre, -half, half)) < PATCH + 1.5 * cell)
        axes.append(axis[kept[-1]])
    y, x = np.meshgrid(*axes, indexing="ij")
    points = np.stack([x, y, size[2] * heights[np.ix_(*kept)]], axis=-1).reshape(-1, 3)
    # Drake takes the hull of every mesh, even a flat one, so one point lies below the rest.
    points = np.vstack([points, [x.mean(), y.mean(), -size[3]]])
    number = 1 + np.arange(x.size).reshape(x.shape)
    a, b, c, d = number[:-1, :-1], number[:-1, 1:], number[1:, 1:], number[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    lines = [f"v {x} {y} {z}" for x, y, z in points.tolist()]
    lines += [f"f {a} {b} {c}" for a, b, c in faces.tolist()]
    return geometry.Mesh(geometry.InMemoryMesh(mesh_file=MemoryFile("\n".join(lines), ".obj", "")))
