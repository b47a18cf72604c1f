"""Feet, and what a robot stands on."""

from collections.abc import Sequence

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env.anatomy.body import compiled, sole, solid_geoms
from realgap.env.kinematics import site_id
from realgap.importers.notes import listing
from realgap.sim import contacts
from realgap.sim.scene import Scene


def joints_above(model: mujoco.MjModel, body: int) -> list[int]:
    """The model's joints between a floating base and a body, from the base outward."""
    if body <= 1:
        return []
    own = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
    return [*joints_above(model, model.body_parentid[body]), *own]


def limb_ends(model: mujoco.MjModel) -> list[int]:
    """The moving links that carry no further joint."""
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
        from scipy.optimize import least_squares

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
