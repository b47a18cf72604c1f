"""NumPy's code gives NumPy's results when JAX compiles it."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robots import example_world

from realgap.sim import lidar
from realgap.sim.backends.traced import Generator, Traced, plain
from realgap.sim.catalog import Values


def in_place(a, b):
    view, copy, before = a[:, 1:], a[:, [0, 2]], a.copy()
    view[..., 0], view[1:, 1] = b[:, 0], 7
    a *= [1, 2, 3]
    copy += view
    a[np.array([0, 2])[:, None], [0, 1]] -= b[:2, :2]
    b[a[:, 0] > 0] = 5
    whole, b[:, 1] = np.divmod(np.clip(before[:, 0], 0.25, 2), 1)
    stacked = np.hstack([view, np.ones((4, 1))], dtype=np.float32)
    cube, run = np.stack([a, b, a * b], axis=2), np.array([1, 2])
    cube[np.arange(4)[:, None], run] += cube[:, [0, 1]]
    runs = cube[1, :, run], cube[run, :, 0], cube[:, run, 1], cube[:, np.array([True, False, True])]
    return *runs, a, b, view, copy, before, whole, np.linalg.norm(stacked, axis=1), *a.T


compiled = jax.jit(lambda a, b: plain(in_place(Traced(a), Traced(b))))


@settings(max_examples=20, deadline=None)
@given(st.lists(st.integers(-40, 40), min_size=24, max_size=24))
def test_views_copies_and_assignments_behave_as_in_numpy(numbers):
    a, b = np.float32(numbers).reshape(2, 4, 3) / 8
    for found, expected in zip(compiled(a, b), in_place(a.copy(), b.copy()), strict=True):
        np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize("use", [bool, np.asarray, lambda x: np.zeros(1).__iadd__(x)])
def test_what_cannot_be_compiled_is_an_error_and_never_a_constant(use):
    with pytest.raises(TypeError):
        jax.eval_shape(lambda x: use(Traced(x)), np.ones(1))


def with_chance(function, *given):
    counting, rng = Generator(), np.random.default_rng(1)
    jax.eval_shape(lambda *given: plain(function(counting, *given)), *given)
    uniform, normal = counting.used.values()
    chance = {"uniform": rng.random(uniform), "normal": rng.standard_normal(normal)}
    return jax.jit(lambda own, *given: plain(function(Generator(own), *given)))(chance, *given)


def test_draws_have_the_distributions_of_numpys():
    def draws(rng, shape=(20_000, 2)):
        plain_ones = rng.random(shape), rng.random(shape), rng.exponential(3, shape)
        shifted = rng.uniform([-1, 2], 5, shape), rng.normal([1, 2], 3, shape)
        return *plain_ones, *shifted, rng.integers(2, 9, shape), rng.chisquare(np.full(shape, 4.0))

    found = with_chance(draws)
    assert abs(np.corrcoef(found[0].ravel(), found[1].ravel())[0, 1]) < 0.03
    for ours, numpys in zip(found, draws(np.random.default_rng(0)), strict=True):
        levels = [np.quantile(np.asarray(x), [0.1, 0.5, 0.9], axis=0) for x in (ours, numpys)]
        np.testing.assert_allclose(*levels, atol=0.1 * numpys.std())


def test_the_compiled_lidar_sees_what_numpys_does_with_the_same_faults():
    rng, count = np.random.default_rng(0), 200
    pose, posts = rng.uniform(-3, 3, (count, 3)), rng.uniform(-5, 5, (count, 6, 4))
    posts[..., 2:] = rng.uniform(0.05, 0.6, (count, 6, 2))
    catalog, ids = example_world("navigate").task.rig.catalog, np.arange(count)
    faults = {"divergence": 0.02, "noise": 0.03, "loss": 0.5, "phantoms": 0.01}

    def scans(*active):
        values = Values(catalog, [f"lidar/{name}" for name in faults], count)
        values.write(np.tile([faults[name] * (name in active) for name in faults], (count, 1)), ids)

        found = with_chance(
            lambda rng, pose: lidar.scan(Traced(pose), posts, values, ids, rng), pose
        )
        return found, lidar.scan(pose, posts, values, ids, rng)

    found, clean = scans("divergence")
    assert np.mean(np.abs(found - clean) > 1e-3) < 1e-4 and np.mean(clean < lidar.RANGE) > 0.1
    for fault in ("noise", "loss", "phantoms"):
        ours, numpys = (np.abs(each - clean).mean() for each in scans("divergence", fault))
        assert ours == pytest.approx(numpys, 0.15)
