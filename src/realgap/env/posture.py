"""A standing pose and servo gains for a robot on legs, where its model states none that suit."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.robot import Actuator, Robot
from realgap.env import anatomy
from realgap.importers.drives import find_burdens
from realgap.importers.modes import find_wheels
from realgap.sim import contacts
from realgap.sim.mechanism import has_loops

__all__ = ["arms", "biped_flaw", "biped_gains", "on_wheels", "sprawls", "standing_pose", "strained"]

# A knee's angle from straight, in rad. Under the first it is bent to the second.
BIPED_BEND, BEND = (0.6, 0.8), (0.5, 1.5)
CROUCHED = 1.1  # A biped that must be posed rises from any deeper bend, such as mid-range.
SLOPE = 0.5  # the most that a sole may slope as it is drawn
FLAT = 0.005  # of the base's height: what lies this near to a sole's plane is part of the sole
ARM = 0.2  # of the robot's mass: a joint that carries less, and no foot, is an arm's or a head's
# With the whole mass m at the height l of its centre, kp = m l² ω². These are ω², over g / l.
HIP, KNEE, ANKLE = 0.45, 0.7, 0.2
UPPER = 25.0  # the same for any other joint, with the inertia that it turns in place of m l²
LAG = 0.1  # kd / kp of a leg, over √(l / g)
LOOP = 0.002  # s: gains stay stable in a drive's loop of this period, even with the foot in the air


@dataclass(frozen=True)
class Sole:
    """What a foot stands on. The `centre` and the upward `normal` are in its link's frame."""

    centre: np.ndarray
    normal: np.ndarray
    reach: np.ndarray  # m from the centre along x and y; zeros for a point foot


def find_sole(model: mujoco.MjModel, data: mujoco.MjData, link: int) -> Sole:
    """The face on which a load over the middle of the foot would settle it."""
    from scipy.optimize import linprog

    points = np.vstack([_corners(model, data, g) for g in anatomy.solid_geoms(model, link)])
    size = data.xpos[1, 2] - points[:, 2].min()
    points = points[points[:, 2] < points[:, 2].min() + 0.1 * size]
    middle = (points.min(axis=0) + points.max(axis=0))[:2] / 2
    # The plane that is highest there and under all points. A slope costs a little, so that a foot
    # which stands on a point or an edge stays as it is drawn.
    rows = np.column_stack([np.ones(len(points)), points[:, :2] - middle, middle - points[:, :2]])
    bounds = [(None, None), *[(0, SLOPE)] * 4]
    plane = linprog([-1, *[0.003 * size] * 4], rows, points[:, 2], bounds=bounds).x
    face = points[points[:, 2] - rows @ plane < FLAT * size]
    low, high = face.min(axis=0), face.max(axis=0)
    normal, frame = np.append(plane[3:] - plane[1:3], 1), data.xmat[link].reshape(3, 3)
    centre = ((low + high) / 2 - data.xpos[link]) @ frame
    return Sole(centre, normal @ frame / np.linalg.norm(normal), (high - low)[:2] / 2)


def standing_pose(robot: Robot) -> dict[str, float]:
    """The joints that must leave `home` for the robot to stand ready to step, and where to.

    Straight knees are bent. A biped's soles are also levelled, and put under its centre of mass.
    """
    model, data = anatomy.compiled(robot)
    links = [model.body(name).id for name in anatomy.feet(robot)]
    if len(links) < 2:  # Legs may be drawn sticking straight out.
        links = [b for b in anatomy.limb_ends(model) if len(anatomy.solid_geoms(model, b))]
        links *= len(links) >= 4
    if len(links) < 2 or has_loops(model):
        return {}
    limbs = [_Leg(model, data, robot, link, links) for link in links]
    if any(len(limb.joints) < 2 or limb.slides for limb in limbs):
        return {}
    if all(limb.is_ready() for limb in limbs):
        return {}
    if len(limbs) == 2 and limbs[0].bend > CROUCHED:  # Its soles are more nearly level as drawn.
        for limb in limbs:
            data.qpos[limb.columns] = np.clip(model.qpos0[limb.columns], *limb.bounds)
        mujoco.mj_fwdKinematics(model, data)
        limbs = [_Leg(model, data, robot, link, links) for link in links]
    for limb in limbs:
        limb.stand()
    for limb in limbs * 3 * (len(limbs) == 2):  # Moving a leg moves the centre of mass.
        limb.goal[0] = data.subtree_com[1, 0]
        limb.solve(data.qpos[limb.columns])
    pose = {j.name: round(float(data.joint(j.name).qpos[0]), 3) + 0.0 for j in robot.joints}
    moved = [j for j in robot.joints if abs(pose[j.name] - j.home) > 0.01]
    return {j.name: float(np.clip(pose[j.name], *j.range)) for j in moved}


def sprawls(robot: Robot, feet: Sequence[str]) -> bool:
    """Whether it stands as an insect does: on over four feet, or on four that are far out."""
    model, data = anatomy.compiled(robot)
    soles = [anatomy.sole(model, data, model.body(name).id) for name in feet]
    sides = [abs(data.geom_xpos[geom, 1] - data.xpos[1, 1]) for geom in soles if geom is not None]
    return len(sides) > 4 or bool(len(sides) == 4 and min(sides) > 0.8 * data.xpos[1, 2])


def arms(robot: Robot, feet: Sequence[str]) -> list[str]:
    """The joints that move no foot and little mass: those of arms, hands and a head."""
    model, _ = anatomy.compiled(robot)
    links = [model.body(name).id for name in feet]
    legs = {joint for link in links for joint in anatomy.joints_above(model, link)}
    hips = {model.jnt_bodyid[joint] for joint in _own_joints(model, links)}

    def is_arm(joint: int) -> bool:
        above = model.jnt_bodyid[anatomy.joints_above(model, model.jnt_bodyid[joint])]
        light = model.body_subtreemass[model.jnt_bodyid[joint]] < ARM * model.body_subtreemass[1]
        return bool(joint not in legs and light and hips.isdisjoint(above))

    return [joint.name for joint in robot.joints if is_arm(model.joint(joint.name).id)]


def on_wheels(robot: Robot, feet: Sequence[str]) -> bool:
    """Whether these links are all wheels."""
    model, _ = anatomy.compiled(robot)
    wheels = {model.joint(name).bodyid[0] for name in find_wheels(robot)}
    return wheels.issuperset(model.body(name).id for name in feet)


def biped_flaw(robot: Robot, feet: Sequence[str]) -> str:
    """Why the robot cannot walk on these two links, if there is a plain reason."""
    model, data = anatomy.compiled(robot)
    links, both = [model.body(name).id for name in feet], " and ".join(feet)
    chains = [anatomy.joints_above(model, link) for link in links]
    apart = np.abs(np.subtract(*(data.xanchor[[0, *chain]].mean(axis=0) for chain in chains)))
    if apart[1] <= apart[[0, 2]].max():
        return (
            f"{both} are not side by side along y. A biped must face along x, with z up, and "
            "stand on both feet at `home`. Turn it in the model, or set `home` under [robot]."
        )
    driven = {model.joint(a.name).id for a in robot.actuators[: len(robot.joints)] if not a.passive}
    others = len(robot.driven) > len(driven) or has_loops(model)  # They may drive a leg too.
    for name, chain in zip(feet, chains, strict=True):
        if (count := len(driven.intersection(chain))) < 3 and not others:
            return (
                f"A biped needs three driven joints a leg, to lift a foot and place it in two "
                f"directions, and {name} has {count}. See `passive` under [robot]."
            )
    for motor, torque in _carrying(robot, feet).items():
        if abs(torque) / 2 > motor.max_effort:
            return (
                f"The robot is too weak to stand: {motor.name} needs {abs(torque) / 2:.3g} at "
                f"`home`, and its limit is {motor.max_effort:.3g}. Check the masses, or set "
                "`max_effort` or a straighter `home` under [robot]."
            )
    return ""


def strained(robot: Robot, feet: Sequence[str]) -> list[str]:
    """The knees that cannot hold a biped on one leg, within their effort and range of targets."""
    homes = {joint.name: joint.home for joint in robot.joints}

    def holds(motor: Actuator, torque: float) -> bool:
        target = homes[motor.name] + torque / motor.kp
        return abs(torque) < motor.max_effort and motor.limits[0] < target < motor.limits[1]

    return [a.name for a, torque in _carrying(robot, feet).items() if a.kp and not holds(a, torque)]


def biped_gains(robot: Robot, feet: Sequence[str]) -> dict[str, dict[str, float]]:
    """`kp` and `kd` by joint, from the inertia that each works against and a natural frequency."""
    model, data = anatomy.compiled(robot)
    links, height = [model.body(name).id for name in feet], data.subtree_com[1, 2]
    pendulum, mass = 9.81 / height, model.body_subtreemass[1]  # ω², and kg
    turned = data.M[model.M_rowadr + model.M_rownnz - 1][model.jnt_dofadr]
    kp = pendulum * np.maximum(UPPER * turned, 0.02 * mass * height**2)
    kd = np.sqrt(kp * turned)  # half of critical damping
    for limb in (_Leg(model, data, robot, link, links) for link in links):
        for k, joint in enumerate(limb.joints):
            share = HIP if k < limb.knee else KNEE if k == limb.knee else ANKLE
            lever = height if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE else 6
            kp[joint] = share * pendulum * mass * lever**2
            kd[joint] = LAG * kp[joint] / pendulum**0.5
    lightest = np.array([burden.inertia for burden in find_burdens(model, data.qpos)])
    gains = {"kp": np.minimum(kp, lightest / LOOP**2), "kd": np.minimum(kd, lightest / LOOP)}
    servos = [a.name for a in robot.driven if a.mode == "position"]
    return {
        key: {name: float(f"{values[model.joint(name).id]:.2g}") for name in servos}
        for key, values in gains.items()
    }


def _carrying(robot: Robot, feet: Sequence[str]) -> dict[Actuator, float]:
    """The torque of each knee's motor while its leg alone carries the robot."""
    model, data = anatomy.compiled(robot)
    links, motors = [model.body(name).id for name in feet], {a.name: a for a in robot.driven}
    torques, jacobian = {}, np.zeros((3, model.nv))
    for limb in (_Leg(model, data, robot, link, links) for link in links if not has_loops(model)):
        if len(limb.joints) > 1 and (knee := model.joint(limb.joints[limb.knee])).name in motors:
            mujoco.mj_jac(model, data, jacobian, None, limb.goal, limb.link)
            lever = jacobian[2, knee.dofadr[0]]
            torques[motors[knee.name]] = float(-9.81 * model.body_subtreemass[1] * lever)
    return torques


def _own_joints(model: mujoco.MjModel, links: Sequence[int]) -> set[int]:
    """Those that move some of these links and not all, which leaves out a waist."""
    chains = [set(anatomy.joints_above(model, link)) for link in links]
    return set().union(*chains) - set.intersection(*chains)


class _Leg:
    """The joints from a hip to a foot. `bend` is how far the knee is from straight, in rad."""

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, robot: Robot, link: int, links: list[int]
    ) -> None:
        self.model, self.data, self.link, self.biped = model, data, link, len(links) == 2
        stated = {model.joint(joint.name).id: joint for joint in robot.joints}
        own = _own_joints(model, links) & stated.keys()
        self.joints = joints = [j for j in anatomy.joints_above(model, link) if j in own]
        self.columns, self.knee = model.jnt_qposadr[joints], 0
        self.slides = any(stated[joint].unit == "m" for joint in joints)
        if len(joints) < 2:
            return
        self.start, anchors, axes = (
            data.qpos[self.columns],
            data.xanchor[joints],
            data.xaxis[joints],
        )
        soft = np.array([stated[joint].soft_range for joint in joints]).T
        low, high = np.clip(soft, *np.array([stated[joint].range for joint in joints]).T)
        self.bounds = low, np.maximum(high, low + 1e-6)
        self.sole = find_sole(model, data, link)
        if not self.biped:  # Its tip may be anywhere but lowest.
            ends = np.vstack([_corners(model, data, g) for g in anatomy.solid_geoms(model, link)])
            far = np.linalg.norm(ends - anchors[-1], axis=1)
            tip = ends[far > 0.97 * far.max()].mean(axis=0) - data.xpos[link]
            self.sole = Sole(tip @ data.xmat[link].reshape(3, 3), self.sole.normal, np.zeros(2))
        self.goal, self.attitude = self._foot(), data.xquat[link].copy()
        # A knee's axis is far from both the hip and the foot.
        levers = [np.linalg.norm(np.cross(end - anchors, axes), axis=1) for end in anchors[:1]]
        levers.append(np.linalg.norm(np.cross(self.goal - anchors, axes), axis=1))
        self.knee = knee = max(int(np.minimum(*levers).argmax()), 1)
        self.hip = anchors[np.abs(axes[:knee] @ axes[knee]).round(2).argmax()]
        ankle = anchors[knee + 1] if knee + 1 < len(joints) else self.goal
        bones = np.cross([anchors[knee] - self.hip, ankle - anchors[knee]], axes[knee])
        self.bones = np.linalg.norm(bones, axis=1) + 1e-9
        self.bend = float(np.arccos(np.clip(bones[0] @ bones[1] / self.bones.prod(), -1, 1)))

    def is_ready(self) -> bool:
        if not self.biped:
            return self.bend > BEND[0]
        level = rotation.rotate(self.attitude, self.sole.normal)[2] > np.cos(0.03)
        under = abs(self.goal[0] - self.data.subtree_com[1, 0]) < 0.2 * self.sole.reach[0] + 0.002
        return bool(self.bend > BIPED_BEND[0] and level and under)

    def stand(self) -> None:
        """Bends the knee forward on a biped, upward on a sprawling leg, and otherwise backward."""
        least, wanted = BIPED_BEND if self.biped else BEND
        lengths = [abs(self.bones @ [1, np.exp(1j * bend)]) for bend in (self.bend, wanted)]
        out, way = self.goal - self.hip, np.array([1 if self.biped else -1, 0, 0])
        if not self.biped and np.hypot(*out[:2]) > -out[2]:
            outward, way = out[:2] / np.hypot(*out[:2]), np.array([0, 0, 1])
            self.goal = self.hip + lengths[1] * np.append(0.75 * outward, -0.66)
        elif self.bend < least:
            self.goal[2] += lengths[0] - lengths[1]
        if self.biped:
            turn = np.cross(rotation.rotate(self.attitude, self.sole.normal), [0, 0, 1])
            self.attitude = rotation.multiply(rotation.from_vector(turn), self.attitude)
        tried = []
        for signs in product((1, -1), repeat=2) if self.bend < least else [(0, 0)]:
            first = self.start.copy()
            first[self.knee - 1 : self.knee + 1] += np.multiply(signs, (0.1, wanted))
            miss = self.solve(first)
            bent = (self.data.xanchor[self.joints[self.knee]] - self.hip) @ way / self.bones.sum()
            tried.append((miss - 0.03 * bent, self.data.qpos[self.columns]))
        self.solve(min(tried, key=lambda each: each[0])[1])

    def solve(self, first: np.ndarray) -> float:
        """Puts the foot at `goal`, level if it has an ankle, and returns how far it misses."""
        from scipy.optimize import least_squares

        def misses(position: np.ndarray) -> np.ndarray:
            self.data.qpos[self.columns] = position
            mujoco.mj_fwdKinematics(self.model, self.data)
            turn = rotation.between(self.attitude, self.data.xquat[self.link])
            away = (self._foot() - self.goal) / self.bones.sum()
            return np.concatenate([away, levelled * turn, 0.005 * (position - self.start)])

        levelled = 0.3 * (self.biped and self.knee + 1 < len(self.joints))
        found = least_squares(misses, np.clip(first, *self.bounds), bounds=self.bounds, max_nfev=30)
        return float(np.linalg.norm(misses(found.x)))

    def _foot(self) -> np.ndarray:
        return (
            self.data.xpos[self.link] + self.data.xmat[self.link].reshape(3, 3) @ self.sole.centre
        )


def _corners(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """Points of a geom's outline, in the world. A round end has only its lowest."""
    kinds, (x, y, z) = mujoco.mjtGeom, model.geom_size[geom]
    match kinds(model.geom_type[geom]):
        case kinds.mjGEOM_BOX:
            points, radius = np.array(list(product((-x, x), (-y, y), (-z, z)))), 0.0
        case kinds.mjGEOM_CAPSULE:
            points, radius = np.array([[0, 0, -y], [0, 0, y]]), x
        case kinds.mjGEOM_CYLINDER:
            rim = product(np.arange(16) * np.pi / 8, (-y, y))
            points, radius = np.array([[x * np.cos(a), x * np.sin(a), end] for a, end in rim]), 0.0
        case kinds.mjGEOM_MESH | kinds.mjGEOM_SDF:
            mesh = model.mesh(model.geom_dataid[geom])
            points, radius = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]], 0.0
        case _:
            points = np.zeros((1, 3))
            radius = data.geom_xpos[geom, 2] - contacts.lowest(model, data, geom)
    return data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T - [0, 0, radius]
