"""A camera on the robot: where it is, what it sees, and what is wrong with its pictures."""

from realgap.sim.camera.looks import LOOKS
from realgap.sim.camera.mount import Camera

__all__ = ["LOOKS", "Camera"]
