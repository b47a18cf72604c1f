"""Telling the robot from what else its file holds, and standing it on the floor."""

import math

import mujoco
import numpy as np

from realgap.importers.notes import Notes
from realgap.sim import contacts
from realgap.sim.contacts import Surroundings
from realgap.sim.soft import is_soft

Geom, Obj, Trn = mujoco.mjtGeom, mujoco.mjtObj, mujoco.mjtTrn
WIDE = 1.0  # m from the middle to the edge: a level box this large is a floor
LEVEL = math.cos(math.radians(0.5))
SEARCH, FURTHEST = 0.005, 20.0  # m: the steps in which the ground is sought, and how far


def tendon_bodies(model: mujoco.MjModel, tendon: int) -> list[int]:
    kinds = mujoco.mjtWrap
    owners = {kinds.mjWRAP_JOINT: model.jnt_bodyid, kinds.mjWRAP_SITE: model.site_bodyid}
    path = range(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    steps = [(kinds(model.wrap_type[k]), model.wrap_objid[k]) for k in path]
    return [int(owners[kind][part]) for kind, part in steps if kind in owners]


def driven_bodies(model: mujoco.MjModel) -> list[int]:
    """Those that an actuator acts on, once for each actuator."""
    bodies = []
    for kind, target in zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True):
        match Trn(kind):
            case Trn.mjTRN_JOINT | Trn.mjTRN_JOINTINPARENT:
                bodies.append(model.jnt_bodyid[target])
            case Trn.mjTRN_SITE | Trn.mjTRN_SLIDERCRANK:
                bodies.append(model.site_bodyid[target])
            case Trn.mjTRN_TENDON:
                bodies += tendon_bodies(model, target)
            case Trn.mjTRN_BODY:
                bodies.append(target)
    return [int(body) for body in bodies if body]


def find_base(model: mujoco.MjModel) -> int:
    """The robot's topmost body. A scene may also hold furniture and loose objects."""
    hard = ~is_soft(model)[model.jnt_bodyid]
    jointed = model.jnt_bodyid[hard & (model.jnt_type != mujoco.mjtJoint.mjJNT_FREE)]
    choices = driven_bodies(model), jointed, model.jnt_bodyid[hard]
    bodies = next((list(choice) for choice in choices if len(choice)), [1])
    return max(1, int(np.bincount(model.body_rootid[bodies]).argmax()))


def robot_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Which bodies are the robot's: the driven trees, and those that are tied to them."""
    parts, soft = model.body_rootid.copy(), is_soft(model)
    owners = {Obj.mjOBJ_SITE: model.site_bodyid, Obj.mjOBJ_BODY: np.arange(model.nbody)}
    groups = [tendon_bodies(model, tendon) for tendon in range(model.ntendon)]
    for k in np.flatnonzero(model.eq_active0):
        ends = [end for end in (model.eq_obj1id[k], model.eq_obj2id[k]) if end >= 0]
        if model.eq_type[k] == mujoco.mjtEq.mjEQ_JOINT:
            groups.append(model.jnt_bodyid[ends])
        elif Obj(model.eq_objtype[k]) in owners:
            groups.append(owners[Obj(model.eq_objtype[k])][ends])
    for group in groups:
        tied = [part for part in parts[group][~soft[group]] if part]
        parts[np.isin(parts, tied)] = min(tied, default=0)
    return np.isin(parts, parts[[find_base(model), *driven_bodies(model)]]) & ~soft


def find_floors(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Which geoms are level planes, height fields, or wide and level boxes, and stay put."""
    kind, up = model.geom_type, data.geom_xmat[:, 8]
    wide = (kind == Geom.mjGEOM_BOX) & (model.geom_size[:, :2].min(axis=1) >= WIDE)
    middle = np.all(np.abs(data.geom_xpos[:, :2]) < model.geom_size[:, :2], axis=1)
    flat = (kind == Geom.mjGEOM_PLANE) | (kind == Geom.mjGEOM_HFIELD)
    tops = data.geom_xpos[:, 2] + model.geom_size[:, 2]
    below = tops < data.xipos[find_base(model), 2] + SEARCH
    return (flat | (wide & middle & below)) & (up > LEVEL) & ~contacts.moving(model)


def survey(model: mujoco.MjModel, home: np.ndarray, floating: bool, notes: Notes) -> Surroundings:
    """What the file holds besides the robot. A floating base in `home` is lowered or raised."""
    data = mujoco.MjData(model)
    data.qpos = home
    mujoco.mj_kinematics(model, data)
    floors, moves = find_floors(model, data), contacts.moving(model)
    ours = robot_bodies(model)[model.geom_bodyid] & ~floors & (model.geom_type != Geom.mjGEOM_PLANE)
    others = ~ours & ~floors & contacts.solid(model)

    def tops(geoms: np.ndarray) -> dict[str, float]:
        return {model.geom(g).name: _top(model, data, g) for g in np.flatnonzero(geoms).tolist()}

    found = tops(floors), tops(others & ~moves), list(tops(others & moves))
    ground, carried = _stand(model, data, home, ours, floors, notes) if floating else (0.0, False)
    return Surroundings(*found, ground, carried)


def _top(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    if model.geom_type[geom] == Geom.mjGEOM_PLANE:
        return float(data.geom_xpos[geom, 2]) if data.geom_xmat[geom, 8] > LEVEL else FURTHEST
    return contacts.extent(model, data, geom, (0, 0, 1))


def _stand(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    home: np.ndarray,
    ours: np.ndarray,
    floors: np.ndarray,
    notes: Notes,
) -> tuple[float, bool]:
    """Rests the robot on what is under it, or else on z = 0.

    Returns the floor's height there, and whether anything is under it.
    """
    base = find_base(model)
    up, pairs = model.jnt_qposadr[model.body_jntadr[base]] + 2, contacts.colliding(model)
    fixed = ~ours & ~contacts.moving(model) & pairs[ours].any(axis=0)
    on_floor = pairs[:, floors].any(axis=1) & ours
    soles = np.flatnonzero(on_floor if on_floor.any() else ours & contacts.solid(model)).tolist()
    if not soles:
        notes.add("The robot has no collision shapes, so it would fall through a floor; add some")
    heights = [contacts.lowest(model, data, geom) for geom in soles]
    stated = home[up]
    on_zero = stated - min(heights or data.xpos[model.body_rootid == base, 2])

    def resting(supports: np.ndarray) -> float | None:
        """The lowest height near the stated one at which the robot is clear of these geoms."""

        def sunk(height: float) -> bool:
            data.qpos[up] = height
            geoms = contacts.overlaps(model, data)
            return bool(np.any(ours[geoms] & supports[geoms[:, ::-1]]))

        if not supports.any():
            return None
        inside = sunk(stated)
        steps = stated + np.arange(0, FURTHEST, SEARCH) * (1 if inside else -1)
        if (edge := next((z for z in steps if sunk(z) != inside), None)) is None:
            return None
        low = edge - SEARCH * inside
        for halving in range(1, 25):
            low += SEARCH / 2**halving * sunk(low + SEARCH / 2**halving)
        return on_zero if abs(low - on_zero) < 1e-6 else float(low)

    home[up] = on_zero if (height := resting(fixed)) is None else height
    if abs(home[up] - stated) > 0.001:
        notes.add(f"Home stands on the floor: the base is at z = {home[up]:.3f}, not {stated:.3f}")
    above = resting(fixed & floors)
    return (0.0 if above is None else float(above - on_zero)), height is not None
