"""How the robot stands: its base, its home pose and the contacts that it has at rest."""

import itertools
import math

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.importers.anatomy import words
from realgap.importers.drives import on_joint
from realgap.importers.mjcf import add_site, delete_geoms, name_everything
from realgap.importers.notes import Notes
from realgap.importers.options import RobotOptions
from realgap.importers.surroundings import find_base, find_floors, robot_bodies
from realgap.sim.contacts import overlaps
from realgap.sim.loops import Linkage
from realgap.sim.mechanism import has_loops

FREE = mujoco.mjtJoint.mjJNT_FREE
OVERLAP = 1e-4  # m; anything shallower is a touch, such as that of closed fingers
ASSEMBLED = 1e-3  # m or rad by which a closed loop may still gape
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


def place_imu(spec: mujoco.MjSpec, floating: bool, notes: Notes) -> None:
    """Adds the site "imu": where the model's inertial sensors are, or at a site or link that is
    named like an IMU, or else at a floating base's origin. One on the base comes first."""
    if spec.site("imu"):
        return
    model, kinds = spec.compile(), mujoco.mjtSensor
    base, own = find_base(model), robot_bodies(model) & (model.body_treeid >= 0)
    inertial = np.isin(model.sensor_type, [int(kinds.mjSENS_GYRO), int(kinds.mjSENS_ACCELEROMETER)])
    sites = [(s.name, s.bodyid[0], s.pos, s.quat) for s in map(model.site, range(model.nsite))]
    links = [(model.body(b).name, b, np.zeros(3), np.eye(4)[0]) for b in range(model.nbody)]
    named = [frame for frame in sites + links if "imu" in words(frame[0])]
    for frames in (
        [sites[s] for s in model.sensor_objid[inertial]],
        named,
        [links[base]] * floating,
    ):
        if frames := [frame for frame in frames if own[frame[1]]]:
            name, body, *pose = max(frames, key=lambda f: model.body_weldid[f[1]] == base)
            add_site(spec.body(model.body(body).name), "imu", *pose)
            notes.add(f'The IMU is taken to be at {name}; if not, add a site "imu" to the model')
            return


def is_imu(model: mujoco.MjModel, site: int) -> bool:
    """Whether the site has the IMU's very pose."""
    imu = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "imu")
    fields = model.site_bodyid, model.site_pos, model.site_quat
    return imu >= 0 and all(np.allclose(field[site], field[imu]) for field in fields)


def to_qpos(model: mujoco.MjModel, pose: Pose) -> np.ndarray:
    qpos = model.qpos0.copy()
    for j, start in enumerate(model.jnt_qposadr):
        values = pose.get(model.joint(j).name, np.empty(0))
        qpos[start : start + len(values)] = values
    return qpos


def choose_home(
    model: mujoco.MjModel,
    poses: dict[str, Pose],
    joints: dict[str, tuple[float, float]],
    options: RobotOptions,
    notes: Notes,
) -> np.ndarray:
    """The model's own home with the options on top, and every joint inside its range.

    `joints` has the soft limits of each.
    """
    key = next((name for name in poses if name.lower() == "home"), None)
    key = key or next((name for name in poses if words(name) & {"stand", "standing"}), None)
    if key not in ("home", None):
        notes.add(f"The home pose is the keyframe {key!r}")
    qpos = to_qpos(model, poses[key] if key else {})
    bent = []
    for name, soft in joints.items():
        joint = model.joint(name)
        low, high = joint.range if joint.limited[0] else (-math.inf, math.inf)
        low, high = (low, high) if name in options.home else np.clip((low, high), *soft)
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


def assemble(model: mujoco.MjModel, qpos: np.ndarray, options: RobotOptions, notes: Notes) -> None:
    """Closes the loops that `qpos` leaves open, if possible by the joints that have no motor."""
    if not has_loops(model):
        return
    linkage, kinds = Linkage(model), model.jnt_type[model.dof_jntid]
    driven = [
        j
        for j in range(model.njnt)
        if on_joint(model, j) and model.joint(j).name not in options.passive
    ]
    chosen = [model.joint(name).id for name in options.home]
    linkage.data.qpos, own = qpos, robot_bodies(model)[model.dof_bodyid] & (kinds != FREE)
    for fixed in (driven + chosen, chosen, None):
        if (gap := np.abs(linkage.linearised()[0]).max(initial=0)) < ASSEMBLED:
            if moved := np.flatnonzero(
                np.abs(linkage.data.qpos - qpos)[model.jnt_qposadr] > 1e-3
            ).tolist():
                notes.add(
                    "Home is moved, to close the loops", *(model.joint(j).name for j in moved)
                )
            qpos[:] = linkage.data.qpos
            return
        if fixed is not None:
            linkage.solve(own & ~np.isin(model.dof_jntid, fixed))
    notes.add(f"No pose near home meets the equality constraints: {gap:.2g} m or rad are left")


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
