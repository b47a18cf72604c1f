"""The ROS 2 messages that the driver uses, and how ROS 2 names them on DDS."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.runtime.setup import WHERE, Setup

_STAMPED = "std_msgs/Header header"
DEFINITIONS = {
    "builtin_interfaces/Time": "int32 sec, uint32 nanosec",
    "builtin_interfaces/Duration": "int32 sec, uint32 nanosec",
    "std_msgs/Header": "builtin_interfaces/Time stamp, string frame_id",
    "std_msgs/MultiArrayDimension": "string label, uint32 size, uint32 stride",
    "std_msgs/MultiArrayLayout": "std_msgs/MultiArrayDimension[] dim, uint32 data_offset",
    "std_msgs/Float64MultiArray": "std_msgs/MultiArrayLayout layout, float64[] data",
    "geometry_msgs/Vector3": "float64 x, float64 y, float64 z",
    "geometry_msgs/Point": "float64 x, float64 y, float64 z",
    "geometry_msgs/Quaternion": "float64 x, float64 y, float64 z, float64 w",
    "geometry_msgs/Pose": "geometry_msgs/Point position, geometry_msgs/Quaternion orientation",
    "geometry_msgs/PoseWithCovariance": "geometry_msgs/Pose pose, float64[36] covariance",
    "geometry_msgs/Twist": "geometry_msgs/Vector3 linear, geometry_msgs/Vector3 angular",
    "geometry_msgs/TwistStamped": f"{_STAMPED}, geometry_msgs/Twist twist",
    "geometry_msgs/TwistWithCovariance": "geometry_msgs/Twist twist, float64[36] covariance",
    "nav_msgs/Odometry": f"""{_STAMPED}, string child_frame_id,
        geometry_msgs/PoseWithCovariance pose, geometry_msgs/TwistWithCovariance twist""",
    "sensor_msgs/JointState": f"""{_STAMPED}, string[] name, float64[] position,
        float64[] velocity, float64[] effort""",
    "sensor_msgs/Imu": f"""{_STAMPED},
        geometry_msgs/Quaternion orientation, float64[9] orientation_covariance,
        geometry_msgs/Vector3 angular_velocity, float64[9] angular_velocity_covariance,
        geometry_msgs/Vector3 linear_acceleration, float64[9] linear_acceleration_covariance""",
    "sensor_msgs/Image": f"""{_STAMPED}, uint32 height, uint32 width, string encoding,
        uint8 is_bigendian, uint32 step, uint8[] data""",
    "trajectory_msgs/JointTrajectoryPoint": """float64[] positions, float64[] velocities,
        float64[] accelerations, float64[] effort, builtin_interfaces/Duration time_from_start""",
    "trajectory_msgs/JointTrajectory": f"""{_STAMPED}, string[] joint_names,
        trajectory_msgs/JointTrajectoryPoint[] points""",
}
# Cyclone would make a list of the pixels. So this is read in its place, and they follow it.
IMAGE_HEAD = {
    "realgap/ImageHead": DEFINITIONS["sensor_msgs/Image"].replace("uint8[] data", "uint32 size")
}
TRAJECTORY, ARRAY = "trajectory_msgs/JointTrajectory", "std_msgs/Float64MultiArray"
SENSORS = {"joint_states": "sensor_msgs/JointState", "imu": "sensor_msgs/Imu"}
SENSORS |= {"odometry": "nav_msgs/Odometry"}
TOPICS = {"joint_states": "/joint_states", "goal": "/cmd_vel"}  # unless `topics` names others
CONTROLLER = "/joint_trajectory_controller/joint_trajectory"
# By an encoding: the type of its numbers, how many a pixel has, which to keep, and the unit.
ENCODINGS = {
    "rgb8": ("u1", 3, [0, 1, 2], 1 / 255),
    "bgr8": ("u1", 3, [2, 1, 0], 1 / 255),
    "rgba8": ("u1", 4, [0, 1, 2], 1 / 255),
    "bgra8": ("u1", 4, [2, 1, 0], 1 / 255),
    "16UC1": ("u2", 1, [0], 0.001),
    "32FC1": ("f4", 1, [0], 1.0),
}


def on_dds(topic: str) -> str:
    if not re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", topic, re.ASCII):
        raise InputError(
            f"{topic!r} is no ROS 2 topic. Write it {WHERE} as `ros2 topic list` does."
        )
    return "rt/" + topic.lstrip("/")


def controllers(setup: Setup) -> dict[str, list[str]]:
    """By topic, the joints that each is sent, in order."""
    names = [actuator.name for actuator in setup.driven]
    chosen = {topic: list(own) for topic, own in (setup.controllers or {CONTROLLER: names}).items()}
    listed = [name for own in chosen.values() for name in own]
    if sorted(listed) != sorted(names) or not all(chosen.values()):
        raise InputError(
            f"`controllers` {WHERE} must list each driven joint once: {', '.join(names)}."
        )
    modes = {actuator.name: actuator.mode for actuator in setup.driven}
    for topic, own in chosen.items():
        kinds = {modes[name] for name in own}
        if len(kinds) > 1 or (kind_of(topic) == TRAJECTORY and kinds != {"position"}):
            raise InputError(
                f"{topic} cannot command {', '.join(own)} by {' and '.join(sorted(kinds))}. Under "
                f"`controllers` {WHERE}, name a forward command controller for each mode, as in "
                f'"/effort_controller/commands" = ["{own[0]}"].'
            )
    return chosen


def kind_of(topic: str) -> str:
    """ros2_control's controllers name their topics by what they take."""
    return TRAJECTORY if topic.endswith("joint_trajectory") else ARRAY


def header(types: Mapping[str, Any], time: float = 0.0) -> Any:
    return types["std_msgs/Header"](types["builtin_interfaces/Time"](*split(time)), "")


def split(seconds: float) -> tuple[int, int]:
    return divmod(round(seconds * 1e9), 10**9)


def seconds(stamp: Any) -> float:
    return stamp.sec + 1e-9 * stamp.nanosec


def pixels(image: Any, content: bytes, topic: str) -> np.ndarray:
    """(height, width, channels): colour as bytes, and depth as float32 in m.

    `content` is the whole message, and `image` its head.
    """
    if image.encoding not in ENCODINGS:
        raise InputError(f"{topic} is {image.encoding}. Publish one of {', '.join(ENCODINGS)}.")
    kind, count, kept, unit = ENCODINGS[image.encoding]
    dtype = np.dtype(">" + kind if image.is_bigendian else "<" + kind)
    strides = image.step, count * dtype.itemsize, dtype.itemsize  # A row may be padded.
    start = len(image.serialize())
    whole = np.ndarray((image.height, image.width, count), dtype, content, start, strides)
    return whole[..., kept] if count > 1 else unit * whole.astype(np.float32)
