"""What ROS messages state: names, clocks, trajectories, flags and their own definitions."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from rosbags import rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from realgap.core.errors import InputError
from realgap.logs import LogSettings, read_logs

START = 1_700_000_000
MOTOR, ARM_STATE = "float64 q\nfloat64 q_des\n", "# two motors\nuint8 OK = 1\nMotor[2] motor\n"
STORE = get_typestore(Stores.ROS2_HUMBLE)
STORE.register(get_types_from_msg(MOTOR, "arm_msgs/msg/Motor"))
STORE.register(get_types_from_msg(ARM_STATE, "arm_msgs/msg/ArmState"))


def new(name, *fields):
    return STORE.types[name.replace("/", "/msg/")](*fields)


def header(seconds):
    stamp = divmod(START * 10**9 + round(seconds * 1e9), 10**9) if seconds is not None else (0, 0)
    return new("std_msgs/Header", new("builtin_interfaces/Time", *stamp), "")


def state(seconds, position):
    none = np.zeros(0)
    return new(
        "sensor_msgs/JointState", header(seconds), ["hip", "knee"], np.array(position), none, none
    )


def command(target):
    layout = new("std_msgs/MultiArrayLayout", [], 0)
    return new("std_msgs/Float64MultiArray", layout, np.array(target))


def record(path, messages):
    """`messages` are (topic, receipt, message), or with (type, bytes) for a message."""
    with rosbag2.Writer(path, version=9) as writer:
        connections = {}
        for topic, receipt, message in sorted(messages, key=lambda message: message[1]):
            if not isinstance(message, tuple):
                message = message.__msgtype__, STORE.serialize_cdr(message, message.__msgtype__)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message[0], typestore=STORE)
            writer.write(connections[topic], START * 10**9 + round(receipt * 1e9), message[1])
    return path


@pytest.mark.parametrize(("ahead", "pace"), [(0.03, 1), (-0.25, 1), (-3600, 1), (-START + 5, 0.5)])
@pytest.mark.parametrize("stamped", [False, True])
def test_one_clock_for_all_topics(tmp_path, arm, motion, ahead, pace, stamped):
    messages, late = [], np.random.default_rng(0).uniform(-0.002, 0.002, 200)
    for time, position, target, jitter in zip(*motion, late, strict=True):
        messages.append(("/joint_states", time / pace + jitter, state(time + ahead, position)))
        sent = state(time / pace, target) if stamped and pace == 1 else command(target)
        messages.append(("/joint_commands", time / pace, sent))
    (log,) = read_logs([record(tmp_path / "run", messages)], arm)
    time, position = log.samples("hip.position")
    assert np.diff(time) == pytest.approx(0.01, abs=1e-5)
    assert np.interp(time + 0.004, *log.samples("hip.command")) == pytest.approx(
        position + 0.05, abs=0.02
    )
    assert any("/joint_states run" in note for note in log.notes)


def test_a_command_that_cannot_be_decoded_is_lost_by_name(tmp_path, arm, motion):
    messages = [("/joint_states", t, state(t, q)) for t, q, _ in zip(*motion, strict=True)]
    messages += [("/joint_states", 0.505, ("sensor_msgs/msg/JointState", b"\0\1\0\0\7"))]
    messages += [("/arm/command", t, ("std_msgs/msg/Float64", b"\0\1\0\0")) for t in (0.1, 0.2)]
    (log,) = read_logs([record(tmp_path / "run", messages)], arm)
    assert log.channels["hip.position"] == pytest.approx(motion[1][:, 0])
    assert "1 messages of /joint_states were skipped" in log.notes[0]
    assert "/arm/command was skipped" in log.lost_commands[0].message


@pytest.mark.parametrize("folder", ["src/arm_msgs/msg", "src", "bags/run/msg"])
def test_custom_messages_from_their_files(tmp_path, arm, motion, assert_motion, folder):
    messages = []
    for time, position, target in zip(*motion, strict=True):
        motors = [new("arm_msgs/Motor", *pair) for pair in zip(position, target, strict=True)]
        messages += [("/arm", time, new("arm_msgs/ArmState", motors)), ("/t", time, command([1.0]))]
    (tmp_path / "bags").mkdir()
    bag = record(tmp_path / "bags/run", messages)
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database:
        database.execute("DROP TABLE message_definitions")  # as up to ROS 2 Humble
    with pytest.raises(InputError, match=r"does not define arm_msgs/msg/ArmState.*`messages`"):
        read_logs([bag], arm)
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "Motor.msg").write_text(MOTOR)
    (tmp_path / folder / "ArmState.msg").write_text(ARM_STATE)
    settings = LogSettings(messages="src" if "src" in folder else ()).relative_to(tmp_path)
    assert_motion(*read_logs([bag], arm, settings))


def trajectory(stamp, *points):
    """Of the knee. A point is its time, then its position and any derivatives."""
    made = []
    for due, *values in points:
        fields = [np.array(values[k : k + 1], float) for k in range(4)]
        wait = new("builtin_interfaces/Duration", *divmod(round(due * 1e9), 10**9))
        made.append(new("trajectory_msgs/JointTrajectoryPoint", *fields, wait))
    return new("trajectory_msgs/JointTrajectory", header(stamp), ["knee"], made)


def cubic(s):
    return 3 * s**2 - 2 * s**3


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({0.5: (None, (1, 1.2))}, lambda t: np.interp(t, [0.5, 1.5], [0.2, 1.2])),
        ({0.5: (0.8, (1, 1.2))}, lambda t: np.interp(t, [0.8, 1.8], [0.2, 1.2])),
        ({0.5: (None, (0, 0.7)), 1: (None, (0, 0.9))}, lambda t: np.where(t < 0.999, 0.7, 0.9)),
        ({0: (None, (1, 1.2)), 0.5: (None,)}, lambda t: np.interp(t, [0, 0.5], [0.2, 0.7])),
        (
            {0: (None, (1, 1.2), (2, 3)), 0.5: (0.5, (1, 0))},
            lambda t: np.interp(t, [0, 0.5, 1.5], [0.2, 0.7, 0]),
        ),
        ({0: (None, (2, 1.2, 0))}, lambda t: 0.2 + cubic(t / 2)),
        ({0: (None, (2, 1.2, 0, 0))}, lambda t: 0.2 + np.polyval([6, -15, 10, 0, 0, 0], t / 2)),
    ],
    ids=["on receipt", "later", "streamed", "stopped", "replaced", "cubic", "quintic"],
)
def test_trajectories_are_played_as_a_controller_would(tmp_path, arm, motion, sent, expected):
    messages = [("/joint_states", t, state(t, [0, 0.2])) for t in motion[0]]
    messages += [("/arm/joint_trajectory", t, trajectory(*about)) for t, about in sent.items()]
    (log,) = read_logs([record(tmp_path / "run", messages)], arm)
    time, target = log.samples("knee.command")
    assert len(time) >= 120
    assert target == pytest.approx(expected(time - START), abs=1e-5)


def printed(time, stamp_ahead=0.0):
    nanos = START * 10**9 + np.round(time * 1e9).astype(int)
    return {"%time": nanos, "field.header.stamp": nanos + round(stamp_ahead * 1e9)}


@pytest.mark.parametrize("form", ["field.{}{}", "{}_{}", "{}[{}]", "{}.{}", "list"])
def test_names_in_cells_hold_for_their_own_row(write, arm, motion, assert_motion, form):
    time, position, target = motion
    order = np.where(np.arange(200)[:, None] % 3, [1, 0], [0, 1])
    names = np.array(["hip", "knee"])[order]
    columns = {"t": time}
    for stem, values in (("position", position), ("command", target)):
        values = np.take_along_axis(values, order, 1)
        if form == "list":
            columns["name"] = [f'"{row}"' for row in names.tolist()]
            columns[stem] = [f'"{row}"' for row in values.tolist()]
        for k in range(2 * (form != "list")):
            columns |= {form.format("name", k): names[:, k], form.format(stem, k): values[:, k]}
    assert_motion(*read_logs([write("run.csv", columns)], arm))


def test_printed_topics_of_one_recording_are_one_run(tmp_path, write, arm, motion):
    time, position, target = motion
    names = {"field.name0": ["knee"] * 200, "field.name1": ["hip"] * 200}
    values = {"field.position0": position[:, 1], "field.position1": position[:, 0]}
    states = write("_slash_joint_states.csv", printed(time, 0.08) | names | values)
    write(
        "hip_position_controller_command.csv",
        {"%time": printed(time)["%time"], "field.data": target[:, 0]},
    )
    plan = {"field.joint_names0": ["knee"], "field.points0.positions0": [1.5]}
    write(
        "arm_trajectory.csv", printed(time[:1]) | plan | {"field.points0.time_from_start": [10**9]}
    )
    imu = {f"field.orientation.{axis}": 0 * time + (axis == "w") for axis in "xyzw"}
    imu |= {f"field.orientation_covariance{k}": 0 * time - (k == 0) for k in range(9)}
    write("imu.csv", printed(time) | imu | {f"field.angular_velocity.{a}": time for a in "xyz"})
    (log,) = read_logs([tmp_path], arm)
    expected = np.c_[position, target[:, 0], np.interp(time, [0, 1], [0.5, 1.5]), time]
    channels = ["hip.position", "knee.position", "hip.command", "knee.command", "imu.gyro_x"]
    assert log.table(channels) == pytest.approx(expected, abs=1e-5)
    assert not log.has("imu.quat_w")

    # A project's lines from before the cells were read still apply.
    (log,) = read_logs([states], arm, LogSettings(columns={"field.position0": "knee.position * 2"}))
    assert log.channels["knee.position"] == pytest.approx(2 * position[:, 1])
