"""A batch of robots as a policy meets them: commands in, noisy readings out."""

import contextlib
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import SimulationError

from realgap.core import rotation
from realgap.core.errors import InputError, unknown
from realgap.core.log import ACCEL, IMU_VELOCITY
from realgap.core.program import Op
from realgap.sim import lidar
from realgap.sim.camera.stage import Stage
from realgap.sim.car import find_car
from realgap.sim.imu import site_motion
from realgap.sim.loops import close_loops
from realgap.sim.mechanism import holding_controls
from realgap.sim.physics import Physics
from realgap.sim.rig import ODOMETRY, Rig
from realgap.sim.sensor_models import accelerometer, wheel_odometry
from realgap.sim.sensors import Sensors
from realgap.sim.tyres import TRACKER, tracked_pose

TILT = tuple(f"imu/tilt_{axis}" for axis in "xyz")


class Simulator(Physics):
    """A `Plant` that also has true state and parameters. A lidar's beams end `channels`."""

    traceable = False  # whether JAX can compile its step

    def __init__(
        self,
        rig: Rig,
        names: Sequence[str],
        count: int,
        channels: Sequence[str],
        seed: int | np.random.Generator = 0,
        residual: Sequence[Op] = (),
    ) -> None:
        super().__init__(rig, names, count, residual)
        rig, robot = self.rig, rig.robot
        self.rng = np.random.default_rng(seed)
        self.channels = tuple(channels)
        self.commands = tuple(f"{actuator.name}.command" for actuator in robot.driven)
        self.substeps = round(robot.period / rig.timestep)
        if abs(self.substeps * rig.timestep - robot.period) > 1e-9:
            raise InputError(
                f"The control period, {robot.period:g} s, is no whole number of time steps of "
                f"{rig.timestep:g} s. Change `rate` or `timestep` in realgap.toml."
            )
        self._scans = self.channels[-lidar.BEAMS :] == lidar.CHANNELS
        channels = self.channels[: -lidar.BEAMS] if self._scans else channels
        for channel in set(channels).difference(rig.channels):
            raise unknown("channel", channel, rig.channels)
        self._columns = [rig.channels.index(channel) for channel in channels]
        self._read, positions = slice(len(channels)), {}
        for column, channel in enumerate(channels):
            if channel.endswith(".velocity") and self.values.has("sensor/differenced"):
                position = rig.channels.index(channel.removesuffix("velocity") + "position")
                if position not in self._columns:  # It is sensed, though nobody reads it.
                    self._columns.append(position)
                positions[column] = self._columns.index(position)
        self.sensors = Sensors(self.values, self._columns, count, robot.period, positions)
        self.driven = np.array([not actuator.passive for actuator in robot.actuators], bool)
        self.drive.enabled[:] = self.driven
        self.drive.tune()
        self._command = np.zeros((count, len(robot.actuators)))
        self._imu_speed, self._felt = np.zeros((2, count, 3))
        self._odometry, self._mount = np.zeros((count, 3)), np.tile([1.0, 0, 0, 0], (count, 1))
        natives = {robot.actuators[k].name for k in rig.transmissions}
        self._reads_motors = any(channel.rpartition(".")[0] in natives for channel in channels)
        self._motors = [np.zeros((count, rig.model.nout))] * 2
        if self._reads_motors:
            self._motors = [self.batch.bind(f"actuator_{q}") for q in ("length", "velocity")]
        self._feels = any(channel in ACCEL for channel in channels)
        self._reads_speed = any(channel in IMU_VELOCITY for channel in channels)
        self._counts_travel = any(channel in ODOMETRY for channel in channels)
        self.obstacles = np.zeros((count, 0, 4))  # what a lidar sees: see `lidar.scan`
        self._ranges = np.zeros((count, lidar.BEAMS * self._scans))
        # With chance of its own, so that taking pictures changes no episode.
        self.stage = rig.camera and Stage(self, rig.camera, self.rng.spawn(1)[0])
        self._renderer: Any = None

    def reset(self) -> None:
        """Every robot at rest at home."""
        self.start(self.everyone, self.rig.home + self.homing(self.everyone), 0 * self.qvel)

    def homing(self, ids: np.ndarray) -> np.ndarray:
        """(ids, nq): how far from its start each joint truly is, if its encoder is zeroed there."""
        error = np.zeros((len(ids), len(self.rig.home)))
        if self.values.has("sensor/homed"):
            zeros = self.values["sensor/homed"][ids] * self.values["sensor/zero"][ids]
            error[:, self.rig.qpos] = -zeros[:, self.drive.joints]
        return error

    def start(
        self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, command: np.ndarray | None = None
    ) -> None:
        """Put these robots in a state. Until told otherwise, servos hold it and others idle."""
        held = np.zeros((len(ids), len(self.driven)))
        held[:, self.drive.joints] = qpos[:, self.rig.qpos]
        held *= self.drive.servo
        if self.rig.slack.any():
            close_loops(self.rig.model, qpos, qvel, self.rig.slack)
        if len(natives := self.rig.transmissions):
            held[:, natives] = holding_controls(self.rig.model, qpos)[:, natives]
        if command is not None:
            held[:, self.driven] = command
        self._command[ids] = held
        self.place(ids, qpos, qvel, held)
        if self.rig.imu >= 0:
            self._mount[ids] = rotation.from_vector(np.hstack([self.values[k][ids] for k in TILT]))
            self._imu_speed[ids] = site_motion(self.rig.model, self.rig.imu, qpos, qvel)[2]
            self._felt[ids], self._odometry[ids] = 0, 0
        self.sensors.reset(ids, self._truth(ids), self.rng)
        self._scan(ids)
        if self.stage:
            self.stage.reset(ids)

    def apply(self, command: np.ndarray) -> None:
        self._command[:, self.driven] = command
        outside, before = self.force, self.qpos[:, :7].copy()
        if self.values.has("motor/noise"):
            size = (self.values["motor/noise"] * self.driven)[:, self.drive.joints]
            self.force = outside.copy()
            self.force[:, self.rig.dofs] += size * self.rng.standard_normal(size.shape)
        self.advance([self._command] * self.substeps)
        self.force = outside
        if self._feels:
            speed = site_motion(self.rig.model, self.rig.imu, self.qpos, self.qvel)[2].copy()
            self._felt, self._imu_speed = (speed - self._imu_speed) / self.rig.robot.period, speed
        if self._counts_travel:
            errors = (self.values[f"odometry/{q}"][:, 0] for q in ("scale", "turn_drift"))
            self._odometry = wheel_odometry(self._odometry, before, self.qpos[:, :7], *errors)
        self.sensors.update(self._truth(slice(None)), self.rng)
        self._scan(self.everyone)
        if self.stage:
            self.stage.update()

    def read(self) -> np.ndarray:
        return np.hstack([self.sensors.readings[:, self._read], self._ranges], dtype=np.float32)

    def image(self, ids: np.ndarray | None = None) -> np.ndarray:
        """What these robots' cameras show now: float32 (robots, size, size, channels).

        Rows run from the top. Channels are red, green and blue from 0 to 1, and depth along the
        camera's axis in m with 0 for a hole, as far as the camera has them.
        """
        if not self.stage:
            raise InputError("The robot has no camera. Set `camera` under [task] in realgap.toml.")
        ids = self.everyone if ids is None else self.everyone[ids]
        if not len(ids):
            return np.zeros((0, *self.stage.camera.shape), np.float32)
        self._renderer = self._renderer or self._new_renderer(self.stage)
        return self._renderer.image(ids)

    def close(self) -> None:
        """Nothing needs letting go."""

    def _new_renderer(self, stage: Stage) -> Any:
        from realgap.render.camera.rays import RayCaster  # JAX takes a second to import.

        return RayCaster(stage)

    def _scan(self, ids: np.ndarray) -> None:
        if self._scans:
            qpos = np.nan_to_num(self.qpos[ids, :7], posinf=0, neginf=0)
            pose = np.column_stack([qpos[:, :2], rotation.yaw(qpos[:, 3:])])
            self._ranges[ids] = lidar.scan(pose, self.obstacles[ids], self.values, ids, self.rng)

    def _truth(self, ids: np.ndarray | slice) -> np.ndarray:
        rig, values, qpos, mount = self.rig, self.values, self.qpos[ids], self._mount[ids]
        parts = [self.position[ids], self.velocity[ids]]
        if len(rig.transmissions):
            if self._reads_motors:  # After a step, MuJoCo's are a substep old.
                with contextlib.suppress(SimulationError):
                    self.batch.forward(self.everyone[ids], stage=mujoco.mjtStage.mjSTAGE_VEL)
            outputs = rig.model.actuator_outadr[rig.transmissions]
            parts += [field[ids][:, outputs] for field in self._motors]
        if rig.imu >= 0:
            quat, spin, speed = site_motion(rig.model, rig.imu, qpos, self.qvel[ids])
            if values.has(*TILT):
                spin, quat = rotation.unrotate(mount, spin), rotation.multiply(quat, mount)
            felt, gravity = self._felt[ids], values["world/gravity"][ids] * rig.down
            parts += [spin, accelerometer(quat, felt, gravity) if self._feels else felt, quat]
            parts.append(rotation.unrotate(quat, speed) if self._reads_speed else speed)
        if rig.robot.floating:
            quat = rotation.multiply(qpos[:, 3:7], mount) if values.has(*TILT) else qpos[:, 3:7]
            pose = qpos[:, :3], quat
            if values.has(*TRACKER) and (car := find_car(rig)):
                pose = tracked_pose(car, *pose, np.hstack([values[k][ids] for k in TRACKER]))
            parts += [*pose, self._odometry[ids]]
        parts += [qpos[:, start : start + 7] for start in rig.tracked.values()]
        parts += [self.batch.bind("site_xpos")[ids][:, site] for site in rig.markers.values()]
        return np.concatenate(parts, axis=1)[:, self._columns]
