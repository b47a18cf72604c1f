"""Contact, fitted to and predicted for bodies that plain MuJoCo throws and pushes."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import mujoco
import numpy as np
import pytest
from identify.hidden import hand, handled
from identify.plain import hidden_after, plain_log
from robots import example_world, from_text

import realgap
from realgap.core.log import BASE_POSITION
from realgap.core.parameters import NOTHING
from realgap.identify import contact
from realgap.identify.fit import Fit
from realgap.identify.identify import identify
from realgap.identify.predict import predict
from realgap.identify.settings import IdentifySettings
from realgap.logs import write_log
from realgap.sim import surfaces
from realgap.sim.physics import Physics
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.variation import between

BRICK = """<mujoco><option {option}/><default><geom friction="{friction}"/></default><worldbody>
  <geom name="floor" type="plane" size="0 0 1" pos="0 0 {height}"/>
  <body name="brick" pos="0 0 0.03"><freejoint/>
    <geom name="brick" type="box" size="0.06 0.04 0.03" mass="0.3"/></body>
</worldbody>{more}</mujoco>"""
DRAWN = BRICK.format(option="", friction=1, height=0, more="")
BUILT = BRICK.format(option='cone="elliptic" gravity="0 0 -9.5"', friction=0.3, height=0.7, more="")


def toss(mjcf, seed, height=0.0):
    rng = np.random.default_rng(seed)
    quat = np.array([1, *rng.normal(0, 0.1, 3)])
    pose = [0, 0, height + 0.15, *quat / np.linalg.norm(quat)]
    speed = [*rng.uniform(-1.2, 1.2, 2), 0, *rng.normal(0, 1, 3)]
    return plain_log(mjcf, lambda t: [], 0.6, period=0.008, start=(pose, speed))


def distance(answer, truth, channels=BASE_POSITION):
    return np.linalg.norm(answer.table(channels) - truth.table(channels), axis=1).mean()


@cache
def fitted():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contact, "GENERATIONS", 3)
        return identify(from_text(DRAWN), [toss(BUILT, seed, 0.7) for seed in range(8)])


def test_a_toss_is_predicted_from_three_poses_on_the_files_floor(tmp_path):
    (tmp_path / "brick.xml").write_text(DRAWN)
    truth = toss(DRAWN, 0)
    write_log(hidden_after(truth, 0.017), tmp_path / "toss.csv")
    project = realgap.init(tmp_path / "brick.xml", tmp_path / "p")
    rows = np.loadtxt(
        project.predict(tmp_path / "toss.csv", tmp_path / "out")[0], delimiter=",", skiprows=1
    )
    np.testing.assert_allclose(rows[-1, 1:4], truth.table(BASE_POSITION)[-1], atol=0.01)


def test_friction_height_and_gravity_are_recovered_from_tosses():
    p = fitted().parameters
    assert p["floor/friction"] == pytest.approx(0.3, rel=0.05)
    assert p["floor/height"] + 0.03 * p["body/brick/size"] == pytest.approx(0.73, abs=0.002)
    assert p["world/gravity"] == pytest.approx(9.5, rel=0.01)
    assert p.std[p.index("body/brick/mass")] > 0.03  # No toss shows it.
    truths = [toss(BUILT, seed, 0.7) for seed in range(20, 26)]
    answers = predict(
        from_text(DRAWN), [hidden_after(t, 0.017) for t in truths], fitted(), bands=True
    )
    assert np.mean([distance(*pair) for pair in zip(answers, truths, strict=True)]) < 0.005


def test_training_draws_the_fitted_floor_in_place_of_a_tasks_guess():
    guess = {"floor/friction": between(0.8, 1.2)}
    population = Population(Rig(from_text(DRAWN)).catalog, fitted().plausible, varied=guess)
    draws = dict(
        zip(population.names, population.sample(np.random.default_rng(0), 200).T, strict=True)
    )
    assert np.median(draws["floor/friction"]) == pytest.approx(0.3, rel=0.1)
    assert np.std(draws["floor/friction"]) > 0
    assert np.abs(draws["floor/height"]).max() < 1e-9


@pytest.mark.parametrize("more", ["", '<contact><pair geom1="floor" geom2="brick"/></contact>'])
def test_a_brick_slides_and_rests_as_its_parameters_say(more):
    rig = Rig(from_text(BRICK.format(option="", friction=1, height=0, more=more)), 0.001)
    physics = Physics(
        rig, ["floor/friction", "floor/elliptic", "floor/height", "body/brick/size"], 1
    )
    physics.set_parameters(np.array([[0.2, 1, 0.1, 1.5]]))
    start = np.array([[0, 0, 0.145, 1, 0, 0, 0]]), np.array([[0.6, 0.8, 0, 0, 0, 0]])
    physics.place(physics.everyone, *start, np.zeros((1, 0)))
    for _ in range(800):
        physics.advance([np.zeros((1, 0))])
    travel = 1 / (2 * 0.2 * 9.81)
    np.testing.assert_allclose(physics.qpos[0, :3], [0.6 * travel, 0.8 * travel, 0.145], atol=0.005)


def test_the_friction_of_fingers_is_recovered_from_a_grip_that_slips(monkeypatch):
    monkeypatch.setattr(contact, "GENERATIONS", 2)
    settings = IdentifySettings(effects=[], known={"motor/*/gain": 1.0, "body/object/mass": 0.1})
    robot, logs = from_text(hand("pinch")), [handled("pinch", seed, 0.4) for seed in range(2)]
    assert identify(robot, logs, settings).parameters["finger/friction"] == pytest.approx(0.4, 0.1)


def test_a_tasks_own_object_meets_the_fitted_fingers_and_keeps_its_friction_on_the_table():
    rig = example_world("lift").task.rig
    physics = Physics(rig, ["finger/friction", "object/friction"], 1)
    physics.set_parameters(np.array([[0.3, 0.9]]))
    model, box = physics.batch.get_model(0), surfaces.objects(rig)[0]
    data, finger = mujoco.MjData(model), surfaces.fingers(rig)[-1]
    data.qpos = rig.home
    mujoco.mj_kinematics(model, data)
    for other, place, friction in (
        (finger, data.geom_xpos[finger].copy(), 0.3),
        (rig.floors[0], 0, 0.9),
    ):
        data.qpos[rig.object_qpos[:3]] = place
        mujoco.mj_forward(model, data)
        (first, *_) = np.flatnonzero(np.isin(data.contact.geom, [box, other]).all(axis=1))
        assert (data.contact.friction[first, 0], data.contact.dim[first]) == (friction, 4)


@pytest.mark.parametrize("more", ["", '<contact><pair geom1="paddle" geom2="object"/></contact>'])
def test_a_block_slides_on_a_palm_by_the_friction_of_fingers_and_not_its_own(more):
    block = hand("paddle").replace('size="0.02"', 'type="box" size=".05 .05 .01" priority="7"')
    rig = Rig(from_text(block.replace("<actuator>", more + "<actuator>")), 0.001)
    physics = Physics(rig, ["finger/friction", "floor/elliptic"], 1)
    physics.set_parameters(np.array([[0.2, 1]]))
    start = np.array([[0, 0, 0, 0.02, 1, 0, 0, 0]]), np.array([[0, 0.6, 0, 0, 0, 0, 0]])
    physics.place(physics.everyone, *start, np.zeros((1, 1)))
    physics.advance([np.zeros((1, 1))] * 500)
    assert physics.qpos[0, 1] == pytest.approx(0.6**2 / (2 * 0.2 * 9.81), rel=0.05)


PUSHER = """<mujoco><option timestep="0.001" integrator="implicitfast"/><worldbody>
  <geom name="table" type="plane" size="0 0 1"/>
  <body name="finger" pos="0 0 0.02"><joint name="x" type="slide" axis="1 0 0"/>
    <geom name="finger" size="0.01" mass="0.2"/></body>
  <body name="box" pos="0.1 0 0.02"><freejoint/>
    <geom name="box" type="box" size="0.04 0.04 0.02" mass="0.2"/></body>
</worldbody><actuator><position name="x" joint="x" kp="200" kv="10"/></actuator></mujoco>"""


def test_a_tracked_object_starts_where_it_was_logged_and_is_predicted():
    start = [0, 0.2, 0, 0.02, 1, 0, 0, 0], np.zeros(7)
    truth = plain_log(PUSHER, lambda t: [0.2 * t], 1.5, ["x"], bodies=["box"], start=start)
    answer = predict(from_text(PUSHER), [hidden_after(truth, 0.4)])[0]
    assert truth.channels["box.position_x"][-1] > 0.3
    assert distance(answer, truth, ["box.position_x", "x.position"]) < 0.002


def test_what_the_log_passes_through_does_not_collide_and_is_named():
    truth = plain_log(PUSHER.replace('pos="0.1 0', 'pos="9 0'), lambda t: [0.2 * t], 1, ["x"])
    answer = predict(from_text(PUSHER), [hidden_after(truth, 0.55)])[0]
    assert distance(answer, truth, ["x.position"]) < 0.001
    assert "box and finger" in answer.notes[0] or "finger and box" in answer.notes[0]


def test_a_fit_of_format_1_predicts_in_free_space_as_it_was_fitted():
    stored = Fit.load(Path(__file__).parents[1] / "project/stored/format_2/fit/fit.json")
    fit = replace(stored, parameters=NOTHING, observer={}, residual=())
    answer = predict(
        from_text(PUSHER),
        [hidden_after(plain_log(PUSHER, lambda t: [0.2 * t], 1, ["x"]), 0.1)],
        fit,
    )
    free = plain_log(PUSHER.replace('pos="0.1 0', 'pos="9 0'), lambda t: [0.2 * t], 1, ["x"])
    assert distance(answer[0], free, ["x.position"]) < 0.0005
