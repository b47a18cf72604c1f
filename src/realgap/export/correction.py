"""Cancel the residual network's force by correcting the commands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.core.parameters import Parameters
from realgap.core.program import Op, op
from realgap.core.robot import Robot


def corrected(
    interface: Interface, robot: Robot, residual: Sequence[Op], fitted: Parameters
) -> Interface:
    """An interface through which the real robot behaves as the physical model does.

    The force on a passive joint cannot be cancelled, and stays.
    """
    if not {"position", "velocity"} <= {step.output for step in interface.observe}:
        raise InputError(
            'residual = "correct" needs a task that reads every joint. Set it to "simulate".'
        )
    # From commands to joints, and from a force at each joint to the command that gives it.
    spread = np.zeros((len(robot.driven), len(robot.joints)))
    undo = np.zeros(spread.T.shape)
    for k, actuator in enumerate(robot.driven):
        joint = robot.actuators.index(actuator)
        if joint < len(robot.joints):
            slope = {"position": actuator.kp, "velocity": actuator.kd}.get(actuator.mode, 1.0)
            spread[k, joint] = 1
            names = f"motor/{actuator.name}/gain", f"joint/{actuator.name}/residual_scale"
            gain, scale = (fitted[name] if name in fitted.names else 1 for name in names)
            undo[joint, k] = -scale / (slope * gain)
    *before, limit = interface.act
    correction = [
        replace(limit, output="planned"),
        op("dense", ["planned"], "targets", weight=spread, bias=np.zeros(len(robot.joints))),
        op("concat", ["position", "velocity", "targets"], "state"),
        *residual,
        op("dense", ["force"], "change", weight=undo, bias=np.zeros(len(robot.driven))),
        op("replace_nan", ["change"], "known_change", value=0),
        op("add", ["planned", "known_change"], "corrected"),
        replace(limit, inputs=("corrected",)),
    ]
    return replace(interface, act=(*before, *correction))
