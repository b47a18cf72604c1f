"""Simulate every window under every candidate set of parameters, in one batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core import rotation
from realgap.core.program import Op
from realgap.identify.windows import Windows, difference, stride
from realgap.sim.delay import Delay
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig

# The state at the end of a lead-in comes from an observer: the simulation, pulled toward the
# measurements. These are its rates in 1/s. They are fitted too, so they suit the noise.
OBSERVER = {
    "observer/position": 150.0,
    "observer/velocity": 40.0,
    "observer/force": 0.0,  # at which it learns a force that the model lacks
    "observer/forgetting": 1.0,  # at which that force fades once the measurements end
}
SETTLING = 0.06  # s; until then the observer is still correcting its own first guess
BATCH = 4096  # simulations at a time, which bounds memory
HELD = 1e4  # N m: this much friction keeps still a joint that the log lacks
LOST = 10.0  # rad or m: the error charged to a simulation that diverged


@dataclass(frozen=True, eq=False)
class Replay:
    """A way to simulate windows, given rows of values for `names`.

    Besides the simulator's parameters, `names` may hold the observer's, and `run/N/NAME`, which
    is added to NAME in the windows of log N.
    """

    rig: Rig
    names: tuple[str, ...]
    residual: Sequence[Op] = ()

    def errors(
        self, rows: np.ndarray, windows: Windows, pushes: np.ndarray | None = None
    ) -> np.ndarray:
        """(rows, windows, samples, freedoms): simulated less measured, NaN where unmeasured."""
        poses = self.poses(rows, windows, pushes=pushes)
        errors = difference(poses, windows.future, self.rig.robot.floating)
        measured = np.isfinite(difference(windows.future, windows.future, self.rig.robot.floating))
        return np.where(measured, np.clip(np.nan_to_num(errors, nan=LOST), -LOST, LOST), np.nan)

    def poses(
        self, rows: np.ndarray, windows: Windows, every: int = 0, pushes: np.ndarray | None = None
    ) -> np.ndarray:
        """(rows, windows, samples, pose) as a sensor would read them, NaN if diverged.

        A sample is taken `every` so many steps. `pushes` is (rows, steps, joints) of further force.
        """
        rig = self.rig.with_gaps(self.names)
        pairs = np.indices((len(rows), len(windows))).reshape(2, -1)
        parts = []
        for row, window in np.array_split(pairs, -(-pairs.shape[1] // BATCH), axis=1):
            run = _Run(rig, self, rows[row], windows, window)
            parts.append(run.record(every or stride(rig), pushes, row))
        poses = np.concatenate(parts)
        return poses.reshape(len(rows), len(windows), *poses.shape[1:])


class _Run:
    """One batch, in which simulation `i` replays window `which[i]` with the values `rows[i]`."""

    def __init__(
        self, rig: Rig, replay: Replay, rows: np.ndarray, windows: Windows, which: np.ndarray
    ) -> None:
        self.rig, self.windows, self.which = rig, windows, which
        self.floating = rig.robot.floating
        values = dict(zip(replay.names, rows.T.copy(), strict=True))
        self.rates = [
            values.pop(name, np.full(len(rows), r))[:, None] for name, r in OBSERVER.items()
        ]
        for name in [name for name in values if name.startswith("run/")]:
            _, run, target = name.split("/", 2)
            values[target] += values.pop(name) * (windows.run[which] == int(run))
        if "battery/reference" in values:
            logged = windows.voltage[which]
            values["battery/voltage"] = np.where(logged > 0, logged, values["battery/reference"])
        for joint, held in zip(rig.robot.joints, windows.held[which].T, strict=True):
            if held.any():
                name = f"joint/{joint.name}/friction"
                values[name] = np.where(held, HELD, values.get(name, rig.catalog.value(name)))

        self.physics = physics = Physics(rig, list(values), len(rows), replay.residual)
        physics.set_parameters(np.array(list(values.values())).reshape(-1, len(rows)).T)
        self.zero = physics.values["sensor/zero"][:, : len(rig.dofs)]
        tilt = np.concatenate([physics.values[f"imu/tilt_{axis}"] for axis in "xyz"], axis=1)
        self.mount = rotation.from_vector(tilt)
        self.dofs = np.concatenate([np.arange(6 * self.floating), rig.dofs]).astype(int)
        self._widen_limits()
        self._place(physics.everyone)

        # Gains and the enable switch reach the motor as late as the command does.
        drive, self.switches = physics.drive, {}
        for name in ("kp", "kd", "enabled"):
            logged = getattr(windows, name) * (drive.servo if name == "kp" else 1)
            setattr(drive, name, logged[which, 0])
            if np.ptp(logged, axis=1).max() > 1e-6:
                delay = Delay(drive.kp.shape, drive.delay.longest)
                delay.set(physics.values["motor/delay"] / rig.timestep)
                delay.fill(logged[which, 0], physics.everyone)
                self.switches[name] = (logged, delay)
        drive.tune()

    def record(self, every: int, pushes: np.ndarray | None, row: np.ndarray) -> np.ndarray:
        windows, physics, dt = self.windows, self.physics, self.rig.timestep
        lead, poses = windows.lead_in.shape[1] - 1, []
        position, velocity, learning, forgetting = (np.exp(-rate * dt) for rate in self.rates)
        pull, nudge = 1 - position * velocity, (1 - position) * (1 - velocity) / dt
        learns = bool(np.any(learning < 1))
        unexplained = np.zeros((physics.count, len(self.dofs)))
        begin = windows.begin[self.which]
        for step in range(windows.command.shape[1]):
            for name, (logged, delay) in self.switches.items():
                setattr(physics.drive, name, delay(logged[self.which, step]))
            if self.switches:
                physics.drive.tune()
            if learns or pushes is not None:
                physics.force[:, self.dofs] = unexplained
            if pushes is not None:
                physics.force[:, self.rig.dofs] += pushes[row, step]
            physics.advance([windows.command[self.which, step]])
            if step >= lead:
                unexplained *= forgetting if learns else 1
                if (step + 1 - lead) % every == 0:
                    poses.append(self._pose())
                continue
            measured = windows.lead_in[self.which, step + 1]
            error = difference(measured, self._pose(), self.floating)
            error[~np.isfinite(error)] = 0
            self._correct(pull * error, nudge * error)
            if learns:
                force = self._force_behind(pull * error, nudge * error)
                unexplained += (1 - learning) * force * ((step - begin) * dt > SETTLING)[:, None]
            if np.any(begin == step + 1):
                self._place(np.flatnonzero(begin == step + 1))
        result = np.stack(poses, axis=1)
        result[physics.diverged()] = np.nan
        return result

    def _pose(self) -> np.ndarray:
        joints, qpos = self.physics.position + self.zero, self.physics.qpos
        if not self.floating:
            return joints
        return np.concatenate([qpos[:, :3], rotation.multiply(qpos[:, 3:7], self.mount), joints], 1)

    def _correct(self, shift: np.ndarray, speed_up: np.ndarray) -> None:
        qpos = self.physics.qpos
        qpos[:, self.rig.qpos] += shift[:, 6 * self.floating :]
        self.physics.qvel[:, self.dofs] += speed_up
        if self.floating:
            qpos[:, :3] += shift[:, :3]
            qpos[:, 3:7] = rotation.multiply(qpos[:, 3:7], rotation.from_vector(shift[:, 3:6]))

    def _force_behind(self, shift: np.ndarray, speed_up: np.ndarray) -> np.ndarray:
        """The force that would have had about the effect of this correction."""
        physics, batch = self.physics, self.physics.batch
        inertia = batch.expand("dof_M0")[:, self.dofs]
        damping = batch.expand("dof_damping")[:, self.dofs]
        damping[:, 6 * self.floating :] += physics.drive.damper[:, physics.drive.joints]
        return (inertia * speed_up + damping * shift) / self.rig.timestep

    def _place(self, ids: np.ndarray) -> None:
        rig, which = self.rig, self.which[ids]
        start = self.windows.start[which]
        qpos, qvel = np.tile(rig.home, (len(ids), 1)), np.zeros((len(ids), rig.model.nv))
        qpos[:, rig.qpos] = start[:, 7 * self.floating :] - self.zero[ids]
        qvel[:, self.dofs] = self.windows.speed[which]
        if self.floating:
            qpos[:, :3] = start[:, :3]
            qpos[:, 3:7] = rotation.multiply(start[:, 3:7], rotation.inverse(self.mount[ids]))
        self.physics.place(ids, qpos, qvel, self.windows.command[which, 0])
        self.physics.drive.heat[ids] = self.windows.heat[which]

    def _widen_limits(self) -> None:
        """A joint measured past the model's stop would be thrown back, so the stop gives way."""
        joints = self.windows.lead_in[..., 7 * self.floating :]
        lowest = np.fmin.reduce(joints, axis=1)[self.which] - self.zero
        highest = np.fmax.reduce(joints, axis=1)[self.which] - self.zero
        ranges = self.physics.batch.expand("jnt_range")
        ranges[:, self.rig.joint_ids, 0] = np.fmin(ranges[:, self.rig.joint_ids, 0], lowest)
        ranges[:, self.rig.joint_ids, 1] = np.fmax(ranges[:, self.rig.joint_ids, 1], highest)
