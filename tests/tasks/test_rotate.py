"""rotate: the hand and object that it finds, what it refuses, and what counts as turning."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robots import example, example_world, from_text

import realgap
from realgap.core import rotation
from realgap.core.program import run
from realgap.core.progress import silent
from realgap.demo import EXAMPLES
from realgap.env import InputError, Scene, TaskSettings, anatomy
from realgap.env.environment import Environment, World
from realgap.env.mdp import quantities
from realgap.env.rollout import run_trials
from realgap.importers import open_model
from realgap.sim import contacts
from realgap.sim.physics import Physics
from realgap.sim.simplified import checked
from realgap.tasks.catalog import make_task

MODEL = (EXAMPLES / "hand.xml").read_text()
FLAT = re.sub(r"(?s)<keyframe>.*</keyframe>", "", MODEL)
TIPS = ["front_tip", "left_tip", "back_tip", "right_tip"]
PALM = '<body name="palm" pos="0 0 0.1">'


def task_of(text, **own):
    return make_task(from_text(text, rate=10), TaskSettings(name="rotate", **own))


def idle(values):
    return np.zeros((len(values["observation"]), 12), np.float32)


def with_bodies(*places):
    """The example, with a ball of 30 g at each place."""
    ball = '<body name="ball{}" pos="{}"><freejoint/><geom type="sphere" size=".025" mass=".03"/>'
    bodies = "".join(ball.format(k, place) + "</body>" for k, place in enumerate(places))
    poses = "".join(f" {place} 1 0 0 0" for place in places)
    return MODEL.replace("</worldbody>", f"{bodies}</worldbody>").replace(
        '1.6"/>', f'1.6{poses}"/>'
    )


def test_the_leap_hand_keeps_its_own_cube_gains_and_contacts(data):
    robot = open_model(data / "robots/leap-hand/scene_mjx_cube.xml", rate=10)
    task = make_task(robot, TaskSettings(name="rotate"))
    hand = anatomy.Hand(Scene(robot), anatomy.fingertips(robot))
    assert hand.tips == ["if_ds", "mf_ds", "rf_ds", "th_ds"] and hand.grasp() == {}
    assert str(hand) == "The hand holds the file's own cube: 7 cm wide, 108 g."
    assert {(motor.kp, motor.kd, motor.max_effort) for motor in robot.driven} == {(3, 0, 0.2196)}
    assert task.interface.readings == tuple(f"{joint.name}.position" for joint in robot.joints)
    for rig in (task.rig, task.quick_rig):
        assert list(rig.tracked) == ["cube"] and rig.handles
        for field in ("size", "friction", "solref", "solimp", "priority"):
            for name in ("cube", "if_tip", "palm_collision_1"):
                found, stated = (m.geom(name) for m in (rig.model, anatomy.compiled(robot)[0]))
                np.testing.assert_array_equal(getattr(found, field), getattr(stated, field))


def test_the_object_is_the_one_over_the_palm_or_else_an_added_cube():
    def held(*places, name=None):
        return anatomy.Hand(Scene(from_text(with_bodies(*places))), TIPS, name)

    ball = held("1 0 0.1", "0 0 0.15")
    assert (ball.held, ball.width) == ("ball1", pytest.approx(0.05))
    np.testing.assert_allclose(ball.centre, [0, 0, 0.114 + 0.025], atol=0.001)
    assert "a cube that is added" in str(held("1 0 0.1"))
    with pytest.raises(InputError, match="Did you mean 'ball0'"):
        held("0 0 0.15", name="ball")


def test_a_flat_hand_gets_a_home_that_cups_the_cube(tmp_path):
    (tmp_path / "flat.xml").write_text(FLAT)
    project = realgap.init(tmp_path / "flat.xml", tmp_path / "p", task="rotate", say=str)
    hand = anatomy.Hand(Scene(project.robot), TIPS)
    tips = (hand.pads() - hand.centre) / hand.width
    assert np.all(tips[:, 2] > 0) and np.all(abs(np.hypot(*tips.T[:2]) - 1.1) < 0.4)
    assert hand.grasp() == {}


def test_a_wrist_stays_at_home_and_tendons_are_driven():
    tendon = '<fixed name="both"><joint joint="front_knuckle" coef="1"/>'
    tendon += '<joint joint="front_curl" coef="1"/>'
    text = MODEL.replace(PALM, f'{PALM}<joint name="wrist" range="-1 1" damping="1"/>')
    text = text.replace('qpos="', 'qpos="0 ').replace('<position joint="front_curl"/>', "")
    text = text.replace(
        'joint="front_knuckle"/>', 'name="pull" tendon="both" inheritrange="0" ctrlrange="0 4"/>'
    )
    text = text.replace("<actuator>", '<actuator><position joint="wrist" kp="20"/>')
    text = text.replace("<contact>", f"<tendon>{tendon}</fixed></tendon><contact>")
    assert anatomy.fingertips(from_text(text)) == TIPS
    env = Environment(World.assumed(task_of(text, finger_gait=False)), 2, 0)
    start = env.sim.position[:, 2:4].sum(axis=1)
    for _ in range(4):
        env.step(-np.ones_like(env.state.action))
        assert not env.command[:, env.task.interface.commands.index("wrist.command")].any()
    assert np.all(env.sim.position[:, 2:4].sum(axis=1) < start - 0.3)


@pytest.mark.parametrize(
    ("robot", "told"),
    [
        (lambda: example("reach"), "three or more fingers"),
        (lambda: example("lift"), "three or more fingers"),
        (lambda: example("walk"), "on a fixed base"),
        (lambda: from_text(MODEL, control="torque"), "position servos"),
        (
            lambda: from_text(FLAT.replace(PALM, PALM[:-1] + ' euler="0 1.2 0">')),
            "turn the palm up",
        ),
        (
            lambda: from_text(MODEL.replace('rgba="0.2', 'contype="0" conaffinity="0" rgba="0.2')),
            "collision shapes",
        ),
    ],
)
def test_a_robot_that_cannot_turn_an_object_is_told_why(robot, told):
    with pytest.raises(InputError, match=told):
        make_task(robot(), TaskSettings(name="rotate"))


def test_only_a_turn_about_the_vertical_that_keeps_the_object_succeeds():
    task = example_world("rotate").task
    env = Environment(replace(example_world("rotate"), task=replace(task, seconds=1)), 6, 0)
    spins = np.array([[0, 0, 0.55], [0, 0, 0.45], [0, 0, -2], [2, 0, 0], [0, 0, 2], [0, 0, 2]])
    qpos, qvel = env.state.poses(env.sim.everyone)
    qpos[:, -4:] = rotation.from_vector(np.array([0.7, -1.1, 0.4]))  # Its own axes must not matter.
    env.sim.start(env.sim.everyone, qpos.copy(), qvel)
    qpos[4, -5] -= 0.1
    for step in range(env.length):
        turn = (
            spins * 0.1 * np.where(np.arange(6) == 5, (-1) ** step, 1)[:, None]
        )  # The last rocks.
        qpos[:, -4:] = rotation.multiply(rotation.from_vector(turn), qpos[:, -4:])
        outcome = env.replay(qpos, qvel, env.state.goal, env.state.action)
        np.testing.assert_allclose(quantities.body_spin("object")(env.state), turn / 0.1, atol=1e-9)
    assert outcome.success.tolist() == [True] + [False] * 5
    assert np.flatnonzero(outcome.failed).tolist() == [4]


def test_without_the_hint_there_is_no_gait():
    task = replace(task_of(MODEL, finger_gait=False), seconds=1.0)
    trials = run_trials(World.assumed(task), idle, 4, [0])
    assert not task.search and abs(trials.metrics["turning, rad/s"]).max() < 0.1


def test_the_search_improves_the_gait_that_the_policy_is_then_given(monkeypatch):
    for name, value in {"GAITS": 16, "BEST": 4, "SECONDS": 1.0, "SHARE": 1}.items():
        monkeypatch.setattr(f"realgap.env.hints.finger_gait.{name}", value)
    plain = example_world("rotate")
    spun = {"backward": (-1.0, plain.task.terms["turning"][1])}  # which the kinematic gait is not
    plain = replace(plain, task=replace(plain.task, terms=spun, seconds=1.0))
    searched = replace(plain, found=plain.task.search(plain, 0, 8 * 160, silent)).adapted()
    before, after = (run_trials(each, idle, 8, [0]).reward.mean() for each in (plain, searched))
    assert before < -0.15 and after > 0.1


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1))
def test_no_target_leads_a_joint_by_more_than_its_speed_allows(seed):
    interface, rng = example_world("rotate").task.interface, np.random.default_rng(seed)
    positions = rng.uniform(*example("rotate").ranges, (5, 12))
    memory = rng.normal(0, 1, (5, interface.memory_size))
    values = interface.look(positions, np.zeros((5, 0)), memory)
    command = run(interface.act, values | {"action": rng.normal(0, 3, (5, 12))})["command"]
    assert 0.1 < abs(command - positions).max() < 2 * (0.13 + 0.08 / 2) + 1e-5


def test_a_cubes_attitude_is_the_same_after_a_quarter_turn_and_no_less():
    env = Environment(example_world("rotate"), 3, 0)
    turns = rotation.from_vector(np.array([[0, 0, 0], [np.pi / 2, 0, 0], [0, np.pi / 4, 0]]))
    env.sim.qpos[:, -4:] = rotation.multiply(rotation.from_vector(np.array([0.3, 0.5, 1])), turns)
    first, quarter, eighth = quantities.cube_attitude("object")(env.state)
    assert abs(first - quarter).max() < 1e-9 and abs(first - eighth).max() > 0.1


@pytest.mark.parametrize("pair", ["", '<pair geom1="floor" geom2="puck" friction=".4 .4"/>'])
def test_a_bodys_friction_scales_how_soon_it_stops(pair):
    robot = from_text(f"""<mujoco><option cone="elliptic"/><worldbody>
      <geom name="floor" type="plane" size="0 0 1" friction="0.1"/>
      <body name="arm" pos="0 1 1"><joint name="hinge"/><geom size="0.1"/></body>
      <body name="puck" pos="0 0 0.01"><freejoint/>
        <geom name="puck" type="box" size="0.1 0.1 0.01" friction="0.4"/></body>
    </worldbody><contact>{pair}</contact></mujoco>""")
    physics, scales = Physics(Scene(robot).rig, ["body/puck/friction"], 2), np.array([0.5, 1.5])
    physics.set_parameters(scales[:, None])
    qpos, qvel = np.tile(physics.rig.home, (2, 1)), np.tile(np.eye(7)[1], (2, 1))
    physics.place(physics.everyone, qpos, qvel, still := np.zeros((2, 1)))
    physics.advance([still] * 150)
    np.testing.assert_allclose(physics.qpos[:, 1], 1 / (2 * 0.4 * scales * 9.81), rtol=0.1)


def test_a_quicker_scene_is_dropped_if_the_object_lies_otherwise_in_it():
    scene = anatomy.Hand(Scene(example("rotate")), TIPS).scene
    assert checked(scene.coarser(0.01).rig, scene.rig).timestep == 0.01
    assert checked(scene.edited(contacts.free_space).rig, scene.rig) is None
