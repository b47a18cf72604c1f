"""Recover from a toss, then fly to a waypoint and hold there in gusts, commanding the rotors."""

from functools import partial
from typing import Any

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, IMU_QUAT
from realgap.core.robot import Robot
from realgap.sim.rig import Rig
from realgap.sim.variation import Spread, between, scaled, shifted
from realgap.tasks import terms
from realgap.tasks.imu import base_attitude
from realgap.tasks.settings import TaskSettings
from realgap.tasks.task import IMU, VARIED, State, Task, limits, wiring, with_history

GOALS = ("position_x", "position_y", "position_z")  # m, in the frame that the base is measured in
FURTHEST, CLOSE = 2.0, 0.1  # m
START = np.array([0, 0, 2.5])  # m, so that every waypoint is above the ground
GUST_TIME = 1.5  # s, the correlation time of the wind
LEARNING: dict[str, Any] = {
    "steps": 2_500_000,
    "robots": 256,
    "episode": 5.0,
    "critic": [64, 64],
    "discount": 0.98,
    "exploration": 0.25,
    "entropy": 0.005,
}


def guess(robot: Robot) -> dict[str, Any]:
    if not robot.floating or not any(actuator.mode == "rotor" for actuator in robot.driven):
        raise InputError(
            'fly needs a floating base with rotors. Under [robot], set base = "floating", and '
            "list where they are as `rotors`."
        )
    return {}


def fly(
    robot: Robot, settings: TaskSettings, timestep: float | None = None, furthest: float = FURTHEST
) -> Task:
    rig = Rig(robot, timestep)
    mass, rotor = rig.inertias[0], np.array([a.mode == "rotor" for a in robot.driven])
    hover = 9.81 * mass / sum(a.max_effort for a in robot.driven if a.mode == "rotor")
    if hover > 0.95:
        raise InputError("The rotors cannot lift the robot. Set `max_thrust` in realgap.toml.")

    crashed = rig.home[2] + 0.01 if robot.surroundings else 0.0  # m; a floor would stop it there

    def direction(state: State, count: int) -> np.ndarray:
        vectors = state.rng.standard_normal((count, 3))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def start(state: State, ids: np.ndarray) -> None:
        (qpos, qvel), count = state.poses(ids), len(ids)

        def within(size: float) -> np.ndarray:
            return direction(state, count) * size * state.difficulty * state.rng.random((count, 1))

        heading = rotation.from_vector(state.rng.uniform(-np.pi, np.pi, (count, 1)) * [0, 0, 1])
        qpos[:, :3], qpos[:, 3:7] = (
            START,
            rotation.multiply(heading, rotation.from_vector(within(1))),
        )
        qvel[:, :3], qvel[:, 3:6] = within(1.5), within(3)
        state.goal[ids] = START + within(furthest)
        state.goal[ids, 2] = np.maximum(state.goal[ids, 2], START[2] - FURTHEST)
        state.note("gust", 3)[ids] = 0.5 * state.rng.standard_normal((count, 3))
        state.sim.start(ids, qpos, qvel, np.tile(hover * rotor, (count, 1)))

    def update(state: State) -> None:
        gust, share = state.note("gust", 3), robot.period / GUST_TIME
        gust += -share * gust + 0.5 * np.sqrt(2 * share) * state.rng.standard_normal(gust.shape)
        strength = np.maximum(np.linalg.norm(gust, axis=1, keepdims=True), 1)
        state.sim.wind = gust / strength * state.sim.values["world/wind"]

    def distance(state: State) -> np.ndarray:
        return np.linalg.norm(state.sim.qpos[:, :3] - state.goal, axis=1)

    def privileged(state: State) -> np.ndarray:
        sim = state.sim
        world = (state.goal - sim.qpos[:, :3], sim.qvel[:, :3], state.note("gust", 3))
        parts = [rotation.unrotate(sim.qpos[:, 3:7], vector) for vector in world]
        return np.column_stack([*parts, np.tanh(3 * distance(state)), distance(state)])

    wires = wiring(rig, settings, GOALS)
    wires.read([*IMU_QUAT, *BASE_POSITION])  # in the order of the readings
    (quat, spin), position = base_attitude(wires, rig), wires.read(BASE_POSITION)
    away = wires.apply("add", "goal", wires.scale(position, -1))
    near = wires.apply("tanh", wires.scale(away, 5))
    # Everything is in the body's frame, so the heading does not matter. The slow averages let
    # the policy lean into a steady wind, and carry an unknown mass.
    world = [wires.apply("clip", away, low=-1.5, high=1.5), near, wires.low_pass(near, 1.0)]
    world += [wires.rate(position), wires.constant([0, 0, -1])]
    sensed = wires.concat(spin, *(wires.apply("unrotate", quat, v) for v in world))
    observed = with_history(wires, sensed, settings.history or 0)
    observed += [wires.past("applied", 3), wires.low_pass("applied", 0.15)]
    least, most = limits(robot)
    rest = np.where(rotor, hover, (least + most) / 2)
    command = wires.scale("applied", np.maximum(most - rest, rest - least), rest)
    assumed = {
        "body/*/mass": scaled(0.1),
        **{
            f"body/*/shift_{axis}": shifted(0.02 * np.sqrt(rig.inertias[5] / mass)) for axis in "xy"
        },
        "motor/*/gain": scaled(0.04),
        "motor/*/lag": between(0.02, 0.06, shared=True),
        "motor/*/delay": between(0, 0.02, shared=True),
        "base/drag_*": between(0.2 * mass, 0.5 * mass),
        "sensor/base.position_*/noise": between(0, 0.0005),
    }
    return Task(
        rig,
        wires.finish(observed, command, least, most),
        start,
        terms={
            "alive": (0.5, lambda state: np.ones(state.sim.count)),
            "approach": (1.0, lambda state: np.exp(-distance(state) / 1.0)),
            "hold": (1.0, lambda state: np.exp(-distance(state) / 0.15)),
            "spin": (
                -0.03,
                lambda state: np.minimum(np.linalg.norm(state.sim.qvel[:, 3:6], axis=1), 15),
            ),
            "effort": (-0.05, terms.effort),
            "action_rate": (-0.1, terms.action_rate),
        },
        good=lambda state: distance(state) < CLOSE,
        seconds=6.0,
        failed=lambda state: (state.sim.qpos[:, 2] < crashed) | (distance(state) > 2 * furthest),
        update=update,
        privileged=privileged,
        metrics={"distance, m": distance},
        assumed=assumed | IMU,
        varied=VARIED | {"motor/*/gain": scaled(0.02), "world/wind": Spread(value=2.0)},
        learning=LEARNING,
        harder={"waypoints twice as far": partial(fly, robot, settings, timestep, 2 * furthest)},
        criterion="after a toss, it stays within 10 cm of its waypoint for the last 2 s of 6",
    )
