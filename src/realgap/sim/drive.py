"""From a command to a force: transport, the motor's own loop, the motor and its gearbox."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch

from realgap.core.program import Op, run
from realgap.sim import actuators
from realgap.sim.catalog import LONGEST_DELAY, Values
from realgap.sim.delay import Delay
from realgap.sim.rig import GAP_INERTIA, Rig
from realgap.sim.tyres import Tyres

FRICTION = (
    *(f"joint/{part}_friction" for part in ("motor", "load", "gear", "bearing")),
    "joint/stiction",
)
COGGING = ("joint/cogging_sin", "joint/cogging_cos")
FEEDBACK = tuple(
    f"motor/{name}"
    for name in ("dead_band", "winding_lag", "droop", "heat_loss", "speed_asymmetry")
)
TENDON = {
    "tendon/friction": "frictionloss",
    "tendon/damping": "damping",
    "tendon/armature": "armature",
}


class Drive:
    """The actuators of a batch. Arrays are (simulations, actuators), with the joints' first.

    MuJoCo's own affine actuator closes the PD loop, implicitly. `aim` adds what depends on the
    commands alone, and `react`, once a substep, what depends on the state. The equations are in
    `actuators.py`.
    """

    def __init__(
        self,
        rig: Rig,
        batch: Batch,
        values: Values,
        residual: Sequence[Op],
        tyres: Tyres | None = None,
    ) -> None:
        self.rig, self.batch, self.values, self.residual = rig, batch, values, residual
        self.dt, self.joints = rig.timestep, slice(len(rig.robot.joints))
        self.reactive = bool(
            residual or rig.loose or values.has(*FRICTION, *COGGING, *FEEDBACK, "battery/sag")
        )
        self.servo, self.wheel, self.rotor = map(rig.mode, ("position", "velocity", "rotor"))
        shape = (batch.nsim, len(rig.robot.actuators))
        self.kp = np.tile([a.kp for a in rig.robot.actuators], (batch.nsim, 1)) * self.servo
        self.kd = np.tile([a.kd for a in rig.robot.actuators], (batch.nsim, 1))
        self.enabled, self.supply = np.ones(shape), np.ones((batch.nsim, 1))
        self.slewed, self.lagged, self.heat, self.effort = np.zeros((4, *shape))
        self.slope, self.stiffness, self.damper, self.bias = np.zeros((4, *shape))
        self.sensed = np.zeros((batch.nsim, len(rig.robot.joints)))  # what a servo acts on
        self.collides = not rig.model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT
        self.delay = Delay(shape, math.ceil(LONGEST_DELAY / self.dt) + 1)
        self.feedforward: np.ndarray | float = 0.0  # N m
        self.shares, self.summed_shares, self.summed = _limit_shares(rig)
        self.affine = np.flatnonzero(affine_natives(rig))
        if values.has(*FRICTION):
            batch.bind("qfrc_bias")
        if rig.bearings:
            batch.bind("cfrc_int")
        self.tyres, self.reactive = tyres, self.reactive or bool(tyres)
        if tyres:
            self.load = np.tile(tyres.resting, (batch.nsim, 1))  # N on each wheel
            batch.bind("qfrc_constraint")

    def configure(self, ids: np.ndarray) -> None:
        """Take up new parameters."""
        values = self.values
        # MuJoCo's step treats its input as centred on the step's start, half a step early.
        self.delay.set(values["motor/delay"][ids] / self.dt + 0.5, ids)
        volts = values["battery/voltage"][ids] - values["battery/reference"][ids]
        self.supply[ids] = actuators.battery_strength(
            volts, values["battery/sensitivity"][ids], 0, 0
        )
        for kind, field in TENDON.items():
            if values.has(kind):
                self.batch.expand(f"tendon_{field}")[ids] = values[kind][ids]
        if values.has("motor/yaw_scale"):
            stated = self.rig.model.actuator_gear[:, 5]
            self.batch.expand("actuator_gear")[ids, :, 5] = stated * values["motor/yaw_scale"][ids]
        self.tune(ids)

    def tune(self, ids: np.ndarray | slice = slice(None)) -> None:
        """Take up new gains, supply, heat or `enabled`."""
        values, joints, on = self.values, self.joints, self.enabled[ids]
        strength = on * actuators.thermal_derating(self.heat[ids], values["motor/heat_loss"][ids])
        supplied = strength * np.where(self.rotor, 1, self.supply[ids])
        gain = values["motor/gain"][ids] * supplied
        self.stiffness[ids] = gain * self.kp[ids]
        self.damper[ids] = values["motor/kd_scale"][ids] * supplied * self.kd[ids]
        direct = np.where(self.wheel, self.damper[ids] * values["motor/gain"][ids], gain)
        self.slope[ids] = np.where(self.servo, self.stiffness[ids], direct)
        self.bias[ids] = self.slope[ids] * values["motor/offset"][ids]
        zero = values["sensor/zero"][ids, joints]  # A servo trusts its own encoder.
        self.bias[ids, joints] -= self.stiffness[ids, joints] * zero
        feedback = self.batch.expand("actuator_biasprm")
        feedback[ids, joints, 1] = -self.stiffness[ids, joints]
        feedback[ids, joints, 2] = -self.damper[ids, joints]
        limits = self._limits(ids, supplied)
        self.batch.expand("actuator_forcerange")[ids, joints] = limits * self.shares
        for k in np.flatnonzero(self.summed):
            self.batch.expand("jnt_actfrcrange")[ids, self.rig.joint_ids[k]] = (
                limits[:, k] * self.summed_shares[k]
            )
        emf = (values["motor/back_emf"][ids] * on)[:, joints]
        damping = self.batch.expand("dof_damping")
        rows = damping[ids]
        rows[:, self.rig.dofs] = values["joint/damping"][ids] + emf
        damping[ids] = rows
        if len(self.affine):
            self._tune_natives(np.arange(len(self.slope))[ids], supplied)

    def reset(self, ids: np.ndarray, command: np.ndarray) -> None:
        """Start as if `command` had always been given, so that nothing jerks."""
        self.delay.fill(command, ids)
        self.slewed[ids] = self.lagged[ids] = command
        self.sensed[ids] = self.batch.qpos[ids][:, self.rig.qpos]
        self.heat[ids] = self.effort[ids] = 0
        if self.tyres:
            self.load[ids] = self.tyres.resting

    def aim(self, command: np.ndarray) -> np.ndarray:
        """The command as it reaches the motor in this substep."""
        values = self.values
        command = self.delay(command)
        if values.has("motor/rate_limit"):
            fastest = values["motor/rate_limit"]
            command = self.slewed = actuators.rate_limit(self.slewed, command, fastest, self.dt)
        if values.has("motor/lag"):
            lag = values["motor/lag"]
            command = self.lagged = actuators.first_order_lag(self.lagged, command, lag, self.dt)
        if values.has("motor/asymmetry"):
            command = actuators.asymmetric(command, values["motor/asymmetry"] * ~self.servo)
        if self.rotor.any():
            thrust = actuators.thrust_curve(command * self.supply, values["motor/curve"])
            command = np.where(self.rotor, thrust, command)
        return command

    def feed_forward(self, velocity: np.ndarray, effort: np.ndarray) -> None:
        """From now on add kd × `velocity` + `effort` to what the motors are asked for."""
        scale = self.values["motor/feedforward_scale"] * self.enabled * self.supply
        self.feedforward = self.damper * velocity + scale * effort

    def control(self, target: np.ndarray) -> np.ndarray:
        return target * self.slope + self.bias + self.feedforward

    def react(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """MuJoCo's control, and a further force on each degree of freedom."""
        values, rig, joints = self.values, self.rig, self.joints
        position, speed = self.batch.qpos[:, rig.qpos], self.batch.qvel[:, rig.dofs]
        force = np.zeros_like(self.batch.qvel)
        if values.has("motor/heat_loss", "battery/sag"):
            self._heat_and_sag()
        if self.tyres:
            target = self.tyres.throttle(target, self.batch.qvel, values)
            force += self.tyres.force(self.batch.qpos, self.batch.qvel, self.load, values)
        control = self.control(target)
        sensed = position
        if rig.loose:
            sensed = position + self.twist()
            force[:, rig.gap_dofs], spring = self._gap_force()
        if values.has("motor/winding_lag"):
            lag = values["motor/winding_lag"][:, joints]
            sensed = self.sensed = actuators.first_order_lag(self.sensed, sensed, lag, self.dt)
        stiffness = self.stiffness[:, joints]
        demand = control[:, joints] - stiffness * sensed
        if values.has("motor/dead_band"):
            band = (values["motor/dead_band"] * self.slope)[:, joints]
            demand = actuators.dead_band(demand, band)
        if values.has("motor/speed_asymmetry"):
            slope = (values["motor/speed_asymmetry"] * ~self.servo)[:, joints]
            demand = actuators.speed_asymmetric(demand, speed, slope)
        control[:, joints] = demand + stiffness * position
        limits = self.batch.expand("actuator_forcerange")[:, joints]
        if values.has("motor/droop"):
            full = self._limits(slice(None), self.enabled * self.supply) * self.shares
            low, high = full[..., 0], full[..., 1]
            droop = values["motor/droop"][:, joints]
            limits[..., 0], limits[..., 1] = actuators.torque_speed_limits(speed, low, high, droop)
        effort = np.clip(demand - self.damper[:, joints] * speed, limits[..., 0], limits[..., 1])
        self.effort[:] = control
        self.effort[:, joints] = effort
        if values.has(*FRICTION):
            carried = effort.copy()  # A rigid gearbox passes on about what its motor gives.
            if rig.loose:
                carried[:, rig.gap_joints] = spring
            friction = self._friction(effort, speed, carried)
            self.batch.expand("dof_frictionloss")[:, rig.dofs] = friction
        if values.has(*COGGING):
            ripple = (values[kind] for kind in (*COGGING, "joint/cogging_cycles"))
            force[:, rig.dofs] += actuators.cogging_torque(position, *ripple)
        if self.residual:
            state = np.concatenate([position, speed, target[:, joints]], 1, dtype=np.float32)
            learned = run(self.residual, {"state": state})["force"]
            force[:, rig.dofs] += values["joint/residual_scale"] * learned
        return control, force

    def twist(self) -> np.ndarray:
        """How far each encoder is from its motor."""
        twist = np.zeros_like(self.sensed)
        twist[:, self.rig.gap_joints] = self.batch.qpos[:, self.rig.gap_qpos]
        return twist * self.values["joint/output_encoder"]

    def _limits(self, ids: np.ndarray | slice, supplied: np.ndarray) -> np.ndarray:
        """(simulations, joints, 1): the size of each motor's larger limit."""
        most = np.minimum(self.values["motor/max_effort"][ids], 1e9) * supplied
        return most[:, self.joints, None]

    def _tune_natives(self, ids: np.ndarray, supplied: np.ndarray) -> None:
        """The model's own servos and motors keep their commands' units and range in MuJoCo."""
        values, model, own = self.values, self.rig.model, self.affine
        each = np.ix_(ids, own)
        gain, damping = (
            values[k][each] * supplied[:, own] for k in ("motor/gain", "motor/kd_scale")
        )
        constant, spring, damper = model.actuator_biasprm[own, :3].T
        names = [f"sensor/{self.rig.robot.actuators[k].name}.position/zero" for k in own]
        zero = np.stack([values.named(name)[ids] for name in names], axis=1)
        wheel = np.where((spring == 0) & (damper != 0), values["motor/kd_scale"][each], 1)
        self.slope[each] = values["motor/command_scale"][each]
        self.bias[each] = self.slope[each] * values["motor/offset"][each]
        stated = model.actuator_gainprm[own, 0]
        self.batch.expand("actuator_gainprm")[*each, 0] = stated * gain * wheel
        terms = [gain * (constant + spring * zero), gain * spring, damping * damper]
        self.batch.expand("actuator_biasprm")[*each, :3] = np.stack(terms, axis=-1)

    def _friction(self, effort: np.ndarray, speed: np.ndarray, carried: np.ndarray) -> np.ndarray:
        values, gravity = self.values, self.batch.qfrc_bias[:, self.rig.dofs]
        shares = values["joint/motor_friction"], values["joint/load_friction"]
        friction = values["joint/friction"]
        friction = friction + actuators.load_dependent_friction(effort, gravity, *shares)
        if values.has("joint/gear_friction"):
            friction += values["joint/gear_friction"] * np.abs(carried)
        if self.rig.bearings:
            bodies = self.rig.model.jnt_bodyid[self.rig.joint_ids]
            load = np.linalg.norm(self.batch.bind("cfrc_int")[:, bodies][..., 3:], axis=-1)
            friction += actuators.bearing_friction(load, values["joint/bearing_friction"])
        if values.has("joint/stiction"):
            stribeck = values["joint/stiction"], values["joint/stribeck_speed"]
            friction += actuators.stribeck_friction(speed, *stribeck)
        return friction

    def _gap_force(self) -> tuple[np.ndarray, np.ndarray]:
        """The force to apply, and the spring's part of it."""
        values, rig, field = self.values, self.rig, self.batch.expand
        play, compliance, damping = (
            values[f"joint/{quantity}"][:, rig.gap_joints]
            for quantity in ("backlash", "compliance", "twist_damping")
        )
        gap, speed = self.batch.qpos[:, rig.gap_qpos], self.batch.qvel[:, rig.gap_dofs]
        moved: np.ndarray | float = 0.0
        if values.has("joint/resonant"):
            ringing = values["joint/resonant"][:, rig.gap_joints]
            moved = ringing / field("dof_invweight0")[:, rig.gap_dofs]
        spring, steadying = actuators.backlash(gap, speed, play, compliance, self.dt, moved)
        damping = damping + steadying
        if not self.collides:
            field("dof_damping")[:, rig.gap_dofs] = damping
            return spring, spring
        # MuJoCo solves contacts before it damps, so an impact would meet the spring undamped and
        # blow up. This is the same implicit step, written as an inertia that contacts do see.
        inertia = GAP_INERTIA * field("dof_M0")[:, rig.dofs[rig.gap_joints]]
        field("dof_armature")[:, rig.gap_dofs] = inertia + damping * self.dt
        return spring - damping * speed, spring

    def _heat_and_sag(self) -> None:
        values = self.values
        self.heat = actuators.winding_heat(
            self.heat, self.effort, values["motor/heat_time"], self.dt
        )
        volts = values["battery/voltage"] - values["battery/reference"]
        load = np.abs(self.effort).sum(axis=1, keepdims=True)
        sensitivity, sag = values["battery/sensitivity"], values["battery/sag"]
        self.supply = actuators.battery_strength(volts, sensitivity, load, sag)
        self.tune()


def _limit_shares(rig: Rig) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(joints, 2): the model's force ranges, which may be one-sided, as shares of `max_effort`.

    The first is the motor's own. The second is the joint's, which MuJoCo applies to the sum of its
    motors and their gravity compensation, and the third says which joints have one.
    """
    model, joints = rig.model, slice(len(rig.dofs))
    most = rig.catalog.nominal["motor/max_effort"][joints, None]
    stated = np.isfinite(most[:, 0])
    summed = stated & model.jnt_actfrclimited[rig.joint_ids].astype(bool)
    of_joint = model.jnt_actfrcrange[rig.joint_ids] / most
    compensated = model.jnt_actgravcomp[rig.joint_ids].astype(bool)
    own = np.tile([-1.0, 1.0], (len(most), 1))
    own[summed] = np.where(compensated[:, None], 1e6 * own, of_joint)[summed]
    limited = stated & model.actuator_forcelimited[joints].astype(bool)
    own[limited] = (model.actuator_forcerange[joints] / most)[limited]
    return own, of_joint, summed


def affine_natives(rig: Rig) -> np.ndarray:
    """Which actuators are the model's own motors and servos, such as on a tendon."""
    fixed = rig.model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED
    return (
        rig.mode("native")
        & fixed
        & (rig.model.actuator_biastype <= int(mujoco.mjtBias.mjBIAS_AFFINE))
    )
