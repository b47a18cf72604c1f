"""Nothing that is not finite gets past learning, whichever way it enters."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from finetune.test_finetune import MODEL, OWN, QUICK
from robots import ROD
from toys import edit, pole_project, pole_world, servo

import realgap
from realgap import InputError, Policy
from realgap.core.program import op, run
from realgap.env.rollout import record_vectors
from realgap.learn import train as training
from realgap.learn.distill.smaller import distill
from realgap.learn.networks import student
from realgap.learn.settings import TrainSettings
from realgap.learn.supervised import Supervised, action_error
from realgap.project.world import world

WORLD = pole_world()
TINY = TrainSettings(robots=8, horizon=4, steps=320, actor=[4], critic=[4], minibatches=1, epochs=1)


def spoiled(calls, value=np.nan, shape=()):
    """Zeros, but for one episode at one call."""
    count = itertools.count()

    def term(state):
        values = np.zeros((len(state.step), *shape))
        values[0] = value if next(count) == calls else 0
        return values

    return term


def changed(**fields):
    return replace(WORLD, task=replace(WORLD.task, **fields))


def with_goal():
    term = spoiled(5, shape=(1,))

    def update(state):
        state.goal[:] = term(state)

    return changed(interface=replace(WORLD.task.interface, goals=("height",)), update=update)


def with_observation():
    own = WORLD.task.interface
    zero = op("affine", ["observation"], "zero", scale=0, offset=0)
    ops = (*own.observe, zero, op("reciprocal", ["zero"], "observation"))
    return changed(interface=replace(own, observe=ops))


def with_parameter():
    spoilt = pole_world()
    spoilt.population.names = ("sensor/pivot.position/drift",)
    spoilt.population.sample = lambda rng, count, *_: np.full((count, 1), np.nan)
    return spoilt


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: changed(terms={"mine": (1.0, spoiled(5))}), "mine"),
        (lambda: changed(terms={"mine": (1.0, spoiled(5, np.inf))}), "mine"),
        (lambda: changed(terms={"mine": (1.0, spoiled(5, 1e39))}), "mine"),
        (lambda: changed(terms={"huge": (1.0, spoiled(5, 1e30))}), "an update of the networks"),
        (lambda: changed(privileged=spoiled(9, shape=(2,))), "privileged"),
        (lambda: changed(metrics={"odd": spoiled(5)}), "odd"),
        (with_goal, "goal"),
        (with_observation, "observation"),
        (with_parameter, "drift"),
    ],
)
def test_training_stops_and_names_where_it_entered(make, words):
    with pytest.raises(InputError, match=words):
        training.train(make(), TINY)


def test_the_last_good_checkpoint_stands_and_a_spoiled_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "ROUND", 64)
    settings = TINY.model_copy(update={"stop_at": 2})

    def weights(term, folder=None):
        own = changed(terms={**WORLD.task.terms, "mine": (1.0, term)})
        return training.train(own, settings, folder)[0].network[-1].constants["weight"]

    with pytest.raises(InputError, match="mine"):
        weights(spoiled(20), tmp_path)
    stored = dict(np.load(file := tmp_path / "checkpoint.npz"))
    assert json.loads(str(stored["record"]))["steps"] == 128
    np.testing.assert_array_equal(weights(spoiled(-1), tmp_path), weights(spoiled(-1)))
    stored["arr_0"][0] = np.nan
    np.savez(file, **stored)
    with pytest.raises(InputError, match=r"checkpoint.npz is damaged .*not finite"):
        weights(spoiled(-1), tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_student_is_not_taught_what_is_not_finite():
    with pytest.raises(InputError, match="goal"):
        distill(with_goal(), servo(WORLD).network, [4], steps=8192)
    seen = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
    descent = Supervised(student(seen, [4], 1, np.random.default_rng(0)), action_error)
    with pytest.raises(InputError, match="'wanted' is not finite"):
        descent.step({"observation": seen, "wanted": np.full((8, 1), np.nan)}, 0.1)
    steep = Supervised(
        student(seen, [4], 1, np.random.default_rng(0)),
        lambda values: (0 * values["action"]).sum() ** 0.5,
    )
    with pytest.raises(InputError, match="an update"):  # Its loss is 0, and its slope is not.
        steep.step({"observation": seen}, 0.1)
        _ = steep.ops


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return pole_project(tmp_path_factory.mktemp("finite"))


def export(project, *network):
    own = world(project)
    vectors = record_vectors(own, lambda values: run(network, values)["action"], 20)
    Policy(own.task.interface, network, vectors).save(project.path / "train" / "policy.json")
    return project.export()


def dense(source, weight, bias=0.0):
    return op("dense", [source], "action", weight=weight, bias=[bias])


def test_export_refuses_a_policy_that_is_not_finite_or_ignores_its_readings(project):
    with pytest.raises(InputError, match="not finite"):
        export(project, dense("observation", [[np.nan], [1]]))
    for deaf in (dense("observation", [[0], [0]], 0.3), dense("memory", [[-0.9]], 0.1)):
        with pytest.raises(InputError, match="do not change at all"):
            export(project, deaf)
    assert not (project.path / "export").exists()
    assert (export(project, dense("observation", [[1e-6], [0]])) / "policy.onnx").exists()


ONCE_NAN = """import itertools
from dataclasses import replace

import numpy as np
from realgap.tasks import built_in

CALLS = itertools.count(1)


def once_nan(state):
    value = np.zeros(len(state.action))
    value[0] = np.nan if next(CALLS) == 20 else 0
    return value


def swing(robot, settings, timestep):
    task = built_in("swing-up", robot, settings, timestep)
    return replace(task, terms={**task.terms, "once_nan": (0.01, once_nan)})
"""


def test_one_nan_from_a_users_term_ends_train_and_leaves_nothing_to_export(tmp_path, cli):
    (tmp_path / "rod.xml").write_text(ROD)
    project = realgap.init(tmp_path / "rod.xml", tmp_path / "p", task="swing-up", say=str)
    (project.path / "task.py").write_text(ONCE_NAN)
    edit(project, {'name = "swing-up"': 'name = "task.py:swing"'})
    code, _, error = cli("train", project.path, "--steps", 20_000)
    assert code == 2 and "once_nan" in error
    assert cli("export", project.path)[0] == 2 and not (project.path / "export").exists()


def test_a_candidate_that_is_not_finite_never_reaches_the_robot(tmp_path, monkeypatch):
    (tmp_path / "arm.xml").write_text(MODEL)
    project = realgap.init(tmp_path / "arm.xml", tmp_path / "p", task="reach", say=str)
    (project.path / "realgap.toml").write_text(QUICK)
    (project.path / "own.py").write_text(OWN)

    def route(correction, *_):
        yield "spoiled", replace(correction, trim=correction.trim + np.nan).policy()

    monkeypatch.setattr("realgap.finetune.routes.residual_route", route)
    options = {"controller": "own.py:aim", "driver": "own.py:Arm", "rehearse": False}
    summary = project.finetune(seconds=100, **options)
    assert "not finite" in summary.stopped and not project.record("train")
    assert {episode["policy"] for episode in summary.episodes} == {"base"}
