"""The control step of an arm with a gripper: what its policy sees, and what an action does."""

from collections.abc import Callable

import numpy as np

from realgap.core.interface import Interface, Wiring
from realgap.tasks.arm import FIRMEST, Arm
from realgap.tasks.funnel import Funnel
from realgap.tasks.task import joint_state, limits, with_history
from realgap.tasks.tool import Tool, linear

LEASH = {"rad": 0.25, "m": 0.05}  # the furthest that a servo's target may run ahead of it
SETTLING = 0.3  # s in which the tool turns back to pointing down
DITHER = 2.0  # Hz


def steered(
    arm: Arm,
    wires: Wiring,
    speed: float,
    aim: Callable[[str], str],
    funnel: Funnel,
    by_touch: bool = False,
) -> Interface:
    """`aim` is given the joints' positions, and returns where the tool should go. `speed` is
    the tool's at a full action, in m/s.

    The last action works the gripper, which stays shut in work `by_touch`. The first three move
    the tool in the world, or with joint commands, one action moves each joint.
    """
    robot, joints, period = arm.rig.robot, arm.joints, arm.rig.robot.period
    position, velocity = joint_state(wires, robot)
    position = wires.held(position)
    tool = Tool(wires, arm.rig, arm.site, position, arm.braking)
    own = wires.select(position, joints)
    straight = wires.apply("add", aim(position), wires.scale(tool.point, -1))
    away = funnel.wired(wires, straight)

    # Targets add up, so that a soft or sticky servo is pushed until it moves. How far its
    # target leads it is also all that the policy can feel of a force.
    last, started = wires.recall(len(joints)), wires.past(wires.constant([1.0] * len(joints)))
    lead = wires.apply("multiply", started, wires.apply("add", last, wires.scale(own, -1)))
    share = period / SETTLING
    back = wires.scale(own, -share, share * arm.space.ready[joints])
    sensed = wires.concat(position, velocity, lead)
    observed = [*with_history(wires, sensed, arm.settings.history or 0), tool.point, away]
    observed += [wires.apply("tanh", wires.scale(away, gain)) for gain in (30, 120)]
    moved = wires.apply("add", tool.point, wires.scale(wires.past(tool.point), -1))
    observed += [wires.apply("multiply", wires.select(started, range(3)), moved)]
    observed += [wires.select(straight, [2])]
    if by_touch:  # A lead that has just grown means contact, and a wiggle frees what is stuck.
        grown = wires.apply("add", lead, wires.scale(wires.low_pass(lead, 0.6), -1))
        observed += [grown, wires.low_pass("applied", 0.4), wires.clock(DITHER)]
    observed += [wires.past("applied"), tool.pointing, tool.across]
    action = funnel.slowed(wires, straight, "applied")
    if arm.settings.commands == "tool":
        shift = wires.scale(wires.select(action, range(3)), speed * period)
        step = tool.joint_steps(shift, share, back)
    else:
        stride = [speed * period / (1 if robot.joints[k].unit == "m" else 0.2) for k in joints]
        step = wires.scale(wires.select(action, range(len(joints))), stride)
        hint = tool.joint_steps(away, 1, back)
        observed += [hint, wires.apply("tanh", wires.scale(hint, 15))]
    leash = np.array([LEASH[robot.joints[k].unit] for k in joints])
    ahead = wires.apply("clip", wires.apply("add", lead, step), low=-leash, high=leash)
    low, high = np.array([robot.actuators[k].limits for k in joints]).T
    targets = wires.apply("clip", wires.apply("add", own, ahead), low=low, high=high)
    wires.keep(last, targets)

    count, own_motors = len(robot.actuators), [*joints, *arm.gripper.motors]
    rest = arm.gripper.resting * ~np.isin(range(count), own_motors)  # Any other servo stays home.
    driven = [not actuator.passive for actuator in robot.actuators]
    parts = wires.concat(targets, _gripping(arm, wires, position, by_touch))
    placing = np.eye(count)[own_motors][:, driven]
    command = wires.apply("dense", parts, size=sum(driven), weight=placing, bias=rest[driven])
    return wires.finish(observed, command, *limits(robot))


def _gripping(arm: Arm, wires: Wiring, position: str, shut: bool) -> str:
    """The gripper's commands. One that could crush is held back."""
    gripper, motors = arm.gripper, arm.gripper.motors
    wanted = wires.scale(wires.select("applied", [wires.sizes["applied"] - 1]), 0.5, 0.5)
    if shut:
        wanted = wires.scale(wanted, 0, 1)
    stroke = gripper.closed - gripper.open
    if overrun := gripper.overrun(FIRMEST):  # One limit for all fingers, or they would drift aside.
        at = linear(wires, lambda x: np.mean((x[motors] - gripper.open) / stroke), position)
        lead = wires.apply("add", wanted, wires.scale(at, -1))
        wanted = wires.apply("add", at, wires.apply("clip", lead, low=-2, high=overrun))
    return wires.scale(wires.select(wanted, [0] * len(motors)), stroke, gripper.open)
