"""Where a task's camera is, and how what it sees becomes a place in the world."""

from typing import Any

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.interface import Wiring
from realgap.sim.camera import Camera
from realgap.sim.camera.mount import NAME
from realgap.sim.rig import Rig
from realgap.tasks.gripper import Gripper
from realgap.tasks.kinematics import at_zero
from realgap.tasks.settings import TaskSettings
from realgap.tasks.task import State
from realgap.tasks.tool import bilinear, carry, linear


def camera(gripper: Gripper, settings: TaskSettings, middle: np.ndarray) -> Camera | None:
    """By default it sits beside the hand, and looks down past the `middle` of the fingers."""
    if not settings.camera:
        return None
    hand, (_, side, along) = gripper.model.body(gripper.hand).name, gripper.axes.T
    place: list[Any] = [settings.camera_position, settings.camera_target, settings.camera_up]
    if (body := settings.camera_body or hand) == hand:
        lens, target = middle - 0.09 * along + 0.045 * side, middle + 0.04 * along
        usual = [*map(gripper.in_hand, (lens, target, lens + side))]
        usual[2] -= usual[0]
        place = [given or own for given, own in zip(place, usual, strict=True)]
    elif not all(place[:2]):
        raise InputError(
            f"A camera on {body} needs `camera_position` and `camera_target`, under [task] in "
            "realgap.toml."
        )
    position, target, up = ((0.0, 0.0, 1.0) if point is None else point for point in place)
    field, size = settings.camera_field, settings.camera_size
    return Camera(settings.camera, body, position, target, up, field, size)


def found(wires: Wiring, rig: Rig, position: str) -> str:
    """The point "seen", in the world. Names "view": up in the camera's frame, and its height."""
    lens, data = rig.model.camera(NAME), at_zero(rig)
    frame = np.eye(4)
    frame[:3] = np.column_stack([data.cam_xmat[lens.id].reshape(3, 3), data.cam_xpos[lens.id]])
    motion, _ = carry(wires, rig, lens.bodyid[0], position)
    pose = linear(wires, lambda m: m.reshape(3, 4) @ frame, motion)
    wires.name(wires.concat(wires.select(pose, range(8, 12)), position), "view")
    wires.sizes["seen"] = 3
    point = wires.concat("seen", wires.constant([1.0]))
    return bilinear(wires, lambda p, x: p.reshape(3, 4) @ x, pose, point)


def seen(state: State, points: np.ndarray) -> np.ndarray:
    """Points of the world, from a camera that is mounted exactly as the project says."""
    model, batch = state.sim.rig.model, state.sim.batch
    lens = model.camera(NAME)
    origin, axes = (batch.bind(field)[:, lens.bodyid[0]] for field in ("xpos", "xmat"))
    local = np.einsum("ni,nij->nj", points - origin, axes.reshape(-1, 3, 3))
    return rotation.unrotate(lens.quat[None], local - lens.pos)
