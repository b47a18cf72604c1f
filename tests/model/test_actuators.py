"""Rewritten actuators, against the forces that MuJoCo gives the originals."""

import math
import subprocess
import sys

import mujoco
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model.samples import link, load, pendulum, run

from realgap.core.errors import InputError
from realgap.importers import RobotOptions


def arm(actuators, more=""):
    return f"""<mujoco><compiler angle="radian"/><option gravity="0 0 0"/><worldbody>
      <body><joint name="a" range="-2 1"/><geom size=".1" pos=".3 0 0"/>
      <body pos=".5 0 0"><joint name="b"/><geom size=".1" pos=".3 0 0"/></body></body></worldbody>
      <actuator>{actuators}</actuator>{more}</mujoco>"""


def acceleration(model, ctrl):
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl[: len(ctrl)] = (0.3, -0.2), (0.7, 0.4), ctrl
    mujoco.mj_forward(model, data)
    return data.qacc


@given(
    st.sampled_from(
        [
            ("motor", "torque"),
            ('position kp="40" kv="3"', "position"),
            ('position kp="40" dampratio="0.7"', "position"),
            ('velocity kv="5" armature="0.01" damping="0.3"', "velocity"),
            ('general gainprm="6" biastype="affine" biasprm="1.5 -20 -2"', "position"),
        ]
    ),
    st.sampled_from([1, -1, 0.5, 25, -3]),
    st.floats(0, 1),
)
def test_a_command_gives_the_force_that_it_gave_before(tmp_path_factory, kind, gear, fraction):
    source = arm(f'<{kind[0]} joint="a" gear="{gear}" ctrlrange="-0.5 2"/>')
    robot, model, _ = load(tmp_path_factory.mktemp("drive"), source)
    drive = robot.actuators[0]
    start, end = drive.limits if gear > 0 else drive.limits[::-1]
    before = acceleration(mujoco.MjModel.from_xml_string(source), [-0.5 + 2.5 * fraction])
    assert acceleration(model, [start + (end - start) * fraction]) == pytest.approx(before)
    assert drive.mode == kind[1] and model.actuator_gear[0, 0] == 1
    assert (drive.kp, drive.kd) == pytest.approx(-model.actuator_biasprm[0, 1:3])


def test_joints_come_first_in_order_then_native_actuators(tmp_path):
    more = """<default>
      <general ctrlrange="-3 3" forcerange="-9 9" dyntype="filter" gear="2"/></default><tendon>
      <fixed name="t"><joint joint="a" coef="1"/><joint joint="b" coef="1"/></fixed></tendon>
      <sensor><actuatorfrc actuator="a"/><actuatorfrc actuator="b"/></sensor>"""
    source = arm('<general name="b" tendon="t"/><motor name="a" joint="b"/>', more)
    robot, model, _ = load(tmp_path, source)
    summary = [(a.name, a.mode, a.passive) for a in robot.actuators]
    assert summary == [("a", "torque", True), ("b", "torque", False), ("b_drive", "native", False)]
    assert [model.actuator(k).name for k in range(3)] == ["a", "b", "b_drive"]
    assert (robot.actuators[1].limits, robot.actuators[2].limits) == ((-6, 6), (-3, 3))
    for field in ("ctrllimited", "forcelimited", "actnum"):
        assert list(getattr(model, f"actuator_{field}")) == [0, 0, 1]
    assert list(model.actuator_gear[:, 0]) == [1, 1, 2]
    assert list(model.sensor_objid) == [1, 2]


def test_a_servo_written_as_two_actuators_becomes_one(tmp_path):
    source = arm('<position joint="a" kp="9"/><velocity joint="a" kv="2"/>')
    robot, model, _ = load(tmp_path, source)
    before = acceleration(mujoco.MjModel.from_xml_string(source), [0.6])
    assert acceleration(model, [0.6]) == pytest.approx(before)
    assert robot.actuators[0].limits == (-2, 1)


def test_an_actuator_with_no_mode_stays_unless_control_replaces_it(tmp_path):
    source = arm('<intvelocity name="a" joint="a" kp="9" actrange="-1 1"/>')
    robot, _, _ = load(tmp_path, source)
    assert [(a.name, a.mode) for a in robot.driven] == [("a_drive", "native")]
    robot, model, _ = load(tmp_path, source, control="torque", max_effort=2)
    assert [(a.name, a.mode) for a in robot.driven] == [("a", "torque")] and model.na == 0


def test_an_actuator_with_several_inputs_needs_control(tmp_path):
    source = arm('<pid name="servo" joint="a" kp="9" kv="1" input="pos vel"/>')
    with pytest.raises(InputError, match="servo takes 2 commands"):
        load(tmp_path, source)
    assert load(tmp_path, source, control="position")[1].nu == 2


def test_control_powers_a_model_without_actuators_but_not_an_unpowered_joint(tmp_path):
    assert [a.mode for a in load(tmp_path, arm(""))[0].driven] == ["torque"] * 2
    assert len(load(tmp_path, arm(""), control="torque")[0].driven) == 2
    assert len(load(tmp_path, arm('<motor joint="b"/>'), control="position")[0].driven) == 1


def test_of_two_tied_joints_the_one_with_an_actuator_leads(tmp_path):
    tie = '<equality><joint joint1="b" joint2="a" polycoef="0.1 2 0 0 0"/></equality>'
    robot, model, _ = load(tmp_path, arm('<position joint="b"/>', tie), home={"b": 0.5})
    assert [joint.name for joint in robot.joints] == ["b"]
    assert model.key("home").qpos == pytest.approx([0.2, 0.5])


def test_options_override_the_model_by_joint(tmp_path):
    source = arm(
        '<position joint="a" kp="9" kv="2" inheritrange="1"/><motor joint="b" ctrlrange="-4 4"/>'
    )
    options = {"control": "position", "kp": {"b": 30}, "kd": 0, "max_effort": {"a": 5}, "rate": 200}
    robot, model, _ = load(tmp_path, source, **options, continuous=["a"], passive=["b"])
    summary = [(a.kp, a.kd, a.max_effort, a.passive) for a in robot.actuators]
    assert summary == [(9, 0, 5, False), (30, 0, 4, True)]
    assert robot.actuators[0].limits == (-math.pi, math.pi) and not model.jnt_limited.any()
    assert robot.period == 0.005


@pytest.mark.parametrize("mass, length", [(0.002, 0.01), (0.5, 0.1), (80, 2)])
def test_guessed_gains_hold_an_arm_of_any_size_level(tmp_path, mass, length):
    rod = link("arm", mass, [mass * length**2 / 3] * 3, com=(0, 0, -length))
    _, model, notes = load(tmp_path, pendulum(rod), control="position")
    data = run(model, 1, ctrl=[math.pi / 2])
    assert data.qpos[0] == pytest.approx(math.pi / 2, abs=0.06) and abs(data.qvel[0]) < 1e-3
    assert f"pivot = {model.actuator_gainprm[0, 0]:g}" in notes


@pytest.mark.parametrize("key", ["kp", "kd", "max_effort", "home", "continuous", "passive"])
def test_an_unknown_joint_lists_the_known_ones(tmp_path, key):
    value = ["pivit"] if key in ("continuous", "passive") else {"pivit": 1}
    with pytest.raises(InputError, match=f"{key}: unknown joint 'pivit'. Did you mean 'pivot'"):
        load(tmp_path, pendulum(), **{key: value})


def test_a_home_outside_the_range_is_refused(tmp_path):
    with pytest.raises(InputError, match="a = 90 is outside its range, -2 to 1"):
        load(tmp_path, arm(""), home={"a": 90})


@pytest.mark.parametrize(
    "bad", [{"kp": 0}, {"kd": {"a": -1}}, {"rate": math.inf}, {"home": {"a": np.nan}}, {"kpp": 1}]
)
def test_senseless_options_are_refused(bad):
    with pytest.raises(pydantic.ValidationError):
        RobotOptions(**bad)


def test_options_can_be_read_without_mujoco():
    code = (
        "import sys; from realgap.importers import RobotOptions; sys.exit('mujoco' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
