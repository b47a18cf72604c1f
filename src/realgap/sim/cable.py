"""A cable that a robot holds by one end: adding one, finding the file's own, and moving it."""

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError
from numpy.typing import ArrayLike

from realgap.sim.catalog import Values
from realgap.sim.materials import Material
from realgap.sim.physics import THREADS
from realgap.sim.rig import Rig
from realgap.sim.soft import CABLE, equality_bodies, vertex_bodies

END = "cable_end"  # what the free end is called in channels
SEGMENTS = 6  # Sag and frequency are then within 4% of a beam's.
RADIUS = 0.003  # m
SAGGING = 10.0  # weight × length² / EI by default: held level, it droops by 70% of its length
RELAXATION = 0.012  # s, its damping over its stiffness: a swing halves in about 2 s
HEAVY = 1e4  # times its inertia, for a joint that nothing is to deflect
CALMING = 16.0  # 1/s, a drag that stops a swing without slowing it much
LEAD, REST = 0.5, 0.8  # s in which the arm takes a pose, and in which the cable comes to rest


def add_cable(
    name: str,
    body: mujoco.MjsBody,
    position: ArrayLike,
    direction: ArrayLike,
    length: float,
    mass: float,
) -> None:
    """A chain of ball joints that bends as an Euler-Bernoulli beam does, and touches nothing."""
    piece, quat = length / SEGMENTS, np.zeros(4)
    mujoco.mju_quatZ2Vec(quat, np.asarray(direction, float))
    spring, blank = 9.81 * mass * length**2 / SAGGING / piece, mujoco.MjSpec().default
    for k in range(SEGMENTS):
        pose = {"pos": [0, 0, piece]} if k else {"pos": position, "quat": quat}
        body = body.add_body(name=f"realgap/{name}{k}", gravcomp=0, **pose)
        joint = body.add_joint(blank, name=body.name, type=mujoco.mjtJoint.mjJNT_BALL)
        joint.stiffness[0] = spring * (1 if k else 2)  # The first stands for half a segment.
        joint.damping[0] = RELAXATION * joint.stiffness[0]
        geom = body.add_geom(blank, name=body.name, type=mujoco.mjtGeom.mjGEOM_CAPSULE)
        geom.size, geom.pos, geom.mass = [RADIUS, piece / 2, 0], [0, 0, piece / 2], mass / SEGMENTS
        geom.contype, geom.conaffinity, geom.rgba = 0, 0, [0.9, 0.45, 0.1, 1]
        if not k:
            body.add_site(name=CABLE + name, group=5)


@dataclass(frozen=True, eq=False)
class Cable:
    """Its nodes run from the held end to the free one. Each is a point in a body's frame."""

    name: str
    material: Material
    holder: int  # the link
    bodies: np.ndarray
    points: np.ndarray  # (nodes, 3)
    distances: np.ndarray  # m along it

    def nodes(self, data: mujoco.MjData | Batch) -> np.ndarray:
        """(..., nodes, 3) in the world."""
        origins = data.xpos[..., self.bodies, :]
        frames = data.xmat[..., self.bodies, :].reshape(*origins.shape, 3)
        return origins + np.einsum("...nij,nj->...ni", frames, self.points)

    def held(self, data: mujoco.MjData) -> np.ndarray:
        """The same in the frame of the link that holds it."""
        return (self.nodes(data) - data.xpos[self.holder]) @ data.xmat[self.holder].reshape(3, 3)

    def between(self, distances: Sequence[float]) -> np.ndarray:
        """(distances, nodes): the weights that give the points so far along it."""
        units = np.eye(len(self.bodies))
        return np.array([np.interp(distances, self.distances, unit) for unit in units]).T


def held_cables(rig: Rig) -> dict[str, Cable]:
    """By name, those with one end on a link of the robot, and the other end free."""
    model, data, found = rig.model, mujoco.MjData(rig.model), {}
    mujoco.mj_kinematics(model, data)
    ties = equality_bodies(model)[model.eq_active0 != 0]
    ties = np.vstack([ties, ties[:, ::-1]])

    def holder(body: int) -> int | None:
        """The link, or the world, to which a node is pinned or tied."""
        if not rig.soft[body]:
            return model.body_weldid[body]
        others = [model.body_weldid[b] for b in ties[ties[:, 0] == body, 1] if not rig.soft[b]]
        return next((b for b in others if b in rig.bodies or not b), None)

    for name, material in rig.materials.items():
        soft = material.soft
        if soft.flex < 0:
            chain = soft.bodies[model.body_jntnum[soft.bodies] > 0]
            bodies, points = np.append(chain, chain[-1]), np.zeros((len(chain) + 1, 3))
            points[-1] = 2 * model.geom_pos[model.body_geomadr[chain[-1]]]
            ends = [holder(model.body_parentid[chain[0]]) or holder(chain[0]), holder(chain[-1])]
        elif model.flex_dim[soft.flex] == 1:
            bodies = vertex_bodies(model, soft.flex)
            points = model.flex_vert[model.flex_vertadr[soft.flex] :][: len(bodies)]
            ends = [holder(body) for body in bodies[[0, -1]]]
            if model.flex_elemnum[soft.flex] != len(bodies) - 1:  # a ring
                continue
        else:
            continue
        if ends[0] is None:
            ends, bodies, points = ends[::-1], bodies[::-1], points[::-1]
        if ends[0] and ends[1] is None:
            cable = Cable(name, material, ends[0], bodies, points, np.zeros(len(bodies)))
            pieces = np.diff(cable.nodes(data), axis=0)
            cable.distances[1:] = np.linalg.norm(pieces, axis=1).cumsum()
            found[name] = cable
    return found


class Carrier:
    """Copies of a rig whose joints move exactly as they are told, so that only the cable is free.

    `rows` has each copy's values of the cable's parameters `names`.
    """

    def __init__(self, rig: Rig, cable: Cable, names: Sequence[str], rows: np.ndarray) -> None:
        self.rig, self.cable, model = rig, cable, copy.copy(rig.model)
        off = mujoco.mjtDisableBit
        model.opt.disableflags |= off.mjDSBL_ACTUATION | off.mjDSBL_SENSOR
        model.dof_frictionloss[rig.dofs], model.jnt_limited[rig.joint_ids] = 0, False
        self.batch = batch = Batch(model, len(rows), THREADS)
        values, everyone = Values(rig.catalog, names, len(rows)), np.arange(len(rows))
        values.write(rows, everyone)
        cable.material.configure(batch, values, everyone, list(rig.materials).index(cable.name))
        batch.set_const()
        self._inertia = HEAVY * rig.inertias[rig.dofs]
        batch.expand("dof_armature")[:, rig.dofs] = self._inertia
        batch.qpos, self._free = rig.home, np.flatnonzero(rig.soft[model.dof_bodyid])
        self._tied = bool(rig.soft[equality_bodies(model)].any())
        cable.nodes(batch)  # Only what is bound is kept up to date.

    def step(self, before: np.ndarray, now: np.ndarray, after: np.ndarray) -> None:
        """Given the joints' positions at three times, a time step apart. `nodes` are of `now`."""
        rig, batch, h = self.rig, self.batch, self.rig.timestep
        batch.qpos[:, rig.qpos], batch.qvel[:, rig.dofs] = now, (now - before) / h
        batch.qfrc_applied[:, rig.dofs] = self._inertia * (after - 2 * now + before) / h**2
        with contextlib.suppress(SimulationError):
            batch.step()

    def settle(self, positions: np.ndarray, quickly: bool = False) -> None:
        """Move to these positions of the joints, and let the cable come to rest, or nearly."""
        if not self._tied:  # It then comes along at once.
            self.batch.qpos[:, self.rig.qpos] = positions
        start, h = self.batch.qpos[:, self.rig.qpos], self.rig.timestep
        lead = LEAD * bool(np.abs(positions - start).max() > 1e-3)
        time = np.arange(-h, lead + REST / (1 + quickly), h)
        share = (1 - np.cos(np.pi * np.clip(time / max(lead, h), 0, 1))) / 2
        for k in range(1, len(time) - 1):
            self.step(*(start + each * (positions - start) for each in share[k - 1 : k + 2]))
            self.batch.qvel[:, self._free] *= np.exp(-CALMING * h)

    @property
    def nodes(self) -> np.ndarray:
        """(copies, nodes, 3). NaN where the simulation has blown up."""
        lost = self.batch.warning.reshape(self.batch.nsim, -1).any(axis=1)
        return np.where(lost[:, None, None], np.nan, self.cable.nodes(self.batch))
