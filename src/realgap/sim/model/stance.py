"""How the robot stands: its base, its home pose and the contacts that it has at rest."""

import itertools
import math

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.sim.contacts import overlaps
from realgap.sim.model.anatomy import words
from realgap.sim.model.mjcf import add_site, delete_geoms, name_everything
from realgap.sim.model.notes import Notes
from realgap.sim.model.options import RobotOptions
from realgap.sim.model.surroundings import find_base, find_floors

FREE = mujoco.mjtJoint.mjJNT_FREE
OVERLAP = 1e-4  # m; anything shallower is a touch, such as that of closed fingers
Pose = dict[str, np.ndarray]  # each joint's part of qpos


def take_poses(spec: mujoco.MjSpec, model: mujoco.MjModel) -> dict[str, Pose]:
    """Removes the keyframes, whose columns are about to change, and returns them by joint."""
    names = [model.joint(j).name for j in range(model.njnt)]
    poses = {
        model.key(k).name: dict(zip(names, np.split(qpos, model.jnt_qposadr[1:]), strict=False))
        for k, qpos in enumerate(model.key_qpos.copy())
        if model.key(k).name
    }
    for key in spec.keys:
        spec.delete(key)
    spec.nkey = 0
    return poses


def set_base(
    spec: mujoco.MjSpec, model: mujoco.MjModel, options: RobotOptions, notes: Notes
) -> bool:
    """Welds or frees the base as the options say, and returns whether it floats."""
    index = find_base(model)
    base = spec.body(model.body(index).name)
    free = next((joint for joint in base.joints if joint.type == FREE), None)
    floating = options.base == "floating" if options.base else bool(free or options.rotors)
    if free and not floating:
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        floors = [spec.geom(model.geom(g).name) for g in np.flatnonzero(find_floors(model, data))]
        if np.sum(model.jnt_type == FREE) == 1:
            for floor in floors:
                notes.add("The robot is held in the air, so the floor is removed", floor.name)
            delete_geoms(spec, floors, notes)
        else:
            _exclude_floors(spec, model, index, floors, notes)
        spec.delete(free)
        exclude_base_contacts(spec, base)
        notes.add("The base is welded to the world", base.name)
    if floating and not free:
        if base.joints:
            raise InputError(
                f"The base cannot float: {base.name} hangs from the world by joint "
                f"{base.joints[0].name}. Remove `base`, or give the model a base body."
            )
        base.add_freejoint()
        name_everything(spec, notes)
    if floating and spec.site("imu") is None:
        _add_imu(base, model, index, notes)
    return floating


def _exclude_floors(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    base: int,
    floors: list[mujoco.MjsGeom],
    notes: Notes,
) -> None:
    """The floors stay for the loose objects that lie on them."""
    own = [model.body(body).name for body in np.flatnonzero(model.body_rootid == base)]
    for holder, name in itertools.product({floor.parent.name for floor in floors}, own):
        spec.add_exclude(bodyname1=holder, bodyname2=name)
    for floor in floors:
        notes.add("The robot is held in the air, so it does not touch the floor", floor.name)
        for pair in spec.pairs:
            ends = pair.geomname1, pair.geomname2
            if floor.name in ends and any(spec.geom(end).parent.name in own for end in ends):
                spec.delete(pair)


def _add_imu(base: mujoco.MjsBody, model: mujoco.MjModel, index: int, notes: Notes) -> None:
    """At a site or link of the base that is named like an IMU, or else at its origin."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    rigid = (model.body_weldid == model.body_weldid[index]) & (model.body_rootid == index)
    frames = [data.site(s) for s in range(model.nsite) if rigid[model.site_bodyid[s]]]
    frames += [data.body(b) for b in np.flatnonzero(rigid)]
    frame = next((frame for frame in frames if "imu" in words(frame.name)), data.body(index))
    into_base = data.xmat[index].reshape(3, 3).T
    quat = np.empty(4)
    mujoco.mju_mat2Quat(quat, (into_base @ frame.xmat.reshape(3, 3)).ravel())
    add_site(base, "imu", into_base @ (frame.xpos - data.xpos[index]), quat)
    notes.add(f'The IMU is taken to be at {frame.name}; if not, add a site "imu" to the model')


def to_qpos(model: mujoco.MjModel, pose: Pose) -> np.ndarray:
    qpos = model.qpos0.copy()
    for j, start in enumerate(model.jnt_qposadr):
        values = pose.get(model.joint(j).name, np.empty(0))
        qpos[start : start + len(values)] = values
    return qpos


def choose_home(
    model: mujoco.MjModel,
    poses: dict[str, Pose],
    joints: list[str],
    options: RobotOptions,
    notes: Notes,
) -> np.ndarray:
    """The model's own home with the options on top, and every joint inside its range."""
    key = next((name for name in poses if name.lower() == "home"), None)
    key = key or next((name for name in poses if words(name) & {"stand", "standing"}), None)
    if key not in ("home", None):
        notes.add(f"The home pose is the keyframe {key!r}")
    qpos = to_qpos(model, poses[key] if key else {})
    bent = []
    for name in joints:
        joint = model.joint(name)
        low, high = joint.range if joint.limited[0] else (-math.inf, math.inf)
        value = options.home.get(name, qpos[joint.qposadr[0]])
        if name in options.home and not low <= value <= high:
            raise InputError(
                f"home: {name} = {value:g} is outside its range, {low:g} to {high:g}. "
                "Give it in rad or m, or list the joint under `continuous`."
            )
        if not low <= value <= high:
            value = np.clip(value, low, high) if key else (low + high) / 2
            notes.add("Home is moved into the joint's range; set `home`", f"{name} = {value:.3g}")
            bent.append(joint.id)
        qpos[joint.qposadr[0]] = value
    if not key:
        _crouch(model, qpos, bent, options, notes)
    return qpos


def _crouch(
    model: mujoco.MjModel, qpos: np.ndarray, knees: list[int], options: RobotOptions, notes: Notes
) -> None:
    """Where a floating robot's knee cannot be straight, turns the hip to keep the foot under it."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    hips = {}
    for knee in knees:
        shin = model.jnt_bodyid[knee]
        thigh = model.body_weldid[model.body_parentid[shin]]
        if model.body_dofnum[model.body_rootid[shin]] != 6 or model.body_dofnum[thigh] != 1:
            continue
        hip = model.joint(model.body_jntadr[thigh])
        along, down = (
            data.xaxis[hip.id] @ data.xaxis[knee],
            data.xanchor[hip.id] - data.xanchor[knee],
        )
        angle = -np.sign(along) * qpos[model.jnt_qposadr[knee]] / 2
        hinges = hip.type[0] == model.jnt_type[knee] == mujoco.mjtJoint.mjJNT_HINGE
        upright = abs(along) > 0.99 and down[2] > 0.9 * np.linalg.norm(down)
        allowed = not hip.limited[0] or hip.range[0] <= angle <= hip.range[1]
        if hinges and upright and allowed and hip.name not in options.home:
            hips[hip.name] = angle
    if len(hips) > 1:  # one alone is an arm
        for name, angle in hips.items():
            qpos[model.joint(name).qposadr[0]] = angle
            notes.add("Hips are turned to keep the feet under them", f"{name} = {angle:.3g}")


def exclude_overlaps(
    spec: mujoco.MjSpec, model: mujoco.MjModel, qpos: np.ndarray, notes: Notes
) -> None:
    """Keeps the parts of the robot that overlap at home from pushing each other apart."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    geoms = overlaps(model, data, OVERLAP)
    for first, second in sorted({tuple(sorted(pair)) for pair in model.geom_bodyid[geoms]}):
        if first and model.body_rootid[first] == model.body_rootid[second]:
            names = model.body(first).name, model.body(second).name
            spec.add_exclude(bodyname1=names[0], bodyname2=names[1])
            notes.add("Bodies that overlap at home never collide", " with ".join(names))


def exclude_base_contacts(spec: mujoco.MjSpec, base: mujoco.MjsBody) -> None:
    """MuJoCo keeps a link from colliding with its parent, unless that is welded to the world."""

    def rigid(body: mujoco.MjsBody) -> list[mujoco.MjsBody]:
        return [body, *(b for child in body.bodies if not child.joints for b in rigid(child))]

    def solid(bodies: list[mujoco.MjsBody]) -> list[str]:
        return [b.name for b in bodies if any(g.contype or g.conaffinity for g in b.geoms)]

    fixed = rigid(base)
    attached = [b for body in fixed for child in body.bodies if child.joints for b in rigid(child)]
    known = {frozenset((pair.bodyname1, pair.bodyname2)) for pair in spec.excludes}
    for first, second in itertools.product(solid(fixed), solid(attached)):
        if frozenset((first, second)) not in known:
            spec.add_exclude(bodyname1=first, bodyname2=second)
