"""Play windows of a car's commands in the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from realgap.core import rotation
from realgap.identify.car.windows import LEAD_IN, Windows, relative, turned
from realgap.sim.car import Car, find_car
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig
from realgap.sim.tyres import TRACKER, tracked_pose

TOWED = 0.12  # s before a start, in which wheels, steering and springs settle
LOST = 10.0  # m and rad: the error of a simulation that diverged


@dataclass(eq=False)
class Replay:
    """Only the base's pose is measured. So the car is towed along its measured way up to a
    window's start, under the logged commands, and let go there."""

    rig: Rig
    names: Sequence[str]
    _simulators: dict[int, Physics] = field(default_factory=dict)

    @property
    def car(self) -> Car:
        car = find_car(self.rig)
        assert car
        return car

    def errors(self, rows: np.ndarray, windows: Windows) -> np.ndarray:
        """(rows, windows, marks, 3): ahead and left in m, and yaw in rad."""
        place = windows.marks / self.rig.timestep
        before = np.clip(place.astype(int), 0, windows.commands.shape[1] - self._lead - 1)
        path, own = self.path(*self.states(rows, windows, 7)), np.arange(len(windows))[:, None]
        first, second = path[:, own, before], path[:, own, before + 1]
        return first + (second - first) * (place - before)[..., None] - windows.future

    def path(self, qpos: np.ndarray, mount: np.ndarray) -> np.ndarray:
        """(rows, windows, steps + 1, 3): the tracker's poses, in the frame of the first."""
        flat = qpos.reshape(-1, qpos.shape[-1])
        mounts = np.repeat(mount, len(flat) // len(mount), axis=0)
        position, quat = tracked_pose(self.car, flat[:, :3], flat[:, 3:7], mounts)
        poses = np.column_stack([position[:, :2], self.car.heading(quat)])
        poses = poses.reshape(*qpos.shape[:-1], 3)
        poses[..., 2] = np.unwrap(poses[..., 2])
        return np.nan_to_num(relative(poses, poses[..., :1, :]), nan=LOST)

    def states(
        self, rows: np.ndarray, windows: Windows, columns: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`qpos` as (rows, windows, steps + 1, columns), NaN if it diverged, and each row's mount.

        Each car begins near the origin, whatever the window's pose.
        """
        count, dt = len(rows) * len(windows), self.rig.timestep
        if count not in self._simulators:
            self._simulators[count] = Physics(self.rig, self.names, count)
        physics, own = self._simulators[count], np.tile(np.arange(len(windows)), len(rows))
        physics.set_parameters(np.repeat(rows, len(windows), axis=0))
        mount = np.hstack([physics.values[kind] for kind in TRACKER])
        drive, car, hitched = physics.drive, self.car, self._lead - round(TOWED / dt)

        def velocity(step: int) -> np.ndarray:
            """Of the base, in the car's frame."""
            seen = windows.velocity + windows.change * (step - self._lead) * dt
            moving = turned(seen[own], mount[:, 2])
            moving[:, :2] += moving[:, 2:] * mount[:, [1, 0]] * [1, -1]
            return moving

        self._place(physics, windows.commands[own, hitched], velocity(hitched)[:, 0])
        drive.reset(physics.everyone, windows.commands[own, 0])
        trace = []
        for step in range(windows.commands.shape[1]):
            if (drive.enabled != (enabled := windows.enabled[own, step])).any():
                drive.enabled[:] = enabled
                drive.tune()
            if step < hitched:
                drive.aim(windows.commands[own, step])
                continue
            if step <= self._lead:
                quat, moving = physics.qpos[:, 3:7], velocity(step)
                physics.qvel[:, :2] = turned(moving, car.heading(quat))[:, :2]
                turning = moving[:, 2] - rotation.rotate(quat, physics.qvel[:, 3:6])[:, 2]
                physics.qvel[:, 3:6] += turning[:, None] * car.axes[2]
            if step >= self._lead:
                trace.append(physics.qpos[:, :columns].copy())
            physics.advance([windows.commands[own, step]])
        qpos = np.stack([*trace, physics.qpos[:, :columns]], axis=1)
        qpos[physics.diverged()] = np.nan
        return qpos.reshape(len(rows), len(windows), *qpos.shape[1:]), mount[:: len(windows)]

    @property
    def _lead(self) -> int:
        return round(LEAD_IN / self.rig.timestep)

    def _place(self, physics: Physics, command: np.ndarray, speed: np.ndarray) -> None:
        rig, car = physics.rig, find_car(physics.rig)
        assert car
        model, qpos = rig.model, np.tile(rig.home, (physics.count, 1))
        qpos[:, :3], qpos[:, 3:7] = [0, 0, -car.middle[2]], car.level(np.zeros(()))
        servos = np.flatnonzero(car.steering & (car.stiffness > 0))
        travel = (command * car.gain)[:, servos] / car.stiffness[servos] @ car.motions[servos]
        for dof in np.flatnonzero(car.motions[servos, 6:].any(axis=0)) + 6:
            joint = model.dof_jntid[dof]
            ends = model.jnt_range[joint] if model.jnt_limited[joint] else (-np.inf, np.inf)
            angle = qpos[:, model.jnt_qposadr[joint]]
            angle[:] = np.clip(angle + travel[:, dof], *ends)
        qvel = np.zeros_like(physics.qvel)
        qvel[:, car.wheels] = speed[:, None] / car.radii
        physics.place(physics.everyone, qpos, qvel, command)
