"""What `lift` and `insert` share: an arm with a gripper at a table, and how it is commanded."""

from collections.abc import Callable
from glob import escape
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Interface, Wiring
from realgap.core.robot import Robot
from realgap.sim.camera import Camera
from realgap.sim.objects import add_table, touches
from realgap.sim.rig import Rig, Scene
from realgap.sim.variation import between
from realgap.tasks.funnel import Funnel
from realgap.tasks.gripper import Gap, Gripper
from realgap.tasks.kinematics import chain
from realgap.tasks.settings import TaskSettings
from realgap.tasks.task import ASSUMED, VARIED, State, joint_state, limits, with_history
from realgap.tasks.tool import BRAKING, Tool
from realgap.tasks.workspace import Workspace

ROBOT = {"control": "position", "rate": 25.0}  # what `init` uses, unless told otherwise
# No policy can sense an encoder's zero, so the arm must be calibrated this well.
CALIBRATED = {"rad": 0.005, "m": 0.0005}
LEASH = {"rad": 0.25, "m": 0.05}  # the furthest that a servo's target may run ahead of it
SETTLING = 0.3  # s in which the tool turns back to pointing down
DITHER = 2.0  # Hz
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

    def interface(
        self,
        wires: Wiring,
        speed: float,
        aim: Callable[[str], str],
        funnel: Funnel,
        by_touch: bool = False,
    ) -> Interface:
        """`aim` is given the joints' positions, and returns where the tool should go. `speed` is
        the tool's at a full action, in m/s.

        The last action works the gripper, which stays shut in work `by_touch`. The first three move
        the tool in the world, or with joint commands, one action moves each joint.
        """
        robot, joints, period = self.rig.robot, self.joints, self.rig.robot.period
        position, velocity = joint_state(wires, robot)
        position = wires.held(position)
        tool, own = (
            Tool(wires, self.rig, self.site, position, self.braking),
            wires.select(position, joints),
        )
        straight = wires.apply("add", aim(position), wires.scale(tool.point, -1))
        away = funnel.wired(wires, straight)

        # Targets add up, so that a soft or sticky servo is pushed until it moves. How far its
        # target leads it is also all that the policy can feel of a force.
        last, started = wires.recall(len(joints)), wires.past(wires.constant([1.0] * len(joints)))
        lead = wires.apply("multiply", started, wires.apply("add", last, wires.scale(own, -1)))
        share = period / SETTLING
        back = wires.scale(own, -share, share * self.space.ready[joints])
        sensed = wires.concat(position, velocity, lead)
        observed = [*with_history(wires, sensed, self.settings.history or 0), tool.point, away]
        observed += [wires.apply("tanh", wires.scale(away, gain)) for gain in (30, 120)]
        moved = wires.apply("add", tool.point, wires.scale(wires.past(tool.point), -1))
        observed += [wires.apply("multiply", wires.select(started, range(3)), moved)]
        observed += [wires.select(straight, [2])]
        if by_touch:  # A lead that has just grown means contact, and a wiggle frees what is stuck.
            grown = wires.apply("add", lead, wires.scale(wires.low_pass(lead, 0.6), -1))
            observed += [grown, wires.low_pass("applied", 0.4), wires.clock(DITHER)]
        observed += [wires.past("applied"), tool.pointing, tool.across]
        action = funnel.slowed(wires, straight, "applied")
        if self.settings.commands == "tool":
            shift = wires.scale(wires.select(action, range(3)), speed * period)
            step = tool.joint_steps(shift, share, back)
        else:
            stride = [speed * period / (1 if robot.joints[k].unit == "m" else 0.2) for k in joints]
            step = wires.scale(wires.select(action, range(len(joints))), stride)
            hint = tool.joint_steps(away, 1, back)
            observed += [hint, wires.apply("tanh", wires.scale(hint, 15))]
        leash = np.array([LEASH[robot.joints[k].unit] for k in joints])
        ahead = wires.apply("clip", wires.apply("add", lead, step), low=-leash, high=leash)
        low, high = np.array([robot.actuators[k].limits for k in joints]).T
        targets = wires.apply("clip", wires.apply("add", own, ahead), low=low, high=high)
        wires.keep(last, targets)

        gripper, count = self.gripper, len(robot.actuators)
        weight, bias = np.zeros((len(joints) + 1, count)), np.zeros(count)
        bias[: len(robot.joints)] = [joint.home for joint in robot.joints]
        bias *= self.rig.mode("position")  # Any other servo stays home.
        weight[range(len(joints)), joints], bias[joints] = 1, 0
        weight[-1, gripper.motors] = 0 if by_touch else (gripper.closed - gripper.open) / 2
        bias[gripper.motors] = gripper.closed - weight[-1, gripper.motors]
        driven = [not actuator.passive for actuator in robot.actuators]
        parts = wires.concat(targets, wires.select("applied", [sum(driven) - 1]))
        command = wires.apply(
            "dense", parts, size=sum(driven), weight=weight[:, driven], bias=bias[driven]
        )
        return wires.finish(observed, command, *limits(robot))

    def _with_fingers(self, positions: np.ndarray, gap: Gap) -> np.ndarray:
        whole = self.gripper.positions(np.broadcast_to(gap, len(positions)))
        whole[:, self.joints] = positions[:, self.joints]
        return whole
