"""Grasp an object on the table, and hold it up."""

from functools import cache, partial

import numpy as np

from realgap.env import Change, Scene, State, Task, TaskSettings, compose, hints
from realgap.env.arm import Arm, Gripper, Steering, along, find_gripper, firm_gains
from realgap.env.mdp import events, observations, quantities, rewards
from realgap.tasks import manipulation

ROBOT, guess, gains = manipulation.ROBOT, find_gripper, firm_gains
LEARNING = manipulation.LEARNING | {"steps": 600_000}
HIGH = 0.05  # m above where the object lay
NEAR = 0.02  # m from the middle of the open fingers, at which the object counts as reached
MIDDLE = 0.8  # of their opening, at which that middle is taken
TOUCH = 0.05  # N
SPEED = 0.2  # m/s at a full action
WAY = hints.Funnel(throat=0.015, slope=2.0, height=0.05)
TRAINED = {"shape": ("box", "cylinder", "sphere"), "height": (0.8, 1.5)}
UNSEEN = {"shape": ("capsule", "ellipsoid"), "height": (1.2, 1.7)}

tip, place = quantities.site_position("tip"), quantities.body_position("object")
away, distance = quantities.offset(tip, place), quantities.distance(tip, place)
strayed = quantities.distance(place, quantities.noted("spot"))
forces = quantities.contact_force("finger0", "finger1", "table")


def height(state: State) -> np.ndarray:
    return place(state)[:, 2] - state.notes["rest"]


def held(state: State) -> np.ndarray:
    return forces(state)[:, :2].min(axis=1) > TOUCH


def haste(state: State) -> np.ndarray:
    """A quick finger knocks the object away."""
    return rewards.near(distance, 0.04)(state) * ~held(state) * rewards.haste("tip", 0.1)(state)


def shut_early(state: State) -> np.ndarray:
    return (1 + state.action[:, -1]) / 2 * (distance(state) / NEAR - 1).clip(0, 1)


def lift(scene: Scene, settings: TaskSettings, shapes: dict = TRAINED) -> Task:
    gripper, hinted = Gripper(scene.robot, settings), settings.approach_funnel
    opening, way = gripper.opening, WAY if hinted else hints.Funnel()
    size, middle = (
        (0.29 * opening, 0.5 * opening),
        gripper.between(MIDDLE * opening, -0.15 * opening),
    )
    table = scene.with_object(size=size, mass=(0.01, 0.12), length=(1, 1.3), **shapes)
    arm = Arm(table, settings, gripper, 0.4 * opening, middle)
    steering, space = Steering(arm, observations.object_position(), SPEED, way), arm.space
    poses = cache(
        lambda: [space.starts, space.poses(1, (0.012, 0.03)), space.poses(1, (0.03, 0.1))]
    )

    def start(state: State) -> Change:
        xp, rng, count, half = state.xp, state.rng, state.count, quantities.object_size(state)
        lying = state.parameter("object/shape")[:, 0] >= 3  # capsules and ellipsoids
        rest, yaw = xp.where(lying, half[:, 0], half[:, 2]), rng.uniform(0, np.pi, count)
        cos, sin = xp.cos(lying * np.pi / 4), xp.sin(lying * np.pi / 4)  # of half the pitch
        quat = cos * xp.cos(yaw), -sin * xp.sin(yaw), sin * xp.cos(yaw), cos * xp.sin(yaw)
        spot, pick = space.spots(rng, count), rng.integers(len(space.starts[0]), size=count)
        # In training some start around the object and some hold it, so that all is learned at once.
        kind = rng.integers(6, size=(count, 1)) * (state.training and hinted)
        usual, low, high = ([xp.asarray(part)[pick] for part in pair] for pair in poses())
        positions = xp.where(kind == 1, low[0], xp.where(kind == 2, high[0], usual[0]))
        gap = xp.where(kind[:, 0] == 2, 2 * half[:, 0], opening)
        pose = xp.column_stack([xp.where(kind == 1, low[1][:, :2], spot), rest, *quat])
        aside = gripper.middle(gap) - gripper.middle(MIDDLE * opening)
        pose = xp.where(kind == 2, along(high[1], 0, aside), pose)
        grip, notes = (
            xp.where(kind == 2, gripper.closed, gripper.open),
            {"rest": rest, "spot": pose[:, :2]},
        )
        return arm.start(state, positions, gap, grip, poses={"object": pose}, notes=notes)

    def far(state: State) -> np.ndarray:
        return state.xp.where(held(state), abs(away(state)[:, 2]), way(away(state)))

    return compose(
        arm.scene,
        observations=[steering.observation],
        actions=steering.action,
        resets=[start],
        updates=[events.running_min("closest", distance)],
        rewards={
            "approach": (1.0, rewards.near(far, 0.1, NEAR)),
            "grasp": (0.5, lambda state: held(state) * (3 + state.action[:, -1]) / 4),
            "lift": (2.0, lambda state: held(state) * (height(state) / (1.6 * HIGH)).clip(0, 1)),
            "aloft": (0.5, lambda state: held(state) & (height(state) > 1.2 * HIGH)),
            "haste": (-0.4, haste),
            "shut_early": (-0.3, shut_early),
            "too_high": (-15.0, lambda state: (height(state) - 2 * HIGH).clip(0, 0.1)),
            "pressing": (-0.5, lambda state: state.xp.tanh(state.contact_force("table") / 8)),
            "straying": (-4.0, strayed),
            "tilt": (-1.0, quantities.site_tilt("tip")),
            "action_rate": (-0.05, rewards.action_rate),
            "joint_limits": (-1.0, rewards.joint_limits),
        },
        success=lambda state: held(state) & (height(state) > HIGH),
        seconds=5.0,
        failure=lambda state: strayed(state) > 1.5 * space.hover,
        criterion="both fingers hold the object 5 cm above where it lay for the last 1 s of 5",
        privileged=[
            away,
            height,
            lambda s: s.xp.tanh(forces(s)),
            held,
            quantities.object_size,
            strayed,
        ],
        metrics={"reached": quantities.final(lambda state: state.notes["closest"] < NEAR)},
        assumed=arm.assumed,
        varied=arm.varied,
        learning=LEARNING,
        harder={"shapes never trained on": partial(lift, scene, settings, UNSEEN)},
        **arm.begins(opening, gripper.open),
    )
