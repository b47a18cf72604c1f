"""Push a box over the table to a target."""

from functools import partial

import numpy as np

from realgap.env import (
    Change,
    Command,
    ControlStep,
    InputError,
    Scene,
    Signal,
    State,
    Task,
    TaskSettings,
    compose,
    hints,
)
from realgap.env.arm import Arm, Steering, find_hand, firm_gains, hand_of
from realgap.env.mdp import commands, events, observations, quantities, rewards, terminations
from realgap.tasks import manipulation

ROBOT, guess, gains = manipulation.ROBOT, find_hand, firm_gains
LEARNING = manipulation.LEARNING | {
    "steps": 600_000,
    "episode": 4.0,
    "target_kl": 0.03,
    "stop_at": 0.97,
}
CLOSE = 0.02  # m
SPEED = 0.2  # m/s at a full action
BLUR = 0.003  # m: the pose estimator's error
BOXES = {"mass": (0.02, 0.2), "friction": (0.3, 0.8)}
UNSEEN = {"mass": (0.2, 0.4), "friction": (0.3, 0.8), "shape": "cylinder"}

tip, place = quantities.site_position("tip"), quantities.body_position("box")
left = quantities.offset(place, quantities.goal)
distance = quantities.distance(place, quantities.goal)
velocity, box = quantities.site_velocity("box"), observations.object_position("box")


def to_goal(step: ControlStep) -> Signal:
    return step.goal - box(step)[:2]


def heading(step: ControlStep) -> Signal:
    """It fades as the box arrives, or it would swing about and the tool would follow."""
    far = observations.length(to_goal(step))
    return to_goal(step) / (far + BLUR) * ((far - 2 * BLUR) / (CLOSE - BLUR)).clip(0, 1)


def forward(state: State) -> np.ndarray:
    return left(state) / (distance(state)[:, None] + BLUR)


def unfinished(state: State) -> np.ndarray:
    return (2 * distance(state) / CLOSE - 1).clip(0, 1)


def progress(state: State) -> np.ndarray:
    return ((velocity(state)[:, :2] * forward(state)).sum(axis=1) / SPEED).clip(-1, 1)


def push(scene: Scene, settings: TaskSettings, boxes: dict = BOXES) -> Task:
    if settings.camera:
        raise InputError(
            "push needs a pose estimator. Remove `camera` under [task] in realgap.toml."
        )
    hand, line = hand_of(scene.robot, settings), settings.push_line
    width = max(0.045, 2 * hand.radius)
    table = scene.with_object("box", size=(0.75 * width, width), height=0.7, **boxes)
    arm = Arm(table, settings, hand, 0, hand.tip)
    space, behind = arm.space, (0.7 * width + hand.radius) * line  # clear of a corner
    way = hints.Funnel(width / 4, 2.0, width) if settings.approach_funnel else hints.Funnel()

    def aim(step: ControlStep) -> Signal:
        return box(step) * [1, 1, 0.7] - heading(step) @ (behind * np.eye(2, 3))

    steering = Steering(arm, aim, SPEED, way, shut=True, heading=heading if line else None)

    def start(state: State) -> Change:
        """The box and its goal lie on opposite sides of the patch, and the tool is over it."""
        xp, rng, count = state.xp, state.rng, state.count
        middle, half = space.spots(rng, count, 0.2), space.rim(state, (0.55, 0.9))
        positions = xp.asarray(space.starts[0])[rng.integers(len(space.starts[0]), size=count)]
        height = quantities.object_size(state)[:, 2:]
        lying = xp.hstack([middle - half, height, events.heading(state)])
        return arm.start(state, positions, 0, hand.closed, poses={"box": lying}, goal=middle + half)

    def astray(state: State) -> np.ndarray:
        """From the tool to where it can push, or zero once the box has arrived."""
        xp, away = state.xp, place(state) * np.array([1, 1, 0.7]) - tip(state)
        nearest = behind * (0.5 - away[:, 2:] / width).clip(0.5, 1)  # It closes in once it is down.
        back = (away[:, :2] * forward(state)).sum(axis=1, keepdims=True).clip(nearest, behind)
        away = xp.hstack([away[:, :2] - back * forward(state), away[:, 2:]])
        return way(away) * unfinished(state)

    def in_the_way(state: State) -> np.ndarray:
        """Low down, and not behind the box: from there the tool would drag it off."""
        ahead = ((tip(state) - place(state))[:, :2] * forward(state)).sum(axis=1) / width
        low = (1 - tip(state)[:, 2] / width).clip(0, 0.5)
        return (1 + 3 * ahead).clip(0, 1) * low * unfinished(state)

    return compose(
        arm.scene,
        command=Command(commands.POSITION[:2]),
        observations=[
            steering.observation,
            heading,
            observations.squashed(lambda step: observations.length(to_goal(step)), (10, 40)),
        ],
        actions=steering.action,
        resets=[start],
        rewards={
            "approach": (1.5, rewards.near(astray, space.hover, 0.015)),
            "in_the_way": (-2.0 * line, in_the_way),
            "tipped": (-0.5, lambda state: 2 - quantities.site_tilt("box")(state)),
            "near": (3.0, rewards.near(distance, space.hover, CLOSE)),
            "progress": (1.5, progress),
            "pressing": (-0.5, lambda state: state.xp.tanh(state.contact_force("table") / 8)),
            "tilt": (-1.0, quantities.site_tilt("tip")),
            "effort": (-0.05, rewards.effort),
            "action_rate": (-0.05, rewards.action_rate),
            "joint_limits": (-1.0, rewards.joint_limits),
        },
        success=terminations.below(distance, CLOSE),
        seconds=8.0,
        failure=terminations.above(distance, 3 * space.hover),
        criterion="the box's centre is within 2 cm of its target for the last 1 s of 8",
        privileged=[astray, distance, left, quantities.object_size],
        metrics={"distance, m": distance},
        assumed=arm.assumed,
        varied=arm.varied,
        learning=LEARNING,
        harder={"heavier, round objects": partial(push, scene, settings, UNSEEN)},
        **arm.begins(0, hand.closed),
    )
