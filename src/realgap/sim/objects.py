"""What a scene may add: a table, loose objects, obstacles, a hole, a bin, and contact sensors."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from realgap.sim import contacts
from realgap.sim.catalog import Values
from realgap.sim.ground import FLOOR, lay_floor
from realgap.sim.rig import OBJECT, Rig

GEOM = mujoco.mjtGeom
SHAPES = ("box", "cylinder", "sphere", "capsule", "ellipsoid")  # as `object/shape` counts them
BOX, CYLINDER, BALL, CAPSULE, ELLIPSOID = range(len(SHAPES))
TYPES = np.array([int(getattr(GEOM, f"mjGEOM_{name.upper()}")) for name in SHAPES])
SIZES = ("object/shape", "object/width", "object/length", "object/height")
HOLE, BIN, POST = "realgap/hole", "realgap/bin", "realgap/post"
BIN_WALL = 0.004  # m thick
WALLS = 16  # around the hole, which is then round to 2% of its width
ROLLING = 0.2  # s in which a free spin fades, or a ball would roll for ever
GRIPS, FALLS = 1 << 14, 1 << 15  # the contact types of the robot and of the object
LEANS = 1 << 16  # that of the robot's first links, which may stand on the table
SPECK = 1e-4  # m
FLUSH = 0.005  # m: what is no higher than this lies under the table


def add_table(spec: mujoco.MjSpec) -> None:
    """The floor for an arm that `harden_arm` has prepared, and its contact sensor."""
    around = contacts.Surroundings.of(spec)
    lay_floor(spec, GRIPS | FALLS)
    if not around.floors and not around.fixtures:  # Otherwise they rest as the file has them.
        for name in around.loose:
            spec.geom(name).contype |= contacts.ON_FLOOR
            spec.geom(FLOOR).conaffinity |= contacts.ON_FLOOR
    # With MuJoCo's defaults, a gripped object slides out by a millimetre a second.
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    add_touch(spec, "realgap/table", FLOOR, kind=mujoco.mjtObj.mjOBJ_GEOM)


def add_object(site: str, place: np.ndarray, meets: int, spec: mujoco.MjSpec) -> None:
    """The object whose form each simulation sets for itself, from the parameters `object/*`."""
    # The midphase's boxes would not follow its size.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
    add_loose(OBJECT, BOX, 0.03, 0.05, 1, place, meets, spec)
    spec.body(OBJECT).add_site(name=site, group=5)
    spec.geom(OBJECT).rgba = [0.8, 0.1, 0.1, 1]


def add_shapes(scene: Any, spec: mujoco.MjSpec) -> None:
    """The scene, with a geom of each shape for its object. The unused are specks inside it."""
    scene(spec)
    box = spec.geom(OBJECT)
    for shape, kind in zip(SHAPES[1:], TYPES[1:], strict=True):
        geom = box.parent.add_geom(name=f"{OBJECT}/{shape}", type=GEOM(kind), size=box.size, mass=0)
        harden(geom, box.contype, box.conaffinity, box.priority)
        geom.condim, geom.friction = box.condim, box.friction


def add_loose(
    name: str,
    shape: int,
    width: float,
    mass: float,
    friction: float,
    place: np.ndarray,
    meets: int,
    spec: mujoco.MjSpec,
) -> None:
    body = spec.worldbody.add_body(name=name, pos=place, simple=False)
    body.add_freejoint(name=name)
    geom = body.add_geom(name=name, type=GEOM(TYPES[shape]), size=[width / 2] * 3, mass=mass)
    harden(geom, FALLS, meets, priority=200)
    geom.condim, geom.friction = 4, [friction, 0.004, 0]  # A pad's patch resists twisting.


def add_box(name: str, size: Any, place: Any, spec: mujoco.MjSpec) -> None:
    body = spec.worldbody.add_body(name=name, mocap=True, pos=place)
    box = body.add_geom(name=name, type=GEOM.mjGEOM_BOX, size=np.divide(size, 2))
    box.contype, box.conaffinity = 0, contacts.ANYTHING


def add_posts(count: int, spec: mujoco.MjSpec) -> None:
    for k in range(count):
        post = spec.worldbody.add_body(name=f"{POST}{k}", mocap=True, pos=[1000, 2 * k, 0.5])
        geom = post.add_geom(name=post.name, type=GEOM.mjGEOM_CYLINDER, size=[0.5, 0.5, 0])
        geom.contype, geom.conaffinity = 0, contacts.ANYTHING


def place_posts(batch: Batch, obstacles: np.ndarray, ids: np.ndarray) -> None:
    """Stand any posts that the scene has where the lidar's obstacles are."""
    model = batch.model
    for k in range(obstacles.shape[1]):
        if (geom := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, f"{POST}{k}")) < 0:
            return
        batch.mocap_pos[ids, model.body_mocapid[model.geom_bodyid[geom]], :2] = obstacles[
            ids, k, :2
        ]
        batch.expand("geom_size")[ids, geom, 0] = obstacles[ids, k, 2]


def harden_arm(spec: mujoco.MjSpec, chosen: Mapping[str, bool] = {}) -> None:
    """Stiff contacts with the table and objects, and none between the arm's own links.

    The first two links may stand on the table. `chosen` says of some geoms whether they collide.
    """
    open_surroundings(spec)
    leans = LEANS * bool(contacts.Surroundings.of(spec).names)
    for geom in contacts.robot_geoms(spec):
        kind = GRIPS if _links_above(geom.parent) > 2 else leans
        kind = GRIPS * chosen[geom.name] if geom.name in chosen else kind
        harden(geom, kind * contacts.is_solid(spec, geom), 0, priority=150)


def _links_above(body: mujoco.MjsBody) -> int:
    return 0 if body.name == "world" else bool(body.joints) + _links_above(body.parent)


def open_surroundings(spec: mujoco.MjSpec) -> None:
    """Lets the arm and the object meet the file's own things, as far as those rise over the table.

    Call it before the arm's geoms get the contact types GRIPS and LEANS.
    """
    around, arm = contacts.Surroundings.of(spec), contacts.robot_geoms(spec)
    raised = [name for name, top in around.fixtures.items() if top > FLUSH]
    for geom in map(spec.geom, [*raised, *around.loose]):
        met = any(contacts.touch(spec, geom, part) for part in arm)
        geom.conaffinity |= FALLS | met * (GRIPS | LEANS * (geom.name in around.loose))
    for flex in contacts.solid_flexes(spec):
        met = any(flex.contype & g.conaffinity or flex.conaffinity & g.contype for g in arm)
        flex.contype, flex.conaffinity = (
            flex.contype | FALLS,
            flex.conaffinity | FALLS | met * GRIPS,
        )


def clear_way(
    rig: Rig, start: np.ndarray, ahead: np.ndarray, radii: np.ndarray, room: float, turn: float
) -> np.ndarray:
    """The direction nearest to `ahead`, within `turn` rad, that has `room` m of bare table around
    the points at `radii` from `start`. Failing that, the one with the most."""
    model, data, around = rig.model, mujoco.MjData(rig.model), contacts.Surroundings.of(rig.spec)
    data.qpos = rig.home
    mujoco.mj_kinematics(model, data)
    angles = np.outer(np.arange(0, max(turn, 0.01), 0.1), [1, -1]).ravel()[:, None]
    ways = np.cos(angles) * ahead + np.sin(angles) * ahead[::-1] * [-1, 1]
    points, free = start + ways[:, None] * radii[:, None], np.full(len(ways), room)
    for geom in (model.geom(name).id for name in [*around.fixtures, *around.loose]):
        sides = [
            [contacts.extent(model, data, geom, way) for way in s * np.eye(3)] for s in (1, -1)
        ]
        high, low = np.array(sides) * [[1], [-1]]
        if high[2] > FLUSH and low[2] < 2 * room:
            outside = points - np.clip(points, low[:2], high[:2])
            free = np.minimum(free, np.linalg.norm(outside, axis=2).min(axis=1))
    return ways[free.argmax()]


def add_hole(spec: mujoco.MjSpec, width: float, depth: float) -> None:
    """A collar on the table with sharp edges. The body's origin is the middle of its mouth."""
    body = spec.worldbody.add_body(name=HOLE, mocap=True, pos=[1, 0, depth])
    for k in range(WALLS):
        turn, size = 2 * np.pi * k / WALLS, [width, 0.5 * width, depth / 2]
        wall = body.add_geom(name=f"{HOLE}{k}", type=GEOM.mjGEOM_BOX, size=size)
        wall.pos = [1.5 * width * np.cos(turn), 1.5 * width * np.sin(turn), -depth / 2]
        wall.quat = [np.cos(turn / 2), 0, 0, np.sin(turn / 2)]
        harden(wall, 0, GRIPS | FALLS, priority=300)
    add_touch(spec, HOLE, HOLE)


def add_bin(spec: mujoco.MjSpec, width: float, height: float) -> None:
    """Four walls, whose floor is the table. The body's origin is the middle of that floor."""
    body = spec.worldbody.add_body(name=BIN, mocap=True, pos=[1, 0, 0])
    for k, way in enumerate(np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])):
        wall = body.add_geom(name=f"{BIN}{k}", type=GEOM.mjGEOM_BOX, rgba=[0.3, 0.45, 0.7, 1])
        wall.size = [*np.where(way, BIN_WALL / 2, width / 2 + BIN_WALL), height / 2]
        wall.pos, wall.friction[0] = [*way * (width + BIN_WALL) / 2, height / 2], 0.4
        harden(wall, 0, GRIPS | FALLS, priority=300)
    add_touch(spec, BIN, BIN)


def harden(geom: mujoco.MjsGeom, kind: int, meets: int, priority: int) -> None:
    """Contacts that yield by a fraction of a millimetre. The higher priority sets the friction."""
    geom.contype, geom.conaffinity, geom.priority = kind, meets, priority
    geom.condim, geom.margin, geom.gap = 3, 0, 0
    geom.solref, geom.solimp = [0.01, 1], [0.99, 0.998, 0.0005, 0.5, 2]


def add_touch(
    spec: mujoco.MjSpec,
    name: str,
    body: str,
    other: str = "",
    kind: mujoco.mjtObj = mujoco.mjtObj.mjOBJ_BODY,
) -> None:
    """Adds to `sensordata` the net force on a body, from one other or from all: 3 numbers, in N."""
    force, summed = 1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 3
    sensor = spec.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[force, summed, 1])
    sensor.name, sensor.objtype, sensor.objname = name, kind, body
    spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    if other:
        sensor.reftype, sensor.refname = mujoco.mjtObj.mjOBJ_BODY, other


def extents(shape: Any, width: Any, length: Any, height: Any) -> tuple[Any, Any]:
    """From `SIZES`: each object's shape, and half its size along its axes. A capsule's is z."""
    xp, shape = shape.__array_namespace__(), shape.astype(int)
    length = xp.where((shape == BOX) | (shape == ELLIPSOID), length, 1)
    height = xp.where(shape == BALL, 1, xp.where(shape == CAPSULE, height.clip(1.01), height))
    return shape, width[:, None] / 2 * xp.column_stack([1 + 0 * width, length, height])


def configure_object(rig: Rig, batch: Batch, values: Values, ids: np.ndarray) -> None:
    """Afterward, the batch needs `set_const`."""
    model, field, geom = rig.model, batch.expand, rig.model.geom(OBJECT).id
    shape, half = extents(*(values[kind][ids, 0] for kind in SIZES))
    size = half.copy()
    size[:, 1] = np.select(
        [shape == CYLINDER, shape == CAPSULE], [half[:, 2], half[:, 2] - half[:, 0]], half[:, 1]
    )
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, f"{OBJECT}/{SHAPES[1]}") < 0:
        field("geom_type")[ids, geom] = TYPES[shape]
    else:
        every = np.array([geom, *(model.geom(f"{OBJECT}/{name}").id for name in SHAPES[1:])])
        for name in ("geom_size", "geom_rbound"):
            field(name)[ids[:, None], every] = SPECK
        field("geom_aabb")[ids[:, None], every, 3:], geom = SPECK, every[shape]
    field("geom_size")[ids, geom] = size
    field("geom_aabb")[ids, geom, 3:] = half
    field("geom_rbound")[ids, geom] = np.linalg.norm(half, axis=1)
    field("geom_friction")[ids, geom, 0] = values["object/friction"][ids, 0]
    mass, squares = values["object/mass"][ids], _mean_squares(shape, half)
    moments = mass * (squares.sum(axis=1, keepdims=True) - squares)
    field("body_mass")[ids, rig.object], field("body_inertia")[ids, rig.object] = mass.T, moments
    field("dof_damping")[ids[:, None], rig.object_dofs[3:]] = moments / ROLLING
    if (hole := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, HOLE)) >= 0:
        walls = np.flatnonzero(model.geom_bodyid == hole)
        place, thick = model.geom_pos[walls], model.geom_size[walls, :1]
        outward = place[:, :2] / np.linalg.norm(place[:, :2], axis=1, keepdims=True)
        radius = (values["object/width"] + values["hole/clearance"])[ids, None] / 2
        field("geom_pos")[ids[:, None], walls, :2] = outward * (radius + thick)
        field("geom_friction")[ids[:, None], walls, 0] = values["hole/friction"][ids]


def _mean_squares(shape: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Of each coordinate, over the solid."""
    squares = half**2 / np.array([[3, 3, 3], [4, 4, 3], [5, 5, 5], [5, 5, 5], [5, 5, 5]])[shape]
    radius, straight = half[:, 0], np.abs(half[:, 2] - half[:, 0])
    tube = straight / (straight + 2 * radius / 3)  # its share of a capsule's volume
    across = radius**2 * (tube / 4 + (1 - tube) / 5)
    ends = straight**2 + 3 * straight * radius / 4 + radius**2 / 5
    capsule = np.column_stack([across, across, tube * straight**2 / 3 + (1 - tube) * ends])
    return np.where(shape[:, None] == CAPSULE, capsule, squares)
