"""One robot in Drake, built from the numbers of its MuJoCo model. No file is read or fetched."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
from pydrake.multibody.plant import (
    AddMultibodyPlantSceneGraph,
    DiscreteContactApproximation,
    Propeller,
)
from pydrake.systems.framework import DiagramBuilder

from realgap.validate.engines.layout import Layout
from realgap.validate.engines.mechanism import Mechanism
from realgap.validate.engines.shapes import add_shapes
from realgap.validate.engines.touch import sensed

CREEP = 0.001  # m/s at which a contact that holds may still slide


class Instant(NamedTuple):
    """A state and what acts on it, in Drake's order and frames."""

    state: np.ndarray  # positions, then velocities
    force: np.ndarray  # on each degree of freedom, as are `damping` and `friction`
    thrust: np.ndarray  # N, of each rotor
    damping: np.ndarray
    friction: np.ndarray


class Twin:
    """With a `timestep` of 0 it flies free and gives accelerations. Otherwise it takes steps.

    `rotors` are numbers of actuators. Height fields are built around the point `near`.
    """

    def __init__(
        self, model: mujoco.MjModel, rotors: Sequence[int], timestep: float, near: np.ndarray
    ) -> None:
        builder = DiagramBuilder()
        plant, scene = AddMultibodyPlantSceneGraph(builder, timestep)
        self.plant, self.parts, self._scene = plant, Mechanism(model, plant), scene
        if timestep:
            plant.SetUseSampledOutputPorts(False)
            plant.set_stiction_tolerance(CREEP)
            # Drake's default takes friction from the step before, and far too much on an impact.
            plant.set_discrete_contact_approximation(DiscreteContactApproximation.kSimilar)
            add_shapes(plant, scene, model, self.parts.bodies, near)
        plant.Finalize()
        if len(rotors):
            builder.AddSystem(propellers := Propeller([self.parts.rotor(a) for a in rotors]))
            poses = propellers.get_body_poses_input_port()
            builder.Connect(plant.get_body_poses_output_port(), poses)
            pushes = plant.get_applied_spatial_force_input_port()
            builder.Connect(propellers.get_output_port(), pushes)
            builder.ExportInput(propellers.get_command_input_port())
        self._diagram, self.layout = builder.Build(), Layout(model, self.parts.joints)
        self._root = self._diagram.CreateDefaultContext()
        self.context = context = plant.GetMyContextFromRoot(self._root)
        port = plant.get_applied_generalized_force_input_port()
        self._inputs: list[Any] = [port.FixValue(context, np.zeros(model.nv))]
        if len(rotors):
            port = self._diagram.get_input_port()
            self._inputs.append(port.FixValue(self._root, np.zeros(len(rotors))))
        if self.parts.brakes:  # They aim at standing still.
            port = plant.get_desired_state_input_port(self.parts.instance)
            port.FixValue(context, np.zeros(port.size()))
        self._damping = self._friction = b""  # as last set; comparing bytes is quickest

    def step(self, now: Instant) -> np.ndarray:
        """The next state. Drake raises `RuntimeError` if its solver fails."""
        self._load(now)
        self.context.SetDiscreteState(now.state)
        return self.plant.EvalUniquePeriodicDiscreteUpdate(self.context).value()

    def touches(self) -> np.ndarray:
        """What the model's contact sensors read in the last step."""
        contacts = self.plant.get_contact_results_output_port().Eval(self.context)
        return sensed(self.parts.model, contacts, self._scene.model_inspector())

    def acceleration(self, now: Instant) -> np.ndarray:
        self._load(now)
        self.context.SetContinuousState(now.state)
        return self.plant.EvalTimeDerivatives(self.context).CopyToVector()[self.layout.size :]

    def net_force(self, now: Instant) -> np.ndarray:
        """All that accelerates each degree of freedom."""
        return self.acceleration(now) @ self.plant.CalcMassMatrix(self.context)

    def poses(self, qpos: np.ndarray) -> np.ndarray:
        """(bodies, 3, 4): each one's rotation and position in the world."""
        self.plant.SetPositions(self.context, self.layout.drake_positions(qpos[None])[0])
        return np.array(
            [b.EvalPoseInWorld(self.context).GetAsMatrix34() for b in self.parts.bodies]
        )

    def _load(self, now: Instant) -> None:
        for port, values in zip(self._inputs, (now.force, now.thrust), strict=False):
            port.GetMutableData().get_mutable_value().SetFromVector(values)
        if (damping := now.damping.tobytes()) != self._damping:
            for joint in self.parts.joints:
                own: Any = now.damping[joint.velocity_start() :][: joint.num_velocities()]
                joint.SetDampingVector(self.context, own)
        if (friction := now.friction.tobytes()) != self._friction:
            for dof, brake in self.parts.brakes.items():
                brake.set_effort_limit(max(now.friction[self.layout.speeds[dof]], 1e-12))
        self._damping, self._friction = damping, friction
