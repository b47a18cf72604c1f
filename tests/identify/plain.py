"""Logs of robots that plain MuJoCo simulates, with none of realgap's code."""

from dataclasses import replace

import mujoco
import numpy as np

from realgap.core.log import ACCEL, GYRO, IMU_QUAT, SENT, Log

POSE = ("position_x", "position_y", "position_z", "quat_w", "quat_x", "quat_y", "quat_z")


def plain_log(
    mjcf,
    command,
    seconds,
    encoders=(),
    period=0.01,
    effort=False,
    bodies=(),
    start=None,
    noise=0,
    gains=None,
):
    """`command(t)` gives the controls. `encoders` name joints or actuators, `bodies` free ones.

    With `gains`, the commands are targets of a PD loop, whose torques are applied and logged.
    """
    spec = mujoco.MjSpec.from_string(mjcf)
    kinds, site = mujoco.mjtSensor, mujoco.mjtObj.mjOBJ_SITE
    for sensor in spec.sensors:
        spec.delete(sensor)
    if spec.site("imu"):
        for kind in (kinds.mjSENS_GYRO, kinds.mjSENS_ACCELEROMETER, kinds.mjSENS_FRAMEQUAT):
            spec.add_sensor(type=kind, objtype=site, objname="imu")
    model = spec.compile()
    data, rows, rng = mujoco.MjData(model), [], np.random.default_rng(0)
    if start:
        data.qpos, data.qvel = start
    time = np.arange(round(seconds / period)) * period
    for now in time:
        data.ctrl = command(now)
        if gains:
            data.ctrl = gains[0] * (data.ctrl - data.qpos) - gains[1] * data.qvel
        mujoco.mj_forward(model, data)
        row = dict(zip((*GYRO, *ACCEL, *IMU_QUAT), data.sensordata, strict=False))
        row |= {f"{model.actuator(k).name}.command": u for k, u in enumerate(data.ctrl)}
        for name in encoders:
            if spec.joint(name):
                state = data.joint(name).qpos[0], data.joint(name).qvel[0]
            else:
                state = data.actuator(name).length[0], data.actuator(name).velocity[0]
            row[f"{name}.position"] = state[0] + noise * rng.standard_normal()
            row[f"{name}.velocity"] = state[1]
            if effort:
                row[f"{name}.effort"] = data.actuator(name).force[0]
        if model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE:
            row |= {f"base.{q}": value for q, value in zip(POSE, data.qpos, strict=False)}
        for name in bodies:
            pose = [*data.body(name).xpos, *data.body(name).xquat]
            row |= {f"{name}.{q}": value for q, value in zip(POSE, pose, strict=True)}
        rows.append(row)
        mujoco.mj_step(model, data, round(period / model.opt.timestep))
    return Log("plain.csv", time, {name: np.array([row[name] for row in rows]) for name in rows[0]})


def hidden_after(log, seconds):
    """The log with only what was sent to the robot from then on."""
    channels = {
        name: np.where((log.time > seconds) & (not name.endswith(SENT)), np.nan, values)
        for name, values in log.channels.items()
    }
    return replace(log, channels=channels)
