"""Drive a differential-drive robot to a goal among obstacles, by lidar and drifting odometry."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from realgap.env import Robot, Scene, State, Task, TaskSettings, anatomy, compose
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
from realgap.env.mdp.randomization import Spread, between, shifted

ROBOT = {"rate": 10.0, "control": "velocity"}
NEAREST, FURTHEST, CLOSE = 3.0, 10.0, 0.5  # m
FEWEST, MOST = 3, 8  # obstacles
TOP_SPEED, TOP_TURN = 1.0, 2.0  # m/s and rad/s at a full action, if the wheels allow
SENSES = {
    "lidar/noise": between(0.005, 0.03),
    "lidar/divergence": between(0.002, 0.02),
    "lidar/loss": between(0, 0.6),
    "lidar/phantoms": between(0, 0.001),
    "odometry/scale": Spread(normal=(1, 0.01)),
    "odometry/turn_drift": shifted(0.005),
    "floor/friction": between(0.6, 1.2),
}
LEARNING: dict[str, Any] = {
    "steps": 1_200_000,
    "robots": 256,
    "horizon": 16,
    "minibatches": 4,
    "episode": 10.0,
    "discount": 0.98,
    "critic": [64, 64],
    "entropy": 0.01,
    "stop_at": 0.975,
}


def guess(robot: Robot) -> dict[str, Any]:
    anatomy.require_base(robot, "floating", "navigate")
    return {"wheels": anatomy.wheels(robot)}


def navigate(scene: Scene, settings: TaskSettings, away: tuple = (NEAREST, FURTHEST)) -> Task:
    floor, size = scene.with_floor(), anatomy.footprint(scene.robot)
    command, gap = commands.planar_target(radius=away), quantities.obstacle_gap(size)
    distance, touching = (
        quantities.distance(quantities.base_position, quantities.goal),
        terminations.below(gap, 0),
    )

    def stalling(state: State) -> np.ndarray:
        """Waiting behind an obstacle must cost more than the way round it."""
        speed = state.xp.hypot(*state.qvel[:, :2].T)
        return (1 - speed / 0.5).clip(0) * (distance(state) / CLOSE - 1).clip(0, 1)

    def privileged(state: State) -> np.ndarray:
        near = state.xp.tanh(state.xp.column_stack([distance(state), gap(state)]))
        return state.xp.column_stack([near, quantities.base_velocity(state)[:, 0]])

    return compose(
        floor.with_posts(MOST),
        # Training needs no posts to hit, since a near touch ends its episode.
        training_scene=replace(floor, timestep=scene.timestep or scene.robot.period / 10),
        command=command,
        observations=[
            observations.with_history(
                lambda s: ((observations.lidar_sectors(s) - size) * 0.6).tanh()
            ),
            observations.last_actions(),
            observations.squashed(observations.goal_by_odometry, (0.15, 1.0)),
        ],
        actions=actions.differential_drive(settings.wheels or [], TOP_SPEED, TOP_TURN),
        resets=[command, events.obstacles(FEWEST, MOST, size + CLOSE)],
        updates=[events.running_min("closest", distance)],
        rewards={
            "alive": (0.3, rewards.alive),
            "progress": (1.0, rewards.progress),
            "arrived": (1.2, rewards.gaussian(distance, CLOSE)),
            "stalling": (-0.6, stalling),
            "crowding": (-4.0, rewards.near(lambda state: gap(state).clip(0), 0.1)),
            "collision": (-80.0, touching),
            "effort": (-0.05, rewards.effort),
            "action_rate": (-0.1, rewards.action_rate),
        },
        success=terminations.below(quantities.noted("closest"), CLOSE),
        seconds=30.0,
        hold=0.0,
        failure=touching,
        criterion="it comes within 0.5 m of its goal in 30 s, and touches nothing",
        privileged=[distance, privileged],
        varied=SENSES,
        symmetry=symmetry.left_right(actions=[1, -1]),
        learning=LEARNING,
        harder={"goals 10 to 15 m away": partial(navigate, scene, settings, (10, 15))},
    )
