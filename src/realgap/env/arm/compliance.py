"""How far a tool yields to a force, and servo gains with which it can work by touch.

An arm with no force sensor feels a contact only as its servos' error, once a control period. So
it must yield by several steps of its tool before the force is too large.
"""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from realgap.env.kinematics import chain, site_id
from realgap.sim.rig import Rig

YIELD = 0.025  # m, under the largest force allowed, with the gains that are proposed
ENOUGH, LEAST = 0.015, 0.008  # m: with less, lower gains are proposed, and training is in doubt
SAG = 0.2  # the share of its height by which one servo may let the tool sink
DAMPING_RATIO = 0.7
HEAVY = (
    "With gains soft enough for that force, the arm would sink under its own weight. If its "
    'drives compensate gravity, set gravcomp="1" on the model\'s bodies and run init again. '
    "Otherwise raise `force_limit` under [task]."
)


class Compliance:
    """Of the site "tip", with the joints at `pose`. `force` is the most that it may press, in N."""

    def __init__(self, rig: Rig, pose: Mapping[str, float], force: float) -> None:
        model, data, site = rig.model, mujoco.MjData(rig.model), site_id(rig, "tip")
        data.qpos = rig.home
        data.qpos[rig.qpos] = [pose[joint.name] for joint in rig.robot.joints]
        mujoco.mj_forward(model, data)
        joints, jacobian = chain(rig, site), np.zeros((3, model.nv))
        mujoco.mj_jacSite(model, data, jacobian, None, site)
        dofs, self.force = rig.dofs[joints], force
        self.motors = [rig.robot.actuators[k] for k in joints]
        self._turns = np.array([rig.robot.joints[k].unit == "rad" for k in joints])
        self._jacobian, self._height = jacobian[:, dofs], data.site_xpos[site, 2]
        self._loads = abs(data.qfrc_bias - data.qfrc_gravcomp)[dofs]
        self._inertias = data.M[model.M_rowadr + model.M_rownnz - 1][dofs]
        self._kp = np.array([motor.kp for motor in self.motors])

    def stiffness(self, kp: np.ndarray) -> float:
        """In N/m, along the stiffest of the world's axes: 1 / min diag(J K⁻¹ Jᵀ)."""
        return float(1 / (self._jacobian**2 @ (1 / kp)).min())

    def advice(self) -> tuple[dict[str, Any], list[str]]:
        """For a task's `advise`: lower `kp` and `kd` if the arm is too stiff, and why."""
        kp = self._soft(self._kp)
        heavy = [f"{self._fault(kp)} {HEAVY}"] * self._too_stiff(kp)
        if not (self._too_stiff(self._kp, ENOUGH) and (kp < self._kp).any()):
            return {}, heavy
        said = (
            f"{self._fault(self._kp)} So `kp` and `kd` are lowered, to give "
            f"{self.stiffness(kp) / 1000:.2g} N. The real drives must use these gains, which the "
            "export lists under `drives`. If they keep gains of their own, as bus servos do, run "
            "`realgap identify`."
        )
        return self._tables(kp), [said, *heavy]

    def warning(self, world: Any) -> str:
        """For `compose`: whether the robots to train on are too stiff, and gains that would do."""
        stated, names = world.population.stated, [f"motor/{m.name}/gain" for m in self.motors]
        scales = np.array([stated[name] if name in stated.names else 1 for name in names])
        if not self._too_stiff(kp := self._kp * scales):
            return ""
        if self._too_stiff(soft := self._soft(kp)):
            return f"{self._fault(kp)} {HEAVY}"
        gains = ", ".join(f"{m.name} to {x:g}" for m, x in zip(self.motors, soft, strict=True))
        return (
            f"{self._fault(kp)} Lower the drives' gains, and `kp` under [robot]: {gains}. Then run "
            "`realgap identify`, since real servos are often softer than their model says."
        )

    def _too_stiff(self, kp: np.ndarray, least: float = LEAST) -> bool:
        return self.stiffness(kp) * least > self.force

    def _fault(self, kp: np.ndarray) -> str:
        return (
            f"The servos are too stiff to keep under {self.force:g} N: the tool presses with "
            f"{self.stiffness(kp) / 1000:.2g} N for each mm that it is in error."
        )

    def _soft(self, kp: np.ndarray) -> np.ndarray:
        """Hinges share the gain that suits the longest lever, but each must carry its load."""
        levers = np.linalg.norm(self._jacobian, axis=0)
        longest = np.where(self._turns, levers[self._turns].max(initial=0), 1)
        carrying = self._loads * levers / (SAG * self._height)
        return np.minimum(kp, _rounded(np.maximum(self.force / YIELD * longest**2, carrying)))

    def _tables(self, kp: np.ndarray) -> dict[str, dict[str, float]]:
        """No servo's damping ratio rises, since what damps a motion is felt as a force."""
        kd = np.array([motor.kd for motor in self.motors]) * np.sqrt(kp / self._kp)
        kd = _rounded(np.minimum(kd, 2 * DAMPING_RATIO * np.sqrt(kp * self._inertias)))
        lowered = np.flatnonzero(kp < self._kp)
        return {
            key: {self.motors[k].name: float(gains[k]) for k in lowered}
            for key, gains in (("kp", kp), ("kd", kd))
        }


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.array([float(f"{value:.2g}") for value in values])
