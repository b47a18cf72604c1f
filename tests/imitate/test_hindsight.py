"""Where the object was, from where the gripper closed."""

from types import SimpleNamespace

import numpy as np
import pytest

from realgap.core.errors import InputError
from realgap.core.vision import centres
from realgap.learn.imitate.hindsight import _held, _varied
from realgap.sim.camera import Camera

JAW = SimpleNamespace(motors=[0], open=np.ones(1), closed=np.zeros(1))
JAW.robot = SimpleNamespace(actuators=[SimpleNamespace(name="jaw")])


def held(commands):
    demo = SimpleNamespace(name="take", commands=np.array(commands, float)[:, None])
    interface = SimpleNamespace(commands=("jaw.command",), period=0.1)
    return np.flatnonzero(_held(demo, JAW, interface)).tolist()


def test_the_grasp_is_the_longest_closing_after_an_opening():
    assert held([0] * 9 + [1, 1, 0, 1] + [0.3] * 6 + [1]) == [16, 17, 18]
    with pytest.raises(InputError, match="take the gripper never closes"):
        held([0, 0, 0, 1, 1])


def test_the_place_moves_with_the_picture():
    camera = Camera("colour", "world", (0, 0, 1), (1, 0, 0), field=90, size=32)
    image = np.zeros((20, 32, 32, 3), np.float32)
    image[:, 10, 20] = 0.5
    truth = np.tile([*0.2 * centres(32, 32)[10 * 32 + 20], -0.2], (20, 1))
    varied = _varied(camera, image.reshape(20, -1), truth, np.random.default_rng(0))
    found = centres(32, 32)[varied["image"].reshape(20, -1, 3)[..., 0].argmax(axis=1)]
    np.testing.assert_allclose(varied["truth"][:, :2], 0.2 * found, atol=1e-6)
    assert len(np.unique(found, axis=0)) > 5
