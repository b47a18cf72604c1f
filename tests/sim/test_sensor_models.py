"""Sensor models against closed forms, in NumPy and compiled by JAX."""

from functools import partial

import jax
import numpy as np
import pytest
from robots import from_text
from sim.test_imu import MODEL

from realgap.core import rotation
from realgap.sim import sensor_models as models
from realgap.sim.imu import site_motion
from realgap.sim.rig import Rig

A = np.array
QUARTER = A([1, 0, 0, 1]) / np.sqrt(2)  # a quarter turn about z
START, END = A([0, 0, 0, 1.0, 0, 0, 0]), A([1, 1, 0, *QUARTER])
KNOWN = [
    (models.gauss_markov, (A(1.0), A(2.0), A(1 / np.log(2)), 1.0, A(1.0)), 0.5 + np.sqrt(3)),
    (models.warm_up, (A(2.0), A(60.0)), 2 - 2 / np.e),
    (models.heavy_tails, (A(6.0), A(16.0)), 0.5),
    (models.quantise, (A([0.26, -0.74, 0.3]), A([0.5, 0.5, 0])), [0.5, -0.5, 0.3]),
    (
        models.sample_and_hold,
        (np.zeros(3), np.ones(3), A([0, 0.25, 0.25]), A(0.3), A([False, False, True]), 0.1),
        [[0, 1, 0], [0.1, 0.05, 0.05]],
    ),
    (models.accelerometer, (QUARTER, A([1.0, 0, 0]), A([0, 0, -9.81])), [0, -1, 9.81]),
    (models.wheel_odometry, (np.zeros(3), START, END, A(2.0), A(0.0)), [2, 2, np.pi / 2]),
    (rotation.between, (START[3:], QUARTER), [0, 0, np.pi / 2]),
    (rotation.yaw, (QUARTER,), np.pi / 2),
]


@pytest.mark.parametrize("compile_", [lambda f: f, jax.jit], ids=["numpy", "jax"])
@pytest.mark.parametrize(("model", "given", "expected"), KNOWN, ids=[k[0].__name__ for k in KNOWN])
def test_a_model_gives_its_closed_form(compile_, model, given, expected):
    before = [np.copy(value) for value in given]
    assert np.array(compile_(model)(*given)) == pytest.approx(np.array(expected), abs=1e-5)
    assert all(np.array_equal(*pair) for pair in zip(before, given, strict=True))


def test_a_sites_motion_is_the_same_under_jit():
    rig, rng = Rig(from_text(MODEL.format(free="<freejoint/>"))), np.random.default_rng(0)
    qpos, qvel = rng.normal(size=(4, rig.model.nq)), rng.normal(size=(4, rig.model.nv))
    qpos[:, 3:7] = QUARTER
    motion = partial(site_motion, rig.model, rig.imu)
    assert np.hstack(jax.jit(motion)(qpos, qvel)) == pytest.approx(
        np.hstack(motion(qpos, qvel)), abs=1e-4
    )
