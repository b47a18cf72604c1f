"""A ROS 2 robot, through its topics on DDS. Nothing of ROS is needed here."""

import math
import os
import time
from typing import Any

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError, unknown
from realgap.core.log import ACCEL, GYRO, IMU_QUAT, MEASURED
from realgap.runtime.clock import Clock
from realgap.runtime.drivers import dds
from realgap.runtime.drivers import ros2_messages as messages
from realgap.runtime.drivers.ports import plain
from realgap.runtime.drivers.ros2_messages import DEFINITIONS, SENSORS, kind_of, on_dds
from realgap.runtime.drivers.streamed import GREETING, LISTENING, Stamps, Streamed
from realgap.runtime.setup import WHERE, Setup

ODOMETRY = ("odometry.x", "odometry.y", "odometry.yaw")
ODOMETRY_LIFETIME = 0.25  # s: it often comes at only 10 Hz
GOAL_LIFETIME = 0.5  # s, as ros2_control's wheel controllers have by default
UNIX_TIME = 1e9  # s: a stamp after this is a wall clock's, and one before it a simulation's
GOALS = ("velocity_x", "velocity_y", "yaw_rate")


class Ros2(Streamed):
    """The address is empty, INTERFACE or INTERFACE:DOMAIN. The domain is ROS_DOMAIN_ID's."""

    repeats = False  # A trajectory would begin again.

    def __init__(self, setup: Setup, address: str, clock: Clock | None = None) -> None:
        super().__init__(setup, clock)
        self.commands, self.controllers = setup.commands, messages.controllers(setup)
        self.topics, self.types = (
            messages.TOPICS | dict(setup.topics),
            dds.message_types(DEFINITIONS | messages.IMAGE_HEAD),
        )
        self.watched = not setup.mode("position").all()  # Position controllers hold by themselves.
        self.joints = {plain(joint.name): joint.name for joint in setup.joints}
        self.joints |= {joint.name: joint.name for joint in setup.joints}
        self.spelled: dict[str, str] = {}  # by joint, its name on the robot
        network = dds.network(address, os.environ.get("ROS_DOMAIN_ID") or "0")
        kinds = {on_dds(topic): kind_of(topic) for topic in self.controllers}
        self.port = port = dds.Publisher(*network, DEFINITIONS, kinds)
        port.connect()
        self.writers = {topic: port.writers[on_dds(topic)] for topic in self.controllers}

        def reader(role: str, kind: str, depth: int = dds.DEPTH) -> Any:
            return port.participant.reader(on_dds(self.topics[role]), self.types[kind], depth)

        self.sensors = {r: reader(r, kind) for r, kind in SENSORS.items() if r in self.topics}
        self.steering = [reader("goal", f"geometry_msgs/Twist{s}", 1) for s in ("", "Stamped")]
        self.rivals = {
            topic: port.participant.reader(on_dds(topic), port.types[on_dds(topic)], 1)
            for topic in self.controllers
        }
        dds.verbatim(self.types["sensor_msgs/Image"])
        self.cameras = {role: reader(role, "sensor_msgs/Image", 1) for role in self._cameras()}
        self.image = self._image if self.cameras else None
        self.offer(self._greet())
        self.columns = {channel: k for k, channel in enumerate(self.channels)}
        self.lifetime[np.isin(self.channels, ODOMETRY)] = ODOMETRY_LIFETIME
        self.prepare()
        if self.fault:
            raise InputError(str(self.fault))
        self.tell(goal=self._goal)

    def prepare(self) -> None:
        self.stamps: dict[tuple[str, int], Stamps] = {}  # by topic and writer
        self.sources: dict[str, int] = {}  # the writer of each channel
        self.pictures: dict[str, np.ndarray] = {}
        self.pose, self.twist, self.steered = np.zeros(0), dict[str, float](), 0.0
        for reader in (*self.sensors.values(), *self.rivals.values(), *self.steering):
            list(dds.taken(reader))  # These came before this run.
        for _ in self.during(GREETING):
            if not (unheard := self._unheard()):
                break
        else:
            raise InputError(
                f"Nothing subscribes to {unheard[0]} as a {kind_of(unheard[0])}. Start that "
                f"controller, or name the robot's own as `controllers` {WHERE}."
            )
        for now in self.during(LISTENING):
            self.receive(now)

    def receive(self, now: float) -> None:
        for topic, reader in self.rivals.items():
            if self.setup.effort and any(dds.taken(reader)):
                self.fail("device", f"Another node publishes {topic}. End it.")
        for role in self.sensors:
            for message, source in dds.taken(self.sensors[role]):
                if not self._fresh(role, message.header, source, now):
                    continue
                readings = self._readings(role, message)
                own = [name for name in readings if name in self.columns]
                if twice := [n for n in own if self.sources.setdefault(n, source) != source]:
                    self.fail("device", f"Two nodes publish {twice[0]} on {self.topics[role]}.")
                    continue
                self.store([self.columns[n] for n in own], [readings[n] for n in own], now)

    def read(self) -> np.ndarray:
        if self.powered and (unheard := self._unheard()):
            with self.lock:
                self.fail("device", f"The controller of {unheard[0]} has gone.")
        return super().read()

    def encode(self, command: np.ndarray) -> list[Any]:
        types, packets = self.types, []
        given = dict(zip(self.commands, command.tolist(), strict=True))
        for topic, joints in self.controllers.items():
            values = [given[f"{name}.command"] for name in joints]
            if kind_of(topic) == messages.ARRAY:
                message = types[messages.ARRAY](types["std_msgs/MultiArrayLayout"]([], 0), values)
            else:  # With a stamp of zero it starts on arrival, whatever the robot's clock says.
                end = types["builtin_interfaces/Duration"](*messages.split(self.setup.period))
                point = types["trajectory_msgs/JointTrajectoryPoint"](values, [], [], [], end)
                names = [self.spelled.get(name, name) for name in joints]
                message = types[messages.TRAJECTORY](messages.header(types), names, [point])
            packets.append((on_dds(topic), message.serialize()))
        return packets

    def _greet(self) -> list[str]:
        """The channels for which the robot gives numbers."""
        found: dict[str, None] = {}
        stamps: dict[str, set[float]] = {role: set() for role in self.sensors}
        wanted = [f"{a.name}.position" for a in self.setup.driven if a.mode == "position"]
        self.pose, self.published = np.zeros(0), dict[str, None]()
        for _ in self.during(GREETING):
            for role, reader in self.sensors.items():
                for message, _ in dds.taken(reader):
                    stamps[role].add(stamp := messages.seconds(message.header.stamp))
                    if stamp > UNIX_TIME and abs(age := time.time() - stamp) > GREETING:
                        raise InputError(self._skewed(role, age))
                    readings = self._readings(role, message).items()
                    found |= {name: None for name, value in readings if math.isfinite(value)}
            unmoved = [role for role, own in stamps.items() if len(own) < 3]
            lacking = [a.name for a in self.setup.driven if a.name not in self.spelled]
            if not unmoved and not lacking and found.keys() >= set(wanted):
                break
        if unmoved and stamps[unmoved[0]]:
            raise InputError(f"The stamps of {self.topics[unmoved[0]]} do not advance. Set them.")
        if unmoved:
            raise InputError(
                f"No {SENSORS[unmoved[0]]} came on {self.topics[unmoved[0]]} in {GREETING:g} s. "
                f"Check ROS_DOMAIN_ID, the interface, and `topics` {WHERE}. The robot must use a "
                "DDS middleware with ordinary discovery, and not Zenoh."
            )
        if lacking := [name for name in lacking if name in self.joints]:
            raise unknown("joint", lacking[0], self.published, self.topics["joint_states"])
        joints = [f"{joint.name}.{q}" for q in MEASURED for joint in self.setup.joints]
        return [name for name in (*joints, *IMU_QUAT, *GYRO, *ACCEL, *ODOMETRY) if name in found]

    def _fresh(self, role: str, header: Any, source: int, now: float) -> bool:
        slow, stamp = role not in ("joint_states", "imu"), messages.seconds(header.stamp)
        allowed = self.setup.max_late + slow * ODOMETRY_LIFETIME
        if stamp > UNIX_TIME and abs(age := time.time() - stamp) > allowed + self.setup.period:
            if not self.listening and not slow and abs(age) > allowed + LISTENING:
                self.fail("stale", self._skewed(role, age))
            return False
        return self.stamps.setdefault((role, source), Stamps(allowed)).fresh(stamp, now)

    def _skewed(self, role: str, age: float) -> str:
        how = "old" if age > 0 else "ahead"
        return (
            f"The stamps of {self.topics[role]} are {abs(age):.3g} s {how}. If that is the "
            "robot's clock, set both computers by one, as with chrony."
        )

    def _readings(self, role: str, message: Any) -> dict[str, float]:
        if role == "imu":
            parts = {
                IMU_QUAT: "orientation",
                GYRO: "angular_velocity",
                ACCEL: "linear_acceleration",
            }
            return {
                channel: getattr(getattr(message, part), channel[-1])
                for channels, part in parts.items()
                if getattr(message, f"{part}_covariance")[0] != -1  # That means no such reading.
                for channel in channels
            }
        if role == "odometry":
            return dict(zip(ODOMETRY, self._travel(message.pose.pose), strict=True))
        readings: dict[str, float] = {}
        arrays = {q: own for q in MEASURED if len(own := getattr(message, q)) == len(message.name)}
        self.published |= dict.fromkeys(message.name)
        for k, name in enumerate(message.name):
            # A name that is the model's own wins over one that only resembles it.
            joint = self.joints.get(name) or self.joints.get(plain(name))
            if joint and (name == joint or joint not in self.published):
                if self.spelled.setdefault(joint, name) != name and name != joint:
                    raise InputError(f"{self.spelled[joint]} and {name} could both be {joint}.")
                self.spelled[joint] = name
                readings |= {f"{joint}.{quantity}": own[k] for quantity, own in arrays.items()}
        return readings

    def _travel(self, pose: Any) -> list[float]:
        """From the run's first pose, with a heading that is not wrapped."""
        yaw = float(rotation.yaw(np.array([getattr(pose.orientation, part) for part in "wxyz"])))
        here = np.array([pose.position.x, pose.position.y, yaw])
        if not np.isfinite(here).all():
            return [math.nan] * 3
        if not self.pose.size:
            self.origin = self.pose = here
        here[2] = self.pose[2] + math.remainder(yaw - self.pose[2], math.tau)
        self.pose, (x, y, turn) = here, here - self.origin
        cos, sin = math.cos(self.origin[2]), math.sin(self.origin[2])
        return [cos * x + sin * y, cos * y - sin * x, turn]

    def _goal(self) -> dict[str, float]:
        """Nothing until a first `cmd_vel`, and zero when they stop coming."""
        now = self.clock.now()
        for message, _ in (pair for reader in self.steering for pair in dds.taken(reader)):
            twist = getattr(message, "twist", message)
            values = twist.linear.x, twist.linear.y, twist.angular.z
            if all(map(math.isfinite, values)):
                self.twist, self.steered = dict(zip(GOALS, values, strict=True)), now
        return self.twist if now - self.steered <= GOAL_LIFETIME else dict.fromkeys(self.twist, 0.0)

    def _unheard(self) -> list[str]:
        writers = self.writers.items() if self.setup.effort else ()
        return [topic for topic, writer in writers if not dds.listeners(writer)]

    def _cameras(self) -> list[str]:
        """Those of `image` and `depth` that the task's camera has, or else that are named."""
        named: list[str] = [role for role in ("image", "depth") if role in self.topics]
        channels = self.setup.view.get("channels")
        if self.setup.camera or not named or not channels:
            return [] if self.setup.camera else named
        needed = ["image"] * ("red" in channels) + ["depth"] * ("depth" in channels)
        if lacking := [role for role in needed if role not in named]:
            raise InputError(f"The task's camera needs `{lacking[0]}` among the `topics` {WHERE}.")
        return needed

    def _image(self) -> np.ndarray | None:
        for role, reader in self.cameras.items():
            for message, source in dds.taken(reader):
                head = self.types["realgap/ImageHead"].deserialize(message.content)
                if self._fresh(role, head.header, source, self.clock.now()):
                    self.pictures[role] = messages.pixels(head, message.content, self.topics[role])
        if len(self.pictures) < len(self.cameras):
            return None
        pictures, self.pictures = [self.pictures[role] for role in self.cameras], {}
        if len(pictures) == 1:
            return pictures[0]
        if pictures[0].shape[:2] != pictures[1].shape[:2]:
            raise InputError(f"{self.topics['depth']} is not aligned to {self.topics['image']}.")
        return np.dstack([pictures[0] / np.float32(255), pictures[1]])
