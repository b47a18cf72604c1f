"""What a fit may adjust, and what is believed about each quantity before the logs are used."""

from collections.abc import Callable
from dataclasses import replace

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from realgap.core import inertia
from realgap.core.parameters import NOTHING, Parameters
from realgap.identify import runs
from realgap.identify.pose import FREE
from realgap.identify.replay import OBSERVER
from realgap.identify.windows import SPACING, Windows
from realgap.sim.drive import affine_natives
from realgap.sim.rig import Rig

MOST_DEVIATIONS = 600  # of single runs; the solver's time grows with the square of their number


class Priors:
    """Wide beliefs, sized by the robot and by how the logs moved it. One method an effect.

    An effect that starts at its plain value would have no slope, so each starts slightly on.
    """

    def __init__(self, rig: Rig, windows: Windows) -> None:
        self.rig, self.windows = rig, windows
        self.count = count = len(rig.robot.joints)
        layout = windows.layout
        position = layout.of_joints(windows.future)
        self.encoded = np.isfinite(layout.of_encoders(windows.future)).any(axis=(0, 1))
        self.seen = self.encoded[:count]
        self.moving = self.seen | (~windows.held.all(axis=0) & self._followers())
        self.rotor = rig.mode("rotor")
        self.driven = np.ptp(windows.command, axis=(0, 1)) > 0
        self.pushed = windows.effort_command.any(axis=(0, 1))
        self.driven |= self.pushed
        self.driven[:count] = self.moving & (self.driven | rig.mode("position"))[:count]
        self.driven &= windows.enabled.any(axis=(0, 1))
        self.servo = self.driven & rig.mode("position")
        self.direct = self.driven & rig.mode("torque")
        # The model's own servos and motors, such as on tendons.
        native, feedback = self.driven & affine_natives(rig), rig.model.actuator_biasprm[:, 1:3]
        self.native_servo, self.native_damper = native & (feedback != 0).T
        self.native_direct = native & ~feedback.any(axis=1)
        self.speed = _typical(np.diff(position, axis=1) / SPACING, 95) + 0.1
        self.top_speed = _typical(np.diff(position, axis=1) / SPACING, 100)
        self.command_rate = _typical(np.diff(windows.command, axis=1) / rig.timestep, 100)
        lead = layout.of_joints(windows.lead_in[:, 1:])
        command = windows.command[:, : lead.shape[1], :count]
        # What the motor's torque is proportional to: the position error, or the command itself.
        self.signal = _typical(command - lead * self.servo[:count], 90) + 1e-4
        self.pull = _typical((command - lead) * windows.kp[:, : lead.shape[1], :count], 98)
        self.torque = self._torque()

    @property
    def scale_free(self) -> bool:
        """Whether the logs show only ratios of forces, since no command is a torque."""
        return not (self.direct | self.native_direct | self.pushed | self.rotor).any()

    def rigid_body(self) -> Parameters:
        """What every fit has."""
        rig, model, windows, count = self.rig, self.rig.model, self.windows, self.count
        stated, inertias = rig.catalog.nominal, rig.inertias[rig.dofs]
        geared = 0.01 * self.torque * self.servo[:count]
        rotor_inertia = 0.5 * stated["joint/armature"] + 0.2 * inertias + geared
        limited = self.servo & np.isfinite(stated["motor/max_effort"])
        lag = np.where(self.rotor, 0.04, 0.002)
        servos, damped = self.servo | self.native_servo, windows.kd.max(axis=(0, 1)) > 0
        # An object that no log follows shows too little of itself.
        loose = [
            model.body(b).name for b in rig.bodies if model.jnt_type[model.body_jntadr[b]] == FREE
        ]
        unseen = set(loose[rig.robot.floating :]) - set(windows.layout.bodies)
        names = rig.catalog.members["body"]
        parts = [
            *(self._body(k) for k, name in enumerate(names) if name not in unseen),
            self._each("joint/armature", self.moving, rotor_inertia),
            self._each("joint/friction", self.moving, 0.1 * self.torque + stated["joint/friction"]),
            self._each("joint/damping", self.moving, 0.05 * self.torque + stated["joint/damping"]),
            self._each("motor/gain", self.driven & ~self.rotor, np.where(servos, 1, 0.15)),
            self._each("motor/gain", self.rotor, 0.3, together=0.97),
            self._each("motor/kd_scale", self.driven & damped | self.native_damper, 1.0),
            self._each("motor/feedforward_scale", self.pushed, 0.15),
            self._each("motor/max_effort", limited, np.nan_to_num(stated["motor/max_effort"])),
            self._each("motor/delay", self.driven, 0.02, start=0.005, together=0.9),
            self._each("motor/lag", self.driven, lag + 0.01, start=lag, together=0.9),
            self._each("motor/curve", self.rotor, 0.4, start=0.6, together=0.999),
            self._each("motor/yaw_scale", self.rotor, 0.7, together=0.99),
            self._zeros(0.05),
            self._tendons(),
            self._fixed("joint/overtravel", self._overtravel()),
        ]
        if not rig.robot.actuators:  # A tossed body has no lead-in to observe, and no IMU.
            return sum(parts, NOTHING)
        parts.append(self._observer({"observer/position": 100.0, "observer/velocity": 30.0}))
        if rig.robot.floating:
            parts += [self._each(f"imu/tilt_{axis}", [True], 0.03) for axis in "xy"]
        if self.rotor.any():
            # In flight the commands answer the air. A fit that lacked it would blame the rotors.
            parts += [self._air(), self.slow_force(NOTHING)]
        return sum(parts, NOTHING)

    def saturation(self, fitted: Parameters) -> Parameters:
        unlimited = self.driven & ~np.isfinite(self.rig.catalog.nominal["motor/max_effort"])
        demand = self.windows.command[..., : self.count]
        reach = np.where(self.servo[: self.count], self.pull, _typical(demand, 98))
        reach = reach * self._fitted(fitted, "motor/gain")[: self.count]
        return self._each("motor/max_effort", unlimited[: self.count], reach, start=reach)

    def load_friction(self, fitted: Parameters) -> Parameters:
        motor = self._each("joint/motor_friction", self.driven[: self.count], 0.25, start=0.05)
        return motor + self._each("joint/load_friction", self.seen, 0.25, start=0.05)

    def bearing_friction(self, fitted: Parameters) -> Parameters:
        model = self.rig.model
        weight = 9.81 * model.body_subtreemass[model.jnt_bodyid[self.rig.joint_ids]]
        arm = 0.2 * (self._fitted(fitted, "joint/friction") + 0.01 * self.torque) / weight
        return self._each("joint/bearing_friction", self.seen, arm, start=0.2 * arm)

    def back_emf(self, fitted: Parameters) -> Parameters:
        # It is told from plain damping only while the motor is off.
        switched = self.driven & (self.windows.enabled.min(axis=(0, 1)) < 0.5)
        return self._each("motor/back_emf", switched[: self.count], 0.1 * self.torque)

    def stiction(self, fitted: Parameters) -> Parameters:
        extra = self._fitted(fitted, "joint/friction") + 0.01 * self.torque
        fading = 0.1 * self.speed
        return self._each("joint/stiction", self.seen, extra, start=0.1 * extra) + self._each(
            "joint/stribeck_speed", self.seen, 2 * fading, start=fading
        )

    def command_offset(self, fitted: Parameters) -> Parameters:
        return self._each("motor/offset", self.driven[: self.count], 0.2 * self.signal)

    def asymmetry(self, fitted: Parameters) -> Parameters:
        both_ways = self.windows.command.min(axis=(0, 1)) * self.windows.command.max((0, 1)) < 0
        by_speed = self._each("motor/speed_asymmetry", self.direct[: self.count], 0.04 / self.speed)
        return self._each("motor/asymmetry", self.direct & both_ways, 0.03) + by_speed

    def zero_per_run(self, fitted: Parameters) -> Parameters:
        logged = np.unique(self.windows.run)
        return runs.for_each(logged, self._zeros(0.03)) if len(logged) > 1 else NOTHING

    def variation_per_run(self, fitted: Parameters) -> Parameters:
        logged = np.unique(self.windows.run)
        own = (
            self._each("joint/friction", self.seen, 0.25)
            + self._each("motor/gain", self.driven & ~self.rotor, 0.06)
            + self._each("motor/delay", self.driven, 0.002, together=0.98)
        )
        enough = runs.FEWEST <= len(logged) <= MOST_DEVIATIONS / max(len(own), 1)
        return runs.for_each(logged, own) if enough else NOTHING

    def dead_band(self, fitted: Parameters) -> Parameters:
        chosen = (self.servo | self.direct)[: self.count]
        return self._each("motor/dead_band", chosen, 0.1 * self.signal, start=0.01 * self.signal)

    def winding_lag(self, fitted: Parameters) -> Parameters:
        return self._each("motor/winding_lag", self.servo, 0.01, start=0.002, together=0.9)

    def rate_limit(self, fitted: Parameters) -> Parameters:
        rate = 1.5 * self.top_speed
        jumps = self.servo[: self.count] & (self.command_rate[: self.count] > rate)
        return self._each("motor/rate_limit", jumps & (rate > 0), rate, start=rate)

    def torque_speed_limit(self, fitted: Parameters) -> Parameters:
        limited = np.isfinite(self._fitted(fitted, "motor/max_effort")) & self.driven
        return self._each("motor/droop", limited[: self.count], 0.5 / self.speed, 0.05 / self.speed)

    def backlash(self, fitted: Parameters, resonant: bool = False) -> Parameters:
        """With the gearbox's compliance, which needs the same second hinge."""
        chosen, twist = self.driven[: self.count], self._angle(0.01) / self.torque
        damping = 0.02 * np.sqrt(self.rig.inertias[self.rig.dofs] / twist)
        return (
            self._each("joint/backlash", chosen, self._angle(0.01), start=self._angle(0.003))
            + self._each("joint/compliance", chosen, 3 * twist, start=twist)
            + self._each("joint/twist_damping", chosen, 5 * damping, start=damping)
            + self._each("joint/output_encoder", chosen, 0.5, start=0.5, together=0.9)
            + self._each("joint/gear_friction", chosen & resonant, 0.04, start=0.01)
            + self._fixed("joint/resonant", 1.0 * chosen * resonant)
        )

    def heating(self, fitted: Parameters) -> Parameters:
        hottest = self.windows.heat.max(axis=0)
        return self._each("motor/heat_loss", self.direct & (hottest > 0), 0.2 / (hottest + 1e-12))

    def battery(self, fitted: Parameters) -> Parameters:
        logged = self.windows.voltage[self.windows.voltage > 0]
        if len(logged):
            volts = float(logged.mean())
            sensitivity = self._each("battery/sensitivity", [True], 1 / volts, start=0.1 / volts)
            return sensitivity + self._fixed("battery/reference", [volts])
        if self.rotor.any():
            return self._each("battery/sag", [True], 0.05)
        load = self.torque[self.driven[: self.count]]
        return self._each("battery/sag", [len(load) > 1], 0.2 / (load.sum() + 1e-9))

    def cogging(self, cycles: np.ndarray) -> Parameters:
        """Given the ripples a turn at each joint, which a search has found; 0 for none."""
        chosen = cycles > 0
        return (
            self._each("joint/cogging_sin", chosen, 0.03 * self.torque)
            + self._each("joint/cogging_cos", chosen, 0.03 * self.torque)
            + self._each("joint/cogging_cycles", chosen, 0.1, start=cycles)
        )

    def residual_scale(self) -> Parameters:
        """Taken as exact, a network's force would seem to weigh every other."""
        return self._each("joint/residual_scale", self.seen, 0.5)

    def slow_force(self, fitted: Parameters) -> Parameters:
        """Not physics: the observer learns a force in the lead-in, and carries it forward."""
        start = self._observer({"observer/force": 10.0, "observer/forgetting": 5.0})
        return start.around(np.array([2.0, 1.0]))

    def _followers(self) -> np.ndarray:
        """Which joints a mechanism moves, as the encoders turn."""
        return (
            np.abs(self.windows.coupling[:, :, self.rig.dofs][..., self.encoded]).max(
                axis=(0, 1, 3), initial=0
            )
            > 1e-3
        )

    def _zeros(self, radians: float) -> Parameters:
        """Of the encoders. A transmission's is what that angle at its joints comes to."""
        reach = np.abs(self.windows.coupling).max(axis=(0, 1, 2), initial=1e-9)[self.count :]
        std = np.append(self._angle(radians), radians / reach)
        names = [f"sensor/{channel}/zero" for channel in self.windows.layout.encoders]
        chosen = self.encoded & np.isin(names, list(self.rig.catalog.places))
        zeros = self.rig.catalog.parameters(np.array(names)[chosen].tolist())
        return replace(zeros, covariance=np.diag(std[chosen] ** 2))

    def _tendons(self) -> Parameters:
        """A motor's friction and inertia act on its own side of a transmission."""
        model, stated = self.rig.model, self.rig.catalog.nominal
        on_tendon = model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
        chosen = np.isin(np.arange(model.ntendon), model.actuator_trnid[on_tendon & self.driven, 0])
        if not chosen.any():
            return NOTHING
        data = mujoco.MjData(model)
        data.qpos = self.rig.home
        mujoco.mj_forward(model, data)
        arms = np.zeros((model.ntendon, model.nv))
        mujoco.mju_sparse2dense(
            arms, data.ten_J, model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
        )
        arms = np.abs(arms[:, self.rig.dofs])
        squared = np.sum(arms**2, axis=1) + 1e-12
        force, mass = arms @ self.torque / squared, 1 / np.maximum(model.tendon_invweight0, 1e-12)
        return (
            self._each("tendon/friction", chosen, 0.1 * force + stated["tendon/friction"])
            + self._each(
                "tendon/damping", chosen, 0.05 * force / np.sqrt(squared) + stated["tendon/damping"]
            )
            + self._each("tendon/armature", chosen, 0.5 * mass)
        )

    def _air(self) -> Parameters:
        mass, turning = self.rig.inertias[0], self.rig.inertias[3:6].mean()
        parts = [self._each(f"base/drag_{axis}", [True], 0.5 * mass) for axis in "xyz"]
        parts.append(self._each("base/flapping", [self.rotor.any()], 20 * turning))
        return sum(parts, self._each("base/spin_drag", [True], 2 * turning))

    def _each(
        self,
        kind: str,
        chosen: ArrayLike,
        spread: ArrayLike,
        start: ArrayLike | None = None,
        together: float = 0.0,
    ) -> Parameters:
        """`kind` for the chosen members, with a correlation of `together` between them."""
        members = np.flatnonzero(chosen)
        names = [n for n, place in self.rig.catalog.places.items() if place[0] == kind]
        stated = self.rig.catalog.parameters([names[k] for k in members])
        mean, std = (
            np.asarray(x, float)[members] if np.ndim(x) else np.full(len(members), x)
            for x in (0.0 if start is None else start, spread)
        )
        correlation = together + (1 - together) * np.eye(len(members))
        covariance = correlation * np.outer(std, std)
        return replace(stated, mean=stated.mean if start is None else mean, covariance=covariance)

    def _fixed(self, kind: str, values: ArrayLike) -> Parameters:
        return self._each(kind, np.asarray(values) > 0, 0.0, start=values)

    def _observer(self, spreads: dict[str, float]) -> Parameters:
        mean, size = np.array([OBSERVER[name] for name in spreads]), len(spreads)
        covariance = np.diag(np.square(list(spreads.values())))
        low = np.where(mean > 10, 2.0, 0.0)
        return Parameters(
            tuple(spreads), ("1/s",) * size, mean, covariance, low, np.full(size, 2e3)
        )

    def _fitted(self, fitted: Parameters, kind: str) -> np.ndarray:
        values = self.rig.catalog.nominal[kind].copy()
        for name, value in zip(fitted.names, fitted.mean, strict=True):
            found, member = self.rig.catalog.places.get(name, ("", 0))
            if found == kind:
                values[member] = value
        return values

    def _angle(self, radians: float) -> np.ndarray:
        """That much for a hinge, and what it comes to at 0.1 m for a slide."""
        return np.array([radians * (1 if j.unit == "rad" else 0.1) for j in self.rig.robot.joints])

    def _torque(self) -> np.ndarray:
        """A large torque for each joint."""
        rig, model = self.rig, self.rig.model
        data = mujoco.MjData(model)
        data.qpos = rig.home
        mujoco.mj_forward(model, data)
        bodies = model.jnt_bodyid[rig.joint_ids]
        lever = np.linalg.norm(data.subtree_com[bodies] - data.xanchor[rig.joint_ids], axis=1)
        weight = 9.81 * model.body_subtreemass[bodies] * np.minimum(lever, 1.0)
        rated = np.nan_to_num(rig.catalog.nominal["motor/max_effort"][: self.count], posinf=0)
        commanded = self.signal * self.direct[: self.count]
        return np.max([weight, 20 * rig.inertias[rig.dofs], 0.2 * rated, commanded], axis=0)

    def _overtravel(self) -> np.ndarray:
        position = self.windows.layout.of_joints(self.windows.future)
        low, high = np.reshape([joint.range for joint in self.rig.robot.joints], (-1, 2)).T
        past = np.nan_to_num(np.fmax(low - position, position - high), nan=-1, neginf=-1)
        furthest = past.max(axis=(0, 1))
        return np.where(furthest > self._angle(0.02), furthest + self._angle(0.1), 0)

    def _body(self, k: int) -> Parameters:
        """Density ±30%, the centre of mass within 15% of the link's size, and its shape ±50%."""
        rig, model = self.rig, self.rig.model
        stem = f"body/{rig.catalog.members['body'][k]}"
        stated = rig.catalog.parameters([f"{stem}/{quantity}" for quantity in inertia.QUANTITIES])
        body = inertia.made_valid(stated.mean)
        mass, centre, tensor = inertia.unpack(body)
        children = model.body_pos[model.body_parentid == rig.bodies[k]]
        gyration = np.sqrt(np.trace(tensor) / 2 / mass)
        size = max(np.linalg.norm(centre), gyration, *np.linalg.norm(children, axis=1) / 2, 1e-3)
        shifts = 0.15 * size * np.eye(3)
        moved = [inertia.pack(np.full(3, mass), centre + s * shifts, tensor) for s in (1, -1)]
        shape = np.eye(10)[4:] * (np.trace(tensor) / 6 + mass * (0.15 * size) ** 2)
        shape[3:] *= 0.3
        # A flight shows only thrust over mass. Holding the mass puts the uncertainty on the thrust.
        density = 0.02 if self.rotor.any() else 0.3
        ways = np.concatenate([[density * body], (moved[0] - moved[1]) / 2, shape])
        stated.low[0], stated.high[0] = mass / 10, mass * 10
        return replace(stated, mean=body, covariance=ways.T @ ways)


# In the order in which they are tried: those that most often matter come first.
EFFECTS: dict[str, Callable[[Priors, Parameters], Parameters]] = {
    effect.__name__: effect
    for effect in (
        Priors.load_friction,
        Priors.back_emf,
        Priors.saturation,
        Priors.zero_per_run,
        Priors.variation_per_run,
        Priors.asymmetry,
        Priors.bearing_friction,
        Priors.command_offset,
        Priors.stiction,
        Priors.dead_band,
        Priors.winding_lag,
        Priors.rate_limit,
        Priors.torque_speed_limit,
        Priors.battery,
        Priors.heating,
        Priors.backlash,
    )
}


def _typical(values: np.ndarray, percent: float) -> np.ndarray:
    """That percentile of the size of each column, over the first two axes. Gaps count as zero."""
    return np.array([np.percentile(np.abs(np.nan_to_num(v)), percent) for v in values.T])
