"""What logs measure of a robot's configuration, and where that is in MuJoCo's arrays."""

from collections.abc import Collection
from dataclasses import dataclass

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.sim.rig import Rig

FREE, BALL = mujoco.mjtJoint.mjJNT_FREE, mujoco.mjtJoint.mjJNT_BALL
QUANTITIES = (*(f"position_{axis}" for axis in "xyz"), *(f"quat_{axis}" for axis in "wxyz"))
TURNS = tuple(f"turn_{axis}" for axis in "xyz")


@dataclass(frozen=True)
class Layout:
    """The columns of a pose: seven for each free body, then one for each encoder.

    The free bodies are a floating base and the loose objects that logs follow. The encoders are
    every joint's, and then those that logs have on the motors of transmissions. A difference of
    two poses has one column a degree of freedom, so six for a free body.
    """

    bodies: tuple[str, ...]
    joints: tuple[str, ...]
    transmissions: tuple[str, ...]

    @staticmethod
    def of(rig: Rig, channels: Collection[str] = ()) -> "Layout":
        robot, model = rig.robot, rig.model
        free = [model.body(body).name for body in model.jnt_bodyid[model.jnt_type == FREE]]
        objects = [name for name in free[robot.floating :] if f"{name}.position_x" in channels]
        natives = [a.name for a in robot.actuators if a.mode == "native"]
        return Layout(
            (*["base"] * robot.floating, *objects),
            tuple(joint.name for joint in robot.joints),
            tuple(name for name in natives if f"{name}.position" in channels),
        )

    @property
    def encoders(self) -> list[str]:
        return [f"{name}.position" for name in (*self.joints, *self.transmissions)]

    @property
    def channels(self) -> list[str]:
        return [f"{body}.{q}" for body in self.bodies for q in QUANTITIES] + self.encoders

    @property
    def freedoms(self) -> list[str]:
        """The names of a difference's columns."""
        each = (*QUANTITIES[:3], *TURNS)
        return [f"{body}.{q}" for body in self.bodies for q in each] + self.encoders

    @property
    def quats(self) -> list[slice]:
        return [slice(7 * k + 3, 7 * k + 7) for k in range(len(self.bodies))]

    def of_encoders(self, array: np.ndarray) -> np.ndarray:
        """Their columns of poses, or of differences."""
        return array[..., array.shape[-1] - len(self.joints) - len(self.transmissions) :]

    def of_joints(self, array: np.ndarray) -> np.ndarray:
        return self.of_encoders(array)[..., : len(self.joints)]

    def difference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Pose `a` less pose `b`. A turn is in the body's frame, as MuJoCo's velocity is."""
        if not self.bodies:
            return a - b
        plain, parts = a - b, []
        for quat in self.quats:
            parts += [plain[..., quat.start - 3 : quat.start]]
            parts += [rotation.between(b[..., quat], a[..., quat])]
        return np.concatenate([*parts, self.of_encoders(plain)], axis=-1)

    def moved(self, pose: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The pose whose `difference` from this one is `change`."""
        parts = []
        for k, quat in enumerate(self.quats):
            shift, turn = np.split(change[..., 6 * k : 6 * k + 6], 2, axis=-1)
            parts += [pose[..., quat.start - 3 : quat.start] + shift]
            parts += [rotation.multiply(pose[..., quat], rotation.from_vector(turn))]
        return np.concatenate([*parts, self.of_encoders(pose) + self.of_encoders(change)], axis=-1)

    def addresses(self, rig: Rig) -> tuple[np.ndarray, np.ndarray]:
        """Where the free bodies and the joints are in `qpos`, and in `qvel`."""
        model, floating = rig.model, rig.robot.floating
        objects = [model.body(name).jntadr[0] for name in self.bodies[floating:]]
        free = np.array([0] * floating + objects, int)
        qpos = (model.jnt_qposadr[free, None] + np.arange(7)).ravel()
        dofs = (model.jnt_dofadr[free, None] + np.arange(6)).ravel()
        return np.append(qpos, rig.qpos), np.append(dofs, rig.dofs)

    def actuators(self, rig: Rig) -> np.ndarray:
        """Which actuator each encoder belongs to."""
        names = [actuator.name for actuator in rig.robot.actuators]
        return np.array([names.index(name) for name in (*self.joints, *self.transmissions)], int)


def displace(model: mujoco.MjModel, qpos: np.ndarray, shift: np.ndarray) -> None:
    """`mj_integratePos` in place on many rows: move (rows, nq) by (rows, nv)."""
    scalar = (model.jnt_type != FREE) & (model.jnt_type != BALL)
    qpos[:, model.jnt_qposadr[scalar]] += shift[:, model.jnt_dofadr[scalar]]
    for joint in np.flatnonzero(~scalar):
        at, dof = model.jnt_qposadr[joint], model.jnt_dofadr[joint]
        if model.jnt_type[joint] == FREE:
            qpos[:, at : at + 3] += shift[:, dof : dof + 3]
            at, dof = at + 3, dof + 3
        turn = rotation.from_vector(shift[:, dof : dof + 3])
        qpos[:, at : at + 4] = rotation.multiply(qpos[:, at : at + 4], turn)
