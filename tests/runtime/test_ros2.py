"""The ROS 2 driver, against messages that `rosbags` defines, writes and reads."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore
from runtime import wired

from realgap import InputError
from realgap.runtime.drivers import dds, ros2_messages
from realgap.runtime.drivers.ros2_messages import DEFINITIONS

pytestmark = pytest.mark.usefixtures("loopback_only")
ROS = get_typestore(Stores.ROS2_JAZZY)
ONLY_SERVO = {"actuators": wired.SETUP.actuators[:1], "stop_kd": {}, "controllers": {}}


def full(name):
    return name.replace("/", "/msg/")


def make(name, *values):
    return ROS.types[full(name)](*values)


def header(seconds):
    stamp = make("builtin_interfaces/Time", *divmod(round(seconds * 1e9), 10**9))
    return make("std_msgs/Header", stamp, "base_link")


def vector(*values):
    return make(f"geometry_msgs/{'Quaternion' if len(values) == 4 else 'Vector3'}", *values)


def publisher(rig, kinds):
    """A node whose messages `rosbags` serialises."""
    port = dds.Publisher(wired.HERE, rig.number, DEFINITIONS, kinds)
    port.connect()
    return lambda topic, message: port.send(
        [(topic, bytes(ROS.serialize_cdr(message, message.__msgtype__)))]
    )


def joint_states(rig, names, stamp=lambda time: time, effort=()):
    """In place of the robot's own."""
    send, rig.spoil = publisher(rig, {"rt/joint_states": "sensor_msgs/JointState"}), lambda _: []
    arrays = 0.1 * np.arange(len(names)), np.zeros(len(names)), np.array(effort, float)
    rig.each_tick = lambda: send(
        "rt/joint_states", make("sensor_msgs/JointState", header(stamp(rig.time)), names, *arrays)
    )


@pytest.mark.parametrize("store", [Stores.ROS2_FOXY, Stores.ROS2_HUMBLE, Stores.LATEST])
def test_every_definition_is_that_of_ros(store):
    def spelled(kind, detail):
        if kind.name in ("ARRAY", "SEQUENCE"):
            return spelled(*detail[0])[0], str(detail[1] or "")
        return (detail[0] if kind.name == "BASE" else detail.replace("/msg/", "/")), None

    theirs = get_typestore(store).fielddefs
    for name, definition in DEFINITIONS.items():
        assert dds.fields(definition) == [(n, *spelled(*k)) for n, k in theirs[full(name)][1]]


def test_joints_are_matched_by_name_and_commands_are_what_ros_would_read(monkeypatch):
    rig, sent = wired.Bench("ros2", "trajectory", topics={}), {}
    joint_states(rig, ["wheel", "other", "so/Servo_joint", "arm"], effort=[math.nan] * 4)
    monkeypatch.setattr(rig.connect().port, "send", lambda own: sent or sent.update(own))
    episode = rig.run(lambda *_: [0.5, -1, 2], 0.04)
    assert not episode.fault and "servo.effort" not in episode.log.channels
    np.testing.assert_allclose(episode.readings[0], [0.2, 0.3, 0])
    move = ROS.deserialize_cdr(sent["rt/arm/joint_trajectory"], full(ros2_messages.TRAJECTORY))
    (point,) = move.points
    assert (move.joint_names, point.positions.tolist()) == (["so/Servo_joint"], [0.5])
    assert (move.header.stamp.sec, point.time_from_start.nanosec) == (0, 20_000_000)
    effort = ROS.deserialize_cdr(sent["rt/effort_controller/commands"], full(ros2_messages.ARRAY))
    assert effort.data.tolist() == [-1]


def test_the_imu_odometry_and_cmd_vel():
    topics = {"imu": "/imu/data", "odometry": "odom"}
    rig = wired.Bench("ros2", "forward", {"topics": {}}, topics=topics)
    send = publisher(rig, {"rt/imu/data": "sensor_msgs/Imu", "rt/odom": "nav_msgs/Odometry"})
    steer = [
        publisher(rig, {"rt/cmd_vel": f"geometry_msgs/Twist{kind}"}) for kind in ("", "Stamped")
    ]
    twist, known = make("geometry_msgs/Twist", vector(0.4, 0.1, 9), vector(9, 9, -0.3)), np.zeros(9)

    def each_tick():
        parts = vector(0, 0, 0.6, 0.8), known, vector(1, 2, 3), known, vector(0, 0, 0), known - 1
        send("rt/imu/data", make("sensor_msgs/Imu", header(rig.time), *parts))
        if round(rig.time / wired.TICK) % 10 == 0 or not (rig.driver and rig.driver.listening):
            turn = 10 * rig.time  # It drives on a circle of 1 m.
            place = make("geometry_msgs/Point", 5 + math.sin(turn), -math.cos(turn), 0)
            heading = vector(0, 0, math.sin(turn / 2), math.cos(turn / 2))
            pose = make("geometry_msgs/Pose", place, heading)
            pose = make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
            moving = make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36))
            send("rt/odom", make("nav_msgs/Odometry", header(rig.time), "", pose, moving))

    def step(readings, goal):
        steps.append(goal)
        if len(steps) == 1:
            steer[0]("rt/cmd_vel", twist)
        if len(steps) == 2:
            reverse = make("geometry_msgs/Twist", vector(-1, 0, 0), vector(0, 0, 0))
            steer[1]("rt/cmd_vel", make("geometry_msgs/TwistStamped", header(0), reverse))
        return [0, 0, 0]

    rig.each_tick, steps = each_tick, []
    episode = rig.run(step, 0.7, goals=("velocity_x", "yaw_rate"))
    assert not episode.fault and "imu.accel_z" not in episode.log.channels
    assert episode.log.table(["imu.quat_w", "imu.quat_z", "imu.gyro_y"])[0].tolist() == [
        0.8,
        0.6,
        2,
    ]
    assert episode.goals[[0, 1, 2, 26, 29]].tolist() == [
        [0, 0],
        [0.4, -0.3],
        [-1, 0],
        [-1, 0],
        [0, 0],
    ]
    x, y, turn = episode.log.table(["odometry.x", "odometry.y", "odometry.yaw"])[5:].T
    np.testing.assert_allclose([x, y], [np.sin(turn), 1 - np.cos(turn)], atol=1e-9)
    assert turn[-1] > 2 * math.pi


def test_colour_and_depth_make_one_picture():
    rig = wired.Bench("ros2", "forward", {"topics": {}}, topics={"image": "/rgb", "depth": "/z"})
    driver = rig.connect()
    send = publisher(rig, dict.fromkeys(["rt/rgb", "rt/z"], "sensor_msgs/Image"))

    def picture(topic, encoding, big, step, content, stamp=1):
        data = np.frombuffer(content, np.uint8)
        send(topic, make("sensor_msgs/Image", header(stamp), 2, 1, encoding, big, step, data))

    picture("rt/rgb", "bgr8", 0, 4, bytes([0, 51, 255, 7, 255, 0, 0, 7]))  # Rows are padded.
    assert driver.image() is None
    picture("rt/z", "16UC1", 1, 2, b"\x01\xf4\x00\x00")
    np.testing.assert_allclose(driver.image()[:, 0], [[1, 0.2, 0, 0.5], [0, 0, 1, 0]], 1e-6)
    assert driver.image() is None
    rig.body.image = lambda: np.full((1, 2, 2, 4), 0.4)  # And so does the emulated robot's.
    robot = wired.Ros2Robot(rig.body, rig.setup, wired.HERE, rig.number)
    robot.tick(rig.time)
    np.testing.assert_allclose(driver.image(), rig.body.image()[0], 1e-6)
    picture("rt/rgb", "yuv422", 0, 2, bytes(4), 2)
    with pytest.raises(InputError, match="/rgb is yuv422"):
        driver.image()


@pytest.mark.parametrize(
    ("names", "stamp", "said"),
    [
        (["sevro", "arm"], float, "unknown joint 'servo'. Did you mean 'sevro'"),
        (["a/servo", "b/servo"], float, "could both be servo"),
        (["servo"], lambda _: 0, "do not advance"),
        (["servo"], lambda _: time.time() - 3600, r"3.6e\+03 s old.*chrony"),
        (["servo"], lambda _: time.time() - 2, "s old"),
    ],
)
def test_joint_states_that_cannot_be_used_are_refused(names, stamp, said, monkeypatch):
    monkeypatch.setattr("realgap.runtime.drivers.ros2.GREETING", 3)
    rig = wired.Bench("ros2", "forward", topics={}, **ONLY_SERVO)
    rig.robot.tick = id
    joint_states(rig, names, stamp)
    with pytest.raises(InputError, match=said):
        rig.connect()


def test_a_controller_must_listen_from_start_to_end():
    rig = wired.Bench("ros2", "forward")
    rig.connect()

    def unload(*_):
        rig.robot.readers.pop("/effort_controller/commands", None)
        return [0, 0, 0]

    assert "/effort_controller/commands has gone" in str(rig.run(unload, 1).fault)
    with pytest.raises(InputError, match="Nothing subscribes to /effort_controller/commands"):
        rig.run(unload, 1)


def test_two_nodes_may_share_joint_states_but_not_a_joint():
    rig = wired.Bench("ros2", "forward")
    for names, fault in [(["gripper"], None), (["arm"], "Two nodes publish arm.position")]:
        joint_states(rig, names)
        rig.spoil, publish, rig.each_tick = list, rig.each_tick, int
        episode = rig.run(lambda *_, publish=publish: publish() or [0, 0, 0], 0.1)
        assert fault in str(episode.fault) if fault else not episode.fault


@pytest.mark.parametrize(
    ("controllers", "said"),
    [
        ({}, "cannot command servo, arm, wheel"),
        ({"/a/commands": ["servo", "arm"]}, "each driven joint once"),
        ({"/a/commands": ["servo"], "/b/commands": ["arm", "wheel"]}, "by torque and velocity"),
    ],
)
def test_controllers_must_fit_the_model(controllers, said):
    with pytest.raises(InputError, match=said):
        ros2_messages.controllers(replace(wired.SETUP, controllers=controllers))
