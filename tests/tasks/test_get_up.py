"""get-up: where it starts, what it refuses, and what counts as success."""

import mujoco
import numpy as np
import pytest
from robots import example, example_world, from_text

from realgap.demo import EXAMPLES
from realgap.env import InputError, Scene, TaskSettings, anatomy
from realgap.env.environment import Environment, World
from realgap.env.mdp import quantities
from realgap.env.rollout import rollout
from realgap.sim import contacts
from realgap.sim.population import Population
from realgap.tasks.catalog import make_task

MODEL = (EXAMPLES / "quadruped.xml").read_text()


def test_fallen_poses_lie_still_on_the_floor_every_way_up():
    scene = Scene(example("get-up")).with_floor()
    model, rng, ups, moved = scene.rig.model, np.random.default_rng(0), [], []
    poses = np.array([anatomy.fallen_pose(scene, rng) for _ in range(60)])
    for pose in poses:
        data = mujoco.MjData(model)
        data.qpos, data.ctrl = pose, pose[7:]
        assert not len(contacts.overlaps(model, data, 0.01))
        assert scene.rig.floors[0] in contacts.overlaps(model, data)
        ups.append(data.xmat[1, 6:].copy())
        mujoco.mj_step(model, data, 40)
        moved.append(np.linalg.norm(data.qpos[:3] - pose[:3]))
    _, sideways, upward = np.transpose(ups)
    assert min(np.sum(way > 0.7) for way in (sideways, -sideways, upward, -upward)) >= 3
    assert np.percentile(moved, 90) < 0.02  # Its servos sag afresh.
    assert np.all(np.ptp(poses[:, 7:], axis=0) > 0.75 * np.ptp(scene.robot.ranges, axis=0))


def test_no_test_starts_in_a_pose_that_training_has_met():
    tested, trained = (Environment(example_world("get-up"), 20, 0, s) for s in (None, 1.0))
    assert not np.isin(tested.sim.qpos[:, 3], trained.sim.qpos[:, 3]).any()


def test_only_standing_level_on_every_foot_is_good():
    env = Environment(example_world("get-up"), 4, 0)
    qpos, qvel = env.state.poses(env.sim.everyone)
    qpos[1, 2], qpos[1, 7:] = 0.18, [0, 1.15, -2.3] * 4  # crouching
    qpos[2, 8:10] = 1.2, -2.4  # a foot in the air
    qpos[3, 3:7] = 0, 1, 0, 0  # on its back, at the right height
    env.sim.start(env.sim.everyone, qpos, qvel)
    assert env.task.good(env.state).tolist() == [True, False, False, False]
    np.testing.assert_allclose(quantities.tilt(env.state), [0, 0, 0, np.pi], atol=1e-6)


@pytest.mark.parametrize("hinted", [True, False])
def test_the_hint_raises_a_robot_from_its_belly_and_leaves_one_on_its_back(hinted):
    task = make_task(example("get-up"), TaskSettings(name="get-up", homing_pattern=hinted))
    env = Environment(World(task, Population(task.rig.catalog)), 2, 0)
    qpos, qvel = env.state.poses(env.sim.everyone)
    qpos[:, 2], qpos[:, 7:] = 0.12, [0.4, 1.4, -2.5, -0.4, 1.4, -2.5] * 2
    qpos[1, 3:7] = 0, 1, 0, 0
    env.sim.start(env.sim.everyone, qpos, qvel)
    list(rollout(env, lambda values: np.zeros((2, 12), np.float32), 50))
    assert (env.sim.qpos[0, 2] > 0.2) == hinted
    np.testing.assert_allclose(env.command[1], env.state.joint_positions[1], atol=0.03)
    assert np.abs(env.command[1] - env.task.rig.home[7:]).max() > 0.5


@pytest.mark.parametrize(
    ("robot", "settings", "told"),
    [
        (lambda: example("reach"), {}, "floating base"),
        (lambda: example("walk"), {"feet": ["back_left_shin", "back_right_shin"]}, "found 2"),
        (lambda: from_text(MODEL, control="torque"), {}, "position servo"),
        (
            lambda: from_text(MODEL.replace('mass="4"', 'mass="4" contype="0" conaffinity="0"')),
            {},
            "trunk has no collision shape",
        ),
    ],
)
def test_a_robot_that_cannot_get_up_is_told_why(robot, settings, told):
    with pytest.raises(InputError, match=told):
        make_task(robot(), TaskSettings(name="get-up", **settings))
