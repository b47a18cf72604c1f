"""The base, the home pose, overlaps and rotors."""

import itertools

import mujoco
import numpy as np
import pytest
from model.samples import BALL, at_home, joint, link, load, pendulum, run, urdf

from realgap.core.errors import InputError

SOLID = f"<collision>{BALL}</collision>"
CORNERS = [(0.2, -0.1, 0), (-0.2, -0.1, 0), (-0.2, 0.1, 0), (0.2, 0.1, 0)]


def limbs(upper, lower, count, *more):
    parts = [link("body", 4, extra=SOLID), *more]
    foot = f'<collision><origin xyz="0 0 -0.2"/>{BALL}</collision>'
    bent = '<limit lower="-2" upper="-1"/>'
    for k, corner in enumerate(CORNERS[:count]):
        parts += [link(f"{upper}{k}"), link(f"{lower}{k}", extra=foot)]
        parts.append(joint(f"a{k}", "body", f"{upper}{k}", xyz=corner))
        parts.append(
            joint(f"b{k}", f"{upper}{k}", f"{lower}{k}", "revolute", (0, 0, -0.2), extra=bent)
        )
    return urdf(*parts)


def spokes(name, kind, places=CORNERS, *more, axis=(0, 0, 1)):
    parts = [link("body", 1, extra=SOLID), *more]
    for k, place in enumerate(places):
        parts += [link(f"{name}{k}", 0.01), joint(f"j{k}", "body", f"{name}{k}", kind, place, axis)]
    return urdf(*parts)


@pytest.mark.parametrize(
    "source, floating, reason",
    [
        (pendulum(), False, "no legs"),
        (pendulum().replace('"test"', '"quadrotor_arm"'), True, "drone's name"),
        (limbs("thigh", "LowerLeg", 2), True, "legs"),
        (limbs("thigh", "shin", 1), False, "no legs"),
        (limbs("shoulder", "elbow", 2), False, "no legs"),
        (limbs("x", "y", 4), True, "legs"),
        (limbs("thigh", "shin", 2, joint("bolt", "world", "body", "fixed")), False, "`world`"),
        (limbs("x", "y", 1, joint("free", "world", "body", "floating")), True, "floating joint"),
        (spokes("wheel_", "continuous", CORNERS[:2], axis=(0, 1, 0)), True, "wheels"),
        (spokes("flywheel", "continuous"), False, "no legs"),
        (spokes("propeller", "fixed"), True, "rotors"),
    ],
    ids=lambda value: "" if len(str(value)) > 20 else None,
)
def test_the_base_is_guessed_with_a_reason(tmp_path, source, floating, reason):
    robot, model, notes = load(tmp_path, source)
    assert robot.floating == floating == (model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE)
    assert reason in next(line for line in notes.splitlines() if line.startswith("The base"))
    other = "fixed" if floating else "floating"
    flipped, changed, _ = load(tmp_path, source, base=other)
    assert flipped.floating != floating and abs(changed.nv - model.nv) == 6
    assert changed.body_mass.sum() == model.body_mass.sum()


def test_a_robot_with_bent_knees_stands_on_the_floor_with_its_feet_under_its_hips(tmp_path):
    robot, model, _ = load(tmp_path, limbs("thigh", "shin", 4))
    data = at_home(model)
    assert [j.home for j in robot.joints] == [0.75, -1.5] * 4
    assert data.qpos[2] == pytest.approx(0.4 * np.cos(0.75) + 0.05)
    assert data.geom("shin0_geom").xpos == pytest.approx([0.2, -0.1, 0.05])


@pytest.mark.parametrize("shape", ["sphere", "capsule", "cylinder", "ellipsoid", "box", "mesh"])
def test_the_lowest_point_touches_the_floor(tmp_path, shape):
    mesh = 'mesh="m"' if shape == "mesh" else ""
    source = f"""<mujoco><asset><mesh name="m" vertex="0 0 0 .3 0 0 0 .2 0 0 0 .1"/></asset>
      <worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 3"><freejoint/>
      <geom name="g" type="{shape}" {mesh} size=".1 .2 .3" pos=".1 .2 .3" euler="20 130 10"/>
      </body></worldbody></mujoco>"""
    robot, model, _ = load(tmp_path, source)
    assert robot.surroundings == (model.geom(0).name,)
    assert mujoco.mj_geomDistance(model, at_home(model), 0, 1, 1, None) == pytest.approx(
        0, abs=1e-6
    )


def test_the_imu_takes_the_pose_of_a_link_named_like_one(tmp_path):
    mount = joint("m", "body", "imu_link", "fixed", (0.1, 0, 0.02))
    mount = mount.replace("<origin", '<origin rpy="3.141592653589793 0 0"')
    _, model, _ = load(tmp_path, limbs("thigh", "shin", 2, '<link name="imu_link"/>', mount))
    data = at_home(model)
    assert model.body_weldid[model.site("imu").bodyid] == model.body("body").id
    assert data.site("imu").xpos == pytest.approx(data.body("imu_link").xpos)
    assert data.site("imu").xmat == pytest.approx(np.diag([1, -1, -1]).ravel())


def test_only_bodies_that_overlap_at_home_stop_colliding(tmp_path):
    source = urdf(
        link("base"),
        *(link(name, extra=SOLID) for name in "abc"),
        *(
            joint(n, "base", n, "prismatic", (0, y, 0))
            for n, y in zip("abc", (0, 0.08, 0.3), strict=True)
        ),
    )
    _, model, notes = load(tmp_path, source)
    assert at_home(model).ncon == 0 and "never collide: a with b." in notes
    assert run(model, 1, ctrl=[0, 0, -1]).qpos[1] < -0.01  # c has pushed b


def test_a_link_does_not_collide_with_the_fixed_base_that_it_hangs_from(tmp_path):
    bob = f'<collision><origin xyz="0.3 0 0"/>{BALL}</collision>'
    stop = f'<collision><origin xyz="0 0 -0.3"/>{BALL}</collision>'
    source = urdf(
        link("base", extra=stop), link("arm", com=(0.3, 0, 0), extra=bob), joint("j", "base", "arm")
    )
    assert run(load(tmp_path, source)[1], 0.6).qpos[0] > 3


def test_a_floating_robot_comes_before_loose_objects(tmp_path):
    source = """<mujoco><worldbody>
      <body name="ball" pos="1 2 3"><freejoint/><geom size=".1"/></body>
      <frame pos="5 0 0"><body name="bot"><freejoint/><geom size=".2"/>
        <body><joint name="j"/><geom size=".1"/></body></body></frame></worldbody>
      <actuator><motor joint="j" ctrlrange="-1 1"/></actuator>
      <keyframe><key name="home" qpos="4 5 6 1 0 0 0  7 8 9 1 0 0 0  0.5"/></keyframe></mujoco>"""
    _, model, _ = load(tmp_path, source)
    data = at_home(model)
    assert data.qpos[[0, 1, 2, 7]] == pytest.approx([7, 8, 0.2, 0.5])
    assert data.body("bot").xpos == pytest.approx([7, 8, 0.2])
    assert data.body("ball").xpos == pytest.approx([4, 5, 6])
    welded, model, _ = load(tmp_path, source, base="fixed")
    assert not welded.floating and at_home(model).qpos[[0, 7]] == pytest.approx([4, 0.5])


def test_a_base_that_hangs_by_a_joint_cannot_float(tmp_path):
    with pytest.raises(InputError, match="hangs from the world by joint j"):
        load(tmp_path, urdf(link("arm"), joint("j", "world", "arm")), base="floating")


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
def test_guessed_rotors_hover_level_and_neighbours_spin_opposite_ways(tmp_path, order):
    source = spokes("rotor_", "continuous", [CORNERS[k] for k in order], axis=(0, 0, -1))
    robot, model, _ = load(tmp_path, source)
    assert [a.name for a in robot.actuators] == ["rotor0", "rotor1", "rotor2", "rotor3"]
    assert not robot.joints
    assert run(model, 0.5, ctrl=[0.5] * 4).qvel == pytest.approx(np.zeros(6), abs=1e-9)
    assert list(model.actuator_gear[:, 5] > 0) == [(k - order[0]) % 2 == 1 for k in order]


def test_rotor_constants_come_from_a_gazebo_plugin(tmp_path):
    plugin = """<gazebo><plugin><linkName>uav/prop0</linkName><motorConstant>1e-5</motorConstant>
      <maxRotVelocity>800</maxRotVelocity><momentConstant>0.06</momentConstant>
      <turningDirection>cw</turningDirection></plugin></gazebo>"""
    robot, model, _ = load(tmp_path, spokes("prop", "fixed", CORNERS, plugin))
    assert (robot.actuators[0].max_effort, model.actuator_gear[0, 5]) == pytest.approx((6.4, 0.06))


def test_the_rotors_of_motors_are_not_propellers(tmp_path):
    parts = [link("l0")]
    for k, corner in enumerate(CORNERS):
        parts += [link(f"l{k + 1}"), joint(f"j{k}", f"l{k}", f"l{k + 1}", xyz=corner)]
        parts += [link(f"rotor{k}"), joint(f"r{k}", f"l{k}", f"rotor{k}", "fixed")]
    robot, _, _ = load(tmp_path, urdf(*parts))
    assert not robot.floating and {a.mode for a in robot.actuators} == {"torque"}


def test_options_give_rotors_to_a_model_that_has_none(tmp_path):
    options = {"rotors": CORNERS, "max_thrust": 6, "torque_per_thrust": [0.1, -0.2, 0.3, -0.4]}
    robot, model, _ = load(tmp_path, urdf(link("body", 2)), **options)
    data = at_home(model)
    data.ctrl = 0, 0.5, 0, 0
    mujoco.mj_forward(model, data)
    assert robot.floating
    assert data.qfrc_actuator == pytest.approx([0, 0, 3, -0.3, 0.6, -0.6])
    with pytest.raises(InputError, match="2 values, for 4 rotors"):
        load(tmp_path, urdf(link("body")), rotors=CORNERS, torque_per_thrust=[1, 2])


def test_site_actuators_become_rotors_with_the_same_wrench(tmp_path):
    source = """<mujoco><default><site euler="10 20 30"/></default>
      <worldbody><body><freejoint/><geom size=".1"/>
      <site name="a" pos=".2 0 0"/><site name="b" pos="-.2 .1 0"/></body></worldbody>
      <actuator><motor name="rotor1" site="a" ctrlrange="0 13" gear="0 0 1 0 0 -.02"/>
      <motor site="b" ctrlrange="1 4" gear="2 0 0 .1 0 0"/></actuator></mujoco>"""
    robot, model, _ = load(tmp_path, source)
    assert [(a.max_effort, a.limits) for a in robot.actuators] == [(13, (0, 1)), (8, (0.25, 1))]
    original = mujoco.MjModel.from_xml_string(source)
    wrenches = []
    for version, ctrl in ((original, (6.5, 3)), (model, (0.5, 0.75))):
        data = mujoco.MjData(version)
        data.ctrl = ctrl
        mujoco.mj_forward(version, data)
        wrenches.append(data.qfrc_actuator)
    assert wrenches[1] == pytest.approx(wrenches[0])
