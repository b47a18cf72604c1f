"""Put a gripped peg into a hole that is not quite where it is said to be, and do it gently."""

from functools import partial
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.sim import objects
from realgap.sim.variation import Spread, between, shifted
from realgap.tasks import arm as arms
from realgap.tasks import gripper as grippers
from realgap.tasks import terms
from realgap.tasks.environment import World
from realgap.tasks.funnel import Funnel
from realgap.tasks.settings import TaskSettings
from realgap.tasks.steering import steered
from realgap.tasks.task import State, Task, wiring
from realgap.tasks.workspace import along

ROBOT, guess = arms.ROBOT, grippers.guess
GOALS = ("position_x", "position_y", "position_z")  # m: the hole's mouth, as it is believed to be
WIDTH, LENGTH, OUT = 0.016, 0.068, 0.036  # m: the peg, and how much of it is past the fingers
DEPTH, DEEP = 0.03, 0.018  # m: the hole, and how far in the peg's round nose must go
UNSURE = 0.003  # m, along x and along y
SPEED = 0.12  # m/s at a full action
BRAKING = 0.02  # Joints work nearly up to their stops, since a tilt of 4° wedges the peg.
WAY = Funnel(throat=0.008, slope=2.0, height=0.02, creep=0.4)
PEGS = {
    "object/shape": Spread(value=objects.CAPSULE),
    "object/width": Spread(value=WIDTH),
    "object/height": Spread(value=LENGTH / WIDTH),
    "object/mass": between(0.015, 0.05),
    "object/friction": between(0.8, 1.2),
    "hole/clearance": between(0.0003, 0.00065),  # across its flats; its corners add 0.33 mm
    "hole/friction": between(0.15, 0.5),
}
LEARNING: dict[str, Any] = arms.LEARNING | {
    "steps": 1_200_000,
    "robots": 256,
    "episode": 4.0,
    "critic": [128, 128],
    "discount": 0.975,
}


def insert(
    robot: Robot, settings: TaskSettings, timestep: float | None = None, unsure: float = UNSURE
) -> Task:
    def hole(spec: mujoco.MjSpec) -> None:
        objects.add_hole(spec, WIDTH, DEPTH)
        objects.add_touch(spec, objects.HOLE)

    gripper, limit = arms.gripper_of(robot, settings), settings.force_limit
    if settings.camera:
        raise InputError("insert works by touch. Remove `camera` under [task] in realgap.toml.")
    if gripper.opening < 1.1 * WIDTH:
        raise InputError(f"The fingers open by {gripper.opening:.3f} m, too little for the peg.")
    point = gripper.between(WIDTH, OUT)
    arm = arms.Arm(gripper, settings, timestep, WIDTH, point, hole, braking=BRAKING)
    rig, space, collar = arm.rig, arm.space, arm.rig.model.body(objects.HOLE).id

    def start(state: State, ids: np.ndarray) -> None:
        sim, count = state.sim, len(ids)
        mouth = np.column_stack([space.spots(state.rng, count, 0.7), np.full(count, DEPTH)])
        state.goal[ids] = mouth
        mouth[:, :2] += np.hstack([sim.values[f"hole/offset_{axis}"][ids] for axis in "xy"])
        state.note("mouth", 3)[ids] = sim.batch.expand("body_pos")[ids, collar] = mouth
        pick = state.rng.integers(len(space.starts[0]), size=count)
        pose = along(space.starts[1][pick], 2, LENGTH / 2)
        arm.start(state, ids, space.starts[0][pick], WIDTH, gripper.closed, pose)
        state.note("force")[ids] = 0

    def nose(state: State) -> np.ndarray:
        """From the middle of the hole's true mouth."""
        pose = state.sim.qpos[:, state.sim.rig.object_qpos]
        return along(pose, 2, -LENGTH / 2)[:, :3] - state.notes["mouth"]

    def depth(state: State) -> np.ndarray:
        x, y, z = nose(state).T
        return -z * (np.hypot(x, y) < WIDTH / 2)

    def approach(state: State) -> np.ndarray:
        far = WAY(-np.maximum(nose(state), [-1, -1, 0]))
        return np.exp(-far / 0.06) / 2 + np.exp(-far / 0.01) / 2

    def update(state: State) -> None:
        arm.track(state)
        state.notes["force"] = arm.pressing(state)

    def haste(state: State) -> np.ndarray:
        near = np.exp(-np.maximum(nose(state)[:, 2], 0) / 0.012)
        return near * np.minimum(state.notes["speed"] / 0.05, 2) ** 2

    def slipped(state: State) -> np.ndarray:
        return np.linalg.norm(nose(state) + state.notes["mouth"] - arm.point(state), axis=1)

    def privileged(state: State) -> np.ndarray:
        near = np.tanh(nose(state) / 0.01)
        return np.column_stack([near, depth(state), state.notes["force"] / limit, slipped(state)])

    def doubt(world: World) -> str:
        """Whether a servo is so stiff that its encoder's noise alone nears the force limit."""
        motor, stated = robot.actuators[arm.joints[1]], world.population.stated
        name, turns = f"motor/{motor.name}/gain", robot.joints[arm.joints[1]].unit == "rad"
        kp = motor.kp * (stated[name] if name in stated.names else 1)
        if (force := 0.001 * kp / (np.hypot(*space.centre) if turns else 1)) < limit / 5:
            return ""
        return (
            f"{motor.name} is so stiff that an error of 0.001 presses with {force:.0f} N, so the "
            f"peg will hardly stay under {limit:g} N. Run `realgap identify`, since real servos "
            "are often far softer than drawn, or lower `kp`, or raise `force_limit`."
        )

    wires = wiring(rig, settings, GOALS)
    interface = steered(arm, wires, SPEED, lambda _: "goal", WAY, by_touch=True)
    return Task(
        rig,
        interface,
        start,
        terms={
            "approach": (1.0, approach),
            "depth": (1.5, lambda state: np.clip(depth(state) / (DEEP + 0.005), 0, 1) ** 0.7),
            "too_deep": (-200.0, lambda state: np.maximum(depth(state) - DEPTH + 0.005, 0)),
            "seated": (1.0, lambda state: 1.0 * (depth(state) > DEEP + 0.001)),
            "force": (-2.0, lambda state: np.clip(state.notes["force"] / limit, 0, 1) ** 2),
            "haste": (-0.3, haste),
            "tilt": (-2.0, arm.tilt),
            "action_rate": (-0.05, terms.action_rate),
        },
        good=lambda state: depth(state) > DEEP,
        hold=1.0,
        seconds=7.0,
        failed=lambda state: (state.notes["force"] > limit) | (slipped(state) > OUT / 2),
        update=update,
        privileged=privileged,
        metrics={"force, N": lambda state: state.notes["force"]},
        assumed=arm.assumed,
        varied=arm.varied | PEGS | {"hole/offset_*": shifted(unsure)},
        learning=LEARNING,
        harder={
            "a hole twice as uncertain": partial(insert, robot, settings, timestep, 2 * unsure)
        },
        doubt=doubt,
        grip=arm.grip(gripper.closed),
        ready=arm.ready(1.1 * WIDTH),
        criterion=f"the peg is 18 mm into its hole for the last 1 s of 7, and never presses with "
        f"over {limit:g} N",
    )
