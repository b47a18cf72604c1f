"""A MuJoCo model's bodies, joints and ties, added to a Drake plant number by number."""

import mujoco
import numpy as np
from pydrake.math import RigidTransform
from pydrake.multibody import tree
from pydrake.multibody.plant import MultibodyPlant, PropellerInfo

from realgap.core import inertia
from realgap.sim.contacts import Off, disabled
from realgap.validate.engines.gaps import is_coupler
from realgap.validate.engines.layout import BALL, FREE, HINGE
from realgap.validate.engines.shapes import pose

Eq = mujoco.mjtEq
# Drake has no dry friction in joints. A damper whose force is limited is the same thing, if it
# is this many times stronger than one that would stop the joint in a step.
BRAKE = 300.0


class Mechanism:
    """`bodies` and `joints` are in MuJoCo's order. A continuous plant gets no constraints."""

    def __init__(self, model: mujoco.MjModel, plant: MultibodyPlant) -> None:
        self.model, self.plant, self.instance = model, plant, plant.AddModelInstance("robot")
        # A tie to the world itself crashes Drake 1.51, so a body welded to it stands in.
        self.bodies = [plant.AddRigidBody("ground", self.instance)]
        plant.WeldFrames(plant.world_frame(), self.bodies[0].body_frame())
        self.joints: list[tree.Joint] = []
        self.brakes: dict[int, tree.JointActuator] = {}  # by MuJoCo's degree of freedom
        weighed = not model.opt.disableflags & int(Off.mjDSBL_GRAVITY)
        plant.mutable_gravity_field().set_gravity_vector(model.opt.gravity * weighed)
        for body in range(1, model.nbody):
            self._add_body(body)
        for tie in np.flatnonzero(model.eq_active0 * self._obeys(Off.mjDSBL_EQUALITY)):
            self._add_tie(int(tie))

    def rotor(self, actuator: int) -> PropellerInfo:
        body, place = self._site(self.model.actuator_trnid[actuator, 0])
        return PropellerInfo(body.index(), place, *self.model.actuator_gear[actuator, [2, 5]])

    def _obeys(self, constraint: mujoco.mjtDisableBit) -> bool:
        return self.plant.time_step() > 0 and not disabled(self.model, constraint)

    def _add_body(self, b: int) -> None:
        model, plant = self.model, self.plant
        mass, centre = model.body_mass[b], model.body_ipos[b]
        axes = pose(centre, model.body_iquat[b]).rotation().matrix()
        spread = axes * model.body_inertia[b] @ axes.T / (mass or 1)
        unit = tree.UnitInertia(*inertia.pack(np.array(1.0), centre, spread)[4:])
        solid = tree.SpatialInertia(mass, centre, unit, skip_validity_check=True)
        own = plant.AddRigidBody(str(b), self.instance, solid)
        link = self.bodies[model.body_parentid[b]]
        place = pose(model.body_pos[b], model.body_quat[b])
        self.bodies.append(own)
        joints = range(model.body_jntadr[b], model.body_jntadr[b] + model.body_jntnum[b])
        if not joints:
            plant.AddJoint(tree.WeldJoint(f"weld {b}", link.body_frame(), own.body_frame(), place))
        for j in joints:  # Drake allows a body one joint, so links without mass lie between them.
            child = own if j == joints[-1] else plant.AddRigidBody(f"{b}/{j}", self.instance)
            anchor = RigidTransform(model.jnt_pos[j])
            frames: tuple[tree.Frame, tree.Frame] = plant.world_frame(), child.body_frame()
            if model.jnt_type[j] != FREE:
                outer = tree.FixedOffsetFrame(f"outer {j}", link.body_frame(), place @ anchor)
                inner = tree.FixedOffsetFrame(f"inner {j}", child.body_frame(), anchor)
                frames = plant.AddFrame(outer), plant.AddFrame(inner)
            self.joints.append(self._add_joint(j, *frames))
            link, place = child, RigidTransform()

    def _add_joint(self, j: int, outer: tree.Frame, inner: tree.Frame) -> tree.Joint:
        model, plant, kind = self.model, self.plant, self.model.jnt_type[j]
        if kind in (FREE, BALL):
            turning = tree.QuaternionFloatingJoint if kind == FREE else tree.BallRpyJoint
            return plant.AddJoint(turning(str(j), outer, inner))
        plain = tree.RevoluteJoint if kind == HINGE else tree.PrismaticJoint
        joint = plant.AddJoint(plain(str(j), outer, inner, model.jnt_axis[j]))
        if model.jnt_limited[j] and self._obeys(Off.mjDSBL_LIMIT):
            low, high = model.jnt_range[j, :, None] - model.qpos0[model.jnt_qposadr[j]]
            joint.set_position_limits(low, high)
        dof = model.jnt_dofadr[j]
        friction = model.dof_frictionloss[dof] * self._obeys(Off.mjDSBL_FRICTIONLOSS)
        gearbox = plant.AddJointActuator(str(j), joint, friction or np.inf)
        gearbox.set_default_rotor_inertia(model.dof_armature[dof])
        if friction:
            gain = BRAKE * model.dof_M0[dof] / plant.time_step()
            gearbox.set_controller_gains(tree.PdControllerGains(p=0, d=gain))
            self.brakes[dof] = gearbox
        return joint

    def _add_tie(self, e: int) -> None:
        model, plant, kind = self.model, self.plant, Eq(self.model.eq_type[e])
        ends, data = (model.eq_obj1id[e], model.eq_obj2id[e]), model.eq_data[e]
        if is_coupler(model, e):
            plant.AddCouplerConstraint(self.joints[ends[0]], self.joints[ends[1]], data[1], data[0])
        if kind not in (Eq.mjEQ_CONNECT, Eq.mjEQ_WELD):
            return
        if model.eq_objtype[e] == mujoco.mjtObj.mjOBJ_SITE:
            (a, on_a), (b, on_b) = map(self._site, ends)
        else:
            a, b = (self.bodies[end] for end in ends)
            on_a, on_b = RigidTransform(data[:3]), RigidTransform(data[3:6])
            if kind == Eq.mjEQ_WELD:  # It stores its anchors the other way round.
                on_a, on_b = pose(data[3:6], data[6:10]), on_a
        if kind == Eq.mjEQ_WELD:
            plant.AddWeldConstraint(a, on_a, b, on_b)
        else:
            plant.AddBallConstraint(a, on_a.translation(), b, on_b.translation())

    def _site(self, site: int) -> tuple[tree.RigidBody, RigidTransform]:
        view = self.model.site(site)
        return self.bodies[view.bodyid[0]], pose(view.pos, view.quat)
