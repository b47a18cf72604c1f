"""`Project.plant`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from model.test_contacts import made
from robots import ROD

import realgap
from realgap.core.errors import InputError
from realgap.demo import EXAMPLES
from realgap.project.fit import stored_fit

STORED = Path(__file__).parents[1] / "project/stored"


@pytest.fixture(scope="module")
def rod(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rod")
    (folder / "rod.xml").write_text(ROD)
    return realgap.init(folder / "rod.xml", folder / "p", say=len)


def pushed(plant, torque=1.0, steps=10):
    for _ in range(steps):
        plant.apply([torque])
    return plant.read()


@pytest.mark.parametrize("rate", [33, 500, 2000])
def test_a_command_is_held_for_one_period(rod, rate):
    plant = rod.plant(count=3, rate=rate, nominal=True)
    assert (plant.channels, plant.commands) == (
        ("pivot.position", "pivot.velocity"),
        ("pivot.command",),
    )
    assert not plant.read().any()
    steps = round(0.09 * rate)
    ringing = np.sqrt(9.81 * 0.2 / 0.05)  # rad/s, for small swings
    speed = 0.1 / 0.05 / ringing * np.sin(ringing * steps / rate)
    assert pushed(plant, 0.1, steps)[:, 1] == pytest.approx([speed] * 3, rel=0.03)


def test_the_models_own_range_clips_a_command(rod):
    assert (pushed(rod.plant(nominal=True), 30) == pushed(rod.plant(nominal=True), 3)).all()


def test_robots_differ_by_seed_and_stay_the_same_after_a_reset(rod):
    first, again, other = (rod.plant(count=20, seed=seed) for seed in (0, 0, 1))
    moved = pushed(first)
    assert (moved == pushed(again)).all() and (moved != pushed(other)).any()
    assert moved[:, 0].std() > 0.01
    first.reset()
    assert pushed(first)[:, 0] == pytest.approx(moved[:, 0], abs=0.006)


def test_the_nominal_plant_is_the_best_fit(tmp_path):
    project = realgap.Project(shutil.copytree(STORED / "format_2", tmp_path / "p"), say=len)
    plant, best = project.plant(count=2, nominal=True), stored_fit(project).parameters
    assert {name: values.tolist() for name, values in plant.parameters.items()} == {
        name: [best[name]] * 2 for name in best.names
    }
    fitted = pushed(plant, 0.5)
    shutil.rmtree(tmp_path / "p/fit")
    assert np.abs(fitted - pushed(project.plant(count=2, nominal=True), 0.5)).max() > 0.01


@pytest.mark.parametrize("task", [None, "walk"])
def test_a_floating_robot_stands_on_a_floor(tmp_path, task):
    project = realgap.init(EXAMPLES / "quadruped.xml", tmp_path / "p", task=task, say=len)
    plant = project.plant(count=4)
    for _ in range(50):
        plant.apply([joint.home for joint in project.robot.joints])
    read = dict(zip(plant.channels, plant.read().T, strict=True))
    assert read["base.position_z"] == pytest.approx([0.25] * 4, abs=0.03)
    assert read["imu.accel_z"] == pytest.approx([9.81] * 4, abs=0.7)


def test_a_loose_body_of_the_file_has_channels(tmp_path):
    plant = made(tmp_path, "own-object/model.xml")[0].plant(nominal=True)
    assert plant.channels[-7] == "carton.position_x"
    assert plant.read()[0, -7:] == pytest.approx([0.25, 0.14, 0.07, 1, 0, 0, 0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("count", 0),
        ("count", 2.5),
        ("count", 10**9),
        ("seed", -1),
        ("rate", 0),
        ("rate", np.nan),
        ("rate", "50"),
    ],
)
def test_a_bad_argument_is_named(rod, name, value):
    with pytest.raises(InputError, match=name):
        rod.plant(**{name: value})


@pytest.mark.parametrize(
    ("command", "words"),
    [(np.zeros((3, 1)), r"needs \(2, 1\)"), ([[0], [np.nan]], "pivot.command"), ("up", "numbers")],
)
def test_a_bad_command_is_refused_and_changes_nothing(rod, command, words):
    plant = rod.plant(count=2, nominal=True)
    with pytest.raises(InputError, match=words):
        plant.apply(command)
    assert (pushed(plant) == pushed(rod.plant(count=2, nominal=True))).all()
