"""What collides with what: the model's own contacts, and a task's changes to them.

Each function of an `MjSpec` may be part of a scene. Import records in the model which of its geoms
are not the robot's, so none of them needs the model to be compiled.
"""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field

import mujoco
import numpy as np
from numpy.typing import ArrayLike

Off = mujoco.mjtDisableBit
RECORD = "realgap/surroundings"  # the custom text that holds a model's `Surroundings`
ON_FLOOR = 1 << 30  # the contact type of what touches a task's floor, if its own types do not say
ANYTHING = 0xFFFF | ON_FLOOR  # the affinity of something solid that a task adds
FLOOR_PRIORITY = 100  # A contact takes the larger friction of its geoms, unless one has priority.
SLIPPERY = 0.2  # Less friction than this is meant, as on a caster, and no task's floor changes it.


@dataclass(frozen=True)
class Surroundings:
    """The geoms of a model file that are not the robot's, by name."""

    floors: dict[str, float] = field(default_factory=dict)  # each with the height of its top, in m
    fixtures: dict[str, float] = field(default_factory=dict)  # other solids that stay put, likewise
    loose: list[str] = field(default_factory=list)  # solids that move
    ground: float = 0.0  # m, the height of the floor under a floating robot
    carried: bool = False  # whether a floating robot stands on one of them

    @staticmethod
    def of(spec: mujoco.MjSpec) -> "Surroundings":
        record = spec.text(RECORD)
        return Surroundings(**json.loads(record.data)) if record else Surroundings()

    def record_in(self, spec: mujoco.MjSpec) -> None:
        if earlier := spec.text(RECORD):
            spec.delete(earlier)
        if self.names:
            spec.add_text(name=RECORD, data=json.dumps(asdict(self)))

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.floors, *self.fixtures, *self.loose)


def free_space(spec: mujoco.MjSpec) -> None:
    """Nothing collides."""
    spec.option.disableflags |= Off.mjDSBL_CONTACT


def full(spec: mujoco.MjSpec) -> None:
    """Everything collides as the file says, so there is nothing to change."""


def usual(spec: mujoco.MjSpec) -> None:
    """As `full` if the file has anything solid besides the robot, and otherwise `free_space`."""
    solids = [is_solid(spec, spec.geom(name)) for name in Surroundings.of(spec).names]
    if not any(solids) and not solid_flexes(spec):
        free_space(spec)


def is_solid(spec: mujoco.MjSpec, geom: mujoco.MjsGeom) -> bool:
    paired = any(geom.name in (pair.geomname1, pair.geomname2) for pair in spec.pairs)
    return bool(geom.contype or geom.conaffinity or paired)


def solid_flexes(spec: mujoco.MjSpec) -> list[mujoco.MjsFlex]:
    return [flex for flex in spec.flexes if flex.contype or flex.conaffinity]


def touch(spec: mujoco.MjSpec, first: mujoco.MjsGeom, second: mujoco.MjsGeom) -> bool:
    """Whether their masks or a <pair> let these two collide."""
    masked = first.contype & second.conaffinity or second.contype & first.conaffinity
    return bool(masked or _pair(spec, first, second))


def robot_geoms(spec: mujoco.MjSpec) -> list[mujoco.MjsGeom]:
    others = set(Surroundings.of(spec).names)
    return [geom for geom in spec.geoms if geom.name not in others]


def replace_floor(spec: mujoco.MjSpec) -> int:
    """Removes the file's floors, and returns the affinity that a floor in their place needs.

    Whatever touched them, on any bit or through a <pair>, then touches it, and nothing else does.
    If they touched nothing, or there are none, every solid does.
    """
    around = Surroundings.of(spec)
    floors = [spec.geom(name) for name in around.floors]
    movers = [geom for geom in spec.geoms if _moves(geom.parent)]
    met = {g.name: floor for floor in floors for g in movers if touch(spec, g, floor)}
    standing = [g for g in movers if (g.name in met if met else is_solid(spec, g))]
    affinity = ANYTHING
    for geom in movers:
        if met and geom.name not in met:
            affinity &= ~geom.contype | ON_FLOOR
    for geom in standing:
        if not geom.contype & affinity:
            geom.contype |= ON_FLOOR
        dimensions, friction = _friction(spec, geom, met.get(geom.name))
        if (dimensions == 1 or friction < SLIPPERY) and geom.priority <= FLOOR_PRIORITY:
            geom.priority, geom.condim, geom.friction[0] = FLOOR_PRIORITY + 1, dimensions, friction
    for pair in spec.pairs:
        if {pair.geomname1, pair.geomname2} & set(around.floors):
            spec.delete(pair)
    for floor in floors:
        spec.delete(floor)
    Surroundings({}, around.fixtures, around.loose).record_in(spec)
    return affinity


def keep_only(spec: mujoco.MjSpec, names: Collection[str]) -> None:
    """Of the robot's geoms, only these collide. Call it before a floor is added."""
    dropped = [geom for geom in robot_geoms(spec) if geom.name not in names]
    for geom in dropped:
        geom.contype = geom.conaffinity = 0
    for pair in spec.pairs:
        if {pair.geomname1, pair.geomname2} & {geom.name for geom in dropped}:
            spec.delete(pair)


def deep_overlaps(
    model: mujoco.MjModel, qpos: np.ndarray, deep: float = 0.01
) -> list[tuple[str, str]]:
    """The geoms that any of these measured poses puts `deep` m inside each other, by name.

    The real ones did not collide there, so their shapes or their places must be wrong.
    """
    data, pairs = mujoco.MjData(model), set()
    for pose in qpos[np.isfinite(qpos).all(axis=1)]:
        data.qpos = pose
        pairs |= {tuple(sorted(geoms)) for geoms in overlaps(model, data, deep).tolist()}
    return [(model.geom(first).name, model.geom(second).name) for first, second in sorted(pairs)]


def excluding(pairs: Sequence[Sequence[str]]) -> Callable[[mujoco.MjSpec], None]:
    """The `usual` scene, in which the bodies of these geoms pass through each other."""

    def scene(spec: mujoco.MjSpec) -> None:
        usual(spec)
        geoms = [set(pair) for pair in pairs if all(map(spec.geom, pair))]
        bodies = {tuple(sorted(spec.geom(name).parent.name for name in pair)) for pair in geoms}
        for first, second in sorted(bodies):
            spec.add_exclude(bodyname1=first, bodyname2=second)
        for pair in spec.pairs:
            if {pair.geomname1, pair.geomname2} in geoms:
                spec.delete(pair)

    return scene


def overlaps(model: mujoco.MjModel, data: mujoco.MjData, deep: float = 0.0) -> np.ndarray:
    """(contacts, 2): the geoms that `data.qpos` puts more than `deep` m inside each other."""
    mujoco.mj_fwdKinematics(model, data)
    mujoco.mj_collision(model, data)
    return data.contact.geom[(data.contact.dist < -deep) & (data.contact.geom >= 0).all(axis=1)]


def disabled(model: mujoco.MjModel, feature: mujoco.mjtDisableBit) -> bool:
    """For contacts, limits, equalities and dry friction, which share a main switch."""
    return bool(model.opt.disableflags & (int(feature) | int(Off.mjDSBL_CONSTRAINT)))


def moving(model: mujoco.MjModel) -> np.ndarray:
    """Which geoms a joint moves."""
    return model.body_treeid[model.geom_bodyid] >= 0


def solid(model: mujoco.MjModel) -> np.ndarray:
    """Which geoms have a contact mask or are in a <pair>."""
    paired = np.isin(np.arange(model.ngeom), [*model.pair_geom1, *model.pair_geom2])
    return paired | ((model.geom_contype | model.geom_conaffinity) != 0)


def colliding(model: mujoco.MjModel) -> np.ndarray:
    """(geoms, geoms): which pairs MuJoCo lets touch."""
    body = model.geom_bodyid
    weld = model.body_weldid[body]
    pairs = ((model.geom_contype[:, None] & model.geom_conaffinity) != 0) & (weld[:, None] != weld)
    barred = np.zeros_like(pairs)
    if not model.opt.disableflags & int(Off.mjDSBL_FILTERPARENT):
        barred = (model.body_weldid[model.body_parentid[weld]][:, None] == weld) & (weld != 0)
    barred |= np.isin((body[:, None] << 16) + body, model.exclude_signature)
    pairs = (pairs | pairs.T) & ~(barred | barred.T)
    pairs[model.pair_geom1, model.pair_geom2] = pairs[model.pair_geom2, model.pair_geom1] = True
    free = moving(model)
    return pairs & (free[:, None] | free) & (not disabled(model, Off.mjDSBL_CONTACT))


def extent(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int | np.integer, direction: ArrayLike
) -> float:
    """How far a bounded geom reaches along a unit vector, from the world's origin."""
    along, size = direction @ data.geom_xmat[geom].reshape(3, 3), model.geom_size[geom]
    kinds = mujoco.mjtGeom
    match kinds(model.geom_type[geom]):
        case kinds.mjGEOM_SPHERE:
            reach = size[0]
        case kinds.mjGEOM_CAPSULE:
            reach = size[0] + size[1] * abs(along[2])
        case kinds.mjGEOM_CYLINDER:
            reach = size[0] * np.hypot(along[0], along[1]) + size[1] * abs(along[2])
        case kinds.mjGEOM_ELLIPSOID:
            reach = np.linalg.norm(size * along)
        case kinds.mjGEOM_MESH | kinds.mjGEOM_SDF:
            mesh = model.mesh(model.geom_dataid[geom])
            reach = (model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]] @ along).max()
        case _:
            reach = size @ np.abs(along)
    return float(data.geom_xpos[geom] @ direction + reach)


def lowest(model: mujoco.MjModel, data: mujoco.MjData, geom: int | np.integer) -> float:
    """The height of a geom's lowest point."""
    return -extent(model, data, geom, (0, 0, -1))


def _moves(body: mujoco.MjsBody) -> bool:
    return body.name != "world" and (bool(body.joints) or _moves(body.parent))


def _pair(
    spec: mujoco.MjSpec, first: mujoco.MjsGeom, second: mujoco.MjsGeom
) -> mujoco.MjsPair | None:
    names = {first.name, second.name}
    return next((pair for pair in spec.pairs if {pair.geomname1, pair.geomname2} == names), None)


def _friction(
    spec: mujoco.MjSpec, geom: mujoco.MjsGeom, floor: mujoco.MjsGeom | None
) -> tuple[int, float]:
    """The `condim` and sliding friction of its contact with that floor, or with a default one."""
    if floor and (pair := _pair(spec, geom, floor)):
        return pair.condim, pair.friction[0]
    priority, other = (floor.priority, (floor.condim, floor.friction[0])) if floor else (0, (3, 1))
    if geom.priority == priority:
        return max(geom.condim, other[0]), max(geom.friction[0], other[1])
    return (geom.condim, geom.friction[0]) if geom.priority > priority else other
