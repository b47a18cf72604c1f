"""The control step of an arm at a table: what its policy sees, and what an action does."""

from dataclasses import dataclass

import numpy as np

from realgap.env.arm.arm import FIRMEST, Arm
from realgap.env.arm.gripper import Gripper
from realgap.env.hints import Funnel
from realgap.env.mdp.observations import held_positions, joint_velocities, with_history
from realgap.env.signals import ControlStep, Signal, Wired, concat, wired_once

LEASH = {"rad": 0.25, "m": 0.05}  # the furthest that a servo's target may run ahead of it
SETTLING = 0.3  # s in which the tool turns back to pointing down
DITHER = 2.0  # Hz


@dataclass(frozen=True, eq=False)
class Steering:
    """An observation term and an action space, for a tool that points down and heads for `aim`.

    The first three actions move the tool in the world, at up to `speed` m/s, or with joint commands
    one moves each joint. The last works the gripper, unless it stays `shut`, as in work `by_touch`.
    Given a `heading`, a horizontal unit vector, the tool sees and moves along and across it.
    """

    arm: Arm
    aim: Wired
    speed: float
    funnel: Funnel
    by_touch: bool = False
    shut: bool = False
    heading: Wired | None = None

    def observation(self, step: ControlStep) -> Signal:
        return _wired(step, self)[0]

    def action(self, step: ControlStep) -> Signal:
        return _wired(step, self)[1]


@wired_once
def _wired(step: ControlStep, steering: Steering) -> tuple[Signal, Signal]:
    arm, funnel, robot = steering.arm, steering.funnel, step.robot
    joints, stride, position = arm.joints, steering.speed * robot.period, held_positions(step)
    tool, own = arm.tool(step), position[joints]
    heading = steering.heading(step) if steering.heading else None

    def turned(vector: Signal, sense: int = -1) -> Signal:
        if heading is None:
            return vector
        flat = vector[:2] * heading[0] + vector[[1, 0]] * [-sense, sense] * heading[1]
        return concat(flat, vector[2])

    straight = turned(steering.aim(step) - tool.point)
    away = funnel.way(straight)

    # Targets add up, so that a soft or sticky servo is pushed until it moves. How far its
    # target leads it is also all that the policy can feel of a force.
    last, started = step.recall(len(joints)), step.constant(np.ones(len(joints))).past()
    lead, share = started * (last - own), robot.period / SETTLING
    back = (arm.space.ready[joints] - own) * share
    seen = [with_history(held_positions, joint_velocities, lambda _: lead)(step), tool.point, away]
    seen += [(away * 30).tanh(), (away * 120).tanh()]
    seen += [started[:3] * turned(tool.point - tool.point.past()), straight[2]]
    if steering.by_touch:  # A lead that has just grown means contact; a wiggle frees what is stuck.
        seen += [lead - lead.low_pass(0.6), step.action.low_pass(0.4), step.clock(DITHER)]
    seen += [step.action.past(), tool.pointing, tool.across]
    action, units = funnel.slowed(straight, step.action), [robot.joints[k].unit for k in joints]
    if arm.settings.commands == "tool":
        move = tool.joint_steps(turned(action[:3] * stride, 1), share, back)
    else:
        move = action[: len(joints)] * [stride / (1 if unit == "m" else 0.2) for unit in units]
        hint = tool.joint_steps(turned(away, 1), 1, back)
        seen += [hint, (hint * 15).tanh()]
    leash = np.array([LEASH[unit] for unit in units])
    limits = np.array([robot.actuators[k].limits for k in joints]).T
    targets = (own + (lead + move).clip(-leash, leash)).clip(*limits)
    step.keep(last, targets)

    count, motors = len(robot.actuators), [*joints, *arm.gripper.motors]
    rest = arm.gripper.resting * ~np.isin(range(count), motors)  # Any other servo stays home.
    driven = [not actuator.passive for actuator in robot.actuators]
    if isinstance(arm.gripper, Gripper):
        targets = concat(targets, _gripping(step, arm.gripper, steering.by_touch or steering.shut))
    return concat(*seen), targets @ np.eye(count)[motors][:, driven] + rest[driven]


@wired_once
def holding(step: ControlStep, gripper: Gripper) -> Signal:
    """From 0 to 1: whether something keeps the fingers from shutting as far as they were told."""
    wide = gripper.positions(np.array(gripper.opening))
    stroke = gripper.positions(np.array(0.0)) - wide
    shut = held_positions(step).linear(lambda x: (x - wide) @ stroke / (stroke @ stroke))
    blocked = (step.action.past()[-1] + 1) / 2 - shut.clip(0, 2)  # Some open wider than told.
    return (blocked.low_pass(0.15) / 0.1 - 1).clip(0, 1)


def _gripping(step: ControlStep, gripper: Gripper, shut: bool) -> Signal:
    """The gripper's commands. One that could crush is held back."""
    motors = gripper.motors
    wanted = step.constant(1) if shut else (step.action[-1] + 1) / 2
    stroke = gripper.closed - gripper.open
    if overrun := gripper.overrun(FIRMEST):  # One limit for all fingers, or they would drift aside.
        at = held_positions(step).linear(lambda x: np.mean((x[motors] - gripper.open) / stroke))
        wanted = at + (wanted - at).clip(-2, overrun)
    return wanted[[0] * len(motors)] * stroke + gripper.open
