"""What `walk` does otherwise on two legs."""

from typing import Any

import numpy as np

from realgap.env import Robot, State, TaskSettings, anatomy, hints, posture
from realgap.env.mdp import actions, observations, quantities, rewards
from realgap.env.mdp.randomization import Spread

LIFT = 0.08  # of a foot, as a share of the base's height
LEARNING: dict[str, Any] = {"exploration": 0.07, "discount": 0.98}


def guess(height: float) -> dict[str, Any]:
    """Speed and cadence scale with size as a pendulum's do."""
    speed = [round(most * smallness(height), 2) for most in (0.8, 0.3)]
    steps = round(50 * 0.26 * height**0.5)  # at 50 Hz, from one footfall to the next
    return {"top_speed": [*speed, 0.5], "cadence": round(25 / steps, 2), "arms": "held"}


def assumptions(robot: Robot, feet: list[str]) -> list[str]:
    """For `init` to say."""
    said = [
        "On two legs, the robot stands with bent knees, and level soles under its centre of mass. "
        "A run on the robot starts from that `home`. Goals go backward at half of `top_speed`.",
        "Gains that neither you nor the model gave follow from its weight and height, or from a "
        "joint's inertia. Set `kp` and `kd` to those that the robot's drives will use.",
    ]
    if held := posture.arms(robot, feet):
        said.append(
            f'{len(held)} joints of arms and head stay at home; to move them, set arms = "free".'
        )
    if weak := posture.strained(robot, feet):
        said.append(
            f"Warning: {' and '.join(weak)} cannot hold the robot on one leg, so it will walk "
            "poorly. If the robot allows it, raise `kp` or `max_effort`, or set overshoot = true."
        )
    return said


def smallness(height: float) -> float:
    return min(height / 0.45, 1) ** 0.5


def suits(robot: Robot, links: list[str]) -> bool:
    """Others get the stepping pattern, so that a project that `init` would refuse still opens."""
    two = len(links) == 2 and not posture.on_wheels(robot, links)
    return two and not posture.biped_flaw(robot, links)


def changes(legs: anatomy.Legs, settings: TaskSettings, usual: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `compose` that differ from the `usual` ones."""
    robot, cadence = legs.scene.robot, settings.cadence or 1
    held = posture.arms(robot, legs.links) if settings.arms == "held" else []
    joints = [k for k, joint in enumerate(robot.joints) if joint.name not in held]
    moved = np.array([motor.name not in held for motor in robot.driven])
    lift = LIFT * (1.6 if settings.terrain == "rough" else 1)
    hint = hints.Balancing(legs, cadence, lift)
    hinted = settings.stepping_pattern and any(a.mode == "position" for a in robot.driven)
    space = actions.joint_targets(1.0 * moved, hint.pattern if hinted else None)
    # In this unit a foot rises by 0.2, as a quadruped's does.
    clearance = quantities.foot_clearance(legs.feet, unit=5 * lift * legs.height)
    heights = quantities.foot_heights(legs.feet)

    def upright(state: State) -> np.ndarray:
        above = state.qpos[:, 2] - (heights(state) - legs.rest).min(axis=1)
        return 4 * rewards.tilt(state) + 4 * (above / legs.height - 1) ** 2

    def crossing(state: State) -> np.ndarray:
        """Only the feet collide in training, so this keeps the shins apart."""
        apart = quantities.in_base_frame(state, state.site(legs.feet[0]) - state.site(legs.feet[1]))
        return (1 - state.xp.hypot(apart[:, 0] / 2, apart[:, 1]) / (0.18 * legs.height)).clip(0)

    def effort(state: State) -> np.ndarray:
        return (state.action[:, moved] ** 2).mean(axis=1)

    def action_rate(state: State) -> np.ndarray:
        return ((state.action - state.last_action)[:, moved] ** 2).mean(axis=1)

    return {
        "observations": [
            observations.with_history(
                observations.gyro,
                observations.projected_gravity,
                lambda step: observations.joint_offsets(step)[joints],
                lambda step: observations.joint_velocities(step)[joints],
            ),
            lambda step: observations.last_actions()(step)[moved],
            observations.goal,
            observations.clock(cadence),
            *[hint.estimate, lambda step: hint.pattern(step)[joints]] * hinted,
        ],
        "actions": hint.observing(space) if hinted else space,
        "rewards": usual["rewards"]
        | {
            "gait": (1.0, rewards.gait(clearance, hint.phases, cadence, 0.18)),
            "posture": (-3.0, upright),
            "slide": (-0.3, rewards.foot_slide(legs.feet, clearance, 0.02)),
            "crossing": (-3.0, crossing),
            "effort": (-0.3, effort),
            "action_rate": (-0.5, action_rate),
        },
        "varied": usual["varied"] | {"base/push": Spread(value=0.5 * smallness(legs.height))},
        "learning": usual["learning"] | LEARNING,
    }
