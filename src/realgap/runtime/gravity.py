"""The torques that hold a robot's weight, from a kinematic tree that needs no simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.robot import Joint


@dataclass(frozen=True)
class Body:
    """What a joint carries before any further joint. Vectors are the world's, at home."""

    joint: str
    parent: str  # the joint before it, or "" at the base
    axis: Sequence[float]
    anchor: Sequence[float]  # m
    centre: Sequence[float]  # m, of mass
    weight: Sequence[float]  # N


def gravity_torques(
    bodies: Sequence[Body], joints: Sequence[Joint], poses: np.ndarray
) -> np.ndarray:
    """What each joint must give to stay at `poses`, (poses, joints). Parents come first."""
    column, torques = {joint.name: k for k, joint in enumerate(joints)}, np.zeros(poses.shape)
    # By joint: its body's rotation and shift from home, and the joints that bear it.
    frames: dict[str, tuple[np.ndarray, np.ndarray, list]] = {}
    for body in bodies:
        turn, shift, bearers = frames.get(body.parent, (np.eye(3), np.zeros(3), []))
        k = column[body.joint]
        axis, anchor = turn @ np.array(body.axis), turn @ np.array(body.anchor) + shift
        travel = (poses[:, k] - joints[k].home)[:, None]
        if joints[k].unit == "m":
            shift = shift + travel * axis
        else:  # Rodrigues' formula
            cross, angle = np.cross(np.eye(3), body.axis), travel[..., None]
            turn = turn @ (np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross)
            shift = anchor - turn @ np.array(body.anchor)
        frames[body.joint] = turn, shift, (bearers := [*bearers, (k, axis, anchor)])
        centre = turn @ np.array(body.centre) + shift
        for k, axis, anchor in bearers:
            load = body.weight if joints[k].unit == "m" else np.cross(centre - anchor, body.weight)
            torques[:, k] -= np.sum(axis * load, axis=-1)
    return torques
