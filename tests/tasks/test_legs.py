"""`walk` on two legs and on six: the pose, the gains, the hint and what is refused."""

import json
import re
from dataclasses import replace
from functools import cache
from unittest import mock

import mujoco
import numpy as np
import pytest
from robots import from_text

import realgap
from realgap.core.policy import Policy
from realgap.demo import EXAMPLES
from realgap.env import InputError, Scene, TaskSettings, anatomy, posture
from realgap.env.environment import Environment, World
from realgap.env.hints.linear_walker import LinearWalker
from realgap.env.rollout import run_trials
from realgap.export.bundle import write_bundle
from realgap.learn import ppo
from realgap.learn.settings import TrainSettings
from realgap.learn.train import _test_vectors, train
from realgap.sim.population import Population
from realgap.sim.variation import Spread
from realgap.tasks.catalog import make_task

BIPED, HEXAPOD = ((EXAMPLES / f"{name}.xml").read_text() for name in ("biped", "hexapod"))
FEET = ["left_foot", "right_foot"]


def as_drawn(text):
    """With every joint at zero, as a URDF has it."""
    return re.sub("<keyframe>.*</keyframe>", "", text, flags=re.DOTALL)


def posed(text):
    robot = from_text(text, home=posture.standing_pose(from_text(text)))
    return robot, *anatomy.compiled(robot)


@cache
def walking(text, **settings):
    task = make_task(from_text(text), TaskSettings(name="walk", **settings))
    return World.assumed(replace(task, seconds=3)).adapted()


def idle(world, count=12):
    action = np.zeros((count, len(world.task.interface.commands)), np.float32)
    return run_trials(world, lambda values: action, count, [0])


@pytest.mark.parametrize("seed", range(4))
def test_a_biped_is_stood_on_level_soles_under_its_centre_of_mass(seed):
    """Whatever the soles' slope as drawn, the load, and the way that the knees may bend."""
    slope, load = np.random.default_rng(seed).uniform([-0.2, -0.08], [0.2, 0.08])
    text = as_drawn(BIPED).replace('pos="0.02 0 -0.03"', f'pos="0.02 0 -0.03" euler="0 {slope} 0"')
    text = text.replace('pos="0 0 0.14"', f'pos="{load} 0 0.14"')
    robot, _, data = posed(text.replace('"0 2.3"', '"-2.4 -0.05"') if seed % 2 else text)
    for side in ("left", "right"):
        sole = data.geom(f"{side}_foot_geom")
        assert sole.xmat[8] > np.cos(0.01)
        assert sole.xpos[0] == pytest.approx(data.subtree_com[1, 0], abs=0.004)
        knee = data.joint(f"{side}_knee").qpos[0]
        assert knee == pytest.approx(-0.8 if seed % 2 else 0.8, abs=0.15)
    assert not posture.standing_pose(robot)


def test_legs_drawn_straight_out_are_bent_with_their_knees_up():
    robot, _, data = posed(as_drawn(HEXAPOD))
    feet = anatomy.feet(robot)
    assert len(feet) == 6 and data.xpos[1, 2] > 0.1
    for name in feet:
        assert data.geom(f"{name}_geom2").xpos[2] == pytest.approx(0.012, abs=0.002)
        assert data.body(name).xpos[2] > 0.9 * data.xpos[1, 2]
    # Two tripods: the front and back of one side, with the middle of the other.
    assert anatomy.Legs(Scene(robot), feet).phases.tolist() == [0.5, 0, 0, 0.5, 0.5, 0]


def test_a_toe_is_part_of_its_foot():
    toe = (
        '<body pos="0.1 0 -0.03"><joint range="-1 1"/><geom type="box" size=".02 .03 .01"/></body>'
    )
    text = as_drawn(BIPED).replace('<geom class="foot"/>', '<geom class="foot"/>' + toe)
    assert anatomy.feet(from_text(text)) == FEET


@pytest.mark.parametrize(("axis", "symmetric"), [("0 1 0", True), ("0 0 1", False)])
def test_a_neck_may_be_off_centre_only_along_its_axis(axis, symmetric):
    head = '<geom size="0.065" pos="0 0 0.38" mass="0.6"/>'
    neck = f'<body pos="0 0.03 0"><joint name="neck" axis="{axis}" range="-1 1"/>{head}</body>'
    twins = anatomy.twins(from_text(as_drawn(BIPED).replace(head, neck)))
    assert (twins.get("neck"), twins.get("left_knee")) == (
        ("neck", "right_knee") if symmetric else (None, None)
    )


def test_a_g1_gets_about_the_gains_that_unitree_uses(data, tmp_path):
    said = []
    model = data / "robots/unitree-g1/g1_12dof.xml"
    robot = realgap.init(model, tmp_path / "p", task="walk", say=said.append).robot
    found = [motor.kp for motor in robot.driven[:6]]
    np.testing.assert_allclose(found, [100, 100, 100, 150, 40, 40], rtol=0.2)
    assert robot.joints[3].home == pytest.approx(0.8, abs=0.05)
    assert "Guessed home" in "".join(said) and "weight and height" in "".join(said)


def test_the_linear_model_foresees_mujoco_on_one_foot():
    """The difference that a small command makes in 0.1 s, with the other foot in the air."""
    scene = Scene(from_text(BIPED), 0.001).with_floor()
    walker, rig = LinearWalker(anatomy.Legs(scene, FEET)), scene.rig
    walker.model.dof_frictionloss[:] = 0
    model, (a, b, _) = walker.model, walker.step(np.array([True, False]))
    model.geom_contype[model.geom("right_foot_geom").id] = 0
    model.geom_conaffinity[model.geom("right_foot_geom").id] = 0
    model.body_contype[model.body("right_foot").id] = 0
    nudge = np.random.default_rng(0).normal(0, 0.01, len(walker.servos))

    def moved(u):
        data = mujoco.MjData(model)
        data.qpos, data.ctrl = rig.home, scene.home
        data.qpos[2] -= 0.0005
        mujoco.mj_step(model, data, round(walker.delay / 0.001))
        data.ctrl[walker.servos] += u
        mujoco.mj_step(model, data, 100 - round(walker.delay / 0.001))
        return data.qpos[rig.qpos][walker.joints]

    state = np.zeros(len(a))
    for _ in range(5):
        state = a @ state + b @ nudge
    truth = moved(nudge) - moved(0)
    miss = walker.of_joints(walker.joints) @ walker.position @ state - truth
    assert np.linalg.norm(miss) < 0.25 * np.linalg.norm(truth)


def test_the_hint_alone_walks_a_biped_that_falls_without_it():
    hinted, bare = idle(walking(BIPED)), idle(walking(BIPED, stepping_pattern=False))
    assert hinted.failed.mean() < 0.3 < 0.7 < bare.failed.mean()
    assert np.median(hinted.metrics["velocity error, m/s"]) < 0.27  # Standing still errs by 0.42.
    assert walking(BIPED).task.mirror is not None


def learned(seed):
    """The reward that a little training gains, where a crooked IMU misleads the hint."""
    world = walking(BIPED)
    crooked = Population(world.task.rig.catalog, chosen={"imu/tilt_y": Spread(value=0.1)})
    world = replace(world, task=replace(world.task, seconds=2), population=crooked)
    brief = {"steps": 12_000, "robots": 64, "seed": seed, "episode": 2}
    with mock.patch("realgap.learn.train.TEST_ROBOTS", 2):
        policy, _ = train(world, TrainSettings(**world.task.learning | brief))
    before, after = idle(world), run_trials(world, policy.network, 12, [0])
    return after.reward.mean() - before.reward.mean()


def test_a_biped_learns():
    assert learned(0) > 0.05


def test_the_hint_alone_walks_a_hexapod():
    found = idle(walking(HEXAPOD))
    assert found.failed.mean() < 0.3
    assert np.median(found.metrics["velocity error, m/s"]) < 0.2


@pytest.mark.parametrize("arms", ["held", "free"])
def test_arms_are_held_or_free(arms):
    env = Environment(walking(BIPED, arms=arms) if arms == "free" else walking(BIPED), 1, 0)
    env.step(np.full((1, 14), 0.3, np.float32))
    np.testing.assert_allclose(env.command[0, [6, 13]], 0.3 * (arms == "free"))


def test_the_export_matches_training_and_survives_a_lost_reading(tmp_path):
    world = walking(BIPED)
    learner = ppo.begin(Environment(world, 4, 0), TrainSettings())
    policy = Policy(world.task.interface, ppo.actor(learner), _test_vectors(world, learner))
    assert write_bundle(policy, world.task.rig.robot, tmp_path) < 1e-4
    assert json.loads((tmp_path / "policy.json").read_text())["home"]["left_knee"] == 0.8
    given = {name: policy.test_vectors[name][-1:] for name in ("readings", "goal", "memory")}
    command, memory = policy.step(np.nan * given["readings"], given["goal"], given["memory"])
    assert np.isfinite(command).all() and np.isfinite(memory).all()


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda text: text, {"max_effort": 3}, "too weak to stand: left_knee"),
        (
            lambda text: text.replace('<geom class="foot"/>', '<geom class="motor"/>'),
            {},
            "no such shape: left_foot",
        ),
        (lambda text: text.replace('"0 0.075 -0.06"', '"0.3 0 -0.06"'), {}, "side by side"),
        (
            lambda text: text,
            {
                "passive": [
                    f"left_{j}" for j in ("hip_yaw", "hip_roll", "ankle_pitch", "ankle_roll")
                ]
            },
            "three driven joints",
        ),
    ],
)
def test_an_unsuited_robot_is_refused_at_init(tmp_path, change, options, reason):
    (model := tmp_path / "robot.xml").write_text(change(BIPED))
    with pytest.raises(InputError, match=reason):
        realgap.init(model, tmp_path / "p", task="walk", **options)
    assert not (tmp_path / "p").exists()


def test_inertias_that_come_from_shapes_survive_the_simpler_scene():
    text = BIPED.replace('angle="radian"', 'angle="radian" inertiafromgeom="true"')
    task = make_task(from_text(text), TaskSettings(name="walk", stepping_pattern=False))
    np.testing.assert_allclose(task.quick_rig.model.body_mass, task.rig.model.body_mass)


def test_a_two_wheeler_is_sent_to_balance(tmp_path):
    with pytest.raises(InputError, match="Try the task balance"):
        realgap.init(EXAMPLES / "two_wheeler.xml", tmp_path / "p", task="walk", control="velocity")
