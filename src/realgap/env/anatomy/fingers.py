"""A hand with its palm up: its fingers, and the object that lies in it."""

from functools import cache, partial
from glob import escape

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env.anatomy.body import compiled, solid_geoms
from realgap.env.change import Change, Event
from realgap.env.state import State
from realgap.sim import contacts
from realgap.sim.mechanism import holding_controls
from realgap.sim.rig import HELD
from realgap.sim.scene import Scene
from realgap.sim.surfaces import scalable
from realgap.sim.variation import Spread

CUBE = "object"  # what is added to a hand that holds nothing
# Its side over a finger's length, its density in kg/m³ and its friction: a foam block's.
SIDE, DENSITY, FRICTION = 0.48, 300.0, 0.4
SETTLING = 0.8  # s
FREE = mujoco.mjtJoint.mjJNT_FREE


def fingertips(robot: Robot) -> list[str]:
    """The last link of each finger: of three or more chains of links that branch from one palm."""
    model, _ = compiled(robot)
    links = sorted({int(model.joint(joint.name).bodyid[0]) for joint in robot.joints})
    chains = [_chain(model, link) for link in links]
    hands: dict[int, list[int]] = {}
    for link, chain in zip(links, chains, strict=True):
        tip = max((other for other in chains if link in other), key=len)
        if len(tip) > len(chain):
            hands.setdefault(chain[-2] if chain[:-1] else 0, []).append(tip[-1])
    found = max(hands.values(), key=len, default=[])
    if len(found) < 3:
        raise InputError(
            "This task needs a hand: three or more fingers of two or more links each, on one "
            "palm. The model has no such part."
        )
    return [model.body(link).name for link in found]


class Hand:
    """The fingers that end in the links `tips`, and the loose body `held`.

    By default that is the file's nearest one, or else a cube that `scene` adds. `centre` is where
    it comes to rest with the hand at `home`, and `width` is its size.
    """

    def __init__(self, scene: Scene, tips: list[str], held: str | None = None) -> None:
        if (robot := scene.robot).floating:
            raise InputError(
                "This task needs a hand on a fixed base, and the robot floats. If it is a hand, "
                "give `init` the option --fixed-base."
            )
        if not {"position", "native"} & {motor.mode for motor in robot.driven}:
            raise InputError("This task needs position servos. Set `control` in realgap.toml.")
        model, data = compiled(robot)
        links = [model.body(body).name for body in np.flatnonzero(model.body_jntnum)]
        for name in set(tips).difference(links):
            raise unknown("link", name, links, "`fingertips` in realgap.toml")
        chains = [_chain(model, model.body(name).id) for name in tips]
        shared = set(chains[0]).intersection(*chains) if len(chains) > 1 else set()
        chains = [[link for link in chain if link not in shared] for chain in chains]
        if len(chains) < 2 or not all(c and len(solid_geoms(model, c[-1])) for c in chains):
            raise InputError(
                "This task needs fingertips that have collision shapes. Add them to the model, "
                f"or check `fingertips` in realgap.toml: {', '.join(tips)}."
            )
        self.tips, self._model, self._data, self._home = tips, model, data, data.qpos.copy()
        self._pads = [_pad(model, data, chain[-1]) for chain in chains]
        self._masses = data.subtree_com[[chain[0] for chain in chains]]
        names = {joint.name for joint in robot.joints}
        own = np.flatnonzero(np.isin(model.jnt_bodyid, np.concatenate(chains)))
        self._joints = [int(k) for k in own if model.joint(k).name in names]
        self.joints = [model.joint(k).name for k in self._joints]
        paths = [
            np.vstack([data.xanchor[model.body_jntadr[chain]], pad])
            for chain, pad in zip(chains, self.pads(), strict=True)
        ]
        length = np.mean([np.linalg.norm(np.diff(path, axis=0), axis=1).sum() for path in paths])
        middle = np.mean([path[0] for path in paths], axis=0)

        self._loose = [model.body(body).name for body in model.jnt_bodyid[model.jnt_type == FREE]]
        if held and held not in self._loose:
            raise unknown("loose body", held, self._loose, "`held` in realgap.toml")
        self.scene, self.held = scene.with_contacts(), held or _nearest(model, data, middle, length)
        if not self.held:
            self.held, side = CUBE, float(f"{SIDE * length:.2g}")
            place = [*middle[:2], _top(model, data, middle, side / 2) + 0.55 * side]
            self.scene = self.scene.edited(partial(_add_cube, side, place))
        self.scene = self.scene.with_site(HELD, self.held)
        self._find_rest()

    @property
    def speeds(self) -> np.ndarray:
        """Of each of the robot's joints: the most that its motor, damping and limit allow."""
        rig = self.scene.rig
        efforts = [motor.max_effort or np.inf for motor in rig.robot.actuators[: len(rig.dofs)]]
        limits = [joint.max_speed for joint in rig.robot.joints]
        return np.minimum(limits, efforts / rig.model.dof_damping[rig.dofs].clip(1e-9))

    def __str__(self) -> str:
        model = self.scene.rig.model
        body, stated = model.body(self.held), self.held in self._loose
        what = f"the file's own {self.held}" if stated else "a cube that is added"
        said = (
            f"The hand holds {what}: {100 * self.width:.2g} cm wide, {1000 * body.mass[0]:.3g} g."
        )
        rigid = not scalable(model)[solid_geoms(model, body.id)].all()
        return said + " It has a mesh, whose size cannot be randomised." * rigid

    def pads(self) -> np.ndarray:
        """(fingers, 3): the fingertips in the world."""
        bodies = [self._data.body(name) for name in self.tips]
        pairs = zip(bodies, self._pads, strict=True)
        return np.array([body.xpos + body.xmat.reshape(3, 3) @ pad for body, pad in pairs])

    def around(self, radius: float, turn: float, height: float) -> np.ndarray:
        """The joints' positions that bring the fingertips nearest to a circle about the object.

        `radius`, and `height` over its centre, are in widths of it. Each tip is on its own
        finger's side, and `turn` rad further on.
        """
        from scipy.optimize import least_squares

        model, data, columns = self._model, self._data, self._model.jnt_qposadr[self._joints]
        x, y, _ = (self._masses - self.centre).T
        angles, home = np.arctan2(y, x) + turn, self._home[columns]
        circle = [radius * np.cos(angles), radius * np.sin(angles), height + 0 * angles]

        def errors(positions: np.ndarray) -> np.ndarray:
            data.qpos[columns] = positions
            mujoco.mj_kinematics(model, data)
            apart = (self.pads() - self.centre) / self.width - np.transpose(circle)
            return np.append(apart, 0.15 * (positions - home))

        joints = self.scene.robot.joints
        own = np.isin([joint.name for joint in joints], self.joints)
        bounds = np.clip(self.scene.robot.ranges, -1e3, 1e3)[:, own]
        bounds += np.outer([0.05, -0.05], np.ptp(bounds, axis=0).clip(0, 2))  # clear of the stops
        found = self.scene.home.copy()
        found[own] = least_squares(errors, home.clip(*bounds), bounds=bounds, ftol=1e-4).x
        return found

    def grasp(self) -> dict[str, float]:
        """A `home` that cups the object, or nothing if the model's own does."""
        self._data.qpos = self._home
        mujoco.mj_kinematics(self._model, self._data)
        if np.median(self.pads()[:, 2]) > self.centre[2]:
            return {}
        pose = zip(self.scene.robot.joints, self.around(1.1, 0, 0.5).round(2).tolist(), strict=True)
        return {joint.name: position for joint, position in pose if joint.name in self.joints}

    def varied(self, size: tuple, mass: tuple, friction: tuple) -> dict[str, Spread]:
        """Ranges for the object: of scales on its size and mass, and of its friction.

        The last is widened to hold the model's own.
        """
        model, stem = self.scene.rig.model, f"body/{escape(self.held)}"
        own = max(model.geom_friction[solid_geoms(model, model.body(self.held).id), 0].max(), 0.01)
        scales = min(friction[0] / own, 0.8), max(friction[1] / own, 1.2)
        return {
            f"{stem}/size": Spread(uniform=size),
            f"{stem}/mass": Spread(log_uniform=mass, how="scale"),
            f"{stem}/friction": Spread(log_uniform=scales),
        }

    def start(self, count: int = 256) -> Event:
        """A reset: the joints near `home`, and the object at any heading, let go or at rest."""
        rig, row = self.scene.rig, list(self.scene.rig.catalog.members["body"]).index(self.held)
        pose = cache(lambda *seed: self._start(np.random.default_rng(seed)))

        def event(state: State) -> Change:
            drawn = state.rng.integers(count, size=state.count).tolist()
            qpos = state.xp.asarray(np.array([pose(int(state.training), k) for k in drawn]))
            rise = (state.parameter("body/size")[:, row, None] - 1).clip(0) * 0.7 * self.width
            placed = qpos[:, self._pose] + rise * np.eye(7)[2]
            return Change(qpos[:, rig.qpos], poses={self.held: placed})

        return event

    def dropped(self, state: State) -> np.ndarray:
        """Whether the object is out of the hand."""
        return self._out(state.pose(self.held)[:, :3])

    def _out(self, place: np.ndarray) -> np.ndarray:
        x, y, z = ((place - self.centre) / self.width).T
        return (z < -0.7) | (x * x + y * y > 1.5**2)

    def _find_rest(self) -> None:
        rig = self.scene.rig
        model, data = rig.model, mujoco.MjData(rig.model)
        body = model.body(self.held).id
        self._pose = model.jnt_qposadr[model.body_jntadr[body]] + np.arange(7)
        if not len(geoms := solid_geoms(model, body).tolist()):
            raise InputError(f"{self.held} has no collision shape, so no hand can hold it.")
        data.qpos = rig.home
        mujoco.mj_kinematics(model, data)
        axes = data.xmat[body].reshape(3, 3).T
        sides = [
            [contacts.extent(model, data, g, s * a) for a in axes] for s in (1, -1) for g in geoms
        ]
        self.width = float(np.reshape(sides, (2, -1, 3)).max(axis=1).sum(axis=0).mean())
        self._settle(data)
        self.centre = data.qpos[self._pose[:3]].copy()
        bodies = model.body_weldid[model.geom_bodyid[data.contact.geom]]
        touched = data.contact.geom[bodies[:, ::-1] == body]
        on_hand = any(model.geom(g).name not in rig.robot.surroundings for g in touched)
        if not on_hand or np.linalg.norm(self.pads().mean(axis=0) - self.centre) > 2 * self.width:
            raise InputError(
                f"This task needs a hand that holds its object at rest, and {self.held} falls "
                "out of this one. In the model, turn the palm up, and give a keyframe `home` in "
                "which the fingers cup the object."
            )

    def _settle(self, data: mujoco.MjData) -> None:
        model = self.scene.rig.model
        data.ctrl = holding_controls(model, data.qpos[None].copy())[0]
        mujoco.mj_step(model, data, round(SETTLING / model.opt.timestep))

    def _start(self, rng: np.random.Generator) -> np.ndarray:
        """A `qpos` from which the object stays in a hand that holds still."""
        rig = self.scene.rig
        model, data, place, quat = rig.model, mujoco.MjData(rig.model), *np.split(self._pose, [3])
        own = np.isin([joint.name for joint in rig.robot.joints], self.joints)
        for share in np.linspace(1, 0, 20):  # A tight grasp leaves less room.
            mujoco.mj_resetData(model, data)
            data.qpos, shift = rig.home, share * rng.uniform(-0.1, 0.1, len(own)) * own
            data.qpos[rig.qpos] = np.clip(self.scene.home + shift, *rig.robot.ranges)
            data.qpos[place] += share * self.width * rng.uniform(-0.1, 0.1, 3) * [1, 1, 0]
            turn = rotation.from_vector(share * rng.uniform(-np.pi, np.pi) * np.eye(3)[2])
            data.qpos[quat] = rotation.multiply(turn, data.qpos[quat])
            if share and len(contacts.overlaps(model, data, 0.1 * self.width)):
                continue
            released = data.qpos.copy()
            self._settle(data)
            if not self._out(data.qpos[place]):
                break
        return released if rng.random() < 0.5 else data.qpos.copy()


def _chain(model: mujoco.MjModel, link: int) -> list[int]:
    """The links from the world out to this one."""
    above = int(model.body_weldid[model.body_parentid[link]])
    return [*_chain(model, above), link] if link else []


def _pad(model: mujoco.MjModel, data: mujoco.MjData, link: int) -> np.ndarray:
    """In a last link's frame: a point inside it, near its far end."""
    geoms, joint = solid_geoms(model, link), data.xanchor[model.body_jntadr[link]]
    out = max(data.geom_xpos[geoms] - joint, key=lambda vector: vector @ vector)
    out = out / max(np.linalg.norm(out), 1e-9)
    reach = max(contacts.extent(model, data, geom, out) for geom in geoms) - joint @ out
    return (joint + 0.75 * reach * out - data.xpos[link]) @ data.xmat[link].reshape(3, 3)


def _nearest(model: mujoco.MjModel, data: mujoco.MjData, middle: np.ndarray, reach: float) -> str:
    """The loose body that is over the palm, or else an empty text."""
    loose = model.jnt_bodyid[model.jnt_type == FREE]
    apart = np.linalg.norm((data.xpos[loose] - middle) * [1, 1, 0.3], axis=1)
    return model.body(loose[apart.argmin()]).name if np.any(apart < reach) else ""


def _top(model: mujoco.MjModel, data: mujoco.MjData, middle: np.ndarray, reach: float) -> float:
    """The height of the highest solid whose centre is within `reach` of `middle` in x and y."""
    near = (np.abs(data.geom_xpos - middle)[:, :2] < reach).all(axis=1)
    near &= contacts.solid(model) & (model.geom_rbound > 0)
    tops = [contacts.extent(model, data, geom, (0, 0, 1)) for geom in np.flatnonzero(near)]
    return max([middle[2], *tops])


def _add_cube(side: float, place: list[float], spec: mujoco.MjSpec) -> None:
    body = spec.worldbody.add_body(name=CUBE, pos=place, simple=False)
    body.add_freejoint(name=CUBE)
    cube = body.add_geom(name=CUBE, type=mujoco.mjtGeom.mjGEOM_BOX, size=[side / 2] * 3)
    cube.mass, cube.friction[0], cube.rgba = DENSITY * side**3, FRICTION, [0.8, 0.1, 0.1, 1]
    cube.contype = cube.conaffinity = contacts.ANYTHING
    cube.group, cube.material = 0, ""  # whatever the file's defaults say
