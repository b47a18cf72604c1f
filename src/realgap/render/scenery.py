"""A scene as people see it: coloured meshes on bodies, and a place to watch them from."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.track import goal_distances
from realgap.render import meshes, wires
from realgap.render.meshes import Geom, Mesh
from realgap.sim.camera.stage import SEEN
from realgap.sim.ground import BUMPS
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig

SIGHT = 1.6  # distances of the camera from its focus, at which the ground has faded out
TRIANGLES = 24_000  # in all of a scene's meshes, at most
PAINTS = (0.2, 0.55, 1, 1), (0.28, 0.35, 0.46, 1)  # by turns, for links that have no colour
GOAL, EARTH = (0.1, 0.7, 0.3, 1), (0.75, 0.66, 0.5, 1)
POINT = ("position_x", "position_y", "position_z")  # goals that can be drawn
ADDED = "realgap/shown"  # begins the names of geoms that only this model has
Fields = Mapping[str, np.ndarray]  # by MuJoCo's names, and "goal"


class Part(NamedTuple):
    body: int
    mesh: Mesh  # in the body's frame
    colour: tuple[float, ...]  # red, green and blue from 0 to 1
    ground: bool = False  # whether it is terrain


class Viewpoint(NamedTuple):
    heading: float  # rad about z from x, of the line of sight
    pitch: float  # rad, upward
    distance: float  # m from the focus

    @property
    def axes(self) -> np.ndarray:
        """Right, down and ahead, as rows."""
        cos, sin, level = np.cos(self.heading), np.sin(self.heading), np.cos(self.pitch)
        right, ahead = [sin, -cos, 0], [level * cos, level * sin, np.sin(self.pitch)]
        return np.array([right, np.cross(ahead, right), ahead])


def shapes_of(sim: Physics) -> Fields:
    """What differs between simulations and stays for an episode, with one row for each."""
    return {name: rows for name in SEEN if (rows := sim.batch.expanded(name)) is not None}


def poses_of(sim: Physics, goal: np.ndarray) -> Fields:
    """What moves, likewise."""
    names = ("qpos", "mocap_pos", "mocap_quat")
    return {name: getattr(sim.batch, name) for name in names} | {"goal": goal}


class Scenery:
    """`model` has the rig's bodies and joints, its true meshes, and a marker for the goal.

    It has no part in any simulation.
    """

    def __init__(self, rig: Rig, goals: Sequence[str] = ()) -> None:
        self.rig, self.marked = rig, [goals.index(name) for name in POINT if name in goals]
        if goal_distances(goals) is not None:  # Of a track, the point two turning radii ahead.
            self.marked = [8, 9]
        dress = partial(_dress, rig, _span(_outline(rig, rig.model, meshed=False)))
        self.model = model = Rig(rig.robot, rig.timestep, dress, rig.loose).model
        self.data, self._edges = mujoco.MjData(model), wires.edges(rig.model)
        self.show({"qpos": rig.home})
        self._own = [g for g in range(model.ngeom) if not model.geom(g).name.startswith(ADDED)]
        self._stated = {name: getattr(model, name).copy() for name in SEEN}
        self._parts: dict[int, tuple[bytes, list[Part]]] = {}
        level = (model.geom_type == Geom.mjGEOM_PLANE) & (self.data.geom_xmat[:, 8] > 0.9999)
        self._floors = np.flatnonzero(level)
        self.floor = float(self.data.geom_xpos[level, 2].max()) if level.any() else None  # m
        self.size = _span(outline := _outline(rig, model, meshed=True))  # m
        self.viewpoint, self._home = self._aim(outline)
        self.tile = 10.0 ** round(np.log10(self.viewpoint.distance / 3)) / 2  # m, of the floor

    def show(self, fields: Fields, row: int | tuple = ()) -> None:
        """Take on what `shapes_of` or `poses_of` gave, for the simulation in that row."""
        model, data = self.model, self.data
        for name, rows in fields.items():
            value = rows[row]
            if name in SEEN:  # As a change, since a true mesh has another centre than its stand-in.
                own = self._own if name.startswith("geom") else slice(len(value))
                change = value - getattr(self.rig.model, name)
                getattr(model, name)[own] = self._stated[name][own] + change
            elif name == "qpos":  # A simulation may have diverged.
                data.qpos = np.where(np.abs(value) < 1e6, value, self.rig.home)
            elif name != "goal":
                getattr(data, name)[: len(value)] = value
            elif len(self.marked) > 1:
                data.mocap_pos[-1] = np.append(value[self.marked], 0)[:3]
        mujoco.mj_kinematics(model, data)
        if len(self._edges):
            wires.place(model, data, self._edges, slice(-1 - len(self._edges), -1))

    @property
    def poses(self) -> np.ndarray:
        """(bodies, 7): each one's position and quaternion."""
        return np.hstack([self.data.xpos, self.data.xquat])

    @property
    def focus(self) -> np.ndarray:
        """The point to look at. It follows a robot that travels, but not its bobbing."""
        if not self.rig.robot.floating:
            return self._home
        base, slack = self.data.xpos[self.rig.bodies[0]], np.array([0, 0, self.size / 2])
        return self._home.clip(base - slack, base + slack)

    def parts(self) -> list[Part]:
        """What MuJoCo's viewer would show, but for the floor. An unchanged part is the same one."""
        model, found = self.model, []
        rgba = model.geom_rgba.copy()
        coated = (model.geom_matid >= 0) & np.all(rgba == [0.5, 0.5, 0.5, 1], axis=1)
        rgba[coated] = model.mat_rgba[model.geom_matid[coated]]
        shown = (model.geom_group <= 2) & (rgba[:, 3] > 0.25)
        shown[-1] = len(self.marked) > 1
        forms = np.column_stack([getattr(model, name) for name in SEEN if name.startswith("geom")])
        for g in np.setdiff1d(np.flatnonzero(shown), self._floors).tolist():
            if self._parts.get(g, (b"",))[0] != forms[g].tobytes():
                self._parts[g] = forms[g].tobytes(), self._made(g, tuple(rgba[g, :3].tolist()))
            found += self._parts[g][1]
        return found

    def near(self, path: np.ndarray) -> list[Part]:
        """The parts, with only the terrain that is in sight from (points, 3) of a path."""
        data, reach = self.data, SIGHT * self.viewpoint.distance

        def seen(part: Part) -> bool:
            points = (
                data.xpos[part.body] + part.mesh.vertices @ data.xmat[part.body].reshape(3, 3).T
            )
            outside = path - path.clip(points.min(axis=0), points.max(axis=0))
            risen = self.floor is None or points[:, 2].max() > self.floor
            return risen and np.linalg.norm(outside, axis=1).min() < reach

        return [part for part in self.parts() if not part.ground or seen(part)]

    def _made(self, geom: int, colour: tuple[float, ...]) -> list[Part]:
        own = self.model.geom(geom)
        kind, data = Geom(own.type[0]), own.dataid[0]
        if ground := kind == Geom.mjGEOM_HFIELD:
            pieces = list(meshes.terrain(self.model, data))
        elif kind in (Geom.mjGEOM_MESH, Geom.mjGEOM_SDF):
            pieces = [self._meshes[data]]
        else:
            pieces = [meshes.primitive(kind, own.size)]
        placed = (Mesh(own.pos + rotation.rotate(own.quat, v), faces) for v, faces in pieces)
        return [Part(int(own.bodyid[0]), m, colour, bool(ground)) for m in placed if len(m.faces)]

    @cached_property
    def _meshes(self) -> dict[int, Mesh]:
        """Those that are shown, as fine as `TRIANGLES` allows."""
        model = self.model
        kinds = np.isin(model.geom_type, [Geom.mjGEOM_MESH, Geom.mjGEOM_SDF])
        uses = model.geom_dataid[kinds & (model.geom_group <= 2)].tolist()
        found, cell = {k: meshes.stored(model, k) for k in set(uses)}, self.size / 200
        while (count := sum(len(found[k].faces) for k in uses)) > TRIANGLES and cell < self.size:
            found = {k: m.simplified(cell) if len(m.faces) > 200 else m for k, m in found.items()}
            cell *= min(max((count / TRIANGLES) ** 0.5, 1.2), 1.5)
        return {k: mesh.creased() for k, mesh in found.items()}

    def _aim(self, points: np.ndarray) -> tuple[Viewpoint, np.ndarray]:
        rig, data, size = self.rig, self.data, self.size
        base, middle = data.xpos[rig.bodies[0]].copy(), (points.min(0) + points.max(0)) / 2
        reach = max(np.linalg.norm(points - base, axis=1).max(), size / 2)
        if rig.robot.floating and self.marked:  # From further off, to show where it is going.
            return Viewpoint(2.1, -0.8 if len(self.marked) == 2 else -0.35, 7 * size), base
        if rig.robot.floating:
            return Viewpoint(2.1, -0.3, 2.1 * size), middle
        if rig.object >= 0:
            return Viewpoint(2.1, -0.4, 2 * size), (2 * middle + data.xpos[rig.object]) / 3
        if abs((axis := data.xaxis[0])[2]) < 0.5:  # Face the plane that it swings in.
            return Viewpoint(np.arctan2(axis[1], axis[0]) + np.pi + 0.3, -0.1, 3.4 * reach), base
        return Viewpoint(2.1, -0.35, 2.6 * max(size, reach)), (base + 2 * middle) / 3


def _outline(rig: Rig, model: mujoco.MjModel, meshed: bool) -> np.ndarray:
    """Points that span the robot at home. A rig's own meshes may be only stand-ins."""
    data = mujoco.MjData(model)
    data.qpos = rig.home
    mujoco.mj_kinematics(model, data)
    own = np.isin(model.body_weldid[model.geom_bodyid], rig.bodies)
    own &= meshed | (model.geom_type != Geom.mjGEOM_MESH)
    axes = data.geom_xmat[own].reshape(-1, 3, 3).mT * model.geom_aabb[own, 3:, None]
    ends = data.geom_xpos[own, None] + np.hstack([axes, -axes])
    return np.vstack([data.xpos[rig.bodies], data.xipos[rig.bodies], ends.reshape(-1, 3)])


def _span(points: np.ndarray) -> float:
    return max(float(np.linalg.norm(np.ptp(points, axis=0))), 0.1)


def _dress(rig: Rig, size: float, spec: mujoco.MjSpec) -> None:
    """The rig's scene with the true meshes. A link shows its collision shapes, or else rods."""
    stated = {body.name: len(body.geoms) for body in spec.bodies if body.joints}
    soft = {rig.model.body(body).name for body in np.flatnonzero(rig.soft)}
    if rig.scene:
        rig.scene(spec)
    spec.assets = dict(spec.assets) | dict(rig.robot.assets)

    def add(body: mujoco.MjsBody, kind: Geom, radius: float, **about: object) -> None:
        about = {"pos": [0, 0, 0], "fromto": [np.nan] * 6} | about  # whatever the defaults say
        about |= {"contype": 0, "conaffinity": 0, "density": 0, "group": 0, "material": ""}
        body.add_geom(name=f"{ADDED}{len(spec.geoms)}", type=kind, size=[radius, 0, 0], **about)

    depths = {"world": 0}
    for body in spec.bodies[1:]:
        depths[body.name] = depth = depths[body.parent.name] + bool(body.joints)
        own, paint = body.geoms[: stated.get(body.name)], PAINTS[1 - depth % 2]
        hidden = not any(geom.group <= 2 and geom.rgba[3] for geom in own)
        for geom in own:
            if hidden or (depth and not geom.material and list(geom.rgba) == [0.5, 0.5, 0.5, 1]):
                geom.group, geom.material, geom.rgba = 0 if hidden else geom.group, "", paint
        if body.joints and not own and body.name not in soft:
            ends = [child.pos for child in body.bodies if np.linalg.norm(child.pos) > size / 20]
            ends = ends or [np.nan_to_num(body.ipos)]
            pads = [0.8 * pad.pos for pad in body.geoms]  # A task's. Stopping short shows them.
            add(body, Geom.mjGEOM_SPHERE, size / 25, pos=ends[0], rgba=paint)
            for end in filter(lambda end: np.linalg.norm(end) > 1e-4, [*pads, *ends]):
                add(body, Geom.mjGEOM_CAPSULE, size / 50, fromto=[0, 0, 0, *end], rgba=paint)
    if bumps := spec.geom(BUMPS):
        bumps.rgba = EARTH
    for vertices, radius, colour in wires.looks(rig.model, size):
        wire = spec.worldbody.add_body(mocap=True)
        add(wire, Geom.mjGEOM_CAPSULE, radius, fromto=vertices, rgba=colour)
    marker = spec.worldbody.add_body(name="realgap/goal", mocap=True, pos=[0, 0, -1e3])
    radius = size / (100 if rig.object >= 0 else 10 if rig.robot.floating else 40)
    add(marker, Geom.mjGEOM_SPHERE, radius, rgba=GOAL)
