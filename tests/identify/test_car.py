"""A car's tyres against closed forms, and its fit on a car that is simulated outside MuJoCo."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import example

import realgap
from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, BASE_QUAT, Log
from realgap.demo import EXAMPLES
from realgap.identify.identify import identify
from realgap.identify.predict import predict
from realgap.logs import read_logs, write_log
from realgap.project.world import world
from realgap.sim import tyres
from realgap.sim.scene import Scene
from realgap.sim.simulator import Simulator

POSE = (*BASE_POSITION[:2], "base.yaw")


@cache
def hidden_log(seconds=14):
    """The example car as built: a dynamic bicycle with Pacejka's tyres, tracked 6 cm ahead."""
    time, half, rng = np.arange(0, seconds, 0.02), 0.13, np.random.default_rng(0)
    steering = rng.uniform(-0.35, 0.35, len(time))[np.arange(len(time)) // 17]
    throttle = rng.uniform(0.25, 0.6, len(time))[np.arange(len(time)) // 29]
    place, heading, velocity, turning, hinge, poses = 0j, 0.5, 2 + 0j, 0.0, 0.0, []
    for step in range(10 * len(time)):
        if step % 10 == 0:
            seen = place + 0.06 * np.exp(1j * heading)
            poses.append([seen.real, seen.imag, heading])
        late = max(step - 15, 0) // 10
        hinge += (steering[late] - hinge) * 0.002 / 0.05
        angle = 0.8 * hinge + 0.02
        slips = np.angle(velocity + np.array([1j, -1j]) * half * turning) - [angle, 0]
        front, rear = -0.9 * 9.81 / 2 * np.sin(1.2 * np.arctan(np.array([5, 7]) * slips / 1.08))
        push = 7 * (throttle[late] - 0.1) - 0.3 - 0.6 * velocity.real
        velocity += 0.002 * (push + 1j * (front * np.exp(1j * angle) + rear - turning * velocity))
        turning += 0.002 * half * (front * np.cos(angle) - rear) / 0.012
        place, heading = place + 0.002 * velocity * np.exp(1j * heading), heading + 0.002 * turning
    measured = np.transpose(poses + rng.normal(0, 2e-4, (len(time), 3)))
    sent = {"steering.command": steering, "throttle.command": throttle}
    return Log("run.csv", time, dict(zip(POSE, measured, strict=True)) | sent)


def question(log, cut):
    part = log.between(cut - 0.3, cut + 0.51)
    measured = [name for name in part.channels if not name.endswith(".command")]
    hidden = {name: np.where(part.time <= cut, part.channels[name], np.nan) for name in measured}
    return replace(part, name=f"{cut:.0f}.csv", channels=part.channels | hidden), part


def driven(names, rows, command, steps):
    rig = Scene(example("drive"), 0.01).with_floor().rig
    sim = Simulator(rig, names, len(rows), [*BASE_POSITION, *BASE_QUAT])
    sim.set_parameters(np.array(rows))
    qvel = np.zeros_like(sim.qvel)
    qvel[:, 0], qvel[:, rig.dofs[1:]] = 2.5, 2.5 / 0.045
    sim.start(sim.everyone, np.tile(rig.home, (len(rows), 1)), qvel)
    for _ in range(steps):
        sim.apply(np.tile(command, (len(rows), 1)))
    return sim


def test_a_gentle_turn_follows_the_understeer_gradient():
    """r = v δ / (L + K v²), with K = (1 / c_front - 1 / c_rear) / g (Gillespie, chapter 6)."""
    stiffness = np.array([[3.0, 9.0], [6.0, 6.0], [8.0, 6.0]])
    sim = driven(["tyre/front_stiffness", "tyre/rear_stiffness"], stiffness, [0.02, 0.11], 25)
    speed, gradient = np.hypot(*sim.qvel[:, :2].T), (1 / stiffness) @ [1, -1] / 9.81
    expected = speed * sim.position[:, 0] / (0.26 + gradient * speed**2)
    np.testing.assert_allclose(sim.qvel[:, 5], expected, rtol=0.03)
    np.testing.assert_allclose(sim.drive.load.sum(axis=1), 2.6 * 9.81, rtol=1e-3)
    assert np.all(sim.drive.load[:, 1::2] > sim.drive.load[:, ::2])  # The outer wheels carry more.


def test_each_of_a_cars_parameters_changes_the_readings():
    names, catalog = [*tyres.KINDS, *tyres.TRACKER], Scene(example("drive")).rig.catalog
    plain = np.array([catalog.value(name) for name in names])
    rows = plain + np.eye(len(names) + 1, len(names), -1) * (0.2 * plain + 0.04)
    readings = driven(names, rows, [0.3, 0.4], 6).read()
    assert np.all(np.abs(readings[1:] - readings[0]).max(axis=1) > 1e-5)


@given(*[st.floats(-1e3, 1e3)] * 2, st.floats(0, 100))
def test_a_tyre_stays_within_its_friction_circle(along, across, most):
    force = np.array(tyres.tyre_force(np.array(along), np.array(across), np.array(most)))
    assert np.hypot(*force) <= min(most + 1e-5, np.hypot(along, across) + 1e-9)
    assert force @ [along, across] >= 0


def test_a_hidden_car_is_fitted_predicted_and_trained_on(tmp_path, monkeypatch):
    monkeypatch.setattr("realgap.identify.uncertainty.WIDENINGS", (2.0,))
    project = realgap.init(EXAMPLES / "car.xml", tmp_path / "p", task="drive", say=str)
    file = project.path / "realgap.toml"
    known = '[identify]\nwindows = 16\nknown = { "tracker/left" = 0.0 }\n'
    file.write_text(file.read_text().replace("[identify]\n", known))
    write_log(hidden_log().between(0, 10), tmp_path / "run.csv")
    fit = project.identify(tmp_path / "run.csv")
    found = fit.parameters
    assert found["steering/trim"] == pytest.approx(0.02, abs=0.006)
    assert found["tracker/ahead"] == pytest.approx(0.06, abs=0.025)
    assert found.std[found.index("tracker/left")] == found["tracker/left"] == 0

    pairs = [question(hidden_log(), cut) for cut in (10.4, 11.4, 12.4, 13.4)]
    asked, truth = (
        [pair[0] for pair in pairs],
        np.array([pair[1].table(POSE)[-1] for pair in pairs]),
    )
    fitted, plain = (predict(project.robot, asked, each, bands=bool(each)) for each in (fit, None))
    after, before = (
        np.abs([log.table(POSE)[-1] for log in logs] - truth).mean() for logs in (fitted, plain)
    )
    assert after < 0.02 and after < before / 4
    low, high = fitted[0].table(["base.yaw_low", "base.yaw_high"])[-1]
    assert low < fitted[0].channels["base.yaw"][-1] < high

    robots = world(project).population
    drawn = robots.sample(np.random.default_rng(0), 50)[:, robots.names.index("steering/trim")]
    assert drawn.std() > 0 and drawn.mean() == pytest.approx(0.02, abs=0.015)


def test_a_whole_pose_and_other_sensors_are_filled_in_alike():
    planar, _ = question(hidden_log(), 5.0)
    channels = dict(planar.channels)
    quat = rotation.from_vector(channels.pop("base.yaw")[:, None] * [0, 0, 1])
    blank = 0 * channels["base.position_x"]
    channels |= dict(zip(BASE_QUAT, quat.T, strict=True))
    channels |= {
        "base.position_z": blank + 0.3,
        "imu.gyro_z": blank,
        "rear_left.position": blank + 9,
    }
    one, other = (
        predict(example("drive"), [log])[0] for log in (planar, replace(planar, channels=channels))
    )
    assert np.isfinite(other.table(list(channels))).all()
    np.testing.assert_allclose(other.table(POSE[:2]), one.table(POSE[:2]), atol=1e-6)
    turn = rotation.yaw(other.table(BASE_QUAT)) - one.channels["base.yaw"]
    np.testing.assert_allclose(np.sin(turn), 0, atol=1e-3)
    assert (
        other.channels["base.position_z"][-1] == 0.3
        and other.channels["rear_left.position"][-1] > 20
    )


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"steering.command": -1}, r"against its steering.*logs.signs"),
        ({"steering.command": 0}, "hardly steers"),
        ({"throttle.command": np.nan}, "no throttle command.*throttle.command"),
        ({"base.yaw": np.nan}, "whole pose"),
        ({"base.position_x": 0, "base.position_y": 0}, "moves for under 4 s"),
    ],
)
def test_logs_that_cannot_be_fitted_are_refused(change, said):
    log = hidden_log()
    channels = {name: values * change.get(name, 1) for name, values in log.channels.items()}
    with pytest.raises(InputError, match=said):
        identify(example("drive"), [replace(log, channels=channels)])


def test_a_trackers_planar_pose_is_recognised_and_unwrapped(tmp_path):
    turn = np.linspace(0, 200, 11) + 100
    rows = [f"{k / 10},{k},{-k},{(a + 180) % 360 - 180}" for k, a in enumerate(turn)]
    (tmp_path / "run.csv").write_text("\n".join(["t,mocap x,mocap y,mocap yaw (deg)", *rows]))
    (log,) = read_logs([tmp_path / "run.csv"], example("drive"))
    np.testing.assert_allclose(
        log.table(POSE), np.c_[range(11), range(0, -11, -1), np.radians(turn)]
    )
