"""Turn an object in the hand about the vertical, by feel."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import (
    ControlStep,
    Robot,
    Scene,
    Signal,
    State,
    Task,
    TaskSettings,
    anatomy,
    compose,
    concat,
    hints,
)
from realgap.env.mdp import actions, events, observations, quantities, rewards, terminations
from realgap.env.mdp.randomization import ASSUMED, between, scaled

ROBOT = {"control": "position", "rate": 10.0}
FAST = 0.5  # rad/s: the least mean rate of turning that counts
SPEED = 2.0  # rad/s: the most that is asked of a joint
CADENCE = 0.45  # Hz. With a quarter turn in each stroke, a cube makes 0.7 rad/s.
OBJECTS = {"size": (0.85, 1.15), "mass": (0.5, 2.0), "friction": (0.25, 1.0)}
UNSEEN = OBJECTS | {"size": (1.15, 1.25), "mass": (2.0, 3.0)}
LEARNING: dict[str, Any] = {
    "steps": 6_000_000,
    "robots": 128,
    "horizon": 16,
    "minibatches": 4,
    "actor": [128, 64],
    "discount": 0.96,
    "trace": 0.85,
    "target_kl": 0.05,
    "exploration": 0.45,
    "stop_at": 0.95,
}


def guess(robot: Robot) -> dict[str, Any]:
    return {"fingertips": anatomy.fingertips(robot)}


def pose(robot: Robot) -> dict[str, float]:
    return anatomy.Hand(Scene(robot), anatomy.fingertips(robot)).grasp()


def advise(robot: Robot, task: Task) -> tuple[dict, list[str]]:
    return {}, [str(anatomy.Hand(Scene(robot), anatomy.fingertips(robot)))]


def rotate(scene: Scene, settings: TaskSettings, objects: dict = OBJECTS) -> Task:
    hand = anatomy.Hand(scene, settings.fingertips or [], settings.held)
    spin, place = quantities.body_spin(hand.held), quantities.body_position(hand.held)
    cadence = settings.cadence or CADENCE
    gait = hints.FingerGait(hand, cadence) if settings.finger_gait else None
    servos = actions.Following(hand.joints, gait, hand.speeds.clip(0, SPEED))
    ranges = {"body/*/friction": between(0.75, 1.25, shared=True)} | hand.varied(**objects)

    def phase(step: ControlStep) -> Signal:
        """It is repeated, to weigh against the joints' many numbers, and has a second harmonic."""
        clock = observations.clock(cadence)(step)
        return concat(clock, clock, clock, clock * clock[1])

    def turning(state: State) -> np.ndarray:
        return spin(state)[:, 2]

    def tumbling(state: State) -> np.ndarray:
        return state.xp.linalg.norm(spin(state)[:, :2], axis=1)

    def offset(state: State) -> np.ndarray:
        return (place(state) - hand.centre) / hand.width

    return compose(
        hand.scene,
        training_scene=hand.scene.coarser(0.01),
        observations=[
            observations.with_history(
                observations.joint_offsets, lambda step: observations.held_positions(step).rate()
            ),
            servos.observation,
            phase,
        ],
        actions=servos.action,
        resets=[hand.start()],
        updates=[events.running_mean("turning", turning)],
        rewards={
            "turning": (2.0, lambda state: turning(state).clip(-1.5, 1.5)),
            "alive": (0.5, rewards.alive),
            "dropped": (-5.0, hand.dropped),  # Much more, and it holds still.
            "tumbling": (-0.1, lambda state: tumbling(state).clip(0, 2)),
            "astray": (-0.6, lambda state: (offset(state) ** 2).sum(axis=1).clip(0, 1)),
            "effort": (-0.02, rewards.effort),
            "action_rate": (-0.01, rewards.action_rate),
            "joint_limits": (-0.1, rewards.joint_limits),
        },
        success=terminations.above(quantities.noted("turning"), FAST),
        hold=0.0,
        failure=hand.dropped,
        criterion=f"it never drops the object in 10 s, and turns it at over {FAST:g} rad/s "
        "on average",
        privileged=[
            offset,
            spin,
            quantities.cube_attitude(hand.held),
            quantities.body_parameters(hand.held, *objects),
        ],
        metrics={"turning, rad/s": turning, "tumbling, rad/s": tumbling},
        assumed=ASSUMED | {"joint/*/damping": scaled(0.2)} | ranges,
        varied=ranges,
        learning=LEARNING,
        search=partial(gait.search, servos) if gait else None,
        harder={"larger, heavier objects": partial(rotate, scene, settings, UNSEEN)},
    )
