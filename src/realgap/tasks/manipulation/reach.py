"""Bring an arm's tip to a target, and hold it there."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import (
    ControlStep,
    Robot,
    Scene,
    Signal,
    Task,
    TaskSettings,
    Tool,
    anatomy,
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
from realgap.env.mdp.randomization import calibrated

ROBOT = {"control": "position"}
CLOSE = 0.02  # m
CALIBRATED = 0.01  # rad. Logs barely show a servo's zero, so the arm must be calibrated.
SPAN = 1.0  # rad: starts and targets come from poses this far from home, and inside the ranges
STRIDE = 0.35  # rad from the measured position at a full action
LEARNING: dict[str, Any] = {
    "steps": 1_500_000,
    "robots": 256,
    "horizon": 16,
    "minibatches": 4,
    "episode": 2.5,
    "critic": [64, 64],
    "discount": 0.95,
    "exploration": 0.4,
}


def guess(robot: Robot) -> dict[str, Any]:
    return dict(zip(("tip_body", "tip"), anatomy.tool_tip(robot), strict=True))


def toward_goal(step: ControlStep) -> Signal:
    """The tip's error, and how each joint would undo it, in the large and in the small."""
    tool = Tool(step, "tip", observations.joint_positions(step))
    pulls = tool.pulls(away := step.goal - tool.point)
    return concat(away, pulls, (pulls * 15).tanh(), (away * 30).tanh())


def reach(scene: Scene, settings: TaskSettings, span: float = SPAN) -> Task:
    anatomy.require_base(scene.robot, "fixed", "reach")
    own = scene.with_site("tip", *anatomy.tip_of(scene.robot, settings))
    joints, poses, points = anatomy.reachable(own, "tip", span)
    tip, size = quantities.site_position("tip"), np.linalg.norm(np.ptp(points, axis=0)) / 3
    distance = quantities.distance(tip, quantities.goal)
    return compose(
        own,
        command=commands.one_of(points),
        observations=[
            observations.with_history(
                lambda step: observations.joint_positions(step)[joints],
                lambda step: observations.joint_velocities(step)[joints],
            ),
            observations.last_actions(),
            toward_goal,
            observations.mean_action(0.2),
        ],
        actions=actions.joint_steps(STRIDE, joints),
        resets=[events.joints_from(poses)],
        rewards={
            "approach": (1.0, rewards.near(distance, size)),
            "hold": (1.0, rewards.near(distance, 1.5 * CLOSE)),
            "effort": (-0.05, rewards.effort),
            "action_rate": (-0.2, rewards.action_rate),
            "overspeed": (-0.5, rewards.overspeed),
            # Spare joints would drift into their stops.
            "wandering": (-0.1, rewards.joint_deviation(poses.mean(axis=0))),
            "joint_limits": (-3.0, rewards.joint_limits),
        },
        success=terminations.below(distance, CLOSE),
        seconds=4.0,
        criterion="the tip stays within 2 cm of its target for the last 1 s of 4, given encoders "
        f"calibrated to {CALIBRATED} rad",
        privileged=[
            quantities.offset(tip, quantities.goal),
            lambda state: state.xp.log(distance(state) + 0.005),
        ],
        metrics={"distance, m": distance},
        varied=calibrated(scene.robot, CALIBRATED),
        learning=LEARNING,
        harder={"targets further from home": partial(reach, scene, settings, 1.4 * span)},
    )
