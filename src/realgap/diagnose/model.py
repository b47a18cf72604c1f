"""What is suspicious in the model alone. Only logs can prove it wrong, so all are notes."""

import math
from collections.abc import Iterator

import mujoco
import numpy as np

from realgap.diagnose.balance import Dynamics
from realgap.diagnose.finding import Finding, listing


def check_model(dynamics: Dynamics) -> Iterator[Finding]:
    robot, model, data = dynamics.robot, dynamics.model, mujoco.MjData(dynamics.model)
    data.qpos[dynamics.addresses] = dynamics.home
    mujoco.mj_forward(model, data)
    bodies = np.flatnonzero(model.body_weldid > 0)
    if not len(bodies):
        return
    size = np.ptp(np.vstack([data.xpos[bodies], data.xipos[bodies]]), axis=0).max(initial=0)
    if size > 20:
        message = f"The model is {size:.0f} m across, as if it were drawn in millimetres."
        yield Finding("unit", "note", "", message, "Export the model in metres.")

    masses = model.body_mass[bodies]
    gyration = np.sqrt(model.body_inertia[bodies].max(axis=1) / np.maximum(masses, 1e-9))
    if wide := [model.body(k).name for k in bodies[(gyration > max(size, 0.3)) & (masses > 1e-3)]]:
        message = f"The inertia of {listing(wide)} needs mass outside the whole robot."
        yield Finding("inertia", "note", wide[0], message, "Give it in kg m², about its centre.")

    efforts = {actuator.name: actuator.max_effort for actuator in robot.driven}
    for j, joint in enumerate(robot.joints):
        name, (low, high) = joint.name, joint.range
        if joint.unit == "rad" and 40 <= high - low <= 720:
            message = f"The range of {name}, {low:.4g} to {high:.4g} rad, looks like degrees."
            yield Finding("unit", "note", name, message, "Give the model's range in radians.")
        if joint.unit == "rad" and high - low < math.radians(8):
            message = f"The model lets {name} turn by only {math.degrees(high - low):.2g} degrees."
            fix = 'MJCF reads ranges as degrees unless it has <compiler angle="radian"/>.'
            yield Finding("limit", "note", name, message, fix)
        load = abs(data.qfrc_bias[dynamics.dofs[j]])
        if not robot.floating and load > efforts.get(name, math.inf):
            message = f"{name} needs {load:.3g} to hold its home pose, but has {efforts[name]:.3g}."
            yield Finding("effort", "note", name, message, "Check its effort limit and the masses.")

    thrust = sum(actuator.max_effort for actuator in robot.actuators if actuator.mode == "rotor")
    weight = masses.sum() * np.linalg.norm(model.opt.gravity)
    if 0 < thrust < weight:
        message = f"The rotors give {thrust:.3g} N at most, but the model weighs {weight:.3g} N."
        yield Finding("effort", "note", "", message, "Check the rotors' thrust and the mass.")
