"""Leaving out the meshes that change no result."""

import math
import struct
from pathlib import Path

import mujoco
import numpy as np

_CORNERS = np.eye(4, 3, dtype="<f4")
_FACES = np.array([[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]])
TETRAHEDRON = {  # the smallest mesh, by file type
    ".stl": struct.pack("<80xI", 4)
    + b"".join(bytes(12) + _CORNERS[f].tobytes() + bytes(2) for f in _FACES),
    ".obj": b"v 1 0 0\nv 0 1 0\nv 0 0 1\nv 0 0 0\nf 1 2 3\nf 1 4 2\nf 2 4 3\nf 3 4 1\n",
}


def lighten(spec: mujoco.MjSpec) -> dict[str, bytes]:
    """Swaps each mesh that is only for show for a tetrahedron, and returns the true assets.

    Such meshes take nearly all of the compiler's time, and change no result.
    """
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    physical = {
        geom.meshname
        for geom in spec.geoms
        if geom.contype or geom.conaffinity or geom.name in paired or weighs(spec, geom)
    }
    assets = dict(spec.assets)
    kept = {mesh.file for mesh in spec.meshes if mesh.name in physical}
    spec.assets = {
        key: content if key in kept else TETRAHEDRON.get(Path(key).suffix, content)
        for key, content in assets.items()
    }
    return assets


def weighs(spec: mujoco.MjSpec, geom: mujoco.MjsGeom) -> bool:
    """Whether the geom adds to its body's mass."""
    forced = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    counted = geom.parent.name != "world" and (forced or not geom.parent.explicitinertial)
    return bool(counted and (geom.density if math.isnan(geom.mass) else geom.mass) > 0)
