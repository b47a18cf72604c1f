"""Recover from a toss, then fly to a waypoint and hold there in gusts, commanding the rotors."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import (
    ControlStep,
    InputError,
    Robot,
    Scene,
    Signal,
    State,
    Task,
    TaskSettings,
    compose,
    concat,
)
from realgap.env.mdp import (
    actions,
    commands,
    events,
    observations,
    quantities,
    rewards,
    terminations,
)
from realgap.env.mdp.randomization import IMU, Spread, between, scaled, shifted

FURTHEST, CLOSE = 2.0, 0.1  # m
START = np.array([0, 0, 2.5])  # m, so that every waypoint is above the ground
LEARNING: dict[str, Any] = {
    "steps": 2_500_000,
    "robots": 256,
    "episode": 5.0,
    "critic": [64, 64],
    "discount": 0.98,
    "exploration": 0.25,
    "entropy": 0.005,
}


def guess(robot: Robot) -> dict[str, Any]:
    if not robot.floating or not any(actuator.mode == "rotor" for actuator in robot.driven):
        raise InputError(
            'fly needs a floating base with rotors. Under [robot], set base = "floating", and '
            "list where they are as `rotors`."
        )
    return {}


def toward_goal(step: ControlStep) -> Signal:
    """In the base's frame, so that the heading does not matter.

    The slow average lets the policy lean into a steady wind, and carry an unknown mass.
    """
    position = observations.base_position(step)
    near = ((away := step.goal - position) * 5).tanh()
    world = away.clip(-1.5, 1.5), near, near.low_pass(1.0), position.rate()
    return concat(*(observations.in_base_frame(step, vector) for vector in world))


def fly(scene: Scene, settings: TaskSettings, furthest: float = FURTHEST) -> Task:
    robot, mass, (least, most) = scene.robot, scene.mass, scene.limits
    rotor = np.array([motor.mode == "rotor" for motor in robot.driven])
    hover = 9.81 * mass / sum(motor.max_effort for motor in robot.driven if motor.mode == "rotor")
    if hover > 0.95:
        raise InputError("The rotors cannot lift the robot. Set `max_thrust` in realgap.toml.")
    crashed = scene.rig.home[2] + 0.01 if robot.surroundings else 0.0  # m; a floor would stop it
    command, gusts = commands.waypoint(START, furthest, START[2] - FURTHEST), events.gusts()
    distance = quantities.distance(quantities.base_position, quantities.goal)
    sensed = observations.gyro, toward_goal, observations.projected_gravity
    off_centre = shifted(0.02 * np.sqrt(scene.rig.inertias[5] / mass))

    def privileged(state: State) -> np.ndarray:
        world = state.goal - state.qpos[:, :3], state.qvel[:, :3], state.notes["gust"]
        parts = [quantities.in_base_frame(state, vector) for vector in world]
        return state.xp.column_stack([*parts, state.xp.tanh(3 * distance(state))])

    return compose(
        scene,
        command=command,
        observations=[
            observations.with_history(*sensed),
            observations.last_actions(3),
            observations.mean_action(0.15),
        ],
        actions=actions.around(np.where(rotor, hover, (least + most) / 2)),
        resets=[events.toss(START, 1, 1.5, 3), command, gusts, events.hold_command(hover * rotor)],
        updates=[gusts],
        rewards={
            "alive": (0.5, rewards.alive),
            "approach": (1.0, rewards.near(distance, 1.0)),
            "hold": (1.0, rewards.near(distance, 0.15)),
            "spin": (-0.03, rewards.spin),
            "effort": (-0.05, rewards.effort),
            "action_rate": (-0.1, rewards.action_rate),
        },
        success=terminations.below(distance, CLOSE),
        seconds=6.0,
        hold=2.0,
        failure=terminations.any_of(
            terminations.below(quantities.base_height, crashed),
            terminations.above(distance, 2 * furthest),
        ),
        criterion="after a toss, it stays within 10 cm of its waypoint for the last 2 s of 6",
        privileged=[privileged, distance],
        metrics={"distance, m": distance},
        assumed={
            "body/*/mass": scaled(0.1),
            "body/*/shift_x": off_centre,
            "body/*/shift_y": off_centre,
            "motor/*/gain": scaled(0.04),
            "motor/*/lag": between(0.02, 0.06, shared=True),
            "motor/*/delay": between(0, 0.02, shared=True),
            "base/drag_*": between(0.2 * mass, 0.5 * mass),
            "sensor/base.position_*/noise": between(0, 0.0005),
            **IMU,
        },
        varied={"motor/*/gain": scaled(0.02), "world/wind": Spread(value=2.0)},
        learning=LEARNING,
        harder={"waypoints twice as far": partial(fly, scene, settings, 2 * furthest)},
    )
