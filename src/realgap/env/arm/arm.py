"""An arm's scene, its starts, and what may be assumed of it."""

from dataclasses import replace
from functools import partial
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.env.arm.gripper import Gap, Gripper
from realgap.env.arm.hand import BareHand, hand_of
from realgap.env.arm.workspace import Workspace
from realgap.env.change import Change
from realgap.env.kinematics import BRAKING, Tool, chain, site_id
from realgap.env.mdp.observations import held_positions
from realgap.env.mdp.randomization import ASSUMED, calibrated
from realgap.env.settings import TaskSettings
from realgap.env.signals import ControlStep, wired_once
from realgap.env.state import Array, State
from realgap.sim.camera import Camera
from realgap.sim.rig import LONGEST_STEP
from realgap.sim.scene import Scene

LIMPEST = {"rad": 8.0, "m": 500.0}  # N m/rad and N/m, about a hobby servo's
FIRMEST = 60.0  # N between the fingers


def firm_gains(robot: Robot, settings: TaskSettings) -> dict[str, dict[str, float]]:
    """`kp` and `kd` for the servos that could not grip, or hold against a touch.

    Gains that are guessed from a link's own inertia leave a light wrist or finger limp.
    """
    gripper, least = hand_of(robot, settings), [LIMPEST[joint.unit] for joint in robot.joints]
    strokes = dict(zip(gripper.motors, np.abs(gripper.open - gripper.closed), strict=True))
    kp = {}
    for k, (motor, floor) in enumerate(zip(robot.actuators, least, strict=False)):
        if k in strokes:  # FIRMEST at the full opening
            floor = FIRMEST * gripper.opening / strokes[k] ** 2 / len(strokes)
        if motor.mode == "position" and motor.kp < floor:
            kp[motor.name] = float(f"{floor:.2g}")
    return {"kp": kp, "kd": {name: float(f"{0.04 * gain:.2g}") for name, gain in kp.items()}}


class Arm:
    """A gripper whose pads are parallel at `gap`, with a tool at `point` of the world at home.

    Its `scene` adds a table, the site "tip", any camera that the settings ask for, and the contact
    sensors "finger0" and "finger1" on the first object. `space` is where it can work.
    """

    def __init__(
        self,
        scene: Scene,
        settings: TaskSettings,
        gripper: Gripper | BareHand,
        gap: float,
        point: np.ndarray,
        braking: float = BRAKING,
    ) -> None:
        robot, self.gripper, self.settings, self.braking = scene.robot, gripper, settings, braking
        scene = replace(scene, solids=partial(gripper.add_to, gap=gap, point=point)).with_table()
        for k, finger in enumerate(gripper.finger_names):
            scene = scene.with_contact_sensor(f"finger{k}", finger, *scene.objects[:1])
        self.scene = scene.edited(partial(_add_rotors, robot)).with_camera(self._camera(point))
        self.joints = chain(self.scene.rig, site_id(self.scene.rig, "tip"))
        motors = [robot.actuators[k] for k in self.joints]
        if len(motors) < 3 or any(m.passive or m.mode != "position" for m in motors):
            raise InputError(
                f"This task needs three or more joints that move {settings.tip_body}, all driven "
                'by position. In realgap.toml, set control = "position" and check `passive`.'
            )
        beyond = max(float((point - gripper.tip) @ gripper.axes[:, 2]), 0)
        self.space = Workspace(self.scene, beyond, braking)
        self.varied = calibrated(robot, 0.005, 0.0005)
        self.assumed = ASSUMED | dict(list(self.varied.items())[1:])  # Hinges keep a wider one.

    def begins(self, gap: float, grip: np.ndarray) -> dict[str, Any]:
        """For `compose`: where a run on the robot begins, and the gripper's first commands."""
        robot, positions = self.scene.robot, self._with_fingers(self.space.ready, np.array(gap))
        ready = zip(robot.joints, positions.tolist(), strict=True)
        motors = zip(self.gripper.motors, grip.tolist(), strict=True)
        return {
            "ready": {joint.name: position for joint, position in ready},
            "grip": {robot.actuators[k].name: command for k, command in motors},
        }

    def start(self, state: State, positions: Array, gap: Gap, grip: Array, **more: Any) -> Change:
        """These poses, with the fingers `gap` apart and commanded to `grip`."""
        robot, motors = self.scene.robot, self.gripper.motors
        positions = self._with_fingers(positions, gap + state.xp.zeros(state.count))
        every = np.eye(len(robot.actuators))[:, [not a.passive for a in robot.actuators]]
        held = self.scene.rig.mode("position") & ~np.isin(range(len(every)), motors)
        command = positions @ (every * held[:, None])[: len(robot.joints)] + grip @ every[motors]
        return Change(positions, command=command, **more)

    def tool(self, step: ControlStep) -> Tool:
        """The site "tip", in the control step."""
        return _tool(step, self.braking)

    def _with_fingers(self, positions: Array, gap: Gap) -> Array:
        own = np.isin(range(positions.shape[-1]), self.joints)
        return positions * own + self.gripper.positions(gap) * ~own

    def _camera(self, middle: np.ndarray) -> Camera | None:
        """By default it sits beside the hand, and looks down past the `middle` of the fingers."""
        gripper, settings = self.gripper, self.settings
        if not settings.camera:
            return None
        if isinstance(gripper, BareHand):
            raise InputError("A camera needs a gripper. Remove `camera` in realgap.toml.")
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


@wired_once
def _tool(step: ControlStep, braking: float) -> Tool:
    return Tool(step, "tip", held_positions(step), braking)


def _add_rotors(robot: Robot, spec: mujoco.MjSpec) -> None:
    """With no rotor inertia at all, a servo rattles in contact."""
    for motor in robot.actuators[: len(robot.joints)]:
        joint = spec.joint(motor.name)
        joint.armature = joint.armature or LONGEST_STEP * (motor.kd + LONGEST_STEP * motor.kp)
