"""A hand-written controller as a policy, so that it can be corrected, validated and exported."""

from collections.abc import Callable

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Wiring
from realgap.core.log import GYRO
from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.core.robot import Robot
from realgap.env import ControlStep, Scene, Signal, concat
from realgap.env.environment import World
from realgap.env.mdp.observations import joint_positions, joint_velocities
from realgap.env.settings import TaskSettings
from realgap.finetune.correction import with_test_vectors

STRIDE = 0.35  # rad: the most that a full action moves a servo's target, as in the task `reach`
Written = Callable[[Wiring, Robot], str]  # returns the name of the commands


def written_policy(controller: Written, world: World, settings: TaskSettings) -> Policy:
    """Its commands are the controller's. Its action says how hard they push, from -1 to 1."""
    rig, goals = world.task.rig, world.task.interface.goals
    step = ControlStep(Scene(rig.robot, rig.timestep, settings.channels), goals)
    robot, wires = rig.robot, step.wires
    planned, count = controller(wires, robot), len(robot.driven)
    if not isinstance(planned, str) or wires.sizes.get(planned) != count:
        raise InputError(
            f"{controller.__name__} must return the name of a value of size {count}, made with "
            f"`wires`: one command for each of {', '.join(a.name for a in robot.driven)}."
        )
    (least, most), driven = robot.limits, [robot.actuators.index(a) for a in robot.driven]
    servo = rig.mode("position")[driven]
    stride = np.where(servo, np.minimum(STRIDE, (most - least) / 8), (most - least) / 2)
    wanted = Signal(step, planned)
    push, observed = wanted - (least + most) / 2 * ~servo, [step.goal] * bool(goals)
    if robot.joints:
        own = np.eye(len(robot.joints), len(robot.actuators))[:, driven] * servo
        push -= joint_positions(step) @ own
        observed += [joint_positions(step).circle(), joint_velocities(step)]
    observed += [step.read(GYRO)] if step.measures(GYRO) else []
    action = (push / stride).clip(-1, 1)
    # Only a change of the action reaches the commands, so the controller is never clipped.
    interface = step.finish(concat(action, *observed), wanted + (step.action - action) * stride)
    network = (op("select", ["observation"], "action", columns=range(count)),)
    return with_test_vectors(Policy(interface, network), world)
