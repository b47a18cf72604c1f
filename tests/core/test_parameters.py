from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from realgap.core import inertia, rotation
from realgap.core.errors import InputError
from realgap.core.parameters import Parameters

seeds = st.integers(0, 10_000)


def cloud(rng):
    """The ten numbers of some point masses, summed by their definition."""
    mass, (x, y, z) = rng.random(6), rng.normal(0.1, 0.2, (3, 6))
    terms = [x**0, x, y, z, y * y + z * z, x * x + z * z, x * x + y * y, -x * y, -x * z, -y * z]
    return np.array(terms) @ mass


def plain(names, mean, covariance, low=-np.inf):
    size = len(names)
    bounds = np.broadcast_to(low, size).astype(float), np.full(size, np.inf)
    return Parameters(tuple(names), ("1",) * size, np.array(mean), np.array(covariance), *bounds)


@given(seeds)
def test_matter_is_valid_and_packs_back(seed):
    body = cloud(np.random.default_rng(seed))
    assert np.all(inertia.walls(body) @ body > 0)
    np.testing.assert_allclose(inertia.pack(*inertia.unpack(body)), body, atol=1e-12)


def test_a_broken_triangle_inequality_is_found_and_mended():
    body = inertia.pack(2.0, np.array([0.1, 0, 0.2]), np.diag([1.0, 1.0, 2.5]))
    assert (inertia.walls(body) @ body).min() == pytest.approx(-0.25)
    mended = inertia.made_valid(body)
    assert (inertia.walls(mended) @ mended).min() > 0


@given(seeds)
def test_drawn_bodies_obey_the_triangle_inequality(seed):
    rng = np.random.default_rng(seed)
    body, names = cloud(rng), [f"body/a/{quantity}" for quantity in inertia.QUANTITIES]
    belief = plain(names, body, np.diag((0.3 * body) ** 2), [0.1] + [-np.inf] * 9)
    draws = belief.sample(rng, 50)
    moments = np.linalg.eigvalsh(inertia.unpack(draws)[2])
    assert np.all(moments[:, 0] + moments[:, 1] >= moments[:, 2] * (1 - 1e-4))
    assert len(np.unique(draws[:, 0])) > 40


def test_a_bound_does_not_spoil_a_well_known_sum():
    belief = plain("ab", [0.0, 5.0], [[1.0001, -1], [-1, 1.0001]], low=0)
    draws = belief.sample(np.random.default_rng(0), 4000)
    assert draws.min() >= 0
    assert draws.sum(axis=1).std() < 0.02
    assert draws[:, 0].mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.04)  # half-normal


def test_intervals_subsets_and_storage():
    belief = plain("abc", [1.0, 2.0, 3.0], np.diag([1.0, 4.0, 0.0]), low=0)
    np.testing.assert_allclose(belief.interval(0.9), [[0, 0, 3], [2.645, 5.29, 3]], atol=1e-3)
    joined = belief.only(["b"]) + replace(belief.only(["a"]), names=("d",))
    again = Parameters.from_dict(joined.to_dict())
    assert (again["b"], again["d"], again.std.tolist()) == (2, 1, [2, 1])
    assert np.isinf(again.high).all()
    with pytest.raises(InputError, match="Choose from: a, b, c"):
        belief["z"]


@given(seeds)
def test_rotations_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    (a, b), vector = rng.normal(0, 1, (2, 3)), rng.normal(0, 1, 3)
    p, q = rotation.from_vector(a), rotation.from_vector(b)
    first, second = Rotation.from_rotvec(a), Rotation.from_rotvec(b)
    turned = rotation.rotate(rotation.multiply(p, q), vector)
    np.testing.assert_allclose(turned, (first * second).apply(vector), atol=1e-12)
    np.testing.assert_allclose(
        rotation.between(p, q), (first.inv() * second).as_rotvec(), atol=1e-9
    )
    assert rotation.yaw(p) == pytest.approx(first.as_euler("ZYX")[0])
