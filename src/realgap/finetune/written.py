"""A hand-written controller as a policy, so that it can be corrected, validated and exported."""

from collections.abc import Callable

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Wiring
from realgap.core.log import GYRO
from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.core.robot import Robot
from realgap.finetune.correction import with_test_vectors
from realgap.tasks.environment import World
from realgap.tasks.settings import TaskSettings
from realgap.tasks.task import joint_state, limits, wiring

STRIDE = 0.35  # rad: the most that a full action moves a servo's target, as in the task `reach`
Written = Callable[[Wiring, Robot], str]  # returns the name of the commands


def written_policy(controller: Written, world: World, settings: TaskSettings) -> Policy:
    """Its commands are the controller's. Its action says how hard they push, from -1 to 1."""
    rig, goals = world.task.rig, world.task.interface.goals
    robot, wires = rig.robot, wiring(rig, settings, goals)
    planned, count = controller(wires, robot), len(robot.driven)
    if not isinstance(planned, str) or wires.sizes.get(planned) != count:
        raise InputError(
            f"{controller.__name__} must return the name of a value of size {count}, made with "
            f"`wires`: one command for each of {', '.join(a.name for a in robot.driven)}."
        )
    (least, most), driven = limits(robot), [robot.actuators.index(a) for a in robot.driven]
    servo = rig.mode("position")[driven]
    stride = np.where(servo, np.minimum(STRIDE, (most - least) / 8), (most - least) / 2)
    push, observed = wires.scale(planned, 1, -(least + most) / 2 * ~servo), ["goal"] * bool(goals)
    if robot.joints:
        position, velocity = joint_state(wires, robot)
        own = -np.eye(len(robot.joints), len(robot.actuators))[:, driven] * servo
        behind = wires.apply("dense", position, size=count, weight=own, bias=np.zeros(count))
        push = wires.apply("add", push, behind)
        observed += [wires.circle(position), velocity]
    observed += [wires.read(GYRO)] if set(GYRO) <= set(wires.channels) else []
    action = wires.apply("clip", wires.scale(push, 1 / stride), low=-1, high=1)
    # Only a change of the action reaches the commands, so the controller is never clipped.
    change = wires.scale(wires.apply("add", "applied", wires.scale(action, -1)), stride)
    interface = wires.finish([action, *observed], wires.apply("add", planned, change), least, most)
    network = (op("select", ["observation"], "action", columns=range(count)),)
    return with_test_vectors(Policy(interface, network), world)
