"""Soft bodies: MuJoCo's flexes, and cables that are chains of ball joints.

Their joints are simulated, but are not the robot's: nothing measures or drives them.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

import mujoco
import numpy as np

from realgap.core.robot import Robot
from realgap.sim.contacts import Surroundings
from realgap.sim.meshes import lighten

CABLE = "realgap/cable/"  # A site with this, then a name, is on a cable's first moving segment.
Joint, Trn = mujoco.mjtJoint, mujoco.mjtTrn


@dataclass(frozen=True, eq=False)
class SoftBody:
    name: str
    bodies: np.ndarray  # a cable's segments, or a flex's moving vertices and then its twists
    flex: int = -1  # for a chain


def soft_bodies(model: mujoco.MjModel) -> list[SoftBody]:
    found = [
        SoftBody(mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, f) or f"flex{f}", bodies, f)
        for f in range(model.nflex)
        if len(bodies := _flex_bodies(model, f))
    ]
    for site in map(model.site, range(model.nsite)):
        if CABLE in site.name:
            below = [int(site.bodyid[0])]
            for body in range(below[0] + 1, model.nbody):
                below += [body] * (model.body_parentid[body] in below)
            found.append(SoftBody(site.name.replace(CABLE, ""), np.array(below)))
    return found


def is_soft(model: mujoco.MjModel) -> np.ndarray:
    """Which bodies are parts of a soft one."""
    parts = [body for soft in soft_bodies(model) for body in soft.bodies]
    return np.isin(np.arange(model.nbody), parts)


def vertex_bodies(model: mujoco.MjModel, flex: int) -> np.ndarray:
    """The body of each vertex, or of each node if the vertices are interpolated."""
    if model.flex_interp[flex]:
        return model.flex_nodebodyid[model.flex_nodeadr[flex] :][: model.flex_nodenum[flex]]
    return model.flex_vertbodyid[model.flex_vertadr[flex] :][: model.flex_vertnum[flex]]


def equality_bodies(model: mujoco.MjModel) -> np.ndarray:
    """(equalities, 2): the bodies that each connects or welds. For other kinds, the world."""
    ends = np.column_stack([model.eq_obj1id, model.eq_obj2id])
    ends *= np.isin(model.eq_type, [mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD])[:, None]
    sites = model.eq_objtype == mujoco.mjtObj.mjOBJ_SITE
    ends[sites] = model.site_bodyid[ends[sites]]
    return ends


@lru_cache(4)
def rigid(robot: Robot) -> Robot:
    """The robot without its file's soft bodies, unless a motor works through one."""
    if not robot.soft:
        return robot
    spec = mujoco.MjSpec.from_string(robot.mjcf, assets=dict(robot.assets))
    lighten(spec)
    model = spec.compile()
    soft, around = is_soft(model), Surroundings.of(spec)
    for equality in spec.equalities:
        if equality.type.name.startswith("mjEQ_FLEX"):
            spec.delete(equality)
    for part in [*spec.flexes, *spec.skins]:
        spec.delete(part)
    for body in np.flatnonzero(soft & ~soft[model.body_parentid]):
        spec.delete(spec.body(model.body(body).name))
    replace(around, loose=list(filter(spec.geom, around.loose))).record_in(spec)
    if spec.compile().nactuator != model.nactuator:
        return robot
    spec.compiler.savecompiled, others = False, tuple(filter(spec.geom, robot.surroundings))
    return replace(robot, mjcf=spec.to_xml(), surroundings=others, soft=())


def _flex_bodies(model: mujoco.MjModel, flex: int) -> np.ndarray:
    """A vertex that is pinned to a link does not make that link soft, nor does one with a motor."""
    on_joint = np.isin(model.actuator_trntype, [Trn.mjTRN_JOINT, Trn.mjTRN_JOINTINPARENT])
    motors = model.jnt_bodyid[model.actuator_trnid[on_joint, 0]]
    bodies, uses = np.unique(vertex_bodies(model, flex), return_counts=True)
    slides = np.bincount(model.jnt_bodyid[model.jnt_type == Joint.mjJNT_SLIDE], None, model.nbody)
    point = (slides == model.body_jntnum) & (slides > 0)
    point &= (slides == 3) | (model.body_geomnum == 0)
    point[model.body_parentid[model.jnt_bodyid]] = False
    found = bodies[(uses == 1) & point[bodies]].tolist()
    if model.flex_dim[flex] == 1:
        name = re.escape(mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, flex) or "")
        joints = map(model.joint, range(model.njnt))
        found += [j.bodyid[0] for j in joints if re.fullmatch(name + r"_twist(_\d+)?", j.name)]
    return np.array([body for body in found if body not in motors], int)
