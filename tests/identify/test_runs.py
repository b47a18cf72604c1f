"""What differs between runs, and a gearbox that rings. The logs come from equations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from robots import ROD, from_text, rod_log

from realgap.core.log import Log
from realgap.env.mdp.randomization import VARIED
from realgap.identify import runs
from realgap.identify.identify import identify
from realgap.identify.replay import Replay
from realgap.identify.sensing import homed
from realgap.identify.settings import IdentifySettings
from realgap.identify.windows import tile
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

ROBOT, FRICTION, GAIN = from_text(ROD), "joint/pivot/friction", "motor/pivot/gain"
ZERO = "sensor/pivot.position/zero"


def test_validation_has_the_spread_within_a_session_and_training_all_of_it():
    logs = []
    for seed, more in enumerate([0, 0.002, -0.002, 0.001, -0.001, 0, 0.05, 0.052, 0.048]):
        log = rod_log(seed, 4, extra=lambda q, v, u, more=more: -more * np.tanh(v / 0.01))
        logs.append(replace(log, source=Path("cold" if more > 0.01 else "warm", log.name)))
    fit = identify(ROBOT, logs, IdentifySettings(effects=["variation_per_run"], windows=60))

    def frictions(robots, varied=VARIED):
        population = Population(Rig(ROBOT).catalog, robots, {}, varied, {}, fit.repeatable)
        rows = dict(zip(population.names, population.sample(rng, 400).T, strict=True))
        return rows[FRICTION] / rows[GAIN]

    rng = np.random.default_rng(0)
    assert fit.parameters[FRICTION] / fit.parameters[GAIN] == pytest.approx(0.08, rel=0.1)
    assert frictions(fit.likely).std() < 0.009  # The usual guess alone would give 0.012.
    assert frictions(fit.plausible, {}).std() > 0.014


def test_a_session_of_another_machine_is_named_and_moves_no_shared_value():
    logs = []
    for seed in range(9):
        more = 0.1 * (seed >= 6)
        log = rod_log(
            seed, 3, extra=lambda q, v, u, more=more: -more * np.tanh(v / 0.01) - more * u
        )
        logs.append(replace(log, source=Path(f"day{seed // 3}", log.name)))
    fit = identify(ROBOT, logs, IdentifySettings(effects=["variation_per_run"], windows=48))
    assert fit.parameters[FRICTION] / fit.parameters[GAIN] == pytest.approx(0.08, rel=0.08)
    assert len(fit.warnings) == 1 and "day2" in fit.warnings[0]
    draws = dict(
        zip(fit.likely.names, fit.likely.sample(np.random.default_rng(0), 400).T, strict=True)
    )
    assert (draws[FRICTION] / draws[GAIN]).std() < 0.004


def measured_runs(truth, noise):
    """The prior and the posterior of a zero, when each run measures its own."""
    zero = replace(Rig(ROBOT).catalog.parameters([ZERO]), covariance=np.eye(1))
    prior = replace(zero, covariance=100 * np.eye(1)) + runs.for_each(np.arange(len(truth)), zero)
    design = np.column_stack([np.ones(len(truth)), np.eye(len(truth))]) / noise
    covariance = np.linalg.inv(np.linalg.inv(prior.covariance) + design.T @ design)
    return prior, replace(prior, mean=covariance @ design.T @ truth / noise, covariance=covariance)


@pytest.mark.parametrize("seed", range(3))
def test_the_spreads_of_runs_and_of_sessions_are_told_apart(seed):
    rng, session = np.random.default_rng(seed), np.arange(60) // 6
    truth = np.append(rng.normal(0, 0.3, 9), 5)[session] + rng.normal(0, 0.1, 60)
    prior, oddness = runs.pooled(*measured_runs(truth, 0.01), session)
    within = np.sqrt(prior.covariance[1, 1] - prior.covariance[1, 2])
    assert within == pytest.approx(0.1, rel=0.3)
    assert oddness[-1] > 10 * np.median(oddness)


def test_the_mean_of_the_logged_runs_is_as_sure_as_their_measurements():
    prior, fit = measured_runs(np.arange(16.0), 0.1)
    assert fit.std[0] == pytest.approx(1 / 4, rel=0.01)
    assert runs.of_these(fit, prior).std[0] == pytest.approx(0.1 / 4, rel=0.01)


def test_a_runs_delay_may_be_negative():
    rig, log = Rig(ROBOT), rod_log(0, 3)
    sooner = replace(
        log, channels=log.channels | {"pivot.command": np.roll(log.channels["pivot.command"], -1)}
    )
    late = Replay(rig, ("motor/pivot/delay", "run/0/motor/pivot/delay"))
    errors = late.errors(np.array([[0, -0.005], [0, 0]]), tile(rig, [log], 10)[:-1])
    expected = Replay(rig, ()).errors(np.zeros((1, 0)), tile(rig, [sooner], 10)[:-1])[0]
    assert np.abs(errors[0] - expected).max() < 0.02 * np.abs(errors[1] - expected).max()


@pytest.mark.parametrize("zeroed", [True, False])
def test_encoders_that_were_zeroed_at_rest_read_home_at_the_start(zeroed):
    rig, zeros = Rig(ROBOT), np.array([0.03, -0.02, 0.01])
    logs = [rod_log(k, 0.5, zero=0 if zeroed else zero) for k, zero in enumerate(zeros)]
    found = homed(rig, logs, [ZERO])
    assert len(found) == zeroed and not homed(rig, logs, [])
    sim = Simulator(rig, [ZERO, *found], 3, ["pivot.position"])
    sim.set_parameters(np.column_stack([zeros, np.ones((3, len(found)))]))
    sim.reset()
    np.testing.assert_allclose(sim.read()[:, 0], zeros * (not zeroed), atol=1e-7)
    np.testing.assert_allclose(sim.qpos[:, 0], -zeros * zeroed)


def test_a_motor_that_is_stronger_one_way_is_found():
    log = rod_log(0, 5, extra=lambda q, v, u: 0.05 * abs(u) + 0.01 * u * v)
    fit = identify(ROBOT, [log], IdentifySettings(effects=["asymmetry"], windows=24))
    assert fit.parameters["motor/pivot/speed_asymmetry"] == pytest.approx(0.01, abs=0.003)
    assert fit.parameters["motor/pivot/asymmetry"] == pytest.approx(0.05, abs=0.01)


def test_runs_that_answer_early_shorten_the_lag_and_keep_their_latency():
    motor = Rig(ROBOT).catalog.parameters(["motor/pivot/delay", "motor/pivot/lag"])
    motor = replace(motor, mean=np.array([0.001, 0.004]), covariance=np.eye(2))
    early = np.array([-0.002, -0.003, -0.004])
    fit = motor + runs.for_each(np.arange(3), motor.only(motor.names[:1])).around(early)
    np.testing.assert_allclose(runs.centred(fit).mean, [0, 0.002, 0.001, 0, -0.001], atol=1e-12)


def geared_log(stiffness):
    """`ROD` behind a gearbox, with the encoder on a rotor of 0.004 kg m²."""
    rng, step, time = np.random.default_rng(0), 0.0002, np.arange(0, 6, 0.002)
    command = 0.7 * np.sin(4 * time) + rng.uniform(-1.5, 1.5, len(time) // 10).repeat(10)
    link = rotor = link_speed = rotor_speed = 0.0
    angles = []
    for torque in np.repeat(command, 10).tolist():
        angles.append(rotor)
        spring = stiffness * (rotor - link) + 0.15 * (rotor_speed - link_speed)
        rotor_speed += step * (torque - spring - 0.05 * rotor_speed) / 0.004
        link_speed += step * (spring - 1.962 * np.sin(link)) / 0.05
        rotor, link = rotor + step * rotor_speed, link + step * link_speed
    position = np.array(angles[::10]) + rng.normal(0, 1e-4, len(time))
    return Log("geared.csv", time, {"pivot.position": position, "pivot.command": command})


def test_a_gearbox_that_rings_is_found_with_its_stiffness_and_smooth_logs_get_none():
    settings = IdentifySettings(effects=["backlash"], windows=24)
    fit = identify(ROBOT, [geared_log(200.0)], settings)
    p = fit.parameters
    assert fit.resonant and fit.timestep == 0.0025
    assert 1 / p["joint/pivot/compliance"] / p[GAIN] == pytest.approx(200, rel=0.25)
    assert 0.0015 < p["joint/pivot/armature"] / p[GAIN] < 0.006  # The second hinge adds some.
    smooth = identify(ROBOT, [rod_log(0, 4, extra=lambda q, v, u: 0.1 * np.sin(3 * q))], settings)
    assert not smooth.resonant and smooth.timestep == 0.005
