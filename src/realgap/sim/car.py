"""Find a car in a model: its wheels, which actuators steer them, and which drive them."""

from dataclasses import dataclass
from functools import lru_cache

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.arrays import Array, library
from realgap.sim import contacts
from realgap.sim.loops import Linkage
from realgap.sim.rig import Rig

ENDLESS = 100.0  # rad of range
UP = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Car:
    """Places are in the car's frame: from the base's origin, forward, to the left and up.

    An actuator's length is in its own units, as MuJoCo's is. Its force is
    `gain` × command - `stiffness` × length - `damping` × the length's rate.
    """

    axes: np.ndarray  # (3, 3): forward, left and up, as rows in the base's frame
    wheels: np.ndarray  # the degree of freedom on which each spins
    tyres: np.ndarray  # the geoms that they roll on
    places: np.ndarray  # (wheels, 3) m: where each meets the ground
    radii: np.ndarray  # (wheels,) m, negative where a positive spin rolls backward
    steer: np.ndarray  # (nq, wheels): each wheel's angle to the left, per unit of `qpos` from home
    motions: np.ndarray  # (actuators, nv): how the joints move per unit of its length
    turns: np.ndarray  # (actuators, wheels): rad to the left, likewise
    rolls: np.ndarray  # (actuators, wheels): m of tread forward, likewise
    gain: np.ndarray  # (actuators,)
    stiffness: np.ndarray
    damping: np.ndarray

    @property
    def front(self) -> np.ndarray:
        """Which wheels are ahead of the middle."""
        return self.places[:, 0] > self.middle[0]

    @property
    def middle(self) -> np.ndarray:
        """Between the axles, on the ground."""
        return (self.places.min(axis=0) + self.places.max(axis=0)) / 2

    @property
    def wheelbase(self) -> float:
        return float(np.ptp(self.places[:, 0]))

    @property
    def steering(self) -> np.ndarray:
        """Which actuators steer."""
        return np.asarray(self.turns.any(axis=1))

    @property
    def motors(self) -> np.ndarray:
        """Which actuators drive."""
        return self.rolls.any(axis=1) & ~self.steering

    @property
    def per_turn(self) -> np.ndarray:
        """(actuators,): a steering servo's command per rad to the left. Rear wheels go right."""
        turn = _mean(self.turns * np.where(self.front, 1, -1))
        return np.divide(self.stiffness, self.gain * turn, np.zeros(len(turn)), where=self.steering)

    @property
    def per_metre(self) -> np.ndarray:
        """(actuators,): how far a motor's length changes while the car rolls 1 m."""
        roll = _mean(self.rolls)
        return np.divide(1, roll, np.zeros(len(roll)), where=self.motors)

    @property
    def sides(self) -> np.ndarray:
        """(actuators,): how far left of the middle the wheels that it moves are, on average."""
        moved = np.where(self.steering[:, None], self.turns, self.rolls) != 0
        return moved @ (self.places - self.middle)[:, 1] / np.maximum(moved.sum(axis=1), 1)

    def heading(self, quat: Array) -> Array:
        """In rad, from the base's quaternion."""
        forward = rotation.rotate(quat, self.axes[0])
        return library(quat).arctan2(forward[..., 1], forward[..., 0])

    def level(self, heading: Array) -> Array:
        """The base's quaternion, with all wheels on the ground."""
        quat = np.empty(4)
        mujoco.mju_mat2Quat(quat, self.axes.ravel())
        return rotation.multiply(rotation.from_vector(heading[..., None] * UP), quat)


@lru_cache(8)
def find_car(rig: Rig) -> Car | None:
    """None if it does not stand on wheels on two axles. It may still lack steering or a motor."""
    model, linkage = rig.model, Linkage(rig.model)
    data = linkage.data
    data.qpos = rig.home
    mujoco.mj_kinematics(model, data)
    if not rig.robot.floating or len(found := _wheels(model, data)) < 3:
        return None
    joints, tyres = np.array(list(found)), list(found.values())
    dofs = model.jnt_dofadr[joints]
    places = np.array([data.geom_xpos[own].mean(axis=0) for own in tyres])
    places[:, 2] = [min(contacts.lowest(model, data, geom) for geom in own) for own in tyres]
    swivels = np.stack([_swivels(model, data, dof) for dof in dofs], axis=1)  # (nv, wheels)

    motions = _motions(rig, linkage)
    turns = motions @ swivels
    turns *= np.abs(turns) > 0.1 * np.abs(motions).max(axis=1, keepdims=True)
    forward = np.cross(data.xaxis[joints[np.argmin(np.abs(swivels).sum(axis=0))]], UP)
    forward /= np.linalg.norm(forward)
    along = (places - places.mean(axis=0)) @ forward
    # It goes along its own x axis if that is possible, and otherwise steered wheels first.
    facing = forward @ data.xmat[1].reshape(3, 3)[:, 0]
    lead = along @ turns.any(axis=0)
    forward *= np.sign(lead if abs(lead) > 0.1 * np.ptp(along) else facing) or 1
    world = np.array([forward, np.cross(UP, forward), UP])
    radii = (data.xanchor[joints, 2] - places[:, 2]) * np.sign(data.xaxis[joints] @ world[1])
    if np.ptp(along) < np.abs(radii).max():
        return None
    rolls = motions[:, dofs] * radii
    rolls *= np.abs(motions[:, dofs]) > 0.01 * np.abs(motions).max(axis=1, keepdims=True)
    steer = np.zeros((model.nq, len(dofs)))
    np.add.at(steer, model.jnt_qposadr[model.dof_jntid], swivels)
    bias = -model.actuator_biasprm[:, 1:3] * (
        model.actuator_biastype[:, None] == int(mujoco.mjtBias.mjBIAS_AFFINE)
    )
    return Car(
        (world @ data.xmat[1].reshape(3, 3)).round(9),
        dofs,
        np.concatenate(tyres),
        (places - data.xpos[1]) @ world.T,
        radii,
        steer,
        motions,
        turns,
        rolls,
        model.actuator_gainprm[:, 0].copy(),
        *bias.T,
    )


def _wheels(model: mujoco.MjModel, data: mujoco.MjData) -> dict[int, np.ndarray]:
    """The solid geoms of each level, endless hinge that turns something round on the ground."""
    solid = np.flatnonzero(contacts.solid(model) & (model.body_rootid[model.geom_bodyid] == 1))
    bottoms, found = np.array([contacts.lowest(model, data, geom) for geom in solid]), {}
    for joint in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE).tolist():
        axis, hub = data.xaxis[joint], data.xanchor[joint]
        own = model.body_weldid[model.geom_bodyid[solid]] == model.jnt_bodyid[joint]
        bounded = model.jnt_limited[joint] and np.ptp(model.jnt_range[joint]) < ENDLESS
        if bounded or abs(axis[2]) > 0.3 or not own.any() or "/gap" in model.joint(joint).name:
            continue
        radius, ahead = hub[2] - bottoms[own].min(), np.cross(axis, UP)
        reach = max(contacts.extent(model, data, geom, ahead) for geom in solid[own]) - hub @ ahead
        if abs(reach - radius) < 0.2 * radius and bottoms[own].min() < bottoms.min() + radius / 2:
            found[joint] = solid[own]
    return found


def _swivels(model: mujoco.MjModel, data: mujoco.MjData, dof: int) -> np.ndarray:
    """(nv,): 1 or -1 for each upright hinge between the base and this degree of freedom."""
    signs = np.zeros(model.nv)
    while (dof := model.dof_parentid[dof]) >= 6:
        joint = model.dof_jntid[dof]
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE and abs(data.xaxis[joint, 2]) > 0.8:
            signs[dof] = np.sign(data.xaxis[joint, 2])
    return signs


def _motions(rig: Rig, linkage: Linkage) -> np.ndarray:
    """The least motion of the joints that lengthens each actuator by 1, and breaks no equality."""
    _, ties, _, moments = linkage.linearised()
    model, driven = rig.model, [not actuator.passive for actuator in rig.robot.actuators]
    moments = moments * np.array(driven, float).reshape(-1, 1)
    sprung = (model.jnt_stiffness[model.dof_jntid] > 0) & (
        model.jnt_type[model.dof_jntid] == mujoco.mjtJoint.mjJNT_SLIDE
    )
    held = np.eye(model.nv)[(np.arange(model.nv) < 6) | (sprung & ~moments.any(axis=0))]
    ties = np.vstack([ties, held])
    motions = moments - moments @ np.linalg.pinv(ties, 1e-4) @ ties
    lengths = np.sum(motions * moments, axis=1, keepdims=True)
    free = lengths > 1e-6 * np.sum(moments**2, axis=1, keepdims=True)
    return np.divide(motions, lengths, np.zeros_like(motions), where=free)


def _mean(rows: np.ndarray) -> np.ndarray:
    """Of each row's elements that are not zero."""
    return rows.sum(axis=1) / np.maximum((rows != 0).sum(axis=1), 1)
