"""A step with an image, in onnxruntime and in C."""

from dataclasses import replace

import numpy as np
import pytest
from export.policies import STRICT
from robots import ROD, from_text
from seeing import SHAPE, chaser

from realgap.core.program import op
from realgap.core.vision import convolved
from realgap.export.c_step import to_c
from realgap.export.compiler import HostStep
from realgap.export.onnx_step import onnx_step, to_onnx


def test_layers_of_every_shape_match_numpy_and_the_self_test_sees_them():
    rng, shape, source, ops = np.random.default_rng(0), SHAPE, "image", []
    for k, (kernel, stride) in enumerate([((5, 5), 1), ((3, 4), 2), ((2, 1), 1), ((7, 3), 3)]):
        weight = rng.normal(0, 0.3, (*kernel, shape[2], 2 + k))
        layer = {"weight": weight, "bias": rng.normal(size=2 + k), "stride": stride}
        ops.append(op("convolve", [source], f"sum{k}", shape=shape, **layer))
        shape, source = convolved(shape, weight, stride), f"layer{k}"
        ops.append(op("keypoints", [f"sum{k}"], f"points{k}", shape=shape))
        ops.append(op("relu", [f"sum{k}"], source))
    ops.append(op("concat", [step.output for step in ops], "next_memory"))
    base, images = chaser().interface, rng.random((4, *SHAPE), np.float32)
    act = (*(step for step in base.act if step.output != "next_memory"), *ops)
    policy, given = replace(chaser(), interface=replace(base, act=act)), [np.zeros((4, 1))] * 3
    wanted = policy.step(*given, images)[1]
    given[1:] = np.zeros((4, 0)), np.zeros(wanted.shape)
    vectors = policy.test_vectors | {"memory": np.float32(given[2][:3])}
    interface = replace(policy.interface, memory_size=wanted.shape[1])
    policy = replace(policy, interface=interface, test_vectors=vectors)
    sources = to_c(policy, from_text(ROD))
    assert "void policy_step(" not in sources["policy.h"] + sources["policy.c"]
    compiled = HostStep(sources, 1, [*STRICT, "-O0"])
    for step in (compiled, onnx_step(to_onnx(policy))):
        assert step(*given, images)[1] == pytest.approx(wanted, abs=1e-4)
    assert compiled.self_test() == 0
    sources["policy.c"] = sources["policy.c"].replace("(height - 2 * row - 1)", "(2 * row)")
    assert HostStep(sources, 1, [*STRICT, "-O0"]).self_test() == 1
