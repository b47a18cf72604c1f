"""Whether a log is of a robot on its feet, or of one that hangs by its base."""

from collections.abc import Sequence

import numpy as np

from realgap.core.log import ACCEL, GYRO, Log
from realgap.core.robot import Robot
from realgap.env.anatomy import wheels
from realgap.identify.walking import dynamics
from realgap.identify.walking.gait import Gait, first_noise
from realgap.identify.walking.prior import stated
from realgap.identify.walking.soles import soles
from realgap.identify.walking.stretch import stretches
from realgap.sim.rig import Rig

STILL = 0.15  # m or rad/s: the most that a base on a stand sways, as a standard deviation
MOVING, QUIET = 0.15, 0.5  # of the weight: what the legs must carry, if the base sways and if not
STEADY = 2.0  # s. Over less, legs that swing in the air may seem to carry something.


def on_feet(robot: Robot, logs: Sequence[Log]) -> list[bool]:
    """For each log, by the weight that its legs' torques would carry. All False if it has none."""
    if not (robot.floating and robot.joints and _has_legs(rig := Rig(robot))):
        return [False] * len(logs)
    values, feet, found = stated(rig), soles(rig), []
    weight, moves = dynamics.weight(rig, values), [sway([log], GYRO) > STILL for log in logs]
    noise = first_noise(rig, weight)
    noise[:6] *= 100  # The legs alone are to give the forces.
    for log, moving in zip(logs, moves, strict=True):
        parts = stretches(rig, [log], seconds=4, longest=1, shortest=0.06)
        if not parts or not (any(moves) or sum(np.ptp(part.time) for part in parts) > STEADY):
            found.append(False)
            continue
        forces = [Gait(part, feet, hung=True).balance(values, noise).forces for part in parts]
        carried = np.median([each[1:-1, :, 2].sum(axis=1).mean() for each in forces]) / weight
        found.append(bool(carried > (MOVING if moving else QUIET)))
    return found


def has_imu(log: Log) -> bool:
    return all(map(log.has, (*GYRO, *ACCEL)))


def sway(logs: Sequence[Log], channels: Sequence[str]) -> float:
    spreads = [np.std(log.samples(c)[1]) for log in logs for c in channels if log.has(c)]
    return max(spreads, default=0.0)


def _has_legs(rig: Rig) -> bool:
    """Two or more, with no wheel, loop or tendon, and a servo or a torque at each joint."""
    robot, model = rig.robot, rig.model
    plain = model.tree_dofnum[0] == 6 + len(robot.joints) and not model.neq
    plain = plain and rig.mode("position", "torque").all()
    return bool(plain and not wheels(robot) and len(soles(rig)) >= 2)
