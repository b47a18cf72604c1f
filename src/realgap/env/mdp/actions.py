"""Action spaces: from `step.action`, which runs from -1 to 1, to a command for each actuator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from realgap.core.errors import InputError, unknown
from realgap.env import anatomy
from realgap.env.mdp.observations import held_positions, joint_velocities
from realgap.env.signals import ControlStep, Signal, Wired, concat, wired_once
from realgap.sim.mechanism import holding_controls

SCRUB = 0.5  # the share of a wheel's full effort that is to turn a robot on the spot


def full_range(step: ControlStep) -> Signal:
    """Each command from its lowest to its highest."""
    least, most = step.scene.limits
    return step.action * (most - least) / 2 + (most + least) / 2


def around(rest: ArrayLike) -> Wired:
    """These commands at no action, such as a hover's. A full action reaches the further limit."""

    def command(step: ControlStep) -> Signal:
        least, most = step.scene.limits
        return step.action * np.maximum(most - rest, rest - least) + rest

    return command


def joint_targets(reach: ArrayLike = 1.0, offset: Wired | None = None) -> Wired:
    """Servos aim within `reach` of home, plus any `offset` of each joint. Others act about zero."""

    def command(step: ControlStep) -> Signal:
        (least, most), servos = step.scene.limits, _servos(step)
        scale = np.where(servos.any(axis=0), reach, np.maximum(most, -least))
        targets = step.action * scale + step.scene.home @ servos
        return targets + offset(step) @ servos if offset else targets

    return command


def joint_steps(stride: float, joints: Sequence[int] | None = None, share: float = 1 / 8) -> Wired:
    """Servos aim up to `stride`, and up to a `share` of their range, from where they are.

    With `joints`, all others stay at home.
    """

    def command(step: ControlStep) -> Signal:
        robot, (least, most), servos = step.robot, step.scene.limits, _servos(step)
        own = np.isin([robot.actuators.index(a) for a in robot.driven], joints or [])
        own |= joints is None
        scale = np.where(servos.any(axis=0), np.minimum(stride, (most - least) * share), most) * own
        rest = step.scene.home @ (servos * ~own)
        return held_positions(step) @ (servos * own) + (step.action * scale + rest)

    return command


@dataclass(frozen=True, eq=False)
class Following:
    """Servos on these joints follow a `pattern` of positions, or else `home`, plus an offset.

    Actions add up to the offset, which fades in `time` s and can reach `reach` rad. Exploration
    then moves a slow joint far enough to matter. A target leads its servo by no more than gives
    `speed` rad/s, which also limits the force. Servos on tendons work too, and all others stay at
    home. List `observation` among the task's, and give `action` as its action space.
    """

    joints: Sequence[str]
    pattern: Wired | None = None
    speed: float | np.ndarray = 2.0
    reach: float = 1.6
    time: float = 0.6

    def observation(self, step: ControlStep) -> Signal:
        """The offset, and how far each servo fell short of its target, now and of late."""
        return _following(step, self)[0]

    def action(self, step: ControlStep) -> Signal:
        return _following(step, self)[1]


@wired_once
def _following(step: ControlStep, own: Following) -> tuple[Signal, Signal]:
    rig, home, robot = step.scene.rig, step.scene.home, step.robot
    poses = np.tile(rig.home, (len(home) + 1, 1))
    poses[1:, rig.qpos] += np.diag([joint.name in own.joints for joint in robot.joints])
    rig.follow(poses, np.zeros((len(poses), rig.model.nv)))
    rest, *moved = holding_controls(rig.model, poses)[:, [not a.passive for a in robot.actuators]]
    if not (per_joint := np.array(moved) - rest).any():  # (joints, commands)
        raise InputError("This task needs position servos. Set `control` in realgap.toml.")
    motors, shares = robot.actuators[: len(home)], np.ptp(robot.ranges, axis=0).clip(0, 1)
    lag = (rig.model.dof_damping[rig.dofs] + [m.kd for m in motors]) / [
        m.kp or np.inf for m in motors
    ]
    lead = shares * own.speed * (1.3 * robot.period + lag) @ abs(per_joint)  # with room for a delay

    here, offset = (held_positions(step) - home) @ per_joint, step.recall(len(rest))
    kept = np.exp(-robot.period / own.time)
    aim = offset * kept + step.action * ((1 - kept) * own.reach * shares @ abs(per_joint))
    step.keep(offset, aim)
    aim = aim + (own.pattern(step) - home) @ per_joint if own.pattern else aim
    ahead = (aim.clip(*(step.scene.limits - rest)) - here).clip(-lead, lead)
    short = ahead.past() - here.rate() * robot.period
    return concat(offset, short, short.low_pass(0.3)), here + ahead + rest


def differential_drive(wheels: Sequence[str], speed: float, turn: float) -> Wired:
    """Actions 0 and 1 ask for up to `speed` m/s and `turn` rad/s. Servos stay at home."""

    def command(step: ControlStep) -> Signal:
        robot, data = step.robot, anatomy.compiled(step.robot)[1]
        driven, mixing = [motor.name for motor in robot.driven], np.zeros((2, len(robot.driven)))
        for name in wheels:
            if name not in driven:
                raise unknown("driven joint", name, driven, "`wheels` in realgap.toml")
            (_, side, radius), motor = data.joint(name).xanchor, robot.driven[driven.index(name)]
            speeds = np.array([speed, -turn * side]) / radius
            share = motor.limits[1] / np.abs(speeds).sum()
            share = {"velocity": min(share, 1), "position": 0}.get(motor.mode, share)
            mixing[:, driven.index(name)] = np.sign(data.joint(name).xaxis[1]) * share * speeds
        if np.linalg.matrix_rank(mixing) < 2 or mixing.any(axis=0).sum() < len(set(wheels)):
            raise InputError(
                "This task needs driven wheels on both sides, under velocity or torque control. "
                "List their joints as `wheels` under [task]."
            )
        return step.action[:2] @ mixing + step.scene.home @ _servos(step)

    return command


def wheel_acceleration(axle: anatomy.Axle, most: float, turn: float) -> Wired:
    """Action 0 speeds the robot up by about `most` m/s², and action 1 turns. Servos stay at home.

    Wheels under velocity control are told their mean measured speed, plus what gives that
    acceleration, plus what turns at `turn` rad/s against the tyres' grip.
    """

    def command(step: ControlStep) -> Signal:
        robot, torque = step.robot, step.scene.mass * most * axle.radius / 2
        driven, joints = [a.name for a in robot.driven], [j.name for j in robot.joints]
        mixing, rolling = np.zeros((2, len(driven))), np.zeros((len(joints), len(driven)))
        for name, side, sign in zip(axle.joints, axle.sides, axle.signs, strict=True):
            motor = robot.driven[k := driven.index(name)]
            full = min(torque, motor.max_effort) * np.array([1, -SCRUB * np.sign(side)])
            if motor.mode == "velocity":
                full = full / motor.kd + np.array([most * robot.period, -turn * side]) / axle.radius
                rolling[[joints.index(wheel) for wheel in axle.joints], k] = sign * axle.signs / 2
            mixing[:, k] = sign * full
        speeds = joint_velocities(step).held() @ rolling
        return speeds + (step.action[:2] @ mixing + step.scene.home @ _servos(step))

    return command


def _servos(step: ControlStep) -> np.ndarray:
    """(joints, commands): 1 where the command is that joint's position target."""
    robot = step.robot
    pairs = [
        [a.name == j.name and a.mode == "position" for a in robot.driven] for j in robot.joints
    ]
    return np.reshape(pairs, (len(robot.joints), len(robot.driven))).astype(float)
