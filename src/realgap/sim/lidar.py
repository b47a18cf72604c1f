"""A planar lidar among upright cylinders."""

import numpy as np

from realgap.core.arrays import Array, traced
from realgap.sim.catalog import Values

BEAMS = 360  # anticlockwise from straight ahead
RANGE = 6.0  # m; a beam with no return reads this
CHANNELS = tuple(f"lidar.range_{beam:03d}" for beam in range(BEAMS))
ANGLES = 2 * np.pi * np.arange(BEAMS) / BEAMS


def scan(
    pose: np.ndarray,
    obstacles: np.ndarray,
    values: Values,
    ids: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(robots, beams) in m. `pose` is x, y and yaw; an obstacle is x, y, radius and reflectance.

    Solving for circles, and only on the beams that can meet each, is many times quicker than
    MuJoCo's rays.
    """
    offset = obstacles[..., :2] - pose[:, None, :2]
    distance = np.maximum(np.hypot(offset[..., 0], offset[..., 1]), 1e-6)
    bearing = np.arctan2(offset[..., 1], offset[..., 0]) - pose[:, 2:]
    radius, blur = obstacles[..., 2], values["lidar/divergence"][ids] / 2
    half = np.arcsin(np.minimum(radius / distance, 1)) + blur
    first, last = (np.ceil((bearing + side * half) / ANGLES[1]).astype(int) for side in (-1, 1))
    counts = (last - first) * (distance - radius < RANGE)
    if traced(pose):
        return _every_beam(first, counts, bearing, distance, obstacles, values, rng)
    counts = counts.ravel()
    pair = np.repeat(np.arange(counts.size), counts)
    beam = first.ravel()[pair] + np.arange(len(pair)) - (np.cumsum(counts) - counts)[pair]
    robot, distance, radius = pair // radius.shape[1], distance.ravel()[pair], radius.ravel()[pair]
    hit = _range(beam, bearing.ravel()[pair], distance, radius, blur[robot, 0])
    darkness = 1 - obstacles[..., 3].ravel()[pair]
    lost = rng.random(len(hit)) < values["lidar/loss"][ids][robot, 0] * darkness * hit / RANGE

    ranges = np.full((len(pose), BEAMS), RANGE + 1)
    np.minimum.at(ranges, (robot, beam % BEAMS), hit)
    blind = lost & (ranges[robot, beam % BEAMS] == hit)  # What is behind stays hidden.
    ranges[robot, beam % BEAMS] += values["lidar/noise"][ids][robot, 0] * rng.standard_normal(
        len(hit)
    )
    ranges[robot[blind], beam[blind] % BEAMS] = RANGE
    ghosts = np.repeat(np.arange(len(pose)), rng.binomial(BEAMS, values["lidar/phantoms"][ids, 0]))
    ranges[ghosts, rng.integers(BEAMS, size=len(ghosts))] = rng.uniform(0, RANGE, len(ghosts))
    return np.clip(ranges, 0, RANGE)


def _range(beam: Array, bearing: Array, distance: Array, radius: Array, blur: Array) -> Array:
    """A wide beam returns from its edge nearest to the obstacle's centre."""
    miss = np.maximum(np.abs(beam * ANGLES[1] - bearing) - blur, 0)
    chord = np.sqrt(np.maximum(radius**2 - (distance * np.sin(miss)) ** 2, 0))
    return np.clip(distance * np.cos(miss) - chord, 0, RANGE)


def _every_beam(
    first: Array,
    counts: Array,
    bearing: Array,
    distance: Array,
    obstacles: Array,
    values: Values,
    rng: np.random.Generator,
) -> Array:
    """Compiled arrays have fixed sizes, so here each beam is tried on each obstacle."""
    turn, shape = (np.arange(BEAMS) - first[..., None]) % BEAMS, (len(first), BEAMS)
    circles = bearing[..., None], distance[..., None], obstacles[..., 2:3]
    hits = _range(first[..., None] + turn, *circles, values["lidar/divergence"][..., None] / 2)
    hits = np.where(turn < counts[..., None], hits, np.inf)
    hit = hits.min(axis=1, initial=np.inf)
    darkness = np.where(hits == hit[:, None], 1 - obstacles[..., 3:], 0).max(axis=1, initial=0)
    lost = rng.random(shape) < values["lidar/loss"] * darkness * hit / RANGE
    ranges = np.where(lost, RANGE, hit + values["lidar/noise"] * rng.standard_normal(shape))
    ghosts = rng.random(shape) < values["lidar/phantoms"]
    return np.clip(np.where(ghosts, rng.uniform(0, RANGE, shape), ranges), 0, RANGE)
