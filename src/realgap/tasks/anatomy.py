"""Find a robot's tip, feet, wheels and symmetry from its model."""

import re
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.sim import contacts
from realgap.sim.rig import Scene
from realgap.tasks.settings import TaskSettings

TOOL = re.compile(r"(?i)(^|_)(tip|tool\d*|tcp|ee|end_?effector|gripper_?frame|attachment)(_|$)")


def compiled(robot: Robot) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """The model as drawn, at home."""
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


def tip_site(robot: Robot, settings: TaskSettings) -> Scene:
    """The usual contacts, in a scene which adds the site "tip"."""
    model, _ = compiled(robot)
    centre = model.body_ipos[tip_link(model, settings)]

    def scene(spec: mujoco.MjSpec) -> None:
        contacts.usual(spec)
        spec.body(settings.tip_body).add_site(name="realgap/tip", pos=settings.tip or centre)

    return scene
