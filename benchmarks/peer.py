"""`mujoco.sysid` on the real double pendulum, by its documented route, on 0.5 s windows.

This is its slowest route. With a hand-written residual it is both faster and more accurate.
"""

import contextlib
import io
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np
from mujoco import sysid

from realgap.core.log import Log
from realgap.core.robot import Robot

STEP, WINDOW = 0.002, 0.5  # s


class OutOfTime(Exception):
    pass


def fit(robot: Robot, logs: Sequence[Log], budget: float) -> list[tuple[float, Robot]]:
    """The CPU seconds spent, and the robot found, each time the peer's cost fell."""
    spec = mujoco.MjSpec.from_string(robot.mjcf)
    spec.option.timestep = STEP
    names = [joint.name for joint in robot.joints]
    for name in names:
        kind, joint = mujoco.mjtSensor.mjSENS_JOINTPOS, mujoco.mjtObj.mjOBJ_JOINT
        spec.add_sensor(name=name, type=kind, objtype=joint, objname=name)
    model, parameters = spec.compile(), sysid.ParameterDict()
    for name in names:
        body = spec.joint(name).parent.name
        parameters.add(sysid.body_inertia_param(spec, model, body, sysid.InertiaType.Pseudo))
        for field, most in (("armature", 0.05), ("damping", 0.1), ("frictionloss", 0.5)):
            parameters.add(_joint_parameter(model, name, field, most))
    windows = [window for log in logs for window in _windows(model, log, names)]
    labels = [f"window {k}" for k in range(len(windows))]
    sequences = sysid.ModelSequences(
        "pendulum", spec, labels, *map(list, zip(*windows, strict=True))
    )
    residual = sysid.build_residual_fn(models_sequences=[sequences])
    started, found = time.process_time(), []

    def watched(x: np.ndarray, values: Any, **options: Any) -> Any:
        result = residual(x, values, **options)
        if x.size == len(x):  # a step, not the columns of a Jacobian
            cost = sum(float(np.sum(part**2)) for part in result[0])
            if not found or cost < found[-1][1]:
                found.append((time.process_time() - started, cost, x.ravel().copy()))
            if time.process_time() - started > budget:
                raise OutOfTime
        return result

    with contextlib.suppress(OutOfTime):
        sysid.optimize(parameters, watched, verbose=False, output=io.StringIO())
    robots = []
    for seconds, _, x in found:
        parameters.update_from_vector(x)
        fitted = spec.copy()
        sysid.apply_param_modifiers(parameters, fitted)
        robots.append((seconds, replace(robot, mjcf=fitted.to_xml())))
    return robots


def _joint_parameter(model: mujoco.MjModel, name: str, field: str, most: float) -> Any:
    def apply(spec: mujoco.MjSpec, parameter: Any) -> None:
        value = parameter.value[0]
        setattr(spec.joint(name), field, [value, 0, 0] if field == "damping" else value)

    stated = max(float(getattr(model.joint(name), field)[0]), 1e-3)
    return sysid.Parameter(f"{name}_{field}", stated, 0.0, most, modifier=apply)


def _windows(model: mujoco.MjModel, log: Log, names: Sequence[str]) -> list[tuple]:
    def at(times: np.ndarray, quantity: str) -> np.ndarray:
        return np.column_stack([np.interp(times, *log.samples(f"{n}.{quantity}")) for n in names])

    windows, times = [], np.arange(0, WINDOW, STEP)
    for start in np.arange(log.time[0] + 0.02, log.time[-1] - WINDOW, WINDOW):
        before, now, after = at(start + np.array([-0.01, 0, 0.01]), "position")
        state = sysid.create_initial_state(model, now, (after - before) / 0.02)
        measured = sysid.TimeSeries.from_names(times, at(start + times, "position"), model)
        windows.append((state, sysid.TimeSeries(times, at(start + times, "command")), measured))
    return windows
