"""Quaternions, scalar first, over any leading axes, on NumPy's arrays or JAX's."""

import numpy as np

from realgap.core.arrays import Array, library

_NEXT, _LAST = np.array([1, 2, 0]), np.array([2, 0, 1])


def multiply(a: Array, b: Array) -> Array:
    w = a[..., :1] * b[..., :1] - (a[..., 1:] * b[..., 1:]).sum(axis=-1, keepdims=True)
    xyz = a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + cross(a[..., 1:], b[..., 1:])
    return library(w).concatenate([w, xyz], axis=-1)


def inverse(quat: Array) -> Array:
    return quat * np.array([1, -1, -1, -1], quat.dtype)


def rotate(quat: Array, vector: Array) -> Array:
    """A vector given in the rotated frame, in the outer frame."""
    twice = 2 * cross(quat[..., 1:], vector)
    return vector + quat[..., :1] * twice + cross(quat[..., 1:], twice)


def unrotate(quat: Array, vector: Array) -> Array:
    """A vector given in the outer frame, in the rotated frame."""
    return rotate(inverse(quat), vector)


def from_vector(turn: Array) -> Array:
    """The rotation about `turn` by its length in rad."""
    xp = library(turn)
    half = xp.linalg.norm(turn, axis=-1, keepdims=True) / 2
    return xp.concatenate([xp.cos(half), turn * xp.sinc(half / np.pi) / 2], axis=-1)


def between(start: Array, end: Array) -> Array:
    """The shortest turn from `start` to `end`, as a vector in rad in the frame of `start`."""
    quat, xp = multiply(inverse(start), end), library(start, end)
    sine = xp.maximum(xp.linalg.norm(quat[..., 1:], axis=-1, keepdims=True), 1e-12)
    angle = 2 * xp.arctan2(sine, xp.abs(quat[..., :1]))
    return quat[..., 1:] * xp.copysign(angle / sine, quat[..., :1])


def yaw(quat: Array) -> Array:
    """The heading of the rotated x axis, in rad."""
    w, x, y, z = (quat[..., k] for k in range(4))
    return library(quat).arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def cross(a: Array, b: Array) -> Array:
    # Several times quicker than np.cross on small batches.
    return a[..., _NEXT] * b[..., _LAST] - a[..., _LAST] * b[..., _NEXT]
