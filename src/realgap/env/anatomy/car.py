"""A car with steered wheels, and the sizes and speeds that suit it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.env.anatomy.wheeled import wheels
from realgap.sim.car import Car, find_car
from realgap.sim.rig import Rig

FULL_LOCK = 0.45  # rad: a model may allow more, but a real car's linkage seldom does
FASTEST = 2.2  # times the speed at which it pulls 1 g at full lock
STEERING_TIME, SPEED_TIME = 0.03, 0.08  # s, time constants of servos that no file states
GIVE = 0.03  # rad, by which such a steering servo yields to one wheel's load at its rim


@dataclass(frozen=True, eq=False)
class Vehicle:
    """A car's layout and limits. Arrays have one entry a driven actuator."""

    car: Car
    driven: np.ndarray  # which of all the actuators those are
    inertia: float  # kg: its mass, and that of turning its wheels
    drag: float  # N s/m, from its wheels' damping
    grip: float  # the friction that its file gives the tyres
    lock: float  # rad, the most that it steers
    push: float  # N, the most that its motors give at rest
    brakes: bool  # whether they can hold it back
    top_speed: float  # m/s

    @property
    def radius(self) -> float:
        """Of its tightest turn, in m."""
        return self.car.wheelbase / math.tan(self.lock)

    @property
    def pace(self) -> float:
        """The speed at which that turn pulls 1 g, in m/s."""
        return math.sqrt(9.81 * self.radius)

    @staticmethod
    @lru_cache(4)
    def of(robot: Robot) -> "Vehicle":
        """Refuses a robot that is no car."""
        rig, car = _found(robot)
        names = np.array([actuator.name for actuator in robot.actuators])
        if len(loose := names[car.steering & (car.stiffness <= 0)]):
            raise InputError(
                f"drive needs a position servo to steer, and {loose[0]} is none. Give "
                "--control position, or make it a <position> actuator in the model."
            )
        low, high = np.array([actuator.limits for actuator in robot.actuators]).T
        per_turn, per_metre = (x[x != 0] for x in (car.per_turn, car.per_metre))
        stops = rig.model.jnt_limited[1:].astype(bool)
        stops &= car.steer[rig.model.jnt_qposadr[1:]].any(axis=1)
        reach = np.minimum(-low, high)[car.steering] / np.abs(per_turn)
        lock = min(FULL_LOCK, *reach, *np.abs(rig.model.jnt_range[1:][stops]).min(axis=1))
        if lock < 0.05:
            raise InputError("The wheels can hardly steer. Widen the steering's range both ways.")
        # The least and the most force that each motor gives the car at rest.
        forces = np.sort((np.array([low, high]) * car.gain)[:, car.motors] * per_metre, axis=0)
        if forces[1].sum() <= 0:
            raise InputError("The motors can only drive the car away from its steered wheels.")
        drag = car.damping[car.motors] * per_metre**2  # N s/m
        free = np.divide(forces[1], drag, np.full(len(drag), np.inf), where=drag > 0).min()
        rolled = [j for j, dof in zip(robot.joints, rig.dofs, strict=True) if dof in car.wheels]
        rated = min((j.max_speed for j in rolled), default=np.inf) * np.abs(car.radii).min()
        brisk = FASTEST * math.sqrt(9.81 * car.wheelbase / math.tan(lock))
        return Vehicle(
            car,
            np.array([not actuator.passive for actuator in robot.actuators]),
            float(rig.model.body_subtreemass[1] + rig.inertias[car.wheels] @ car.radii**-2),
            float(rig.model.dof_damping[car.wheels] @ car.radii**-2),
            float(rig.model.geom_friction[car.tyres, 0].mean()),
            float(lock),
            float(forces[1].sum()),
            bool(forces[0].sum() < 0 or drag.any()),
            float(min(free, 0.9 * rated, brisk)),
        )


def car_drives(robot: Robot, actuated: bool) -> dict[str, Any]:
    """[robot] settings for what a car's file leaves open: servos, their gains, and a top speed.

    `actuated` says whether the file states its actuators, as a URDF cannot.
    """
    rig, car = _found(robot)
    mass, radius = rig.model.body_subtreemass[1], float(np.abs(car.radii).mean())
    brisk = FASTEST * math.sqrt(9.81 * car.wheelbase / math.tan(FULL_LOCK))
    found: dict[str, dict[str, Any]] = {"control": {}, "kp": {}, "kd": {}, "limits": {}}
    for k, actuator in enumerate(robot.actuators):
        name, plain = actuator.name, actuator.mode == "torque" and not actuator.passive
        if car.steering[k] and (plain or not actuated):
            kp = _rounded(9.81 * mass / len(car.wheels) * radius / GIVE)
            found["control"][name], found["kp"][name] = "position", kp
            found["kd"][name] = _rounded(kp * STEERING_TIME)
        elif car.motors[k] and not actuated:
            inertia = mass / car.per_metre[k] ** 2 / car.motors.sum()
            found["control"][name], found["kd"][name] = "velocity", _rounded(inertia / SPEED_TIME)
        elif plain and not actuated:  # Suspension, or a sensor's mount, holds still.
            found["control"][name] = "position"
        # Where nothing limits a speed, the importer's guess suits an arm's joint.
        guessed = k < len(robot.joints) and math.isinf(robot.joints[k].max_speed)
        guessed &= not actuated or (actuator.mode == "velocity" and math.isinf(actuator.accepts[1]))
        if (car.motors[k] or car.steering[k]) and (guessed or math.isinf(actuator.limits[1])):
            per_speed = car.damping[k] / car.gain[k] if actuated else 1.0
            force = 9.81 * mass / car.motors.sum() / car.gain[k] / (car.per_metre[k] or 1)
            full = 1.2 * brisk * car.per_metre[k] * per_speed or force
            full = FULL_LOCK * (car.per_turn[k] or 1) if car.steering[k] else full
            found["limits"][name] = [-_rounded(abs(full)), _rounded(abs(full))]
    return {key: table for key, table in found.items() if table}


def _found(robot: Robot) -> tuple[Rig, Car]:
    if not robot.floating:
        raise InputError('drive needs a floating base. Set base = "floating" in realgap.toml.')
    car = find_car(rig := Rig(robot))
    if not (car and car.steering.any()):
        advice = (
            "This robot seems to turn by the speeds of its wheels, for which there is --task "
            "navigate."
            if len(wheels(robot)) > 1 or (car and car.motors.sum() > 1)
            else "It needs three or more wheels with solid, round shapes on endless hinges, and "
            "an actuator that swivels some of them."
        )
        raise InputError(f"drive needs a car with steered wheels, and none were found. {advice}")
    if not car.motors.any():
        raise InputError("drive needs a driven wheel. Give one an actuator, or unset `passive`.")
    return rig, car


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
