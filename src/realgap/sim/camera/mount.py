"""What kind of camera a robot has, and where it is fixed."""

from dataclasses import dataclass
from typing import Literal

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown

NAME = "realgap/camera"
CHANNELS = {"colour": slice(0, 3), "depth": slice(3, 4), "both": slice(0, 4)}
Point = tuple[float, float, float]


@dataclass(frozen=True)
class Camera:
    """A pinhole with a square picture. Points are in m, in the frame of `body`."""

    kind: Literal["colour", "depth", "both"]
    body: str  # a link, or "world"
    position: Point  # of the lens
    target: Point  # at the middle of the picture
    up: Point = (0.0, 0.0, 1.0)  # a direction that points up in the picture
    field: float = 70.0  # degrees from top to bottom
    size: int = 64  # pixels a side

    def __post_init__(self) -> None:
        if self.kind not in CHANNELS:
            raise unknown("kind of camera", self.kind, CHANNELS)
        for name in ("position", "target", "up"):  # Arrays would not compare or hash.
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        ahead = np.subtract(self.target, self.position)
        if not np.linalg.norm(ahead) > 1e-6:
            raise InputError(
                "The camera looks at its own lens. Move `camera_target` away from "
                "`camera_position`, under [task] in realgap.toml."
            )
        lengths = np.linalg.norm(ahead) * np.linalg.norm(self.up)
        if not np.linalg.norm(np.cross(ahead, self.up)) > 1e-3 * lengths:
            raise InputError(
                "The camera's up lies along its line of sight. Set `camera_up`, under [task] in "
                "realgap.toml, to a direction across it."
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        """Rows from the top, columns, and channels: red, green, blue and depth, as it has them."""
        return self.size, self.size, len(range(4)[CHANNELS[self.kind]])

    @property
    def axes(self) -> np.ndarray:
        """Its right, up and backward directions in the body's frame, as columns."""
        back = np.subtract(self.position, self.target)
        right = np.cross(self.up, back)
        axes = np.column_stack([right, np.cross(back, right), back])
        return axes / np.linalg.norm(axes, axis=0)

    def add_to(self, spec: mujoco.MjSpec) -> None:
        """Give the scene a MuJoCo camera called "realgap/camera"."""
        bodies = {body.name: body for body in spec.bodies}
        if self.body not in bodies:
            raise unknown("link", self.body, bodies, "`camera_body` under [task] in realgap.toml")
        quat = np.zeros(4)
        mujoco.mju_mat2Quat(quat, self.axes.ravel())
        camera = bodies[self.body].add_camera(name=NAME, pos=self.position, quat=quat)
        # The model's defaults may make cameras track a body, or turn them another way.
        camera.fovy, camera.mode = self.field, mujoco.mjtCamLight.mjCAMLIGHT_FIXED
        camera.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
