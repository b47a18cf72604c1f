"""balance: what it finds in a model, what it refuses, and what counts as success."""

import numpy as np
import pytest
from robots import example, example_world, from_text

import realgap
from realgap.demo import EXAMPLES
from realgap.env import InputError, TaskSettings, anatomy
from realgap.env.environment import Environment
from realgap.env.rollout import run_trials
from realgap.project.world import world
from realgap.tasks.catalog import make_task

MODEL = (EXAMPLES / "two_wheeler.xml").read_text()


def regulator(follows):
    """A cascade written by hand, from speed to lean to acceleration."""

    def act(values):
        seen, (speed, turn) = values["observation"], follows * values["goal"].T
        rolling = 0.045 * (seen[:, 8:10].mean(axis=1) + seen[:, 1])
        lean = np.clip(0.25 * (speed - rolling), -0.2, 0.2)
        forward = 3.5 * (seen[:, 3] - lean) + 0.35 * seen[:, 1]
        return np.column_stack([forward, 0.4 * turn + 0.1 * (turn - seen[:, 2])]).astype(np.float32)

    return act


def test_staying_up_is_no_success_unless_it_follows_its_goal():
    still, following = (run_trials(example_world("balance"), regulator(k), 24, [0]) for k in (0, 1))
    assert still.failed.mean() < 0.15 and still.success.mean() < 0.2
    assert following.success.mean() > 0.6


def test_the_axle_has_the_sizes_that_the_model_states():
    axle = anatomy.Axle(example("balance"))
    assert axle.tyres == ["left_tyre", "right_tyre"] and axle.signs.tolist() == [1, 1]
    height = 0.045 + (0.4 * 0.1 + 0.43 * 0.198) / 1.3
    np.testing.assert_allclose(
        [axle.radius, *axle.sides, axle.height, axle.top_speed],
        [0.045, 0.095, -0.095, height, 45 * 0.045],
        atol=1e-5,
    )


def test_a_fall_ends_where_a_bumper_would_meet_the_floor():
    bumper = '<freejoint/><geom type="sphere" size="0.005" pos="-0.08 0 0" mass="0.001"/>'
    axle = anatomy.Axle(from_text(MODEL.replace("<freejoint/>", bumper)))
    assert axle.lean == pytest.approx(np.degrees(np.arcsin(0.04 / 0.08)), abs=1)


@pytest.mark.parametrize(
    ("robot", "told"),
    [
        (lambda: example("reach"), "floating base"),
        (lambda: example("walk"), "two driven wheels, and the robot has 0"),
        (lambda: example("navigate"), "no room to balance.*navigate"),
        (lambda: from_text(MODEL, passive=["left"]), "the robot has 1"),
        (lambda: from_text(MODEL.replace('"0 -0.095 0"', '"0.3 0 0"')), "share an axle"),
    ],
)
def test_a_robot_that_cannot_balance_is_told_why(robot, told):
    with pytest.raises(InputError, match=told):
        make_task(robot(), TaskSettings(name="balance"))


def test_a_top_speed_meant_for_legs_is_refused():
    with pytest.raises(InputError, match="`top_speed` needs 2 numbers"):
        make_task(example("balance"), TaskSettings(name="balance", top_speed=(1, 1, 1)))


def test_upkie_rolls_forward_and_turns_left_on_its_tyres(data, tmp_path):
    realgap.init(data / "robots/upkie/upkie.urdf", tmp_path / "upkie", task="balance")
    upkie = world(realgap.Project(tmp_path / "upkie"))
    assert all("tire" in name for name in upkie.task.feet) and upkie.task.mirror is not None
    env = Environment(upkie, 2, 0)
    np.testing.assert_allclose(env.observation[:, 3:6], [[0, 0, -1]] * 2, atol=0.05)
    for _ in range(8):
        env.step(np.eye(2, 6, dtype=np.float32))
    assert env.sim.qvel[0, 4] < -0.5  # Its wheels run forward, so it pitches back.
    assert env.sim.qvel[1, 5] > 0.5
