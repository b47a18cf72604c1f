"""A policy whose command is where the red spot is, and pictures of such a spot."""

from dataclasses import replace
from functools import cache

import numpy as np

from realgap.core.interface import Wiring
from realgap.core.policy import Policy
from realgap.core.program import op

SHAPE = (16, 16, 3)


def spot(x, height=16, width=16):
    """Red at `x` half-heights to the right of the middle, and blue as far to the left."""
    down, across = (np.mgrid[:height, :width] + 0.5) * 2 / height
    right, up = across - width / height, 1 - down
    red, blue = (np.exp(-((right - at) ** 2 + up**2) / 0.05) for at in (x, -x))
    return np.float32(np.dstack([red, 0 * red, blue]))


@cache
def chaser():
    wires = Wiring(["pan.position"], [], ["pan.command"], 0.02, SHAPE)
    redness = {"weight": np.reshape([12, 0, 0], (1, 1, 3, 1)), "bias": 0, "stride": 1}
    maps = wires.apply("convolve", "image", size=256, shape=SHAPE, **redness)
    point = wires.apply("keypoints", wires.apply("relu", maps), size=3, shape=(16, 16, 1))
    interface = wires.finish([point, wires.read(["pan.position"])], "applied", -1, 1)
    policy = Policy(interface, (op("select", ["observation"], "action", columns=[0]),))
    images = np.float16([spot(x) for x in (-0.5, 0.2, 0.7)]).reshape(3, -1)
    given = [np.zeros((3, 1)), np.zeros((3, 0)), np.zeros((3, 1)), images]
    command, memory = policy.step(*given)
    given[2][1:] = memory[:-1]
    vectors = dict(zip(interface.inputs, map(np.float32, given), strict=True))
    return replace(policy, test_vectors=vectors | {"command": command})
