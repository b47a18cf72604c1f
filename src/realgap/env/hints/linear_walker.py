"""A biped as a linear system, x' = A x + B u, for each set of feet that is on the floor.

It is MuJoCo's model about `home`, with its servos and their delay. The floor holds a foot as a
stiff damper does, wherever the foot came down, so the state has no position or heading.
"""

import copy
import math

import mujoco
import numpy as np

from realgap.env import posture
from realgap.env.anatomy import Legs
from realgap.env.environment import World
from realgap.sim.loops import Linkage
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig

PLACE = [0, 1, 2, 5]  # of the base's coordinates: its position and heading
TILT = [3, 4]
LOADS = 5  # steady forces on the base along x, y and z, and torques about x and y
GRIP = 80.0  # the floor's damping, in weights for a speed of √(g l)
SLIDING = 2.0  # rad/s at which a damper stands in for dry friction
TIE = 1e4  # an equality constraint's stiffness, in weights over l
DELAY = 0.01  # s, where no robots are known yet
SMOOTH = ("/armature", "/damping", "/friction", "/gain", "/kd_scale", "/delay", "/lag")
INERTIAL = ("body_mass", "body_ipos", "body_iquat", "body_inertia")
JOINTS = ("dof_armature", "dof_damping", "dof_frictionloss", "actuator_biasprm")


class LinearWalker:
    """The attributes `position`, `velocity`, `sent`, `load`, `goal` and `one` pick parts of x.

    Positions are from `home`, and `sent` holds the last commands, newest first. u is the targets
    of the joints `servos`, less their homes. l is `height`, that of the centre of mass.
    """

    def __init__(self, legs: Legs, world: World | None = None) -> None:
        self.rig = rig = legs.scene.rig
        self.model, self.delay = model, _ = _typical(rig, world)
        self.data = data = mujoco.MjData(model)
        data.qpos = rig.home
        mujoco.mj_forward(model, data)
        self.height, self.weight = data.subtree_com[1, 2], 9.81 * model.body_subtreemass[1]
        self.time = math.sqrt(self.height / 9.81)  # the pendulum's time constant
        self.links = [model.body(name).id for name in legs.links]
        self.soles = [posture.find_sole(model, data, link) for link in self.links]

        arms = posture.arms(rig.robot, legs.links)  # They are taken to be rigid.
        self.joints = [k for k, joint in enumerate(rig.robot.joints) if joint.name not in arms]
        motors = rig.robot.actuators
        self.servos = [k for k in self.joints if motors[k].mode == "position"]
        self.servos = [k for k in self.servos if not motors[k].passive]
        rigid = [model.joint(name).bodyid[0] for name in arms]
        moving = model.body_rootid[model.dof_bodyid] == 1
        self.dofs = dofs = np.flatnonzero(moving & ~np.isin(model.dof_bodyid, rigid))
        waits = math.ceil(self.delay / rig.robot.period)
        sizes = [len(dofs), len(dofs), waits * len(self.servos), LOADS, 3, 1]
        parts = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
        self.position, self.velocity, self.sent, self.load, self.goal, self.one = parts
        self.mass = np.zeros((model.nv, model.nv))
        for row, unit in zip(self.mass, np.eye(model.nv), strict=True):
            mujoco.mj_mulM(model, data, row, unit)
        self.mass = self.mass[np.ix_(dofs, dofs)]
        # (feet, 6, dofs): each sole's shift and turn in the world, and where it is from the base.
        self.feet = self._jacobians()[:, :, dofs]
        self.places = np.array([self._centre(k) for k in range(2)]) - data.xpos[1]
        # (feet, 6): the floor's damping. A point foot turns freely.
        arms_squared = [[1, 1, 1, y * y, x * x, x * x + y * y] for x, y in self.reach]
        self.grip = GRIP * self.weight * self.time / self.height * np.array(arms_squared)

    @property
    def reach(self) -> np.ndarray:
        """(feet, 2): half of each sole's length and width."""
        return np.array([sole.reach for sole in self.soles])

    def of_joints(self, joints: list[int]) -> np.ndarray:
        """(joints, dofs): picks these of the robot's joints."""
        return 1.0 * (self.rig.dofs[joints, None] == self.dofs)

    def step(self, down: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A and B with these feet on the floor, and how a force on each coordinate moves x."""
        from scipy.linalg import expm

        model, dofs, period = self.model, self.dofs, self.rig.robot.period
        count, held = len(dofs), [k for k in self.joints if not self._passive(k)]
        kp, kd = -model.actuator_biasprm[held, 1:3].T
        force, stiffness = self._statics(down / down.sum())
        stiffness += self.of_joints(held).T * kp @ self.of_joints(held)
        damping = np.diag((model.dof_damping + model.dof_frictionloss / SLIDING)[dofs])
        damping += self.of_joints(held).T * kd @ self.of_joints(held)
        for foot, grip in zip(self.feet[down], self.grip[down], strict=True):
            damping += foot.T * grip @ foot
        if model.neq:
            (linkage := Linkage(model)).data.qpos = self.rig.home
            ties = linkage.linearised()[1][:, dofs]
            stiffness += (tied := TIE * self.weight / self.height * ties.T @ ties)
            damping += 0.01 * tied
        rates = np.zeros((3 * count, 3 * count))  # of the position, the velocity and a held force
        rates[:count, count:-count] = np.eye(count)
        pushes = np.hstack([-stiffness, -damping, np.eye(count)])
        rates[count:-count] = np.linalg.solve(self.mass, pushes)

        motion = np.vstack([self.position, self.velocity])
        kept = motion.copy()
        kept[PLACE] = 0
        whole, late = (
            kept.T @ expm(rates * time)[:-count] for time in (period, -self.delay % period)
        )
        pushed, late = whole[:, -count:], late[:, -count:]
        loads = np.eye(count, LOADS) * self.weight * np.repeat([1, self.height], [3, 2])
        a = whole[:, :-count] @ kept + pushed @ (loads @ self.load + force[:, None] * self.one)
        a += sum(part.T @ part for part in (self.load, self.goal, self.one))
        # Columns for u and then each earlier command. The two oldest share the period.
        size, drive = len(self.servos), self.of_joints(self.servos).T
        drive = drive * -model.actuator_biasprm[self.servos, 1]
        commands = np.hstack([self.sent.T, np.zeros((len(a), size))])
        commands[:, -2 * size :] += np.hstack([late @ drive, (pushed - late) @ drive])
        return a + commands[:, size:] @ self.sent, commands[:, :size], pushed

    def _passive(self, joint: int) -> bool:
        return self.rig.robot.actuators[joint].passive

    def _centre(self, foot: int) -> np.ndarray:
        link = self.links[foot]
        return self.data.xpos[link] + self.data.xmat[link].reshape(3, 3) @ self.soles[foot].centre

    def _jacobians(self) -> np.ndarray:
        found = np.zeros((2, 6, self.model.nv))
        for foot, link in enumerate(self.links):
            shift, turn = found[foot].reshape(2, 3, -1)
            mujoco.mj_jac(self.model, self.data, shift, turn, self._centre(foot), link)
        return found

    def _statics(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The force of gravity, springs and a floor that carries the weight, and its stiffness."""
        model, data, forces = self.model, self.data, []
        for nudge in [*np.eye(model.nv)[self.dofs], np.zeros(model.nv)]:
            data.qpos = self.rig.home
            mujoco.mj_integratePos(model, data.qpos, nudge, 1e-6)
            mujoco.mj_fwdKinematics(model, data)
            mujoco.mj_fwdVelocity(model, data)
            carried = self.weight * shares @ self._jacobians()[:, 2]
            forces.append((carried + data.qfrc_passive - data.qfrc_bias)[self.dofs])
        return forces[-1], (forces[-1] - np.array(forces[:-1])).T / 1e-6


def _typical(rig: Rig, world: World | None) -> tuple[mujoco.MjModel, float]:
    """The robot in the middle of those that are trained on, and its commands' delay in s."""
    model = copy.copy(rig.model)
    if not world:
        return model, DELAY + rig.timestep / 2
    robots = world.population
    row = robots.sample(np.random.default_rng(0), 1, np.zeros(len(robots.spreads)))[0]
    row[: len(robots.fitted)] = robots.fitted.mean
    own = [k for k, n in enumerate(robots.names) if n.endswith(SMOOTH) or n.startswith("body/")]
    physics = Physics(rig, [robots.names[k] for k in own], 1)
    physics.set_parameters(row[None, own])
    for field in (*INERTIAL, *JOINTS):
        getattr(model, field)[:] = physics.batch.expand(field)[0]
    mujoco.mj_setConst(model, mujoco.MjData(model))
    late = physics.values["motor/delay"] + physics.values["motor/lag"]
    return model, float(np.median(late)) + rig.timestep / 2
