from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import WEIGHT, pole_project, pole_world, servo

from realgap.project import world as worlds
from realgap.sim.population import Population
from realgap.sim.variation import between
from realgap.validate.forecast import ROBOTS, rate_interval
from realgap.validate.settings import ValidateSettings
from realgap.validate.study import study
from realgap.validate.verdict import validate

GAIN, EDGE = "motor/pivot/gain", 1.15 * WEIGHT / 4  # under about this gain the servo fails


def test_trials_go_on_while_the_gate_is_too_close_to_tell():
    world = pole_world(**{GAIN: between(EDGE - 0.5, EDGE + 0.5)})
    policy, gate = servo(world), validate(world, servo(world), ValidateSettings(trials=400)).rate
    once = validate(world, policy, ValidateSettings(trials=30, gate=gate))
    assert once.trials == 30 and not once.passed and "too close to tell" in str(once)
    more = validate(world, policy, ValidateSettings(trials=30, batches=3, gate=gate))
    assert more.trials == 90 and np.ptp(more.interval) < 0.7 * np.ptp(once.interval)
    assert validate(world, policy, ValidateSettings(trials=30, batches=3, gate=0.05)).trials == 30
    assert ValidateSettings().suiting(policy).suiting(policy).batches == 4


def test_doubt_about_the_robot_widens_the_forecast_and_chance_does_not():
    """Half of the trials fail either way. One real robot then scores half, or all or nothing."""
    by_chance = pole_world(**{GAIN: between(EDGE - 0.5, EDGE + 0.5)})
    catalog, quick = by_chance.task.rig.catalog, ValidateSettings(trials=100, effort=4)
    fit = replace(catalog.parameters([GAIN]), mean=np.array([EDGE]), covariance=np.eye(1) / 25)
    in_doubt = replace(by_chance, population=Population(catalog, fit))
    chance, doubt = (study(w, servo(w), quick)[0] for w in (by_chance, in_doubt))
    assert 0.3 < chance.rate < 0.7 and 0.3 < doubt.rate < 0.7
    assert chance.expected[0] > 0.15 and chance.expected[1] < 0.85
    assert doubt.expected[0] < 0.05 and doubt.expected[1] > 0.95


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.1), (2, 2), (60, 3)])
def test_the_forecast_holds_nine_in_ten_further_robots(a, b):
    rng, held = np.random.default_rng(0), []
    for _ in range(8):
        low, high = rate_interval(rng.binomial(6, rng.beta(a, b, ROBOTS)), 6)
        further = rng.beta(a, b, 500)
        held.append(np.mean((further >= low) & (further <= high)))
    assert np.mean(held) > 0.8


@settings(max_examples=10, deadline=None)
@given(st.lists(st.integers(0, 6), min_size=ROBOTS, max_size=ROBOTS))
def test_the_forecast_treats_success_and_failure_alike(successes):
    low, high = rate_interval(np.array(successes), 6)
    assert rate_interval(6 - np.array(successes), 6) == pytest.approx(
        (1 - high, 1 - low), abs=0.011
    )


def test_coverage_names_what_the_logs_lack_and_the_recording_that_has_it():
    world = pole_world()
    # It starts 0.07 to 0.1 rad off, on either side, and so first asks for 0.28 to 0.4 N m.
    logged = {"pivot.position": [-1, 1], "pivot.velocity": [-9, 1], "pivot.effort": [-0.03, 0.02]}
    found = study(world, servo(world), ValidateSettings(trials=12), logged=logged)[1]
    effort, *others = found.coverage
    assert (effort["quantity"], effort["logged"]) == ("effort", [0, 0.03])
    assert 0.28 < effort["used"][1] < 0.4 and effort["range"] == pytest.approx(0.91, abs=0.02)
    assert effort["time"] > 0.1 and [row["time"] for row in others] == [0, 0]
    (flag,) = found.flags
    assert flag["kind"] == "coverage" and "pivot's effort goes to 0.3" in flag["fix"]


def test_validation_has_the_backlash_that_a_gait_is_trained_without(tmp_path, monkeypatch):
    project = pole_project(tmp_path)
    task = replace(worlds.world(project).task, feet=("foot",))
    narrow = task.rig.catalog.parameters([GAIN, "joint/pivot/backlash"])
    wide = replace(narrow, covariance=np.eye(2))
    fit = SimpleNamespace(plausible=wide, likely=narrow, residual=(), channels=())
    fit.resonant, fit.repeatable = False, ()
    monkeypatch.setattr(worlds, "stored_fit", lambda project: fit)
    monkeypatch.setattr("realgap.tasks.catalog.make_task", lambda *arguments: task)
    assert worlds.world(project).population.fitted.names == (GAIN,)
    fitted = worlds.validation_world(project).population.fitted
    assert fitted.names == narrow.names and not fitted.covariance.any()


def test_validation_has_a_ringing_gearbox_at_its_step_and_keeps_chosen_ranges(
    tmp_path, monkeypatch
):
    project = pole_project(tmp_path)
    robots = worlds.world(project).task.rig.catalog.parameters([GAIN, "joint/pivot/backlash"])
    fit = SimpleNamespace(plausible=robots, likely=robots, residual=(), channels=())
    fit.resonant, fit.timestep, fit.repeatable = True, 0.0025, (GAIN,)
    monkeypatch.setattr(worlds, "stored_fit", lambda project: fit)
    trained, tested = worlds.world(project), worlds.validation_world(project)
    assert (trained.task.rig.timestep, tested.task.rig.timestep) == (0.005, 0.0025)
    assert trained.population.fitted.names == (GAIN,)
    assert tested.population.patterns == ["motor/*/gain"]  # It is not the usual guess.
