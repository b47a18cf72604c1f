"""The hint, the success test and the starts of `pick-place`."""

import numpy as np
import pytest
from robots import example, example_world, from_text
from tasks.test_manipulation import MACHINES, place, tool_point, world_of

from realgap.core.errors import InputError
from realgap.env import TaskSettings
from realgap.env.environment import Environment
from realgap.sim import objects
from realgap.tasks.catalog import make_task

CUBE = {"object_shape": objects.BOX, "object_width": 0.025, "object_length": 1, "object_height": 1}


def made(robot, **settings):
    return make_task(robot, TaskSettings(name="pick-place", **settings))


def followed(world, count=5):
    """Does as the hint says, from the observation alone, but the last robot never lets go."""
    env, shut, done = Environment(world, count, 0), *np.zeros((2, count), bool)
    start = 3 * len(env.sim.rig.robot.joints) + 3 - len(world.task.grip)
    lets_go = np.arange(count) < count - 1
    for _ in range(125):
        way, away, arrived = np.split(
            env.observation[:, [*range(start, start + 3), -12, -11, -10, -1]], [3, 6], 1
        )
        done |= shut & (arrived[:, 0] > 0.9) & (abs(way).max(axis=1) < 0.006) & lets_go
        shut = (shut | (np.linalg.norm(away, axis=1) < 0.008)) & ~done
        action = np.zeros_like(env.state.action)
        action[:, :3], action[:, -1] = np.tanh(20 * way), 2 * shut - 1
        outcome = env.step(action)
    return outcome.good, env


@pytest.mark.parametrize(
    ("robot", "place_in", "within"),
    [("", "bin", 0.04), *((name, "target", 0.02) for name in MACHINES)],
)
def test_the_path_puts_the_object_down_at_the_goal(robot, place_in, within):
    task = made(from_text(MACHINES[robot], rate=25), place_in=place_in) if robot else None
    good, env = followed(world_of(task or example_world("pick-place").task, **CUBE))
    assert good[:-1].mean() >= 0.75
    assert abs(place(env)[-1, :2] - env.state.goal[-1]).max() < within and not good[-1]
    assert abs(place(env)[good, :2] - env.state.goal[good]).max() < within
    np.testing.assert_allclose(place(env)[good, 2], 0.0125, atol=5e-4)
    assert tool_point(env)[good, 2].min() > 0.06


def test_only_an_object_at_rest_between_the_walls_is_a_success():
    wall, rim = 1.25 * 0.07 / 2, 0.4 * 0.07
    inside, outside, on_the_rim = [wall - 0.014, 0, 0], [wall + 0.018, 0, 0], [wall, wall, rim]
    thrown = inside, np.negative(inside)
    env = Environment(world_of(example_world("pick-place").task, **CUBE), 5, 0)
    places = np.array([inside, outside, on_the_rim, *thrown]) - [0.001, 0.001, -0.0125]
    poses = np.column_stack([places + env.state.goal @ np.eye(2, 3), np.tile([1, 0, 0, 0], (5, 1))])
    env.sim.qpos[:, env.sim.rig.object_qpos] = poses
    env.sim.qvel[3:, env.sim.rig.object_dofs[0]] = 1.0, 0.4
    opened = -np.eye(len(env.sim.commands), dtype=np.float32)[[-1] * 5]
    assert env.step(opened).good[[1, 2, 4]].tolist() == [False] * 3
    for _ in range(12):
        good = env.step(opened).good
    assert good.tolist() == [True, False, False, True, True]  # A wall stops what slides at it.
    assert place(env)[2, 2] > rim


def test_the_bin_starts_clear_of_the_object_on_any_side_of_it():
    env = Environment(example_world("pick-place"), 64, 0)
    apart = env.state.goal - place(env)[:, :2]
    assert abs(apart).max(axis=1).min() > 0.085 and np.ptp(np.sign(apart), axis=0).min() == 2
    np.testing.assert_allclose(env.state.pose("bin")[:, :2], env.state.goal, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "said"), [((0.04, 0.03), "Widen `bin_size`"), ((0.1, 0.5), "cannot carry")]
)
def test_a_bin_that_cannot_be_filled_is_refused(size, said):
    with pytest.raises(InputError, match=said):
        made(example("pick-place"), bin_size=size)
