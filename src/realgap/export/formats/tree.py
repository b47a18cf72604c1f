"""A robot as other formats see one: links with a joint each, in the pose where all joints are zero.

A joint's position means the same as in MuJoCo and in the logs, whatever the joint's `ref`.
"""

import math
from dataclasses import dataclass, field

import mujoco
import numpy as np

from realgap.core import inertia
from realgap.core.parameters import Parameters
from realgap.core.robot import UNLIMITED, Robot
from realgap.export.formats.shapes import Geom, Shape, Shapes
from realgap.importers.mjcf import unique
from realgap.importers.surroundings import robot_bodies
from realgap.sim.contacts import Off, Surroundings, colliding, disabled
from realgap.sim.soft import is_soft

Eq, Type, FLEX = mujoco.mjtEq, mujoco.mjtJoint, mujoco.mjtObj.mjOBJ_FLEX
STAND_IN = 1e-4  # of a link's mass and least inertia, for one that only joins two joints
LEAST_MASS = 1e-5  # kg: Gazebo drops a link of a URDF that is much lighter
Lacks = dict[str, list[str]]  # what is not held, and the parts that have it


@dataclass(frozen=True)
class Drive:
    """Its force is `gain * command + offset - kp * position - kd * velocity`, in SI units."""

    mode: str
    gain: float
    offset: float
    kp: float
    kd: float
    max_effort: float
    delay: float
    lag: float


@dataclass(eq=False)
class Joint:
    name: str
    kind: str  # hinge, slide or ball
    anchor: np.ndarray  # in its link, as the axis is
    axis: np.ndarray
    range: tuple[float, float] = UNLIMITED
    max_speed: float = math.inf
    home: float = 0.0
    damping: float = 0.0
    friction: float = 0.0
    armature: float = 0.0
    stiffness: float = 0.0
    spring_rest: float = 0.0
    drive: Drive | None = None
    mimic: "tuple[Joint, float, float] | None" = None  # the leader, a multiplier and an offset


@dataclass(eq=False)
class Link:
    """A moving body with all that is welded to it, or the base."""

    name: str
    pose: np.ndarray  # (4, 4), in the world, or in the base if that floats
    parent: "Link | None" = None
    joint: Joint | None = None
    inertia: np.ndarray = field(default_factory=lambda: np.zeros(10))  # as in core.inertia
    shapes: list[Shape] = field(default_factory=list)
    frames: dict[str, np.ndarray] = field(default_factory=dict)  # of welded bodies and sites


@dataclass(frozen=True, eq=False)
class Loop:
    """Two frames that meet, each in its link. If `rigid`, they also turn together."""

    name: str
    rigid: bool
    ends: list[tuple[Link, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Tree:
    links: list[Link]  # The base is first, and a parent comes before its children.
    floating: bool
    origin: np.ndarray  # (4, 4), where a floating base starts
    loops: list[Loop]
    imu: tuple[Link, np.ndarray] | None
    lacks: Lacks  # in every format

    @property
    def joints(self) -> list[Joint]:
        return [link.joint for link in self.links if link.joint]


def pose_of(position: np.ndarray, turn: np.ndarray | None = None) -> np.ndarray:
    """(4, 4) from a position, and a rotation matrix or a quaternion."""
    pose = np.eye(4)
    if turn is not None and len(turn) == 4:
        quat, turn = turn / np.linalg.norm(turn), np.zeros(9)
        mujoco.mju_quat2Mat(turn, quat)
    pose[:3, :3], pose[:3, 3] = np.eye(3) if turn is None else turn.reshape(3, 3), position
    return pose


def within(link: Link, pose: np.ndarray) -> np.ndarray:
    return np.linalg.inv(link.pose) @ pose


def stand_in(link: Link) -> np.ndarray:
    """An inertia too small to matter beside the link's, since Gazebo and PhysX need one."""
    mass, _, tensor = inertia.unpack(link.inertia)
    spread = np.eye(3) * STAND_IN * np.linalg.eigvalsh(tensor)[0]
    return inertia.pack(np.maximum(STAND_IN * mass, LEAST_MASS), np.zeros(3), spread)


def tree_of(model: mujoco.MjModel, robot: Robot, best: Parameters) -> Tree:
    """`model` is the fitted robot. `best` has its delays, without the half step that MJCF adds."""
    reader = _Reader(model, robot, dict(zip(best.names, best.mean.tolist(), strict=True)))
    origin = pose_of(*np.split(model.qpos0[:7], [3])) if robot.floating else np.eye(4)
    return Tree(reader.links, robot.floating, origin, reader.loops, reader.imu, reader.lacks)


class _Reader:
    def __init__(self, model: mujoco.MjModel, robot: Robot, fitted: dict[str, float]) -> None:
        self.model, self.robot, self.fitted = model, robot, fitted
        self.data = data = mujoco.MjData(model)
        data.qpos[model.jnt_qposadr[np.diff([*model.jnt_qposadr, model.nq]) == 1]] = 0
        if robot.floating:
            data.qpos[:7] = 0, 0, 0, 1, 0, 0, 0
        mujoco.mj_kinematics(model, data)
        self.around = Surroundings.of(mujoco.MjSpec.from_string(robot.mjcf))
        self.lacks: Lacks = {}
        self.links: list[Link] = []
        self.loops: list[Loop] = []
        self.joints: dict[int, Joint] = {}
        self.carriers: dict[int, Link] = {}  # of each body that is the robot's
        self.imu: tuple[Link, np.ndarray] | None = None
        self.names = {model.body(b).name for b in range(model.nbody)}
        self._add_links()
        self._add_shapes()
        for site in map(model.site, range(model.nsite)):
            if site.name and (link := self.carriers.get(site.bodyid[0])):
                pose = within(link, pose_of(data.site_xpos[site.id], data.site_xmat[site.id]))
                link.frames[unique(site.name, self.names)] = pose
                self.imu = (link, pose) if site.name == "imu" else self.imu
        self._add_drives()
        for e in np.flatnonzero(model.eq_active0 * (not disabled(model, Off.mjDSBL_EQUALITY))):
            self._add_equality(int(e))
        self._note_the_rest()

    def _lack(self, what: str, *names: str) -> None:
        self.lacks.setdefault(what, []).extend(names)

    def _pose(self, body: int) -> np.ndarray:
        return pose_of(self.data.xpos[body], self.data.xmat[body])

    def _add_links(self) -> None:
        model, data, roots = self.model, self.data, self.model.body_rootid
        free = model.jnt_bodyid[model.jnt_type == Type.mjJNT_FREE]
        soft, things = is_soft(model), [model.geom(name).bodyid[0] for name in self.around.loose]
        things = [body for body in things if not soft[body]]
        own = robot_bodies(model) & ~np.isin(roots, roots[[*free, *things]])
        own = (roots == free[0]) & ~soft if self.robot.floating else own
        tops = np.unique(roots[own]).tolist()
        if self.robot.floating or (len(tops) == 1 and not model.body_jntnum[tops[0]]):
            base = Link(model.body(tops[0]).name, self._pose(tops[0]))
        else:
            base = Link(unique("base", self.names), np.eye(4))
        self.links.append(base)
        self.carriers |= {} if self.robot.floating else {0: base}
        for body in map(model.body, np.flatnonzero(own).tolist()):
            link, pose = self.carriers.get(body.parentid[0], base), self._pose(body.id)
            joints = (
                [] if body.id in free else range(body.jntadr[0], body.jntadr[0] + body.jntnum[0])
            )
            for j in joints:
                if j == joints[-1]:
                    link = Link(body.name, pose, link)
                else:
                    name = unique(f"{body.name}_{model.joint(j).name}", self.names)
                    link = Link(name, pose_of(data.xanchor[j], data.xmat[body.id]), link)
                link.joint = self.joints[j] = self._joint(j, link)
                self.links.append(link)
            if link.name != body.name:
                link.frames[body.name] = within(link, pose)
            principal = within(link, pose_of(data.xipos[body.id], data.ximat[body.id]))
            tensor = principal[:3, :3] * body.inertia @ principal[:3, :3].T
            link.inertia += inertia.pack(body.mass[0], principal[:3, 3], tensor)
            self.carriers[body.id] = link
        for link in reversed(self.links):
            if link.inertia[4:].any():
                link.inertia = inertia.made_valid(link.inertia)
            elif link.parent:
                link.inertia = stand_in(next(child for child in self.links if child.parent is link))
                self._lack("Links of next to no mass are added between joints", link.name)
            else:  # It never moves, so any will do.
                link.inertia = inertia.pack(np.ones(()), np.zeros(3), 0.01 * np.eye(3))
        others = [model.body(b).name for b in np.unique(roots[~own & ~soft]).tolist() if b]
        self._lack("Bodies that are not the robot's are left out", *others)

    def _joint(self, j: int, link: Link) -> Joint:
        model, view, dof = self.model, self.model.joint(j), self.model.jnt_dofadr[j]
        kind = Type(view.type[0]).name.removeprefix("mjJNT_").lower()
        anchor = within(link, pose_of(self.data.xanchor[j]))[:3, 3].round(12) * (kind != "slide")
        joint = Joint(view.name, kind, anchor, (self.data.xaxis[j] @ link.pose[:3, :3]).round(12))
        joint.damping, joint.armature = model.dof_damping[dof], model.dof_armature[dof]
        joint.friction, joint.stiffness = model.dof_frictionloss[dof], view.stiffness[0]
        if view.limited[0]:
            joint.range = tuple(view.range)
        if kind != "ball":
            joint.home, joint.spring_rest = (
                model.key("home").qpos[view.qposadr[0]],
                view.qpos_spring[0],
            )
        joint.max_speed = next(
            (k.max_speed for k in self.robot.joints if k.name == view.name), math.inf
        )
        if model.dof_dampingpoly[dof].any() or model.jnt_stiffnesspoly[j].any():
            self._lack("Only the linear part of a spring or damper is held", view.name)
        return joint

    def _add_shapes(self) -> None:
        model, data, around = self.model, self.data, self.around
        names = [model.geom(g).name for g in range(model.ngeom)]
        own = np.isin(model.geom_bodyid, list(self.carriers)) & ~np.isin(names, around.names)
        own &= ~np.isin(model.geom_type, [int(Geom.mjGEOM_PLANE), int(Geom.mjGEOM_HFIELD)])
        floor = next((names.index(name) for name in around.floors), None)
        shapes = Shapes(model, own, floor)
        for g, name in enumerate(names):
            if link := self.carriers.get(model.geom_bodyid[g]) if own[g] else None:
                pose = within(link, pose_of(data.geom_xpos[g], data.geom_xmat[g]))
                link.shapes.append(shapes.of(g, pose))
            elif model.geom_bodyid[g] == 0 or model.geom_bodyid[g] in self.carriers:
                self._lack("Floors, fixtures, planes and height fields are left out", name)
        touching = np.flatnonzero(own & colliding(model)[:, own].any(axis=1))
        links = dict.fromkeys(self.carriers[body].name for body in model.geom_bodyid[touching])
        self._lack("Collisions between the robot's own links are off", *links)
        materials = np.unique(model.geom_matid[own & (model.geom_matid >= 0)]).tolist()
        textured = [model.material(m).name for m in materials if model.mat_texid[m].max() >= 0]
        self._lack("Textures are left out", *textured)
        if (own & shapes.solid).any():
            self._lack("Of a contact, only its sliding friction is held", "all shapes")

    def _add_drives(self) -> None:
        model = self.model
        for k, actuator in enumerate(self.robot.actuators):
            joint = self.joints.get(j := model.actuator_trnid[k, 0])
            if actuator.mode in ("rotor", "native") or not joint:
                self._lack(
                    "Rotors, and motors that are not on one joint, are left out", actuator.name
                )
                continue
            gain, motor = model.actuator_gainprm[k, 0], model.actuator(k)
            offset, spring, damper = model.actuator_biasprm[k, :3] * model.actuator_biastype[k]
            ranges = [motor.forcerange] * int(motor.forcelimited[0])
            ranges += [model.jnt_actfrcrange[j]] * int(model.jnt_actfrclimited[j])
            ranges += [gain * motor.ctrlrange] * int(
                motor.ctrllimited[0] and actuator.mode == "torque"
            )
            ends = np.array([UNLIMITED, *ranges])
            low, high = ends[:, 0].max(), ends[:, 1].min()
            if not math.isclose(-low, high):
                self._lack("A force limit is the same both ways: the larger", joint.name)
            delay, lag = (self.fitted.get(f"motor/{joint.name}/{q}", 0.0) for q in ("delay", "lag"))
            numbers = gain, offset, -spring, -damper, max(-low, high), delay, lag
            joint.drive = Drive(actuator.mode, *(float(number) + 0.0 for number in numbers))
            rescaled = actuator.mode == "torque" and gain != 1
            for what, present in {
                "delay": delay,
                "lag": lag,
                "offset": offset,
                "gain on a torque": rescaled,
            }.items():
                if present:
                    self._lack(f"A motor's {what} is stated, but you must apply it", joint.name)

    def _add_equality(self, e: int) -> None:
        model, kind = self.model, Eq(self.model.eq_type[e])
        name, numbers = model.equality(e).name or f"equality{e}", model.eq_data[e]
        ends = [int(model.eq_obj1id[e]), int(model.eq_obj2id[e])]
        if kind == Eq.mjEQ_JOINT and self.joints.keys() >= set(ends) and not numbers[2:5].any():
            follower, leader = (self.joints[j] for j in ends)
            zero, leading_zero = model.qpos0[model.jnt_qposadr[ends]]
            multiplier, offset = numbers[1], zero + numbers[0] - numbers[1] * leading_zero
            if (follower.drive or follower.mimic) and multiplier:  # A follower can have no motor.
                follower, leader = leader, follower
                multiplier, offset = 1 / multiplier, -offset / multiplier
            if not follower.mimic and not (leader.mimic and leader.mimic[0] is follower):
                follower.mimic = leader, multiplier, offset
                return
        elif kind in (Eq.mjEQ_CONNECT, Eq.mjEQ_WELD):
            if model.eq_objtype[e] == mujoco.mjtObj.mjOBJ_SITE:
                frames = [pose_of(model.site_pos[s], model.site_quat[s]) for s in ends]
                ends = model.site_bodyid[ends].tolist()
            elif kind == Eq.mjEQ_WELD:  # It stores its anchors the other way round.
                frames = [pose_of(numbers[3:6], numbers[6:10]), pose_of(numbers[:3])]
            else:
                frames = [pose_of(numbers[:3]), pose_of(numbers[3:6])]
            if self.carriers.keys() >= set(ends):
                poses = [self._pose(body) @ frame for body, frame in zip(ends, frames, strict=True)]
                links = [self.carriers[body] for body in ends]
                held = [(link, within(link, pose)) for link, pose in zip(links, poses, strict=True)]
                if links[0] is not links[1]:
                    self.loops.append(Loop(name, kind == Eq.mjEQ_WELD and numbers[10] != 0, held))
                return
        self._lack("Constraints other than loops and linear mimic joints are left out", name)

    def _note_the_rest(self) -> None:
        model, option = self.model, self.model.opt
        tendons = [model.tendon(k).name or f"tendon{k}" for k in range(model.ntendon)]
        self._lack("Tendons are left out", *tendons)
        self._lack("Soft bodies are left out", *self.robot.soft)
        shells = np.flatnonzero(model.flex_rigid)
        self._lack(
            "Rigid flexes are left out", *(mujoco.mj_id2name(model, FLEX, k) for k in shells)
        )
        lifted = [model.body(b).name for b in self.carriers if model.body_gravcomp[b]]
        self._lack("Gravity compensation is left out", *lifted)
        gravity = option.gravity * (not disabled(model, Off.mjDSBL_GRAVITY))
        if not np.allclose(gravity, [0, 0, -9.81], atol=0.01):
            self._lack("Gravity belongs to your world", "set it to {:g} {:g} {:g}".format(*gravity))
        if option.density or option.viscosity:
            self._lack("Fluid forces are left out", "all links")
