"""What `lift` and `insert` share: an arm with a gripper, at a table."""

from glob import escape
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.sim.camera import Camera
from realgap.sim.objects import add_table, touches
from realgap.sim.rig import LONGEST_STEP, Rig, Scene
from realgap.sim.variation import between
from realgap.tasks.gripper import Gap, Gripper
from realgap.tasks.kinematics import chain
from realgap.tasks.settings import TaskSettings
from realgap.tasks.task import ASSUMED, VARIED, State
from realgap.tasks.tool import BRAKING
from realgap.tasks.workspace import Workspace

ROBOT = {"control": "position", "rate": 25.0}  # what `init` uses, unless told otherwise
# No policy can sense an encoder's zero, so the arm must be calibrated this well.
CALIBRATED = {"rad": 0.005, "m": 0.0005}
LIMPEST = {"rad": 8.0, "m": 500.0}  # N m/rad and N/m, about a hobby servo's
FIRMEST = 60.0  # N between the fingers
LEARNING: dict[str, Any] = {
    "robots": 128,
    "horizon": 16,
    "minibatches": 4,
    "episode": 3.0,
    "critic": [64, 64],
    "discount": 0.96,
    "exploration": 0.5,
    "stop_at": 0.98,
}


def gripper_of(robot: Robot, settings: TaskSettings) -> Gripper:
    if robot.floating:
        raise InputError('This task needs a fixed base. Set base = "fixed" in realgap.toml.')
    return Gripper(robot, settings)


def firm_gains(robot: Robot, settings: TaskSettings) -> dict[str, dict[str, float]]:
    """`kp` and `kd` for the servos that could not grip, or hold against a touch.

    Gains that are guessed from a link's own inertia leave a light wrist or finger limp.
    """
    gripper, least = Gripper(robot, settings), [LIMPEST[joint.unit] for joint in robot.joints]
    strokes = dict(zip(gripper.motors, np.abs(gripper.open - gripper.closed), strict=True))
    kp = {}
    for k, (motor, floor) in enumerate(zip(robot.actuators, least, strict=False)):
        if k in strokes:  # FIRMEST at the full opening
            floor = FIRMEST * gripper.opening / strokes[k] ** 2 / len(strokes)
        if motor.mode == "position" and motor.kp < floor:
            kp[motor.name] = float(f"{floor:.2g}")
    return {"kp": kp, "kd": {name: float(f"{0.04 * gain:.2g}") for name, gain in kp.items()}}


class Arm:
    """Its pads are parallel at `gap`. Its tool is `point`, of the world with the robot at home."""

    def __init__(
        self,
        gripper: Gripper,
        settings: TaskSettings,
        timestep: float | None,
        gap: float,
        point: np.ndarray,
        further: Scene | None = None,
        camera: Camera | None = None,
        braking: float = BRAKING,
    ) -> None:
        def scene(spec: mujoco.MjSpec) -> None:
            gripper.add_to(spec, gap, point)
            add_table(spec)
            for motor in gripper.robot.actuators[: len(gripper.robot.joints)]:
                joint = spec.joint(motor.name)  # With no rotor at all, a servo rattles in contact.
                joint.armature = joint.armature or LONGEST_STEP * (
                    motor.kd + LONGEST_STEP * motor.kp
                )
            if further:
                further(spec)

        robot, self.gripper, self.settings = gripper.robot, gripper, settings
        self.braking = braking
        self.rig = Rig(robot, timestep, scene, camera=camera)
        self.site = self.rig.model.site("realgap/tip").id
        self.joints = chain(self.rig, self.site)
        motors = [robot.actuators[k] for k in self.joints]
        if len(motors) < 3 or any(m.passive or m.mode != "position" for m in motors):
            raise InputError(
                f"This task needs three or more joints that move {settings.tip_body}, all driven "
                'by position. In realgap.toml, set control = "position" and check `passive`.'
            )
        beyond = max(float((point - gripper.tip) @ gripper.axes[:, 2]), 0)
        self.space = Workspace(self.rig, self.site, beyond, braking)
        turns, slides = (between(-CALIBRATED[unit], CALIBRATED[unit]) for unit in ("rad", "m"))
        zeros = {
            f"sensor/{escape(j.name)}.position/zero": slides for j in robot.joints if j.unit == "m"
        }
        self.assumed = ASSUMED | zeros
        self.varied = VARIED | {"sensor/*.position/zero": turns} | zeros

    def point(self, state: State) -> np.ndarray:
        return state.sim.batch.site_xpos[:, self.site]

    def tilt(self, state: State) -> np.ndarray:
        """One less the cosine of the tool's angle from straight down."""
        return 1 + state.sim.batch.bind("site_xmat")[:, self.site].reshape(-1, 9)[:, 8]

    def track(self, state: State) -> None:
        """Call it after each step, to note the tool's "speed" in m/s."""
        point, before = self.point(state), state.note("tool", 3)
        moved = np.linalg.norm(point - before, axis=1) * (state.step > 1)
        state.notes["speed"], before[:] = moved / self.rig.robot.period, point

    def squeeze(self, state: State) -> np.ndarray:
        """(episodes, 2): each finger's force on the object, in N."""
        return touches(state.sim.batch)[:, :2]

    def pressing(self, state: State) -> np.ndarray:
        """The force on the table and on whatever is fixed to it, in N."""
        return touches(state.sim.batch)[:, 2:].sum(axis=1)

    def ready(self, gap: float) -> dict[str, float]:
        """Where a run begins, by joint."""
        positions = self._with_fingers(self.space.ready[None], gap)[0]
        return {j.name: float(x) for j, x in zip(self.rig.robot.joints, positions, strict=True)}

    def grip(self, commands: np.ndarray) -> dict[str, float]:
        pairs = zip(self.gripper.motors, commands.tolist(), strict=True)
        return {self.rig.robot.actuators[k].name: command for k, command in pairs}

    def start(
        self,
        state: State,
        ids: np.ndarray,
        positions: np.ndarray,
        gap: Gap,
        grip: np.ndarray,
        pose: np.ndarray,
    ) -> None:
        """Begin with the fingers `gap` apart and commanded to `grip`, and the object at `pose`."""
        rig, (qpos, qvel) = state.sim.rig, state.poses(ids)
        qpos[:, rig.qpos], qpos[:, rig.object_qpos] = self._with_fingers(positions, gap), pose
        command = np.zeros((len(ids), len(rig.robot.actuators)))
        command[:, : len(rig.qpos)] = qpos[:, rig.qpos] * rig.mode("position")[: len(rig.qpos)]
        command[:, self.gripper.motors] = grip
        state.sim.start(ids, qpos, qvel, command[:, state.sim.driven])

    def _with_fingers(self, positions: np.ndarray, gap: Gap) -> np.ndarray:
        whole = self.gripper.positions(np.broadcast_to(gap, len(positions)))
        whole[:, self.joints] = positions[:, self.joints]
        return whole
