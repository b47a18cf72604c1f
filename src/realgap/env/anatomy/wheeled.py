"""Wheels, and the axle that a robot balances on."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env.anatomy.body import compiled, require_base, sole
from realgap.importers.modes import find_wheels
from realgap.sim import contacts


def wheels(robot: Robot) -> list[str]:
    """Driven hinges without a range, whose axis points sideways."""
    _, data = compiled(robot)
    driven = {actuator.name for actuator in robot.driven}
    endless = [j.name for j in robot.joints if j.unit == "rad" and not np.isfinite(j.range).any()]
    return [name for name in endless if name in driven and abs(data.joint(name).xaxis[1]) > 0.9]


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
