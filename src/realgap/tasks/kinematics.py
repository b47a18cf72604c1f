"""An arm's kinematics as operations of the interface, so that they are exported with it."""

import mujoco
import numpy as np

from realgap.core.interface import Wiring
from realgap.sim.rig import Rig


def chain(rig: Rig, site: int) -> list[int]:
    """The robot's joints that move a site, from the base outward."""
    return moving(rig, rig.model.site_bodyid[site])


def moving(rig: Rig, body: int) -> list[int]:
    model, bodies = rig.model, [body]
    while bodies[-1]:
        bodies.append(model.body_parentid[bodies[-1]])
    return [k for k, joint in enumerate(rig.joint_ids) if model.jnt_bodyid[joint] in bodies]


def at_zero(rig: Rig) -> mujoco.MjData:
    """Where everything is with each joint at position zero."""
    data = mujoco.MjData(rig.model)
    data.qpos[rig.qpos] = 0
    mujoco.mj_fwdKinematics(rig.model, data)
    return data


def tip_and_pulls(
    wires: Wiring, rig: Rig, site: int, position: str, target: str
) -> tuple[str, str]:
    """Where the site is, and for each joint of its chain, how a spring to `target` would turn it.

    The pulls are the Jacobian's transpose times the error, each over its joint's lever squared:
    about how far that joint alone should move.
    """
    data = at_zero(rig)
    joints, tip = chain(rig, site), data.site_xpos[site].copy()

    def linear(value: str, weight: np.ndarray, bias: np.ndarray | float = 0.0) -> str:
        bias = np.broadcast_to(bias, weight.shape[1])
        return wires.apply("dense", value, size=weight.shape[1], weight=weight, bias=bias)

    def moved(point: str, k: int, sense: int) -> str:
        """The point carried by joint `k`, about its axis at position zero."""
        axis, anchor = data.xaxis[rig.joint_ids[k]], data.xanchor[rig.joint_ids[k]]
        amount = wires.scale(wires.select(position, [k] * 3), sense)
        if rig.robot.joints[k].unit == "m":
            return wires.apply("add", point, wires.scale(amount, axis))
        along, cross = np.outer(axis, axis), np.cross(axis, np.eye(3))
        across = np.eye(3) - along
        turned = [
            wires.apply("multiply", wires.apply(kind, amount), linear(point, part, -anchor @ part))
            for kind, part in (("cos", across), ("sin", cross))
        ]
        return wires.apply(
            "add", linear(point, along, anchor @ across), wires.apply("add", *turned)
        )

    tips, targets = [wires.constant(tip.tolist())], [target]
    for inward, outward in zip(reversed(joints), joints, strict=True):
        tips.append(moved(tips[-1], inward, 1))
        targets.append(moved(targets[-1], outward, -1))
    pulls = []
    for k, here, there in zip(joints, reversed(tips), targets, strict=False):
        axis, anchor = data.xaxis[rig.joint_ids[k]], data.xanchor[rig.joint_ids[k]]
        error = wires.apply("add", there, wires.scale(here, -1))
        if rig.robot.joints[k].unit == "m":
            pulls.append(linear(error, axis[:, None]))
            continue
        cross = np.cross(axis, np.eye(3))
        power = wires.apply("multiply", linear(here, cross, -anchor @ cross), error)
        lever = max(float(np.linalg.norm(tip - anchor)), 0.05)
        pulls.append(linear(power, np.ones((3, 1)) / lever**2))
    return tips[-1], wires.concat(*pulls)
