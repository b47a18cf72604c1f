"""Grasp an object on the table, and hold it up."""

from collections.abc import Mapping
from functools import partial

from realgap.env import Scene, Task, TaskSettings, compose
from realgap.env.arm import Grasp, Steering, find_gripper, firm_gains
from realgap.env.mdp import events, observations, quantities, rewards
from realgap.tasks import manipulation

ROBOT, guess, gains = manipulation.ROBOT, find_gripper, firm_gains
LEARNING = manipulation.LEARNING | {"steps": 600_000}
HIGH = 0.05  # m above where the object lay
SPEED = 0.2  # m/s at a full action

strayed = quantities.distance(quantities.body_position("object"), quantities.noted("spot"))


def lift(scene: Scene, settings: TaskSettings, shapes: Mapping = Grasp.TRAINED) -> Task:
    grasp = Grasp(scene, settings, shapes)
    arm, held, height = grasp.arm, grasp.held, grasp.height
    steering = Steering(arm, observations.object_position(), SPEED, grasp.way)
    return compose(
        arm.scene,
        observations=[steering.observation],
        actions=steering.action,
        resets=[grasp.start],
        updates=[events.running_min("closest", grasp.distance)],
        rewards={
            "approach": (1.0, grasp.approach),
            "grasp": (0.5, grasp.grip),
            "lift": (2.0, lambda state: held(state) * (height(state) / (1.6 * HIGH)).clip(0, 1)),
            "aloft": (0.5, lambda state: held(state) & (height(state) > 1.2 * HIGH)),
            "haste": (-0.4, grasp.haste),
            "shut_early": (-0.3, grasp.shut_early),
            "too_high": (-15.0, lambda state: (height(state) - 2 * HIGH).clip(0, 0.1)),
            "pressing": (-0.5, lambda state: state.xp.tanh(state.contact_force("table") / 8)),
            "straying": (-4.0, strayed),
            "tilt": (-1.0, quantities.site_tilt("tip")),
            "action_rate": (-0.05, rewards.action_rate),
            "joint_limits": (-1.0, rewards.joint_limits),
        },
        success=lambda state: held(state) & (height(state) > HIGH),
        seconds=5.0,
        failure=lambda state: strayed(state) > 1.5 * arm.space.hover,
        criterion="both fingers hold the object 5 cm above where it lay for the last 1 s of 5",
        privileged=[
            grasp.away,
            height,
            lambda state: state.xp.tanh(grasp.forces(state)),
            held,
            quantities.object_size,
            strayed,
        ],
        metrics={"reached": quantities.final(lambda state: state.notes["closest"] < grasp.NEAR)},
        assumed=arm.assumed,
        varied=arm.varied,
        learning=LEARNING,
        harder={"shapes never trained on": partial(lift, scene, settings, Grasp.UNSEEN)},
        **arm.begins(grasp.opening, grasp.gripper.open),
    )
