"""Making every body's inertia physically possible, without changing the robot's mass."""

import mujoco
import numpy as np

from realgap.importers.notes import Notes

POINT = 0.01  # m, the radius of the ball that stands for a point mass
TOKEN_MASS = 1e-7  # kg; MuJoCo refuses a moving body with none
TOKEN_ARMATURE = 1e-3  # kg m² or kg; a joint with nothing to move would accelerate without bound


def repair_inertias(spec: mujoco.MjSpec, notes: Notes) -> None:
    """A stated inertia of NaN means that only the mass is known."""
    stated = [body for body in spec.bodies[1:] if body.explicitinertial]
    unknown = [body for body in stated if body.mass and np.isnan(body.inertia).any()]
    for body in stated:
        _repair(body, notes)
    if not spec.compiler.boundmass:
        _weigh_empty_links(spec, notes)
    if not unknown:
        return
    model = spec.compile()
    for body in unknown:
        sides = _extent(model, model.body(body.name).id)
        body.inertia = np.maximum(body.mass / 12 * (sides @ sides - sides**2), body.inertia)
        notes.add("No inertia is stated, so it is that of a box around the shapes", body.name)


def _weigh_empty_links(spec: mujoco.MjSpec, notes: Notes) -> None:
    empty = [body for body in spec.bodies[1:] if body.joints and not _has_mass(body, rigid=True)]
    for body in empty:
        if not _has_mass(body, rigid=False):
            for joint in body.joints:
                joint.armature = max(joint.armature, TOKEN_ARMATURE)
            notes.add(
                f"Their joints move no mass at all, so they get an armature of {TOKEN_ARMATURE:g}",
                body.name,
            )
    for body in empty:
        body.explicitinertial, body.mass = True, TOKEN_MASS
        body.ipos, body.inertia = np.nan_to_num(body.ipos), [0.4 * TOKEN_MASS * POINT**2] * 3
        notes.add(f"Moving links with no mass get a token {TOKEN_MASS:g} kg", body.name)


def _has_mass(body: mujoco.MjsBody, rigid: bool) -> bool:
    """Whether the body or those below it have mass; if `rigid`, only those welded to it."""
    if body.explicitinertial:
        own = body.mass > 0
    else:
        own = any((geom.density if np.isnan(geom.mass) else geom.mass) > 0 for geom in body.geoms)
    return own or any(_has_mass(b, rigid) for b in body.bodies if not (rigid and b.joints))


def _repair(body: mujoco.MjsBody, notes: Notes) -> None:
    if not np.isnan(body.fullinertia[0]):
        xx, yy, zz, xy, xz, yz = body.fullinertia
        body.fullinertia[0], body.inertia = np.nan, (xx, yy, zz)
        if xy or xz or yz:
            body.inertia, axes = np.linalg.eigh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
            mujoco.mju_mat2Quat(body.iquat, (axes * np.linalg.det(axes)).ravel())
    moments = body.inertia.copy()
    ball = np.full(3, max(0.4 * body.mass * POINT**2, 1e-14))
    if body.mass == 0:
        if np.nan_to_num(moments).any():
            notes.add("Links with no mass lose their inertia too", body.name)
        body.inertia = np.zeros(3)
    elif np.isnan(moments).any():
        body.inertia = ball
    elif moments.max() < 1e-14:
        body.inertia = ball
        notes.add(f"The inertia is zero, so it is that of a ball of radius {POINT} m", body.name)
    elif moments.min() < 1e-14 or 2 * moments.max() > moments.sum():
        # Each moment is the sum of two spreads of mass, and a spread cannot be negative.
        # Lifting those that are leaves the largest moment as it was.
        positive = moments.clip(0)
        spreads = np.maximum(positive.sum() / 2 - positive, max(1e-6 * moments.max(), 1e-14))
        body.inertia = spreads.sum() - spreads
        if np.abs(body.inertia - moments).max() > 1e-4 * moments.max():
            notes.add(
                "No solid has the stated inertia, so its smaller moments are raised", body.name
            )


def _extent(model: mujoco.MjModel, body: int) -> np.ndarray:
    """The sides, in m, of the box in the body's frame that holds its shapes."""
    corners, turn = [model.body_ipos[body]], np.empty((3, 3))
    for geom in np.flatnonzero(model.geom_bodyid == body):
        mujoco.mju_quat2Mat(turn.ravel(), model.geom_quat[geom])
        centre = model.geom_pos[geom] + turn @ model.geom_aabb[geom, :3]
        reach = np.abs(turn) @ model.geom_aabb[geom, 3:]
        corners += [centre - reach, centre + reach]
    return np.ptp(corners, axis=0)
