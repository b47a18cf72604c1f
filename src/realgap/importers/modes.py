"""Choosing a control mode for each joint: wheels need another than legs."""

from collections.abc import Mapping

import mujoco
import numpy as np

from realgap.core.robot import Robot
from realgap.importers.anatomy import WHEEL, words
from realgap.importers.notes import Notes
from realgap.sim import contacts

ENDLESS = 100.0  # rad of range


def choose_modes(robot: Robot, given: str | None, usual: str | None) -> str | dict[str, str] | None:
    """The `control` setting, from the user's or else a task's `usual` one.

    The task's replaces only torque motors. A position servo would stop a wheel within a turn, and
    a velocity servo lets a limb sag, so a robot with both gets a mode for each joint.
    """
    motors = [a for a in robot.actuators[: len(robot.joints)] if not a.passive]
    wheels = find_wheels(robot)
    if not (mode := given or usual) or (given and all(a.name in wheels for a in motors)):
        return mode
    modes = {a.name: mode for a in motors if given or a.mode == "torque"}
    for joint in robot.joints:
        if joint.name in wheels and modes.get(joint.name) == "position":
            modes[joint.name] = "velocity"
        elif wheels and not given and joint.name in modes and np.ptp(joint.range) < ENDLESS:
            modes[joint.name] = "position"
    return mode if list(modes.values()) == [mode] * len(motors) else modes


def describe_modes(stated: Robot, robot: Robot, actuated: bool, given: Mapping) -> list[str]:
    """What `choose_modes` did that the user did not ask for."""
    notes, wheels = Notes(), find_wheels(robot)
    mixed = len({actuator.mode for actuator in robot.driven}) > 1
    for before, now in zip(stated.actuators, robot.actuators[: len(robot.joints)], strict=False):
        if now.mode in (before.mode, given.get("control")):
            continue
        if now.name in wheels and mixed:
            notes.add("Wheels take velocity commands, whatever the other joints take", now.name)
        elif actuated:
            notes.add(
                f"The task needs {now.mode} servos, so they replace the model's torque motors; "
                "to keep those, give --control torque",
                now.name,
            )
        elif mixed:
            notes.add(f"These joints take {now.mode} commands", now.name)
    return list(notes.lines())


def find_wheels(robot: Robot) -> list[str]:
    """Endless hinges of a floating robot that are named as wheels, or that turn a round tyre."""
    endless = [j.name for j in robot.joints if j.unit == "rad" and np.ptp(j.range) > ENDLESS]
    if not robot.floating or not endless:
        return []
    model = mujoco.MjModel.from_xml_string(robot.mjcf, dict(robot.assets))
    data = mujoco.MjData(model)
    data.qpos = model.key("home").qpos
    mujoco.mj_kinematics(model, data)
    return [name for name in endless if _is_wheel(model, data, name)]


def _is_wheel(model: mujoco.MjModel, data: mujoco.MjData, name: str) -> bool:
    link, joint = model.joint(name).bodyid[0], data.joint(name)
    if abs(joint.xaxis[2]) > 0.7:  # It steers.
        return False
    if (words(name) | words(model.body(link).name)) & WHEEL:
        return True
    geoms = np.flatnonzero(contacts.solid(model) & (model.body_weldid[model.geom_bodyid] == link))
    if not len(geoms) or link in model.body_weldid[model.body_parentid[model.jnt_bodyid]]:
        return False
    ahead = np.cross(joint.xaxis, [0, 0, 1])
    ahead /= np.linalg.norm(ahead)
    angles = np.radians(np.arange(0, 360, 45))[:, None]
    ways = np.cos(angles) * ahead + np.sin(angles) * np.cross(joint.xaxis, ahead)
    radii = [
        max(contacts.extent(model, data, g, w) for g in geoms) - joint.xanchor @ w for w in ways
    ]
    return bool(min(radii) > 0.9 * max(radii))
