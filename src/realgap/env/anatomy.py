"""Find a robot's tip, feet, wheels and symmetry from its model."""

import copy
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product

import mujoco
import numpy as np
from scipy.optimize import least_squares, minimize
from scipy.spatial.transform import Rotation

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env.kinematics import chain, site_id
from realgap.env.settings import TaskSettings
from realgap.importers.modes import find_wheels
from realgap.importers.notes import listing
from realgap.sim import contacts
from realgap.sim.scene import Scene

__all__ = [
    "Axle",
    "Legs",
    "base_height",
    "feet",
    "footprint",
    "last_link",
    "reachable",
    "require_base",
    "require_solid_base",
    "swing_extremes",
    "tip_of",
    "tool_tip",
    "twins",
    "wheels",
]

AT_REST = 0.005  # the most that a base's place in m, or its quaternion, changes in 0.2 s
TOOL = re.compile(r"(?i)(^|_)(tip|tool\d*|tcp|ee|end_?effector|gripper_?frame|attachment)(_|$)")


@lru_cache(2)  # A task asks a dozen times, and meshes make it slow.
def _model(robot: Robot) -> mujoco.MjModel:
    return mujoco.MjModel.from_xml_string(robot.mjcf, dict(robot.assets))


def compiled(robot: Robot) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """The model as its file has it, at home."""
    model = copy.copy(_model(robot))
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
        int(geoms[np.argmin([contacts.lowest(model, data, g) for g in geoms.tolist()])])
        if len(geoms)
        else None
    )


def joints_above(model: mujoco.MjModel, body: int) -> list[int]:
    """The model's joints between a floating base and a body, from the base outward."""
    if body <= 1:
        return []
    own = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
    return [*joints_above(model, model.body_parentid[body]), *own]


def limb_ends(model: mujoco.MjModel) -> list[int]:
    moving = np.flatnonzero(model.body_jntnum * (model.body_rootid == 1))[1:]
    return [b for b in moving.tolist() if b not in model.body_weldid[model.body_parentid[moving]]]


def feet(robot: Robot) -> list[str]:
    """The links that end a limb, but for toes, and stand in the lowest third of the robot."""
    model, data = compiled(robot)

    def height(link: int) -> float:
        geom = sole(model, data, link)
        return np.inf if geom is None else contacts.lowest(model, data, geom)

    def foot(link: int) -> int:
        above = model.body_weldid[model.body_parentid[link]]
        flat = height(above) < min(height(link), data.xpos[1, 2]) + 0.01 * data.xpos[1, 2]
        toe = len(joints_above(model, above)) >= 4 and flat and height(above) < low / 3
        return foot(above) if toe else link

    low = data.subtree_com[1, 2] / 3
    links = dict.fromkeys(map(foot, limb_ends(model)))
    return [model.body(link).name for link in links if height(link) < low]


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

    `phases` put them in two alternating sets, and `geoms` are all that the robot stands on. At
    home, the base is at `height` and the feet are at `rest`, in m.
    """

    def __init__(self, scene: Scene, links: Sequence[str]) -> None:
        model, data = compiled(scene.robot)
        known = [model.body(k).name for k in range(1, model.nbody)]
        for name in set(links).difference(known):
            raise unknown("link", name, known, "`feet` in realgap.toml")
        soles = [sole(model, data, model.body(name).id) for name in links]
        if len(soles) < 2 or None in soles:
            ends = [model.body(name).id for name in links] if None in soles else limb_ends(model)
            bare = [model.body(link).name for link in ends if sole(model, data, link) is None]
            raise InputError(
                f"This task needs two or more feet, and has {listing(list(links)) or 'none'}. A "
                "foot ends a limb, has a collision shape, and is near the floor at `home`, with z "
                "up. " + f"These links have no such shape: {listing(bare)}. " * bool(bare) + "List "
                "the feet as `feet` under [task], and set a standing `home` under [robot]."
            )
        self.links, self.feet = list(links), [model.geom(geom).name for geom in soles]
        for name, centre in sole_centres(scene.robot, self.feet).items():
            scene = scene.with_site(name, model.body(model.geom(name).bodyid[0]).name, centre)
        x, y, _ = (data.geom_xpos[soles] - data.xpos[1]).T
        y = y - y.mean() if len(soles) == 2 else y
        rank = np.sum((x[:, None] < x) & (np.sign(y[:, None]) == np.sign(y)), axis=1)  # from ahead
        self.scene, self.phases, self.height = (
            scene,
            (rank + (y > 0)) % 2 / 2,
            float(data.xpos[1, 2]),
        )
        self.geoms = standing_geoms(scene.robot, self.feet)
        self.rest = data.geom_xpos[soles, 2]

    def crouch(self, depth: float) -> np.ndarray:
        """Joint positions that raise each foot straight up by `depth` m, as far as they can."""
        rig, home = self.scene.rig, self.scene.home
        data, sites = mujoco.MjData(rig.model), [site_id(rig, foot) for foot in self.feet]

        def places(position: np.ndarray) -> np.ndarray:
            data.qpos[rig.qpos] = position
            mujoco.mj_kinematics(rig.model, data)
            return data.site_xpos[sites]

        def misses(position: np.ndarray) -> np.ndarray:
            return np.append((places(position) - goal) / self.height, 0.02 * (position - home))

        goal, (low, high) = places(home) + np.array([0, 0, depth]), rig.robot.ranges
        bent = np.clip(home + 0.1, low, high)  # A straight leg has no slope to follow.
        return least_squares(misses, bent, bounds=(low, high)).x


class Axle:
    """The two wheels that a robot balances on: these joints, or else those that it finds.

    In m: their `radius`, how far each is to the left (`sides`), and the `height` of the centre of
    mass. `signs` roll them forward, at up to `top_speed` m/s. `lean` is the pitch, in degrees, at
    which another part meets the floor.
    """

    def __init__(self, robot: Robot, joints: Sequence[str] | None = None) -> None:
        require_base(robot, "floating", "This task")
        model, data = compiled(robot)
        driven = {actuator.name: actuator for actuator in robot.driven}
        self.joints = list(joints or [name for name in find_wheels(robot) if name in driven])
        for name in set(self.joints).difference(driven):
            raise unknown("driven joint", name, driven, "`wheels` in realgap.toml")
        if len(self.joints) != 2:
            raise InputError(
                f"This task needs two driven wheels, and the robot has {len(self.joints)}. A wheel "
                "has no stops: see `continuous`, `passive` and `wheels` in realgap.toml."
            )
        both = " and ".join(self.joints)
        hubs = np.array([data.joint(name).xanchor for name in self.joints])
        axes = np.array([data.joint(name).xaxis for name in self.joints])
        apart = np.abs(hubs[0] - hubs[1])
        if np.abs(axes[:, 1]).min() < 0.9 or apart[1] <= 3 * apart[[0, 2]].max():
            raise InputError(f"{both} must share an axle along y, so that the robot rolls along x.")
        if any(driven[name].mode == "position" for name in self.joints):
            raise InputError(f"{both} must take velocity or torque. Set `control` in realgap.toml.")
        links = [model.joint(name).bodyid[0] for name in self.joints]
        tyres = [tyre for link in links if (tyre := sole(model, data, link)) is not None]
        if len(tyres) < 2:
            raise InputError(f"The wheels on {both} need collision shapes. Add them to the model.")
        self.tyres, hub = [model.geom(geom).name for geom in tyres], hubs.mean(axis=0)
        self.radius = float(hub[2] - contacts.lowest(model, data, tyres[0]))
        self.sides, self.signs = hubs[:, 1] - hub[1], np.sign(axes[:, 1])
        self.middle = (hub - data.xpos[1]) @ data.xmat[1].reshape(3, 3)  # in the base's frame
        self.height = float(data.subtree_com[1, 2] - hub[2] + self.radius)
        spins = [joint.max_speed for joint in robot.joints if joint.name in self.joints]
        spins += [driven[name].limits[1] for name in self.joints if driven[name].mode == "velocity"]
        self.top_speed = self.radius * min(spins)

        others = contacts.solid(model) & (model.body_rootid[model.geom_bodyid] == 1)
        others &= ~np.isin(model.body_weldid[model.geom_bodyid], links)
        self.lean = 90
        for pitch, geom in product(sorted(range(-89, 90), key=abs), np.flatnonzero(others)):
            down = [np.sin(np.radians(pitch)), 0, -np.cos(np.radians(pitch))]
            if contacts.extent(model, data, geom, down) - hub @ down > self.radius:
                self.lean = abs(pitch)
                break
        if self.lean < 15:
            raise InputError(
                f"The robot has no room to balance: {model.body(model.geom_bodyid[geom]).name} "
                f"meets the floor at a lean of {self.lean}°. If it rests on casters, try navigate."
            )


def fallen_pose(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """A `qpos`: the robot dropped any way up, with its servos holding any pose, once it is at rest.

    If it lands on its feet, it is dropped again.
    """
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


def require_solid_base(scene: Scene) -> None:
    """Refuses a robot whose trunk would fall through the scene's floor."""
    model = scene.rig.model
    if not contacts.colliding(model)[np.ix_(solid_geoms(model, 1), scene.rig.floors)].any():
        raise InputError(
            f"This task needs a robot that can lie on the floor, and {model.body(1).name} has no "
            "collision shape that meets it. Use a model with its full collisions."
        )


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
