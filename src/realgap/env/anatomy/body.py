"""A robot's body as a whole: its base, its symmetry, and how it lies."""

import copy
from collections.abc import Mapping
from functools import lru_cache

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.sim import contacts
from realgap.sim.scene import Scene
from realgap.sim.soft import rigid

AT_REST = 0.005  # the most that a base's place in m, or its quaternion, changes in 0.2 s


@lru_cache(2)  # A task asks a dozen times, and meshes make it slow.
def _model(robot: Robot) -> mujoco.MjModel:
    return mujoco.MjModel.from_xml_string(rigid(robot).mjcf, dict(robot.assets))


def compiled(robot: Robot) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """The model as its file has it, at home, without its soft bodies."""
    model = copy.copy(_model(robot))
    data = mujoco.MjData(model)
    data.qpos = model.key("home").qpos
    if robot.floating:
        data.qpos[2] -= robot.ground  # A task's floor is z = 0.
    mujoco.mj_forward(model, data)
    return model, data


def solid_geoms(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Those of a link and its welded parts that can collide."""
    own = model.body_weldid[model.geom_bodyid] == model.body_weldid[body]
    return np.flatnonzero(own & contacts.solid(model))


def sole(model: mujoco.MjModel, data: mujoco.MjData, body: int) -> int | None:
    """The lowest solid geom of a link."""
    geoms = solid_geoms(model, body)
    return (
        int(geoms[np.argmin([contacts.lowest(model, data, g) for g in geoms.tolist()])])
        if len(geoms)
        else None
    )


def require_base(robot: Robot, base: str, task: str) -> None:
    """Refuses a robot whose base is not "fixed", or not "floating"."""
    if robot.floating != (base == "floating"):
        raise InputError(f'{task} needs a {base} base. Set base = "{base}" in realgap.toml.')


def require_solid_base(scene: Scene) -> None:
    """Refuses a robot whose trunk would fall through the scene's floor."""
    model = scene.rig.model
    if not contacts.colliding(model)[np.ix_(solid_geoms(model, 1), scene.rig.floors)].any():
        raise InputError(
            f"This task needs a robot that can lie on the floor, and {model.body(1).name} has no "
            "collision shape that meets it. Use a model with its full collisions."
        )


def base_height(robot: Robot) -> float:
    """Over the floor, at home."""
    return float(compiled(robot)[1].xpos[1, 2])


def footprint(robot: Robot) -> float:
    """The radius of the upright cylinder that holds the robot, at home."""
    model, data = compiled(robot)
    own = contacts.solid(model) & (model.body_rootid[model.geom_bodyid] == 1)
    return float((np.linalg.norm(data.geom_xpos[:, :2], axis=1) + model.geom_rbound)[own].max())


def twins(robot: Robot) -> dict[str, str]:
    """Each left or central joint's mirror image in the x-z plane, or nothing if one has none."""
    _, data = compiled(robot)
    names = [joint.name for joint in robot.joints]
    anchors = np.array([data.joint(name).xanchor - data.xpos[1] for name in names])
    axes = np.array([data.joint(name).xaxis for name in names])
    gaps, askew = anchors[:, None] * [1, -1, 1] - anchors, 1 - np.abs(axes * [1, -1, 1] @ axes.T)
    nearest = (np.linalg.norm(gaps, axis=-1) + askew).argmin(axis=1)
    # An anchor may lie anywhere along its axis, as a neck's does at the side of its servo.
    apart = np.linalg.norm(np.cross(gaps, axes), axis=-1) + askew
    paired = nearest[nearest] == (each := np.arange(len(names)))
    if not paired.all() or apart[each, nearest].max() > 0.02 * np.abs(anchors).max():
        return {}
    pairs = enumerate(nearest)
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


def fallen_pose(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """A `qpos`: the robot dropped any way up, with its servos holding any pose, once it is at rest.

    If it lands on its feet, it is dropped again.
    """
    from scipy.spatial.transform import Rotation

    rig = scene.rig
    model, data = rig.model, mujoco.MjData(rig.model)
    own = np.flatnonzero(contacts.solid(model) & (model.body_rootid[model.geom_bodyid] == 1))
    low, high = np.clip(rig.robot.ranges, scene.home - 4, scene.home + 4)
    for _ in range(1000):
        mujoco.mj_resetData(model, data)
        data.qpos = rig.home
        data.qpos[rig.qpos] = data.ctrl[: len(low)] = rng.uniform(low, high)
        data.qpos[2], data.qpos[3:7] = 100, Rotation.random(rng=rng).as_quat()
        if len(contacts.overlaps(model, data, 0.002)):
            continue
        data.qpos[2] -= min(contacts.lowest(model, data, geom) for geom in own)
        before = np.full(7, np.inf)
        while data.time < 3 and np.abs(data.qpos[:7] - before).max() > AT_REST:
            before = data.qpos[:7].copy()
            mujoco.mj_step(model, data, round(0.2 / rig.timestep))
        if data.xmat[1, 8] < 0.9 or data.qpos[2] < 0.7 * rig.home[2]:
            return data.qpos.copy()
    raise InputError(
        "In nearly every pose the robot's parts overlap, or it lands on its feet. Check the "
        "joints' ranges and the collision shapes."
    )
