"""The generated C itself: each kind of operation, names, flags and the self-test."""

import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from export.policies import STRICT, WARNINGS, lively
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from robots import ROD, example, from_text
from scipy import special

from realgap.core.interface import Interface
from realgap.core.operations import KINDS
from realgap.core.policy import Policy
from realgap.core.program import network, op, run
from realgap.export.c_ops import _packed
from realgap.export.c_step import to_c
from realgap.export.compiler import BARE, ZIG, HostStep
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.export.shrinking import quantised

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")
RNG = np.random.default_rng(0)
X, NAN = ["readings"], np.nan
LAYER = op("dense", ["bounded"], "rounded", weight=RNG.normal(0, 1, (7, 3)), bias=[1, 2, 3])
KERNEL = RNG.normal(0, 1, (3, 2, 1, 2))
EVERY_KIND = (
    op("select", X, "quat", columns=[0, 1, 2, 3]),
    op("select", X, "vector", columns=[6, -2, 4]),
    op("select", X, "one", columns=[2]),
    op("select", X, "none", columns=[]),
    op("concat", ["vector", "none", "one", "vector"], "joined"),
    op("affine", ["one"], "spread", scale=[2, -1, 0], offset=0.5),
    op("clip", X, "bounded", low=-6, high=6),
    op("clip", ["vector"], "half bounded", low=[-np.inf, 0, 1], high=[1, np.inf, 0]),
    op("replace_nan", X, "known", value=np.arange(7)),
    op("replace_nan", X, "still unknown", value=NAN),
    op("add", ["readings", "joined"], "sum"),
    op("multiply", ["one", "vector"], "product"),
    *(op(kind, X, kind) for kind in ("sin", "cos", "tanh", "relu", "reciprocal", "fraction")),
    *(op(kind, X, kind) for kind in ("elu", "sigmoid", "softplus", "erf", "sqrt", "negative")),
    op("least", X, "nearest", columns=[[0, 1, 2], [5, 4, 3], [6, 6, 6]]),
    op("unrotate", ["quat", "vector"], "turned"),
    op("dense", X, "mixed", weight=RNG.normal(0, 1, (7, 2)), bias=0.5),
    *quantised([LAYER]),
    op("select", ["bounded"], "picture", columns=range(6)),
    op("convolve", ["picture"], "maps", weight=KERNEL, bias=[1, 2], shape=(2, 3, 1), stride=1),
    op("keypoints", ["picture"], "points", shape=(1, 3, 2)),
)


@cache
def showing(ops, size):
    """A policy whose memory is the result of each operation, and that policy in C."""
    ending = (
        op("concat", [step.output for step in ops], "next_memory"),
        op("select", X, "command", columns=[0]),
    )
    interface = Interface(tuple(map(str, range(size))), (), ("c",), 0.02, 1, ops, ending)
    policy = Policy(interface, (op("concat", X, "action"),))
    vectors = {"readings": np.ones((2, size), np.float32), "goal": np.zeros((2, 0), np.float32)}
    vectors["memory"] = policy.step(*vectors.values(), np.zeros((2, 1)))[1]
    interface = replace(interface, memory_size=vectors["memory"].shape[1])
    policy = replace(policy, interface=interface, test_vectors=vectors)
    return policy, HostStep(to_c(policy, from_text(ROD)), 1, STRICT)


def results(step, policy, readings):
    rows = len(readings)
    return step(readings, np.zeros((rows, 0)), np.zeros((rows, policy.interface.memory_size)))[1]


@cache
def every_kind_in_onnx():
    return onnx_step(to_onnx(showing(EVERY_KIND, 7)[0]))


@given(
    arrays(
        "f4",
        (8, 7),
        elements=st.floats(-4, 4, width=32) | st.sampled_from([NAN, np.inf, -np.inf]),
        fill=st.nothing(),
    )
)
def test_every_kind_of_operation_matches_numpy(readings):
    assert {step.kind for step in EVERY_KIND} == set(KINDS)
    policy, compiled = showing(EVERY_KIND, 7)
    with np.errstate(all="ignore"):
        wanted = results(policy.step, policy, readings)
    for step in (compiled, every_kind_in_onnx()):
        np.testing.assert_allclose(results(step, policy, readings), wanted, atol=5e-5)


@pytest.mark.parametrize("kind", ["sin", "cos", "tanh"])
def test_functions_are_accurate_at_every_magnitude(kind):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 0x7F800000, 50_000).astype(np.uint32).view(np.float32)
    x = np.float32([anything * rng.choice([-1, 1], 50_000), rng.uniform(-12, 12, 50_000)])
    x = x.reshape(-1, 100)
    policy, compiled = showing((op(kind, X, "y"),), 100)
    assert np.abs(results(compiled, policy, x) - getattr(np, kind)(np.float64(x))).max() < 2e-7


@pytest.mark.parametrize(
    ("kind", "exact"),
    {
        "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
        "sigmoid": special.expit,
        "softplus": lambda x: np.logaddexp(x, 0),
        "erf": special.erf,
        "sqrt": lambda x: np.sqrt(np.abs(x)),
    }.items(),
)
def test_activations_are_accurate_in_numpy_and_c(kind, exact):
    rng = np.random.default_rng(0)
    x = np.float32(rng.choice([-1, 1], (200, 100)) * 10 ** rng.uniform(-8, 4, (200, 100)))
    policy, compiled = showing((op(kind, X, "y"),), 100)
    for step in (policy.step, compiled):
        np.testing.assert_allclose(results(step, policy, x), exact(np.float64(x)), 3e-7, 7e-7)


def test_the_largest_int8_sum_does_not_overflow():
    layer = op("dense", X, "y", weight=np.ones((999, 2)) * [1, -1], bias=0)
    policy, compiled = showing(quantised([layer]), 999)
    sizes = np.array([[1e-12], [1], [-6], [1e30], [0]])
    found = results(compiled, policy, sizes * np.ones(999))[:, -2:]
    np.testing.assert_allclose(found, 999 * sizes * [1, -1], rtol=1e-5)


def test_rounding_errs_little_and_less_once_it_has_seen_the_inputs():
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(0, n**-0.5, (n, m)), np.zeros(m)) for n, m in ((8, 32), (32, 32), (32, 2))
    ]
    layers[0][0][0] *= 30  # Its input is small, and must not cost the others their levels.
    ops, mixing = network(layers, "x", "y"), rng.normal(0, 0.5, (4, 8)) * [0.03, *[1] * 7]
    seen, fresh = np.float32(rng.normal(0, 1, (2, 2000, 4)) @ mixing)
    exact = run(ops, {"x": fresh})["y"]
    nearest, guided = (
        np.std(run(quantised(ops, given), {"x": fresh})["y"] - exact) / np.std(exact)
        for given in (None, {"x": seen})
    )
    assert 0 < 3 * guided < nearest < 0.02


@given(st.lists(st.tuples(st.integers(0, 9), st.lists(st.integers(0, 99))), min_size=1))
def test_values_that_are_alive_together_never_share_a_place(plan):
    ops = [
        op("concat", [str(j % k) for j in used if k], str(k)) for k, (_, used) in enumerate(plan)
    ]
    sizes = {str(k): size for k, (size, _) in enumerate(plan)}
    starts, owner = _packed(ops, sizes), {}
    places = {name: range(start, start + sizes[name]) for name, start in starts.items()}
    for step in ops:
        owner |= dict.fromkeys(places[step.output], step.output)
        assert all(owner[place] == name for name in step.inputs for place in places[name])


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(["gcc", "-std=c99", "-O0"], marks=needs_gcc),
        pytest.param(["gcc", "-std=c11", "-O3", "-ffast-math", "-nostartfiles"], marks=needs_gcc),
        [*ZIG, "cc", *BARE, "-O1"],
    ],
    ids=["unoptimised", "fast math", "clang"],
)
def test_other_compilers_and_flags_pass_the_self_test(compiler):
    sources = to_c(lively("fly", True), example("fly"))
    assert HostStep(sources, 4, [*compiler, *WARNINGS]).self_test() == 0


def test_the_self_test_finds_a_changed_weight_and_a_lost_check_for_nan():
    sources = to_c(lively("swing-up"), example("swing-up"))
    code, unoptimised = sources["policy.c"], [*STRICT, "-O0"]
    bias = re.findall(r"dense\(.*, (table\d+), 22, 13\)", code)[0]
    damaged = re.sub(rf"({bias}\[13\] = {{\s+)", r"\g<1>0.05f + ", code)
    assert HostStep(sources | {"policy.c": damaged}, 1, unoptimised).self_test() in (1, 2, 3)
    blind = code.replace("magnitude_bits(x) > 0x7F800000u;", "magnitude_bits(x) == 0x7F800000u;")
    assert HostStep(sources | {"policy.c": blind}, 1, unoptimised).self_test() == 4


@needs_gcc
def test_any_name_stays_text(tmp_path):
    names = ('*/ exit(1); /* "??/\n#error\\', "肩\u202e%s\\0", "a.b", "A b")
    policy = lively("swing-up")
    renamed = [op("concat", ["readings"], names[0]), *policy.network]
    interface = replace(policy.interface, readings=names, commands=(names[0],))
    sources = to_c(Policy(interface, tuple(renamed), policy.test_vectors), example("swing-up"))
    sources["main.c"] = """#include <stdio.h>
        #include "policy.h"
        int main(void) {
            const char *names[POLICY_READINGS] = POLICY_NAMES_OF_READINGS;
            for (int k = 0; k < POLICY_READINGS; k++) printf("%s|", names[k]);
            printf("%d%d", POLICY_READING_A_B, POLICY_READING_A_B_3);
            return policy_self_test();
        }\n"""
    for name, text in sources.items():
        (tmp_path / name).write_text(text, "ascii")
    subprocess.run([*STRICT, "-O0", "main.c", "policy.c", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main").decode() == "|".join([*names, "23"])
