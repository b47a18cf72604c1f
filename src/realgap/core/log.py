"""A recording, the same from a simulator and from hardware."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

BASE_POSITION = ("base.position_x", "base.position_y", "base.position_z")  # m, world
BASE_QUAT = ("base.quat_w", "base.quat_x", "base.quat_y", "base.quat_z")  # base in the world
BASE_YAW = "base.yaw"  # rad from x toward y: a car's heading, in place of the quaternion
GYRO = ("imu.gyro_x", "imu.gyro_y", "imu.gyro_z")  # rad/s, IMU frame
ACCEL = ("imu.accel_x", "imu.accel_y", "imu.accel_z")  # m/s², IMU frame, +g at rest
IMU_QUAT = ("imu.quat_w", "imu.quat_x", "imu.quat_y", "imu.quat_z")  # IMU in the world
IMU_VELOCITY = ("imu.velocity_x", "imu.velocity_y", "imu.velocity_z")  # m/s, IMU frame
VOLTAGE = "battery.voltage"  # V
# What a drive is sent, each held until its next sample. A position drive applies
# kp (command - position) + kd (velocity_command - velocity) + effort_command.
FEEDFORWARD = ("velocity_command", "effort_command")
SENT = ("command", *FEEDFORWARD, "kp", "kd", "enabled")
MEASURED = ("position", "velocity", "effort")


class LostCommand(NamedTuple):
    """Something in a file that looks like a command, and that the reader could not use."""

    subject: str  # the joint, or ""
    message: str
    fix: str


@dataclass(frozen=True, eq=False)
class Log:
    """Named channels on one clock, in SI units. NaN means that there is no sample.

    Channels are named `THING.quantity`, as in `knee.position`. Angles are not wrapped.
    """

    name: str  # the file's name, or whatever else tells the user which run this is
    time: np.ndarray  # (rows,) s, rising; need not be even or start at zero
    channels: Mapping[str, np.ndarray]  # each (rows,)
    notes: tuple[str, ...] = ()  # what the reader assumed, or could not recover
    source: Path | None = None  # the file that it was read from
    episode: int | None = None  # its number there, if the file numbers its runs
    lost_commands: tuple[LostCommand, ...] = ()

    @property
    def duration(self) -> float:
        return float(self.time[-1] - self.time[0])

    def has(self, channel: str) -> bool:
        """Whether the channel has at least one sample."""
        return channel in self.channels and bool(np.isfinite(self.channels[channel]).any())

    def table(self, channels: Sequence[str]) -> np.ndarray:
        """(rows, channels), with NaN for those that the log lacks."""
        table = np.full((len(self.time), len(channels)), np.nan)
        for k, channel in enumerate(channels):
            table[:, k] = self.channels.get(channel, np.nan)
        return table

    def samples(self, channel: str) -> tuple[np.ndarray, np.ndarray]:
        """The times and values of one channel, without its gaps."""
        present = np.isfinite(self.channels[channel])
        return self.time[present], self.channels[channel][present]

    def between(self, start: float, end: float) -> "Log":
        """The rows from `start` up to, but without, `end`."""
        rows = slice(*np.searchsorted(self.time, [start, end]))
        channels = {name: values[rows] for name, values in self.channels.items()}
        return replace(self, time=self.time[rows], channels=channels)
