"""URDF's kinematics, inertias and limits, against closed forms."""

import math

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model.samples import (
    BALL,
    at_home,
    compiled,
    joint,
    link,
    load,
    pendulum,
    run,
    save,
    tensor,
    text,
    urdf,
)
from scipy.spatial.transform import Rotation

from realgap.importers import open_model

vectors = st.tuples(*[st.floats(-3, 3).map(lambda x: round(x, 12))] * 3)
axes = vectors.filter(lambda axis: np.linalg.norm(axis) > 0.1)
kinds = st.sampled_from(["revolute", "continuous", "prismatic", "fixed"])


@given(st.lists(st.tuples(kinds, vectors, vectors, axes, st.floats(-1, 1)), min_size=1, max_size=6))
def test_a_chain_has_the_kinematics_that_urdf_defines(tmp_path_factory, chain):
    parts, position, rotation, angles = [link("l0")], np.zeros(3), Rotation.identity(), []
    for k, (kind, xyz, rpy, axis, q) in enumerate(chain):
        plain = joint(f"j{k}", f"l{k}", f"l{k + 1}", kind, xyz, axis)
        parts += [link(f"l{k + 1}"), plain.replace("<origin", f'<origin rpy="{text(rpy)}"')]
        position = position + rotation.apply(xyz)
        rotation = rotation * Rotation.from_euler("xyz", rpy)
        step = q * np.array(axis) / np.linalg.norm(axis)
        if kind == "prismatic":
            position = position + rotation.apply(step)
        elif kind != "fixed":
            rotation = rotation * Rotation.from_rotvec(step)
        angles += [q] * (kind != "fixed")
    model = compiled(open_model(save(tmp_path_factory.mktemp("chain"), urdf(*reversed(parts)))))
    data = mujoco.MjData(model)
    data.qpos = angles
    mujoco.mj_kinematics(model, data)
    tip = data.body(f"l{len(chain)}")
    assert tip.xpos == pytest.approx(position, abs=1e-9)
    assert tip.xmat == pytest.approx(rotation.as_matrix().ravel(), abs=1e-9)
    assert model.body_mass.sum() == len(chain) + 1


@given(st.tuples(*[st.floats(0.01, 1)] * 3), vectors, vectors)
def test_a_sound_inertia_is_kept_exactly(tmp_path_factory, spreads, skew, rpy):
    axes = Rotation.from_rotvec(skew).as_matrix()
    stated = axes @ np.diag(sum(spreads) - np.array(spreads)) @ axes.T
    arm = link("arm", 1 / 3, tuple(stated[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]))
    arm = arm.replace("<origin", f'<origin rpy="{text(rpy)}"')
    _, model, notes = load(tmp_path_factory.mktemp("inertia"), pendulum(arm))
    frame = Rotation.from_euler("xyz", rpy).as_matrix()
    assert tensor(model, "arm") == pytest.approx(frame @ stated @ frame.T, abs=1e-9)
    assert model.body("arm").mass == 1 / 3
    assert "inertia" not in notes


@given(
    st.tuples(*[st.sampled_from([0, 0, 1e-20, 1e-4, 0.02, 1, -0.01])] * 6), st.sampled_from([0, 2])
)
def test_any_inertia_gives_a_robot_that_keeps_its_mass_and_steps(tmp_path_factory, moments, mass):
    source = pendulum(link("arm", mass, moments, com=(0.3, 0, 0)))
    _, model, _ = load(tmp_path_factory.mktemp("repair"), source)
    assert model.body_mass.sum() == pytest.approx(2 + mass, abs=1e-6)
    run(model, 0.2, ctrl=[0.01])


def test_an_inertia_stated_about_one_axis_keeps_that_moment(tmp_path):
    _, model, notes = load(tmp_path, pendulum(link("arm", 1, (0, 0.2, 0), com=(0.5, 0, 0))))
    assert at_home(model).qacc[0] == pytest.approx(9.81 * 0.5 / (0.2 + 0.5**2), rel=1e-5)
    assert "smaller moments are raised: arm" in notes


def test_a_missing_inertia_comes_from_the_shape(tmp_path):
    box = '<collision><geometry><box size="0.1 0.2 0.6"/></geometry></collision>'
    _, model, notes = load(tmp_path, pendulum(link("arm", 3, None, extra=box)))
    assert tensor(model, "arm").diagonal() == pytest.approx(np.array([0.4, 0.37, 0.05]) / 4)
    assert "No inertia is stated" in notes


def test_shapes_give_mass_only_where_the_file_states_none(tmp_path):
    bare = f'<link name="arm"><collision>{BALL}</collision><visual>{BALL}</visual></link>'
    _, model, notes = load(tmp_path, urdf('<link name="base"/>', bare, joint("j", "base", "arm")))
    assert model.body_mass.sum() == pytest.approx(1000 * 4 / 3 * math.pi * 0.05**3)
    assert "No link has a mass" in notes
    _, model, notes = load(tmp_path, pendulum(bare))
    assert model.body_mass.sum() == pytest.approx(2)
    assert "token" in notes


def test_limits_and_dynamics_are_kept(tmp_path):
    extra = '<limit lower="0.5" upper="1.5" effort="7" velocity="3"/>'
    extra += '<dynamics damping="0.2" friction="0.1"/>'
    robot, model, notes = load(tmp_path, pendulum(kind="revolute", extra=extra))
    (pivot,), (motor,) = robot.joints, robot.actuators
    assert (pivot.range, pivot.max_speed, pivot.home) == ((0.5, 1.5), 3, 1)
    assert (motor.mode, motor.limits, motor.max_effort) == ("torque", (-7, 7), 7)
    assert (model.dof_damping[0], model.dof_frictionloss[0]) == (0.2, 0.1)
    assert not model.jnt_actfrclimited[0]
    assert "pivot = 1" in notes


@pytest.mark.parametrize("low, high", [(0, 0), ("-1e16", "1e16"), ("-inf", "inf")])
def test_zero_and_boundless_limits_mean_unstated(tmp_path, low, high):
    extra = f'<limit lower="{low}" upper="{high}" effort="{high}" velocity="{high}"/>'
    robot, _, notes = load(tmp_path, pendulum(kind="revolute", extra=extra))
    assert (robot.joints[0].range, robot.joints[0].max_speed) == ((-math.inf, math.inf), math.inf)
    assert 9.81 * 0.5 < robot.actuators[0].max_effort < 5 * 9.81 * 0.5
    assert "no stops" in notes and "set max_effort" in notes


def test_a_chain_of_mimics_follows_its_leader(tmp_path):
    source = urdf(
        *(link(name) for name in ("base", "a", "b", "c")),
        joint("lead", "base", "a"),
        joint("third", "base", "c", extra='<mimic joint="second" multiplier="0.5" offset="0.1"/>'),
        joint("second", "base", "b", extra='<mimic joint="lead" multiplier="-2" offset="0.2"/>'),
    )
    robot, model, _ = load(tmp_path, source, control="position", home={"lead": 0.3})
    assert [j.name for j in robot.joints] == [a.name for a in robot.actuators] == ["lead"]
    assert at_home(model).qpos == pytest.approx([0.3, -0.1, -0.4])
    assert run(model, 1.5, ctrl=[0.6]).qpos == pytest.approx([0.6, -0.4, -1], abs=1e-3)


def test_a_planar_joint_moves_in_its_plane(tmp_path):
    robot, model, _ = load(tmp_path, pendulum(kind="planar", axis=(0, 0, 1)))
    assert [j.unit for j in robot.joints] == ["m", "m", "rad"]
    assert model.jnt_axis == pytest.approx(np.eye(3))


def test_xacro_is_expanded_with_includes_from_a_package(tmp_path):
    head = '<robot name="x" xmlns:xacro="http://www.ros.org/wiki/xacro">'
    macro = f'<xacro:macro name="rod" params="n m">{link("${n}", "${2 * m}")}</xacro:macro>'
    save(tmp_path, f"{head}{macro}</robot>", "parts/urdf/rod.xacro")
    save(tmp_path, f'{head}<xacro:property name="m" value="1.5"/></robot>', "bot/urdf/sizes.xacro")
    main = f"""{head}<xacro:include filename="$(find parts)/urdf/rod.xacro"/>
      <xacro:include filename="sizes.xacro"/>
      <xacro:rod n="base" m="${{m}}"/><xacro:rod n="arm" m="1"/>
      {joint("j", "base", "arm")}</robot>"""
    _, model, _ = load(tmp_path, save(tmp_path, main, "bot/urdf/bot.urdf.xacro"))
    assert list(model.body_mass) == [0, 3, 2]


@pytest.mark.parametrize(
    ("options", "told"),
    [({"passive": ["j"]}, True), ({}, False), ({"passive": ["j"], "continuous": ["j"]}, False)],
)
def test_stops_a_turn_apart_on_a_passive_joint_are_questioned(tmp_path, options, told):
    stops = joint("j", "a", "b", "revolute", extra='<limit lower="-3.14" upper="3.14"/>')
    *_, notes = load(tmp_path, urdf(link("a"), link("b"), stops), **options)
    assert ("a whole turn apart" in notes) == told
