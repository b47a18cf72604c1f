"""A track from a CSV file of points, and the goal that leads a car around it."""

import csv
import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION
from realgap.core.track import PREVIEW, Tracks
from realgap.runtime.guard import Fault
from realgap.runtime.setup import Setup

LARGEST = 1 << 24  # bytes
FURTHEST = 1000.0  # m from the origin, past which the control step's float32 is too coarse
# In the car's turning radii: the spacing of points, the reach of their smoothing, the tightest
# bend, and how far from the centre line a run stops.
SPACING, SMOOTHING, TIGHTEST, ASTRAY = 0.1, 0.3, 1.1, 1.5
ONLY = np.zeros(1)


class Follower:
    """The goal at any time. `locate` must be given each step's readings."""

    def __init__(self, path: Path, distances: np.ndarray) -> None:
        self.distances, self.radius = distances, distances[-1] / PREVIEW[-1]
        self.track, self.along = _centre_line(path, _read_points(path), self.radius), np.zeros(0)

    def locate(self, readings: Mapping[str, float]) -> None:
        position, points = np.array([readings[c] for c in BASE_POSITION[:2]]), self.track.points[0]
        if not len(self.along):
            nearest = np.argmin(np.linalg.norm(points - position, axis=1), keepdims=True)
            self.along = nearest * self.track.length / len(points)
        self.along = self.track.abreast(ONLY, self.along, position)
        if not (astray := np.linalg.norm(self(0)[:2] - position)) < ASTRAY * self.radius:
            raise Fault(
                "track",
                f"The car is {astray:.2f} m from the track. Set it on the centre line, facing the "
                "way in which the points are listed.",
            )

    def __call__(self, time: float) -> np.ndarray:
        return self.track.goal(ONLY, self.along if len(self.along) else ONLY, self.distances)[0]


def require_stopping(setup: Setup) -> None:
    """To hold one of the model's own actuators is to repeat its last command."""
    for actuator in setup.driven:
        if actuator.mode == "native" and setup.stop_of(actuator) == "hold":
            raise InputError(
                f"At a stop, `hold` would keep {actuator.name} going. Give --stop off."
            )


def _read_points(path: Path) -> np.ndarray:
    """The columns x and y, as in `x_m` or `base.position_x`. With no header, the only two."""
    if path.stat().st_size > LARGEST:
        raise InputError(f"{path} is over {LARGEST >> 20} MB. Keep one lap of the track.")
    try:
        data = path.read_bytes()
        lines = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        numbered = [
            (n, line.strip()) for n, line in enumerate(lines.splitlines(), 1) if line.strip()
        ]
        mark = next((mark for mark in ";\t," if numbered and mark in numbered[-1][1]), " ")
        cells = csv.reader((line for _, line in numbered), delimiter=mark, skipinitialspace=True)
        rows = [(n, row) for (n, _), row in zip(numbered, cells, strict=False) if any(row)]
    except (UnicodeError, csv.Error):
        raise InputError(f"{path} is not CSV in UTF-8. Save it as that.") from None
    columns, width = [0, 1], 2
    points: list[list[float]] = []
    for number, row in rows:
        names = [
            re.sub(r"^#\s*|base\.position_|[_ ][(\[]?m[)\]]?$", "", c.strip().lower()) for c in row
        ]
        if not points and names.count("x") == names.count("y") == 1:
            columns, width = [names.index("x"), names.index("y")], len(row)
        elif not re.match(r"sep=|#(?![A-Z/0]+[!?]?$)", row[0]):  # "#N/A" is no comment.
            try:
                point = [float(row[k].replace(",", ".")) for k in columns]
            except (ValueError, IndexError):
                point = [math.nan]
            if len(row) != width or not np.all(np.abs(point) < FURTHEST):
                raise InputError(
                    f"{path}, line {number}: this is no x and y in m, within {FURTHEST:g} m of the "
                    "origin. Give a point a row, under a header that names the columns x and y."
                )
            points.append(point)
    return np.reshape(points, (-1, 2))


def _centre_line(path: Path, points: np.ndarray, radius: float) -> Tracks:
    """A smooth lap through the points, evenly spaced."""
    kept = list(points[:1] @ [1, 1j])
    for point in points @ [1, 1j]:  # A recording's jitter at rest is no part of the way.
        if abs(point - kept[-1]) > SMOOTHING * radius:
            kept.append(point)
    line = np.array(
        kept[: len(kept) - (len(kept) > 1 and abs(kept[-1] - kept[0]) < SMOOTHING * radius)]
    )
    if len(line) < 4:
        raise InputError(f"{path} has under four distinct points. List one whole lap, in m.")
    chords = np.roll(line, -1) - line
    gaps = np.abs(chords)
    if gaps[-1] > max(3 * gaps[:-1].max(), 2 * radius):
        raise InputError(
            f"{path} ends {gaps[-1]:.3g} m from its start. A track is one closed lap, since the "
            "policy never stops by itself."
        )
    if gaps.sum() > 1e5 * radius:
        raise InputError(
            f"{path} is {gaps.sum():.3g} m around, too long for this car. Give it in m."
        )
    # Cubic Hermite pieces, whose slopes are those of a parabola through three points.
    ways, before = chords / gaps, np.roll(gaps, 1)
    slopes = (np.roll(ways, 1) * gaps + ways * before) / (gaps + before)
    starts = np.cumsum(gaps) - gaps
    along = np.arange(0, gaps.sum(), SPACING * radius)
    k = np.searchsorted(starts, along, "right") - 1
    t = (along - starts[k]) / gaps[k]
    bulge = (1 - t) * (slopes - ways)[k] - t * (np.roll(slopes, -1) - ways)[k]
    line = line[k] + gaps[k] * t * (ways[k] + (1 - t) * bulge)
    waves = 2 * np.pi * np.fft.fftfreq(len(line), SPACING)
    line = np.fft.ifft(np.fft.fft(line) * np.exp(-((waves * SMOOTHING) ** 4)))
    gaps = np.abs(np.roll(line, -1) - line)
    even = np.linspace(0, gaps.sum(), len(line), endpoint=False)
    line = np.interp(even, np.cumsum(gaps) - gaps, line, period=gaps.sum())
    # The bend over one turning radius, which is what the car cannot cut.
    behind, ahead = line - np.roll(line, 5), np.roll(line, -5) - line
    bends = np.abs(np.angle(ahead * behind.conj())) / (5 * even[1])
    if bends.max() * TIGHTEST * radius > 1:
        place = line[np.argmax(bends)]
        raise InputError(
            f"{path}: the bend near x = {place.real:.2f}, y = {place.imag:.2f} has a radius of "
            f"{1 / bends.max():.2g} m, and this car needs {TIGHTEST * radius:.2g}. Widen it."
        )
    return Tracks(np.column_stack([line.real, line.imag])[None], float(gaps.sum()))
