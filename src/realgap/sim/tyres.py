"""A car's tyres, steering map and throttle, which stand in for the friction of its contacts.

MuJoCo's friction holds or slides, while a rubber tyre's side force grows with its slip angle. So
once one of `KINDS` is set, the wheels' contacts only carry the car. The functions are pure, as
those of `actuators.py` are.
"""

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.arrays import Array, library
from realgap.sim import actuators, contacts
from realgap.sim.car import Car, find_car
from realgap.sim.catalog import KINDS as CATALOG
from realgap.sim.catalog import Values
from realgap.sim.rig import Rig

KINDS = tuple(kind for kind in CATALOG if kind.startswith(("tyre/", "steering/", "throttle/")))
STEERING = tuple(f"steering/{term}" for term in ("trim", "ratio", "asymmetry", "progression"))
TRACKER = ("tracker/ahead", "tracker/left", "tracker/yaw")
QUICKEST = 0.01  # s: no slip dies away sooner, so that time steps up to this are stable and alike
CREEP = 0.1  # m/s, over which rolling resistance sets in


def steering_map(angle: Array, trim: Array, ratio: Array, square: Array, cube: Array) -> Array:
    """a + b δ + c δ² + d δ³: the angle at which a wheel rolls, where the model's is at δ."""
    return trim + angle * (ratio + angle * (square + angle * cube))


def tyre_force(along: Array, across: Array, most: Array) -> tuple[Array, Array]:
    """F = F₀ tanh(|F₀| / μN) μN / |F₀|: a linear tyre's force F₀, within the friction circle."""
    xp = library(along, across)
    demand = xp.sqrt(along**2 + across**2 + 1e-12) / (most + 1e-6)
    share = xp.tanh(demand) / demand
    return share * along, share * across


def tracked_pose(car: Car, position: Array, quat: Array, mount: Array) -> tuple[Array, Array]:
    """What a tracker reports for the base's pose. `mount` has the columns of `TRACKER`."""
    shift = rotation.rotate(quat, mount[:, :2] @ car.axes[:2])
    turn = rotation.from_vector(mount[:, 2:] * car.axes[2])
    return position + shift, rotation.multiply(quat, turn)


class Tyres:
    """What stays the same for every simulation of one car."""

    def __init__(self, rig: Rig, car: Car) -> None:
        self.rig, self.car, model = rig, car, rig.model
        # (6, wheels): from the base's velocity and spin, in its own frame, to each contact's speed
        self._ahead, self._aside, lift = (
            np.hstack([np.tile(way, (len(car.places), 1)), np.cross(car.places, way)])
            @ np.kron(np.eye(2), car.axes)
            for way in np.eye(3)
        )
        self._sharing = np.linalg.pinv(lift)
        weight = model.body_subtreemass[1] * rig.catalog.value("world/gravity")
        self.resting = np.full(len(car.wheels), weight / len(car.wheels))  # N
        self._rolling = np.eye(model.nv)[car.wheels] * car.radii[:, None]
        self._rotors = (rig.dofs[:, None] == car.wheels).astype(float)  # (joints, wheels)
        self._bare = rig.inertias[car.wheels] - model.dof_armature[rig.dofs] @ self._rotors
        driven = (car.rolls != 0) * (car.motors & (car.damping == 0))[:, None]
        self._driven = (driven / np.maximum(driven.sum(axis=1, keepdims=True), 1)).T
        self._native = rig.mode("native") & car.motors
        self._sense = np.sign(car.per_metre * car.gain)

    @staticmethod
    def of(rig: Rig, values: Values) -> "Tyres | None":
        car = find_car(rig) if values.has(*KINDS) else None
        return Tyres(rig, car) if car else None

    def release(self, model: mujoco.MjModel) -> None:
        """Takes the friction out of the wheels' contacts."""
        tyres = self.car.tyres
        model.geom_condim[tyres], model.geom_priority[tyres] = 1, contacts.FLOOR_PRIORITY + 1
        model.pair_dim[np.isin([model.pair_geom1, model.pair_geom2], tyres).any(axis=0)] = 1

    def loads(self, qpos: Array, constraint: Array) -> Array:
        """(simulations, wheels) N. Only the ground's constraints push on a floating base."""
        lift = constraint[:, 2:3] * self.car.axes[2]
        return (library(qpos).hstack([lift, constraint[:, 3:6]]) @ self._sharing).clip(0)

    def throttle(self, target: Array, qvel: Array, values: Values) -> Array:
        """u (1 - b v): a speed controller's back EMF acts only while its pulses are on."""
        xp = library(target, qvel)
        # The drive has a dead band of its own for a joint's motor.
        target = actuators.dead_band(target, values["motor/dead_band"] * self._native)
        speed = qvel @ (self._rolling.T @ self._driven) * xp.sign(target * self._sense)
        return target * (1 - values["throttle/back_emf"] * speed).clip(0, 1)

    def force(self, qpos: Array, qvel: Array, load: Array, values: Values) -> Array:
        """(simulations, nv), from the `load` on each wheel."""
        xp, car, quat = library(qpos, qvel), self.car, qpos[:, 3:7]
        twist = xp.hstack([rotation.unrotate(quat, qvel[:, :3]), qvel[:, 3:6]])
        ahead, aside = twist @ self._ahead.T, twist @ self._aside.T
        hinges = (qpos - self.rig.home) @ car.steer
        angle = steering_map(hinges, *(values[kind] for kind in STEERING)) * car.steer.any(axis=0)
        cos, sin = xp.cos(angle), xp.sin(angle)
        along, across = cos * ahead + sin * aside, cos * aside - sin * ahead

        front, rear = values["tyre/front_stiffness"], values["tyre/rear_stiffness"]
        stiffness = xp.where(car.front, front, rear)
        slowest = 1.25 * QUICKEST * values["world/gravity"] * stiffness
        slope = stiffness * load / xp.maximum(abs(along), slowest + 1e-6)  # N per m/s of slip
        rim = (self._bare + values["joint/armature"] @ self._rotors) / car.radii**2  # kg
        spin = xp.minimum(slope, 1.25 * rim / QUICKEST) * (qvel @ self._rolling.T - along)
        grip = values["floor/friction"] * xp.where(car.front, values["tyre/front_grip"], 1.0)
        pull, side = tyre_force(spin, -slope * across, grip * load)

        resistance = values["tyre/rolling"] + values["steering/scrub"] * angle**2
        net = pull - resistance * load * xp.tanh(along / CREEP)
        wrench = (cos * net - sin * side) @ self._ahead + (sin * net + cos * side) @ self._aside
        base = xp.hstack([rotation.rotate(quat, wrench[:, :3]), wrench[:, 3:]])
        return xp.hstack([base, -pull @ self._rolling[:, 6:]])
