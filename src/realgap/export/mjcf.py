"""The identified robot as plain MJCF, and its ranges as JSON, for training elsewhere."""

import math
from pathlib import Path

import mujoco
import numpy as np

from realgap.core import inertia
from realgap.core.files import write_atomic, write_json
from realgap.core.parameters import Parameters
from realgap.core.robot import Robot
from realgap.sim.rig import Rig, inertial_fields

FORMAT_VERSION = 1


def write_robot(
    robot: Robot,
    best: Parameters,
    training: Parameters,
    timestep: float,
    folder: Path,
    network: bool,
) -> list[str]:
    """Write robot.xml and ranges.json. Returns what MJCF could not hold."""
    rig, spec = (
        Rig(robot, timestep),
        mujoco.MjSpec.from_string(robot.mjcf, assets=dict(robot.assets)),
    )
    left = dict(zip(best.names, best.mean.tolist(), strict=True))

    def take(name: str) -> float:
        return left.pop(name, rig.catalog.value(name))

    original = spec.compile()
    for name in rig.catalog.members["body"]:
        values = np.array([take(f"body/{name}/{quantity}") for quantity in inertia.QUANTITIES])
        for part in np.flatnonzero(original.body_weldid == original.body(name).id):
            body = spec.body(
                original.body(part).name
            )  # The link's values include its welded parts.
            body.explicitinertial, body.mass, body.inertia = True, 0, np.zeros(3)
            body.fullinertia, body.ipos = np.full(6, np.nan), np.zeros(3)
        for field, value in inertial_fields(*inertia.unpack(inertia.made_valid(values))).items():
            setattr(spec.body(name), field.removeprefix("body_"), value)
    for joint in robot.joints:
        hinge, stem = spec.joint(joint.name), f"joint/{joint.name}"
        hinge.armature, hinge.frictionloss = take(f"{stem}/armature"), take(f"{stem}/friction")
        hinge.damping[0] = take(f"{stem}/damping") + take(f"motor/{joint.name}/back_emf")
        hinge.range = hinge.range + take(f"{stem}/overtravel") * np.array([-1, 1])
        hinge.solref_friction = rig.model.dof_solref[rig.model.joint(joint.name).dofadr[0]]
        hinge.solimp_friction = rig.model.dof_solimp[rig.model.joint(joint.name).dofadr[0]]
    for k, actuator in enumerate(robot.actuators):
        motor, stem = spec.actuator(actuator.name), f"motor/{actuator.name}"
        gain, kd_scale = take(f"{stem}/gain"), take(f"{stem}/kd_scale")
        motor.gainprm[0] *= gain * (kd_scale if actuator.mode == "velocity" else 1)
        motor.gear[5] *= take(f"{stem}/yaw_scale")
        if k < len(robot.joints):
            motor.biasprm[1:3] *= [gain, kd_scale]
            zero = take(f"sensor/{actuator.name}.position/zero")
            left[f"sensor/{actuator.name}.position/zero"] = zero  # Readings still need it.
            motor.biasprm[0] = motor.gainprm[0] * take(f"{stem}/offset") + motor.biasprm[1] * zero
        if math.isfinite(most := take(f"{stem}/max_effort")):
            motor.forcelimited, motor.forcerange = True, [-most, most]
        if np.isfinite(actuator.limits).all():
            motor.ctrllimited, motor.ctrlrange = True, actuator.limits
        motor.delay = take(f"{stem}/delay") + timestep / 2
        motor.nsample, motor.interp = math.ceil(motor.delay / timestep) + 2, 1
        if (lag := take(f"{stem}/lag")) > 0 and actuator.mode != "native":
            motor.dyntype, motor.actearly = mujoco.mjtDyn.mjDYN_FILTER, True
            motor.dynprm[0] = lag + timestep
    spec.option.timestep, spec.option.integrator = timestep, rig.model.opt.integrator
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    spec.compile()
    lost = [name for name, value in left.items() if value != rig.catalog.value(name)]
    lost += ["the residual network"] if network else []
    write_atomic(folder / "robot.xml", spec.to_xml())
    for name, asset in robot.assets.items():
        write_atomic(folder / name, asset)
    low, high = training.interval(0.9)
    columns = zip(training.names, training.units, training.mean, low, high, strict=True)
    content = {
        "not_in_mjcf": lost,
        "ranges": {n: {"unit": u, "value": v, "low": a, "high": b} for n, u, v, a, b in columns},
        "distribution": training.to_dict(),
    }
    write_json(folder / "ranges.json", content, FORMAT_VERSION)
    return lost
