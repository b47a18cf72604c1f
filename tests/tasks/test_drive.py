"""`drive`: cars as people write them, the tracks, and a track from a file on a served car."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robots import example, example_world
from runtime.test_deploy import untrained
from tasks.cars import servo_car, urdf_car

import realgap
from realgap.core.errors import InputError
from realgap.core.track import PREVIEW, goal_names
from realgap.demo import EXAMPLES
from realgap.env.anatomy import Vehicle
from realgap.env.environment import Environment
from realgap.env.mdp import driving
from realgap.env.rollout import rollout
from realgap.env.settings import TaskSettings
from realgap.project.emulation import emulated_robot
from realgap.project.hardware import setup_of
from realgap.project.world import world
from realgap.runtime import run_episode
from realgap.runtime.session import goal_of
from realgap.tasks.catalog import make_task

GOALS = goal_names(PREVIEW / 2)  # of a car that turns in 0.5 m
CARS = {
    "servo.xml": (servo_car(), 0.3, 0.38),
    "racer.urdf": (urdf_car(), 0.325, 0.45),
    "sideways.urdf": (urdf_car(yaw=np.pi / 2, mimic=True, limit=""), 0.325, 0.45),
}


def idle(env):
    return lambda values: np.zeros_like(env.state.action)


@pytest.mark.parametrize("file", CARS)
def test_a_users_car_follows_its_track_with_no_option(file, tmp_path):
    text, wheelbase, lock = CARS[file]
    (tmp_path / file).write_text(text)
    said = []
    project = realgap.init(tmp_path / file, tmp_path / "p", task="drive", say=said.append)
    assert any("rolls over" in line for line in said) == (file == "servo.xml")
    vehicle = Vehicle.of(project.robot)
    assert (vehicle.car.wheelbase, vehicle.lock) == pytest.approx((wheelbase, lock), abs=1e-3)
    env = Environment(world(project), 3, 0)
    start = env.state.notes["along"].copy()
    assert not any(outcome.failed.any() for outcome in rollout(env, idle(env), 30))
    assert np.all(env.state.notes["along"] - start > 1.5)


def test_the_judged_distance_and_offset_are_those_of_the_whole_track():
    env, vehicle = Environment(example_world("drive"), 6, 0), Vehicle.of(example("drive"))
    tracks, notes = driving.random_tracks(vehicle), env.state.notes

    def nearest():
        along = notes["along"][:, None] + np.linspace(-0.5, 0.5, 501)
        gaps = np.linalg.norm(
            tracks.at(notes["track"], along) - env.state.qpos[:, None, :2], axis=2
        )
        return along[range(6), gaps.argmin(axis=1)], gaps.min(axis=1)

    start = nearest()[0]
    for _ in rollout(env, lambda values: idle(env)(values) + np.float32([0.25, 0]), 40):
        np.testing.assert_allclose(driving.off_centre(vehicle)(env.state), nearest()[1], atol=0.01)
    np.testing.assert_allclose(notes["speed"] * 2.0, nearest()[0] - start, rtol=0.05)
    assert np.all(notes["track"] >= driving.TRAINED)
    assert np.all(Environment(env.world, 32, 0, 1.0).state.notes["track"] < driving.TRAINED)


def test_tracks_close_and_can_be_steered():
    vehicle = Vehicle.of(example("drive"))
    points = driving.random_tracks(vehicle).points @ [1, 1j] / vehicle.radius
    chords = np.roll(points, -1, axis=1) - points
    np.testing.assert_allclose(np.abs(chords), driving.LAP / driving.POINTS, rtol=0.08)
    bends = np.angle(np.roll(chords, -1, axis=1) / chords)
    assert set(np.round(bends.sum(axis=1) / (2 * np.pi))) == {-1, 1}
    assert np.abs(bends / np.abs(chords)).max() < 1 / 1.1


@pytest.mark.parametrize(
    ("task", "said"), [("navigate", "steered wheels.*--task navigate"), ("walk", "solid, round")]
)
def test_a_robot_with_no_steered_wheels_is_refused(task, said):
    with pytest.raises(InputError, match=said):
        make_task(example(task), TaskSettings(name="drive"))


def test_the_throttle_fades_out_at_the_speed_limit():
    task = make_task(example("drive"), TaskSettings(name="drive", speed_limit=1.5))
    env = Environment(replace(example_world("drive"), task=task), 2, 0)
    list(rollout(env, lambda values: np.float32([[0, 1], [0, 1]]), 20))
    np.testing.assert_allclose(np.hypot(*env.state.qvel[:, :2].T), 1.4, atol=0.2)


def test_a_served_car_follows_a_track_from_a_file_and_stops_off_it(tmp_path):
    project = realgap.init(EXAMPLES / "car.xml", tmp_path / "p", task="drive", say=str)
    robot, setup = emulated_robot(project), setup_of(project)
    policy, place = untrained(robot.task.interface), robot.sim.qpos[0, :2] @ [1, 1j]
    for layer in policy.network:
        layer.constants["weight"][:] = 0
    robot.reset = lambda: None
    heading = np.exp(1j * Vehicle.of(project.robot).car.heading(robot.sim.qpos[0, 3:7]))
    centre = place + 1.5j * heading
    circle = centre - 1.5j * heading * np.exp(2j * np.pi * np.arange(8) / 8)

    def run(points, setup=setup):
        np.savetxt(tmp_path / "track.csv", np.c_[points.real, points.imag], delimiter=",")
        goal = goal_of(policy.interface.goals, str(tmp_path / "track.csv"))
        return run_episode(robot, setup, policy, 4, goal)

    with pytest.raises(InputError, match="would keep throttle going"):
        run(circle, setup_of(project, stop="hold"))
    astray = run(circle + 9)
    assert (astray.fault.kind, len(astray.commands)) == ("track", 0)
    episode = run(circle)
    path = episode.readings[:, :2] @ [1, 1j] - centre
    assert episode.fault is None and np.abs(np.abs(path) - 1.5).max() < 0.2
    assert episode.log.channels["throttle.command"][-1] == 0
    assert np.ptp(np.unwrap(np.angle(path))) > np.pi


@settings(max_examples=12)
@given(
    st.sampled_from(["x,y", "# s_m; y_m; x_m", "time\tbase.position_x\tbase.position_y", ""]),
    st.integers(10, 400),
    st.floats(0, 0.005),
)
def test_an_ellipse_is_read_from_any_usual_file(tmp_path_factory, header, count, noise):
    angle = np.linspace(0, 2 * np.pi, count + 1)
    x, y = np.array([4 * np.cos(angle), 3 * np.sin(angle)]) + np.random.default_rng(0).normal(
        0, noise, (2, count + 1)
    )
    columns, mark = {"#": ((angle, y, x), ";"), "t": ((angle, x, y), "\t")}.get(
        header[:1], ((x, y), ",")
    )
    file = tmp_path_factory.mktemp("track") / "track.csv"
    np.savetxt(file, np.transpose(columns), delimiter=mark, header=header, comments="")
    follower = goal_of(GOALS, str(file))
    follower.locate({"base.position_x": 0.0, "base.position_y": 3.2})
    goal = follower(0).reshape(-1, 2)
    np.testing.assert_allclose(np.hypot(*(goal / [4, 3]).T), 1, atol=0.015)
    np.testing.assert_allclose(goal[:3, 0], [0, -0.25, -0.5], atol=0.03)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x,y\n0,0\n1,oops\n", "line 3"),
        ("x,y\n#DIV/0!,0\n", "line 2"),
        ("a,b\n0,0\n", "line 1"),
        ("x,y\n0,0\n1,5,2,5\n", "line 3"),
        ("", "under four"),
        ("".join(f"{k},0\n" for k in range(9)), "ends 8 m from its start"),
        ("0,0\n0.4,0\n0.4,0.4\n0,0.4\n", "bend near"),
        ("0,0\n4000,0\n4000,3000\n0,3000\n", "in m"),
    ],
)
def test_a_bad_track_is_refused(text, said, tmp_path):
    (tmp_path / "track.csv").write_text(text)
    with pytest.raises(InputError, match=said):
        goal_of(GOALS, str(tmp_path / "track.csv"))
