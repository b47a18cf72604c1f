"""Follow a commanded velocity on legs, under pushes, without knowing the true velocity."""

from functools import partial
from typing import Any

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError, unknown
from realgap.core.parameters import NOTHING, Parameters
from realgap.core.robot import Robot
from realgap.sim import contacts
from realgap.sim.ground import add_floor
from realgap.sim.model.modes import find_wheels
from realgap.sim.rig import Rig
from realgap.sim.simplified import checked
from realgap.sim.variation import Spread, between, scaled
from realgap.tasks import anatomy, terms
from realgap.tasks.gait import PLAIN, STEADY, Style, servo_lag, stepping
from realgap.tasks.imu import base_attitude, mirrored_imu
from realgap.tasks.settings import TaskSettings
from realgap.tasks.symmetry import channel_mirror, observation_mirror
from realgap.tasks.task import (
    ASSUMED,
    IMU,
    VARIED,
    State,
    Task,
    joint_state,
    limits,
    wiring,
    with_history,
)

ROBOT = {"control": "position"}  # what `init` uses, unless told otherwise
GOALS = ("velocity_x", "velocity_y", "yaw_rate")
NEW_GOAL, NEW_PUSH = 5.0, 4.0  # s between them, on average
PRACTICE = 2  # times as often in training, since that is when a robot falls
FALL, STUMBLE = np.radians([60, 22])  # tilts. Training ends early, so that falls are foreseen.
REACH = 1.0  # rad from the stepping pattern at a full action
GROUND = {"floor/friction": between(0.5, 1.25), "base/push": Spread(value=0.5)}
LEARNING: dict[str, Any] = {
    "steps": 2_000_000,
    "robots": 256,
    "horizon": 16,
    "epochs": 3,
    "actor": [128, 128],
    "discount": 0.97,
    "exploration": 0.12,
    "target_kl": 0.04,
    "entropy": 0.002,
    "stop_at": 2,
}


def guess(robot: Robot) -> dict[str, Any]:
    if not robot.floating:
        raise InputError('walk needs a floating base. Set base = "floating" in realgap.toml.')
    # Speed and cadence scale with size as a pendulum's do. These suit a hip 0.28 m high.
    size = np.sqrt(anatomy.compiled(robot)[1].xpos[1, 2] / 0.28)
    speed = [round(1.5 * min(size, 1), 1), round(0.8 * min(size, 1), 1), 1.2]
    found = {"feet": anatomy.feet(robot), "twins": anatomy.twins(robot)}
    return found | {"top_speed": speed, "cadence": round(float(3.0 / size), 1)}


def walk(
    robot: Robot,
    settings: TaskSettings,
    timestep: float | None = None,
    style: Style = STEADY,
    fitted: Parameters = NOTHING,
) -> Task:
    soles, phases, height = _stance(robot, settings.feet or [])
    rough, cadence = settings.terrain == "rough", settings.cadence or 1
    standing, centres = anatomy.standing_geoms(robot, soles), anatomy.sole_centres(robot, soles)
    rig, quick = (Rig(robot, timestep, partial(_scene, centres, rough, g)) for g in ([], standing))
    style = style._replace(lift=style.lift + 0.08 * rough)
    sites = np.array([rig.model.site(f"realgap/{name}").id for name in soles])
    home, top = rig.home[rig.qpos], np.array(settings.top_speed)

    def start(state: State, ids: np.ndarray) -> None:
        rng, (qpos, qvel) = state.rng, state.poses(ids)
        qpos[:, :2] = rng.uniform(-4, 4, (len(ids), 2)) * rough
        qpos[:, 2] += 0.01 + state.sim.values["floor/roughness"][ids, 0] * rough
        qpos[:, 3:7] = rotation.from_vector(rng.uniform(-np.pi, np.pi, (len(ids), 1)) * [0, 0, 1])
        qpos[:, state.sim.rig.qpos] += rng.uniform(-0.05, 0.05, (len(ids), len(home)))
        state.sim.start(ids, qpos, qvel)
        new_goals(state, ids)
        state.note("feet", len(soles), 3)[ids] = feet(state)[ids]
        state.note("velocity", 3)[ids], state.note("up", 3)[ids] = 0, [0, 0, 1]

    def new_goals(state: State, ids: np.ndarray) -> None:
        moving = state.rng.random((len(ids), 1)) > 0.05
        state.goal[ids] = state.rng.uniform(-top, top, (len(ids), 3)) * moving * state.difficulty

    def feet(state: State) -> np.ndarray:
        return state.sim.batch.site_xpos[:, sites]

    def update(state: State) -> None:
        sim, rng, period = state.sim, state.rng, robot.period
        quat, last = sim.qpos[:, 3:7], state.note("feet", len(soles), 3)
        state.notes["velocity"] = rotation.unrotate(quat, sim.qvel[:, :3])
        state.notes["up"] = rotation.unrotate(quat, np.array([0.0, 0, 1]))
        state.notes["feet"] = feet(state)
        state.notes["slide"] = (
            np.sum((state.notes["feet"] - last)[..., :2] ** 2, axis=-1) / period**2
        )
        state.notes["error"] = (
            np.column_stack([state.notes["velocity"][:, :2], sim.qvel[:, 5]]) - state.goal
        )
        often = period * (PRACTICE if state.training else 1)
        sent, pushed = (
            np.flatnonzero(rng.random(sim.count) < often / wait) for wait in (NEW_GOAL, NEW_PUSH)
        )
        if len(sent):
            new_goals(state, sent)
        state.jolted[sent] = state.jolted[pushed] = True
        sim.qvel[pushed, :2] += (
            rng.uniform(-1, 1, (len(pushed), 2)) * sim.values["base/push"][pushed]
        )

    def clearance(state: State) -> np.ndarray:
        """Of each foot, as a share of the hip's height, over the lowest foot."""
        z = state.notes["feet"][..., 2]
        return (z - z.min(axis=1, keepdims=True)) / height

    def swing(state: State) -> np.ndarray:
        """Positive while the gait wants a foot in the air."""
        return np.sin(2 * np.pi * (cadence * state.time[:, None] + phases))

    def gait(state: State) -> np.ndarray:
        wanted = 0.8 * style.lift * np.maximum(swing(state), 0)
        return np.mean(np.exp(-((clearance(state) - wanted) ** 2) / 0.008), axis=1)

    def error(state: State) -> np.ndarray:
        return np.hypot(*state.notes["error"][:, :2].T)

    def tracking(state: State) -> np.ndarray:
        return (np.exp(-error(state) / 0.3) + np.maximum(1 - error(state) / 1.5, 0)) / 2

    def fallen(state: State) -> np.ndarray:
        above = state.sim.qpos[:, 2] - state.notes["feet"][..., 2].mean(axis=1)
        upright = np.cos(STUMBLE if state.training else FALL)
        return (state.notes["up"][:, 2] < upright) | (above < 0.4 * height)

    def posture(state: State) -> np.ndarray:
        above = (state.sim.qpos[:, 2] - state.notes["feet"][..., 2].min(axis=1)) / height
        return 4 * np.sum(state.notes["up"][:, :2] ** 2, axis=1) + (above - 0.8) ** 2

    def privileged(state: State) -> np.ndarray:
        sim, notes = state.sim, state.notes
        miss = notes["velocity"][:, :2] - state.goal[:, :2]
        parts = [notes["velocity"], miss, np.hypot(*miss.T), sim.qpos[:, 2], clearance(state)]
        return np.column_stack(parts)

    wires = wiring(rig, settings, GOALS)
    position, velocity = joint_state(wires, robot)
    quat, spin = base_attitude(wires, rig)
    attitude = wires.concat(spin, wires.apply("unrotate", quat, wires.constant([0, 0, -1])))
    bounded = 1.0 * ~np.isin([joint.name for joint in robot.joints], find_wheels(robot))
    sensed = wires.concat(attitude, wires.scale(position, bounded, -home * bounded), velocity)
    observed = [*with_history(wires, sensed, settings.history or 0), wires.past("applied")]
    clock, eased = wires.clock(cadence), wires.low_pass("goal", 0.12)
    pattern = stepping(
        wires, rig, sites, phases, cadence, style, clock, eased, attitude, servo_lag(rig, fitted)
    )
    observed += ["goal", eased, clock, pattern]
    least, most = limits(robot)
    driven = np.flatnonzero([not actuator.passive for actuator in robot.actuators])
    servo = rig.mode("position")[driven]
    to_servos = np.eye(len(home), len(robot.actuators))[:, driven] * servo
    rest = wires.apply("dense", pattern, size=len(driven), weight=to_servos, bias=home @ to_servos)
    command = wires.apply("add", rest, wires.scale("applied", np.where(servo, REACH, most)))
    interface, mirror = wires.finish(observed, command, least, most), None
    if settings.twins:
        joints = [joint.name for joint in robot.joints], anatomy.joint_mirror(robot, settings.twins)
        lists = (interface.readings, interface.goals, interface.commands)
        seen, *rest_of = (channel_mirror(names, *joints) for names in lists)
        mirror = observation_mirror(interface, mirrored_imu(rig, lists[0], seen), *rest_of)
    ground = GROUND | ({"floor/roughness": between(0, 0.15 * height)} if rough else {})
    unseen: dict[str, dict] = {"goals a fifth faster": {"top_speed": tuple(1.2 * top)}}
    unseen |= {} if rough else {"rough ground": {"terrain": "rough"}}
    return Task(
        rig,
        interface,
        start,
        terms={
            "alive": (0.5, lambda state: np.ones(state.sim.count)),
            "velocity": (3.0, tracking),
            "yaw_rate": (0.7, lambda state: np.exp(-(state.notes["error"][:, 2] ** 2) / 0.25)),
            "gait": (1.0, gait),
            "posture": (-3.0, posture),
            "bounce": (-0.3, lambda state: state.notes["velocity"][:, 2] ** 2),
            "slide": (
                -0.3,
                lambda state: np.mean(state.notes["slide"] * (clearance(state) < 0.04), 1),
            ),
            "effort": (-0.3, terms.effort),
            "action_rate": (-0.5, terms.action_rate),
            "energy": (-0.002 / rig.inertias[0], terms.energy),
            "joint_limits": (-1.0, terms.joint_limits),
        },
        good=lambda state: _mean_error(state, error(state)) < 0.3,
        hold=0.0,
        failed=fallen,
        update=update,
        privileged=privileged,
        metrics={
            "velocity error, m/s": error,
            "yaw rate error, rad/s": lambda s: abs(s.notes["error"][:, 2]),
        },
        assumed=ASSUMED
        | IMU
        | {"joint/*/damping": scaled(0.15), "sensor/*.velocity/noise": between(0, 0.5)},
        varied=VARIED | ground,
        learning=LEARNING,
        quick_rig=checked(quick, rig),
        mirror=mirror,
        tailor=lambda world: (
            walk(robot, settings, timestep, fitted=world.population.fitted).interface
        ),
        formerly=lambda: walk(robot, settings, timestep, PLAIN).interface,
        feet=tuple(standing),
        harder={
            name: partial(walk, robot, settings.model_copy(update=change), timestep)
            for name, change in unseen.items()
        },
        criterion="it never falls in 10 s, and errs by under 0.3 m/s on average",
    )


def _mean_error(state: State, error: np.ndarray) -> np.ndarray:
    mean = state.note("mean error")
    mean += (error - mean) / state.step
    return mean


def _stance(robot: Robot, feet: list[str]) -> tuple[list[str], np.ndarray, float]:
    """Each foot's lowest geom, its phase in a gait of two alternating sets, and hip height."""
    model, data = anatomy.compiled(robot)
    links = [model.body(k).name for k in range(1, model.nbody)]
    for name in set(feet).difference(links):
        raise unknown("link", name, links, "`feet` in realgap.toml")
    soles = [anatomy.sole(model, data, model.body(name).id) for name in feet]
    if len(soles) < 2 or None in soles:
        raise InputError(
            "walk needs two or more feet with collision shapes. List their links as `feet` under "
            "[task], and set a standing `home` under [robot]."
        )
    x, y, _ = (data.geom_xpos[soles] - data.xpos[1]).T
    rank = np.sum((x[:, None] < x) & (np.sign(y[:, None]) == np.sign(y)), axis=1)  # from the front
    return [model.geom(g).name for g in soles], (rank + (y > 0)) % 2 / 2, float(data.xpos[1, 2])


def _scene(soles: dict[str, np.ndarray], rough: bool, only: list[str], spec: mujoco.MjSpec) -> None:
    for name, centre in soles.items():
        spec.geom(name).parent.add_site(name=f"realgap/{name}", pos=centre)
    if only:  # For speed, no other geom of the robot collides.
        spec.option.solver, spec.option.iterations = mujoco.mjtSolver.mjSOL_PGS, 12
        spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
        contacts.keep_only(spec, only)
    add_floor(spec, rough)
    if only:
        spec.discard_visual()
