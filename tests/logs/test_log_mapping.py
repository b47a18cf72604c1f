"""What is guessed, what is asked, and what the project file's lines do."""

import re
import tomllib

import numpy as np
import pytest
from pydantic import ValidationError

from realgap.core.errors import InputError
from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT
from realgap.logs import LogSettings, read_and_guess, read_logs

DEG = 180 / np.pi


def as_told(error):
    """The settings that a user gets by pasting an error's lines under the table it names last."""
    table = re.findall(r"\[logs[.\w]*\]", str(error))[-1]
    lines = re.findall(r"(?m)^    .*", str(error))
    return LogSettings(**tomllib.loads("\n".join([table, *lines]))["logs"])


@pytest.mark.parametrize(
    ("header", "tick", "angle"),
    [
        ("t q0 q1 q_des0 q_des1", 1, 1),
        ("Time q[0] q[1] u[0] u[1]", 1, 1),
        ("timestamp joint1_pos joint2_pos joint1_cmd joint2_cmd", 1e3, 1),
        ("millis hipAngle kneeAngle hipSetpoint kneeSetpoint", 1e3, DEG),
        ("time_us hip_deg knee_deg hip_target_deg knee_target_deg", 1e6, DEG),
        ("Time(ms) Hip[°] Knee[°] Hip_ref[°] Knee_ref[°]", 1e3, DEG),
        ("stamp /arm/hip/position /arm/knee/position /arm/hip/command /arm/knee/command", 1e9, 1),
        ("%time field.position0 field.position1 field.goal0 field.goal1", 1e9, 1),
        ("time hip.pos knee.pos hip.cmd knee.cmd", 1, DEG),
        ("time hip knee goal_hip goal_knee", 1, 1),
        ("elapsed_s J1 J2 J1_cmd J2_cmd", 1, 1),
        ("timestamp actual_q_0 actual_q_1 target_q_0 target_q_1", 1, 1),
        ("ts Present_Position_11 Present_Position_12 Goal_Position_11 Goal_Position_12", 1, DEG),
        ("time q_1 q_2 q_d_1 q_d_2", 1, 1),
        ("t Angle(hip) Angle(knee) Hip(target) Knee(target)", 1, 1),
        ("time hip.position knee.position hip_cmd knee_cmd", 1, 1),
    ],
)
def test_headers(write, arm, motion, assert_motion, header, tick, angle):
    time, position, target = motion
    columns = [time * tick, *position.T * angle, *target.T * angle]
    noise = {"hip_pos_error": time, "knee_temp": time, "hip_pos_filtered": time, "ee_pos_x": time}
    path = write("run.csv", dict(zip(header.split(), columns, strict=True)) | noise)
    logs, lines = read_and_guess([path], arm)
    assert_motion(*logs)
    logs, more = read_and_guess([path], arm, LogSettings(columns=lines))
    assert_motion(*logs)
    assert not more


@pytest.mark.parametrize("tick", [1, 1e3, 1e6, 1e9])
def test_unix_time(write, arm, motion, tick):
    time = 1.7e9 + motion[0]
    (log,) = read_logs([write("run.csv", {"t": time * tick, "hip": motion[1][:, 0]})], arm)
    assert log.time == pytest.approx(time, abs=1e-6, rel=0)


def test_seconds_and_nanoseconds_in_two_columns(write, arm, motion):
    time = motion[0]
    columns = {"stamp.sec": time // 1 + 5, "stamp.nanosec": np.round(time % 1 * 1e9), "hip": time}
    assert read_logs([write("run.csv", columns)], arm)[0].time == pytest.approx(time + 5)


def test_order_of_a_vector(write, make_robot):
    path = write("run.csv", {"t": [0]} | {f"qpos[{k}]": [k / 10] for k in range(9)})
    robot, names = make_robot("a", "b", floating=True), ["a.position", "b.position"]
    assert read_logs([path], robot)[0].table(names).tolist() == [[0.7, 0.8]]
    (log,) = read_logs([path], robot, LogSettings(joints=("b", "", "a", *[""] * 6)))
    assert log.table(names).tolist() == [[0.2, 0]]


def test_time_that_cannot_be_guessed(write, arm, motion):
    time, position, _ = motion
    path = write("none.csv", {"hip": position[:, 0]})
    with pytest.raises(InputError, match="rate = 100"):
        read_logs([path], arm)
    assert read_logs([path], arm, LogSettings(rate=100))[0].time == pytest.approx(time)

    path = write("run.csv", {"t": time * 50_000, "hip": position[:, 0]})
    with pytest.raises(InputError, match="steps by 500") as caught:
        read_logs([path], arm)
    assert read_logs([path], arm, as_told(caught.value))[0].time == pytest.approx(time / 20)


def test_a_kept_time_unit_is_not_forced_on_another_recorder(write, arm, motion):
    path = write("run.csv", {"t": motion[0], "hip": motion[1][:, 0]})
    with pytest.raises(InputError, match=r'steps by 1e-05 s.*"run/t"'):
        read_logs([path], arm, LogSettings(columns={"t": "time in ms"}))
    (log,) = read_logs([path], arm, LogSettings(columns={"t": "time in ms", "run/t": "time"}))
    assert log.time == pytest.approx(motion[0])


def test_numbers_in_joint_names_count_from_zero_or_one(write, make_robot, motion):
    robot = make_robot("Joint1", "Joint2")
    for first in (0, 1):
        columns = {f"joint{first + k}_pos": motion[1][:, k] for k in (1, 0)}
        (log,) = read_logs([write("run.csv", {"t": motion[0]} | columns)], robot)
        assert log.table(["Joint1.position", "Joint2.position"]) == pytest.approx(motion[1])


def test_a_row_a_joint(write, arm, motion, assert_motion):
    time, position, target = motion
    columns = {"t": np.tile(time, 2), "joint": np.repeat(["hip", "knee"], 200)}
    columns |= {"position": position.T.ravel(), "setpoint": target.T.ravel()}
    assert_motion(*read_logs([write("run.csv", columns)], arm))


def test_files_at_different_rates_share_a_clock_and_commands_are_held(write, arm, motion):
    time, position, target = motion
    for run in ("a/run1", "a/run2"):
        write(f"{run}_state.csv", {"t": time, "hip": position[:, 0]})
        path = write(f"{run}_cmd.csv", {"ms": time[::10] * 1e3 + 5, "hip": target[::10, 0]})
    logs = read_logs([path.parent], arm)
    assert [log.name for log in logs] == ["run_1", "run_2"]
    np.testing.assert_equal(logs[0].samples("hip.position"), (time, position[:, 0]))
    times, commands = logs[0].samples("hip.command")
    assert times[0] == 0.005
    assert commands[:12].tolist() == [target[0, 0]] * 11 + [target[10, 0]]
    with pytest.raises(InputError, match="give both"):
        read_logs([write("b/commands.csv", {"t": time, "hip": target[:, 0]})], arm)
    write("b/states.csv", {"t": time + 1.7e9, "hip": position[:, 0]})
    with pytest.raises(InputError, match="do not overlap"):
        read_logs([path.parent.with_name("b")], arm)


def test_whole_runs_are_not_merged_and_namesakes_are_told_apart(write, arm):
    columns = {"time": [0, 1], "hip.position": [0, 1], "hip.command": [0, 1]}
    paths = [write(name, columns) for name in ("a/position.csv", "a/torque.csv", "b/torque.csv")]
    names = [log.name for log in read_logs(paths, arm)]
    assert names == ["position.csv", "a_torque.csv", "b_torque.csv"]


@pytest.mark.parametrize(("mode", "chosen"), [("position", 1), ("velocity", 2), ("torque", 3)])
def test_the_model_says_which_command_counts(write, make_robot, mode, chosen):
    columns = {"t": [0, 0.01], "pos": [0, 0], "pos_des": [1, 1], "vel_des": [2, 2]}
    path = write("run.csv", columns | {"tau_des": [3, 3]})
    assert read_logs([path], make_robot("a", mode=mode))[0].channels["a.command"][0] == chosen


@pytest.mark.parametrize(
    "header",
    [
        "time a.position a.command a.velocity_command a.effort_command",
        "time a.position a.command a_dq_des a_tau_ff",
        "time a_q a_q_des a_dq_des a_tau_ff",
        "t pos pos_des vel_des torque_feedforward",
        "time a_pos a_p_des a_v_des a_t_ff",
        "t q[0] q_cmd[0] qd_cmd[0] tau_cmd[0]",
    ],
)
def test_feedforward_beside_a_position_target(write, make_robot, header):
    values = [[0, 0.01], [0.9, 1], [1, 1], [2, 2], [3, 3]]
    path = write("run.csv", dict(zip(header.split(), values, strict=True)))
    (log,) = read_logs([path], make_robot("a"), LogSettings(signs={"a": -1}))
    sent = log.table(["a.command", "a.velocity_command", "a.effort_command"])
    assert sent[0].tolist() == [-1, -2, -3]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("t hip_pos_a hip_pos_b", "could each be hip.position"),
        ("t hip_pos ankle_pos", "line 1: unknown joint 'ankle'"),
        ("t q1 q2 q3", "3 columns.*2 joints"),
        ("t angle", "names no joint"),
        ("t a b", "no column is named as a measurement"),
        ("t hip_pos hip_torque_cmd", "commands its effort"),
        ("t hip_pos_ticks", "size of 'ticks'"),
    ],
)
def test_doubt_stops_with_lines_that_settle_it(write, arm, motion, header, message):
    columns = {name: motion[0] * (k + 1) / 4 for k, name in enumerate(header.split())}
    path = write("run.csv", columns)
    with pytest.raises(InputError, match=message) as caught:
        read_logs([path], arm)
    assert read_logs([path], arm, as_told(caught.value))[0].has("hip.position")


def test_encoder_ticks(write, arm, motion):
    time, position, target = motion
    ticks = {"t": time, "hip": position[:, 0], "hip_goal": target[:, 0]}
    ticks |= {k: np.round(2048 + ticks[k] * 4096 / (2 * np.pi)) for k in ("hip", "hip_goal")}
    path = write("run.csv", ticks)
    with pytest.raises(InputError, match="encoder ticks") as caught:
        read_logs([path], arm)
    settings = as_told(caught.value).model_copy(update={"zeros": {"*": np.pi}})
    found = read_logs([path], arm, settings)[0].table(["hip.position", "hip.command"])
    assert found == pytest.approx(np.column_stack([position[:, 0], target[:, 0]]), abs=1e-3)


@pytest.mark.parametrize("speed", [1, DEG, 60 / (2 * np.pi)])
@pytest.mark.parametrize(("angle", "low"), [(1, -np.pi), (DEG, 0)])
def test_wrapped_angles_and_the_unit_of_speed(write, make_robot, motion, angle, low, speed):
    time = motion[0]
    wrapped = ((9 * time - low) % (2 * np.pi) + low) * angle
    wrapped[50:53] = np.nan
    path = write("run.csv", {"t": time, "angle": wrapped, "speed": np.full(200, 9 * speed)})
    (log,) = read_logs([path], make_robot("wheel"))
    times, angles = log.samples("wheel.position")
    assert (len(times), angles) == (197, pytest.approx(9 * times))
    assert log.channels["wheel.velocity"] == pytest.approx(9)


def test_a_run_of_small_motions_takes_its_siblings_unit(write, arm, motion):
    time, position, _ = motion
    paths = [write(f"{k}.csv", {"t": time, "hip": position[:, 0] * k}) for k in (2, 60)]
    small, _ = read_logs(paths, arm)
    assert small.channels["hip.position"] == pytest.approx(np.radians(2 * position[:, 0]))


@pytest.mark.parametrize("order", ["wxyz", "xyzw"])
def test_a_drone(write, make_robot, motion, order):
    time = motion[0]
    quat = {"w": np.cos(time / 2), "x": 0 * time, "y": 0 * time, "z": np.sin(time / 2)}
    columns = {"t": time, "x": time * 900, "y": time * 0, "z": time * 0 + 500}
    columns |= {"quat": [f'"{[float(quat[a][k]) for a in order]}"' for k in range(200)]}
    columns |= {f"imu_q{a}": quat[a] for a in order}
    columns |= {"gx": 0 * time, "gy": 0 * time, "gz": 0 * time + DEG}
    columns |= {"ax": 0 * time, "ay": 0 * time, "az": 0 * time + 1, "vbat": 0 * time + 3700}
    columns |= {f"pwm{k}": 0 * time + 1000 + 100 * k for k in (1, 2, 3, 4)}
    (log,) = read_logs([write("run.csv", columns)], make_robot(floating=True, rotors=4))
    for names in (BASE_QUAT, IMU_QUAT):
        assert log.table(names) == pytest.approx(np.column_stack(list(quat.values())))
    names = [*BASE_POSITION, GYRO[2], ACCEL[2], "battery.voltage", "rotor0.command"]
    assert log.table(names)[100] == pytest.approx([0.9, 0, 0.5, 1, 9.80665, 3.7, 0.1])


def test_a_tumbling_quaternion_needs_its_order(write, make_robot):
    columns = {"t": [0, 0.01], "imu_quat": ['"[0.1, 0.7, 0.5, 0.5]"'] * 2}
    path, robot = write("run.csv", columns), make_robot(floating=True)
    with pytest.raises(InputError, match="order is unclear"):
        read_logs([path], robot)
    (log,) = read_logs([path], robot, LogSettings(columns={"imu_quat": "imu.quat_xyzw"}))
    assert log.table(IMU_QUAT)[0].tolist() == [0.5, 0.1, 0.7, 0.5]


@pytest.mark.parametrize(
    ("lines", "changed"),
    [
        ("signs.hip = -1", {"hip.position": -1, "hip.command": -2}),
        ("signs.hip.position = -1", {"hip.position": -1}),
        ('rename = {hip = "knee", knee = "hip"}', {"hip.position": 3, "knee.position": 1}),
        ('units = {"*" = 2, "knee.position" = "mrad"}', {"hip.position": 2, "knee.position": 3e-3}),
        ('units.time = "ms"', {"time": 0.01}),
        ("units.HIP = 2\nsigns.hip = -1\nzeros.hip = 1", {"hip.position": -3, "hip.command": -5}),
        ('quaternion_order.imu = "xyzw"', {"imu.quat_w": 7, "imu.quat_x": 4}),
        ('columns."hip.command" = "hip.command * 3"\ncolumns.time = "time in ms"', {"time": 0.01}),
    ],
)
def test_corrections_apply_to_tidy_logs(write, arm, lines, changed):
    names = ["hip.position", "hip.command", "knee.position", *IMU_QUAT]
    path = write("run.csv", {"time": [10]} | {name: [k + 1] for k, name in enumerate(names)})
    (log,) = read_logs([path], arm, LogSettings(**tomllib.loads(lines)))
    found = {"time": log.time, **log.channels}
    assert {name: found[name][0] for name in changed} == pytest.approx(changed)


def test_a_joint_s_unit_leaves_its_torque_alone(write, make_robot):
    path = write("run.csv", {"time": [0], "a.position": [180], "a.command": [2]})
    settings = LogSettings(units={"a": "deg"}, zeros={"a": 1})
    (log,) = read_logs([path], make_robot("a", mode="torque"), settings)
    assert log.table(["a.position", "a.command"])[0] == pytest.approx([np.pi - 1, 2])


def test_a_unit_is_never_applied_twice(write, arm, motion):
    path = write("run.csv", {"t": motion[0], "hip": motion[1][:, 0] * DEG})
    (log,) = read_logs([path], arm, LogSettings(units={"hip": "deg"}))
    assert log.channels["hip.position"] == pytest.approx(motion[1][:, 0])
    both = LogSettings(units={"hip": "deg"}, columns={"hip": "hip.position in deg"})
    with pytest.raises(InputError, match="Keep one"):
        read_logs([path], arm, both)


def test_mistyped_lines_are_refused(write, arm):
    path = write("run.csv", {"time": [0], "hip.position": [1]})
    with pytest.raises(InputError, match=r"logs.signs.*Did you mean 'hip.position'"):
        read_logs([path], arm, LogSettings(signs={"hip.postion": -1}))
    for lines in ({"units": {"hip": "furlong"}}, {"columns": {"a": "hip"}}, {"signs": {"a": 2}}):
        with pytest.raises(ValidationError):
            LogSettings(**lines)
