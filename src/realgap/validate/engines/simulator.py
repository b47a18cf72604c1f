"""A `Simulator` whose bodies Drake moves."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from realgap.sim.drive import FRICTION
from realgap.sim.simulator import Simulator
from realgap.validate.engines.gaps import borrows_actuators
from realgap.validate.engines.shapes import PATCH
from realgap.validate.engines.touch import FeelingBatch
from realgap.validate.engines.twin import Instant, Twin


class DrakeSimulator(Simulator):
    """Motors, sensors and tasks are shared with MuJoCo, so that only the mechanics differ.

    Each substep, MuJoCo goes first, from Drake's state. That runs the motors' loops and works out
    what tasks look at, such as where a foot is. Its new state is then replaced with Drake's.
    """

    engine = FeelingBatch

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.drive.collides = False  # Drake solves its dampers and its contacts together.
        self.running = np.ones(self.count, bool)  # Drake spends no time on the others.
        self._failed = np.zeros(self.count, bool)
        self.complaint = ""  # what Drake last said when it failed
        self._borrows = borrows_actuators(self.rig)
        self._rotors = np.flatnonzero(self.rig.mode("rotor") & (not self._borrows)).tolist()
        self._twins: dict[int, Twin] = {}
        self._built_for = self._surroundings()
        self.layout = self.twin(0, 0).layout
        for field in ("actuator_force", "qfrc_actuator", "qfrc_passive", "xipos"):
            self.batch.bind(field)

    def twin(self, k: int, timestep: float) -> Twin:
        """Robot `k` in Drake, with its parameters and surroundings as they are now."""
        model, batch = self.batch.get_model(k), self.batch
        for body in np.flatnonzero(model.body_mocapid >= 0):
            model.body_pos[body] = batch.mocap_pos[k, model.body_mocapid[body]]
            model.body_quat[body] = batch.mocap_quat[k, model.body_mocapid[body]]
        model.eq_active0[:] = batch.eq_active[k]
        if self.values.has(*FRICTION):  # It may be zero now, and grow with the load.
            model.dof_frictionloss[self.rig.dofs] += 1e-12
        return Twin(model, self._rotors, timestep, self._bases()[k])

    def hold(self, qpos: np.ndarray, qvel: np.ndarray, command: np.ndarray) -> list[Instant]:
        """Each robot in a state, as if long under its command. The batch's outputs describe it."""
        self.start(self.everyone, qpos, qvel, command)
        return self._lead(self._command, implicit=False)

    def place(
        self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, command: np.ndarray
    ) -> None:
        super().place(ids, qpos, qvel, command)
        self._failed[ids], self.batch.bind("sensordata")[ids] = False, 0
        self._twins = {k: twin for k, twin in self._twins.items() if k not in ids}

    def advance(self, commands: Sequence[np.ndarray]) -> None:
        now, layout = self._surroundings(), self.layout
        moved = np.any(np.abs(now - self._built_for) > 1, axis=1)
        self._twins = {k: twin for k, twin in self._twins.items() if not moved[k]}
        for number, command in enumerate(commands, 1):
            instants = self._lead(command, implicit=True)
            ids = np.flatnonzero(self.running & ~self._failed)
            states = np.zeros((len(ids), len(instants[0].state)))
            for state, k in zip(states, ids.tolist(), strict=True):
                try:
                    if k not in self._twins:
                        self._twins[k] = self.twin(k, self.rig.timestep)
                        self._built_for[k] = now[k]
                    state[:] = self._twins[k].step(instants[k])
                    if self.rig.object >= 0 and number == len(commands):
                        self.batch.bind("sensordata")[k] = self._twins[k].touches()
                except RuntimeError as error:
                    state[:], self._failed[k], self.complaint = instants[k].state, True, str(error)
            self.qpos[ids] = qpos = layout.mujoco_positions(states[:, : layout.size])
            self.qvel[ids] = layout.mujoco_vectors(qpos, states[:, layout.size :])

    def diverged(self) -> np.ndarray:
        return super().diverged() | self._failed

    def _lead(self, command: np.ndarray, implicit: bool) -> list[Instant]:
        """Take a substep in MuJoCo, and return how it began."""
        qpos, qvel = self.qpos.copy(), self.qvel.copy()
        super().advance([command])
        batch, layout, dofs, joints = self.batch, self.layout, self.rig.dofs, self.drive.joints
        damping, effort = batch.expand("dof_damping").copy(), batch.actuator_force[:, joints]
        for _, spin in layout.turning:  # Drake damps in another frame, so alike on every axis.
            damping[:, spin] = damping[:, spin].min(axis=1, keepdims=True)
        # What is passive, beyond the dampers that Drake has itself, is borrowed.
        force = batch.qfrc_applied + batch.qfrc_passive + damping * qvel
        if self._borrows:
            force += batch.qfrc_actuator
        else:
            force[:, dofs] += effort
        for body in np.flatnonzero((wrenches := batch.xfrc_applied).any(axis=(0, 2))):
            jacobian = np.concatenate(batch.jac(body, batch.xipos[:, body]), axis=1)
            force += np.einsum("ni,niv->nv", wrenches[:, body], jacobian)
        if implicit:  # A servo's own damping is too stiff for an explicit step, until it saturates.
            low, high = batch.expand("actuator_forcerange")[:, joints].transpose(2, 0, 1)
            damper = self.drive.damper[:, joints] * ((low < effort) & (effort < high))
            damping[:, dofs] += damper
            force[:, dofs] += damper * qvel[:, dofs]
        speed, force = layout.drake_vectors(qpos, np.array([qvel, force]))
        state = np.hstack([layout.drake_positions(qpos), speed])
        resisting = layout.reordered(np.array([damping, batch.expand("dof_frictionloss")]))
        return list(map(Instant, state, force, batch.actuator_force[:, self._rotors], *resisting))

    def _bases(self) -> np.ndarray:
        return self.qpos[:, :3] if self.rig.robot.floating else np.zeros((self.count, 3))

    def _surroundings(self) -> np.ndarray:
        """For each robot, numbers that change by more than 1 when its twin needs building again."""
        travels = np.any(self.rig.model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD)
        obstacles = np.concatenate([self.batch.mocap_pos, self.batch.mocap_quat], axis=-1) / 1e-4
        place = travels * self._bases() / (PATCH / 2)
        return np.hstack([obstacles.reshape(self.count, -1), 2 * self.batch.eq_active, place])
