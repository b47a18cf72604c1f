"""Simulate every window under every candidate set of parameters, in one batch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from realgap.core import rotation
from realgap.core.log import FEEDFORWARD
from realgap.core.program import Op
from realgap.identify.articulated import articulated
from realgap.identify.pose import displace
from realgap.identify.runs import in_runs, varying
from realgap.identify.windows import Windows, stride
from realgap.sim.actuators import first_order_lag
from realgap.sim.delay import Delay
from realgap.sim.physics import Physics
from realgap.sim.rig import BEARING, GAP_KINDS, Rig

# The state at the end of a lead-in comes from an observer: the simulation, pulled toward the
# measurements. These are its rates in 1/s. They are fitted too, so they suit the noise.
OBSERVER = {
    "observer/position": 150.0,
    "observer/velocity": 40.0,
    "observer/force": 0.0,  # at which it learns a force that the model lacks
    "observer/forgetting": 1.0,  # at which that force fades once the measurements end
}
SETTLING = 0.06  # s; until then the observer is still correcting its own first guess
EARLY = 2  # steps
BATCH = 4096  # simulations at a time, which bounds memory
HELD = 1e4  # N m: this much friction keeps still a joint that the log lacks
GEOMETRY = ("/length", "/gravity")  # The articulated step takes these from the model.
LOST = 10.0  # rad or m: the error charged to a simulation that diverged


@dataclass(frozen=True, eq=False)
class Replay:
    """A way to simulate windows, given rows of values for `names`.

    Besides the simulator's parameters, `names` may hold the observer's, and `run/N/NAME`, which
    is log N's deviation of NAME.
    """

    rig: Rig
    names: tuple[str, ...]
    residual: Sequence[Op] = ()

    def errors(
        self, rows: np.ndarray, windows: Windows, pushes: np.ndarray | None = None
    ) -> np.ndarray:
        """(rows, windows, samples, freedoms): simulated less measured, NaN where unmeasured."""
        poses = self.poses(rows, windows, pushes=pushes)
        errors = windows.layout.difference(poses, windows.future)
        measured = np.isfinite(windows.layout.difference(windows.future, windows.future))
        return np.where(measured, np.clip(np.nan_to_num(errors, nan=LOST), -LOST, LOST), np.nan)

    def poses(
        self,
        rows: np.ndarray,
        windows: Windows,
        every: int = 0,
        pushes: np.ndarray | None = None,
        more: Callable[[Physics], np.ndarray] | None = None,
    ) -> np.ndarray:
        """(rows, windows, samples, pose) as a sensor would read them, NaN if diverged.

        A sample is taken `every` so many steps. `pushes` is (rows, steps, joints) of further force.
        What `more` reads from the simulations follows each pose.
        """
        shaping = (name for name in self.names if name.endswith((*GAP_KINDS, BEARING)))
        rig = _with_gaps(self.rig, tuple(shaping))
        pairs = np.indices((len(rows), len(windows))).reshape(2, -1)
        batches, parts = np.array_split(pairs, -(-pairs.shape[1] // BATCH), axis=1), []
        reshaped = any(name.endswith(GEOMETRY) for name in self.names)
        plain = not (more or reshaped) and windows.clear_of_stops(rig)
        engine = (plain and articulated(rig, batches[-1].shape[1])) or Physics
        # One log's delay may be negative, and a fit must see no kink there. So its commands
        # are sent early, and every delay is as much longer.
        delays = [name for name in varying(self.names) if name.endswith("/delay")]
        windows = windows.sent_early(EARLY) if delays else windows
        for row, window in batches:
            values = in_runs(self.names, rows, row, windows.run[window])
            values |= {name: values[name] + EARLY * rig.timestep for name in delays}
            run = _Run(rig, self, values, windows, window, engine)
            parts.append(run.record(every or stride(rig), pushes, row, more))
        poses = np.concatenate(parts)
        return poses.reshape(len(rows), len(windows), *poses.shape[1:])


_with_gaps = lru_cache(maxsize=8)(Rig.with_gaps)


class _Run:
    """One batch, in which simulation `i` replays window `which[i]` with entry `i` of `values`."""

    def __init__(
        self,
        rig: Rig,
        replay: Replay,
        values: dict[str, np.ndarray],
        windows: Windows,
        which: np.ndarray,
        engine: type[Physics],
    ) -> None:
        self.rig, self.windows, self.which = rig, windows, which
        self.layout = layout = windows.layout
        count = len(which)
        self.rates = [values.pop(name, np.full(count, r))[:, None] for name, r in OBSERVER.items()]
        if "battery/reference" in values:
            logged = windows.voltage[which]
            values["battery/voltage"] = np.where(logged > 0, logged, values["battery/reference"])
        for joint, held in zip(rig.robot.joints, windows.held[which].T, strict=True):
            if held.any():
                name = f"joint/{joint.name}/friction"
                values[name] = np.where(held, HELD, values.get(name, rig.catalog.value(name)))

        self.physics = physics = engine(rig, list(values), count, replay.residual)
        physics.set_parameters(np.array(list(values.values())).reshape(-1, count).T)
        zeros = [physics.values.named(f"sensor/{channel}/zero") for channel in layout.encoders]
        self.zero = np.reshape(zeros, (-1, count)).T
        tilt = np.concatenate([physics.values[f"imu/tilt_{axis}"] for axis in "xyz"], axis=1)
        self.mount = rotation.from_vector(tilt)
        self.at, self.dofs = layout.addresses(rig)
        self.ungapped = np.setdiff1d(np.arange(rig.model.nv), rig.gap_dofs)
        self.outputs = rig.model.actuator_outadr[layout.actuators(rig)[len(rig.dofs) :]]
        self.lengths = physics.batch.bind("actuator_length") if len(self.outputs) else None
        self._widen_limits()
        self._place(physics.everyone)

        # Gains, the enable switch and feed-forward terms reach the motor as late as the command.
        drive, self.switches = physics.drive, {}
        self.forward = (
            [self._delayed(getattr(windows, name)) for name in FEEDFORWARD]
            if windows.feeds_forward
            else []
        )
        for name in ("kp", "kd", "enabled"):
            logged = getattr(windows, name) * (drive.servo if name == "kp" else 1)
            setattr(drive, name, logged[which, 0])
            if np.abs(logged - logged[:, :1]).max(initial=0) > 1e-6:
                self.switches[name] = self._delayed(logged, 0.0)
        drive.tune()

    def _delayed(self, logged: np.ndarray, later: float = 0.5) -> Callable[[int], np.ndarray]:
        """What arrives at each step in turn. `later` is in steps: see `Drive.configure`."""
        physics = self.physics
        delay = Delay(physics.drive.kp.shape, physics.drive.delay.longest)
        delay.set(physics.values["motor/delay"] / self.rig.timestep + later)
        delay.fill(logged[self.which, 0], physics.everyone)
        return lambda step: delay(logged[self.which, step])

    def record(
        self,
        every: int,
        pushes: np.ndarray | None,
        row: np.ndarray,
        more: Callable[[Physics], np.ndarray] | None,
    ) -> np.ndarray:
        windows, physics, dt = self.windows, self.physics, self.rig.timestep
        lead, poses = windows.lead_in.shape[1] - 1, []
        if more:  # What it reads is kept up to date only from its first use.
            more(physics)
        position, velocity, learning, forgetting = (np.exp(-rate * dt) for rate in self.rates)
        pull, nudge = 1 - position * velocity, (1 - position) * (1 - velocity) / dt
        learns = bool(np.any(learning < 1))
        unexplained = np.zeros((physics.count, len(self.dofs)))
        begin = windows.begin[self.which]
        sent = np.array([getattr(windows, name)[self.which, 0] for name in FEEDFORWARD])
        steady = not (self.switches or self.forward or learns) and pushes is None
        steady &= isinstance(physics.batch, Batch) and not self.rig.robot.floating
        due: list[np.ndarray] = []
        for step in range(begin.min(), windows.command.shape[1]):
            for name, arriving in self.switches.items():
                setattr(physics.drive, name, arriving(step))
            if self.switches:
                physics.drive.tune()
            if self.forward:
                arrived = np.array([arriving(step) for arriving in self.forward])
                sent = first_order_lag(sent, arrived, physics.values["motor/lag"], dt)
                physics.drive.feed_forward(*sent)
            if learns or pushes is not None:
                physics.force[:, self.dofs] = unexplained
            if pushes is not None:
                physics.force[:, self.rig.dofs] += pushes[row, step]
            due.append(windows.command[self.which, step])
            if steady and step >= lead and (step + 1 - lead) % every:
                continue  # One call of MuJoCo takes all the steps up to the next sample.
            physics.advance(due)
            due.clear()
            if step >= lead:
                unexplained *= forgetting if learns else 1
                if (step + 1 - lead) % every == 0:
                    poses.append(np.hstack([self._pose(), more(physics)]) if more else self._pose())
                continue
            measured = windows.lead_in[self.which, step + 1]
            error = self.layout.difference(measured, self._pose())
            error[~np.isfinite(error)] = 0
            motion = self._motion(error, self.which, step + 1)
            displace(self.rig.model, physics.qpos, pull * motion)
            physics.qvel += nudge * motion
            if learns:
                motion = motion[:, self.dofs]
                force = self._force_behind(pull * motion, nudge * motion)
                unexplained += (1 - learning) * force * ((step - begin) * dt > SETTLING)[:, None]
            if np.any(begin == step + 1):
                self._place(np.flatnonzero(begin == step + 1))
        result = np.stack(poses, axis=1)
        result[physics.diverged()] = np.nan
        return result

    def _pose(self) -> np.ndarray:
        physics, encoders = self.physics, self.physics.position
        if self.lengths is not None:
            with suppress(SimulationError):
                physics.batch.forward(stage=mujoco.mjtStage.mjSTAGE_POS)
            encoders = np.hstack([encoders, self.lengths[:, self.outputs]])
        bodies = physics.qpos[:, self.at[: 7 * len(self.layout.bodies)]]
        if self.rig.robot.floating:
            bodies[:, 3:7] = rotation.multiply(bodies[:, 3:7], self.mount)
        return np.hstack([bodies, encoders + self.zero])

    def _motion(self, change: np.ndarray, which: np.ndarray, step: int | np.ndarray) -> np.ndarray:
        """(simulations, nv): how to move for this change of pose, with every loop kept closed."""
        motion, coupling = np.zeros((len(change), self.rig.model.nv)), self.windows.coupling
        if coupling.size:
            knot = np.rint(step * (coupling.shape[1] - 1) / (self.windows.lead_in.shape[1] - 1))
            linear, encoders = coupling[which, knot.astype(int)], self.layout.of_encoders(change)
            motion[:, self.ungapped] = np.einsum("nve,ne->nv", linear, encoders)
        direct = self.dofs[: 6 * len(self.layout.bodies)] if coupling.size else self.dofs
        motion[:, direct] = change[:, : len(direct)]
        return motion

    def _force_behind(self, shift: np.ndarray, speed_up: np.ndarray) -> np.ndarray:
        """The force that would have had about the effect of this correction."""
        physics, batch = self.physics, self.physics.batch
        inertia = batch.expand("dof_M0")[:, self.dofs]
        damping = batch.expand("dof_damping")[:, self.dofs]
        damping[:, 6 * len(self.layout.bodies) :] += physics.drive.damper[:, physics.drive.joints]
        return (inertia * speed_up + damping * shift) / self.rig.timestep

    def _place(self, ids: np.ndarray) -> None:
        rig, which = self.rig, self.which[ids]
        qpos, qvel = np.tile(rig.home, (len(ids), 1)), np.zeros((len(ids), rig.model.nv))
        qpos[:, np.setdiff1d(np.arange(rig.model.nq), rig.gap_qpos)] = self.windows.qpos[which]
        qvel[:, self.ungapped] = self.windows.qvel[which]
        offset = np.pad(-self.zero[ids], [(0, 0), (6 * len(self.layout.bodies), 0)])
        displace(rig.model, qpos, self._motion(offset, which, self.windows.begin[which]))
        if rig.robot.floating:
            qpos[:, 3:7] = rotation.multiply(qpos[:, 3:7], rotation.inverse(self.mount[ids]))
        self.physics.place(ids, qpos, qvel, self.windows.command[which, 0])
        self.physics.drive.heat[ids] = self.windows.heat[which]

    def _widen_limits(self) -> None:
        """A joint measured past the model's stop would be thrown back, so the stop gives way."""
        joints, zero = self.layout.of_joints(self.windows.lead_in), self.layout.of_joints(self.zero)
        lowest = np.fmin.reduce(joints, axis=1)[self.which] - zero
        highest = np.fmax.reduce(joints, axis=1)[self.which] - zero
        ranges = self.physics.batch.expand("jnt_range")
        ranges[:, self.rig.joint_ids, 0] = np.fmin(ranges[:, self.rig.joint_ids, 0], lowest)
        ranges[:, self.rig.joint_ids, 1] = np.fmax(ranges[:, self.rig.joint_ids, 1], highest)
