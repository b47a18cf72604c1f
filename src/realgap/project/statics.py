"""What the runtime, which has no simulator, needs to know of a robot's masses."""

from collections.abc import Mapping

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.robot import Robot
from realgap.runtime.gravity import Body
from realgap.sim.imu import mount
from realgap.sim.rig import Rig

SLOWEST_MOTOR = 0.03  # s of delay that the default gains of a stop allow for
TOUCHING = 0.01  # m above the lowest point, within which a geom bears weight


class Statics:
    """The robot at home, with the masses among the `fitted` parameters."""

    def __init__(self, robot: Robot, fitted: Mapping[str, float]) -> None:
        self.robot, self.rig = robot, (rig := Rig(robot))
        self.model, self.data = model, data = rig.model, mujoco.MjData(rig.model)
        for body in map(model.body, rig.bodies):
            names = [f"body/{body.name}/{q}" for q in ("mass", "moment_x", "moment_y", "moment_z")]
            if any(name in fitted for name in names):
                mass, *moment = (fitted.get(name, rig.catalog.value(name)) for name in names)
                body.mass, body.ipos = mass, np.divide(moment, mass)
        data.qpos = rig.home
        mujoco.mj_forward(model, data)

    def bodies(self) -> tuple[Body, ...]:
        """A joint that is not measured, such as a mimic, counts as rigid."""
        model, data = self.model, self.data
        names = {
            k: joint.name for k, joint in zip(self.rig.joint_ids, self.robot.joints, strict=True)
        }
        parents: dict[int, int] = {}
        bearer = np.full(model.nbody, -1)  # the last measured joint before each body
        for body in range(1, model.nbody):
            bearer[body] = bearer[model.body_parentid[body]]
            for k in sorted(k for k in names if model.jnt_bodyid[k] == body):
                parents[k], bearer[body] = bearer[body], k
        masses, found = model.body_mass * (1 - model.body_gravcomp), []
        for k, parent in parents.items():
            own = masses * (bearer == k)
            centre = own @ data.xipos / (own.sum() or 1)
            vectors = data.xaxis[k], data.xanchor[k], centre, own.sum() * model.opt.gravity
            found.append(Body(names[k], names.get(parent, ""), *np.round(vectors, 9).tolist()))
        return tuple(found)

    def stance(self) -> dict[str, float]:
        """The torque of each joint, as a floating robot stands on its lowest geoms."""
        model, data = self.model, self.data
        own = model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[0]
        solid = np.flatnonzero(own & (model.geom_contype | model.geom_conaffinity != 0))
        if not len(solid):
            return {}
        axes, (centre, half) = data.geom_xmat.reshape(-1, 3, 3), np.hsplit(model.geom_aabb, 2)
        middles = data.geom_xpos + np.einsum("gij,gj->gi", axes, centre)
        bottoms = (middles[:, 2] - np.sum(np.abs(axes[:, 2]) * half, axis=1))[solid]
        feet = solid[bottoms < bottoms.min() + TOUCHING]
        jacobians = np.zeros((len(feet), 3, model.nv))
        for foot, jacobian in zip(feet, jacobians, strict=True):
            mujoco.mj_jac(model, data, jacobian, None, middles[foot], model.geom_bodyid[foot])
        upward = jacobians[:, 2].T  # The feet's vertical forces must hold the base still.
        forces = np.linalg.lstsq(upward[:6], data.qfrc_bias[:6], rcond=1e-3)[0]
        torques = np.abs(data.qfrc_bias - upward @ forces)[self.rig.dofs].round(6).tolist()
        return {joint.name: x for joint, x in zip(self.robot.joints, torques, strict=True)}

    def imu_up(self) -> tuple[float, ...]:
        up = np.array([0.0, 0.0, 1.0])
        if self.rig.imu >= 0:
            up = rotation.unrotate(mount(self.rig), up).round(6)
        return tuple(up.tolist())

    def stop_gains(self) -> dict[str, dict[str, float]]:
        """For torque motors: gains that the loop's delay cannot make unstable."""
        model, delay = self.model, self.robot.period + SLOWEST_MOTOR
        names = [actuator.name for actuator in self.robot.driven if actuator.mode == "torque"]
        compliance = np.zeros((model.nv, model.nv))
        mujoco.mj_solveM(model, self.data, compliance, np.eye(model.nv))
        dofs = np.array([model.joint(name).dofadr[0] for name in names], int)
        # A row's sum bounds the quickest mode, in which neighbours turn against each other.
        kd = 0.5 / np.abs(compliance[np.ix_(dofs, dofs)]).sum(axis=1) / delay
        gains = {"stop_kd": kd, "stop_kp": kd / (4 * delay)}
        return {table: dict(zip(names, g.tolist(), strict=True)) for table, g in gains.items()}
