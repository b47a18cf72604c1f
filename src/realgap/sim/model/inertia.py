"""Making every body's inertia physically possible, without changing the robot's mass."""

import mujoco
import numpy as np

from realgap.sim.model.notes import Notes

POINT = 0.01  # m, the radius of the ball that stands for a point mass
TOKEN_MASS = 1e-7  # kg; MuJoCo refuses a moving body with none
TOKEN_ARMATURE = 1e-3  # kg m² or kg; a joint with nothing to move would accelerate without bound


def repair_inertias(spec: mujoco.MjSpec, notes: Notes) -> None:
    for body in spec.bodies[1:]:
        if body.explicitinertial:
            _repair(body, notes)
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
        sides = _extent(body)
        body.inertia = np.maximum(body.mass / 12 * (sides @ sides - sides**2), ball)
        notes.add("No inertia is stated, so it is that of a box around the shapes", body.name)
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


def _extent(body: mujoco.MjsBody) -> np.ndarray:
    """The sides, in m, of the box in the body's frame that holds its primitive shapes."""
    corners, turn = [body.ipos], np.empty(9)
    for geom in body.geoms:
        radius, half = geom.size[:2]
        size = geom.size if geom.size[2] else np.array([radius, radius, half or radius])
        mujoco.mju_quat2Mat(turn, geom.quat)
        reach = np.abs(turn.reshape(3, 3)) @ size
        corners += [geom.pos - reach, geom.pos + reach]
    return np.ptp(corners, axis=0)
