"""Follow a commanded velocity on legs, under pushes, without knowing the true velocity."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import (
    InputError,
    Robot,
    Scene,
    State,
    Task,
    TaskSettings,
    anatomy,
    compose,
    hints,
    posture,
)
from realgap.env.mdp import (
    actions,
    commands,
    events,
    observations,
    quantities,
    rewards,
    symmetry,
    terminations,
)
from realgap.env.mdp.randomization import ASSUMED, IMU, Spread, between, scaled
from realgap.tasks.locomotion import two_legs

ROBOT = {"control": "position"}
FALL, STUMBLE = 60, 22  # degrees of tilt. Training ends early, so that falls are foreseen.
GROUND = {"floor/friction": between(0.5, 1.25), "base/push": Spread(value=0.5)}
JOINTS = {"joint/*/damping": scaled(0.15), "sensor/*.velocity/noise": between(0, 0.5)}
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
TROT = {"epochs": 2, "exploration": 0.16}  # An upright quadruped learns sooner with these.


def pose(robot: Robot) -> dict[str, float]:
    anatomy.require_base(robot, "floating", "walk")
    return posture.standing_pose(robot)


def gains(robot: Robot, settings: TaskSettings) -> dict[str, dict[str, float]]:
    feet = settings.feet or []
    return posture.biped_gains(robot, feet) if len(feet) == 2 else {}


def guess(robot: Robot) -> dict[str, Any]:
    anatomy.require_base(robot, "floating", "walk")
    found: dict[str, Any] = {"feet": anatomy.feet(robot), "twins": anatomy.twins(robot)}
    if len(found["feet"]) == 2:
        return found | two_legs.guess(anatomy.base_height(robot))
    # Speed and cadence scale with size as a pendulum's do. These suit a hip 0.28 m high.
    size = float(np.sqrt(anatomy.base_height(robot) / 0.28))
    speed = [round(1.5 * min(size, 1), 1), round(0.8 * min(size, 1), 1), 1.2]
    if posture.sprawls(robot, found["feet"]):
        speed = [round(0.7 * min(size, 1), 2), round(0.4 * min(size, 1), 2), 1.0]
        return found | {"top_speed": speed, "cadence": round(2.2 / size, 1)}
    return found | {"top_speed": speed, "cadence": round(3.0 / size, 1)}


def advise(robot: Robot, task: Task) -> tuple[dict, list[str]]:
    feet, said = anatomy.feet(robot), []
    if len(feet) == 2 and posture.on_wheels(robot, feet):
        if len(robot.driven) <= 2:
            raise InputError("The robot has two wheels and no legs to move. Try the task balance.")
        said = ["It stands on two wheels, which the task balance suits far better than walk."]
    elif len(feet) == 2:
        if flaw := posture.biped_flaw(robot, feet):
            raise InputError(flaw)
        said = two_legs.assumptions(robot, feet)
    lopsided = "Its left and right sides differ, so neither can learn from the other."
    return {}, said + [lopsided] * (task.mirror is None)


def walk(scene: Scene, settings: TaskSettings, style: Any = None) -> Task:
    rough, cadence = settings.terrain == "rough", settings.cadence or 1
    legs = anatomy.Legs(scene.with_floor(rough), settings.feet or [])
    biped = not style and two_legs.suits(scene.robot, legs.links)
    sprawled = not style and posture.sprawls(scene.robot, legs.links)
    style = style or (hints.SPRAWLED if sprawled else hints.STEADY)
    style, top = style._replace(lift=style.lift + 0.08 * rough), np.array(settings.top_speed)
    pattern = [hints.stepping_pattern(legs, cadence, style)] * settings.stepping_pattern
    if len(top) != 3:
        raise InputError("walk needs three numbers as `top_speed`, under [task] in realgap.toml.")
    ranges: dict = {name: (-most, most) for name, most in zip(commands.VELOCITY, top, strict=True)}
    within = round(min(0.3, 0.4 * top[0]), 2) if biped or sprawled else 0.3  # m/s
    if biped:
        ranges["velocity_x"] = (-top[0] / 2, top[0])
    ranges |= settings.goal_ranges or {}
    low, high = np.sort(list(ranges.values())).T
    command, feet = commands.base_velocity(high, low=low), quantities.foot_heights(legs.feet)
    clearance = quantities.foot_clearance(legs.feet, unit=legs.height)

    def collapsed(state: State) -> np.ndarray:
        return state.qpos[:, 2] - feet(state).mean(axis=1) < 0.4 * legs.height

    def slouch(state: State) -> np.ndarray:
        above = (state.qpos[:, 2] - feet(state).min(axis=1)) / legs.height
        return 4 * rewards.tilt(state) + (above - (0.9 if sprawled else 0.8)) ** 2

    def miss(state: State) -> np.ndarray:
        error = quantities.base_velocity(state)[:, :2] - state.goal[:, :2]
        return state.xp.column_stack([error, state.xp.hypot(*error.T)])

    faster = {name: (1.2 * least, 1.2 * most) for name, (least, most) in ranges.items()}
    unseen: dict[str, dict] = {"goals a fifth faster": {"goal_ranges": faster}}
    unseen |= {} if rough else {"rough ground": {"terrain": "rough"}}
    terms: dict[str, Any] = dict(  # noqa: C408
        training_scene=legs.scene.simplified(legs.geoms),
        command=command,
        observations=[
            observations.with_history(
                observations.gyro,
                observations.projected_gravity,
                observations.joint_offsets,
                observations.joint_velocities,
            ),
            observations.last_actions(),
            observations.goal,
            observations.mean_goal(0.12),
            observations.clock(cadence),
            *pattern,
        ],
        actions=actions.joint_targets(1.0, *pattern),
        resets=[events.base_on_floor(4 * rough), events.joints_shifted(0.05)],
        updates=[events.running_mean("error", quantities.velocity_error)],
        # Twice as often in training, since that is when a robot falls.
        intervals=[
            events.every(5, command, training=2.5),
            events.every(4, events.push, training=2),
        ],
        rewards={
            "alive": (0.5, rewards.alive),
            "velocity": (3.0, rewards.track_velocity),
            "yaw_rate": (0.7, rewards.track_yaw_rate),
            "gait": (1.0, rewards.gait(clearance, legs.phases, cadence, 0.8 * style.lift)),
            "posture": (-3.0, slouch),
            "bounce": (-0.3, rewards.bounce),
            "slide": (-0.3, rewards.foot_slide(legs.feet, clearance)),
            "effort": (-0.3, rewards.effort),
            "action_rate": (-0.5, rewards.action_rate),
            "energy": (-0.002 / legs.scene.mass, rewards.energy),
            "joint_limits": (-1.0, rewards.joint_limits),
        },
        success=terminations.below(quantities.noted("error"), within),
        hold=0.0,
        failure=terminations.any_of(terminations.tilted(FALL, STUMBLE), collapsed),
        criterion=f"it never falls in 10 s, and errs by under {within:g} m/s on average",
        privileged=[quantities.base_velocity, miss, quantities.base_height, clearance],
        metrics={
            "velocity error, m/s": quantities.velocity_error,
            "yaw rate error, rad/s": quantities.yaw_rate_error,
        },
        assumed=ASSUMED | IMU | JOINTS,
        varied=GROUND | ({"floor/roughness": between(0, 0.15 * legs.height)} if rough else {}),
        symmetry=symmetry.left_right(settings.twins) if settings.twins else None,
        learning=LEARNING if biped or sprawled else LEARNING | TROT,
        feet=tuple(legs.geoms),
        formerly=lambda: walk(scene, settings, hints.PLAIN).interface,
        harder={
            name: partial(walk, scene, settings.model_copy(update=unseen[name])) for name in unseen
        },
    )
    return compose(legs.scene, **terms | (two_legs.changes(legs, settings, terms) if biped else {}))
