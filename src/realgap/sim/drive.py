"""From a command to a force: transport, the motor's own loop, the motor and its gearbox."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch

from realgap.core.program import Op, run
from realgap.sim.catalog import LONGEST_DELAY, Values
from realgap.sim.delay import Delay
from realgap.sim.rig import GAP_INERTIA, Rig

FRICTION = ("joint/motor_friction", "joint/load_friction", "joint/stiction")
COGGING = ("joint/cogging_sin", "joint/cogging_cos")
FEEDBACK = ("motor/dead_band", "motor/winding_lag", "motor/droop", "motor/heat_loss")


class Drive:
    """The actuators of a batch. Arrays are (simulations, actuators), with the joints' first.

    MuJoCo's own affine actuator closes the PD loop, implicitly. `aim` adds what depends on the
    commands alone, and `react`, once a substep, what depends on the state.
    """

    def __init__(self, rig: Rig, batch: Batch, values: Values, residual: Sequence[Op]) -> None:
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
        if values.has(*FRICTION):
            batch.bind("qfrc_bias")

    def configure(self, ids: np.ndarray) -> None:
        """Take up new parameters."""
        values = self.values
        # MuJoCo's step treats its input as centred on the step's start, half a step early.
        self.delay.set(values["motor/delay"][ids] / self.dt + 0.5, ids)
        volts = values["battery/voltage"][ids] - values["battery/reference"][ids]
        self.supply[ids] = 1 + values["battery/sensitivity"][ids] * volts
        if values.has("motor/yaw_scale"):
            stated = self.rig.model.actuator_gear[:, 5]
            self.batch.expand("actuator_gear")[ids, :, 5] = stated * values["motor/yaw_scale"][ids]
        self.tune(ids)

    def tune(self, ids: np.ndarray | slice = slice(None)) -> None:
        """Take up new gains, supply, heat or `enabled`."""
        values, joints, on = self.values, self.joints, self.enabled[ids]
        strength = on / (1 + values["motor/heat_loss"][ids] * self.heat[ids])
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
        most = np.minimum(values["motor/max_effort"][ids], 1e9)[:, joints] * supplied[:, joints]
        self.batch.expand("actuator_forcerange")[ids, joints] = most[..., None] * [-1, 1]
        emf = (values["motor/back_emf"][ids] * on)[:, joints]
        damping = self.batch.expand("dof_damping")
        rows = damping[ids]
        rows[:, self.rig.dofs] = values["joint/damping"][ids] + emf
        damping[ids] = rows

    def reset(self, ids: np.ndarray, command: np.ndarray) -> None:
        """Start as if `command` had always been given, so that nothing jerks."""
        self.delay.fill(command, ids)
        self.slewed[ids] = self.lagged[ids] = command
        self.sensed[ids] = self.batch.qpos[ids][:, self.rig.qpos]
        self.heat[ids] = self.effort[ids] = 0

    def aim(self, command: np.ndarray) -> np.ndarray:
        """The command as it reaches the motor in this substep."""
        values = self.values
        command = self.delay(command)
        if values.has("motor/rate_limit"):
            most = values["motor/rate_limit"] * self.dt
            command = self.slewed = self.slewed + np.clip(command - self.slewed, -most, most)
        if values.has("motor/lag"):
            share = self.dt / (self.dt + values["motor/lag"])
            command = self.lagged = self.lagged + (command - self.lagged) * share
        if self.rotor.any():
            speed = command * self.supply
            thrust = speed + values["motor/curve"] * (speed * speed - speed)
            command = np.where(self.rotor, thrust, command)
        return command

    def control(self, target: np.ndarray) -> np.ndarray:
        return target * self.slope + self.bias

    def react(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """MuJoCo's control, and a further force on each degree of freedom."""
        values, rig, joints = self.values, self.rig, self.joints
        position, speed = self.batch.qpos[:, rig.qpos], self.batch.qvel[:, rig.dofs]
        force = np.zeros(self.batch.qvel.shape)
        if values.has("motor/heat_loss", "battery/sag"):
            self._tire()
        control = self.control(target)
        sensed = position
        if rig.loose:
            sensed = position + self.twist()
            force[:, rig.gap_dofs] = self._gap_force()
        if values.has("motor/winding_lag"):
            share = self.dt / (self.dt + values["motor/winding_lag"][:, joints])
            sensed = self.sensed = self.sensed + (sensed - self.sensed) * share
        stiffness = self.stiffness[:, joints]
        demand = control[:, joints] - stiffness * sensed
        if values.has("motor/dead_band"):
            band = (values["motor/dead_band"] * self.slope)[:, joints]
            demand -= np.clip(demand, -band, band)
        control[:, joints] = demand + stiffness * position
        limits = self.batch.expand("actuator_forcerange")[:, joints]
        if values.has("motor/droop"):
            most = np.minimum(values["motor/max_effort"], 1e9) * self.enabled * self.supply
            lost = np.clip(values["motor/droop"][:, joints] * speed, -1, 1)
            limits[..., 0] = -most[:, joints] * (1 + np.minimum(lost, 0))
            limits[..., 1] = most[:, joints] * (1 - np.maximum(lost, 0))
        effort = np.clip(demand - self.damper[:, joints] * speed, limits[..., 0], limits[..., 1])
        self.effort[:] = control
        self.effort[:, joints] = effort
        if values.has(*FRICTION):
            self.batch.expand("dof_frictionloss")[:, rig.dofs] = self._friction(effort, speed)
        if values.has(*COGGING):
            phase = (values["joint/cogging_cycles"] * position).astype(np.float32)
            ripple = values[COGGING[0]] * np.sin(phase) + values[COGGING[1]] * np.cos(phase)
            force[:, rig.dofs] += ripple
        if self.residual:
            state = np.concatenate([position, speed, target[:, joints]], 1, dtype=np.float32)
            learned = run(self.residual, {"state": state})["force"]
            force[:, rig.dofs] += values["joint/residual_scale"] * learned
        return control, force

    def twist(self) -> np.ndarray:
        """How far each encoder is from its motor."""
        twist = np.zeros(self.sensed.shape)
        twist[:, self.rig.gap_joints] = self.batch.qpos[:, self.rig.gap_qpos]
        return twist * self.values["joint/output_encoder"]

    def _friction(self, effort: np.ndarray, speed: np.ndarray) -> np.ndarray:
        values, gravity = self.values, self.batch.qfrc_bias[:, self.rig.dofs]
        load = values["joint/motor_friction"] * effort + values["joint/load_friction"] * gravity
        friction = values["joint/friction"] + np.abs(load)
        if values.has("joint/stiction"):
            fading = np.exp(-np.abs(speed) / values["joint/stribeck_speed"])
            friction += values["joint/stiction"] * fading
        return friction

    def _gap_force(self) -> np.ndarray:
        values, rig = self.values, self.rig
        play = values["joint/backlash"][:, rig.gap_joints] / 2
        stiffness = 1 / values["joint/compliance"][:, rig.gap_joints]
        gap, speed = self.batch.qpos[:, rig.gap_qpos], self.batch.qvel[:, rig.gap_dofs]
        # Damping of stiffness × step makes the spring implicit, so it is stable however stiff.
        # It fades in over the step that closes the gap, which keeps the motion continuous.
        reach = np.abs(speed) * self.dt + 1e-9
        closed = np.clip((np.abs(gap) + reach - play) / reach, 0, 1)
        damping = values["joint/twist_damping"][:, rig.gap_joints] + closed * stiffness * self.dt
        spring, field = stiffness * (np.clip(gap, -play, play) - gap), self.batch.expand
        if not self.collides:
            field("dof_damping")[:, rig.gap_dofs] = damping
            return spring
        # MuJoCo solves contacts before it damps, so an impact would meet the spring undamped and
        # blow up. This is the same implicit step, written as an inertia that contacts do see.
        inertia = GAP_INERTIA * field("dof_M0")[:, rig.dofs[rig.gap_joints]]
        field("dof_armature")[:, rig.gap_dofs] = inertia + damping * self.dt
        return spring - damping * speed

    def _tire(self) -> None:
        values = self.values
        self.heat += (self.effort**2 - self.heat) * self.dt / values["motor/heat_time"]
        volts = values["battery/voltage"] - values["battery/reference"]
        sag = values["battery/sag"] * np.abs(self.effort).sum(axis=1, keepdims=True)
        self.supply = (1 + values["battery/sensitivity"] * volts) / (1 + sag)
        self.tune()
