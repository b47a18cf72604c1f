"""Stand up on four legs from any fallen pose."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import (
    ControlStep,
    InputError,
    Robot,
    Scene,
    Signal,
    State,
    Task,
    TaskSettings,
    anatomy,
    compose,
)
from realgap.env.mdp import actions, events, observations, quantities, rewards, symmetry
from realgap.env.mdp.randomization import ASSUMED, IMU, between, scaled

ROBOT = {"control": "position", "rate": 25.0}
LEVEL = np.radians(15)
TALL, DOWN = 0.8, 0.1  # of the base's height at home: its least, and the most that a foot may rise
SPLAY = 0.12  # rad from the way between crouch and home, within which the legs stretch
JOINTS = {"joint/*/damping": scaled(0.15), "sensor/*.velocity/noise": between(0, 0.5)}
LEARNING: dict[str, Any] = {
    "steps": 900_000,
    "robots": 128,
    "horizon": 16,
    "minibatches": 4,
    "episode": 3.0,
    "actor": [128, 128],
    "discount": 0.96,
    "exploration": 0.6,
    "target_kl": 0.04,
    "stop_at": 0.97,
}


def guess(robot: Robot) -> dict[str, Any]:
    anatomy.require_base(robot, "floating", "get-up")
    return {"feet": anatomy.feet(robot), "twins": anatomy.twins(robot)}


def get_up(scene: Scene, settings: TaskSettings, friction: tuple = (0.5, 1.25)) -> Task:
    legs, motors = anatomy.Legs(scene.with_floor(), settings.feet or []), scene.robot.driven
    servos = [motor.name for motor in motors if motor.mode == "position"]
    if len(legs.feet) < 4 or servos != [joint.name for joint in scene.robot.joints]:
        raise InputError(
            f"get-up needs four or more feet, and found {len(legs.feet)}, and position servos on "
            "every joint. Check `feet`, `home` and `control` in realgap.toml."
        )
    anatomy.require_solid_base(legs.scene)
    hinted = settings.homing_pattern
    # A full action must lift the robot from its belly, however soft its servos are.
    torque = 9.81 * scene.mass * legs.height / 2
    stride = float(np.clip(torque / np.median([motor.kp for motor in motors]), 0.4, 1))
    feet, fold = quantities.foot_heights(legs.feet), legs.crouch(0.55 * legs.height) - scene.home

    def height(state: State) -> np.ndarray:
        return quantities.base_height(state) / legs.height

    def standing(state: State) -> np.ndarray:
        down = (feet(state) - legs.rest).max(axis=1) < DOWN * legs.height
        return (quantities.tilt(state) < LEVEL) & (height(state) > TALL) & down

    def rolled_over(state: State) -> np.ndarray:
        """Until then, the legs are free to do whatever turns the trunk."""
        return (1.5 - 1.5 * quantities.tilt(state)).clip(0, 1)

    def off_way(offsets: Any) -> Any:
        """Offsets from home, less the nearest pose between it and the crouch: rows, or a signal."""
        return offsets - (offsets @ (fold[:, None] / (fold @ fold))).clip(0, 1) @ fold[None]

    def splayed(state: State) -> np.ndarray:
        """How far the joints are from every pose between home and the crouch, in rad."""
        return (off_way(state.joint_positions - scene.home) ** 2).mean(axis=1) ** 0.5

    def posture(state: State) -> np.ndarray:
        tall = height(state).clip(0, 1) * rewards.near(splayed, 0.4)(state)
        return rolled_over(state) * (rewards.near(splayed, 1.5)(state) + 2 * tall) / 3

    def homing(step: ControlStep) -> Signal:
        """By way of the crouch: a foot that is out to the side jams on the floor."""
        offsets = observations.held_positions(step) - scene.home
        aside = off_way(offsets)
        splay = (aside * aside) @ np.full((len(fold), 1), 1 / len(fold) / SPLAY**2)
        way = ((splay - 1) / 3).clip(0, 1) @ fold[None] - offsets
        upright = ((-observations.projected_gravity(step)[2].held() - 0.55) / 0.3).clip(0, 1)
        return way.clip(-0.6 * stride, 0.6 * stride) * upright  # It would leap with more.

    def command(step: ControlStep) -> Signal:
        steps = actions.joint_steps(stride, share=0.5)(step)
        return steps + homing(step) if hinted else steps

    return compose(
        legs.scene,
        observations=[
            observations.with_history(
                observations.gyro,
                observations.projected_gravity,
                observations.joint_offsets,
                observations.joint_velocities,
            ),
            observations.last_actions(),
        ],
        actions=command,
        resets=[events.fallen(legs.scene)],
        rewards={
            "upright": (2.0, rewards.upright),
            "posture": (3.0, posture),
            "meddling": (
                -1.0 * hinted,
                lambda state: rolled_over(state) * abs(state.action).mean(axis=1),
            ),
            "standing": (0.5, standing),
            "spin": (-0.04, rewards.spin),
            "effort": (-0.1, rewards.effort),
            "action_rate": (-0.1, rewards.action_rate),
            "joint_limits": (-0.2, rewards.joint_limits),
        },
        success=standing,
        seconds=6.0,
        criterion=f"it stands on all its feet for the last 1 s of 6, level to 15° and at over "
        f"{TALL:.0%} of its height",
        privileged=[quantities.base_velocity, height, feet],
        metrics={"share of the time standing": standing},
        assumed=ASSUMED | IMU | JOINTS,
        varied={"floor/friction": between(*friction)},
        symmetry=symmetry.left_right(settings.twins) if settings.twins else None,
        learning=LEARNING,
        harder={"a slippery floor": partial(get_up, scene, settings, (0.2, 0.4))},
    )
