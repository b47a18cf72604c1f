"""A robot behind ros2_control's topics: its broadcasters and controllers."""

import math
from typing import Any

import numpy as np

from realgap.core.log import ACCEL, GYRO, IMU_QUAT, MEASURED
from realgap.emulator.body import Body
from realgap.runtime.drivers import dds
from realgap.runtime.drivers import ros2_messages as messages
from realgap.runtime.drivers.ros2 import ODOMETRY
from realgap.runtime.drivers.ros2_messages import DEFINITIONS, SENSORS, kind_of, on_dds
from realgap.runtime.setup import Setup

BROADCAST = 0.005  # s between its sensors' messages
IMAGES = {"image": "sensor_msgs/Image", "depth": "sensor_msgs/Image"}


class Ros2Robot:
    """As in ros2_control, a controller keeps its last command. Stamps are the `tick`'s time."""

    def __init__(self, body: Body, setup: Setup, interface: str, number: int) -> None:
        self.body, self.setup, self.address = body, setup, f"ros2:{interface}:{number}"
        self.controllers, self.types = (
            messages.controllers(setup),
            dds.message_types(DEFINITIONS | messages.IMAGE_HEAD),
        )
        self.actuators = {actuator.name: actuator for actuator in setup.driven}
        topics, roles = messages.TOPICS | dict(setup.topics), SENSORS | IMAGES
        self.topics = {role: on_dds(topics[role]) for role in roles if role in topics}
        kinds = {topic: roles[role] for role, topic in self.topics.items()}
        self.port = dds.Publisher(interface, number, DEFINITIONS, kinds)
        self.port.connect()
        self.readers = {
            topic: self.port.participant.reader(on_dds(topic), self.types[kind_of(topic)])
            for topic in self.controllers
        }
        self.moves: dict[str, tuple[list[float], list[float]]] = {}  # by joint: times and targets
        self.targets: dict[str, float] = {}
        self.broadcast = self.filmed = -math.inf

    def tick(self, now: float) -> None:
        for topic, reader in self.readers.items():
            for message, _ in dds.taken(reader):
                self._take(self.controllers[topic], message, now)
        for joint, (times, targets) in list(self.moves.items()):
            self._command(joint, float(np.interp(now, times, targets)))
            if now >= times[-1]:
                del self.moves[joint]
        self.body.advance(now)
        if now - self.broadcast >= BROADCAST - 1e-3:
            self.broadcast, header = now, messages.header(self.types, now)
            own = {
                role: getattr(self, f"_{role}")(header) for role in SENSORS if role in self.topics
            }
            if self.body.image and now - self.filmed >= self.setup.period:
                self.filmed = now
                self._film(header, self.body.image()[0])
            self.port.send([(self.topics[role], one.serialize()) for role, one in own.items()])

    def _take(self, joints: list[str], message: Any, now: float) -> None:
        """A message that the real controller would reject is ignored."""
        if not hasattr(message, "points"):
            if len(message.data) == len(joints) and np.isfinite(message.data).all():
                for joint, value in zip(joints, message.data, strict=True):
                    self._command(joint, value)
        elif message.points and sorted(message.joint_names) == sorted(joints):
            times = [now, *(now + messages.seconds(p.time_from_start) for p in message.points)]
            for k, joint in enumerate(message.joint_names):
                at = self.body.readings[f"{joint}.position"]
                start = self.targets.get(joint, at) if self.body.moving else at
                self.moves[joint] = times, [start, *(p.positions[k] for p in message.points)]

    def _command(self, joint: str, value: float) -> None:
        own, self.targets[joint] = self.actuators[joint], value
        parts = {"position": (value, 0, 0, own.kp, own.kd), "velocity": (0, value, 0, 0, own.kd)}
        self.body.command(joint, parts.get(own.mode, (0, 0, value, 0, 0)))

    def _joint_states(self, header: Any) -> Any:
        names = sorted(joint.name for joint in self.setup.joints)  # No order is promised.
        arrays = ([self.body.readings[f"{name}.{q}"] for name in names] for q in MEASURED)
        return self.types["sensor_msgs/JointState"](header, names, *arrays)

    def _imu(self, header: Any) -> Any:
        parts = []
        for channels in ((*IMU_QUAT[1:], IMU_QUAT[0]), GYRO, ACCEL):
            kind = self.types[f"geometry_msgs/{'Quaternion' if len(channels) == 4 else 'Vector3'}"]
            lacking = channels[0] not in self.body.readings
            parts += [
                kind(*(self.body.readings.get(c, 0.0) for c in channels)),
                [-lacking] + [0] * 8,
            ]
        return self.types["sensor_msgs/Imu"](header, *parts)

    def _odometry(self, header: Any) -> Any:
        def make(kind: str, *parts: Any) -> Any:
            return self.types[f"geometry_msgs/{kind}"](*parts)

        x, y, yaw = (self.body.readings.get(channel, 0.0) for channel in ODOMETRY)
        turn, still = make("Quaternion", 0, 0, math.sin(yaw / 2), math.cos(yaw / 2)), [0.0] * 3
        pose = make("PoseWithCovariance", make("Pose", make("Point", x, y, 0), turn), [0] * 36)
        twist = make("Twist", make("Vector3", *still), make("Vector3", *still))
        twist = make("TwistWithCovariance", twist, [0] * 36)
        return self.types["nav_msgs/Odometry"](header, "", pose, twist)

    def _film(self, header: Any, picture: np.ndarray) -> None:
        height, width, channels = picture.shape
        own = {}
        if channels > 1:
            own["image"] = "rgb8", np.round(255 * picture[..., :3]).astype("u1")
        if channels != 3:
            own["depth"] = "32FC1", picture[..., -1].astype("<f4")
        for role in own.keys() & self.topics.keys():
            (encoding, pixels), kind = own[role], self.types["realgap/ImageHead"]
            head = kind(header, height, width, encoding, 0, pixels[0].nbytes, pixels.nbytes)
            self.port.send([(self.topics[role], head.serialize() + pixels.tobytes())])
