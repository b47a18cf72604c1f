"""Stay up on two wheels and follow a commanded velocity, under pushes."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import Robot, Scene, Task, TaskSettings, anatomy, compose
from realgap.env.mdp import (
    actions,
    commands,
    events,
    observations,
    quantities,
    rewards,
    symmetry,
    terminations,
)
from realgap.env.mdp.randomization import Spread, between

ROBOT = {"control": "position"}  # for any legs. Wheels then take velocities.
FALL = 45  # degrees of tilt
ACCELERATION = 7.0  # m/s² at a full action
CLOSE = 0.3  # of `top_speed`: the largest mean errors that count as following
LEARNING: dict[str, Any] = {
    "steps": 1_200_000,
    "robots": 256,
    "horizon": 16,
    "episode": 3.0,
    "minibatches": 4,
    "critic": [64, 64],
    "discount": 0.98,
    "target_kl": 0.03,
    "entropy": 0.005,
    "exploration": 0.3,
    "stop_at": 0.97,
}


def size(axle: anatomy.Axle) -> float:
    """Speeds scale as a pendulum's do. They are full for a centre of mass 0.4 m high."""
    return min(float(np.sqrt(axle.height / 0.4)), 1)


def guess(robot: Robot) -> dict[str, Any]:
    axle = anatomy.Axle(robot)
    speed = min(size(axle), axle.top_speed / 3)  # The wheels must outrun a fall.
    return {"wheels": axle.joints, "twins": anatomy.twins(robot), "top_speed": [round(speed, 2), 1]}


def balance(scene: Scene, settings: TaskSettings, force: float = 1.0) -> Task:
    axle, floor = anatomy.Axle(scene.robot, settings.wheels), scene.with_floor()
    command = commands.rolling_velocity(top := np.array(settings.top_speed))
    fall, push = min(FALL, axle.lean), round(0.5 * force * size(axle), 2)
    sunk = anatomy.base_height(scene.robot) - axle.height / 2
    errors = {"speed": quantities.forward_error, "turn": quantities.yaw_rate_error}
    return compose(
        floor,
        training_scene=floor.simplified(axle.tyres),
        command=command,
        observations=[
            observations.with_history(
                observations.gyro,
                observations.projected_gravity,
                observations.joint_offsets,
                observations.joint_velocities,
            ),
            observations.last_actions(2),
            observations.mean_action(0.5),
        ],
        actions=actions.wheel_acceleration(axle, ACCELERATION, 2 * top[1]),
        # A policy that never met a steep lean has no answer to one.
        resets=[events.base_on_floor(), events.leaning(axle, fall / 15, training=0.45 * fall)],
        updates=[events.running_mean(name, error) for name, error in errors.items()],
        intervals=[
            events.every(5, command, training=2.5),
            events.every(4, events.push, training=2),
        ],
        rewards={
            "alive": (1.0, rewards.alive),
            "velocity": (2.0, rewards.near(quantities.forward_error, top[0], top[0] / 4)),
            "yaw_rate": (1.0, rewards.near(quantities.yaw_rate_error, top[1], top[1] / 4)),
            "tilt": (-1.0, rewards.tilt),
            "effort": (-0.1, rewards.effort),
            "action_rate": (-0.3, rewards.action_rate),
        },
        success=terminations.all_of(
            terminations.below(quantities.noted("speed"), CLOSE * top[0]),
            terminations.below(quantities.noted("turn"), CLOSE * top[1]),
        ),
        hold=0.0,
        failure=terminations.any_of(
            terminations.tilted(fall, training=0.8 * fall),
            terminations.below(quantities.base_height, sunk),
        ),
        criterion=f"it never falls in 10 s of pushes up to {push:g} m/s, and errs by under "
        f"{CLOSE * top[0]:.2g} m/s and {CLOSE * top[1]:.2g} rad/s on average",
        privileged=[quantities.base_velocity, *errors.values()],
        metrics={"velocity error, m/s": errors["speed"], "yaw rate error, rad/s": errors["turn"]},
        varied={"floor/friction": between(0.6, 1.25), "base/push": Spread(value=push)},
        symmetry=symmetry.left_right(settings.twins, [1, -1]) if settings.twins else None,
        learning=LEARNING,
        feet=tuple(axle.tyres),
        harder={"pushes half as hard again": partial(balance, scene, settings, 1.5 * force)},
    )
