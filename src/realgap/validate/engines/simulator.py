"""A `Simulator` whose bodies Drake moves."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from realgap.sim.drive import FRICTION
from realgap.sim.simulator import Simulator
from realgap.validate.engines.gaps import borrows_actuators
from realgap.validate.engines.shapes import PATCH
from realgap.validate.engines.twin import Load, Twin

Instant = tuple[np.ndarray, np.ndarray, Load]  # positions, velocities, and what acts


class DrakeSimulator(Simulator):
    """Motors, sensors and tasks are shared with MuJoCo, so that only the mechanics differ.

    Each substep, MuJoCo goes first, from Drake's state. That runs the motors' loops and works out
    what tasks look at, such as where a foot is. Its new state is then replaced with Drake's.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.running = np.ones(self.count, bool)  # Drake spends no time on the others.
        self._failed = np.zeros(self.count, bool)
        self._twins: dict[int, Twin] = {}
        self._built_for = np.zeros((self.count, len(self._surroundings(0))))
        for field in ("actuator_force", "qfrc_actuator", "qfrc_passive", "xipos"):
            self.batch.bind(field)

    @cached_property
    def rotors(self) -> np.ndarray:
        return np.flatnonzero(self.rig.mode("rotor") & (not borrows_actuators(self.rig)))

    def twin(self, k: int, timestep: float) -> Twin:
        """Robot `k` in Drake, with its parameters and surroundings as they are now."""
        model, batch = self.batch.get_model(k), self.batch
        for body in np.flatnonzero(model.body_mocapid >= 0):
            model.body_pos[body] = batch.mocap_pos[k, model.body_mocapid[body]]
            model.body_quat[body] = batch.mocap_quat[k, model.body_mocapid[body]]
        if self.values.has(*FRICTION):  # It may be zero now, and grow with the load.
            model.dof_frictionloss[self.rig.dofs] += 1e-12
        return Twin(model, self.rotors, timestep, self._base(k))

    def hold(self, qpos: np.ndarray, qvel: np.ndarray, command: np.ndarray) -> list[Instant]:
        """Each robot in a state, as if long under its command. The batch's outputs describe it."""
        self.start(self.everyone, qpos, qvel, command)
        return self._lead(self._command, implicit=False)

    def _lead(self, command: np.ndarray, implicit: bool) -> list[Instant]:
        """Take a substep in MuJoCo, and return how it began."""
        qpos, qvel = self.qpos.copy(), self.qvel.copy()
        super().advance([command])
        batch, dofs, joints = self.batch, self.rig.dofs, self.drive.joints
        damping, effort = batch.expand("dof_damping").copy(), batch.actuator_force[:, joints]
        # What is passive, beyond the dampers that Drake has itself, is borrowed.
        force = batch.qfrc_applied + batch.qfrc_passive + damping * qvel
        if borrows_actuators(self.rig):
            force += batch.qfrc_actuator
        else:
            force[:, dofs] += effort
        for body in np.flatnonzero(batch.xfrc_applied.any(axis=(0, 2))):
            jacobian = np.concatenate(batch.jac(body, batch.xipos[:, body]), axis=1)
            force += np.einsum("ni,niv->nv", batch.xfrc_applied[:, body], jacobian)
        if implicit:  # A servo's own damping is too stiff for an explicit step, until it saturates.
            low, high = batch.expand("actuator_forcerange")[:, joints].transpose(2, 0, 1)
            damper = self.drive.damper[:, joints] * ((low < effort) & (effort < high))
            damping[:, dofs] += damper
            force[:, dofs] += damper * qvel[:, dofs]
        friction = batch.expand("dof_frictionloss")
        loads = map(Load, force, batch.actuator_force[:, self.rotors], damping, friction)
        return list(zip(qpos, qvel, loads, strict=True))

    def place(
        self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, command: np.ndarray
    ) -> None:
        super().place(ids, qpos, qvel, command)
        self._failed[ids] = False
        self._twins = {k: twin for k, twin in self._twins.items() if k not in ids}

    def advance(self, commands: Sequence[np.ndarray]) -> None:
        for k in np.flatnonzero(self.running):
            now = self._surroundings(k)
            if k not in self._twins or np.abs(now - self._built_for[k]).max(initial=0) > 1:
                self._twins[k], self._built_for[k] = self.twin(k, self.rig.timestep), now
        for command in commands:
            instants = self._lead(command, implicit=True)
            for k in np.flatnonzero(self.running & ~self._failed):
                try:
                    self.qpos[k], self.qvel[k] = self._twins[k].step(*instants[k])
                except RuntimeError:
                    self._failed[k] = True

    def diverged(self) -> np.ndarray:
        return super().diverged() | self._failed

    def _base(self, k: int) -> np.ndarray:
        return self.qpos[k, :3].copy() if self.rig.robot.floating else np.zeros(3)

    def _surroundings(self, k: int) -> np.ndarray:
        """Numbers that change by more than 1 when a robot's twin needs building again."""
        travels = np.any(self.rig.model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD)
        obstacles = np.append(self.batch.mocap_pos[k], self.batch.mocap_quat[k])
        return np.append(obstacles / 1e-4, travels * self._base(k) / (PATCH / 2))
