"""How well each joint's commands balance its motion, on any robot that is roughly the model.

A joint's torque is linear in its links' masses and in its friction. Each link is written as a
cloud of point masses around the model's centre of mass, so a fit with no negative weight can only
give a physical robot. That forgives a wrong model, but no such robot explains a flipped sign.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.ndimage import convolve1d, minimum_filter1d
from scipy.optimize import nnls

from realgap.core.robot import Robot
from realgap.diagnose.motion import SMOOTHING, Motion, modes
from realgap.logs.physics import Mechanism

CLOUD = 0.4 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])  # of the link's lever arm
LIGHTEST = 0.15  # of the model's mass, for each link
HEAVIEST = 8.0  # of the model's mass, for all that a joint carries
FEWEST = 20  # rows in which a joint moves
WINDOW = np.array([1, 6, 15, 20, 15, 6, 1]) / 64  # the balance is linear, so it can be filtered
OWN_BIAS = 0.95  # how much of each log's constant error is forgiven: zeros drift between runs


class Dynamics(Mechanism):
    """The model, as far as it can be compared with a log."""

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        model, self.modes = self.model, modes(robot)
        self.ids = np.array([model.joint(joint.name).id for joint in robot.joints], int)
        self.dofs, self.addresses = model.jnt_dofadr[self.ids], model.jnt_qposadr[self.ids]
        self.home = np.array([joint.home for joint in robot.joints])
        below = np.eye(model.nbody, dtype=bool)  # below[a, b]: a carries b
        for body in range(1, model.nbody):
            below[:, body] |= below[:, model.body_parentid[body]]
        self.links = np.unique(model.body_weldid[model.body_weldid > 0])
        self.parts = (model.body_weldid == self.links[:, None]).astype(float)  # (links, bodies)
        owners = model.jnt_bodyid[self.ids]
        self.carried = below[owners][:, self.links]  # (joints, links)
        self.coupled = below[owners][:, owners] | below[owners][:, owners].T  # (joints, joints)
        closing = np.isin(model.eq_type, [mujoco.mjtEq.mjEQ_JOINT], invert=True)
        self.looped = bool(closing.any())  # whether a constraint other than a mimic's closes a loop
        self.balanced = self._balanced()

        pivots = self.data.xanchor[model.body_jntadr[model.body_weldid]] if model.njnt else 0
        self.levers = np.linalg.norm(self.data.xipos - pivots, axis=1)

    def _balanced(self) -> list[int]:
        """The joints that feel no force unknown to the log: no ground, loop, tendon or mimic."""
        model = self.model
        names = {joint.name for joint in self.robot.joints}
        if self.robot.floating or self.looped:
            return []
        tied = {*model.eq_obj1id, *model.eq_obj2id}
        tied |= {*model.wrap_objid[model.wrap_type == mujoco.mjtWrap.mjWRAP_JOINT]}
        known = {"torque", "position", "velocity"}
        if all(actuator.name in names for actuator in self.robot.actuators):
            known.add("")
        return [j for j, mode in enumerate(self.modes) if mode in known and self.ids[j] not in tied]

    def torques(self, motion: Motion, still: bool = False, compensated: bool = True) -> np.ndarray:
        """(rows, joints, links, 8): what each point of each link's cloud asks of each joint, were
        the link's whole mass there, and then what its rotational inertia asks. `still` leaves
        only gravity; `compensated` takes off the model's gravity compensation."""
        model, data = self.model, self.data
        position = np.where(np.isfinite(motion.position), motion.position, self.home)
        states = np.zeros((len(position), 2, model.nv))
        if not still:
            rates = np.stack([motion.velocity, motion.acceleration], axis=1)
            states[..., self.dofs] = np.nan_to_num(rates)
        sources = (data.xipos, data.ximat, data.xmat, data.subtree_com, data.cvel, data.cacc)
        stores = [np.empty((len(position), *source.shape)) for source in (*sources, data.cdof)]
        pairs = list(zip(stores, (*sources, data.cdof), strict=True))
        for row, state in enumerate(states):
            data.qpos[self.addresses], (data.qvel, data.qacc) = position[row], state
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
            mujoco.mj_rnePostConstraint(model, data)
            for store, source in pairs:
                store[row] = source
        centres, axes, frames, origins, velocity, acceleration, dofs = stores

        # Spatial vectors are (angular, linear), about the centre of mass of the body's tree.
        frames = frames[:, model.body_weldid].reshape(len(position), -1, 3, 3)
        arms = CLOUD @ frames.swapaxes(2, 3) * self.levers[:, None, None]
        arms += (centres - origins[:, model.body_rootid])[:, :, None]
        spin, turn = velocity[:, :, None, :3], acceleration[:, :, None, :3]
        speed = velocity[:, :, None, 3:] + np.cross(spin, arms)
        force = acceleration[:, :, None, 3:] + np.cross(turn, arms) + np.cross(spin, speed)
        if compensated:
            force += model.body_gravcomp[:, None, None] * model.opt.gravity
        force *= model.body_mass[:, None, None]
        axes = axes.reshape(frames.shape)
        inertia = axes * model.body_inertia[:, None] @ axes.swapaxes(2, 3)
        wrenches = np.zeros((*arms.shape[:2], len(CLOUD) + 1, 6))
        wrenches[:, :, :-1] = np.concatenate([np.cross(arms, force), force], axis=-1)
        wrenches[:, :, -1:, :3] = turn @ inertia + np.cross(spin, spin @ inertia)
        by_link = self.parts @ wrenches.reshape(*arms.shape[:2], -1)
        torques = dofs[:, self.dofs] @ by_link.reshape(len(position), -1, 6).swapaxes(1, 2)
        return torques.reshape(len(position), *self.carried.shape, -1) * self.carried[..., None]


@dataclass(frozen=True, eq=False)
class Balance:
    """One joint's `terms @ weights = drive`, a row for each row of a motion."""

    terms: np.ndarray  # the clouds; armature, damping, spring and dry friction
    drive: np.ndarray  # (rows, delays): the torque, or for a servo its error times its gain
    known: np.ndarray  # (rows,) False at gaps and at the stops
    moving: np.ndarray  # (rows,)

    @classmethod
    def of(
        cls, dynamics: Dynamics, motion: Motion, torques: np.ndarray, j: int, delays: slice
    ) -> "Balance":
        joint, mode = dynamics.robot.joints[j], dynamics.modes[j]
        position, velocity, gain = motion.position[:, j], motion.velocity[:, j], motion.gain[:, j]
        feedback = {"position": position, "velocity": velocity}.get(mode, 0 * position)
        drive = gain[:, None] * (motion.command[:, j, delays] - feedback[:, None])
        spring = position - dynamics.model.qpos_spring[dynamics.addresses[j]]
        spring *= dynamics.model.jnt_stiffness[dynamics.ids[j]]
        clouds = torques[:, j, dynamics.carried[j]].reshape(len(position), -1)
        own = (motion.acceleration[:, j], velocity, spring, np.sign(velocity))
        terms = np.column_stack([clouds, *own])

        measured = dynamics.coupled[j] & np.isfinite(motion.position).any(axis=0)
        known = np.isfinite(motion.acceleration[:, measured]).all(axis=1)
        known &= np.isfinite(terms).all(axis=1) & np.isfinite(drive).all(axis=1)
        # A stop pushes back with a force of its own, for as long as the filter remembers it.
        reach = 0.02 + 4 * SMOOTHING * np.abs(velocity)
        for stop in joint.range:
            known &= ~(np.abs(position - stop) < reach)
        terms[~known], drive[~known] = 0, 0
        steps = np.diff(motion.time, prepend=-np.inf)
        known &= steps < 1.5 * np.median(steps)
        known = minimum_filter1d(known, len(WINDOW), mode="constant")
        terms, drive, moving = (
            convolve1d(values, WINDOW, axis=0)
            for values in (terms, drive, 1.0 * motion.moving[:, j])
        )
        return cls(terms, drive, known, moving > 0.6)

    def products(self, trust: np.ndarray | float = 1.0, bias: float = OWN_BIAS) -> np.ndarray:
        """All that a fit needs; those of several logs add up. Columns: terms, drive, 1."""
        weights = self.known * self.moving * trust
        table = np.column_stack([self.terms, self.drive, np.ones(len(weights))])
        gram = table.T @ (table * weights[:, None])
        sums = gram[-1, :-1]
        gram[:-1, :-1] -= bias * np.outer(sums, sums) / max(gram[-1, -1], 1e-9)
        return gram

    def errors(self, best: "Fit") -> np.ndarray:
        """What the fit leaves of each row, about this log's own bias."""
        errors = self.terms @ best.weights - self.drive[:, best.delay]
        used = self.known & self.moving
        return errors - np.median(errors[used]) if used.any() else errors


@dataclass(frozen=True, eq=False)
class Fit:
    misfit: float  # the share of the drive's variance that is left unexplained
    delay: int  # the best column of the drive
    weights: np.ndarray


def fit(dynamics: Dynamics, j: int, products: Sequence[np.ndarray]) -> Fit | None:
    """The physical robot that explains joint `j` best, or None if it hardly moved."""
    gram = np.sum(products, axis=0)
    rows = gram[-1, -1]
    masses = (dynamics.parts @ dynamics.model.body_mass)[dynamics.carried[j]]
    clouds = len(masses) * (len(CLOUD) + 1)
    count = clouds + 4
    if rows < FEWEST or not np.isfinite(gram).all():
        return None
    scale = np.diag(gram)[count:-1].copy()
    free_swing = scale.min() <= 0

    # Only torques set the scale of the masses: a servo's gain may be anything.
    least, share = np.zeros(count), np.zeros(count)
    if free_swing or dynamics.modes[j] == "torque":
        least[: clouds : len(CLOUD) + 1] = LIGHTEST
        share[:clouds] = np.outer(masses / masses.sum(), [1] * len(CLOUD) + [0]).ravel()
    if free_swing:
        scale[:] = dynamics.model.dof_M0[dynamics.dofs[j]] ** 2 * gram[clouds, clouds]
    if scale.min() <= 0:
        return None

    size = np.sqrt(np.diag(gram)[:count])
    size = np.where(size > 1e-9 * size.max(), size, size.max())
    inner = gram[:count, :count]
    root = np.linalg.cholesky(inner / np.outer(size, size) + 1e-8 * np.eye(count))
    targets = np.linalg.solve(root, (gram[:count, count:-1].T - inner @ least).T / size[:, None])
    # One heavy row caps the total mass, with a slack that a free swing does not get.
    heavy = 30 * np.sqrt(scale.max())
    matrix = np.zeros((count + 1, count + 1))
    matrix[:count, :count], matrix[-1] = root.T, np.append(heavy * share / size, not free_swing)
    room = heavy * ((1.0 if free_swing else HEAVIEST) - LIGHTEST)
    fits = []
    for k, target in enumerate(targets.T[: 1 if free_swing else None]):
        weights = least + nnls(matrix, np.append(target, room), maxiter=50 * count)[0][:-1] / size
        drive = count + k
        left = gram[drive, drive] + weights @ (inner @ weights - 2 * gram[:count, drive])
        fits.append(Fit(float(np.clip(left / scale[k], 0, 10)), k, weights))
    return min(fits, key=lambda fit: fit.misfit)
