"""Drive a differential-drive robot to a goal among obstacles, by lidar and drifting odometry."""

from functools import partial
from itertools import pairwise
from typing import Any

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.sim import lidar
from realgap.sim.contacts import ANYTHING, solid
from realgap.sim.ground import add_floor
from realgap.sim.rig import ODOMETRY, Rig
from realgap.sim.simplified import checked
from realgap.sim.variation import Spread, between, shifted
from realgap.tasks import anatomy, terms
from realgap.tasks.settings import TaskSettings
from realgap.tasks.symmetry import channel_mirror, observation_mirror
from realgap.tasks.task import ASSUMED, VARIED, State, Task, limits, wiring, with_history

GOALS = ("position_x", "position_y")  # m, in the frame of the odometry
ROBOT = {"rate": 10.0, "control": "velocity"}  # what `init` uses, unless told otherwise
NEAREST, FURTHEST, CLOSE = 3.0, 10.0, 0.5  # m
FEWEST, MOST = 3, 8  # obstacles
TOP_SPEED, TOP_TURN = 1.0, 2.0  # m/s and rad/s at a full action, if the wheels allow
SECTORS = np.radians([-180, -135, -100, -75, -55, -40, -27, -16, -5])  # their edges, finer ahead
SENSES = {
    "lidar/noise": between(0.005, 0.03),
    "lidar/divergence": between(0.002, 0.02),
    "lidar/loss": between(0, 0.6),
    "lidar/phantoms": between(0, 0.001),
    "odometry/scale": Spread(normal=(1, 0.01)),
    "odometry/turn_drift": shifted(0.005),
    "floor/friction": between(0.6, 1.2),
}
LEARNING: dict[str, Any] = {
    "steps": 1_200_000,
    "robots": 256,
    "horizon": 16,
    "minibatches": 4,
    "episode": 10.0,
    "discount": 0.98,
    "critic": [64, 64],
    "entropy": 0.01,
    "stop_at": 0.975,
}


def guess(robot: Robot) -> dict[str, Any]:
    if not robot.floating:
        raise InputError('navigate needs a floating base. Set base = "floating" in realgap.toml.')
    return {"wheels": anatomy.wheels(robot)}


def navigate(
    robot: Robot,
    settings: TaskSettings,
    timestep: float | None = None,
    distances: tuple[float, float] = (NEAREST, FURTHEST),
) -> Task:
    mixing, size = _drive(robot, settings.wheels or [])
    rig, quick = Rig(robot, timestep, _arena), Rig(robot, timestep or robot.period / 10, _floor)

    def start(state: State, ids: np.ndarray) -> None:
        sim, rng, count = state.sim, state.rng, len(ids)
        bearing, far = rng.uniform(-np.pi, np.pi, count), rng.uniform(*distances, count)
        state.goal[ids] = far[:, None] * np.column_stack([np.cos(bearing), np.sin(bearing)])
        sim.obstacles = state.note("obstacles", MOST, 4)
        sim.obstacles[ids] = _scatter(
            rng, state.goal[ids], size, sim.values["world/object_size"][ids]
        )
        sim.start(ids, *state.poses(ids))  # at the origin, where the odometry starts too
        if sim.rig.scene is _arena:
            sim.batch.mocap_pos[ids, -MOST:, :2] = sim.obstacles[ids, :, :2]
            posts = [sim.rig.model.geom(f"realgap/post{k}").id for k in range(MOST)]
            sim.batch.expand("geom_size")[ids[:, None], posts, 0] = sim.obstacles[ids, :, 2]
        state.note("distance")[ids], state.note("closest")[ids] = far, far

    def update(state: State) -> None:
        distance = np.linalg.norm(state.goal - state.sim.qpos[:, :2], axis=1)
        state.notes["progress"] = (state.notes["distance"] - distance) / robot.period
        state.notes["distance"] = distance
        state.notes["closest"] = np.minimum(state.notes["closest"], distance)

    def room(state: State) -> np.ndarray:
        """m from the circle that holds the robot to the nearest obstacle."""
        obstacles = state.sim.obstacles
        apart = np.linalg.norm(obstacles[..., :2] - state.sim.qpos[:, None, :2], axis=-1)
        return np.min(apart - obstacles[..., 2], axis=1) - size

    def stalling(state: State) -> np.ndarray:
        """Waiting behind an obstacle must cost more than the way round it."""
        speed = np.hypot(*state.sim.qvel[:, :2].T)
        return np.maximum(1 - speed / 0.5, 0) * np.clip(state.notes["distance"] / CLOSE - 1, 0, 1)

    def privileged(state: State) -> np.ndarray:
        distance, sim = state.notes["distance"], state.sim
        speed = rotation.unrotate(sim.qpos[:, 3:7], sim.qvel[:, :3])[:, 0]
        return np.column_stack([distance, np.tanh(distance), np.tanh(room(state)), speed])

    wires = wiring(rig, settings, GOALS)
    odometry = wires.read(ODOMETRY)
    away = wires.apply("add", "goal", wires.scale(wires.select(odometry, [0, 1]), -1))
    half = wires.circle(wires.scale(wires.select(odometry, [2]), 0.5))
    heading = wires.scale(wires.select(half, [1, 0, 0, 0]), [1, 0, 0, 1])
    ahead = wires.select(wires.apply("unrotate", heading, wires.select(away, [0, 1, 1])), [0, 1])
    edges = np.round(np.degrees([*SECTORS, *-SECTORS[::-1]])).astype(int)
    beams = [np.resize(np.arange(a, b + 1), 46) % lidar.BEAMS for a, b in pairwise(edges)]
    nearest = wires.apply("least", wires.read(lidar.CHANNELS), size=len(beams), columns=beams)
    sensed = wires.apply("tanh", wires.scale(nearest, 0.6, -0.6 * size))
    observed = [*with_history(wires, sensed, settings.history or 0), wires.past("applied")]
    observed += [wires.apply("tanh", wires.scale(ahead, scale)) for scale in (0.15, 1.0)]
    least, most = limits(robot)
    homes = {joint.name: joint.home for joint in robot.joints}  # Servos stay there.
    rest = [homes[a.name] if a.mode == "position" else 0.0 for a in robot.driven]
    command = wires.apply(
        "dense", wires.select("applied", [0, 1]), size=len(most), weight=mixing, bias=rest
    )
    interface = wires.finish(observed, command, least, most)
    turning = np.diag(np.where(np.arange(len(most)) == 1, -1, 1))
    seen, aimed = (channel_mirror(names, (), turning) for names in (interface.readings, GOALS))
    return Task(
        rig,
        interface,
        start,
        terms={
            "alive": (0.3, lambda state: np.ones(state.sim.count)),
            "progress": (1.0, lambda state: state.notes["progress"]),
            "arrived": (1.2, lambda state: np.exp(-((state.notes["distance"] / CLOSE) ** 2))),
            "stalling": (-0.6, stalling),
            "crowding": (-4.0, lambda state: np.exp(-np.maximum(room(state), 0) / 0.1)),
            "collision": (-80.0, lambda state: 1.0 * (room(state) < 0)),
            "effort": (-0.05, terms.effort),
            "action_rate": (-0.1, terms.action_rate),
        },
        good=lambda state: state.notes["closest"] < CLOSE,
        hold=0.0,
        seconds=30.0,
        failed=lambda state: room(state) < 0,
        update=update,
        privileged=privileged,
        assumed=ASSUMED,
        varied=VARIED | SENSES,
        learning=LEARNING,
        quick_rig=checked(quick, rig),
        mirror=observation_mirror(interface, seen, aimed, turning),
        harder={"goals 10 to 15 m away": partial(navigate, robot, settings, timestep, (10, 15))},
        criterion="it comes within 0.5 m of its goal in 30 s, and touches nothing",
    )


def _drive(robot: Robot, wheels: list[str]) -> tuple[np.ndarray, float]:
    """From forward and turning actions to commands, and the radius that holds the robot."""
    model, data = anatomy.compiled(robot)
    driven, mixing = [actuator.name for actuator in robot.driven], np.zeros((2, len(robot.driven)))
    for name in wheels:
        if name not in driven:
            raise unknown("driven joint", name, driven, "`wheels` in realgap.toml")
        (_, side, radius), sense = data.joint(name).xanchor, np.sign(data.joint(name).xaxis[1])
        actuator = robot.driven[driven.index(name)]
        speeds = np.array([TOP_SPEED, -TOP_TURN * side]) / radius
        fastest = np.abs(speeds).sum()
        share = (
            min(1, actuator.limits[1] / fastest)
            if actuator.mode == "velocity"
            else actuator.limits[1] / fastest
        )
        mixing[:, driven.index(name)] = sense * share * speeds
    if np.linalg.matrix_rank(mixing) < 2 or any(
        a.mode == "position" for a in robot.driven if a.name in wheels
    ):
        raise InputError(
            "navigate needs driven wheels on both sides, under velocity or torque control. "
            "List their joints as `wheels` under [task]."
        )
    own = solid(model) & (model.body_rootid[model.geom_bodyid] == 1)
    reaches = np.linalg.norm(data.geom_xpos[:, :2], axis=1) + model.geom_rbound
    return mixing, float(reaches[own].max())


def _scatter(
    rng: np.random.Generator, goals: np.ndarray, size: float, scale: np.ndarray
) -> np.ndarray:
    """(episodes, obstacles, 4). The first is in the way. Those not in use are far off."""
    count, far = len(goals), np.linalg.norm(goals, axis=1)[:, None]
    radius = scale * rng.uniform(0.15, 0.5, (count, MOST))
    margin = radius + size + CLOSE  # keeps the start and the goal clear
    along, aside = rng.uniform(0, far, (count, MOST)), rng.uniform(-2.5, 2.5, (count, MOST))
    along[:, :1] = margin[:, :1] + rng.random((count, 1)) * np.maximum(far - 2 * margin[:, :1], 0)
    aside[:, 0] = rng.uniform(-1, 1, count) * radius[:, 0]
    crowds = np.minimum(np.hypot(along, aside), np.hypot(far - along, aside)) < margin - 1e-9
    aside = np.where(crowds, np.copysign(margin, aside), aside)
    aside += 1000 * (np.arange(MOST) >= rng.integers(FEWEST, MOST + 1, (count, 1)))
    x, y = (goals / far).T[..., None]
    reflectance = rng.uniform(0.05, 1, (count, MOST))
    return np.stack([along * x - aside * y, along * y + aside * x, radius, reflectance], axis=-1)


def _floor(spec: mujoco.MjSpec) -> None:
    add_floor(spec)


def _arena(spec: mujoco.MjSpec) -> None:
    """With posts to hit. Training leaves them out, since a near touch ends its episode."""
    add_floor(spec)
    for k in range(MOST):
        post = spec.worldbody.add_body(name=f"realgap/post{k}", mocap=True, pos=[1000, 2 * k, 0.5])
        kind = mujoco.mjtGeom.mjGEOM_CYLINDER
        post.add_geom(
            name=post.name, type=kind, size=[0.5, 0.5, 0], contype=0, conaffinity=ANYTHING
        )
