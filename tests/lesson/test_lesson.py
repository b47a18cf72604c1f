import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib.image import imread

from realgap import InputError
from realgap.lesson.experiments import run_experiments
from realgap.lesson.grid import Grid
from realgap.lesson.learner import q_learning
from realgap.lesson.options import Options
from realgap.lesson.telling import tell

FLOOR = Grid(Options.map, 10, 1, 100)


@pytest.fixture(scope="module")
def experiments():
    return run_experiments(Options())


@pytest.fixture
def cli(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    return lambda arguments: cli("lesson", *arguments.split())


def worth(steps):
    """Of a cell that many steps from the goal: the costs on the way, then the prize."""
    return 10 * 0.9 ** (steps - 1) - (1 - 0.9 ** (steps - 1)) / 0.1


def test_every_seed_learns_the_values_of_value_iteration_on_a_path_of_six_steps(experiments):
    first = experiments[0]
    assert [divmod(k, 4) for k, kind in enumerate(FLOOR.cells) if kind == "#"] == [(1, 1), (2, 1)]
    for values, route in zip(first.values, first.routes, strict=True):
        assert (route[0], route[-1], len(route) - 1) == (0, 15, 6)
        learned, true = (table[list(route[:-1])].max(axis=1) for table in (values, first.truth))
        assert np.allclose(true, worth(np.arange(6, 0, -1)))
        assert np.allclose(learned, true, atol=1e-3)


def test_the_results_bear_out_what_the_lesson_says(experiments):
    dry, few, free, surprised, prepared, naive, wary = experiments
    reward = {e: e.tests[:, 1].mean() for e in experiments}
    assert few.steps.count(None) > 40
    assert (
        reward[free] == reward[dry] == 5 and free.lengths[:, :5].mean() > dry.lengths[:, :5].mean()
    )
    assert surprised.promised == 5 > reward[surprised] + 1 and surprised.tests[:, 0].min() > 0.99
    assert prepared.promised == reward[prepared] < reward[surprised]
    calm = [q_learning(prepared.school, 500, 0.1, 0.9, 0.2, seed)[0] for seed in range(20)]
    assert np.mean([prepared.world.test(values)[1] for values in calm]) > reward[prepared]
    assert set(naive.steps) == {3} and wary.steps.count(7) > 35
    assert len(wary.world.route(wary.truth)) - 1 == 7
    assert wary.promised < naive.promised and reward[wary] > reward[naive] + 10
    assert "More than this" in tell(Options(), experiments)


def test_the_exact_test_agrees_with_a_robot_that_walks():
    grid, rng = Grid("S.H/..G", 10, 1, 20, slip=0.3), random.Random(0)
    values, earned = np.eye(4)[[1, 2, 0, 1, 1, 0]], []  # right, down, right
    for _ in range(20_000):
        place, total = 0j, 0
        while place not in (2, 2 + 1j):
            move = 1j if place == 1 else 1
            move *= rng.choices([1, 1j, -1j], [0.7, 0.15, 0.15])[0]
            if 0 <= (place + move).real <= 2 and 0 <= (place + move).imag <= 1:
                place += move
            total += {2: -20, 2 + 1j: 10}.get(place, -1)
        earned.append((place != 2, total))
    error = np.std(earned, axis=0) / np.sqrt(len(earned))
    assert (np.abs(grid.test(values) - np.mean(earned, axis=0)) < 3 * error).all()


def test_the_learner_feels_the_slips_that_the_model_states():
    slippery = replace(FLOOR, plan="S.G", slip=0.4)
    learned = q_learning(slippery, 3000, 0.01, 0.9, 0.5, 0)[0]
    assert np.allclose(learned.max(axis=1), slippery.value_iteration(0.9).max(axis=1), atol=0.35)


@settings(max_examples=20)
@given(st.dictionaries(st.integers(0, 9), st.sampled_from("#H"), max_size=3))
def test_on_any_map_value_iteration_knows_the_distance(marks):
    cells = "S" + "".join(marks.get(k, ".") for k in range(10)) + "G"
    try:
        grid = Grid("/".join(cells[k : k + 4] for k in (0, 4, 8)), 10, 1, 100)
    except InputError:
        assume(False)
    truth = grid.value_iteration(0.9)
    assert truth[0].max() == pytest.approx(worth(grid.shortest))
    assert len(grid.route(truth)) - 1 == grid.shortest


def test_options_change_the_lesson_and_it_draws_a_figure(cli, tmp_path):
    status, shown, _ = cli("--seeds 4 --episodes 150 --map s..../####./g.... --train-slip 0")
    assert status == 0 and "4 take 10 steps" in shown and "More than this" not in shown
    assert "another route for 0 of 4 seeds" in " ".join(shown.split())
    assert imread(tmp_path / "realgap-lesson.png").std() > 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--slip 20", "--slip cannot be 20"),
        ("--alpha nan", "--alpha cannot be nan"),
        ("--seeds 0", "--seeds cannot be 0"),
        ("--map S../.G", "rows of one length"),
        ("--hazard-map SHG", "no way from S to G"),
        ("--out realgap.toml", "End --out in .png"),
    ],
)
def test_mistakes_are_named(cli, arguments, message):
    status, _, error = cli(arguments)
    assert status == 2 and message in error
