"""The tip of an arm or a pendulum, and where it can go."""

import re

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env.anatomy.body import compiled
from realgap.env.kinematics import chain, site_id
from realgap.env.settings import TaskSettings
from realgap.sim import contacts
from realgap.sim.scene import Scene

TOOL = re.compile(r"(?i)(^|_)(tip|tool\d*|tcp|ee|end_?effector|gripper_?frame|attachment)(_|$)")


def last_link(robot: Robot) -> tuple[str, tuple[float, ...]]:
    """The link with the most joints above it, and its centre of mass with what is welded on."""
    model, data = compiled(robot)
    depth = np.zeros(model.nbody, int)
    for body in range(1, model.nbody):
        depth[body] = depth[model.body_parentid[body]] + model.body_jntnum[body]
    if not robot.joints:
        raise InputError("This task needs a robot with joints, and the model has none.")
    body = int(np.argmax(depth))
    centre = data.xmat[body].reshape(3, 3).T @ (data.subtree_com[body] - data.xpos[body])
    return model.body(body).name, tuple(centre.round(6).tolist())


def named_tip(model: mujoco.MjModel) -> tuple[str, tuple[float, ...]] | None:
    """A site or a welded link that is named like a tool's tip."""
    for site in map(model.site, reversed(range(model.nsite))):
        if TOOL.search(site.name) and model.body_weldid[site.bodyid[0]]:
            return model.body(site.bodyid[0]).name, tuple(site.pos.round(6).tolist())
    for body in map(model.body, reversed(range(model.nbody))):
        if TOOL.search(body.name) and body.weldid[0] and not body.jntnum[0]:
            return body.name, (0.0, 0.0, 0.0)
    return None


def tool_tip(robot: Robot) -> tuple[str, tuple[float, ...]]:
    """The named one, or else the last link before the fingers."""
    model, _ = compiled(robot)
    if named := named_tip(model):
        return named
    name, centre = last_link(robot)
    if re.search("finger|jaw", name, re.IGNORECASE):
        return model.body(model.body(name).parentid[0]).name, tuple(
            model.body(name).pos.round(6).tolist()
        )
    return name, centre


def tip_link(model: mujoco.MjModel, settings: TaskSettings) -> int:
    """The id of the link `tip_body`."""
    links = [model.body(k).name for k in range(1, model.nbody)]
    if settings.tip_body not in links:
        raise unknown("link", str(settings.tip_body), links, "`tip_body` in realgap.toml")
    return model.body(settings.tip_body).id


def tip_of(robot: Robot, settings: TaskSettings) -> tuple[str, np.ndarray]:
    """The link `tip_body`, and the point `tip` in it: by default its centre of mass."""
    model, _ = compiled(robot)
    centre = model.body_ipos[tip_link(model, settings)]
    return str(settings.tip_body), np.array(settings.tip or centre)


def reachable(scene: Scene, site: str, span: float) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The joints that move a site, poses within `span` of home, and where each puts the site.

    None collides, or is below the arm's own base.
    """
    rig, rng, count = scene.rig, np.random.default_rng(0), 8192
    model, data, tip = rig.model, mujoco.MjData(rig.model), site_id(rig, site)
    if not (joints := chain(rig, tip)):
        body = model.body(model.site_bodyid[tip]).name
        raise InputError(f"No joint moves the tip, on {body}. Change `tip_body` in realgap.toml.")
    soft, home = np.array([joint.soft_range for joint in rig.robot.joints]).T, scene.home
    low, high = np.clip(soft, *rig.robot.ranges)
    inset = np.nan_to_num(0.1 * (high - low), posinf=0)
    centre = np.clip(home, low + inset, high - inset)
    low, high = np.maximum(low + inset, centre - span), np.minimum(high - inset, centre + span)
    positions, points = np.tile(home, (count, 1)), np.zeros((count, 3))
    positions[1:, joints] = rng.uniform(low, high, (count - 1, len(home)))[:, joints]
    clear, data.qpos = np.ones(count, bool), rig.home
    for k, position in enumerate(positions):
        data.qpos[rig.qpos] = position
        mujoco.mj_kinematics(model, data)
        points[k] = data.site_xpos[tip]
        if k and rig.robot.surroundings:
            touching = model.body_treeid[model.geom_bodyid[contacts.overlaps(model, data)]]
            clear[k] = model.body_treeid[model.site_bodyid[tip]] not in touching
    above = points[:, 2] > min(data.xanchor[rig.joint_ids[joints[0]], 2] - 0.03, points[0, 2] - 0.1)
    return joints, positions[above & clear], points[above & clear]


def swing_extremes(scene: Scene, site: str) -> tuple[float, float, np.ndarray, np.ndarray]:
    """The pivot's height, a site's full height over it, and the positions upright and hanging."""
    from scipy.optimize import minimize

    rig = scene.rig
    model, data, tip = rig.model, mujoco.MjData(rig.model), site_id(rig, site)

    def depth(position: np.ndarray) -> float:
        data.qpos[rig.qpos] = position
        mujoco.mj_kinematics(model, data)
        return -float(data.site_xpos[tip, 2])

    depth(np.zeros(len(rig.qpos)))
    hinge = model.jnt_type[rig.joint_ids] == mujoco.mjtJoint.mjJNT_HINGE
    swings = np.flatnonzero(hinge & (np.abs(data.xaxis[rig.joint_ids, 2]) < 0.9))
    if not len(swings):
        raise InputError("swing-up needs a hinge that gravity turns, and the model has none.")
    pivot = float(data.xanchor[rig.joint_ids[swings[0]], 2])
    first = 3.0 * (np.arange(len(hinge)) == swings[0])
    bounds, hanging = [joint.range for joint in rig.robot.joints], np.zeros(len(hinge))
    top = minimize(depth, first, bounds=bounds, tol=1e-12)
    if -top.fun - pivot < 1e-3:
        raise InputError(
            "The tip cannot rise above the pivot. Check `tip` in realgap.toml, and list joints "
            "that turn all the way round under `continuous`."
        )
    reach = -top.fun - pivot
    if depth(hanging) + pivot < reach / 2:  # The file has it standing, or lying.
        starts = np.outer([0.5, -0.5], first)
        ways = [minimize(lambda x: -depth(x), x, bounds=bounds, tol=1e-12) for x in starts]
        nearest = min(ways, key=lambda way: (round(way.fun, 4), round(np.abs(way.x).sum(), 2)))
        hanging = np.trunc(1e3 * nearest.x) / 1e3
    return pivot, reach, top.x, hanging
