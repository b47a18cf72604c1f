"""Each kind of operation of the control step, defined once: for arrays, for ONNX and for C.

A new kind is one entry of `KINDS`, with a new format as its `since`, so that an earlier release
refuses it. If its C is more than an expression, that calls a function of the kind's name, in
export/templates/kernels.c.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from realgap.core import rotation, vision

ZERO = np.array(0, np.float32)


@dataclass(frozen=True)
class Kind:
    """Each form takes a tool, then the inputs by position, then the constants by name.

    `array` is given NumPy or `jax.numpy`, and float32 arrays of shape (batch, size). `onnx` is
    given a graph whose methods add the node of their name. `c` is an expression for one number,
    with {0} for an input's and {name} for a constant's, or is given an `export.c_ops.Statements`.
    An `array` that calls NumPy itself needs a line in `learn.supervised.NATIVE` to run in JAX.
    """

    array: Callable[..., Any]
    onnx: Callable[..., str]
    c: str | Callable[..., str | list[str]]
    since: int = 1  # the first format of policy.json that may hold it


def _clip_in_onnx(g: Any, x: str, low: np.ndarray, high: np.ndarray) -> str:
    """Min, Max and Relu treat NaN differently from one runtime to the next."""
    raised = g.Where(g.Less(x, low), low, x)
    return g.Where(g.Greater(raised, high), high, raised)


def _least_in_onnx(g: Any, x: str, columns: np.ndarray) -> str:
    """ReduceMin may pass over a NaN, so any NaN is added back."""
    rows = g.Gather(x, columns, axis=1)
    lost = g.Where(g.IsNaN(rows), rows, ZERO)
    least = g.ReduceMin(rows, axes=[2], keepdims=0)
    return g.Add(least, g.ReduceSum(lost, np.array([2]), keepdims=0))


def _unrotate_in_onnx(g: Any, quat: str, vector: str) -> str:
    def part(x: str, *columns: int) -> str:
        return g.Gather(x, np.array(columns), axis=1)

    def cross(a: str, b: str) -> str:
        ahead = g.Mul(part(a, 1, 2, 0), part(b, 2, 0, 1))
        return g.Sub(ahead, g.Mul(part(a, 2, 0, 1), part(b, 1, 2, 0)))

    scalar, axis = part(quat, 0), part(quat, 1, 2, 3)
    twice = g.Mul(cross(vector, axis), np.array(2, np.float32))
    return g.Sum(vector, g.Mul(scalar, twice), cross(twice, axis))


def _convolve_in_onnx(g: Any, x: str, weight: Any, bias: Any, shape: Any, stride: Any) -> str:
    rows, columns, _, outputs = weight.shape
    sums = g.Conv(
        g.Transpose(g.Reshape(x, np.array([0, *shape])), perm=[0, 3, 1, 2]),
        weight.transpose(3, 2, 0, 1),
        np.broadcast_to(bias, outputs),
        pads=[(rows - 1) // 2, (columns - 1) // 2] * 2,
        strides=[int(stride)] * 2,
    )
    return g.Flatten(g.Transpose(sums, perm=[0, 2, 3, 1]))


def _convolve_in_c(c: Any, x: str, weight: Any, bias: Any, shape: Any, stride: Any) -> str:
    rows, columns, _, outputs = weight.shape
    tables = weight, np.broadcast_to(bias, outputs)
    return c.call(*tables, *shape, rows, columns, outputs, int(stride))


def _keypoints_in_onnx(g: Any, x: str, shape: np.ndarray) -> str:
    height, width, depth = shape
    maps = g.Transpose(g.Reshape(x, np.array([0, height * width, depth])), perm=[0, 2, 1])
    place = g.MatMul(g.Softmax(maps), vision.centres(height, width))
    found = g.Concat(place, g.ReduceMax(maps, axes=[2]), axis=2)
    lost = g.ReduceSum(g.Mul(maps, ZERO), np.array([2]))  # NaN, or 0
    return g.Flatten(g.Transpose(g.Add(found, lost), perm=[0, 2, 1]))


def _dense_int8_in_onnx(g: Any, x: str, levels: Any, scale: Any, bias: Any) -> str:
    """TensorRT takes int8 only in a network that is quantised in its own way."""
    return g.Add(g.Mul(g.MatMul(x, levels.astype(np.float32)), scale), bias)


def _dense_int8_in_c(c: Any, x: str, levels: Any, scale: Any, bias: Any) -> str:
    heaviest = np.abs(levels.astype(int)).sum(axis=0).max(initial=1)
    top = float(min(0.99 * 2**31 // heaviest, 2**22))  # the largest input that cannot overflow
    summed = c.call(levels.T, scale, bias, *levels.shape, top, "whole")
    return f"{{ int32_t whole[{len(levels)}]; {summed} }}"


def _erf(xp: Any, x: Any) -> Any:
    """NumPy has none. This is Abramowitz and Stegun's 7.1.26, good to 1.5e-7."""
    size = xp.minimum(xp.abs(x), 9)
    t = 1 / (1 + 0.3275911 * size)
    series = 1.421413741 + t * (-1.453152027 + t * 1.061405429)
    series = t * (0.254829592 + t * (-0.284496736 + t * series))
    return xp.sign(x) * (1 - series * xp.exp(-size * size))


def _keeping_nan(node: str) -> Callable[..., str]:
    """A runtime's fast activations clamp their input, which may turn NaN into a number."""
    return lambda g, x: g.Where(g.IsNaN(x), x, getattr(g, node)(x))


KINDS = {
    "select": Kind(
        lambda xp, x, columns: x[:, columns],
        lambda g, x, columns: g.Gather(x, columns, axis=1),
        lambda c, x, columns: c.gather(x, columns % c.size(x)),
    ),
    "concat": Kind(
        lambda xp, *parts: xp.concatenate(parts, axis=1),
        lambda g, *parts: g.Concat(*parts, axis=1),
        lambda c, *parts: c.copy(*parts),
    ),
    "affine": Kind(
        lambda xp, x, scale, offset: x * scale + offset,
        lambda g, x, scale, offset: g.Add(g.Mul(x, scale), offset),
        "{0} * {scale} + {offset}",
    ),
    "clip": Kind(
        lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high),
        _clip_in_onnx,
        "clipped({0}, {low}, {high})",
    ),
    "replace_nan": Kind(
        lambda xp, x, value: xp.where(xp.isnan(x), value, x),
        lambda g, x, value: g.Where(g.IsNaN(x), value, x),
        "is_nan({0}) ? {value} : {0}",
    ),
    "add": Kind(lambda xp, a, b: a + b, lambda g, a, b: g.Add(a, b), "{0} + {1}"),
    "multiply": Kind(lambda xp, a, b: a * b, lambda g, a, b: g.Mul(a, b), "{0} * {1}"),
    "sin": Kind(lambda xp, x: xp.sin(x), lambda g, x: g.Sin(x), "sine({0}, 0)"),
    "cos": Kind(lambda xp, x: xp.cos(x), lambda g, x: g.Cos(x), "sine({0}, 1)"),
    "tanh": Kind(lambda xp, x: xp.tanh(x), lambda g, x: g.Tanh(x), "hyperbolic_tangent({0})"),
    "relu": Kind(
        lambda xp, x: xp.maximum(x, 0),
        lambda g, x: g.Where(g.Less(x, ZERO), ZERO, x),
        "!is_nan({0}) && {0} < 0.0f ? 0.0f : {0}",
    ),
    "elu": Kind(
        lambda xp, x: xp.where(x > 0, x, xp.expm1(xp.minimum(x, 0))),
        _keeping_nan("Elu"),
        "elu({0})",
        since=3,
    ),
    "sigmoid": Kind(
        lambda xp, x: xp.exp(xp.minimum(x, 0)) / (1 + xp.exp(-xp.abs(x))),
        _keeping_nan("Sigmoid"),
        "sigmoid({0})",
        since=3,
    ),
    "softplus": Kind(
        lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))),
        _keeping_nan("Softplus"),
        "softplus({0})",
        since=3,
    ),
    "erf": Kind(_erf, _keeping_nan("Erf"), "error_function({0})", since=3),
    "sqrt": Kind(  # of the magnitude, since rounding may leave a variance just under zero
        lambda xp, x: xp.sqrt(xp.abs(x)),
        lambda g, x: g.Sqrt(g.Abs(x)),
        "square_root({0})",
        since=3,
    ),
    "negative": Kind(  # 1 where it is, and 0 elsewhere, NaN included
        lambda xp, x: (x < 0).astype(x.dtype),
        lambda g, x: g.float(g.Less(x, ZERO)),
        "!is_nan({0}) && {0} < 0.0f ? 1.0f : 0.0f",
        since=3,
    ),
    "reciprocal": Kind(lambda xp, x: 1 / x, lambda g, x: g.Reciprocal(x), "1.0f / {0}"),
    "fraction": Kind(
        lambda xp, x: x - xp.floor(x), lambda g, x: g.Sub(x, g.Floor(x)), "fraction({0})"
    ),
    "least": Kind(  # one output a row of `columns`
        lambda xp, x, columns: x[:, columns].min(axis=2),
        _least_in_onnx,
        lambda c, x, columns: c.call(columns % c.size(x), *columns.shape),
    ),
    "unrotate": Kind(  # a vector, into the frame of a quaternion
        lambda xp, quat, vector: rotation.unrotate(quat, vector),
        _unrotate_in_onnx,
        lambda c, quat, vector: c.call(),
    ),
    "dense": Kind(
        lambda xp, x, weight, bias: x @ weight + bias,
        lambda g, x, weight, bias: g.Add(g.MatMul(x, weight), bias),
        lambda c, x, weight, bias: c.call(
            weight.T, np.broadcast_to(bias, weight.shape[1]), *weight.shape
        ),
    ),
    "dense_int8": Kind(  # for finite or NaN inputs; each output has its own `scale`
        lambda xp, x, levels, scale, bias: x @ levels * scale + bias,
        _dense_int8_in_onnx,
        _dense_int8_in_c,
    ),
    "convolve": Kind(
        lambda xp, x, **constants: vision.convolve(x, **constants),
        _convolve_in_onnx,
        _convolve_in_c,
    ),
    "keypoints": Kind(
        lambda xp, x, shape: vision.keypoints(x, shape),
        _keypoints_in_onnx,
        lambda c, x, shape: c.call(*shape),
    ),
}
