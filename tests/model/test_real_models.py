"""The models of real robots, which come without their meshes."""

from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from model.samples import at_home, load, run


@pytest.mark.parametrize(
    "name, joints, floating",
    [
        ("logs/double-pendulum/model.urdf", 2, False),
        ("logs/pushed-pendulum/model.urdf", 1, False),
        ("logs/xl330-servo/model.xml", 1, False),
        ("logs/so101-arm/model.xml", 6, False),
        ("logs/so101-arm/model.urdf", 6, False),
        ("logs/go2-legs/model.xml", 12, True),
        ("robots/go1/go1.xml", 12, True),
        ("robots/crazyflie/cf2x.urdf", 0, True),
    ],
)
def test_a_real_model_takes_the_canonical_form(data, tmp_path, name, joints, floating):
    robot, model, _ = load(tmp_path, data / name)
    inertials = ElementTree.parse(data / name).iter("inertial")
    stated = sum(float(i.get("mass") or i.find("mass").get("value")) for i in inertials)
    assert model.body_mass.sum() == pytest.approx(stated, rel=1e-12)
    assert (len(robot.joints), robot.floating) == (joints, floating)
    assert [model.actuator(k).name for k in range(model.nu)] == [a.name for a in robot.actuators]
    assert [a.name for a in robot.actuators[:joints]] == [j.name for j in robot.joints]
    assert not model.actuator_ctrllimited.any() and not model.actuator_forcelimited.any()
    assert all(model.geom(k).name for k in range(model.ngeom))
    assert at_home(model).ncon == 0
    run(model, 0.5)


def test_the_two_so101_files_agree(data, tmp_path):
    torques = []
    for name in ("model.xml", "model.urdf"):
        _, model, _ = load(tmp_path, data / "logs/so101-arm" / name)
        state = mujoco.MjData(model)
        state.qpos = np.linspace(-0.8, 0.9, 6)
        mujoco.mj_forward(model, state)
        torques.append(state.qfrc_bias)
    assert torques[0] == pytest.approx(torques[1], abs=1e-4)


def test_a_welded_go2_swings_its_hips_freely(data, tmp_path):
    options = {"control": "position", "kp": 20, "kd": 1.5, "base": "fixed"}
    robot, model, _ = load(tmp_path, data / "logs/go2-legs/model.xml", **options)
    assert [joint.home for joint in robot.joints] == [0, 0.9, -1.8] * 4
    assert [motor.max_effort for motor in robot.actuators] == [23.7, 23.7, 45.43] * 4
    state = run(model, 1, ctrl=[0.5, 0.9, -1.8, -0.5, 0.9, -1.8] * 2)
    assert state.ncon == 0 and np.abs(state.qpos[::3]).min() > 0.4


def test_the_crazyflie_flies_by_its_own_constants(data, tmp_path):
    _, model, _ = load(tmp_path, data / "robots/crazyflie/cf2x.urdf")
    assert run(model, 1, ctrl=[1 / 2.25] * 4).qvel == pytest.approx(np.zeros(6), abs=1e-9)
    thrust = 2.25 * 0.027 * 9.81 / 4
    wrench = thrust * np.array([0, 0, 1, -0.028, -0.028, -7.94e-12 / 3.16e-10])
    assert run(model, 0.002, ctrl=[1, 0, 0, 0]).qfrc_actuator == pytest.approx(wrench)
