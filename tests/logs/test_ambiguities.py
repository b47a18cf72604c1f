"""Other inputs of the kinds in `cases`: read rightly, or refused with lines that settle it."""

import json
import re
import tomllib
from dataclasses import replace

import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from diagnose.bench import ARM, DOUBLE, PENDULUM, chain, drone, edit, flight, record
from logs.test_cases import CASES, errors, faults, robot_of
from scipy.spatial.transform import Rotation

from realgap.core.errors import InputError
from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, Log
from realgap.importers import open_model
from realgap.logs import LogSettings, read_and_guess, read_logs

TICK = 2 * np.pi / 4095
DOWN = [channel for g in (BASE_POSITION, BASE_QUAT, IMU_QUAT, GYRO, ACCEL) for channel in g[-2:]]


def offered(error, last=None):
    """The settings in a refusal, under the last table that it names."""
    table = re.findall(r"\[logs[.\w]*\]", str(error))[-1]
    lines = re.findall(r"(?m)^    .*", str(error))[:last]
    return LogSettings(**tomllib.loads("\n".join([table, *lines]))["logs"])


def assert_reads(paths, robot, truth, settings=None, within=1e-3):
    """Twice, since the second reading has the lines that the first one kept."""
    settings = settings or LogSettings()
    logs, lines = read_and_guess(paths, robot, settings)
    again = settings.model_copy(update={"columns": settings.columns | lines})
    for log in (logs[0], read_logs(paths, robot, again)[0]):
        assert max(errors(log, truth).values()) < within
    return logs[0]


def only(log, *channels):
    return replace(log, channels={c: v for c, v in log.channels.items() if c.startswith(channels)})


def truth_of(case, file="truth.csv"):
    return read_logs([CASES / case / file])[0]


def servo_columns(log, degrees):
    columns = {"t": log.time}
    for channel, values in log.channels.items():
        joint, quantity = channel.split(".")
        word = {"position": "angle", "velocity": "speed", "command": "target"}[quantity]
        columns[f"{joint}_{word}"] = np.degrees(values) if joint in degrees else values
    return columns


@pytest.mark.parametrize("degrees", ["base", "elbow", "base shoulder", "base shoulder elbow", ""])
def test_each_joint_has_its_own_unit(write, degrees):
    truth = truth_of("mixed-units")
    path = write("run.csv", servo_columns(truth, degrees.split()))
    assert_reads([path], robot_of("mixed-units"), truth)


@pytest.mark.parametrize("seed", range(4))
def test_mixed_units_on_a_robot_unlike_its_model_are_right_or_refused(write, seed):
    robot = chain(ARM, "position")
    (truth,) = record(robot, seed, size=0.6, shapes=["chirp"], seconds=4)
    path = write("run.csv", servo_columns(truth, [f"j{seed % 3}"]))
    try:
        assert_reads([path], robot, truth)
    except InputError as error:
        assert f"j{seed % 3} is in degrees" in str(error)
        assert_reads([path], robot, truth, offered(error))


def test_a_joint_that_barely_moves_in_a_log_of_degrees(write, arm, motion):
    time, position, _ = motion
    wide = np.degrees(position[:, 0])

    def run(name, knee):
        columns = {"t": time, "hip": wide, "hip_cmd": wide, "knee": knee, "knee_cmd": knee}
        return write(name, columns)

    ticks = np.round(2 * position[:, 0] / 0.088) * 0.088
    for knee in (0 * time + 0.4, 4 * position[:, 0], ticks):  # still; past its range; coarse
        (log,) = read_logs([run("a.csv", knee)], arm)
        assert log.channels["knee.command"] == pytest.approx(np.radians(knee))
    small = run("a.csv", position[:, 1])
    with pytest.raises(InputError, match="hip is in degrees, but knee could be"):
        read_logs([small], arm)
    log, _ = read_logs([small, run("b.csv", wide)], arm)
    assert log.channels["knee.command"] == pytest.approx(np.radians(position[:, 1]))


LEGS = {"unitree": "FR FL RR RL", "model": "FL FR RL RR", "isaac": "FL FR RL RR"}


def numbered(log, order, state="q{}", command="q_des{}"):
    joints = [f"{leg}_{p}_joint" for leg in LEGS[order].split() for p in ("hip", "thigh", "calf")]
    joints = np.reshape(joints, (4, 3)).T.ravel() if order == "isaac" else joints
    columns = {"t": log.time - log.time[0]}
    for name, quantity in ((state, "position"), (command, "command")):
        for k, joint in enumerate(joints if name else ()):
            columns[name.format(k)] = log.channels[f"{joint}.{quantity}"]
    return columns


@pytest.mark.parametrize("order", LEGS)
@pytest.mark.parametrize("names", [("q{}", "q_des{}"), ("pos[{}]", "target[{}]")])
def test_gravity_tells_the_order_of_legs(write, order, names):
    truth = truth_of("numbered-motors")
    path = write("run.csv", numbered(truth, order, *names))
    assert_reads([path], robot_of("numbered-motors"), truth)


@pytest.mark.parametrize("order", LEGS)
def test_the_order_of_a_real_quadruped_s_legs(write, data, order):
    folder = data / "logs/go2-legs"
    robot = open_model(folder / "model.xml", control="position", kp=20, kd=1.5, base="fixed")
    (truth,) = read_logs([min(folder.glob("fit/*.csv"))], robot)
    channels = {c: v for c, v in truth.channels.items() if "velocity" not in c}
    truth = Log("", truth.time - truth.time[0], channels)
    assert_reads([write("run.csv", numbered(truth, order))], robot, truth)


def test_legs_that_the_motion_cannot_order(write):
    truth, robot = truth_of("numbered-motors"), robot_of("numbered-motors")
    measured = only(truth, *(f"{joint.name}.position" for joint in robot.joints))
    path = write("run.csv", numbered(truth, "unitree", "q{}", ""))
    with pytest.raises(InputError, match=r"(?s)is unclear.*# Unitree's.*# the model's") as caught:
        read_logs([path], robot)
    assert_reads([path], robot, measured, offered(caught.value, 1))
    columns = numbered(truth, "unitree", "motor_state.q[{}]", "")
    columns |= {f"motor_state.q[{k}]": 0 * truth.time for k in range(12, 20)}
    assert_reads([write("run.csv", columns)], robot, measured)
    assert_reads([write("run.csv", numbered(truth, "model", "qpos{}", ""))], robot, measured)


def headed(log, degrees):
    """The same flight, in a world that is turned about z."""
    turn, channels = Rotation.from_euler("z", degrees, degrees=True), dict(log.channels)
    channels |= zip(BASE_POSITION, turn.apply(log.table(BASE_POSITION)).T, strict=True)
    for group in (BASE_QUAT, IMU_QUAT):
        quat = turn * Rotation.from_quat(log.table(group), scalar_first=True)
        channels |= zip(group, quat.as_quat(scalar_first=True).T, strict=True)
    return replace(log, channels=channels)


@pytest.mark.parametrize("order", ["wxyz", "xyzw"])
@pytest.mark.parametrize("heading", [0, 8, 90, 172, 180, -135])
@pytest.mark.parametrize("sensor", [GYRO, BASE_POSITION])
def test_a_numbered_quaternion_at_any_heading(write, order, heading, sensor):
    truth = only(headed(flight(), heading), "base.quat", *sensor)
    columns = {f"quat_{k}": truth.channels[f"base.quat_{a}"] for k, a in enumerate(order)}
    path = write("run.csv", {"t": truth.time, **columns, **only(truth, *sensor).channels})
    assert_reads([path], drone(), truth)


def test_a_numbered_quaternion_alone_near_half_a_turn_is_refused(write):
    truth = truth_of("numbered-motors", "heading-172-truth.csv")
    columns = {f"imu_quat{k}": truth.channels[name] for k, name in enumerate(IMU_QUAT)}
    with pytest.raises(InputError, match="w, x, y, z or x, y, z, w"):
        read_logs([write("run.csv", {"t": truth.time} | columns)], drone())


SHORT = dict(
    zip((*BASE_POSITION, *BASE_QUAT), ["x", "y", "z", "qw", "qx", "qy", "qz"], strict=True)
)
SHORT |= dict(zip((*GYRO, *ACCEL), ["gx", "gy", "gz", "ax", "ay", "az"], strict=True))
SHORT |= {channel: channel.replace(".quat_", "_q") for channel in IMU_QUAT}


@pytest.mark.parametrize("heading", [0, 120])
@pytest.mark.parametrize(
    ("logged", "down"),
    [
        ("base", "base"),
        ("base", "base.position"),
        ("base imu.gyro", "base imu"),
        ("base imu.gyro", "base"),
        ("base imu.gyro imu.accel", "base imu"),
        ("base imu.gyro imu.accel", "base"),
        ("base imu", "base imu"),
        ("base imu", "imu"),
        ("imu", "imu"),
        ("base imu", "nothing"),
    ],
)
def test_z_down_is_decided_for_each_channel(write, heading, logged, down):
    truth = only(headed(flight(1), heading), *logged.split())
    flipped = [c for c in DOWN if c in truth.channels and c.startswith(tuple(down.split()))]
    log = edit(np.negative, *flipped)(truth)
    path = write("run.csv", {"t": log.time} | {SHORT[c]: v for c, v in log.channels.items()})
    assert_reads([path], drone(), truth)
    tidy = replace(log, channels={**log.channels, "rotor1.command": 0 * log.time + 0.5})
    said = " ".join(finding.fix for finding in faults(drone(), [tidy]))
    assert re.findall(r'"([\w.]+)" = -1', said) == flipped


def test_z_down_by_name_and_by_height_alone(write, make_robot):
    time, robot = np.arange(100) / 50, make_robot("wheel", floating=True)
    truth = Log("", time, dict(zip(BASE_POSITION, [time, time / 2, 0 * time + 0.4], strict=True)))
    values = [time, time, -time / 2, 0 * time - 0.4]
    for names in (
        "t north east down",
        "t pos_ned_x pos_ned_y pos_ned_z",
        "t pn pe pd",
        "t pos_n pos_e pos_d",
    ):
        path = write("run.csv", dict(zip(names.split(), values, strict=True)))
        assert_reads([path], robot, truth)
    path = write("run.csv", dict(zip("txyz", values, strict=True)))
    with pytest.raises(InputError, match="z may be down") as caught:
        read_logs([path], robot)
    assert_reads([path], robot, truth, offered(caught.value))


def test_a_flight_below_its_origin_is_not_turned_over(write):
    truth = edit(lambda z: z - 5, "base.position_z")(only(flight(), "base"))
    columns = {"t": truth.time} | {SHORT[c]: v for c, v in truth.channels.items()}
    assert_reads([write("pd_down.csv", columns)], drone(), truth)


def test_a_run_on_the_ground_takes_the_frames_of_a_flight(write):
    flown = edit(np.negative, *DOWN)(flight())
    still = {"x": 1, "y": 2, "z": -0.05, "qw": 1, "qx": 0, "qy": 0, "qz": 0}
    paths = [
        write("a.csv", {"t": flown.time} | {c: 0 * flown.time + v for c, v in still.items()}),
        write(
            "b.csv",
            {"t": flown.time} | {SHORT[c]: v for c, v in only(flown, "base").channels.items()},
        ),
    ]
    assert read_logs(paths, drone())[0].table(BASE_POSITION)[0].tolist() == [1, -2, 0.05]


def test_an_autopilot_s_fields_without_their_messages(write):
    truth, tables = autopilot_tables("px4", range(4))
    names = ("vehicle_local_position_0", "vehicle_attitude_0", "actuator_motors_0")
    columns = {column: values for name in names for column, values in tables[name].items()}
    del columns["timestamp_sample"]
    assert_reads([write("run.csv", columns)], robot_of("drone-z-down"), only(truth, "base", "rot"))


def test_a_slow_gyro_in_degrees(write):
    time = np.arange(300) / 100
    quat = Rotation.from_rotvec(np.outer(np.sin(2 * time), [0.1, 0, 0.1])).as_quat(
        scalar_first=True
    )
    gyro = np.outer(2 * np.cos(2 * time), [0.1, 0, 0.1])
    truth = Log("", time, dict(zip((*IMU_QUAT, *GYRO), np.c_[quat, gyro].T, strict=True)))
    log = edit(np.degrees, *GYRO)(truth)
    path = write("run.csv", {"t": time} | {SHORT[c]: v for c, v in log.channels.items()})
    assert_reads([path], drone(), truth)


def autopilot_tables(kind, order):
    """The z-down case's flight, as each autopilot names it. `order` numbers the model's rotors."""
    truth = truth_of("drone-z-down")
    quat = Rotation.from_quat(truth.table(BASE_QUAT), scalar_first=True)
    gyro = np.vstack([(quat[:-1].inv() * quat[1:]).as_rotvec() / 0.02, np.zeros(3)])
    truth = replace(truth, channels={**truth.channels, **dict(zip(GYRO, gyro.T, strict=True))})
    ned = edit(np.negative, *(c for c in DOWN if c in truth.channels))(truth)
    place, q, gyro = (ned.table(group).T for group in (BASE_POSITION, BASE_QUAT, GYRO))
    motors, micros = truth.table([f"rotor{k}.command" for k in order]).T, 3e7 + truth.time * 1e6

    def named(names, values):
        return dict(zip(names.split(), values, strict=False))

    def vector(name, values):
        return {f"{name}[{k}]": v for k, v in enumerate(values)}

    if kind == "px4":
        clock = {"timestamp": micros, "timestamp_sample": micros - 300}
        return truth, {
            "vehicle_local_position_0": clock | named("x y z vx vy vz", [*place, *place]),
            "vehicle_local_position_setpoint_0": clock | named("x y z", place + 1),
            "vehicle_attitude_0": clock | vector("q", q) | vector("delta_q_reset", q[::-1]),
            "estimator_attitude_0": clock | vector("q", q[::-1]),
            "sensor_combined_0": clock | vector("gyro_rad", gyro),
            "actuator_motors_0": clock | vector("control", [*motors, *motors * np.nan]),
        }
    angles = Rotation.from_quat(q.T, scalar_first=True).as_euler("xyz", degrees=True).T % [
        [720],
        [720],
        [360],
    ]
    twice = {"TimeUS": np.repeat(micros, 2), "C": np.tile([0, 1], len(micros))}
    cores = np.stack([[*angles, *place], np.ones((6, len(micros)))], axis=2).reshape(6, -1)
    return truth, {
        "XKF1": twice | named("Roll Pitch Yaw PN PE PD", cores),
        "IMU": {"TimeUS": micros, "I": 0 * micros} | named("GyrX GyrY GyrZ", gyro),
        "RCOU": {"TimeUS": micros} | named("C1 C2 C3 C4 C5", [*1000 + 1000 * motors, 0 * micros]),
        "RCIN": {"TimeUS": micros} | named("C1 C2 C3 C4", 1500 + 0 * motors),
    }


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["as drawn", "across"])
@pytest.mark.parametrize("form", ["px4 files", "px4 joined", "ardupilot files", "ardupilot log"])
def test_the_exports_of_autopilots(tmp_path, write, form, order):
    truth, tables = autopilot_tables(form.split()[0], order)
    if form.endswith("files"):
        for name, columns in tables.items():
            write(f"log_12_{name}.csv", columns)
    elif form.endswith("joined"):
        joined = {f"{m[:-2]}/{c}": v for m, columns in tables.items() for c, v in columns.items()}
        write("flight.csv", {"__time": truth.time} | joined)
    else:
        lines = ["FMT, 128, 89, FMT, BBnNZ, Type,Length,Name,Format,Columns", "MSG, 1, Frame: QUAD"]
        for name, columns in tables.items():
            lines.append(f"FMT, 1, 9, {name}, Q, {','.join(columns)}")
            lines += [", ".join([name, *map(str, r)]) for r in zip(*columns.values(), strict=True)]
        (tmp_path / "00000012.log").write_text("\n".join(lines) + "\n")
    robot = robot_of("drone-z-down")
    assert not faults(robot, [assert_reads([tmp_path], robot, truth)])


def data_set(folder, state, action, names=("shoulder", "elbow", "gripper"), ranges=None, flip=0):
    (folder / "meta").mkdir(parents=True, exist_ok=True)
    (folder / "data/chunk-000").mkdir(parents=True, exist_ok=True)
    feature = {"names": [f"{name}.pos" for name in names]}
    features = {"observation.state": feature, "action": feature}
    (folder / "meta/info.json").write_text(json.dumps({"features": features}))
    columns = {"timestamp": np.arange(len(state)) / 25}
    columns |= {
        "observation.state": np.float32(state).tolist(),
        "action": np.float32(action).tolist(),
    }
    pq.write_table(pa.table(columns), folder / "data/chunk-000/episode_000000.parquet")
    motors = {
        name: {"id": 1, "drive_mode": flip, "homing_offset": 9, "range_min": a, "range_max": b}
        for name, (a, b) in zip(names, ranges or (), strict=False)
    }
    if ranges:
        (folder / "meta/calibration.json").write_text(json.dumps(motors))
    return folder


def lerobot_truth(size=1.0, ticks=False):
    """The normalised case's run, simulated again with smaller commands."""
    truth = truth_of("lerobot-normalised")
    names = [f"{j}.{q}" for q in ("position", "command") for j in ("shoulder", "elbow", "gripper")]
    model = mujoco.MjModel.from_xml_path(str(CASES / "lerobot-normalised/model.xml"))
    data, rows = mujoco.MjData(model), []
    for command in truth.table(names[3:]) * size:
        rows.append([*data.qpos, *command])
        data.ctrl = command
        mujoco.mj_step(model, data, 40)
    table = np.round(np.array(rows) / TICK) * TICK if ticks else np.array(rows)
    return (
        replace(truth, channels=dict(zip(names, table.T, strict=True))),
        table[:, :3],
        table[:, 3:],
    )


def normalised(angles, ranges, flip=0):
    low, high = np.transpose(ranges)
    share = (angles / TICK + 2047 - low) / (high - low)
    return (1 - share if flip else share) * [200, 200, 100] - [100, 100, 0]


CENTRED = [(1147, 2947), (647, 3447), (2047, 2947)]


@pytest.mark.parametrize("ticks", [False, True])
@pytest.mark.parametrize("flip", [0, 1])
def test_normalised_values_that_never_reach_their_ends(tmp_path, ticks, flip):
    truth, *angles = lerobot_truth(0.7, ticks)
    folder = data_set(
        tmp_path, *(normalised(a, CENTRED, flip) for a in angles), ranges=CENTRED, flip=flip
    )
    kept = LogSettings(columns={"action": "*.command in deg"} if ticks else {})  # of another set
    assert_reads([folder], robot_of("lerobot-normalised"), truth, kept)


@pytest.mark.parametrize(("size", "ticks"), [(1, False), (0.7, False), (0.7, True)])
@pytest.mark.parametrize("ranges", [None, CENTRED])
def test_a_set_in_degrees(tmp_path, size, ticks, ranges):
    truth, *angles = lerobot_truth(size, ticks)
    gripper = 100 / 1.381 if ranges else 180 / np.pi
    folder = data_set(
        tmp_path, *(a * [180 / np.pi, 180 / np.pi, gripper] for a in angles), ranges=ranges
    )
    assert_reads([folder], robot_of("lerobot-normalised"), truth)


def test_ticks_give_the_sizes_that_a_missing_calibration_would(tmp_path):
    truth, *angles = lerobot_truth(0.7, ticks=True)
    folder = data_set(tmp_path, *(normalised(a, CENTRED) for a in angles))
    with pytest.raises(InputError, match=r"normalised.*calibration") as caught:
        read_logs([folder], robot_of("lerobot-normalised"))
    assert_reads([folder], robot_of("lerobot-normalised"), truth, offered(caught.value))


def test_a_range_that_is_off_centre_has_two_zeros(tmp_path):
    (truth, *angles), robot = lerobot_truth(0.7, ticks=True), robot_of("lerobot-normalised")
    ranges = [(1347, 2947), (647, 3247), (2047, 2947)]
    folder = data_set(tmp_path, *(normalised(a, ranges) for a in angles), ranges=ranges)
    with pytest.raises(InputError, match="calibration_zero"):
        read_logs([folder], robot)
    assert_reads([folder], robot, truth, LogSettings(calibration_zero=2047))
    (log,) = read_logs([folder], robot, LogSettings(calibration_zero="middle"))
    assert log.channels["shoulder.position"][0] == pytest.approx(-100 * TICK)
    stops = (np.array(ranges) - 2047) * TICK
    joints = [replace(j, range=tuple(r)) for j, r in zip(robot.joints, stops, strict=True)]
    assert_reads([folder], replace(robot, joints=tuple(joints)), truth)


@pytest.mark.parametrize(
    "names", ["ee.x ee.y ee.z", "delta_x delta_y gripper", "dx dz wy", "", "joints"]
)
def test_other_actions_that_are_no_targets(tmp_path, names):
    _, state, _ = lerobot_truth()
    folder, robot = (
        data_set(tmp_path, state, np.gradient(state, axis=0)),
        robot_of("lerobot-normalised"),
    )
    info = json.loads((folder / "meta/info.json").read_text())
    if names != "joints":
        info["features"]["action"] = {"names": names.split() or None}
    (folder / "meta/info.json").write_text(json.dumps(info))
    (log,) = read_logs([folder], robot)
    assert sorted(log.channels) == ["elbow.position", "gripper.position", "shoulder.position"]
    assert log.lost_commands


@pytest.mark.parametrize(
    ("column", "lost"),
    [
        ("hip_current_cmd", True),
        ("hip_iq_ref", True),
        ("hip_gravity_tau_ff", True),
        ("hip.current_command", True),
        ("hip_cmd_filtered", False),
        ("hip_pos_des", False),
        ("hip_acc_des", False),
        ("hip_current", False),
        ("goal.height", False),
        ("input_voltage", False),
    ],
)
@pytest.mark.parametrize("tidy", [False, True])
def test_a_command_that_is_left_out_is_a_fault(write, column, lost, tidy):
    log, robot = truth_of("mit-commands"), robot_of("mit-commands")
    own = {c if tidy else c.replace(".", "_"): v for c, v in log.channels.items()}
    path = write("run.csv", {"time": log.time, **own, column: np.cos(log.time**2)})
    found = faults(robot, read_logs([path], robot))
    assert [(f.kind, f.subject, column in f.message) for f in found] == [
        ("command", "hip", True)
    ] * lost
    assert not faults(robot, read_logs([path], robot, LogSettings(columns={column: ""})))


def test_a_servo_s_output_and_its_speed_limit_are_no_feedforward(write):
    log, robot = truth_of("bags"), robot_of("bags")
    position, command = log.table(["elbow.position", "elbow.command"]).T
    output = 12 * (command - position) - 0.5 * np.gradient(position, log.time)
    columns = {"t": log.time, "pos": position, "pos_cmd": command, "tau_cmd": output}
    (read,) = read_logs([write("run.csv", columns | {"goal_velocity": 0 * output + 3})], robot)
    assert sorted(read.channels) == ["elbow.command", "elbow.position"]
    assert ["goal_velocity" in lost.message for lost in read.lost_commands] == [True]


def test_a_drive_s_own_loop_on_a_model_of_torques(write):
    robot = open_model(CASES / "mit-commands/model.xml", control="torque")
    for file in ("driver.csv", "truth.csv"):
        found = faults(robot, read_logs([CASES / "mit-commands" / file], robot))
        assert "--control position" in next(f.fix for f in found if f.kind == "command")


def test_missing_commands_and_free_swings():
    def without(log, *channels):
        return replace(log, channels={c: v for c, v in log.channels.items() if c not in channels})

    def named(robot, log):
        return [finding.subject for finding in faults(robot, [log]) if finding.kind == "command"]

    robot = chain(DOUBLE, "position")
    (log,) = record(robot, shapes=["steps"], seconds=3)
    assert named(robot, without(log, "j0.command")) == ["j0"]
    for log in record(robot := chain(DOUBLE), shapes=["steps", "chirp", "sine"], seconds=4):
        assert named(robot, without(log, "j0.command", "j1.command")) == ["j0", "j1"]
    assert named(drone(), without(flight(), "rotor1.command")) == ["rotor1"]
    robot = chain(PENDULUM)
    model = mujoco.MjModel.from_xml_string(robot.mjcf)
    data, angles = mujoco.MjData(model), []
    model.dof_damping[:], data.qpos = 0.01, 1.2
    for _ in range(400):
        angles.append(data.qpos[0])
        mujoco.mj_step(model, data, 5)
    assert not named(robot, Log("drop", np.arange(400) / 100, {"j0.position": np.array(angles)}))
