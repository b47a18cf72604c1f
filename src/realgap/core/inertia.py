"""A rigid body's inertia as ten numbers in which the dynamics are linear.

They are the mass, the first moment (mass times centre of mass) and the inertia about the body's
origin, all in the body's frame. What a log can identify is a linear combination of them, so a
Gaussian describes it well. It would not in terms of mass and centre of mass.
"""

import numpy as np

AXES = ("xx", "yy", "zz", "xy", "xz", "yz")
QUANTITIES = ("mass", "moment_x", "moment_y", "moment_z", *(f"inertia_{ab}" for ab in AXES))
UNITS = ("kg", *["kg m"] * 3, *["kg m²"] * 6)
_MATRIX = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])
_ROW, _COLUMN = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]


def pack(mass: np.ndarray, centre: np.ndarray, inertia: np.ndarray) -> np.ndarray:
    """(..., 10) from masses, centres of mass (..., 3) and inertias about them (..., 3, 3)."""
    mass = np.asarray(mass)[..., None]
    about_origin = inertia + mass[..., None] * _point_inertia(centre)
    return np.concatenate([mass, mass * centre, about_origin[..., _ROW, _COLUMN]], axis=-1)


def unpack(body: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse of `pack`."""
    mass = body[..., 0]
    centre = body[..., 1:4] / mass[..., None]
    inertia = body[..., 4:][..., _MATRIX] - mass[..., None, None] * _point_inertia(centre)
    return mass, centre, inertia


def walls(body: np.ndarray) -> np.ndarray:
    """(..., 3, 10): the planes nearest to `body` that bound what real matter can be.

    A wall times a body is the second moment of its mass about a plane, which cannot be negative.
    A body of positive mass is physically valid if that holds for its own three walls.
    """
    _, centre, inertia = unpack(body)
    normal = np.swapaxes(np.linalg.eigh(inertia)[1], -1, -2)
    offset = -np.einsum("...ki,...i->...k", normal, centre)[..., None]
    outer = normal[..., _ROW] * normal[..., _COLUMN]
    second = [0.5 - outer[..., :3], -2 * outer[..., 3:]]
    return np.concatenate([offset**2, 2 * offset * normal, *second], axis=-1)


def _point_inertia(point: np.ndarray) -> np.ndarray:
    square = np.sum(point**2, axis=-1)[..., None, None]
    return square * np.eye(3) - point[..., :, None] * point[..., None, :]


def less(body: np.ndarray, part: np.ndarray) -> np.ndarray:
    """What is left of a body without a part of it, made valid."""
    left = body - part
    return made_valid(np.concatenate([np.maximum(left[..., :1], 1e-9), left[..., 1:]], axis=-1))


def made_valid(body: np.ndarray) -> np.ndarray:
    """The body with any negative second moment raised to just above zero."""
    mass, centre, inertia = unpack(body)
    moments, axes = np.linalg.eigh(inertia)
    second = moments.sum(axis=-1, keepdims=True) / 2 - moments
    second = np.maximum(second, 1e-5 * np.abs(second).max(axis=-1, keepdims=True))
    moments = second.sum(axis=-1, keepdims=True) - second
    return pack(mass, centre, (axes * moments[..., None, :]) @ np.swapaxes(axes, -1, -2))
