"""Tool-space motion as operations of the interface, so that it is exported with the policy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from realgap.core.interface import Wiring
from realgap.sim.rig import Rig
from realgap.tasks.kinematics import at_zero, chain, moving

DAMPING = 0.01  # m/rad; it bounds the joints' speed near a singular pose
UPRIGHT = 0.06  # m that a radian of the tool's tilt is worth
BRAKING = 0.06  # the share of its range, at each end, in which a joint hands its work to others
Vector = np.ndarray


def linear(wires: Wiring, function: Callable[[Vector], Vector], value: str) -> str:
    """Any function that is linear, or linear plus a constant."""
    basis = np.eye(wires.sizes[value])
    bias = np.ravel(function(0 * basis[0]))
    weight = np.array([np.ravel(function(unit)) - bias for unit in basis])
    return wires.apply("dense", value, size=len(bias), weight=weight, bias=bias)


def bilinear(wires: Wiring, function: Callable[[Vector, Vector], Vector], a: str, b: str) -> str:
    """Any function that is linear in each of two values, such as a product of matrices."""
    units = [np.eye(wires.sizes[value]) for value in (a, b)]
    table = np.array([[np.ravel(function(x, y)) for y in units[1]] for x in units[0]])
    left, right = np.nonzero(np.abs(table).max(axis=2) > 1e-9)
    products = wires.apply("multiply", wires.select(a, left), wires.select(b, right))
    size = table.shape[2]
    return wires.apply("dense", products, size=size, weight=table[left, right], bias=[0] * size)


def carry(wires: Wiring, rig: Rig, body: int, position: str) -> tuple[str, list[str]]:
    """How the joints have moved a body from where it is at position zero, and their twists.

    The motion is 3 by 4: a rotation, then a shift. A twist is the spin and then the velocity at
    the world's origin that a joint gives, at unit speed.
    """
    data, motion, twists = at_zero(rig), wires.constant(np.eye(3, 4).ravel().tolist()), []
    for k in moving(rig, body):
        axis, anchor = data.xaxis[rig.joint_ids[k]], data.xanchor[rig.joint_ids[k]]
        amount, screw = wires.select(position, [k]), np.zeros((4, 4))
        if rig.robot.joints[k].unit == "m":
            screw[:3, 3], steps = axis, [np.eye(4), screw]
        else:  # Rodrigues' formula, in the sine and the cosine
            screw[:3] = np.column_stack([np.cross(np.eye(3), axis), np.cross(anchor, axis)])
            amount, steps = wires.circle(amount), [np.eye(4) + screw @ screw, screw, -screw @ screw]
        twists.append(_twist(wires, motion, screw))
        amounts = wires.concat(wires.constant([1.0]), amount)
        motion = bilinear(wires, partial(_moved, steps), motion, amounts)
    return motion, twists


class Tool:
    """A site's `point` and the direction of its z axis, `pointing`, from the joints' positions."""

    def __init__(
        self, wires: Wiring, rig: Rig, site: int, position: str, braking: float = BRAKING
    ) -> None:
        data, self.wires, self.braking = at_zero(rig), wires, braking
        motion, twists = carry(wires, rig, rig.model.site_bodyid[site], position)
        point, axes = np.append(data.site_xpos[site], 1), data.site_xmat[site].reshape(3, 3)
        self.point = linear(wires, lambda m: m.reshape(3, 4) @ point, motion)
        self.across = linear(wires, lambda m: m.reshape(3, 4)[:, :3] @ axes[:, 0], motion)
        self.pointing = linear(wires, lambda m: m.reshape(3, 4)[:, :3] @ axes[:, 2], motion)

        def speeds(twist: Vector, tool: Vector) -> Vector:
            spin = twist[:3]
            moves = np.cross(spin, tool[1:4]) + twist[3:] * tool[0]
            return np.append(moves, UPRIGHT * np.cross(spin, tool[4:]))

        tool = wires.concat(wires.constant([1.0]), self.point, self.pointing)
        self._jacobian = wires.concat(*(bilinear(wires, speeds, t, tool) for t in twists))
        joints = chain(rig, site)
        self.count, self._position = len(joints), wires.select(position, joints)
        self._ranges = np.clip([rig.robot.joints[k].range for k in joints], -1e4, 1e4).T

    def joint_steps(self, shift: str, share: float, preferred: str) -> str:
        """The joints' steps that shift the point, and undo a share of its tilt from straight down.

        They are damped least squares, and follow `preferred` where the arm has freedom to spare.
        """
        wires, n = self.wires, self.count
        tilt = wires.scale(self.pointing, -share * UPRIGHT, [0, 0, -share * UPRIGHT])
        both = wires.concat(self._jacobian, shift, tilt)
        normal = bilinear(
            wires, lambda j, b: j.reshape(n, 6) @ b.reshape(n + 1, 6).T, self._jacobian, both
        )
        damped = bilinear(
            wires,
            lambda damping, p: damping[:, None] * np.column_stack([p[0] * np.eye(n), p[1:]]),
            self._damping(),
            wires.concat(wires.constant([1.0]), preferred),
        )
        return _solve(wires, wires.apply("add", normal, damped), n)

    def _damping(self) -> str:
        """Squared. It grows toward a joint's stops, so that the tool tilts and keeps its course."""
        wires, (low, high) = self.wires, self._ranges
        zone = np.minimum(self.braking * (high - low), 0.3)
        sides = [
            wires.apply("clip", wires.scale(self._position, slope, 1 - slope * end), low=0, high=1)
            for slope, end in ((-1 / zone, low), (1 / zone, high))
        ]
        into = wires.apply("add", *sides)
        return wires.scale(wires.apply("multiply", into, into), (3 * UPRIGHT) ** 2, DAMPING**2)


def _moved(steps: list[np.ndarray], motion: Vector, amounts: Vector) -> Vector:
    return motion.reshape(3, 4) @ np.tensordot(amounts, steps, 1)


def _twist(wires: Wiring, motion: str, screw: np.ndarray) -> str:
    spin, slide = screw[[2, 0, 1], [1, 2, 0]], screw[:3, 3]

    def turned(m: Vector) -> Vector:
        return np.append(m.reshape(3, 4)[:, :3] @ spin, m.reshape(3, 4)[:, :3] @ slide)

    def shifted(m: Vector, twist: Vector) -> Vector:
        return np.append([0, 0, 0], np.cross(m[3::4], twist[:3]))

    twist = linear(wires, turned, motion)
    return wires.apply("add", twist, bilinear(wires, shifted, motion, twist))


def _solve(wires: Wiring, system: str, n: int) -> str:
    """Gauss-Jordan elimination of `n` rows. Being positive definite, they need no pivoting."""
    place = np.arange(n * (n + 1)).reshape(n, n + 1)
    rows, columns = np.indices(place.shape).reshape(2, -1)
    for k in range(n):
        inverse = wires.apply("reciprocal", wires.select(system, [place[k, k]] * place.size))
        row = wires.apply("multiply", wires.select(system, place[k, columns]), inverse)
        factor = wires.scale(wires.select(system, place[rows, k]), -1, rows == k)
        system = wires.apply("add", system, wires.apply("multiply", factor, row))
    return wires.select(system, place[:, n])
