"""Find a robot's tip, feet, wheels and symmetry from its model."""

import re
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
from scipy.optimize import minimize

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env.kinematics import chain, site_id
from realgap.env.settings import TaskSettings
from realgap.sim import contacts
from realgap.sim.scene import Scene

TOOL = re.compile(r"(?i)(^|_)(tip|tool\d*|tcp|ee|end_?effector|gripper_?frame|attachment)(_|$)")


def compiled(robot: Robot) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """The model as its file has it, at home."""
    model = mujoco.MjModel.from_xml_string(robot.mjcf, dict(robot.assets))
    data = mujoco.MjData(model)
    data.qpos = model.key("home").qpos
    if robot.floating:
        data.qpos[2] -= robot.ground  # A task's floor is z = 0.
    mujoco.mj_forward(model, data)
    return model, data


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


def solid_geoms(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Those of a link and its welded parts that can collide."""
    own = model.body_weldid[model.geom_bodyid] == model.body_weldid[body]
    return np.flatnonzero(own & contacts.solid(model))


def sole(model: mujoco.MjModel, data: mujoco.MjData, body: int) -> int | None:
    """The lowest solid geom of a link."""
    geoms = solid_geoms(model, body)
    return (
        int(geoms[np.argmin([contacts.lowest(model, data, g) for g in geoms])])
        if len(geoms)
        else None
    )


def feet(robot: Robot) -> list[str]:
    """The links that end a limb, and stand in the lowest third of the robot."""
    model, data = compiled(robot)
    moving = np.flatnonzero(model.body_jntnum * (model.body_rootid == 1))[1:]
    ends = [b for b in moving if b not in model.body_weldid[model.body_parentid[moving]]]
    soles = {model.body(b).name: sole(model, data, b) for b in ends}
    low = data.subtree_com[1, 2] / 3
    return [
        name
        for name, geom in soles.items()
        if geom is not None and contacts.lowest(model, data, geom) < low
    ]


def standing_geoms(robot: Robot, soles: Sequence[str]) -> list[str]:
    """The soles, whatever else is as low at home, and all of a foot that stands on several."""
    model, data = compiled(robot)
    own = np.flatnonzero(contacts.solid(model) & (model.body_rootid[model.geom_bodyid] == 1))
    low = [g for g in own if contacts.lowest(model, data, g) < 0.05 * data.xpos[1, 2]]
    links = model.body_weldid[model.geom_bodyid[low]].tolist()
    feet = [model.body_weldid[model.geom(name).bodyid[0]] for name in soles]
    whole = [g for link in feet if links.count(link) > 1 for g in solid_geoms(model, link)]
    return list(dict.fromkeys([*soles, *(model.geom(g).name for g in [*low, *whole])]))


def sole_centres(robot: Robot, soles: Sequence[str]) -> dict[str, np.ndarray]:
    """For each sole, in its body's frame: the middle of the geoms that its link stands on."""
    model, data = compiled(robot)
    centres = {}
    for geom in map(model.geom, soles):
        body, bottom = geom.bodyid[0], contacts.lowest(model, data, geom.id) + 0.002
        level = [g for g in solid_geoms(model, body) if contacts.lowest(model, data, g) < bottom]
        shift = np.mean(data.geom_xpos[level] - data.geom_xpos[geom.id], axis=0)
        centres[geom.name] = geom.pos + shift @ data.xmat[body].reshape(3, 3)
    return centres


def wheels(robot: Robot) -> list[str]:
    """Driven hinges without a range, whose axis points sideways."""
    _, data = compiled(robot)
    driven = {actuator.name for actuator in robot.driven}
    endless = [j.name for j in robot.joints if j.unit == "rad" and not np.isfinite(j.range).any()]
    return [name for name in endless if name in driven and abs(data.joint(name).xaxis[1]) > 0.9]


def twins(robot: Robot) -> dict[str, str]:
    """Each left or central joint's mirror image in the x-z plane, or nothing if one has none."""
    _, data = compiled(robot)
    names = [joint.name for joint in robot.joints]
    anchors = np.array([data.joint(name).xanchor - data.xpos[1] for name in names])
    axes = np.array([data.joint(name).xaxis for name in names])
    apart = np.linalg.norm(anchors[:, None] * [1, -1, 1] - anchors, axis=-1)
    apart += 1 - np.abs(axes * [1, -1, 1] @ axes.T)
    if apart.min(axis=1).max() > 0.02 * np.abs(anchors).max():
        return {}
    pairs = enumerate(apart.argmin(axis=1))
    return {names[k]: names[twin] for k, twin in pairs if anchors[k, 1] >= anchors[twin, 1]}


def joint_mirror(robot: Robot, pairs: Mapping[str, str]) -> np.ndarray:
    """The matrix that takes joint positions to their mirror image."""
    _, data = compiled(robot)
    names = [joint.name for joint in robot.joints]
    matrix = np.zeros((len(names), len(names)))
    for pair in pairs.items():
        for name in set(pair).difference(names):
            raise unknown("joint", name, names, "`twins` in realgap.toml")
        a, b = map(names.index, pair)
        # A mirror reverses the sense of a turn, but not of a slide.
        image = (
            data.joint(pair[0]).xaxis * [1, -1, 1] * (-1 if robot.joints[a].unit == "rad" else 1)
        )
        matrix[a, b] = matrix[b, a] = np.sign(image @ data.joint(pair[1]).xaxis)
    return matrix


def tip_link(model: mujoco.MjModel, settings: TaskSettings) -> int:
    links = [model.body(k).name for k in range(1, model.nbody)]
    if settings.tip_body not in links:
        raise unknown("link", str(settings.tip_body), links, "`tip_body` in realgap.toml")
    return model.body(settings.tip_body).id


def tip_of(robot: Robot, settings: TaskSettings) -> tuple[str, np.ndarray]:
    """The link `tip_body`, and the point `tip` in it: by default its centre of mass."""
    model, _ = compiled(robot)
    centre = model.body_ipos[tip_link(model, settings)]
    return str(settings.tip_body), np.array(settings.tip or centre)


def require_base(robot: Robot, base: str, task: str) -> None:
    """Refuses a robot whose base is not "fixed", or not "floating"."""
    if robot.floating != (base == "floating"):
        raise InputError(f'{task} needs a {base} base. Set base = "{base}" in realgap.toml.')


def base_height(robot: Robot) -> float:
    """Over the floor, at home."""
    return float(compiled(robot)[1].xpos[1, 2])


def footprint(robot: Robot) -> float:
    """The radius of the upright cylinder that holds the robot, at home."""
    model, data = compiled(robot)
    own = contacts.solid(model) & (model.body_rootid[model.geom_bodyid] == 1)
    return float((np.linalg.norm(data.geom_xpos[:, :2], axis=1) + model.geom_rbound)[own].max())


class Legs:
    """`feet` are sites of `scene` at the lowest geom of each of these links.

    `phases` put them in two alternating sets, and `geoms` are all that the robot stands on.
    """

    def __init__(self, scene: Scene, links: Sequence[str]) -> None:
        model, data = compiled(scene.robot)
        known = [model.body(k).name for k in range(1, model.nbody)]
        for name in set(links).difference(known):
            raise unknown("link", name, known, "`feet` in realgap.toml")
        soles = [sole(model, data, model.body(name).id) for name in links]
        if len(soles) < 2 or None in soles:
            raise InputError(
                "This task needs two or more feet with collision shapes. List their links as "
                "`feet` under [task], and set a standing `home` under [robot]."
            )
        self.feet = [model.geom(geom).name for geom in soles]
        for name, centre in sole_centres(scene.robot, self.feet).items():
            scene = scene.with_site(name, model.body(model.geom(name).bodyid[0]).name, centre)
        x, y, _ = (data.geom_xpos[soles] - data.xpos[1]).T
        rank = np.sum((x[:, None] < x) & (np.sign(y[:, None]) == np.sign(y)), axis=1)  # from ahead
        self.scene, self.phases, self.height = (
            scene,
            (rank + (y > 0)) % 2 / 2,
            float(data.xpos[1, 2]),
        )
        self.geoms = standing_geoms(scene.robot, self.feet)


def reachable(scene: Scene, site: str, span: float) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The joints that move a site, poses within `span` of home, and where each puts the site.

    None collides, or is below the arm's own base.
    """
    rig, rng, count = scene.rig, np.random.default_rng(0), 8192
    model, data, tip = rig.model, mujoco.MjData(rig.model), site_id(rig, site)
    if not (joints := chain(rig, tip)):
        body = model.body(model.site_bodyid[tip]).name
        raise InputError(f"No joint moves the tip, on {body}. Change `tip_body` in realgap.toml.")
    (low, high), home = rig.robot.ranges, scene.home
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
