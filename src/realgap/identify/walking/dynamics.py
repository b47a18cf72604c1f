"""The floating base's inverse dynamics, with the ground's forces solved for and taken out.

    Y(q, q', q'') θ + friction - motors = Jᵀ f

A leg in the air has no f, so its rows show its motors and friction. A leg on the ground gives f
from its torques, and the base's six rows then weigh the robot against those forces.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.parameters import Parameters
from realgap.identify.regressor import parameter_names, regressor
from realgap.identify.walking.odometry import Track
from realgap.identify.walking.soles import Sole
from realgap.identify.walking.stretch import Stretch
from realgap.sim.rig import Rig

GAIN, DELAY, ZERO = "motor/{}/gain", "motor/{}/delay", "sensor/{}.position/zero"
LOAD_FRICTION = "joint/{}/motor_friction"
TILT = ("imu/tilt_x", "imu/tilt_y")
# The simulator lacks these three. They are fitted so that they bias nothing, and then dropped.
SOFTENING = "motor/{}/softening"  # the gain lost at the motor's limit, as its iron saturates
SINK = "foot/sink"  # m, under the robot's weight
ROLLING = "foot/rolling"  # m by which the load acts ahead of a rolling foot's lowest point
MOTOR = (GAIN, "motor/{}/kd_scale", "motor/{}/feedforward_scale", SOFTENING)
LINEAR = (*MOTOR, "joint/{}/damping", "joint/{}/friction", LOAD_FRICTION)
CREEP = 0.1  # rad/s or m/s: under this speed, the direction of a joint's friction is in doubt
ROLL = 0.5  # rad/s, likewise for a foot


def columns(rig: Rig) -> list[str]:
    """The parameters that the equations have slopes for."""
    own = [name for kind in (*LINEAR, DELAY, ZERO) for name in for_joints(rig, kind)]
    return [*parameter_names(rig), *own, *TILT, SINK, ROLLING]


def for_joints(rig: Rig, kind: str) -> list[str]:
    return [kind.format(joint.name) for joint in rig.robot.joints]


def of_joints(rig: Rig, values: Parameters, kind: str) -> np.ndarray:
    return np.array([values[name] for name in for_joints(rig, kind)])


def masses(rig: Rig) -> np.ndarray:
    """Which of the `columns` are the masses of the robot's own links."""
    return 10 * np.flatnonzero(rig.model.body_rootid[rig.bodies] == rig.bodies[0])


def weight(rig: Rig, values: Parameters) -> float:
    return float(values.mean[masses(rig)].sum()) * rig.catalog.value("world/gravity")


def motor_terms(stretch: Stretch, values: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The motors' torques; their slopes by `MOTOR` and the delay; and where they are unknown."""
    scales = np.array([of_joints(stretch.rig, values, kind) for kind in MOTOR])[:, None]
    delay, step = of_joints(stretch.rig, values, DELAY), 1e-3
    demands, unknown = stretch.demands(delay)
    torques, later = (
        np.sum(d * scales, axis=0) for d in (demands, stretch.demands(delay + step)[0])
    )
    return torques, np.array([*demands, (later - torques) / step]), unknown


@dataclass(frozen=True, eq=False)
class Balance:
    """Along the last axis, each error is followed by its slopes by `columns`."""

    base: np.ndarray  # (frames, 6, ...) N and N m, in its own frame
    joints: np.ndarray  # (frames, joints, ...) N m
    free: np.ndarray  # (frames, joints): the torque is known, and no foot beyond the joint touches
    heights: np.ndarray  # (frames, feet, ...) m of the ground under each
    forces: np.ndarray  # (frames, feet, 3) N in the world's frame, if any foot may be touching


def balance(
    stretch: Stretch,
    track: Track,
    soles: Sequence[Sole],
    values: Parameters,
    touching: np.ndarray,
    noise: np.ndarray,
) -> Balance:
    """`values` has the `columns`. `noise` is the size of the error in each row, the base's first.

    The feet that may be `touching`, (frames, feet), take whatever force suits the rows best.
    """
    rig, theta, carried = stretch.rig, values.mean, weight(stretch.rig, values)
    qpos, qvel, qacc = _motion(stretch, track, of_joints(rig, values, ZERO))
    jacobians, springs, centres = _jacobians(rig, soles, qpos, track.contacts)
    torques, (*motors, late), unknown = motor_terms(stretch, values)
    speed, each = stretch.rates()[0], np.arange(len(rig.dofs))
    sense = stretch.mean(np.tanh(speed / CREEP))
    terms = [*-np.array(motors), stretch.mean(speed), sense, sense * np.abs(torques), -late]
    place = {name: 1 + k for k, name in enumerate(values.names)}
    gains, delays, zeros = ([place[n] for n in for_joints(rig, k)] for k in (GAIN, DELAY, ZERO))
    tilts = [place[name] for name in TILT]

    table = np.zeros((len(qpos), len(noise), 1 + len(theta)))
    table[..., 1 : gains[0]] = regressor(rig, qpos, qvel, qacc, base=True)
    for k, term in enumerate(terms):
        table[:, 6 + each, gains[0] + k * len(each) + each] = term
    errors = table[..., 0]
    errors += table[..., 1 : delays[0]] @ theta[: delays[0] - 1] - springs

    variance = noise**2 + np.pad(unknown, [(0, 0), (6, 0)]) * (carried * rig.home[2]) ** 2
    reach = carried * np.array([[1, 1, 1, *[0.2 * rig.home[2] * sole.flat] * 3] for sole in soles])
    precision, gain = _least_squares(jacobians, touching[..., None] * reach, variance)
    spin = np.einsum("nfav,nv->nfa", jacobians[:, :, 3:5], qvel[:, _rows(rig)])
    spin *= [[not sole.flat] for sole in soles] / np.hypot(np.hypot(*spin.T).T, ROLL)[..., None]
    loads = np.einsum("nfv,nv->nf", gain[:, :, 2], errors)
    table[..., place[ROLLING]] = np.einsum("nfav,nfa,nf->nv", jacobians[:, :, 3:5], spin, loads)
    errors += table[..., place[ROLLING]] * values[ROLLING]
    anywhere = _least_squares(jacobians, reach, variance)[1]
    wrench, forces = (np.einsum("nfav,nv->nfa", g, errors) for g in (gain, anywhere[:, :, :3]))

    table[..., zeros] = _stiffness(jacobians, wrench)[..., 6:]
    axes = rotation.rotate(track.imu[:, None], np.eye(3)[None, :2])  # of the tilts, in the world
    turned = np.cross(axes, wrench[..., :3].sum(axis=1, keepdims=True))
    moment = rotation.unrotate(qpos[:, None, 3:7], np.cross(centres[:, None], turned))
    table[:, :6, tilts] = np.concatenate([turned, moment], axis=-1).mT
    base = noise[:6, None] ** 2 * precision[:, :6] @ table
    base[:, :3] = rotation.unrotate(qpos[:, None, 3:7], base[:, :3].mT).mT

    heights = np.zeros((*touching.shape, 1 + len(theta)))
    heights[..., place[SINK]] = wrench[..., 2] / carried
    heights[..., 0] = track.contacts[..., 2] + heights[..., place[SINK]] * values[SINK]
    heights[..., zeros] = -jacobians[:, :, 2, 6:]
    offsets = track.contacts - track.base[:, None, :3]
    heights[..., tilts] = -np.cross(axes[:, None], offsets[:, :, None])[..., 2]

    # Errors count in proportion to the mass or the gain, or a robot with neither would fit best.
    base[..., 1 + masses(rig)] -= base[..., :1] / theta[masses(rig)].sum()
    table[:, 6 + each, gains] -= errors[:, 6:] / of_joints(rig, values, GAIN)
    free = ~unknown & ~(touching @ jacobians[0].any(axis=1))[:, 6:]
    return Balance(base, table[:, 6:], free, heights, forces)


def _least_squares(
    jacobians: np.ndarray, reach: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The errors' precision, and the matrix from errors to wrenches of about the size `reach`."""
    shape = len(jacobians), -1, jacobians.shape[-1]
    weighted, flat = (jacobians * reach[..., None] ** 2).reshape(shape), jacobians.reshape(shape)
    precision = np.linalg.inv(flat.mT @ weighted + variance[..., None] * np.eye(shape[-1]))
    return precision, (weighted @ precision).reshape(jacobians.shape)


def _rows(rig: Rig) -> np.ndarray:
    return np.append(np.arange(6), rig.dofs)


def _motion(stretch: Stretch, track: Track, zero: np.ndarray) -> tuple[np.ndarray, ...]:
    rig, h, pose = stretch.rig, stretch.spacing, track.base
    qpos, (qvel, qacc) = np.tile(rig.home, (len(pose), 1)), np.zeros((2, len(pose), rig.model.nv))
    qpos[:, :7], qpos[:, rig.qpos] = pose, stretch.mean(stretch.position) - zero
    speed = np.hstack([np.diff(pose[:, :3], axis=0), rotation.between(pose[:-1, 3:], pose[1:, 3:])])
    speed = np.pad(speed / h, [(1, 1), (0, 0)], "edge")
    qvel[:, :6], qacc[:, :6] = (speed[1:] + speed[:-1]) / 2, np.diff(speed, axis=0) / h
    qvel[:, rig.dofs], qacc[:, rig.dofs] = map(stretch.mean, stretch.rates())
    return qpos, qvel, qacc


def _jacobians(
    rig: Rig, soles: Sequence[Sole], qpos: np.ndarray, contacts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(frames, feet, 6, rows) of each contact; the springs' forces; the centre of mass."""
    model, data = rig.model, mujoco.MjData(rig.model)
    jacobians = np.zeros((*contacts.shape[:2], 6, model.nv))
    springs, centres = np.zeros((len(qpos), model.nv)), np.zeros((len(qpos), 3))
    for k, configuration in enumerate(qpos):
        data.qpos = configuration
        mujoco.mj_fwdKinematics(model, data)
        mujoco.mj_passive(model, data)
        springs[k], centres[k] = data.qfrc_passive, data.subtree_com[rig.bodies[0]]
        for sole, jacobian, point in zip(soles, jacobians[k], contacts[k], strict=True):
            mujoco.mj_jac(model, data, jacobian[:3], jacobian[3:], point, sole.link)
    return jacobians[..., _rows(rig)], springs[:, _rows(rig)], centres - qpos[:, :3]


def _stiffness(jacobians: np.ndarray, wrench: np.ndarray) -> np.ndarray:
    """(frames, rows, rows): ∂(Jᵀ f)/∂q. A hinge turns the axes and levers that lie beyond it."""
    levers, axes = jacobians[:, :, :3].mT, jacobians[:, :, 3:].mT
    by_force, by_moment = (
        np.sum(axes @ np.cross(arms, wrench[:, :, None, part]).mT, axis=1)
        for arms, part in ((levers, slice(3)), (axes, slice(3, 6)))
    )
    return np.triu(by_force) + np.triu(by_force + by_moment, 1).mT
