"""The floor, flat or rough."""

import mujoco
import numpy as np

from realgap.sim.catalog import KINDS
from realgap.sim.contacts import FLOOR_PRIORITY, Surroundings, replace_floor

FLOOR, BUMPS = "realgap/floor", "realgap/bumps"
EXTENT = 20.0  # m from the centre of rough ground to its edge
CELL = 0.2  # m
TALLEST = KINDS["floor/roughness"].high


def add_floor(spec: mujoco.MjSpec, rough: bool = False) -> None:
    """The plane z = 0, in place of the file's floor. See `contacts.replace_floor`."""
    lay_floor(spec, replace_floor(spec), rough)


def add_plain_floor(spec: mujoco.MjSpec) -> None:
    """Unless the file has something to stand on, a plane with MuJoCo's default surface."""
    if not Surroundings.of(spec).carried:
        add_floor(spec)
        spec.geom(FLOOR).priority = 0


def lay_floor(spec: mujoco.MjSpec, affinity: int, rough: bool = False) -> None:
    """Rough ground is one landscape for all, sunk until `floor/roughness` of it shows."""
    geoms = [spec.worldbody.add_geom(name=FLOOR, type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])]
    if rough:
        from scipy.ndimage import gaussian_filter

        side = round(2 * EXTENT / CELL) + 1
        heights = gaussian_filter(np.random.default_rng(0).random((side, side)), 0.6)
        field = spec.add_hfield(name=BUMPS, nrow=side, ncol=side, size=[EXTENT, EXTENT, TALLEST, 1])
        field.userdata = np.clip(heights, *np.percentile(heights, [2, 75])).ravel()
        body = spec.worldbody.add_body(name=BUMPS, mocap=True, pos=[0, 0, -TALLEST])
        geoms.append(body.add_geom(name=BUMPS, type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname=BUMPS))
    for geom in geoms:
        geom.priority, geom.condim, geom.contype, geom.conaffinity = FLOOR_PRIORITY, 3, 0, affinity
        geom.solref, geom.solimp = [0.02, 1], [0.9, 0.95, 0.001, 0.5, 2]
        geom.friction[0], geom.margin = 1, 0
        geom.pos, geom.quat = [0, 0, 0], [1, 0, 0, 0]  # whatever the model's defaults say
