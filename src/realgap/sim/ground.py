"""The floor, flat or rough."""

import mujoco
import numpy as np
from mujoco.batch import Batch
from scipy.ndimage import gaussian_filter

from realgap.sim.catalog import Values

FLOOR = "realgap/floor"
EXTENT = 20.0  # m from the centre of rough ground to its edge
CELL = 0.2  # m


def add_floor(spec: mujoco.MjSpec, rough: bool = False) -> None:
    """Rough ground lies between z = 0 and `floor/roughness`."""
    # A contact takes the larger friction of its two geoms, unless one has priority.
    floor = spec.worldbody.add_geom(
        name=FLOOR, priority=100, condim=3, contype=0, conaffinity=0xFFFF
    )
    floor.type, floor.size, floor.margin = mujoco.mjtGeom.mjGEOM_PLANE, [0, 0, 1], 0
    floor.solref, floor.solimp, floor.friction[0] = [0.02, 1], [0.9, 0.95, 0.001, 0.5, 2], 1
    if rough:
        side = round(2 * EXTENT / CELL) + 1
        heights = gaussian_filter(np.random.default_rng(0).random((side, side)), 0.6)
        field = spec.add_hfield(name=FLOOR, nrow=side, ncol=side, size=[EXTENT, EXTENT, 1e-4, 1])
        field.userdata = np.clip(heights, *np.percentile(heights, [2, 98])).ravel()
        floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, FLOOR


def configure_floor(batch: Batch, values: Values, ids: np.ndarray) -> None:
    floor = mujoco.mj_name2id(batch.model, mujoco.mjtObj.mjOBJ_GEOM, FLOOR)
    if floor < 0:
        return
    if values.has("floor/friction"):
        batch.expand("geom_friction")[ids, floor, 0] = values["floor/friction"][ids, 0]
    if values.has("floor/softness", "floor/restitution"):
        # The damping ratio of a spring that keeps this share of its speed. MuJoCo's stiffness is
        # 1 / (time × ratio)², so the time constant is stretched to leave it as asked.
        loss = np.log(np.maximum(values["floor/restitution"][ids], 1e-9))
        ratio = np.where(loss < -20, 1, -loss / np.hypot(np.pi, loss))
        time = values["floor/softness"][ids] / ratio
        batch.expand("geom_solref")[ids, floor] = np.hstack([time, ratio])
    if (
        values.has("floor/roughness")
        and batch.model.geom_type[floor] == mujoco.mjtGeom.mjGEOM_HFIELD
    ):
        height = np.maximum(values["floor/roughness"][ids, 0], 1e-4)
        batch.expand("hfield_size")[ids, batch.model.geom_dataid[floor], 2] = height
