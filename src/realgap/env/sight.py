"""How what a camera sees becomes a place in the world."""

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.env.kinematics import at_zero, forward
from realgap.env.signals import ControlStep, Signal, concat
from realgap.env.state import Array, State, Term
from realgap.sim.camera.mount import NAME
from realgap.sim.scene import Scene


def found(step: ControlStep, position: Signal) -> Signal:
    """The point "seen", in the world. Names "view": up in the camera's frame, and its height."""
    lens, data = step.scene.rig.model.camera(NAME), at_zero(step.scene.rig)
    frame = np.eye(4)
    frame[:3] = np.column_stack([data.cam_xmat[lens.id].reshape(3, 3), data.cam_xpos[lens.id]])
    pose = forward(step, lens.bodyid[0], position)[-1][1].linear(lambda m: m.reshape(3, 4) @ frame)
    concat(pose[8:12], position).named("view")
    step.wires.sizes["seen"] = 3
    point = concat(Signal(step, "seen"), step.constant(1))
    return pose.bilinear(point, lambda p, x: p.reshape(3, 4) @ x)


def truth(scene: Scene, interface: Interface) -> Term:
    """The first object, from a camera that is mounted exactly as the project says."""
    if scene.robot.floating or "view" not in {op.output for op in interface.observe}:
        raise InputError(
            "A camera serves a fixed arm whose policy observes the first object's position. "
            "Remove `camera` under [task] in realgap.toml."
        )

    def seen(state: State) -> Array:
        lens, point = state.rig.model.camera(NAME), state.pose(scene.objects[0])[:, :3]
        origin, quat = (state.array(field)[:, lens.bodyid[0]] for field in ("xpos", "xquat"))
        return rotation.unrotate(lens.quat, rotation.unrotate(quat, point - origin) - lens.pos)

    return seen
