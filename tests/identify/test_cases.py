"""Other people's models and logs. The files in cases/ come from plain MuJoCo, at steps of 1 ms."""

import json
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from identify.plain import hidden_after, plain_log
from robots import example, from_text

import realgap
from realgap.core.log import ACCEL, GYRO, IMU_QUAT
from realgap.identify.fit import Fit
from realgap.identify.identify import identify
from realgap.identify.predict import predict
from realgap.identify.sensing import at_servo_gains, servo_gains
from realgap.identify.settings import IdentifySettings
from realgap.logs import read_logs, write_log

CASES = Path(__file__).parent / "cases"
QUICK = IdentifySettings(effects=[], windows=6)


def table(path):
    return np.genfromtxt(path, delimiter=",", names=True, deletechars="")


def text(name):
    return (CASES / name).read_text()


def error(answer, truth, channels):
    return np.mean(np.abs(answer.table(channels) - truth.table(channels)))


@pytest.mark.parametrize(
    ("model", "log", "truth", "within"),
    [
        ("closed-chain/five-bar.xml", "five-bar.csv", "five-bar-truth.csv", 0.003),
        ("closed-chain/four-bar.xml", "four-bar.csv", "four-bar-truth.csv", 0.003),
        ("urdf-loop/closed.xml", "log.csv", "truth.csv", 0.003),
        ("motor-side/model.xml", "log.csv", "truth.csv", 0.003),
        ("force-limits/gravcomp.xml", "gravcomp.csv", "gravcomp-truth.csv", 0.005),
        ("force-limits/asymmetric.xml", "asymmetric.csv", "asymmetric-truth.csv", 0.005),
        ("own-object/model.xml", "log.csv", "truth.csv", 0.005),
        ("mit-commands/model.xml", "log.csv", "truth.csv", 0.005),
        ("mit-commands/model.xml", "driver.csv", "truth.csv", 0.005),
        ("imu-site/turned.xml", "turned.csv", "turned-truth.csv", 0.02),
        ("imu-site/on-head.xml", "on-head.csv", "on-head-truth.csv", 0.02),
    ],
)
def test_a_prediction_is_what_plain_mujoco_does(model, log, truth, within, tmp_path):
    folder, said = (CASES / model).parent, []
    project = realgap.init(CASES / model, tmp_path / "p", say=said.append)
    answer, right = table(project.predict(folder / log, tmp_path / "out")[0]), table(folder / truth)
    for column in right.dtype.names:
        if "position" in column or "imu" in column:
            assert np.mean(np.abs(answer[column] - right[column])) < within, column
    assert not any("stay empty" in line for line in said)


def test_cells_that_stay_empty_are_named(tmp_path):
    rows = text("closed-chain/four-bar.csv").splitlines()
    more = [",rocker.position,drive.temperature", ",0,31", *[",,"] * (len(rows) - 2)]
    (tmp_path / "log.csv").write_text("\n".join(a + b for a, b in zip(rows, more, strict=True)))
    said = []
    project = realgap.init(CASES / "closed-chain/four-bar.xml", tmp_path / "p", say=said.append)
    answer = table(project.predict(tmp_path / "log.csv", tmp_path / "out")[0])
    [message] = [line for line in said if "stay empty" in line]
    assert "drive.temperature" in message and "rocker" not in message
    assert np.isfinite(answer["rocker.position"][-1])


CRANK = """<mujoco><option timestep="0.001" integrator="implicitfast"/>
<default><geom type="capsule" size="0.01" contype="0" conaffinity="0"/></default><worldbody>
  <body><joint name="crank" axis="0 1 0" armature="0.003"/><geom fromto="0 0 0 0 0 0.04"/>
    <body pos="0 0 0.04"><joint name="pin" {pin} damping="0.001"/>
      <geom fromto="0 0 0 0.2 0 0"/><site name="a" pos="0.2 0 0"/></body></body>
  <body pos="0.2 0 -0.08"><joint name="rocker" axis="0 1 0" damping="0.01"/>
    <geom fromto="0 0 0 0 0 0.12"/><site name="b" pos="0 0 0.12"/></body>
</worldbody><equality><connect site1="a" site2="b" solref="0.01 1"/></equality>
<actuator><velocity name="crank" joint="crank" kv="0.1"/></actuator></mujoco>"""


@pytest.mark.parametrize("pin", ['axis="0 1 0"', 'type="ball"'])
def test_a_loop_is_closed_at_a_start_many_turns_from_home(pin):
    model = CRANK.format(pin=pin)
    truth = plain_log(model, lambda t: [5 + 2 * np.sin(4 * t)], 4, ["crank", "rocker"])
    asked = hidden_after(truth, 3.3)
    asked.channels["rocker.position"][:] = asked.channels["rocker.velocity"][:] = np.nan
    answer = predict(from_text(model), [asked])[0].between(3.31, 4)
    assert truth.channels["crank.position"][-1] > 5 * np.pi
    assert error(answer, truth.between(3.31, 4), ["crank.position", "rocker.position"]) < 0.005


def waves(count, reach):
    hertz = np.array([[0.4, 1.1, 2.3]]) * (1 + 0.17 * np.arange(count))[:, None]
    return lambda t: reach * np.sin(2 * np.pi * hertz * t) @ [0.5, 0.35, 0.15]


def test_a_five_bar_is_fitted_from_its_motors_alone():
    drawn, motors = text("closed-chain/five-bar.xml"), ["left_motor", "right_motor"]
    built = drawn.replace('armature="0.002"', 'armature="0.004" frictionloss="0.03"')
    fit = identify(from_text(drawn), [plain_log(built, waves(2, 0.4), 5, motors)], QUICK)
    assert fit.errors["fit"] < min(0.001, 0.2 * fit.errors["model"])
    assert "joint/left_elbow/damping" in fit.parameters.names


def test_a_servo_that_only_follows_a_loop_does_not_fight_it():
    robot = from_text(
        text("closed-chain/four-bar.xml").replace(
            "</actuator>", '<position joint="rocker" kp="50"/></actuator>'
        )
    )
    asked, truth = (
        read_logs([CASES / f"closed-chain/four-bar{end}.csv"], robot)[0] for end in ("", "-truth")
    )
    assert error(predict(robot, [asked])[0], truth, ["drive.position"]) < 0.003


def test_feed_forward_terms_are_fitted_and_show_the_scale():
    drawn = text("mit-commands/model.xml")
    robot = from_text(drawn.replace('mass="1.2"', 'mass="0.9"').replace('kp="10"', 'kp="7"'))
    fit = identify(robot, read_logs([CASES / "mit-commands/truth.csv"], robot), QUICK)
    assert fit.errors["fit"] < 0.002
    p = fit.parameters
    assert 7 * p["motor/hip/gain"] / p["motor/hip/feedforward_scale"] == pytest.approx(10, rel=0.05)


def test_the_accelerometer_and_the_efforts_are_predicted_too():
    model = text("imu-site/on-head.xml").replace(
        '<site name="imu"/>', '<site name="imu" pos="0.05 0 0" euler="2 0 1"/>'
    )
    truth = plain_log(
        model, lambda t: [np.sin(3 * t), 0.6, 0.59, 0.6, 0.61], 0.8, ["pan"], effort=True
    )
    answer, truth = (
        predict(from_text(model), [hidden_after(truth, 0.3)])[0].between(0.35, 1),
        truth.between(0.35, 1),
    )
    assert error(answer, truth, GYRO) < 0.03
    assert error(answer, truth, IMU_QUAT) < 0.005
    assert error(answer, truth, ACCEL) < 0.1


def test_a_urdf_loop_is_closed(tmp_path):
    options = {"control": "torque", "max_effort": 1, "passive": ["coupler", "rocker"]}
    project = realgap.init(CASES / "urdf-loop/constraint.urdf", tmp_path / "p", **options)
    answer = table(project.predict(CASES / "urdf-loop/log.csv", tmp_path / "out")[0])
    right = table(CASES / "urdf-loop/truth.csv")
    assert np.mean(np.abs(answer["coupler.position"] - right["coupler.position"])) < 0.005


def test_a_differential_wrist_is_fitted_on_its_motors_side():
    drawn = text("motor-side/model.xml")
    built = drawn.replace('name="belt_a"', 'name="belt_a" frictionloss="0.03" armature="0.002"')
    built = built.replace('tendon="belt_b" kp="2"', 'tendon="belt_b" kp="3"')
    log = plain_log(built, waves(2, 0.8), 5, ["motor_a", "motor_b"])
    options = QUICK.model_copy(update={"known": {"motor/motor_a/gain": 1}})
    fit = identify(from_text(drawn), [log], options, timestep=0.005)
    assert fit.errors["fit"] < min(0.002, 0.1 * fit.errors["model"])
    assert fit.parameters["motor/motor_b/gain"] == pytest.approx(1.5, rel=0.1)
    assert fit.parameters["tendon/belt_a/friction"] == pytest.approx(0.03, rel=0.2)


def test_a_fit_of_format_1_still_scales_a_tendon_servos_command(tmp_path):
    """That format took the gain of such a motor as a scale on its target."""
    stored = Path(__file__).parents[1] / "project/stored/format_2/fit/fit.json"
    content = json.loads(stored.read_text()) | {"observer": {}, "residual": []}
    gain = {"names": ["motor/motor_a/gain"], "units": ["1"], "mean": [0.5], "covariance": [[0]]}
    content |= dict.fromkeys(("parameters", "prior", "training"), gain | {"low": [0], "high": [9]})
    (tmp_path / "fit.json").write_text(json.dumps(content))
    model = text("motor-side/model.xml")
    asked = hidden_after(plain_log(model, waves(2, 0.8), 1, ["motor_a", "motor_b"]), 0)
    halved = plain_log(model, lambda t: waves(2, 0.8)(t) * [0.5, 1], 1, ["motor_a"])
    answer = predict(from_text(model), [asked], Fit.load(tmp_path / "fit.json"))[0]
    assert error(answer, halved, ["motor_a.position"]) < 0.003


@pytest.mark.parametrize(
    ("times", "words"), [(1, "about 4 times"), (16, "about 0.25 times"), (4, "")]
)
def test_a_fit_that_needs_an_absurd_robot_says_so(times, words):
    robot = from_text(text("torque-times-four/model.xml"))
    log = read_logs([CASES / "torque-times-four/log.csv"], robot)[0]
    log.channels["shoulder.command"][:] *= times
    fit = identify(robot, [log], QUICK)
    assert f"Warning: The torque of shoulder is {words}" in str(fit) if words else not fit.warnings


CABLE = """<mujoco><option timestep="0.001" gravity="0 0 -1" integrator="implicitfast"/><worldbody>
  <site name="a" pos="0 0 0.1"/><site name="slider" pos="-0.1 0 0" zaxis="1 0 0"/>
  <body><joint name="root" axis="0 1 0" damping="0.02" stiffness="0.1"/>
    <geom type="capsule" size="0.01" fromto="0 0 0 0.1 0 0"/><site name="b" pos="0.05 0 0.02"/>
    <body pos="0.1 0 0"><joint name="tip" axis="0 1 0" damping="0.01" stiffness="0.1"/>
      <geom type="capsule" size="0.01" fromto="0 0 0 0.1 0 0"/><site name="imu" pos="0.05 0 0.02"/>
</body></body></worldbody>
<tendon><spatial name="cable"><site site="a"/><site site="b"/></spatial></tendon>
<actuator><position name="motor" {} kp="1" kv="0.03"/><position name="tip" joint="tip" kp="1"/>
</actuator></mujoco>"""


@pytest.mark.parametrize(
    ("transmission", "length"),
    [
        ('tendon="cable" gear="20"', 1.9),
        ('cranksite="b" slidersite="slider" cranklength="0.1" gear="40"', 2.05),
    ],
)
def test_a_motors_position_is_read_through_a_curved_transmission(transmission, length):
    model = CABLE.format(transmission)
    truth = plain_log(
        model, lambda t: [length - 0.2 * np.sin(3 * t) ** 2, np.sin(4 * t)], 1.5, ["motor", "tip"]
    )
    answer = predict(from_text(model), [hidden_after(truth, 0.7)], timestep=0.001)[0]
    assert np.ptp(truth.channels["motor.position"][70:]) > 0.1
    assert error(answer, truth, ["motor.position", "tip.position"]) < 0.003
    assert error(answer, truth, GYRO) < 0.05


def test_a_quadruped_with_a_tracked_base_is_predicted_on_its_floor(tmp_path):
    robot = example("walk")
    model = robot.mjcf
    if not robot.surroundings:
        model = model.replace("<worldbody>", '<worldbody><geom type="plane" size="0 0 1"/>')
    home, names = mujoco.MjModel.from_xml_string(model).key("home"), [j.name for j in robot.joints]
    truth = plain_log(
        model,
        lambda t: home.ctrl * (1 + 0.2 * np.sin(6 * t)),
        1,
        names,
        start=(home.qpos, home.qvel),
    )
    (tmp_path / "robot.xml").write_text(model)
    write_log(hidden_after(truth, 0.4), tmp_path / "squat.csv")
    project = realgap.init(tmp_path / "robot.xml", tmp_path / "p")
    answer = table(project.predict(tmp_path / "squat.csv", tmp_path / "out")[0])
    np.testing.assert_allclose(
        answer["base.position_z"], truth.channels["base.position_z"], atol=0.004
    )


def test_a_servos_gain_register_scales_its_stiffness():
    model = text("mit-commands/model.xml")
    logs = []
    for register in (8, 16):
        log = plain_log(
            model.replace('kp="10"', f'kp="{register * 0.625}"'), waves(1, 0.8), 1, ["hip"]
        )
        logs.append(replace(log, channels=log.channels | {"hip.servo_p": 0 * log.time + register}))
    robot = from_text(model)
    gains = servo_gains(robot, logs)
    assert gains == {"hip": {"p": 16}}
    asked = at_servo_gains(robot, hidden_after(logs[0], 0.3), gains)
    assert error(predict(robot, [asked])[0], logs[0], ["hip.position"]) < 0.003
