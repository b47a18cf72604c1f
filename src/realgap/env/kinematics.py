"""An arm's kinematics as operations of the control step, so that they are exported with it."""

from functools import cached_property, partial

import mujoco
import numpy as np

from realgap.core.errors import unknown
from realgap.env.signals import ControlStep, Signal, concat
from realgap.sim.rig import Rig
from realgap.sim.scene import ADDED

DAMPING = 0.01  # m/rad; it bounds the joints' speed near a singular pose
UPRIGHT = 0.06  # m that a radian of the tool's tilt is worth
BRAKING = 0.06  # the share of its range, at each end, in which a joint hands its work to others
Vector = np.ndarray


def site_id(rig: Rig, name: str) -> int:
    """Of a site that the scene added, or else one of the model's own."""
    names = [rig.model.site(k).name for k in range(rig.model.nsite)]
    for full in {ADDED + name}.intersection(names) or {name}.intersection(names):
        return names.index(full)
    raise unknown("site", name, [each.removeprefix(ADDED) for each in names if each])


def chain(rig: Rig, site: int) -> list[int]:
    """The robot's joints that move a site, from the base outward."""
    return moving(rig, rig.model.site_bodyid[site])


def moving(rig: Rig, body: int) -> list[int]:
    model, bodies = rig.model, [body]
    while bodies[-1]:
        bodies.append(model.body_parentid[bodies[-1]])
    return [k for k, joint in enumerate(rig.joint_ids) if model.jnt_bodyid[joint] in bodies]


def at_zero(rig: Rig) -> mujoco.MjData:
    """Where everything is with each joint at position zero."""
    data = mujoco.MjData(rig.model)
    data.qpos[rig.qpos] = 0
    mujoco.mj_fwdKinematics(rig.model, data)
    return data


def forward(step: ControlStep, body: int, position: Signal) -> list[tuple[np.ndarray, Signal]]:
    """The product of exponentials, T = exp(S1 q1) ... exp(Sn qn), for the joints that move a body.

    For each joint, its screw S as a 4 by 4 matrix and the product so far, which is 3 by 4: a
    rotation, then a shift. The last is how the body has moved from where it is at position zero.
    """
    rig, links = step.scene.rig, [(np.zeros((4, 4)), step.constant(np.eye(3, 4)))]
    data = at_zero(rig)
    for k in moving(rig, body):
        axis, anchor = data.xaxis[rig.joint_ids[k]], data.xanchor[rig.joint_ids[k]]
        amount, screw = position[k], np.zeros((4, 4))
        if rig.robot.joints[k].unit == "m":
            screw[:3, 3], steps = axis, [np.eye(4), screw]
        else:  # Rodrigues' formula, in the sine and the cosine
            screw[:3] = np.column_stack([np.cross(np.eye(3), axis), np.cross(anchor, axis)])
            amount, steps = amount.circle(), [np.eye(4) + screw @ screw, screw, -screw @ screw]
        amounts = concat(step.constant(1), amount)
        links.append((screw, links[-1][1].bilinear(amounts, partial(_moved, steps))))
    return links


class Tool:
    """A site of a fixed arm, from the joints' positions.

    `point` is where it is, and `across` and `pointing` are its x and z axes.
    """

    def __init__(
        self, step: ControlStep, site: str, position: Signal, braking: float = BRAKING
    ) -> None:
        self._rig = rig = step.scene.rig
        self.step, self._site, self._braking = step, site_id(rig, site), braking
        self.joints = chain(rig, self._site)
        self._links = forward(step, rig.model.site_bodyid[self._site], position)
        self._position, self._zero = position, at_zero(rig)
        self.point = self._carried(self._zero.site_xpos[self._site], 1)

    @cached_property
    def across(self) -> Signal:
        return self._carried(self._zero.site_xmat[self._site][0::3], 0)

    @cached_property
    def pointing(self) -> Signal:
        return self._carried(self._zero.site_xmat[self._site][2::3], 0)

    def pulls(self, error: Signal) -> Signal:
        """About how far each joint alone should move to undo an error of the point.

        That is the Jacobian's transpose times the error, over each joint's lever squared.
        """
        rig, joints = self._rig, self._rig.joint_ids[self.joints]
        levers = np.linalg.norm(
            self._zero.site_xpos[self._site] - self._zero.xanchor[joints], axis=1
        )
        slides = [rig.robot.joints[k].unit == "m" for k in self.joints]
        weights = np.where(slides, 1, np.maximum(levers, 0.05) ** -2)
        return self._jacobian.bilinear(error, lambda j, e: j.reshape(-1, 6)[:, :3] @ e * weights)

    def joint_steps(self, shift: Signal, share: float, preferred: Signal) -> Signal:
        """The joints' steps that shift the point, and undo a share of its tilt from straight down.

        They are damped least squares, and follow `preferred` where the arm has freedom to spare.
        """
        n, tilt = len(self.joints), (self.pointing + np.array([0, 0, 1])) * (-share * UPRIGHT)
        normal = self._jacobian.bilinear(
            concat(self._jacobian, shift, tilt),
            lambda j, both: j.reshape(n, 6) @ both.reshape(n + 1, 6).T,
        )
        damped = self._damping.bilinear(
            concat(self.step.constant(1), preferred),
            lambda damping, p: damping[:, None] * np.column_stack([p[0] * np.eye(n), p[1:]]),
        )
        return _solve(normal + damped, n)

    @cached_property
    def _jacobian(self) -> Signal:
        """For each joint at unit speed: the point's velocity, and that of `pointing`, weighted."""

        def speeds(twist: Vector, tool: Vector) -> Vector:
            moves = np.cross(twist[:3], tool[1:4]) + twist[3:] * tool[0]
            return np.append(moves, UPRIGHT * np.cross(twist[:3], tool[4:]))

        tool = concat(self.step.constant(1), self.point, self.pointing)
        return concat(*(_twist(*link).bilinear(tool, speeds) for link in self._links[1:]))

    @cached_property
    def _damping(self) -> Signal:
        """Squared. It grows toward a joint's stops, so that the tool tilts and keeps its course."""
        low, high = np.clip(np.array(self._rig.robot.ranges)[:, self.joints], -1e4, 1e4)
        zone, own = np.minimum(self._braking * (high - low), 0.3), self._position[self.joints]
        into = ((low - own) / zone + 1).clip(0, 1) + ((own - high) / zone + 1).clip(0, 1)
        return into * into * (3 * UPRIGHT) ** 2 + DAMPING**2

    def _carried(self, vector: Vector, is_point: int) -> Signal:
        return self._links[-1][1].linear(lambda m: m.reshape(3, 4) @ np.append(vector, is_point))


def _moved(steps: list[np.ndarray], motion: Vector, amounts: Vector) -> Vector:
    return motion.reshape(3, 4) @ np.tensordot(amounts, steps, 1)


def _twist(screw: np.ndarray, motion: Signal) -> Signal:
    """The spin, and then the velocity at the world's origin, that a joint gives at unit speed."""
    own = np.array([screw[[2, 0, 1], [1, 2, 0]], screw[:3, 3]])
    turned = motion.linear(lambda m: own @ m.reshape(3, 4)[:, :3].T)
    return turned + motion.bilinear(turned, lambda m, t: [0, 0, 0, *np.cross(m[3::4], t[:3])])


def _solve(system: Signal, n: int) -> Signal:
    """Gauss-Jordan elimination of `n` rows. Being positive definite, they need no pivoting."""
    place = np.arange(n * (n + 1)).reshape(n, n + 1)
    rows, columns = np.indices(place.shape).reshape(2, -1)
    for k in range(n):
        row = system[place[k, columns]] / system[[place[k, k]] * place.size]
        system += ((rows == k) - system[place[rows, k]]) * row
    return system[place[:, n]]
