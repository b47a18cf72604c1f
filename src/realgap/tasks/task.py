"""What a task is, and what all tasks share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Interface, Wiring
from realgap.core.robot import Robot
from realgap.core.vision import Shape
from realgap.sim import lidar
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.sim.variation import Spread, between, scaled, shifted
from realgap.tasks.settings import TaskSettings


@dataclass(eq=False)
class State:
    """The truth about a batch of episodes. Arrays have one row an episode."""

    sim: Simulator
    rng: np.random.Generator
    training: bool  # Tests start as the task says. Training may start wherever helps.
    step: np.ndarray  # control steps since the episode began
    good_for: np.ndarray  # s for which the task's `good` has held without a break
    goal: np.ndarray
    action: np.ndarray  # from -1 to 1
    last_action: np.ndarray
    difficulty: float = 1.0  # from 0 to 1, while a curriculum runs
    notes: dict[str, np.ndarray] = field(default_factory=dict)

    def note(self, name: str, *shape: int) -> np.ndarray:
        """An array of the task's own, with one row an episode. It starts as zeros."""
        return self.notes.setdefault(name, np.zeros((len(self.step), *shape)))

    def poses(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions at home and no velocity, to change and then give to `sim.start`."""
        return np.tile(self.sim.rig.home, (len(ids), 1)), np.zeros_like(self.sim.qvel[ids])

    @property
    def jolted(self) -> np.ndarray:
        """Set it where chance changed the goal or the state, so that no action takes the blame."""
        return self.note("jolted")

    @property
    def time(self) -> np.ndarray:
        return self.step * self.sim.rig.robot.period


Term = Callable[[State], np.ndarray]  # one number an episode


@dataclass(frozen=True, eq=False)
class Sight:
    """How a task runs with a camera in place of a tracker.

    `interface` has the memory and the observation of the task's own, and no tracked channel. Its
    `observe` lacks the operations from "image" and "view" to "seen", which a student supplies.
    "view" holds the world's up in the camera's frame, the camera's height, and the joints'
    positions. "seen" is the object's position in the camera's frame, in m: x to the right,
    y up and z backward.
    """

    interface: Interface
    seen: Term  # the truth of "seen"


@dataclass(frozen=True, eq=False)
class Task:
    """Goals, starts, reward terms and endings. Success is judged apart from the reward.

    An episode succeeds if it never `failed`, and `good` held for its last `hold` seconds.
    """

    rig: Rig
    interface: Interface
    start: Callable[[State, np.ndarray], None]  # calls `state.sim.start` for these episodes
    terms: Mapping[str, tuple[float, Term]]  # by name: the weight and the function
    good: Term
    hold: float = 2.0  # s
    seconds: float = 10.0
    failed: Term = lambda state: np.zeros(len(state.step), bool)
    update: Callable[[State], None] = lambda state: None  # after each step: goals and pushes
    privileged: Term = lambda state: np.zeros((len(state.step), 0))  # only the critic sees it
    metrics: Mapping[str, Term] = field(default_factory=dict)  # averaged over all steps
    assumed: Mapping[str, Spread] = field(default_factory=dict)  # where no log says
    varied: Mapping[str, Spread] = field(default_factory=dict)  # on top of a fit
    learning: Mapping[str, Any] = field(default_factory=dict)  # its defaults for [train]
    quick_rig: Rig | None = None  # with simpler contacts, for training
    mirror: tuple[np.ndarray, np.ndarray] | None = None  # matrices: observation and action
    # Given the `World` that it will train in, an interface of the same shape that suits it.
    tailor: Callable[[Any], Interface] | None = None
    criterion: str = ""  # success in words, for the report
    feet: tuple[str, ...] = ()  # the geoms that it stands on
    # By name: the task with goals or terrain that training never meets, and the same interface.
    harder: Mapping[str, Callable[[], "Task"]] = field(default_factory=dict)
    # The interface of checkpoints that do not hold their own, if it is not today's.
    formerly: Callable[[], Interface] | None = None
    doubt: Callable[[Any], str] = lambda world: ""  # why training in a `World` may be in vain
    sight: Sight | None = None  # if the project has a camera
    ready: Mapping[str, float] = field(default_factory=dict)  # joints that start away from home
    grip: Mapping[str, float] = field(default_factory=dict)  # a gripper's motors' first commands


# What to expect of a drawing, and how far one real robot differs from day to day. An armature,
# friction or damping that it leaves at zero is sized from the robot instead: see `sim.unstated`.
ASSUMED = {
    "body/*/mass": scaled(0.15),
    "joint/*/armature": scaled(0.3),
    "joint/*/friction": scaled(0.5),
    "joint/*/damping": scaled(0.5),
    "motor/*/gain": scaled(0.15),
    "motor/*/delay": between(0, 0.02, shared=True),
    "sensor/*.position/zero": shifted(0.01),
    "sensor/*.position/noise": between(0, 0.001),
    "sensor/*.velocity/noise": between(0, 0.1),
}
IMU = {
    "sensor/imu.gyro_*/noise": between(0.005, 0.05),
    "sensor/imu.gyro_*/drift": between(0, 0.01),
    "sensor/imu.gyro_*/warm_up": shifted(0.01),
    "sensor/imu.quat_*/noise": between(0, 0.003),
    "imu/tilt_*": shifted(0.015),
}
VARIED = {
    "body/*/mass": scaled(0.03),
    "joint/*/friction": scaled(0.25),
    "joint/*/damping": scaled(0.25),
    "motor/*/gain": scaled(0.05),
    "motor/*/delay": shifted(0.003, shared=True),
    "sensor/*.position/zero": shifted(0.005),
    "sensor/*.position/noise": scaled(0.5),
    "sensor/*.velocity/noise": scaled(0.5),
}


def wiring(
    rig: Rig, settings: TaskSettings, goals: Sequence[str] = (), image: Shape | None = None
) -> Wiring:
    """A start on the interface, which offers only the channels that the robot has."""
    robot, patterns = rig.robot, settings.channels or ["*"]
    if not robot.driven:
        raise InputError("No joint is driven. Check `passive` and `control` in realgap.toml.")
    channels = [
        c for c in (*rig.channels, *lidar.CHANNELS) if any(fnmatchcase(c, p) for p in patterns)
    ]
    commands = [f"{actuator.name}.command" for actuator in robot.driven]
    return Wiring(channels, goals, commands, robot.period, image)


def joint_state(wires: Wiring, robot: Robot) -> tuple[str, str]:
    """Positions and velocities. Where a velocity is not measured, the position's change serves."""
    position = wires.read([f"{joint.name}.position" for joint in robot.joints])
    measured = [f"{joint.name}.velocity" for joint in robot.joints]
    velocity = (
        wires.read(measured) if set(measured) <= set(wires.channels) else wires.rate(position)
    )
    return wires.name(position, "position"), wires.name(velocity, "velocity")


def limits(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest command of each driven actuator."""
    for actuator in robot.driven:
        if not np.isfinite(actuator.limits).all():
            raise InputError(
                f"Nothing limits the command of {actuator.name}. "
                "Set `max_effort` under [robot] in realgap.toml, or give the joint a range."
            )
    low, high = np.array([actuator.limits for actuator in robot.driven]).T
    return low, high


def with_history(wires: Wiring, sensed: str, steps: int) -> list[str]:
    return [sensed, wires.past(sensed, steps)] if steps else [sensed]
