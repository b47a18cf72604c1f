"""Quaternions, scalar first, over any leading axes."""

import numpy as np


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    w = a[..., :1] * b[..., :1] - np.sum(a[..., 1:] * b[..., 1:], axis=-1, keepdims=True)
    xyz = a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + _cross(a[..., 1:], b[..., 1:])
    return np.concatenate([w, xyz], axis=-1)


def inverse(quat: np.ndarray) -> np.ndarray:
    return quat * np.array([1, -1, -1, -1], quat.dtype)


def rotate(quat: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A vector given in the rotated frame, in the outer frame."""
    twice = 2 * _cross(quat[..., 1:], vector)
    return vector + quat[..., :1] * twice + _cross(quat[..., 1:], twice)


def unrotate(quat: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A vector given in the outer frame, in the rotated frame."""
    return rotate(inverse(quat), vector)


def from_vector(turn: np.ndarray) -> np.ndarray:
    """The rotation about `turn` by its length in rad."""
    half = np.linalg.norm(turn, axis=-1, keepdims=True) / 2
    return np.concatenate([np.cos(half), turn * np.sinc(half / np.pi) / 2], axis=-1)


def between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The shortest turn from `start` to `end`, as a vector in rad in the frame of `start`."""
    quat = multiply(inverse(start), end)
    sine = np.maximum(np.linalg.norm(quat[..., 1:], axis=-1, keepdims=True), 1e-12)
    angle = 2 * np.arctan2(sine, np.abs(quat[..., :1]))
    return quat[..., 1:] * np.copysign(angle / sine, quat[..., :1])


def yaw(quat: np.ndarray) -> np.ndarray:
    """The heading of the rotated x axis, in rad."""
    w, x, y, z = np.moveaxis(quat, -1, 0)
    return np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Several times quicker than np.cross on small batches.
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]
