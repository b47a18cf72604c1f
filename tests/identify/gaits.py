"""Scripted motions of the example robots on a floor, in plain MuJoCo."""

from dataclasses import replace

import mujoco
import numpy as np
from identify.plain import plain_log

from realgap.demo import EXAMPLES


def trot(time, vigour=1.0):
    """The quadruped's targets: diagonal legs step together, and it speeds up, slows and sways."""
    phase = 2 * np.pi * 2.3 * time + np.array([0, np.pi, np.pi, 0])
    size = vigour * min(time / 0.5, 1)
    lift = 0.55 * min(time / 0.5, 1) * np.maximum(np.sin(phase), 0)
    stride = size * 0.3 * np.sin(0.9 * time + 1) * np.cos(phase)
    roll = size * 0.12 * np.sin(1.7 * time) * np.cos(phase)
    return np.column_stack([roll, 0.8 + lift / 2 + stride, -1.6 - lift]).ravel()


def squat(time):
    """The biped's: it bends its knees, leans and swings its arms, with both soles flat."""
    bend, lean = 0.4 + 0.08 * (1 - np.cos(3 * time)), 0.03 * (1 - np.cos(2 * time))
    leg = [0, lean, -bend, 2 * bend, -bend, -lean]
    return np.array([*leg, swing := 0.5 * np.sin(4 * time), *leg, -swing])


def changed(name, payload=0.0, friction=1.0, gain=1.0, hung=False):
    spec = mujoco.MjSpec.from_file(str(EXAMPLES / f"{name}.xml"))
    spec.option.cone, spec.option.integrator = 1, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    trunk = spec.body("trunk")
    if hung:
        spec.delete(trunk.joints[0])
        spec.key("home").qpos = list(spec.key("home").qpos)[7:]
    else:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        trunk.add_site(name="imu")
    if payload:
        trunk.add_geom(
            size=[0.03, 0, 0], pos=[0.02, 0, 0.07], mass=payload, contype=0, conaffinity=0
        )
    for geom in spec.geoms:
        geom.friction[0] = friction
    for motor in spec.actuators:
        motor.gainprm[0] *= gain
        motor.biasprm[1:3] *= gain
    return spec


def record(spec, command, seconds, keep=("position", "command", "gyro", "accel")):
    """At 50 Hz, with no pose of the base."""
    model = spec.compile()
    joints = [model.joint(k).name for k in model.actuator_trnid[:, 0]]
    for motor, joint in zip(spec.actuators, joints, strict=True):
        motor.name = joint
    start = model.key("home").qpos, np.zeros(model.nv)
    log = plain_log(spec.to_xml(), command, seconds, joints, 0.02, True, start=start, noise=2e-4)
    kept = {
        name: values
        for name, values in log.channels.items()
        if name.split(".")[1].startswith(keep) and not name.startswith("base.")
    }
    return replace(log, channels=kept)
