"""A robot compiled for simulation, and where each of its parts is in MuJoCo's arrays."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from realgap.core import inertia
from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, IMU_VELOCITY
from realgap.core.robot import Robot
from realgap.sim import contacts
from realgap.sim.camera import Camera
from realgap.sim.catalog import Catalog
from realgap.sim.contacts import Off
from realgap.sim.ground import BUMPS, FLOOR
from realgap.sim.materials import QUANTITIES, Material
from realgap.sim.mechanism import has_loops
from realgap.sim.meshes import lighten
from realgap.sim.soft import is_soft, soft_bodies
from realgap.sim.unstated import ceilings

Edit = Callable[[mujoco.MjSpec], object]  # adds a floor, obstacles or sites
ODOMETRY = ("odometry.x", "odometry.y", "odometry.yaw")  # m, m, rad, from the starting pose
OBJECT = "realgap/object"  # a loose body that a scene may add, with a free joint of that name
HELD = "held"  # a scene's site, which marks any other loose body as a task's object
TRACKED = ("object.position_x", "object.position_y", "object.position_z")  # m, its centre, world
MARKER = "realgap/marker/"  # starts the name of a site whose position is measured
POSE = (*(f"position_{axis}" for axis in "xyz"), *(f"quat_{part}" for part in "wxyz"))
LONGEST_STEP = 0.005  # s, by default
GAP_INERTIA = 0.01  # as a share of the joint's; it keeps two hinges on one axis distinct
GAP_KINDS = ("/backlash", "/compliance")
BEARING = "/bearing_friction"


class Rig:
    """The compiled model. A joint in `loose` gets a second hinge, for backlash and twist.

    Without a scene, contacts are `contacts.usual`: the file's own, unless the robot is alone.
    With `bearings`, each step works out the forces between the links, `cfrc_int`.
    """

    def __init__(
        self,
        robot: Robot,
        timestep: float | None = None,
        scene: Edit | None = None,
        loose: Sequence[str] = (),
        camera: Camera | None = None,
        bearings: bool = False,
    ) -> None:
        self.bearings = bearings
        self.robot, self.scene, self.loose, self.camera = robot, scene, tuple(loose), camera
        self.spec = mujoco.MjSpec.from_string(robot.mjcf, assets=dict(robot.assets))
        # Both the stability of a soft body and its numerical damping depend on the time step.
        longest = min(LONGEST_STEP, self.spec.option.timestep if robot.soft else math.inf)
        self.timestep = timestep or robot.period / math.ceil(robot.period / longest - 1e-9)
        lighten(self.spec)
        original = self.spec.compile()
        self._prepare(original)
        self.model = model = self.spec.compile()
        for frames in (model.body_sameframe, model.geom_sameframe, model.site_sameframe):
            frames[:] = 0  # These shortcuts would ignore a changed centre of mass.

        joints = [model.joint(joint.name) for joint in robot.joints]
        self.joint_ids = np.array([joint.id for joint in joints], int)
        self.qpos, self.dofs = model.jnt_qposadr[self.joint_ids], model.jnt_dofadr[self.joint_ids]
        gaps = np.array([model.joint(f"{name}/gap").id for name in loose], int)
        self.gap_qpos, self.gap_dofs = model.jnt_qposadr[gaps], model.jnt_dofadr[gaps]
        self.gap_joints = np.array([joints.index(model.joint(name)) for name in loose], int)
        self.home = model.qpos0.copy()
        for k in range(original.njnt):
            start, own = original.jnt_qposadr[k], model.joint(original.joint(k).name)
            pose = original.key("home").qpos[start : start + len(own.qpos0)]
            self.home[own.qposadr[0] :][: len(pose)] = pose
            if own.type[0] == mujoco.mjtJoint.mjJNT_FREE and self.spec.geom(FLOOR):
                self.home[own.qposadr[0] + 2] -= robot.ground
        floors = {FLOOR, BUMPS, *contacts.Surroundings.of(self.spec).floors}
        self.floors = np.flatnonzero([model.geom(g).name in floors for g in range(model.ngeom)])
        self.imu = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "imu")  # or else -1
        if self.imu >= 0 and model.body_treeid[model.site_bodyid[self.imu]] < 0:
            self.imu = -1  # Nothing moves it.
        self.object = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, OBJECT)  # or else -1
        # Its place and then its attitude in `qpos`, and its velocity and then spin in `qvel`.
        self.object_qpos, self.object_dofs = np.zeros((2, 0), int)
        if self.object >= 0:
            self.object_qpos = model.joint(OBJECT).qposadr[0] + np.arange(7)
            self.object_dofs = model.joint(OBJECT).dofadr[0] + np.arange(6)
        self.soft = is_soft(model)  # by body
        self.bodies = np.setdiff1d(np.flatnonzero(model.body_jntnum * ~self.soft), self.object)
        self._body_inertias, self.apart = self._lump()
        others = [model.geom(n).bodyid[0] for n in robot.surroundings if self.spec.geom(n)]
        others += model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE].tolist()
        others = [body for body in others if not self.soft[body]]
        own = np.flatnonzero(~np.isin(model.body_rootid[self.bodies], model.body_rootid[others]))
        self.carrier = 0 if robot.floating or not len(own) else own[-1]  # of a payload, in `bodies`

    def with_gaps(self, names: Sequence[str]) -> "Rig":
        """A rig that can simulate these parameters."""
        stems = {name.rpartition("/")[0] for name in names if name.endswith(GAP_KINDS)}
        loose = tuple(j.name for j in self.robot.joints if f"joint/{j.name}" in stems)
        bearings = any(name.endswith(BEARING) for name in names)
        if (loose, bearings) == (self.loose, self.bearings):
            return self
        return self.changed(loose=loose, bearings=bearings)

    def changed(self, **changes: Any) -> "Rig":
        """Compiled again, with other values for some of the constructor's arguments."""
        names = "robot", "timestep", "scene", "loose", "camera", "bearings"
        return Rig(**{name: getattr(self, name) for name in names} | changes)

    @property
    def handles(self) -> bool:
        """Whether the scene has an object for the robot to handle."""
        return self.object >= 0 or bool(self.spec.site(f"realgap/{HELD}"))

    def mode(self, *modes: str) -> np.ndarray:
        """Which actuators have one of these modes."""
        return np.array([actuator.mode in modes for actuator in self.robot.actuators], bool)

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """Everything that the simulator can measure, but for a lidar."""
        joints = [f"{j.name}.{q}" for q in ("position", "velocity") for j in self.robot.joints]
        imu = (*GYRO, *ACCEL, *IMU_QUAT, *IMU_VELOCITY) if self.imu >= 0 else ()
        base = (*BASE_POSITION, *BASE_QUAT, *ODOMETRY) if self.robot.floating else ()
        motors = [self.robot.actuators[k].name for k in self.transmissions]
        motors = [f"{name}.{q}" for q in ("position", "velocity") for name in motors]
        tracked = [f"{name}.{quantity}" for name in self.tracked for quantity in POSE]
        tracked += [f"{name}.{quantity}" for name in self.markers for quantity in POSE[:3]]
        return (*joints, *motors, *imu, *base, *tracked)

    @cached_property
    def markers(self) -> dict[str, int]:
        """Each tracked point's name in channels, and its site."""
        names = [self.model.site(site).name for site in range(self.model.nsite)]
        return {n.removeprefix(MARKER): k for k, n in enumerate(names) if n.startswith(MARKER)}

    @cached_property
    def materials(self) -> dict[str, Material]:
        """Of each soft body, by its name."""
        found = soft_bodies(self.model)
        return {soft.name: Material.of(self.spec, self.model, soft) for soft in found}

    @cached_property
    def transmissions(self) -> np.ndarray:
        """The model's own actuators that have a length, which an encoder on the motor reads."""
        kinds = [mujoco.mjtTrn.mjTRN_SITE, mujoco.mjtTrn.mjTRN_BODY]
        return np.flatnonzero(self.mode("native") & ~np.isin(self.model.actuator_trntype, kinds))

    @cached_property
    def tracked(self) -> dict[str, int]:
        """Each loose body's name in channels, and where its pose starts in `qpos`."""
        model, found = self.model, {}
        for joint in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)[
            self.robot.floating :
        ]:
            if self.soft[model.jnt_bodyid[joint]]:
                continue
            name = model.body(model.jnt_bodyid[joint]).name.removeprefix("realgap/")
            taken = name in ("base", "imu") or (
                name == "object" and 0 <= self.object != model.jnt_bodyid[joint]
            )
            found[name + "_body" * bool(taken)] = int(model.jnt_qposadr[joint])
        return found

    @cached_property
    def slack(self) -> np.ndarray:
        """Which degrees of freedom a closed loop sets: those of the robot that have no motor."""
        model, driven = self.model, np.array([not a.passive for a in self.robot.actuators], bool)
        slack = (model.jnt_type[model.dof_jntid] != mujoco.mjtJoint.mjJNT_FREE) & has_loops(model)
        slack[self.dofs[driven[: len(self.dofs)]]] = slack[self.gap_dofs] = False
        return slack & ~self.soft[model.dof_bodyid]

    @cached_property
    def catalog(self) -> Catalog:
        model, robot = self.model, self.robot
        members = {
            "body": [model.body(body).name for body in self.bodies],
            "joint": [joint.name for joint in robot.joints],
            "motor": [actuator.name for actuator in robot.actuators],
            "sensor": self.channels,
            "tendon": [model.tendon(k).name or f"tendon{k}" for k in range(model.ntendon)],
            "soft": list(self.materials),
        }
        efforts = np.array([actuator.max_effort for actuator in robot.actuators])
        stated = {
            **{f"body/{q}": self._body_inertias[:, k] for k, q in enumerate(inertia.QUANTITIES)},
            "joint/armature": model.dof_armature[self.dofs],
            "joint/friction": model.dof_frictionloss[self.dofs],
            "joint/damping": model.dof_damping[self.dofs],
            "tendon/friction": model.tendon_frictionloss,
            "tendon/damping": model.tendon_damping,
            "tendon/armature": model.tendon_armature,
            **{f"soft/{q}": [getattr(m, q) for m in self.materials.values()] for q in QUANTITIES},
            # A torque command is limited by the policy, and a logged one is applied as logged.
            "motor/max_effort": np.where(self.mode("position", "velocity"), efforts, np.inf),
            "world/gravity": np.linalg.norm(model.opt.gravity),
        }
        moved = model.body_subtreemass[model.dof_bodyid[self.dofs]]
        return Catalog(members, stated, ceilings(robot, moved, self.inertias[self.dofs]))

    @cached_property
    def down(self) -> np.ndarray:
        """The direction of gravity, or zero if the model has none."""
        gravity = self.model.opt.gravity * (not self.model.opt.disableflags & Off.mjDSBL_GRAVITY)
        return gravity / max(float(np.linalg.norm(gravity)), 1e-9)

    @cached_property
    def inertias(self) -> np.ndarray:
        """The diagonal of the mass matrix at home, one entry a degree of freedom."""
        data = mujoco.MjData(self.model)
        data.qpos = self.home
        mujoco.mj_forward(self.model, data)
        return data.M[self.model.M_rowadr + self.model.M_rownnz - 1]

    def follow(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Put mimic joints where their leaders say, in (rows, nq) and (rows, nv)."""
        model = self.model
        for k in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0):
            if model.eq_obj2id[k] >= 0:
                pair = [model.eq_obj1id[k], model.eq_obj2id[k]]
                (own, leader), (own_dof, leader_dof) = (
                    model.jnt_qposadr[pair],
                    model.jnt_dofadr[pair],
                )
                curve = np.polynomial.Polynomial(model.eq_data[k, :5])
                travel = qpos[:, leader] - model.qpos0[leader]
                qpos[:, own] = model.qpos0[own] + curve(travel)
                qvel[:, own_dof] = curve.deriv()(travel) * qvel[:, leader_dof]

    def _prepare(self, original: mujoco.MjModel) -> None:
        spec = self.spec
        spec.option.timestep = self.timestep
        if not any(flex.young for flex in spec.flexes):  # MuJoCo refuses it for elasticity.
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        spec.option.disableflags |= Off.mjDSBL_ISLAND | Off.mjDSBL_SENSOR
        spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)  # It needs islands.
        for leftover in [*spec.keys, *spec.sensors]:
            spec.delete(leftover)
        for name in self.loose:
            joint, dof = spec.joint(name), original.joint(name).dofadr[0]
            gap = joint.parent.add_joint(name=f"{name}/gap", type=joint.type, axis=joint.axis)
            gap.pos, gap.limited = joint.pos, mujoco.mjtLimited.mjLIMITED_FALSE
            gap.frictionloss, gap.damping[:], gap.stiffness[:] = 0, 0, 0
            gap.armature = GAP_INERTIA * original.dof_M0[dof]
        for joint in spec.joints:
            # With MuJoCo's default softness, dry friction creeps instead of holding.
            joint.solref_friction = [2 * self.timestep, 1]
            joint.solimp_friction = [0.999, 0.999, 0.001, 0.5, 2]
        soft = is_soft(original)
        for body in spec.bodies[1:]:
            if not soft[body.id]:
                body.simple = False
        floors, world = contacts.Surroundings.of(spec).floors, spec.worldbody
        stated = [*world.bodies, *(geom for geom in world.geoms if geom.name not in floors)]
        (self.scene or contacts.usual)(spec)
        if self.robot.ground and spec.geom(FLOOR):  # The world rises or sinks to a task's floor.
            for part in stated:
                part.pos[2] -= self.robot.ground
            for flex in spec.flexes:
                for vertex in np.flatnonzero(np.equal(list(flex.vertbody), "world")):
                    flex.vert[3 * vertex + 2] -= self.robot.ground
        if self.camera:
            self.camera.add_to(spec)
        if self.bearings:  # MuJoCo works them out only for a sensor of acceleration.
            sensor = spec.add_sensor(type=mujoco.mjtSensor.mjSENS_FRAMELINACC)
            sensor.objtype, sensor.objname = mujoco.mjtObj.mjOBJ_XBODY, "world"
            spec.option.disableflags &= ~int(Off.mjDSBL_SENSOR)
        spec.compiler.fusestatic = True

    def _lump(self) -> tuple[np.ndarray, np.ndarray]:
        """Move the inertia of welded parts into the body that carries them.

        Returns each body's in all, (bodies, 10), and that of its parts which stay apart.
        """
        model, data = self.model, mujoco.MjData(self.model)
        mujoco.mj_kinematics(model, data)
        lumps, apart = np.zeros((2, len(self.bodies), 10))
        fluid = model.opt.density or model.opt.viscosity
        for row, body in enumerate(self.bodies):
            frame = data.xmat[body].reshape(3, 3)
            for part in np.flatnonzero(model.body_weldid == body):
                axes = frame.T @ data.ximat[part].reshape(3, 3)
                centre = frame.T @ (data.xipos[part] - data.xpos[body])
                tensor = axes @ np.diag(model.body_inertia[part]) @ axes.T
                lumps[row] += (own := inertia.pack(model.body_mass[part], centre, tensor))
                if stays_apart(model, part):
                    apart[row] += own
                elif part != body:
                    model.body_mass[part], model.body_inertia[part] = 0, 0
        lumps[:, 0] = np.maximum(lumps[:, 0], apart[:, 0] + 1e-9)
        if not fluid:  # There nothing moved, and a body's axes of inertia are those of its drag.
            for field, value in inertial_fields(*inertia.unpack(lumps - apart)).items():
                getattr(model, field)[self.bodies] = value
        mujoco.mj_setConst(model, data)
        return lumps, apart


def stays_apart(model: mujoco.MjModel, part: int | np.integer) -> bool:
    """Whether a welded part keeps its own inertia, on which drag or its own `gravcomp` depends."""
    link, fluid = model.body_weldid[part], model.opt.density or model.opt.viscosity
    return bool(part != link and (fluid or model.body_gravcomp[part] != model.body_gravcomp[link]))


def inertial_fields(
    mass: np.ndarray, centre: np.ndarray, tensor: np.ndarray
) -> dict[str, np.ndarray]:
    """The fields of a MuJoCo model that hold these masses, centres and inertias about them."""
    moments, axes = np.linalg.eigh(tensor)
    axes *= np.sign(np.linalg.det(axes))[..., None, None]
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(axes, (-2, -1), (0, 1))
    # Each row is the quaternion times one of its own elements. The longest is the most exact.
    rows = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    longest = np.argmax(np.sum(rows**2, axis=1), axis=0)
    quat = np.moveaxis(np.take_along_axis(rows, longest[None, None], axis=0)[0], 0, -1)
    quat = quat / np.linalg.norm(quat, axis=-1, keepdims=True)
    return {"body_mass": mass, "body_ipos": centre, "body_inertia": moments, "body_iquat": quat}
