"""The patterns that training draws on tables, backgrounds and things."""

from functools import cache

import numpy as np
from scipy.spatial import KDTree

SIDE = 128  # texels; a pattern repeats without a seam
EACH = 12  # patterns of each family
GRID = np.mgrid[:SIDE, :SIDE] / SIDE
Rng = np.random.Generator


def noise(rng: Rng, slope: float, top: float = 64, stretch: float = 1) -> np.ndarray:
    """Its amplitude falls as frequency ** -slope, up to `top` cycles. Values are even in 0 to 1."""
    down, across = np.fft.fftfreq(SIDE, 1 / SIDE)[:, None], np.arange(SIDE // 2 + 1)
    frequency = np.maximum(np.hypot(down, stretch * across), 1)
    gain = frequency**-slope * np.exp(-((frequency / top) ** 2))
    field = np.fft.irfft2(gain * np.fft.rfft2(rng.standard_normal((SIDE, SIDE))))
    ranks = np.empty(field.size)
    ranks[field.argsort(axis=None)] = (np.arange(field.size) + 0.5) / field.size
    return ranks.reshape(field.shape)


def clouds(rng: Rng) -> np.ndarray:
    return noise(rng, rng.uniform(0.3, 2.2), stretch=rng.choice([1, 1, 3]))


def blots(rng: Rng) -> np.ndarray:
    return np.clip((noise(rng, 1, rng.uniform(4, 20)) - rng.uniform(0.4, 0.85)) * 30, 0, 1)


def checks(rng: Rng) -> np.ndarray:
    return np.floor(GRID * 2 * rng.integers(1, 7, (2, 1, 1))).sum(axis=0) % 2


def stripes(rng: Rng) -> np.ndarray:
    wave = 0.5 + 0.5 * np.sin(2 * np.pi * rng.integers(2, 14) * GRID[0])
    return np.clip((wave - rng.uniform(0, 0.8)) * rng.choice([1.5, 20]), 0, 1)


def lines(rng: Rng) -> np.ndarray:
    return np.minimum(*(GRID * rng.integers(2, 9) % 1)) < rng.uniform(0.06, 0.25)


def dots(rng: Rng) -> np.ndarray:
    return np.linalg.norm(GRID * rng.integers(2, 10) % 1 - 0.5, axis=0) < rng.uniform(0.12, 0.4)


def cells(rng: Rng) -> np.ndarray:
    sites = rng.random((rng.integers(8, 80), 2))
    nearest = KDTree(sites, boxsize=1).query(np.moveaxis(GRID, 0, -1))[1]
    return rng.random(len(sites))[nearest]


def leaves(rng: Rng) -> np.ndarray:
    """Discs and oblongs of all sizes, fallen on each other: edges as photographs have them."""
    pattern = np.zeros((SIDE, SIDE))
    for size in np.sort(0.015 * rng.uniform(0.004, 1, 120) ** -0.6)[::-1]:
        reach = size * rng.uniform(0.5, 1.5, (2, 1))
        down, across = np.abs((GRID[1, 0] - rng.random((2, 1))) % 1 - 0.5) / reach
        power = rng.choice([2, 8])
        pattern[(down**power)[:, None] + across**power < 1] = rng.random()
    return pattern


FAMILIES = (clouds, clouds, blots, checks, stripes, lines, dots, cells, leaves)


@cache
def patterns() -> np.ndarray:
    """(patterns, SIDE, SIDE) bytes, the same in every run."""
    rng = np.random.default_rng(0)
    drawn = [family(rng) for family in FAMILIES for _ in range(EACH)]
    return (255 * np.array(drawn, float)).astype(np.uint8)
