"""What differs between runs, and a gearbox that rings. The logs come from equations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from robots import ROD, from_text, rod_log

from realgap.core.log import Log
from realgap.env.mdp.randomization import VARIED
from realgap.identify.identify import identify
from realgap.identify.settings import IdentifySettings
from realgap.sim.population import Population
from realgap.sim.rig import Rig

ROBOT, FRICTION, GAIN = from_text(ROD), "joint/pivot/friction", "motor/pivot/gain"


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
