"""A cable's fit, against a rod that MuJoCo does not simulate, and both against beam theory."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from robots import example, example_world, from_text
from soft_models import soft_model

import realgap
from realgap.core.errors import InputError
from realgap.demo import EXAMPLES
from realgap.identify.cable import CableFit, fit_cable, predict_cable
from realgap.project.world import world
from realgap.sim.cable import Carrier, held_cables
from realgap.sim.rig import Rig

HIDDEN = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/hidden_rope.py"))
ROPE = HIDDEN["Rope"](rigidity=2e-3, relaxation=0.008)  # three times as stiff as the task's
STORED = Path(__file__).parent / "stored" / "cable_1.json"
END = [f"cable_end.position_{axis}" for axis in "xyz"]


@cache
def logs():
    return HIDDEN["record"](ROPE, 4, 4.0, 0)


@cache
def held():
    rig = Rig(example("rope"), 0.01, example_world("rope").task.rig.scene)  # for speed
    return rig, held_cables(rig)["cable"]


@cache
def fit():
    return fit_cable(*held(), logs()[:3], {"middle": 0.11})


def beam(rigidity, relaxation, length=0.22, density=0.06):
    """A cantilever's sag under its own weight, and its first mode's frequency and rate of decay."""
    frequency = 1.8751**2 * np.sqrt(rigidity / density) / length**2
    return 9.81 * density * length**4 / 8 / rigidity, frequency, relaxation * frequency**2 / 2


def ringing(heights, step):
    """The same three, of a tip that is let go from level."""
    late = heights[len(heights) // 4 :: 4]
    terms = np.column_stack([late[1:-1], late[:-2], 1 + 0 * late[2:]])
    a, b, c = np.linalg.lstsq(terms, late[2:])[0]
    pole = np.log(np.roots([1, -a, -b])[0]) / (4 * step)
    return -c / (1 - a - b), abs(pole), -pole.real


def test_the_hidden_rod_is_a_beam():
    rod = HIDDEN["Rod"](HIDDEN["Rope"](0.02, 0.004, drag=0), grip := np.zeros((1, 3)), np.eye(1, 3))
    heights = []
    for _ in range(400):
        rod.step(grip, np.eye(1, 3), grip, HIDDEN["DOWN"])
        heights.append(rod.x[0, -1, 2])
    found = ringing(np.array(heights), HIDDEN["STEP"])
    np.testing.assert_allclose(found, beam(0.02, 0.004), rtol=0.015)


def test_the_tasks_cable_is_a_beam():
    rig, cable = held()
    modulus, still = 0.02 / cable.material.second_moment, np.zeros((1, 4))
    names = ["soft/cable/stiffness", "soft/cable/damping"]
    fine = Rig(rig.robot, 0.001, rig.scene)
    cable = held_cables(fine)["cable"]
    carrier, heights = Carrier(fine, cable, names, modulus * np.array([[1, 0.004]])), []
    for _ in range(1000):
        carrier.step(still, still, still)
        heights.append(carrier.nodes[0, -1, 2] - carrier.nodes[0, 0, 2])
    np.testing.assert_allclose(ringing(np.array(heights), 0.001), beam(0.02, 0.004), rtol=0.04)


def test_the_fit_finds_the_hidden_rod_and_its_tracker():
    found, moment = fit().parameters, fit().second_moment
    truth = {"soft/cable/stiffness": 2e-3 / moment, "soft/cable/damping": 0.008 * 2e-3 / moment}
    for name, value in (truth | {"sensor/cable_end.position_x/delay": 0.03}).items():
        spread = found.std[found.index(name)]
        assert abs(found[name] - value) < 2.5 * spread < 0.5 * value
    assert fit().errors["fit"] < 0.008 < 0.05 < fit().errors["model"] and not fit().warnings


def test_a_log_that_was_not_fitted_is_predicted_from_its_joints():
    whole = logs()[3]
    hidden = {c: np.where(whole.time > 2, np.nan, whole.channels[c]) for c in END}
    cut = replace(whole, channels=whole.channels | hidden)
    nominal, fitted = (
        np.linalg.norm(predict_cable(*held(), cut, {}, each).table(END) - whole.table(END), axis=1)
        for each in (None, fit())
    )
    assert np.nanmean(fitted[51:]) < 0.008 < 0.04 < np.nanmean(nominal[51:])


def test_the_fit_reaches_training_and_a_stored_one_opens(tmp_path):
    project = realgap.init(EXAMPLES / "arm.xml", tmp_path / "it", task="rope", say=lambda _: None)
    (project.path / "fit").mkdir()
    stored = CableFit.load(STORED)
    stored.save(project.path / "fit" / "cable.json")
    assert (project.path / "fit" / "cable.json").read_text() == STORED.read_text()
    robots = world(project).population
    drawn = dict(zip(robots.names, robots.sample(np.random.default_rng(0), 200).T, strict=True))
    rigidity = drawn["soft/cable/stiffness"] * stored.second_moment
    assert 1.4e-3 < rigidity.min() < 1.9e-3 and 2.1e-3 < rigidity.max() < 2.7e-3
    assert np.abs(drawn["sensor/cable_end.position_x/delay"] - 0.03).max() < 0.02


@pytest.mark.parametrize(
    ("change", "markers", "message"),
    [
        (lambda log: log.between(0, 2), {}, "Record for longer"),
        (lambda log: log, {"middle": 11}, "middle is not on the cable"),
        (lambda log: replace(log, channels={c: log.channels[c] for c in END}), {}, "no position"),
        (
            lambda log: replace(
                log, channels=log.channels | {c: 1e3 * log.channels[c] for c in END}
            ),
            {},
            "Give it in m",
        ),
    ],
)
def test_logs_that_cannot_be_fitted_are_refused(change, markers, message):
    with pytest.raises(InputError, match=message):
        fit_cable(*held(), [change(log) for log in logs()], markers)


def test_a_limp_string_has_no_stiffness_to_fit():
    rig = Rig(from_text(soft_model("string")))
    lower = {END[2]: logs()[0].channels[END[2]] * 0 + 0.3}
    given = [
        replace(log, channels=log.channels | lower | {END[0]: 0.26 + 0 * log.time})
        for log in logs()
    ]
    with pytest.raises(InputError, match="no bending stiffness"):
        fit_cable(rig, held_cables(rig)["string"], given)
