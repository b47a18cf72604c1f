from dataclasses import replace
from functools import cache

import mujoco
import numpy as np
import pytest
from robots import ROD, example, from_text, rod_log

from realgap.core import inertia
from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.program import run
from realgap.demo.hidden_pendulum import Machine, record, sines
from realgap.export.mjcf import write_robot
from realgap.identify import scale
from realgap.identify.excite import excite
from realgap.identify.identify import identify
from realgap.identify.predict import predict
from realgap.identify.settings import IdentifySettings
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

ROBOT = from_text(ROD)


def fitted(logs, *effects, robot=ROBOT, **settings):
    return identify(robot, logs, IdentifySettings(effects=list(effects), windows=40, **settings))


@cache
def plain_fit():
    return fitted([rod_log(0), rod_log(1)], "load_friction")


def kept(fit):
    return [trial.effect for trial in fit.trials if trial.kept]


def question(log, start, lead_in=0.25, horizon=0.5):
    truth = log.between(start, start + lead_in + horizon)
    hidden = np.where(truth.time > start + lead_in, np.nan, truth.channels["pivot.position"])
    return replace(truth, channels={**truth.channels, "pivot.position": hidden}), truth


def test_it_recovers_what_logs_can_show_and_keeps_the_prior_elsewhere():
    fit = plain_fit()
    p, gain = fit.parameters, fit.parameters["motor/pivot/gain"]
    moment = np.hypot(p["body/rod/moment_x"], p["body/rod/moment_z"])
    assert moment / gain == pytest.approx(0.26, rel=0.01)
    assert (p["body/rod/inertia_yy"] + p["joint/pivot/armature"]) / gain == pytest.approx(
        0.07, rel=0.01
    )
    assert p["joint/pivot/friction"] / gain == pytest.approx(0.08, rel=0.05)
    assert p["motor/pivot/delay"] + p["motor/pivot/lag"] == pytest.approx(0.015, abs=0.001)
    assert p.std[p.index("motor/pivot/gain")] > 0.08  # Scaling every force changes no log.
    assert any("motor/pivot/gain" in change for change in fit.inseparable)
    assert fit.errors["fit"] < 0.03 * fit.errors["model"]
    assert kept(fit) == []


def test_draws_keep_the_combinations_that_were_identified():
    belief = plain_fit().training
    draws = dict(zip(belief.names, belief.sample(np.random.default_rng(0), 300).T, strict=True))
    assert np.std(draws["body/rod/moment_z"]) > 0.015
    assert np.std(draws["body/rod/moment_z"] / draws["motor/pivot/gain"]) < 0.004


@pytest.mark.parametrize(
    ("effect", "extra"),
    [
        ("load_friction", lambda q, v, u: -0.2 * abs(u) * np.tanh(v / 0.01)),
        ("cogging", lambda q, v, u: 0.15 * np.sin(24 * q + 1)),
        ("residual_network", lambda q, v, u: 0.12 * np.tanh(8 * q - 2)),
    ],
)
def test_an_effect_that_is_there_is_kept(effect, extra):
    fit = fitted([rod_log(seed, extra=extra) for seed in (0, 1)], effect)
    assert kept(fit) == [effect]
    assert fit.trials[0].after < 0.75 * fit.trials[0].before
    if effect == "cogging":
        assert fit.parameters["joint/pivot/cogging_cycles"] == pytest.approx(24, abs=0.3)
    if effect == "residual_network":
        force = run(fit.residual, {"state": np.float32([[0.45, 1, 0], [0.05, 1, 0]])})["force"]
        assert force[0, 0] - force[1, 0] > 0.05


def test_zeros_that_differ_between_runs_widen_training():
    fit = fitted([rod_log(0, zero=0.04), rod_log(1, zero=-0.04)], "zero_per_run")
    name = "sensor/pivot.position/zero"
    assert kept(fit) == ["zero_per_run"]
    extra = fit.training.only([name]).covariance - fit.parameters.only([name]).covariance
    assert extra[0, 0] > 0.03**2


def test_a_push_in_one_window_does_not_bend_the_fit():
    log = rod_log(0)
    log.channels["pivot.position"][600:680] += 0.5 * np.hanning(80)
    p = fitted([log, rod_log(1)]).parameters
    assert p["joint/pivot/friction"] / p["motor/pivot/gain"] == pytest.approx(0.08, rel=0.08)


def test_a_servo_gain_fifty_times_too_high_is_found():
    log = rod_log(0, kp=4)
    fit = fitted([log], robot=from_text(ROD, control="position", kp=200, kd=1, max_effort=20))
    assert 2 < 200 * fit.parameters["motor/pivot/gain"] < 6
    assert fit.errors["fit"] < 0.003


def test_a_servo_gain_far_too_low_does_not_shrink_the_robot():
    robot = from_text(ROD, control="position", kp=0.01, kd=0.001)
    fit = identify(robot, [rod_log(0, 5, kp=4)], IdentifySettings(effects=[], windows=12))
    assert fit.parameters["body/rod/mass"] == pytest.approx(1, abs=0.3)
    assert 2 < 0.01 * fit.parameters["motor/pivot/gain"] < 6
    assert fit.errors["fit"] < 0.003


def test_tied_joints_share_their_values():
    logs = record(Machine(), sines(1, 5, 0.005, (1.5, 0.5)), 0.005)
    p = fitted(logs, robot=example("swing-up"), tie=["*"]).parameters
    assert p["joint/elbow/friction"] == pytest.approx(p["joint/shoulder/friction"], rel=0.02)


def test_predictions_and_bands_hold_on_a_new_run():
    pairs = [question(rod_log(7), start) for start in np.arange(0, 9, 0.75)]
    answers = predict(ROBOT, [pair[0] for pair in pairs], plain_fit(), bands=True)
    errors, inside = [], []
    for answer, (asked, truth) in zip(answers, pairs, strict=True):
        ahead, real = np.isnan(asked.channels["pivot.position"]), truth.channels["pivot.position"]
        np.testing.assert_array_equal(answer.channels["pivot.position"][~ahead], real[~ahead])
        low, guess, high = (
            answer.channels[f"pivot.position{end}"][ahead] for end in ("_low", "", "_high")
        )
        errors += list(np.abs(guess - real[ahead]))
        inside += list((low < real[ahead]) & (real[ahead] < high))
    assert np.mean(errors) < 0.003
    assert 0.75 < np.mean(inside) < 0.995


@pytest.mark.parametrize("origin", [0.0, 1.77e9])
@pytest.mark.parametrize("measured", [0, 1, 3])
def test_predict_needs_no_lead_in_and_no_fit(measured, origin):
    time = np.arange(0, 1, 0.01)
    position = np.where(np.arange(100) < measured, 0.0, np.nan)
    channels = {"pivot.position": position, "pivot.command": np.full(100, 0.01)}
    answer = predict(ROBOT, [Log("a.csv", origin + time, channels)])[0].channels["pivot.position"]
    since = np.maximum(time - time[max(measured - 1, 0)], 0)
    expected = 0.01 / 1.962 * (1 - np.cos(np.sqrt(1.962 / 0.05) * since))
    np.testing.assert_allclose(answer, expected, atol=8e-4)


def test_too_little_data_is_refused():
    with pytest.raises(InputError, match=r"rod_0\.csv: too little to fit"):
        fitted([rod_log(0, seconds=1)])


def test_the_exported_mjcf_predicts_in_plain_mujoco(tmp_path):
    fit, log = plain_fit(), rod_log(5, seconds=2)
    lost = write_robot(ROBOT, fit.parameters, fit.training, fit.timestep, tmp_path, False)
    assert "sensor/pivot.position/noise" in lost
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    data, zero, angles = mujoco.MjData(model), fit.parameters["sensor/pivot.position/zero"], []
    data.qpos = -zero
    for command in log.channels["pivot.command"]:
        angles.append(data.qpos[0] + zero)
        data.ctrl = command
        mujoco.mj_step(model, data)
    np.testing.assert_allclose(angles[200:], log.channels["pivot.position"][200:], atol=0.03)


def test_an_excitation_moves_the_robot_and_keeps_inside_its_limits():
    robot = from_text(ROD.replace('axis="0 1 0"', 'axis="0 1 0" range="-30 30"'))
    log, left = excite(robot, seconds=6, amplitude=0.8)
    model = mujoco.MjModel.from_xml_string(ROD)  # with no stops to hide behind
    data, angles = mujoco.MjData(model), []
    for command in log.channels["pivot.command"]:
        data.ctrl = command
        mujoco.mj_step(model, data, 10)
        angles.append(data.qpos[0])
    assert 0.1 < np.abs(angles).max() < np.radians(30)
    assert np.abs(log.channels["pivot.command"]).max() <= 0.8 * 3
    assert left["joint/pivot/friction"] < 0.3


def test_the_doubt_about_the_scale_changes_no_motion_on_a_stand():
    rig = Rig(example("reach"))
    names = [name for name in rig.catalog.places if name.startswith("body/")]
    names = [name for name in names if name.rpartition("/")[2] in inertia.QUANTITIES]
    kinds = ("/gain", "/kd_scale", "/armature", "/damping", "/friction")
    stated = rig.catalog.parameters(names + [n for n in rig.catalog.places if n.endswith(kinds)])
    doubt = scale.with_uncertainty(stated).covariance
    rows = stated.mean + np.outer([0, 2], doubt[0] / np.sqrt(doubt[0, 0]))
    sim = Simulator(rig, stated.names, 2, ())
    sim.set_parameters(rows)
    sim.reset()
    for _ in range(20):
        sim.apply(np.tile(rig.home[rig.qpos] + 0.03, (2, 1)))
    assert rows[1, 0] == pytest.approx(rows[0, 0] * (1 + 2 * scale.UNCERTAINTY))
    np.testing.assert_allclose(*sim.position, atol=1e-6)


def test_a_network_gives_no_force_far_outside_the_logs():
    logs = [rod_log(seed, 5, extra=lambda q, v, u: 0.12 * np.tanh(8 * q - 2)) for seed in (0, 1)]
    states = np.float32([[-0.2, 1, 0], [-0.2, 1, 3], [-0.2, 30, 0], [-4, 1, 0]])
    force = run(fitted(logs, "residual_network").residual, {"state": states})["force"][:, 0]
    assert abs(force[0]) > 0.01
    np.testing.assert_array_equal(force[1:], 0)
