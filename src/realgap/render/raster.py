"""Triangles to pixels in NumPy, so with no display, OpenGL or graphics card.

A point is (x w, y w, w), for the column x, the row y and the depth w. Edges are tested in those
homogeneous coordinates (Olano and Greer, 1997), so nothing needs clipping behind the camera.
"""

from typing import NamedTuple

import numpy as np

LEVELS = 64  # of light
PAINT_BITS, LIGHT_BITS, FRACTION_BITS = 12, 6, 14  # of a pixel's key, under its nearness
NEARNESS = 2**30  # at the nearest depth that is drawn


class Spans(NamedTuple):
    """Runs of pixels along rows, each inside one triangle."""

    face: np.ndarray
    row: np.ndarray
    start: np.ndarray  # the first column
    length: np.ndarray


def scan(
    points: np.ndarray, faces: np.ndarray, width: int, height: int
) -> tuple[np.ndarray, np.ndarray, Spans]:
    """The faces that are seen from the front, their `weights`, and the spans that they cover.

    `points` and `faces` have three rows. `weights[corner] @ (x, y, 1)` is that corner's share of
    what is seen at a pixel, over the depth there.
    """
    (x, y, w), ahead = points, points[2] > 1e-9
    rows = np.clip(np.ceil(y / np.maximum(w, 1e-9) - 0.5), 0, height).astype(np.int32)
    top = np.where(ahead, rows, 0)[faces].min(axis=0)
    bottom = np.where(ahead, rows, height)[faces].max(axis=0)
    beyond = ((x < 0) + 2 * (x > width * w) + 4 * ~ahead).astype(np.uint8)
    kept = np.flatnonzero((bottom > top) & (np.bitwise_and.reduce(beyond[faces]) == 0))
    a, b, c = (points.take(corner, axis=1) for corner in faces.take(kept, axis=1))
    volume = np.sum(a * _cross(b, c), axis=0)
    front = np.flatnonzero(volume < 0)  # Rows run downward, which mirrors the winding.
    a, b, c, kept = (each.take(front, axis=-1) for each in (a, b, c, kept))
    weights = np.array([_cross(b, c), _cross(c, a), _cross(a, b)]) / volume[front]

    counts = (bottom - top)[kept]
    face, row = np.arange(len(kept)).repeat(counts), _runs(top[kept], counts)
    left, right, middle = np.zeros(len(row)), np.full(len(row), float(width)), row + 0.5
    for along, down, constant in weights:
        along = -1 / np.where(along == 0, 1e-30, along)
        edge = (down * along)[face] * middle + (constant * along)[face]
        opens = (along < 0)[face]
        left = np.maximum(left, np.where(opens, edge, 0))
        right = np.minimum(right, np.where(opens, width, edge))
    start, stop = np.ceil(left - 0.5), np.ceil(right - 0.5)
    some = np.flatnonzero(stop > start)
    start, stop = start[some].astype(int), stop[some].astype(int)
    return kept, weights, Spans(face[some], row[some], start, stop - start)


def silhouette(points: np.ndarray, faces: np.ndarray, width: int, height: int) -> np.ndarray:
    """(height, width): whether anything covers each pixel."""
    spans, covered = scan(points, faces, width, height)[2], np.zeros((height, width), bool)
    covered.ravel()[_runs(spans.row * width + spans.start, spans.length)] = True
    return covered


def shade(
    points: np.ndarray,
    faces: np.ndarray,
    light: np.ndarray,
    paints: np.ndarray,
    backdrop: np.ndarray,
    width: int,
) -> np.ndarray:
    """For each pixel, `LEVELS` times the nearest face's paint, plus its light. Or else zero.

    `light` runs from 0 to 1 at the points, and `paints` count from 1. Depths under 1 are not
    told apart. `backdrop` is one over the depth, in each row, of something that hides the rest.
    """
    kept, weights, (face, row, start, count) = scan(points, faces, width, len(backdrop))
    lit = np.einsum("ckf,cf->kf", weights, light[faces.take(kept, axis=1)])
    ends = np.array([start + 0.5, start + count - 0.5])
    near, lit = (
        along[face] * ends + (down[face] * (row + 0.5) + constant[face])
        for along, down, constant in (weights.sum(axis=0), lit)
    )
    near = np.maximum(near, 1e-9)
    # One integer holds a pixel's nearness, paint and light. All three then step along a span in
    # one sum, and the largest integer is the nearest face.
    key, step, low = paints[kept][face] << LIGHT_BITS + FRACTION_BITS, 0, 0
    for values, most, low in (
        (lit / near, (LEVELS << FRACTION_BITS) - 1, 0),
        (near, NEARNESS, PAINT_BITS + LIGHT_BITS + FRACTION_BITS),
    ):
        first, last = np.floor(values.clip(0, 1) * most)
        key += first.astype(np.int64) << low
        step += ((last - first) / np.maximum(count - 1, 1)).astype(np.int64) << low
    along = _runs(0, count)
    keys = ((backdrop.clip(0, 1) * NEARNESS).astype(np.int64) << low).repeat(width)
    pixels = (row * width + start).repeat(count) + along
    np.maximum.at(keys, pixels, key.repeat(count) + np.repeat(step, count) * along)
    return (keys.astype(np.uint32) >> FRACTION_BITS).reshape(-1, width)


def _runs(starts: np.ndarray | int, counts: np.ndarray) -> np.ndarray:
    """Each start, and the integers after it up to its count, end to end."""
    return np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)])
