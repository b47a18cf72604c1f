"""Grasp an object on the table, and hold it up."""

from functools import partial
from typing import Any

import numpy as np

from realgap.core.interface import Interface, Wiring
from realgap.core.robot import Robot
from realgap.sim import objects
from realgap.sim.camera import LOOKS
from realgap.sim.rig import TRACKED
from realgap.sim.variation import Spread, between, shifted
from realgap.tasks import arm as arms
from realgap.tasks import gripper as grippers
from realgap.tasks import sight, terms
from realgap.tasks.funnel import Funnel
from realgap.tasks.settings import TaskSettings
from realgap.tasks.steering import steered
from realgap.tasks.task import Sight, State, Task, wiring
from realgap.tasks.workspace import along

ROBOT, guess = arms.ROBOT, grippers.guess
HIGH = 0.05  # m above where the object lay
NEAR = 0.02  # m from the middle of the open fingers, at which the object counts as reached
MIDDLE = 0.8  # of their opening, at which that middle is taken
TOUCH = 0.05  # N
SPEED = 0.2  # m/s at a full action
WAY = Funnel(throat=0.015, slope=2.0, height=0.05)
TRAINED = {"object/shape": between(0, 3), "object/height": between(0.8, 1.5)}
UNSEEN = {"object/shape": between(3, 4.99), "object/height": between(1.2, 1.7)}
OBJECTS = {
    "object/length": between(1, 1.3),
    "object/mass": Spread(log_uniform=(0.01, 0.12)),
    "object/friction": between(0.5, 1.2),
    "sensor/object.*/zero": shifted(0.003),
    "sensor/object.*/noise": between(0, 0.002),
    "sensor/object.*/delay": between(0, 0.05, shared=True),
}
LEARNING: dict[str, Any] = arms.LEARNING | {"steps": 600_000}


def lift(
    robot: Robot, settings: TaskSettings, timestep: float | None = None, shapes: dict = TRAINED
) -> Task:
    gripper = arms.gripper_of(robot, settings)
    opening = gripper.opening
    middle = gripper.between(MIDDLE * opening, -0.15 * opening)
    camera = sight.camera(gripper, settings, middle)
    arm = arms.Arm(gripper, settings, timestep, 0.4 * opening, middle, camera=camera)
    rig, space = arm.rig, arm.space
    low, high = (space.poses(1, heights) for heights in ((0.012, 0.03), (0.03, 2 * HIGH)))

    def start(state: State, ids: np.ndarray) -> None:
        rng, count = state.rng, len(ids)
        shape, half = objects.extents(state.sim.values, ids)
        lying = np.isin(shape, [objects.CAPSULE, objects.ELLIPSOID])
        state.note("rest")[ids] = rest = np.where(lying, half[:, 0], half[:, 2])
        yaw, pitch = rng.uniform(0, np.pi, count), lying * np.pi / 4  # halves of the angles
        quat = [np.cos(yaw), -np.sin(yaw), np.cos(yaw), np.sin(yaw)]
        quat = np.array(quat) * [np.cos(pitch), np.sin(pitch), np.sin(pitch), np.cos(pitch)]
        pose = np.column_stack([space.spots(rng, count), rest, *quat])
        pick = rng.integers(len(low[0]), size=count)
        positions, gap = space.starts[0][pick], np.full(count, opening)
        # In training some start around the object and some hold it, so that all is learned at once.
        around, holding = rng.integers(6, size=count) * state.training == [[1], [2]]
        positions[around], pose[around, :2] = low[0][pick[around]], low[1][pick[around], :2]
        positions[holding], gap[holding] = high[0][pick[holding]], 2 * half[holding, 0]
        aside = gripper.middle(gap) - gripper.middle(MIDDLE * opening)
        pose[holding] = along(high[1][pick], 0, aside)[holding]
        grip = np.where(holding[:, None], gripper.closed, gripper.open)
        arm.start(state, ids, positions, gap, grip, pose)
        state.note("spot", 2)[ids], state.note("closest")[ids] = pose[:, :2], np.inf

    def place(state: State) -> np.ndarray:
        return state.sim.qpos[:, state.sim.rig.object_qpos[:3]]

    def distance(state: State) -> np.ndarray:
        return np.linalg.norm(place(state) - arm.point(state), axis=1)

    def height(state: State) -> np.ndarray:
        return place(state)[:, 2] - state.notes["rest"]

    def held(state: State) -> np.ndarray:
        return arm.squeeze(state).min(axis=1) > TOUCH

    def strayed(state: State) -> np.ndarray:
        return np.linalg.norm(place(state)[:, :2] - state.notes["spot"], axis=1)

    def approach(state: State) -> np.ndarray:
        away = place(state) - arm.point(state)
        far = np.where(held(state), np.abs(away[:, 2]), WAY(away))
        return np.exp(-far / 0.1) / 2 + np.exp(-far / NEAR) / 2

    def haste(state: State) -> np.ndarray:
        """A quick finger knocks the object away."""
        near = np.exp(-distance(state) / 0.04) * ~held(state)
        return near * np.minimum(state.notes["speed"] / 0.1, 2) ** 2

    def shut_early(state: State) -> np.ndarray:
        return (1 + state.action[:, -1]) / 2 * np.clip(distance(state) / NEAR - 1, 0, 1)

    def update(state: State) -> None:
        arm.track(state)
        state.notes["closest"] = np.minimum(state.notes["closest"], distance(state))

    def privileged(state: State) -> np.ndarray:
        half = objects.extents(state.sim.values, state.sim.everyone)[1]
        touch = np.tanh(objects.touches(state.sim.batch))
        away = place(state) - arm.point(state)
        return np.column_stack([away, height(state), touch, held(state), half, strayed(state)])

    def interface(wires: Wiring) -> Interface:
        def aim(position: str) -> str:
            found = sight.found(wires, rig, position) if wires.image else wires.read(TRACKED)
            return wires.held(found)

        return steered(arm, wires, SPEED, aim, WAY)

    tracked = settings.model_copy(update={"channels": [*(settings.channels or "*"), *TRACKED]})
    seeing, looks = None, dict(LOOKS) if camera else {}
    if camera:
        sighted = interface(wiring(rig, settings, image=camera.shape))
        seeing = Sight(sighted, lambda state: sight.seen(state, place(state)))
    if settings.camera == "depth":  # Only its colour tells the object from them.
        del looks["look/distractors"]
    sized = {"object/width": between(0.29 * opening, 0.5 * opening)}
    return Task(
        rig,
        interface(wiring(rig, tracked)),
        start,
        terms={
            "approach": (1.0, approach),
            "grasp": (0.5, lambda state: held(state) * (3 + state.action[:, -1]) / 4),
            "lift": (2.0, lambda s: held(s) * np.clip(height(s) / (1.6 * HIGH), 0, 1)),
            "aloft": (0.5, lambda state: 1.0 * held(state) * (height(state) > 1.2 * HIGH)),
            "haste": (-0.4, haste),
            "shut_early": (-0.3, shut_early),
            "too_high": (-15.0, lambda s: np.clip(height(s) - 2 * HIGH, 0, 0.1)),
            "pressing": (-0.5, lambda state: np.tanh(arm.pressing(state) / 8)),
            "straying": (-4.0, strayed),
            "tilt": (-1.0, arm.tilt),
            "action_rate": (-0.05, terms.action_rate),
            "joint_limits": (-1.0, terms.joint_limits),
        },
        good=lambda state: held(state) & (height(state) > HIGH),
        hold=1.0,
        seconds=5.0,
        failed=lambda state: strayed(state) > 1.5 * space.hover,
        update=update,
        privileged=privileged,
        metrics={"reached": lambda state: 1.0 * (state.notes["closest"] < NEAR)},
        assumed=arm.assumed,
        varied=arm.varied | OBJECTS | sized | shapes | looks,
        learning=LEARNING,
        harder={"shapes never trained on": partial(lift, robot, settings, timestep, UNSEEN)},
        sight=seeing,
        grip=arm.grip(gripper.open),
        ready=arm.ready(opening),
        criterion="both fingers hold the object 5 cm above where it lay for the last 1 s of 5",
    )
