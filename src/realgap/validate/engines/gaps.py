"""What a model has that Drake does not, by name."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from realgap.sim.contacts import colliding
from realgap.sim.rig import Rig
from realgap.validate.engines.pairs import masters, mixed, own_friction, pair_friction

LEFT_OUT, APPROXIMATED, BORROWED = "left out", "approximated", "computed by MuJoCo"
USUAL_STOP = (0.02, 1.0)  # MuJoCo's default `solref`, which stands for a hard stop
CORNERS = 64  # of a mesh's hull; with thousands, each robot takes seconds to build
Eq = mujoco.mjtEq
# A feature, its treatment, the kind of element that has it, and which of those do.
Gap = tuple[str, str, str, np.ndarray]


def unrepresented(rig: Rig, model: mujoco.MjModel) -> list[dict[str, Any]]:
    """`model` is the rig's, with one robot's parameters."""
    found = [*_forces(rig, model), *_mechanism(model), *_contacts(model)]
    return [
        {"what": what, "names": _names(model, kind, which), "treatment": treatment}
        for what, treatment, kind, which in found
        if np.any(which)
    ]


def is_coupler(model: mujoco.MjModel, e: int) -> bool:
    """Whether the equality ties one joint to another."""
    return bool(model.eq_type[e] == Eq.mjEQ_JOINT and model.eq_obj2id[e] >= 0)


def borrows_actuators(rig: Rig) -> bool:
    """Whether MuJoCo must say what the actuators do, beyond a force on a joint or a rotor."""
    return bool(rig.mode("native").any() or rig.model.jnt_actgravcomp.any())


def _forces(rig: Rig, model: mujoco.MjModel) -> Iterator[Gap]:
    """Drake applies these, but MuJoCo works them out from Drake's state."""
    native = rig.mode("native", "rotor") & borrows_actuators(rig)
    springs = (model.jnt_stiffness != 0) | model.jnt_stiffnesspoly.any(axis=1)
    curved = _joints(model, model.dof_dampingpoly.any(axis=1))
    elastic = (model.tendon_stiffness != 0) | model.tendon_stiffnesspoly.any(axis=1)
    elastic |= (model.tendon_damping != 0) | model.tendon_dampingpoly.any(axis=1)
    fluid = bool(model.opt.density or model.opt.viscosity) & (model.body_mass > 0)
    yield "Actuators of the model's own kind", BORROWED, "actuator", native
    yield "Joint springs and nonlinear dampers", BORROWED, "joint", springs | curved
    yield "Tendon springs and dampers", BORROWED, "tendon", elastic
    yield "Gravity compensation", BORROWED, "body", model.body_gravcomp != 0
    yield "Fluid forces", BORROWED, "body", fluid
    yield "Forces from plugins", BORROWED, "body", model.body_plugin >= 0


def _mechanism(model: mujoco.MjModel) -> Iterator[Gap]:
    turning = model.jnt_type <= int(mujoco.mjtJoint.mjJNT_BALL)
    limited = model.jnt_limited != 0
    geared = _joints(model, (model.dof_armature != 0) | (model.dof_frictionloss != 0))
    tuned = np.any(model.jnt_solref != USUAL_STOP, axis=1) | (model.jnt_margin != 0)
    stiff = (model.tendon_frictionloss != 0) | (model.tendon_armature != 0)
    coupler = np.array([is_coupler(model, e) for e in range(model.neq)], bool)
    tied = coupler | np.isin(model.eq_type, [int(Eq.mjEQ_CONNECT), int(Eq.mjEQ_WELD)])
    bent, active = model.eq_data[:, 2:5].any(axis=1), model.eq_active0 != 0
    what = "Limits, armature and dry friction of ball and free joints"
    yield what, LEFT_OUT, "joint", turning & (limited | geared)
    yield "Softness and margins of stops", LEFT_OUT, "joint", ~turning & limited & tuned
    what = "Limits, armature and dry friction of tendons"
    yield what, LEFT_OUT, "tendon", stiff | (model.tendon_limited != 0)
    yield "Armature of actuators", LEFT_OUT, "actuator", model.actuator_armature != 0
    yield "Curved mimic joints, as straight", APPROXIMATED, "equality", active & coupler & bent
    yield "Equalities on tendons, flexes or one joint", LEFT_OUT, "equality", active & ~tied
    yield "Rigid flexes", LEFT_OUT, "flex", np.ones(model.nflex, bool)


def _contacts(model: mujoco.MjModel) -> Iterator[Gap]:
    pairs = colliding(model)
    touches, own = pairs.any(axis=1), own_friction(model, pairs)
    drake = 2 * np.outer(own, own) / np.maximum(own[:, None] + own, 1e-12)
    differs = pairs & ~np.isclose(drake, pair_friction(model), rtol=0.05)
    tree = model.body_treeid[model.geom_bodyid]
    alike, sets = tree[:, None] == tree, np.zeros(model.ngeom, bool)
    sets[masters(model, pairs)[touches]] = True
    rolling = np.any(pairs & (mixed(model, model.geom_condim) > 3), axis=1)
    rolling &= model.geom_condim > 3
    padded = np.any(pairs & (model.geom_margin != model.geom_gap), axis=0)
    sticky = (model.geom_adhesion != 0) | model.geom_surfacevel.any(axis=1)
    fine = np.isin(model.geom_dataid, np.flatnonzero(model.mesh_vertnum > CORNERS))
    fine &= model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
    field = model.geom_type == mujoco.mjtGeom.mjGEOM_SDF
    yield "Softness of contacts, as a spring", APPROXIMATED, "geom", sets
    yield "Friction against other objects", APPROXIMATED, "geom", np.any(differs & ~alike, axis=1)
    yield "Friction between a robot's own links", APPROXIMATED, "geom", np.any(differs & alike, 1)
    yield "Rolling and torsional friction", LEFT_OUT, "geom", rolling
    yield "Contact margins", LEFT_OUT, "geom", padded
    yield "Adhesion and surface velocity", LEFT_OUT, "geom", touches & sticky
    yield f"Meshes, as hulls of {CORNERS} corners", APPROXIMATED, "geom", touches & fine
    yield "Signed distance fields, as convex hulls", APPROXIMATED, "geom", touches & field
    yield "Settings of explicit pairs", APPROXIMATED, "pair", np.ones(model.npair, bool)


def _joints(model: mujoco.MjModel, dofs: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(model.njnt), model.dof_jntid[dofs])


def _names(model: mujoco.MjModel, kind: str, which: np.ndarray) -> list[str]:
    """Shapes are too many to list, so a robot's go by the name of their link."""

    def name(kind: str, k: int) -> str:
        if kind == "geom" and model.body_treeid[model.geom_bodyid[k]] >= 0:
            return name("body", model.geom_bodyid[k])
        return mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), k) or f"{kind} {k}"

    return list(dict.fromkeys(name(kind, k) for k in np.flatnonzero(which).tolist()))
