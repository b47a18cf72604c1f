"""Many copies of a robot, each with its own parameters, stepped on all cores."""

import contextlib
import copy
import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from realgap.core import inertia, rotation
from realgap.core.program import Op
from realgap.sim.catalog import Values
from realgap.sim.drive import Drive
from realgap.sim.materials import SOFT
from realgap.sim.objects import configure_object
from realgap.sim.rig import GAP_INERTIA, Rig, inertial_fields
from realgap.sim.surfaces import configure_surfaces
from realgap.sim.tyres import Tyres

INERTIAL = tuple(f"body/{quantity}" for quantity in inertia.QUANTITIES)
SHIFT = tuple(f"body/shift_{axis}" for axis in "xyz")
DRAG = tuple(f"base/drag_{axis}" for axis in "xyz")
RUNAWAY = 1e3  # rad/s or m/s: no robot, only a diverged simulation, moves this fast
# The cores that this process may use, which in a container can be far fewer than the machine's.
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
if os.environ.get("OMP_NUM_THREADS", "").isdecimal():  # as job schedulers set it
    THREADS = int(os.environ["OMP_NUM_THREADS"])

# A diverged copy is found and counted here. MuJoCo would also print it, and litter a log file.
_logging = mujoco.MjLogConfig.get()
_logging.logto_console = _logging.logto_file = False
_logging.set()


def stop_profiler() -> None:
    """MuJoCo's bindings time each stage of a step, which is half of a small robot's cost.

    They have no switch for it, so this clears the C library's `mjcb_time`. `mjData.timer` then
    stays at zero, until `mujoco.set_mjcb_time(None)` puts their clock back.
    """
    for library in Path(mujoco.__file__).parent.glob("*mujoco.*"):
        ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "mjcb_time").value = None


if mujoco.get_mjcb_time() is None:  # A clock of the user's own stays.
    stop_profiler()


class Physics:
    """True state and parameters. Fitting and training both advance it the same way.

    `names` are the parameters that will be set. The rest keep the model's values.
    """

    engine: Any = Batch

    def __init__(
        self, rig: Rig, names: Sequence[str], count: int, residual: Sequence[Op] = ()
    ) -> None:
        self.rig = rig = rig.with_gaps(names)
        self.count, self.everyone = count, np.arange(count)
        self.values = Values(rig.catalog, names, count)
        model = copy.copy(rig.model)
        model.actuator_gainprm[: len(rig.dofs), 0] = 1  # The drive scales the command itself.
        model.actuator_forcelimited[: len(rig.dofs)] = True
        if tyres := Tyres.of(rig, self.values):
            tyres.release(model)
        self.batch: Batch = self.engine(model, count, THREADS)
        self.qpos, self.qvel = self.batch.qpos, self.batch.qvel
        self.drive = Drive(rig, self.batch, self.values, residual, tyres)
        self.force = np.zeros(self.qvel.shape)  # from outside, on each degree of freedom
        self.wind = np.zeros((count, 3))  # m/s
        self.drive.configure(self.everyone)
        if rig.object >= 0 or model.nsensor > rig.bearings:  # Only what is bound is up to date.
            for name in ("sensordata", "site_xmat", "xpos", "xmat"):
                self.batch.bind(name)
        if rig.markers:
            self.batch.bind("site_xpos")

    def set_parameters(self, rows: np.ndarray, ids: np.ndarray | None = None) -> None:
        """Give each simulation its row of absolute values, one column a name. `ids` rise."""
        ids = self.everyone if ids is None else ids
        values, rig, field = self.values, self.rig, self.batch.expand
        values.write(rows, ids)
        each = ids[:, None]
        if values.has(*INERTIAL, *SHIFT, "base/payload"):
            body = np.stack([values[kind][ids] for kind in INERTIAL], axis=-1)
            body = inertia.less(body, rig.apart) if rig.apart.any() else body
            mass, centre, tensor = inertia.unpack(body)
            centre += np.stack([values[kind][ids] for kind in SHIFT], axis=-1)
            mass[:, rig.carrier] += values["base/payload"][ids, 0]
            for name, value in inertial_fields(mass, centre, tensor).items():
                field(name)[each, rig.bodies] = value
        if values.has("body/length"):
            stated = rig.model.body_pos[rig.bodies]
            field("body_pos")[each, rig.bodies] = stated * values["body/length"][ids, :, None]
        if values.has("joint/armature"):
            field("dof_armature")[each, rig.dofs] = values["joint/armature"][ids]
        field("dof_frictionloss")[each, rig.dofs] = values["joint/friction"][ids]
        if values.has("joint/overtravel"):
            further = values["joint/overtravel"][ids, :, None] * [-1, 1]
            field("jnt_range")[each, rig.joint_ids] = rig.model.jnt_range[rig.joint_ids] + further
        if values.has("world/gravity"):
            field("opt.gravity")[ids] = rig.down * values["world/gravity"][ids]
        if values.has("base/spin_drag") and rig.robot.floating:
            field("dof_damping")[ids, 3:6] = values["base/spin_drag"][ids]
        configure_surfaces(rig, self.batch, values, ids)
        self.drive.configure(ids)
        if has_object := rig.object >= 0:
            configure_object(rig, self.batch, values, ids)
        for member, material in enumerate(rig.materials.values()):
            material.configure(self.batch, values, ids, member)
        weighed = *INERTIAL, *SHIFT, "base/payload", "body/length", "joint/armature", "floor/height"
        if has_object or values.has(*weighed, *SOFT):
            with contextlib.suppress(SimulationError):  # `diverged` finds that copy later.
                self.batch.set_const(ids)
                if (
                    rig.loose
                ):  # A fixed inertia would let a fit believe that it had weighed the rest.
                    turned = field("dof_M0")[each, rig.dofs[rig.gap_joints]]
                    field("dof_armature")[each, rig.gap_dofs] = GAP_INERTIA * turned
                    self.batch.set_const(ids)

    def place(
        self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, command: np.ndarray
    ) -> None:
        """Start these simulations afresh, as if `command` had been held for a long time."""
        self.rig.follow(qpos, qvel)
        self.batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self.qpos[ids], self.qvel[ids], self.force[ids] = qpos, qvel, 0
        self.drive.reset(ids, command)
        with contextlib.suppress(SimulationError):
            stages = mujoco.mjtStage  # Touches need forces, or they would be another copy's.
            last = stages.mjSTAGE_ACC if self.rig.model.nsensor else stages.mjSTAGE_VEL
            self.batch.forward(ids, stage=last)

    def advance(self, commands: Sequence[np.ndarray]) -> None:
        """One substep for each (simulations, actuators) array of commands."""
        drive, batch = self.drive, self.batch
        dragged = self.rig.robot.floating and self.values.has(*DRAG, "base/flapping")
        force = self.force + self._drag() if dragged else self.force
        batch.qfrc_applied = force
        if len(commands) > 1 and not drive.reactive:
            control = np.stack([drive.control(drive.aim(c)) for c in commands], axis=1)
            with contextlib.suppress(SimulationError):
                batch.rollout(len(commands), control, record=())
            return
        for command in commands:
            target = drive.aim(command)
            if drive.reactive:
                batch.ctrl, further = drive.react(target)
                batch.qfrc_applied = force + further
            else:
                batch.ctrl = drive.control(target)
            with contextlib.suppress(SimulationError):
                batch.step()
            if drive.tyres:
                drive.load = drive.tyres.loads(self.qpos, batch.bind("qfrc_constraint"))

    @property
    def position(self) -> np.ndarray:
        """(simulations, joints): the true position of each encoder's shaft."""
        position = self.qpos[:, self.rig.qpos]
        return position + self.drive.twist() if self.rig.loose else position

    @property
    def velocity(self) -> np.ndarray:
        return self.qvel[:, self.rig.dofs]

    def diverged(self) -> np.ndarray:
        """Which simulations have blown up since they were placed."""
        warned = self.batch.warning.reshape(self.count, -1).any(axis=1) | (self.batch.status != 0)
        return warned | ~np.all(np.abs(self.qvel) < RUNAWAY, axis=1)

    def _drag(self) -> np.ndarray:
        force, quat = np.zeros_like(self.qvel), self.qpos[:, 3:7]
        airspeed = rotation.unrotate(quat, self.qvel[:, :3] - self.wind)
        drag = np.concatenate([self.values[kind] for kind in DRAG], axis=1)
        force[:, :3] = rotation.rotate(quat, -drag * airspeed)
        force[:, 3:5] = self.values["base/flapping"] * airspeed[:, [1, 0]] * [1, -1]
        return force
