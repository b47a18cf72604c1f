"""Put a gripped peg into a hole that is not quite where it is said to be, and do it gently."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import (
    Change,
    Command,
    InputError,
    Robot,
    Scene,
    State,
    Task,
    TaskSettings,
    compose,
    hints,
    shared,
)
from realgap.env.arm import Arm, Compliance, Gripper, Steering, along, find_gripper, firm_gains
from realgap.env.mdp import commands, observations, quantities, rewards
from realgap.env.mdp.randomization import Spread, between, shifted
from realgap.tasks import manipulation

ROBOT, guess, gains = manipulation.ROBOT, find_gripper, firm_gains
WIDTH, LENGTH, OUT = 0.016, 0.068, 0.036  # m: the peg, and how much of it is past the fingers
DEPTH, DEEP = 0.03, 0.018  # m: the hole, and how far in the peg's round nose must go
UNSURE = 0.003  # m, along x and along y
SPEED = 0.12  # m/s at a full action
BRAKING = 0.02  # Joints work nearly up to their stops, since a tilt of 4° wedges the peg.
WAY = hints.Funnel(throat=0.008, slope=2.0, height=0.02, creep=0.4)
PEGS = {
    "object/shape": Spread(value=3),  # a capsule
    "object/width": Spread(value=WIDTH),
    "object/height": Spread(value=LENGTH / WIDTH),
    "object/mass": between(0.015, 0.05),
    "object/friction": between(0.8, 1.2),
    "hole/clearance": between(0.0003, 0.00065),  # across its flats; its corners add 0.33 mm
    "hole/friction": between(0.15, 0.5),
}
LEARNING: dict[str, Any] = manipulation.LEARNING | {
    "steps": 1_200_000,
    "robots": 256,
    "episode": 4.0,
    "critic": [128, 128],
    "discount": 0.975,
}


@shared
def nose(state: State) -> np.ndarray:
    """From the middle of the hole's true mouth."""
    return along(state.pose("peg"), 2, -LENGTH / 2)[:, :3] - state.notes["mouth"]


@shared
def depth(state: State) -> np.ndarray:
    x, y, z = nose(state).T
    return -z * (state.xp.hypot(x, y) < WIDTH / 2)


@shared
def force(state: State) -> np.ndarray:
    return state.contact_force("table") + state.contact_force("hole")


def slipped(state: State) -> np.ndarray:
    return state.xp.linalg.norm(nose(state) + state.notes["mouth"] - state.site("tip"), axis=1)


def haste(state: State) -> np.ndarray:
    return state.xp.exp(-nose(state)[:, 2].clip(0) / 0.012) * rewards.haste("tip", 0.05)(state)


def advise(robot: Robot, task: Task) -> tuple[dict[str, Any], list[str]]:
    return Compliance(task.rig, task.ready, TaskSettings().force_limit).advice()


def insert(scene: Scene, settings: TaskSettings, unsure: float = UNSURE) -> Task:
    gripper, limit = Gripper(scene.robot, settings), settings.force_limit
    if settings.camera:
        raise InputError("insert works by touch. Remove `camera` under [task] in realgap.toml.")
    if gripper.opening < 1.1 * WIDTH:
        raise InputError(f"The fingers open by {gripper.opening:.3f} m, too little for the peg.")
    table = scene.with_object("peg", tracked=False).with_hole(WIDTH, DEPTH)
    arm = Arm(table, settings, gripper, WIDTH, gripper.between(WIDTH, OUT), BRAKING)
    way = WAY if settings.approach_funnel else hints.Funnel()
    steering = Steering(arm, observations.goal, SPEED, way, by_touch=True)
    begins = arm.begins(1.1 * WIDTH, gripper.closed)

    def start(state: State) -> Change:
        """The goal is the hole's mouth, as it is believed to be."""
        xp, space = state.xp, arm.space
        goal = space.spots(state.rng, state.count, 0.7) @ np.eye(2, 3) + np.array([0, 0, DEPTH])
        mouth = goal + xp.hstack([state.parameter(f"hole/offset_{a}") for a in "xy"]) @ np.eye(2, 3)
        pick = state.rng.integers(len(space.starts[0]), size=state.count)
        positions, tool = (xp.asarray(part)[pick] for part in space.starts)
        placed = {"poses": {"peg": along(tool, 2, LENGTH / 2), "hole": mouth}, "goal": goal}
        return arm.start(state, positions, WIDTH, gripper.closed, notes={"mouth": mouth}, **placed)

    def far(state: State) -> np.ndarray:
        return way(-nose(state).clip(np.array([-1, -1, 0])))

    return compose(
        arm.scene,
        command=Command(commands.POSITION),
        observations=[steering.observation],
        actions=steering.action,
        resets=[start],
        rewards={
            "approach": (1.0, rewards.near(far, 0.06, 0.01)),
            "depth": (1.5, lambda state: (depth(state) / (DEEP + 0.005)).clip(0, 1) ** 0.7),
            "too_deep": (-200.0, lambda state: (depth(state) - DEPTH + 0.005).clip(0)),
            "seated": (1.0, lambda state: depth(state) > DEEP + 0.001),
            "force": (-2.0, lambda state: (force(state) / limit).clip(0, 1) ** 2),
            "haste": (-0.3, haste),
            "tilt": (-2.0, quantities.site_tilt("tip")),
            "action_rate": (-0.05, rewards.action_rate),
        },
        success=lambda state: depth(state) > DEEP,
        seconds=7.0,
        failure=lambda state: (force(state) > limit) | (slipped(state) > OUT / 2),
        criterion="the peg is 18 mm into its hole for the last 1 s of 7, and never presses with "
        f"over {limit:g} N",
        privileged=[
            lambda s: s.xp.tanh(nose(s) / 0.01),
            depth,
            lambda s: force(s) / limit,
            slipped,
        ],
        metrics={"force, N": force},
        assumed=arm.assumed,
        varied=arm.varied | PEGS | {"hole/offset_*": shifted(unsure)},
        learning=LEARNING,
        harder={"a hole twice as uncertain": partial(insert, scene, settings, 2 * unsure)},
        warning=Compliance(arm.scene.rig, begins["ready"], limit).warning,
        **begins,
    )
