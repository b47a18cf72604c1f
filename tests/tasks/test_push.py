"""push: on hands of each kind, and along the line to its goal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import example, example_world, from_text

from realgap.demo import EXAMPLES
from realgap.env import ControlStep, InputError, Scene, TaskSettings
from realgap.env.arm import BareHand, Gripper, find_hand, hand_of
from realgap.env.environment import Environment, World
from realgap.env.mdp import observations
from realgap.tasks.catalog import make_task

MODEL = (EXAMPLES / "arm.xml").read_text()
SHAPELESS = MODEL.replace('mass="0.06"', 'mass="0.06" contype="0" conaffinity="0"')


def pushing(robot, **settings):
    return World.assumed(make_task(robot, TaskSettings(name="push", **settings)))


@given(st.floats(-np.pi, np.pi), st.floats(0, 10))
def test_the_exported_length_is_good_to_about_a_percent(angle, size):
    step = ControlStep(Scene(example("push")), "xy")
    interface = step.finish(observations.length(step.goal), step.action)
    goal = size * np.array([[np.cos(angle), np.sin(angle)]])
    seen = interface.look(np.zeros((1, 0)), goal, np.zeros((1, interface.memory_size)))
    assert seen["observation"].item() == pytest.approx(size, rel=0.015, abs=1e-6)


def test_a_hand_is_a_gripper_only_if_it_has_fingers():
    bare, gripper = (
        hand_of(robot, TaskSettings(**find_hand(robot))) for robot in map(example, ("push", "lift"))
    )
    assert isinstance(bare, BareHand) and isinstance(gripper, Gripper)
    np.testing.assert_allclose([*bare.tip, bare.radius], [0.245, 0, 0.26, 0.015], atol=1e-6)


@pytest.mark.parametrize("line", [True, False])
def test_the_first_action_moves_the_tool_along_the_line_or_else_along_x(line):
    env = Environment(pushing(example("push"), push_line=line), 8, 0)
    start, way = env.state.site("tip").copy(), env.state.goal - env.state.pose("box")[:, :2]
    way = way / np.linalg.norm(way, axis=1, keepdims=True) if line else [1, 0]
    for _ in range(8):
        env.step(np.tile(np.float32([0.8, 0, 0, 0]), (8, 1)))
    moved = (env.state.site("tip") - start)[:, :2]
    assert np.all(np.sum(moved * way, axis=1) > 0.9 * np.linalg.norm(moved, axis=1))


@pytest.mark.parametrize(
    "robot",
    [lambda: example("push"), lambda: example("lift"), lambda: from_text(SHAPELESS, rate=25.0)],
    ids=["bare", "gripper", "shapeless"],
)
def test_a_script_pushes_the_box_to_its_goal(robot):
    env = Environment(pushing(robot()), 6, 0)
    state, action = env.state, np.zeros_like(env.state.action)
    for _ in range(env.length):
        box = state.pose("box")[:, :3]
        left, away = state.goal - box[:, :2], box - state.site("tip")
        far = np.linalg.norm(left, axis=1)
        along = np.sum(left * away[:, :2], axis=1) / far
        across = (left[:, 0] * away[:, 1] - left[:, 1] * away[:, 0]) / far
        down = (away[:, 2] > -0.01) & (abs(across) < 0.015) & (along > 0)
        over = np.hypot(along - 0.05, across) < 0.01
        action[:, 0] = np.where(down, 0.4 - 20 * abs(across), 30 * (along - 0.05))
        action[:, 1], action[:, 2] = 40 * across, 30 * (away[:, 2] + 0.045 * ~(down | over))
        outcome = env.step(action.clip(-1, 1) * (far > 0.012)[:, None].astype(np.float32))
    assert outcome.success.sum() >= 4, far


def test_no_box_starts_at_its_goal():
    state = Environment(example_world("push"), 200, 0).state
    assert np.linalg.norm(state.goal - state.pose("box")[:, :2], axis=1).min() > 0.045


@pytest.mark.parametrize(
    ("name", "settings", "told"),
    [
        ("walk", {}, "fixed base"),
        ("swing-up", {}, "three or more joints"),
        ("lift", {"camera": "colour"}, "needs a pose estimator"),
    ],
)
def test_what_cannot_push_is_told_why(name, settings, told):
    with pytest.raises(InputError, match=told):
        pushing(example(name), **settings)
