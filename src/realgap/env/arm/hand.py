"""What an arm ends in, when that need not be a gripper."""

import re
from typing import Any

import mujoco
import numpy as np

from realgap.core.robot import Robot
from realgap.env import anatomy
from realgap.env.arm.gripper import Gap, Gripper, _fingers, _lineage, _snapped, find_gripper
from realgap.env.settings import TaskSettings
from realgap.sim import contacts
from realgap.sim.objects import GRIPS, harden, harden_arm

ROD = 0.01, 0.04  # m: the radius and length of what stands in for a hand that has no solid shape


def find_hand(robot: Robot) -> dict[str, Any]:
    """As `find_gripper` if the arm has fingers, and otherwise the tip of its last link."""
    model, _ = anatomy.compiled(robot)
    last = model.body(anatomy.last_link(robot)[0])
    forked = any(len(_fingers(model, link)) > 1 for link in _lineage(model, last.id)[1:4])
    names = f"{last.name} {model.joint(last.jntadr[0]).name}"
    if forked or re.search("finger|jaw|grip|claw", names, re.IGNORECASE):
        return find_gripper(robot)
    return dict(zip(("tip_body", "tip"), anatomy.tool_tip(robot), strict=True))


def hand_of(robot: Robot, settings: TaskSettings) -> "Gripper | BareHand":
    """A `Gripper` if `tip_body` carries fingers, and otherwise a `BareHand`."""
    model, _ = anatomy.compiled(robot)
    hand = model.body_weldid[anatomy.tip_link(model, settings)]
    return (Gripper if hand and len(_fingers(model, hand)) else BareHand)(robot, settings)


class BareHand:
    """Serves as a `Gripper` with no fingers. It touches things with its own solid shapes.

    It points from its last joint through `tip`, and its own `tip` is where those shapes end.
    """

    def __init__(self, robot: Robot, settings: TaskSettings) -> None:
        anatomy.require_base(robot, "fixed", "This task")
        self.robot, (self.model, self._data) = robot, anatomy.compiled(robot)
        model, data = self.model, self._data
        body, point = anatomy.tip_of(robot, settings)
        self.hand = hand = model.body_weldid[model.body(body).id]
        tip = data.body(body).xpos + data.body(body).xmat.reshape(3, 3) @ point
        joint = data.joint(max(model.body_jntadr[hand], 0))
        out = tip - joint.xanchor
        along = _snapped(out if np.linalg.norm(out) > 1e-3 else joint.xaxis, data.xmat[hand])
        across = np.cross(along, np.eye(3)[np.abs(along).argmin()])
        across /= np.linalg.norm(across)
        self.axes = np.column_stack([across, np.cross(along, across), along])
        self._solids = anatomy.solid_geoms(model, hand)

        def reach(way: np.ndarray) -> float:
            return max(contacts.extent(model, data, geom, way) for geom in self._solids) - tip @ way

        self.tip, self.radius = tip, ROD[0]
        if len(self._solids):
            self.tip = tip + along * reach(along)
            self.radius = min(reach(way) + reach(-way) for way in self.axes.T[:2]) / 2
        self.finger_names: list[str] = []
        self.motors: list[int] = []
        self.opening, self.open, self.closed = 0.0, np.zeros(0), np.zeros(0)
        self._home = np.array([joint.home for joint in robot.joints])
        servos = [actuator.mode == "position" for actuator in robot.actuators]
        self.resting = np.resize(self._home, len(servos)) * servos

    def positions(self, gap: Gap) -> np.ndarray:
        """Of all the robot's joints."""
        return self._home

    def add_to(self, spec: mujoco.MjSpec, gap: float, point: np.ndarray) -> None:
        """The site "realgap/tip" at `point`, and a rod if the hand has no solid shape."""
        harden_arm(spec, {self.model.geom(geom).name: True for geom in self._solids})
        frame, quat = self._data.xmat[self.hand].reshape(3, 3), np.zeros(4)
        mujoco.mju_mat2Quat(quat, (frame.T @ self.axes).ravel())
        body, origin = spec.body(self.model.body(self.hand).name), self._data.xpos[self.hand]
        body.add_site(name="realgap/tip", pos=(point - origin) @ frame, quat=quat)
        if not len(self._solids):
            centre = (self.tip - self.axes[:, 2] * ROD[1] / 2 - origin) @ frame
            rod = body.add_geom(name="realgap/rod", pos=centre, quat=quat)
            rod.type, rod.size = mujoco.mjtGeom.mjGEOM_CAPSULE, [ROD[0], ROD[1] / 2 - ROD[0], 0]
            rod.mass, rod.group, rod.meshname, rod.material = 0, 0, "", ""
            harden(rod, GRIPS, 0, priority=150)
