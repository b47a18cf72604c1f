"""Motors that drive several joints through a fixed tendon, and are measured on their own side."""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from realgap.core.log import Log
from realgap.core.robot import Joint, Robot
from realgap.diagnose.balance import Dynamics


def motor_side(dynamics: Dynamics, logs: Sequence[Log]) -> tuple[Dynamics | None, set[str]]:
    """Those that are position servos, as a robot of lone joints; and the joints that they move."""
    model, motors, moved = dynamics.model, {}, set()
    units = {joint.name: joint.unit for joint in dynamics.robot.joints}
    for k, actuator in enumerate(dynamics.robot.actuators):
        tendon = model.actuator_trnid[k, 0]
        on_tendon = model.actuator_trntype[k] == mujoco.mjtTrn.mjTRN_TENDON
        if not on_tendon or not any(log.has(f"{actuator.name}.position") for log in logs):
            continue
        wraps = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
        wraps = wraps[model.wrap_type[wraps] == mujoco.mjtWrap.mjWRAP_JOINT]
        names = [model.joint(joint).name for joint in model.wrap_objid[wraps]]
        moved.update(names)
        gain, (_, stiffness, damping) = model.actuator_gainprm[k, 0], -model.actuator_biasprm[k, :3]
        if names and gain == stiffness > 0:
            servo = replace(actuator, mode="position", kp=gain, kd=damping)
            motors[Joint(actuator.name, units.get(names[0], "rad"))] = servo
    if not motors:
        return None, moved
    spec = mujoco.MjSpec()
    for joint in motors:
        body = spec.worldbody.add_body()
        body.add_joint(name=joint.name)
        body.add_geom(size=[0.01] * 3)
        spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    lone = Dynamics(Robot(spec.to_xml(), tuple(motors), tuple(motors.values())))
    lone.looped, lone.balanced = True, []  # their loads are unknown here
    return lone, moved
