import tomllib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from toys import INERTIA, WEIGHT, pole_world, servo

from realgap.sim.population import Population
from realgap.sim.variation import Spread, between, scaled
from realgap.validate.axes import Axes
from realgap.validate.bench import Bench
from realgap.validate.edges import Curves, Evidence
from realgap.validate.settings import ValidateSettings
from realgap.validate.study import study
from realgap.validate.verdict import gate_trials, validate

SETTINGS = ValidateSettings(trials=200)


def test_the_margins_of_a_servo_are_where_theory_puts_them():
    world = pole_world(**{"motor/*/gain": scaled(0.05)})
    verdict, found, _ = study(world, servo(world), SETTINGS)
    rows = {row["pattern"]: row for row in found.margins}
    assert verdict.passed and not found.flags
    # It falls when its stiffness no longer beats gravity's, and rings when its phase runs out.
    assert rows["motor/*/gain"]["below"][0] == pytest.approx(WEIGHT / 4, rel=0.15)
    assert rows["body/*/mass"]["above"][0] == pytest.approx(4 / WEIGHT, rel=0.15)
    turn = brentq(lambda w: INERTIA * w**2 + WEIGHT - np.hypot(4, 0.4 * w), 0.1, 50)
    longest = np.arctan(0.4 * turn / 4) / turn - 0.01  # Holding a command costs half a period.
    assert rows["motor/*/delay"]["above"][0] == pytest.approx(longest, rel=0.15)
    assert rows["base/payload"]["room"] is None  # It can carry more than was tried.
    assert rows["motor/*/gain"]["trained"] == pytest.approx([0.95, 1.05], abs=0.003)
    rooms = [row["room"] for row in found.margins if row["room"]]
    assert rooms == sorted(rooms) and found.margins[-1]["room"] is None
    for row in found.margins:
        ((pattern, rule),) = tomllib.loads(row["widen"]).items()
        Population(world.task.rig.catalog, chosen={pattern: Spread(**rule)})


def test_the_search_finds_the_bad_corner_and_keeps_the_gate_unseen():
    world = pole_world(**{"motor/*/gain": between(0.6, 1.4), "body/*/mass": scaled(0.25)})
    policy, names = servo(world), world.population.names
    verdict, found, failed = study(world, policy, SETTINGS)
    gain, mass = (names.index(name) for name in ("motor/pivot/gain", "body/rod/mass"))
    robot = found.worst["robot"]
    assert robot["motor/pivot/gain"] < 0.65 and robot["body/rod/mass"] > 1.15
    assert verdict.rate > 0.9 and found.worst["success"].value == 0
    assert {"motor/*/gain", "body/*/mass"} <= {trait["pattern"] for trait in found.worst["traits"]}
    assert len(failed) > 5 and np.all(4 * failed[:, gain] < 1.2 * WEIGHT * failed[:, mass])
    assert failed[:, gain].min() >= 0.6 and failed[:, mass].max() <= 1.25
    seen = gate_trials(world, policy, SETTINGS).parameters
    assert not np.isin(failed[:, gain], seen[:, gain]).any()
    assert found.wider.value < 1 and found.typical["success"].value == 1
    alone = validate(world, policy, SETTINGS)
    assert (alone.successes, alone.metrics) == (verdict.successes, verdict.metrics)


def test_an_axis_follows_what_a_fit_pins_down():
    """Delay and lag are each in doubt by 5 ms, and their sum by 0.5 ms."""
    world = pole_world()
    stated = world.task.rig.catalog.parameters(["motor/pivot/delay", "motor/pivot/lag"])
    covariance = 0.005**2 * np.array([[1, -0.995], [-0.995, 1]])
    fit = replace(stated, mean=np.array([0.03, 0.03]), covariance=covariance)
    bench = Bench(replace(world, population=Population(world.task.rig.catalog, fit)), (), 0)
    axes = Axes(bench, fit)
    axis = next(axis for axis in axes.all if axis.kind == "motor/delay")
    assert axis.fitted == pytest.approx([-1.645 * 0.0005, 1.645 * 0.0005], rel=0.15)
    assert axis.coupled and np.ptp(axis.trained) < 0.004
    moved = axis.moved(axes.widened(bench.draw("test", 50)), np.full(50, 0.02))
    np.testing.assert_allclose(moved[:, :2].sum(axis=1), 0.08, atol=0.0005)


def test_a_margin_rests_on_trials_and_advice_on_possible_values():
    world = pole_world()
    catalog = world.task.rig.catalog
    stated = catalog.parameters(["motor/pivot/delay", "motor/pivot/lag", "joint/pivot/friction"])
    fit = replace(stated, mean=np.array([0.002, 0.001, 0.01]), covariance=np.eye(3) * 0.003**2)
    world = replace(world, population=Population(catalog, fit))
    policy = servo(world)
    rows = study(world, policy, ValidateSettings(trials=100), fit)[1].margins
    bench = Bench(world, policy.network, 1)
    axes, robots = Axes(bench, fit), []
    for row in rows:
        axis = next(axis for axis in axes.all if axis.pattern == row["pattern"])
        ((_, rule),) = tomllib.loads(row["widen"]).items()
        assert min(*rule["uniform"], *row["trained"], *row["swept"], *row["above"] or []) >= 0
        for side in filter(row.get, ("below", "above")):
            shown, places = row["shown"][side], np.full(20, row[side][0] - axis.centre)
            assert shown["trials"] >= max(8, 2 * shown["successes"])
            robots.append(axis.moved(axes.widened(bench.draw(side, 20)), places))
    again = bench.setting(axes.names).run("again", np.vstack(robots)).success
    assert len(robots) >= 3 and again.reshape(-1, 20).mean(axis=1).max() < 0.8


def test_a_few_failures_at_the_far_end_show_no_margin():
    evidence = Evidence(CURVES, (-1, 12))
    evidence.add(np.linspace(-0.5, 0.5, 100), np.ones(100, bool))
    evidence.add(np.full(3, 12.0), np.zeros(3, bool))
    assert np.isfinite(evidence.edge(1, np.array([0.5]))) and evidence.proof(1) is None
    evidence.add(np.full(10, 6.0), np.arange(10) < 2)
    assert evidence.proof(1) == (6, 6, 2, 10)


CURVES = Curves(0.95)


def test_intervals_cover_the_edges_that_they_find():
    rng, covered = np.random.default_rng(0), 0
    for edge in np.geomspace(0.4, 8, 30):
        evidence = Evidence(CURVES, (-1, 12))
        for places in [rng.uniform(-0.2, 0.2, 100), np.full(4, 12.0), None, None, None]:
            places = evidence.next_places(1, 10) if places is None else places
            chance = 0.95 / (1 + (np.maximum(places, 0) / edge) ** 6)
            evidence.add(places, rng.random(len(places)) < chance)
        low, high = evidence.edge(1, np.array([0.05, 0.95]))
        covered += low <= edge <= high
        assert min(high, 12) < 3 * low
    assert covered >= 24


@given(st.floats(0, 12), st.floats(0.2, 12), st.integers(0, 1), st.booleans())
def test_trials_are_never_placed_past_the_ends(below, above, side, success):
    evidence = Evidence(CURVES, (-below, above))
    evidence.add(np.zeros(20), np.full(20, success))
    places = evidence.next_places(side, 9)
    assert np.all((places >= -below) & (places <= above))
