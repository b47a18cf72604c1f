"""The parameters of contact: the surfaces of the ground and the fingers, and bodies' sizes."""

import mujoco
import numpy as np
from mujoco.batch import Batch

from realgap.sim import contacts
from realgap.sim.catalog import Values
from realgap.sim.ground import BUMPS, TALLEST
from realgap.sim.rig import Rig

SPRING = ("floor/softness", "floor/restitution")
FINGER = ("finger/friction", "finger/softness", "finger/restitution")
IMPEDANCE = ("floor/impedance", "floor/skin")
SCALABLE = ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")  # A mesh's size is its own.


def ground(rig: Rig) -> np.ndarray:
    """The geoms that `floor/...` describes: the floors, or with none, all solids that stay put."""
    fixed = contacts.solid(rig.model) & ~contacts.moving(rig.model)
    named = [rig.model.geom(geom).name in rig.robot.surroundings for geom in range(len(fixed))]
    return rig.floors if len(rig.floors) else np.flatnonzero(fixed & np.array(named, bool))


def objects(rig: Rig) -> np.ndarray:
    """The solid geoms of loose bodies, and of what hangs from them."""
    model = rig.model
    roots = model.jnt_bodyid[np.isin(model.jnt_qposadr, list(rig.tracked.values()))]
    loose = np.isin(model.body_rootid[model.geom_bodyid], roots)
    return np.flatnonzero(loose & contacts.solid(model))


def fingers(rig: Rig) -> np.ndarray:
    """The geoms that `finger/...` describes: all of the robot's that can touch an object."""
    model, loose = rig.model, objects(rig)
    names = [model.geom(geom).name for geom in range(model.ngeom)]
    own = [name not in rig.robot.surroundings and not name.startswith("realgap/") for name in names]
    touching = contacts.colliding(model)[:, loose].any(axis=1) & ~rig.soft[model.geom_bodyid]
    return np.setdiff1d(np.flatnonzero(touching & np.array(own, bool)), [*loose, *rig.floors])


def scalable(model: mujoco.MjModel) -> np.ndarray:
    return np.isin(model.geom_type, [int(getattr(mujoco.mjtGeom, f"mjGEOM_{s}")) for s in SCALABLE])


def configure_surfaces(rig: Rig, batch: Batch, values: Values, ids: np.ndarray) -> None:
    model, field, each = rig.model, batch.expand, ids[:, None]
    if values.has("body/friction"):
        _scale_friction(rig, batch, values["body/friction"][ids], ids)
    if values.has("floor/friction", *SPRING, *IMPEDANCE):
        _configure_ground(rig, batch, values, ids)
    if values.has(*FINGER) and len(geoms := fingers(rig)):
        _configure_fingers(rig, geoms, batch, values, ids)
    if values.has("finger/impratio"):
        field("opt.impratio")[ids] = values["finger/impratio"][ids, 0]
    if values.has("floor/elliptic"):
        field("opt.cone")[ids] = values["floor/elliptic"][ids, 0] >= 0.5
    if values.has("floor/height"):
        geoms = ground(rig)
        field("geom_pos")[each, geoms, 2] = model.geom_pos[geoms, 2] + values["floor/height"][ids]
    if (bumps := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, BUMPS)) >= 0:
        body = model.geom_bodyid[bumps]
        field("body_pos")[ids, body, 2] = values["floor/roughness"][ids, 0] - TALLEST
    if values.has("body/size"):
        for body, size in zip(rig.bodies, values["body/size"][ids].T[..., None], strict=True):
            geoms = np.flatnonzero((model.geom_bodyid == body) & scalable(model))
            field("geom_rbound")[each, geoms] = model.geom_rbound[geoms] * size
            field("geom_size")[each, geoms] = model.geom_size[geoms] * size[..., None]
            field("geom_aabb")[each, geoms] = model.geom_aabb[geoms] * size[..., None]
            boxes = model.body_bvhadr[body] + np.arange(model.body_bvhnum[body])
            field("bvh_aabb")[each, boxes, 3:] = (
                model.bvh_aabb[boxes, 3:] * np.maximum(size, 1)[..., None]
            )


def _scale_friction(rig: Rig, batch: Batch, scales: np.ndarray, ids: np.ndarray) -> None:
    """A <pair> takes the scales of both its bodies."""
    model, by_body = rig.model, np.ones((len(ids), rig.model.nbody))
    by_body[:, rig.bodies] = scales
    by_geom = by_body[:, model.body_weldid[model.geom_bodyid]]
    batch.expand("geom_friction")[ids, :, 0] = model.geom_friction[:, 0] * by_geom
    if model.npair:
        both = by_geom[:, model.pair_geom1, None] * by_geom[:, model.pair_geom2, None]
        batch.expand("pair_friction")[ids, :, :2] = model.pair_friction[:, :2] * both


def _configure_ground(rig: Rig, batch: Batch, values: Values, ids: np.ndarray) -> None:
    model, geoms = rig.model, ground(rig)
    pairs = np.flatnonzero(np.isin([model.pair_geom1, model.pair_geom2], geoms).any(axis=0))
    _write_surface("floor", geoms, pairs, contacts.FLOOR_PRIORITY, batch, values, ids)


def _configure_fingers(
    rig: Rig, geoms: np.ndarray, batch: Batch, values: Values, ids: np.ndarray
) -> None:
    model, loose, each = rig.model, objects(rig), ids[:, None]
    ends = [model.pair_geom1, model.pair_geom2]
    pairs = np.flatnonzero(np.isin(ends, geoms).any(axis=0) & np.isin(ends, loose).any(axis=0))
    over = model.geom_priority[loose].max() + 1
    _write_surface("finger", geoms, pairs, over, batch, values, ids)
    # With priority, the fingers also decide whether a contact resists twisting and rolling.
    dimensions, turning = model.geom_condim, model.geom_friction[:, 1:]
    if dimensions[loose].max() > dimensions[geoms].min():
        most = np.maximum(dimensions[geoms], dimensions[loose].max())
        batch.expand("geom_condim")[each, geoms] = most
        batch.expand("geom_friction")[each, geoms, 1:] = turning[loose].max(axis=0)


def _write_surface(
    group: str,
    geoms: np.ndarray,
    pairs: np.ndarray,
    priority: int,
    batch: Batch,
    values: Values,
    ids: np.ndarray,
) -> None:
    def write(quantity: str, columns: slice, rows: np.ndarray) -> None:
        for owner, which in (("geom", geoms), ("pair", pairs)):
            if len(which):
                batch.expand(f"{owner}_{quantity}")[ids[:, None], which, columns] = rows[:, None]

    # A contact mixes the values of its two geoms, unless one has priority.
    if len(low := geoms[batch.model.geom_priority[geoms] < priority]):
        batch.expand("geom_priority")[ids[:, None], low] = priority
    if values.has(friction := f"{group}/friction"):
        write("friction", slice(1), values[friction][ids])
        if len(pairs):  # A pair has one for each direction along the surface.
            batch.expand("pair_friction")[ids[:, None], pairs, 1] = values[friction][ids]
    if values.has(softness := f"{group}/softness", restitution := f"{group}/restitution"):
        # The damping ratio of a spring that keeps this share of its speed. MuJoCo's stiffness
        # is 1 / (time × ratio)², so the time constant is stretched to leave it as asked.
        loss = np.log(np.maximum(values[restitution][ids], 1e-99))
        ratio = -loss / np.hypot(np.pi, loss)
        write("solref", slice(2), np.hstack([values[softness][ids] / ratio, ratio]))
    if group == "floor" and values.has(*IMPEDANCE):
        first, skin = (values[kind][ids] for kind in IMPEDANCE)
        write("solimp", slice(3), np.hstack([first, np.maximum(first, 0.95), skin]))
