"""Between MuJoCo's order and frames of a state, and Drake's. Arrays have one row a robot."""

from collections.abc import Sequence

import mujoco
import numpy as np
from pydrake.multibody.tree import Joint
from scipy.spatial.transform import Rotation

from realgap.core import rotation

FREE, BALL, SLIDE, HINGE = range(4)  # MuJoCo's kinds of joint


class Layout:
    """`joints` are those of a finished plant, in the model's order."""

    def __init__(self, model: mujoco.MjModel, joints: Sequence[Joint]) -> None:
        self.size = sum(joint.num_positions() for joint in joints)
        # For each of MuJoCo's positions and velocities, its place among Drake's.
        self.positions, self.speeds = np.zeros(model.nq, int), np.zeros(model.nv, int)
        self._zero = np.zeros(model.nq)  # Drake's joints count from the model's own pose.
        self.turning: list[tuple[slice, slice]] = []  # each quaternion, and its spin
        self._balls: list[tuple[slice, slice]] = []  # each quaternion, and Drake's three angles
        for j, joint in enumerate(joints):
            q, v, kind = model.jnt_qposadr[j], model.jnt_dofadr[j], model.jnt_type[j]
            position, speed = joint.position_start(), joint.velocity_start()
            if kind in (SLIDE, HINGE):
                self.positions[q], self.speeds[v], self._zero[q] = position, speed, model.qpos0[q]
                continue
            if kind == FREE:  # Drake puts the rotation first.
                self.positions[q : q + 7] = position + np.roll(np.arange(7), 3)
                self.speeds[v : v + 3] = speed + np.arange(3, 6)
                q, v = q + 3, v + 3
            else:
                self.positions[q : q + 4] = position
                self._balls.append((slice(q, q + 4), slice(position, position + 3)))
            self.speeds[v : v + 3] = speed + np.arange(3)
            self.turning.append((slice(q, q + 4), slice(v, v + 3)))

    def drake_positions(self, qpos: np.ndarray) -> np.ndarray:
        positions = np.empty((len(qpos), self.size))
        positions[:, self.positions] = qpos - self._zero
        for quat, angles in self._balls:
            turn = Rotation.from_quat(qpos[:, quat], scalar_first=True)
            positions[:, angles] = turn.as_euler("xyz")
        return positions

    def mujoco_positions(self, positions: np.ndarray) -> np.ndarray:
        qpos = positions[:, self.positions] + self._zero
        for quat, angles in self._balls:
            turn = Rotation.from_euler("xyz", positions[:, angles])
            qpos[:, quat] = turn.as_quat(scalar_first=True)
        for quat, _ in self.turning:
            qpos[:, quat] /= np.linalg.norm(qpos[:, quat], axis=1, keepdims=True)
        return qpos

    def drake_vectors(self, qpos: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Velocities, accelerations or forces, with any further axes in front.

        MuJoCo gives spins and torques in the frame that turns, and Drake in the outer one.
        """
        vectors = vectors.copy()
        for quat, spin in self.turning:
            vectors[..., spin] = rotation.rotate(qpos[:, quat], vectors[..., spin])
        return self.reordered(vectors)

    def mujoco_vectors(self, qpos: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors[:, self.speeds]
        for quat, spin in self.turning:
            vectors[:, spin] = rotation.unrotate(qpos[:, quat], vectors[:, spin])
        return vectors

    def reordered(self, values: np.ndarray) -> np.ndarray:
        """One number a degree of freedom, in Drake's order."""
        theirs = np.empty(values.shape)
        theirs[..., self.speeds] = values
        return theirs
