"""One robot in Drake, built from the numbers of its MuJoCo model. No file is read or fetched."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from pydrake.common.eigen_geometry import Quaternion
from pydrake.math import RigidTransform, RollPitchYaw
from pydrake.multibody import tree
from pydrake.multibody.plant import AddMultibodyPlantSceneGraph, Propeller, PropellerInfo
from pydrake.systems.framework import DiagramBuilder

from realgap.core import inertia
from realgap.validate.engines.gaps import is_coupler
from realgap.validate.engines.pairs import Off, disabled
from realgap.validate.engines.shapes import add_shapes, pose

FREE, BALL, SLIDE, HINGE = range(4)  # MuJoCo's kinds of joint
CREEP = 0.001  # m/s at which a contact that holds may still slide
# Drake has no dry friction in joints. A damper whose force is limited is the same thing, if it
# is this many times stronger than one that would stop the joint in a step.
BRAKE = 300.0


class Load(NamedTuple):
    """What acts during a step. All but `thrust` have one entry a MuJoCo degree of freedom."""

    force: np.ndarray
    thrust: np.ndarray  # N, of each rotor
    damping: np.ndarray
    friction: np.ndarray


class Twin:
    """Takes and gives states in MuJoCo's order and frames.

    `rotors` are actuators. With a `timestep` of 0 it flies free, with no contact, stop, tie or dry
    friction, and gives accelerations. Height fields are built around the point `near`.
    """

    def __init__(
        self, model: mujoco.MjModel, rotors: Sequence[int], timestep: float, near: np.ndarray
    ) -> None:
        builder = DiagramBuilder()
        self.model, (self.plant, scene) = model, AddMultibodyPlantSceneGraph(builder, timestep)
        plant, self.bodies, self.joints = self.plant, [self.plant.world_body()], []
        self._brakes: dict[int, tree.JointActuator] = {}
        self._instance = plant.AddModelInstance("robot")
        weighed = not model.opt.disableflags & int(Off.mjDSBL_GRAVITY)
        plant.mutable_gravity_field().set_gravity_vector(model.opt.gravity * weighed)
        for body in range(1, model.nbody):
            self._add_body(body, timestep)
        if timestep:
            plant.SetUseSampledOutputPorts(False)
            plant.set_stiction_tolerance(CREEP)
            add_shapes(plant, scene, model, self.bodies, near)
            self._add_ties()
        plant.Finalize()
        if len(rotors):
            propellers = builder.AddSystem(Propeller([self._rotor(a) for a in rotors]))
            builder.Connect(
                plant.get_body_poses_output_port(), propellers.GetInputPort("body_poses")
            )
            builder.Connect(
                propellers.get_output_port(), plant.get_applied_spatial_force_input_port()
            )
            builder.ExportInput(propellers.get_command_input_port())
        self._diagram = builder.Build()
        self._root = self._diagram.CreateDefaultContext()
        self._context = plant.GetMyContextFromRoot(self._root)
        if self._brakes:
            port = plant.get_desired_state_input_port(self._instance)
            port.FixValue(self._context, np.zeros(port.size()))
        self._damping, self._friction = np.zeros(model.nv), model.dof_frictionloss.copy()
        self._address()

    def step(self, qpos: np.ndarray, qvel: np.ndarray, load: Load) -> tuple[np.ndarray, np.ndarray]:
        """The next positions and velocities. Drake raises `RuntimeError` if its solver fails."""
        self._set(qpos, qvel, load)
        state = self.plant.EvalUniquePeriodicDiscreteUpdate(self._context).value()
        qpos = state[self.positions] + self._zero
        for own, theirs, _, kind in self._turning:
            if kind == BALL:
                qpos[own] = RollPitchYaw(state[theirs]).ToQuaternion().wxyz()
            qpos[own] /= np.linalg.norm(qpos[own])
        return qpos, self._to_mujoco(qpos, state[self.plant.num_positions() :])

    def acceleration(self, qpos: np.ndarray, qvel: np.ndarray, load: Load) -> np.ndarray:
        self._set(qpos, qvel, load)
        rates = self.plant.EvalTimeDerivatives(self._context).CopyToVector()
        return self._to_mujoco(qpos, rates[self.plant.num_positions() :])

    def net_force(self, qpos: np.ndarray, qvel: np.ndarray, load: Load) -> np.ndarray:
        """The mass matrix times the acceleration, on each degree of freedom."""
        self._set(qpos, qvel, load)
        rates = self.plant.EvalTimeDerivatives(self._context).CopyToVector()
        mass = self.plant.CalcMassMatrix(self._context)
        return self._to_mujoco(qpos, mass @ rates[self.plant.num_positions() :])

    def poses(self, qpos: np.ndarray) -> np.ndarray:
        """(bodies, 3, 4): each one's rotation and position in the world."""
        self.plant.SetPositions(self._context, self._positions(qpos))
        return np.array(
            [body.EvalPoseInWorld(self._context).GetAsMatrix34() for body in self.bodies]
        )

    def _set(self, qpos: np.ndarray, qvel: np.ndarray, load: Load) -> None:
        plant, context, model = self.plant, self._context, self.model
        state = np.concatenate([self._positions(qpos), self._to_drake(qpos, qvel)])
        plant.SetPositionsAndVelocities(context, state)
        port = plant.get_applied_generalized_force_input_port()
        port.FixValue(context, self._to_drake(qpos, load.force))
        if len(load.thrust):
            self._diagram.get_input_port().FixValue(self._root, load.thrust)
        for j in set(model.dof_jntid[load.damping != self._damping].tolist()):
            damping = np.zeros(model.nv)
            damping[self.speeds] = load.damping
            own = damping[self.joints[j].velocity_start() :][: self.joints[j].num_velocities()]
            self.joints[j].SetDampingVector(context, own)
        for dof in self._brakes.keys() & np.flatnonzero(load.friction != self._friction).tolist():
            self._brakes[dof].set_effort_limit(max(load.friction[dof], 1e-12))
        self._damping[:], self._friction[:] = load.damping, load.friction

    def _address(self) -> None:
        """Where each of MuJoCo's positions and velocities is in Drake's."""
        model, self._turning = self.model, []
        self.positions, self.speeds = np.zeros(model.nq, int), np.zeros(model.nv, int)
        self._zero = np.zeros(model.nq)  # Drake's joints count from the pose that was drawn.
        for j, joint in enumerate(self.joints):
            q, v, kind = model.jnt_qposadr[j], model.jnt_dofadr[j], model.jnt_type[j]
            position, speed = joint.position_start(), joint.velocity_start()
            if kind in (SLIDE, HINGE):
                self.positions[q], self.speeds[v], self._zero[q] = position, speed, model.qpos0[q]
                continue
            if kind == FREE:  # Drake puts the rotation first.
                self.positions[q : q + 3] = position + np.arange(4, 7)
                self.speeds[v : v + 3] = speed + np.arange(3, 6)
                q, v = q + 3, v + 3
            # A ball has three angles in Drake, which stand in for the quaternion until converted.
            self.positions[q : q + 4] = position + np.array([0, 1, 2, 3 if kind == FREE else 2])
            self.speeds[v : v + 3] = speed + np.arange(3)
            angles, spin = slice(position, position + 3), slice(v, v + 3)
            self._turning.append((slice(q, q + 4), angles, spin, kind))

    def _positions(self, qpos: np.ndarray) -> np.ndarray:
        positions = np.empty(self.plant.num_positions())
        positions[self.positions] = qpos - self._zero
        for own, theirs, _, kind in self._turning:
            if kind == BALL:
                positions[theirs] = RollPitchYaw(Quaternion(qpos[own])).vector()
        return positions

    def _to_drake(self, qpos: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """MuJoCo gives spins and torques in the frame that turns, and Drake in the outer one."""
        turned, theirs = vector.copy(), np.empty(len(vector))
        for own, _, spin, _ in self._turning:
            mujoco.mju_rotVecQuat(turned[spin], vector[spin], qpos[own])
        theirs[self.speeds] = turned
        return theirs

    def _to_mujoco(self, qpos: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        vector = theirs[self.speeds]
        for own, _, spin, _ in self._turning:
            mujoco.mju_rotVecQuat(vector[spin], vector[spin].copy(), qpos[own] * [1, -1, -1, -1])
        return vector

    def _add_body(self, b: int, timestep: float) -> None:
        model, plant = self.model, self.plant
        axes = pose(model.body_ipos[b], model.body_iquat[b]).rotation().matrix()
        mass, centre = model.body_mass[b], model.body_ipos[b]
        spread = axes * model.body_inertia[b] @ axes.T / (mass or 1)
        unit = tree.UnitInertia(*inertia.pack(np.array(1.0), centre, spread)[4:])
        own = plant.AddRigidBody(
            str(b), self._instance, tree.SpatialInertia(mass, centre, unit, True)
        )
        self.bodies.append(own)
        link, place = (
            self.bodies[model.body_parentid[b]],
            pose(model.body_pos[b], model.body_quat[b]),
        )
        joints = range(model.body_jntadr[b], model.body_jntadr[b] + model.body_jntnum[b])
        if not joints:
            plant.AddJoint(tree.WeldJoint(f"weld {b}", link.body_frame(), own.body_frame(), place))
        for j in joints:  # Drake allows a body one joint, so links without mass lie between them.
            child = own if j == joints[-1] else plant.AddRigidBody(f"{b}/{j}", self._instance)
            anchor = RigidTransform(model.jnt_pos[j])
            sides = {"parent": (link, place @ anchor), "child": (child, anchor)}
            frames = [
                body.body_frame()
                if model.jnt_type[j] == FREE
                else plant.AddFrame(tree.FixedOffsetFrame(f"{side} {j}", body.body_frame(), at))
                for side, (body, at) in sides.items()
            ]
            self._add_joint(j, frames, timestep)
            link, place = child, RigidTransform()

    def _add_joint(self, j: int, frames: list[tree.Frame], timestep: float) -> None:
        model, plant, kind = self.model, self.plant, self.model.jnt_type[j]
        if kind in (FREE, BALL):
            turning = tree.QuaternionFloatingJoint if kind == FREE else tree.BallRpyJoint
            self.joints.append(plant.AddJoint(turning(str(j), *frames)))
            return
        plain, dof = (
            tree.RevoluteJoint if kind == HINGE else tree.PrismaticJoint,
            model.jnt_dofadr[j],
        )
        joint = plant.AddJoint(plain(str(j), *frames, model.jnt_axis[j]))
        self.joints.append(joint)
        if timestep and model.jnt_limited[j] and not disabled(model, Off.mjDSBL_LIMIT):
            low, high = model.jnt_range[j] - model.qpos0[model.jnt_qposadr[j]]
            joint.set_position_limits([low], [high])
        friction = model.dof_frictionloss[dof] * (not disabled(model, Off.mjDSBL_FRICTIONLOSS))
        rotor = plant.AddJointActuator(str(j), joint, friction or np.inf)
        rotor.set_default_rotor_inertia(model.dof_armature[dof])
        if timestep and friction:
            gain = BRAKE * model.dof_M0[dof] / timestep
            rotor.set_controller_gains(tree.PdControllerGains(p=0, d=gain))
            self._brakes[dof] = rotor

    def _add_ties(self) -> None:
        model, plant, Eq = self.model, self.plant, mujoco.mjtEq
        for e in np.flatnonzero(model.eq_active0 * (not disabled(model, Off.mjDSBL_EQUALITY))):
            ends, data = (model.eq_obj1id[e], model.eq_obj2id[e]), model.eq_data[e]
            if is_coupler(model, e):
                plant.AddCouplerConstraint(*(self.joints[j] for j in ends), data[1], data[0])
            elif Eq(model.eq_type[e]) in (Eq.mjEQ_CONNECT, Eq.mjEQ_WELD):
                if model.eq_objtype[e] == mujoco.mjtObj.mjOBJ_SITE:
                    (a, on_a), (b, on_b) = map(self._site, ends)
                elif model.eq_type[e] == Eq.mjEQ_WELD:
                    a, b = (self.bodies[end] for end in ends)
                    on_a, on_b = pose(data[3:6], data[6:10]), RigidTransform(data[:3])
                else:
                    a, b = (self.bodies[end] for end in ends)
                    on_a, on_b = RigidTransform(data[:3]), RigidTransform(data[3:6])
                if model.eq_type[e] == Eq.mjEQ_WELD:
                    plant.AddWeldConstraint(a, on_a, b, on_b)
                else:
                    plant.AddBallConstraint(a, on_a.translation(), b, on_b.translation())

    def _site(self, site: int) -> tuple[tree.RigidBody, RigidTransform]:
        view = self.model.site(site)
        return self.bodies[view.bodyid[0]], pose(view.pos, view.quat)

    def _rotor(self, a: int) -> PropellerInfo:
        (body, place), gear = (
            self._site(self.model.actuator_trnid[a, 0]),
            self.model.actuator_gear[a],
        )
        return PropellerInfo(body.index(), place, gear[2], gear[5])
