import base64
import zlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import example, example_world
from toys import pole_world, servo

from realgap.core import rotation
from realgap.env.mdp import quantities
from realgap.env.rollout import run_trials
from realgap.identify.pose import Layout
from realgap.play.recorder import Recorder
from realgap.render.film import UNIT, Film, Packed
from realgap.report.films import replayed
from realgap.report.summary import summarise
from realgap.sim.rig import Rig
from realgap.sim.variation import between
from realgap.validate.settings import ValidateSettings
from realgap.validate.verdict import Verdict, gate_trials, judge


def unpacked(packed):
    steps = np.frombuffer(zlib.decompress(base64.b64decode(packed.data)), "<i4")
    return steps.reshape(-1, packed.columns).cumsum(axis=0) * packed.unit


@given(st.integers(0, 1000))
def test_packing_loses_only_what_it_rounds(seed):
    rows = np.random.default_rng(seed).normal(0, 100, (30, 4))
    assert np.abs(unpacked(Packed.of(rows)) - rows).max() <= UNIT / 2


def test_the_film_holds_the_trials_that_went_worst():
    world, settings = pole_world(**{"motor/*/gain": between(0.3, 1)}), ValidateSettings(trials=30)
    recorder, angles = Recorder(30), []

    def watch(env, running):
        recorder(env, running)
        angles.append(env.sim.qpos[:, 0].copy())

    trials = gate_trials(world, servo(world), settings, watch)
    telling = judge(world, trials, settings).telling
    clips, gains = recorder.film(telling).clips, trials.parameters[:30, 0]
    assert [success for *_, success in telling] == [False, False, False, True]
    assert gains[telling[0][1]] < np.quantile(gains, 0.2)
    for clip, (_, row, _) in zip(clips, telling, strict=True):
        w, _, y, _ = unpacked(clip.layers[0].poses)[:, 3:].T
        np.testing.assert_allclose(2 * np.arctan2(y, w), np.array(angles)[::2, row], atol=1e-3)


def test_the_film_holds_each_trials_own_object():
    world, recorder = example_world("lift"), Recorder(3)
    world = replace(world, task=replace(world.task, seconds=0.04))
    idle = lambda values: np.zeros((3, len(world.task.interface.commands)))  # noqa: E731
    trials = run_trials(world, idle, 3, [0], watch=recorder)
    film = recorder.film([("", row, False) for row in range(3)])
    for clip, robot in zip(film.clips, trials.parameters, strict=True):
        (mesh,) = (mesh for _, mesh, (red, green, _) in clip.layers[0].parts if red > 4 * green)
        width = np.ptp(unpacked(film.meshes[mesh][0])[:, 0])
        assert width == pytest.approx(robot[world.population.names.index("object/width")], rel=0.03)


def test_a_stored_film_opens(request):
    film = Film.load(request.path.parent / "stored" / "film.json")
    (vertices, faces), poses = film.meshes[0], unpacked(film.clips[0].layers[0].poses)
    assert unpacked(faces).max() < len(unpacked(vertices)) and film.clips[0].viewpoint.distance > 0
    np.testing.assert_allclose(np.linalg.norm(poses[:, 3:7], axis=1), 1, atol=1e-3)


def test_a_flight_is_replayed_with_its_attitude():
    layout, rng = Layout.of(Rig(drone := example("fly"))), np.random.default_rng(0)
    logged = np.dstack([rng.random((4, 5, 3)), rotation.from_vector(rng.normal(0, 0.5, (4, 5, 3)))])
    errors = rng.normal(0, 0.2, (4, 5, 6))
    curves = {"measured": logged, "model": layout.moved(logged, errors), "fit": logged.copy()}
    np.testing.assert_allclose(layout.difference(curves["model"], logged), errors)
    curves["fit"][:, 2] = np.nan  # a gap in the log
    examples = {"titles": "abcd", "spacing": 0.02, "poses": curves | {"channels": layout.channels}}
    log, nominal, fitted = (
        unpacked(layer.poses) for layer in replayed(drone, examples).clips[1].layers
    )
    np.testing.assert_allclose([log, nominal], [logged[1], curves["model"][1]], atol=1e-4)
    np.testing.assert_allclose(fitted[2, :3], logged[1, [1, 3], :3].mean(axis=0), atol=1e-4)


def test_a_final_metric_counts_episodes_and_not_steps():
    world = pole_world()
    late = lambda state: (state.step > 90) & (np.arange(4) < 3)  # noqa: E731
    metrics = {"steps": late, "episodes": quantities.final(late)}
    world = replace(world, task=replace(world.task, metrics=metrics))
    found = run_trials(world, servo(world).network, 4, [0]).metrics
    assert found["steps"].mean() == pytest.approx(0.075) and found["episodes"].mean() == 0.75


@pytest.mark.parametrize(
    ("successes", "interval", "changes", "answer", "step"),
    [
        (99, (0.95, 1.0), {}, "Probably.", "realgap deploy"),
        (99, (0.95, 1.0), {"fit": None}, "In simulation", "realgap record"),
        (99, (0.95, 1.0), {"expected": (0.2, 1)}, "In simulation", "realgap record"),
        (99, (0.95, 1.0), {"stale": {"train": ["[task]"]}}, "out of date", "realgap train"),
        (92, (0.85, 0.96), {}, "Too close", "`trials`"),
        (50, (0.4, 0.6), {}, "No.", "--steps 19000"),
        (50, (0.4, 0.6), {"training": None}, "No.", "worst trials"),
        (0, (0, 0), {"verdict": None}, "Not tested", "realgap validate"),
    ],
)
def test_the_first_screen_answers(successes, interval, changes, answer, step):
    known = successes, 100, interval, 0.9, "", 0, 0, {}, {}, changes.get("expected")
    page = {"verdict": Verdict(interval[0] >= 0.9, *known), "task": "walk", "stale": {}}
    page |= {"fit": SimpleNamespace(warnings=()), "study": None, "real": None, "engines": None}
    page["training"] = SimpleNamespace(steps=9300, converged=False)
    summary = summarise(page | changes)
    assert answer in summary.answer and step in summary.step
