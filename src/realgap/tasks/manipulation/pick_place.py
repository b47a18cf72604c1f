"""Pick an object up, put it into a bin or onto a target, and let go."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from realgap.env import (
    Command,
    ControlStep,
    Scene,
    Signal,
    State,
    Task,
    TaskSettings,
    compose,
    concat,
    hints,
    shared,
)
from realgap.env.arm import Destination, Grasp, Steering, find_gripper, firm_gains, holding
from realgap.env.mdp import commands, observations, quantities, rewards, terminations
from realgap.tasks import manipulation

ROBOT, guess, gains = manipulation.ROBOT, find_gripper, firm_gains
LEARNING = manipulation.LEARNING | {"steps": 600_000, "episode": 5.0, "trace": 0.8}
SPEED = 0.2  # m/s at a full action
NEARING = 0.04  # m of the path that are left, at which the tool should slow down

thing = observations.object_position()


def pick_place(scene: Scene, settings: TaskSettings, shapes: Mapping = Grasp.TRAINED) -> Task:
    grasp, hinted = Grasp(scene, settings, shapes), settings.carry_path
    there = Destination(grasp, settings)
    arm, held, path, released = grasp.arm, grasp.held, there.path, there.released

    def aim(step: ControlStep) -> Signal:
        tool = arm.tool(step).point
        return tool + concat(*path(tool, thing(step), step.goal, holding(step, grasp.gripper)))

    def bearings(step: ControlStep) -> Signal:
        both = concat(thing(step) - arm.tool(step).point, step.goal - thing(step)[:2])
        seen = concat(both, (both * 50).tanh(), holding(step, grasp.gripper))
        return concat(seen, path.arrived(thing(step), step.goal)) if hinted else seen

    @shared
    def way(state: State) -> np.ndarray:
        parts = path(grasp.tip(state).T, grasp.place(state).T, state.goal.T, held(state))
        return state.xp.column_stack(parts)

    def off_path(state: State) -> np.ndarray:
        return ((state.action[:, :3] - state.xp.tanh(way(state) / NEARING)) ** 2).mean(axis=1)

    def timely_grip(state: State) -> np.ndarray:
        """The fingers should shut once they are around the object, until it is down at the goal."""
        far, low = grasp.distance(state) / grasp.NEAR, grasp.tip(state)[:, 2] < path.release + 0.008
        shut = state.xp.where(held(state) | (far < 0.75), 1, -(far - 1).clip(0, 1))
        there_yet = released(state) | (there.over(state) & low)
        return state.action[:, -1] * state.xp.where(there_yet, -1, shut)

    def approach(state: State) -> np.ndarray:
        return state.xp.where(released(state), 1, grasp.approach(state))

    funnel = hints.Funnel() if hinted else grasp.way  # The path has its own.
    steering = Steering(arm, aim if hinted else thing, SPEED, funnel)
    return compose(
        there.scene,
        command=Command(commands.POSITION[:2]),
        observations=[steering.observation, bearings],
        actions=steering.action,
        resets=[grasp.start, there.start],
        rewards={  # Each stage's reward stays at its full size after the release.
            "approach": (1.0, approach),
            "grasp": (0.5, lambda state: grasp.grip(state) + released(state)),
            "carry": (2.0, lambda state: held(state) * there.carried(state) + released(state)),
            "let_go": (1.0, lambda state: there.landed(state) / 2 + there.placed(state) / 2),
            "off_path": (-2.0 * (hinted and settings.commands == "tool"), off_path),
            "timely_grip": (0.4 * hinted, timely_grip),
            "haste": (-0.4, lambda state: grasp.haste(state) * ~released(state)),
            "falling": (-1.0, lambda state: (-there.velocity(state)[:, 2] / 0.3 - 1).clip(0, 2)),
            "pressing": (-0.5, lambda state: state.xp.tanh(there.force(state) / 8)),
            "tilt": (-1.0, quantities.site_tilt("tip")),
            "action_rate": (-0.05, rewards.action_rate),
            "joint_limits": (-1.0, rewards.joint_limits),
        },
        success=there.placed,
        seconds=8.0,
        failure=terminations.above(there.distance, 2 * there.apart + 2 * arm.space.hover),
        criterion=f"the object rests {there.words}, touched by no finger, for the last 1 s of 8",
        privileged=[
            grasp.away,
            there.left,
            *[way] * hinted,
            lambda state: state.xp.tanh(grasp.forces(state)),
            held,
            released,
            there.carried,
            quantities.object_size,
        ],
        metrics={"distance, m": quantities.final(there.distance)},
        assumed=arm.assumed,
        varied=arm.varied,
        learning=LEARNING,
        harder={"shapes never trained on": partial(pick_place, scene, settings, Grasp.UNSEEN)},
        **arm.begins(grasp.opening, grasp.gripper.open),
    )
