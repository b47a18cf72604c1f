"""Leg odometry: the base's path from the IMU, and from feet that stay put while they carry it."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

from realgap.core import rotation
from realgap.identify.walking.soles import Sole
from realgap.identify.walking.stretch import Stretch

UP = np.array([0, 0, 1.0])
FEET_WIN = 0.08  # s: over longer than this the feet give the velocity, and over less the IMU
STILL = 0.04  # m/s: a foot that disagrees by more than this counts less and less
KNEELING = 0.1  # of the base's height: a joint that comes this low may be on the ground
TOUCHING = 0.01  # m over the lowest foot, within which one is first taken to carry weight
# s over which the gyro alone gives the tilt: beside the IMU's own attitude, and beside its
# accelerometer before and after the base's acceleration is known.
GYRO_WINS = {"attitude": 0.1, "first": 1.5, "then": 0.4}


@dataclass(frozen=True, eq=False)
class Track:
    """The robot's motion, one row a frame. The ground is z = 0."""

    base: np.ndarray  # (frames, 7)
    imu: np.ndarray  # (frames, 4): the attitude of the site
    contacts: np.ndarray  # (frames, feet, 3): each sole's lowest point
    fallen: np.ndarray  # (frames,): it has tipped, or a knee or another part may be on the ground
    slips: np.ndarray  # (frames - 1, feet, 3): m/s of the sole's material there, until the next

    @property
    def clearance(self) -> np.ndarray:
        """(frames, feet): the height over the lowest foot."""
        return self.contacts[..., 2] - self.contacts[..., 2].min(axis=1, keepdims=True)


def track(
    stretch: Stretch,
    soles: Sequence[Sole],
    zero: np.ndarray,
    tilt: np.ndarray,
    grip: np.ndarray | None = None,
    hung: bool = False,
) -> Track:
    """`zero` and `tilt` are the sensors' errors. `grip` is how far each foot is to be trusted.

    That is (frames, feet) from 0 to 1, and without it the lowest feet are. If `hung`, the IMU
    only turns.
    """
    rig, h, mount = stretch.rig, stretch.spacing, rotation.from_vector(tilt)
    places, quats = _from_imu(stretch, zero)
    feet = np.searchsorted(rig.bodies, [sole.link for sole in soles])
    gravity = rig.catalog.value("world/gravity")
    felt = rotation.rotate(mount, stretch.mean(stretch.accel))
    turned = _integrated_gyro(stretch, mount)
    if not stretch.feels:  # as on a stand
        felt = rotation.rotate(quats[:, 0], gravity * UP)
        turned = rotation.inverse(quats[:, 0])
    up, smoothing = felt, GYRO_WINS["first"]
    if stated := len(stretch.quats[0]) > 3:
        samples = rotation.rotate(mount, rotation.unrotate(stretch.quats[1], UP))
        up = np.column_stack([np.interp(stretch.time, stretch.quats[0], x) for x in samples.T])
        smoothing = GYRO_WINS["attitude"]
    for _ in range(1 if stated else 3):
        imu = _levelled(turned, up, quats[:, 0], smoothing / h)
        place, quat = rotation.rotate(imu[:, None], places), rotation.multiply(imu[:, None], quats)
        points, moves = _feet(soles, place[:, feet], quat[:, feet])
        lowest = np.exp(-(((points[..., 2] - points[..., 2].min(1)[:, None]) / TOUCHING) ** 2))
        trust = lowest if grip is None else grip
        acceleration = rotation.rotate(imu, felt) - gravity * UP
        velocity = _velocity(acceleration, moves / h, np.minimum(trust[1:], trust[:-1]), h)
        velocity *= not hung
        acceleration = np.pad(np.diff(velocity, axis=0) / h, [(1, 1), (0, 0)], "edge")
        up, smoothing = felt - rotation.unrotate(imu, acceleration), GYRO_WINS["then"]
    path = np.pad(np.cumsum(velocity * h, axis=0), [(1, 0), (0, 0)])
    weight = trust + 1e-3 * lowest
    sums = np.sum(weight * (points[..., 2] + path[:, 2:]), axis=1), weight.sum(axis=1)
    path[:, 2] -= np.divide(*gaussian_filter1d(sums, 0.5 / h, axis=1))
    base = np.hstack([path + place[:, 0], quat[:, 0]])
    heights = place[..., 2] + path[:, 2:]
    usual = np.median(heights, axis=0)
    fallen = np.any(
        (heights < KNEELING * rig.home[2]) & (usual > 2 * KNEELING * rig.home[2]), axis=1
    )
    fallen |= (rotation.rotate(quat[:, 0], UP)[:, 2] < 0.8) | (heights[:, 0] < 0.35 * rig.home[2])
    return Track(base, imu, points + path[:, None], fallen, moves / h + velocity[:, None])


def _from_imu(stretch: Stretch, zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(frames, bodies, 3 and 4): the pose of each link, seen from the IMU."""
    rig, model = stretch.rig, stretch.rig.model
    qpos = np.tile(rig.home, (len(stretch.time), 1))
    qpos[:, rig.qpos] = stretch.position[:: stretch.stride] - zero
    data, poses = mujoco.MjData(model), []
    bodies = np.append(model.site_bodyid[rig.imu], rig.bodies)
    for configuration in qpos:
        data.qpos = configuration
        mujoco.mj_kinematics(model, data)
        poses.append((data.xpos[bodies], data.xquat[bodies]))
    place, quat = map(np.array, zip(*poses, strict=True))
    origin = place[:, :1] + rotation.rotate(quat[:, :1], model.site_pos[rig.imu])
    back = rotation.inverse(rotation.multiply(quat[:, :1], model.site_quat[rig.imu]))
    return rotation.rotate(back, place[:, 1:] - origin), rotation.multiply(back, quat[:, 1:])


def _integrated_gyro(stretch: Stretch, mount: np.ndarray) -> np.ndarray:
    """The site's attitude at each frame, relative to its first."""
    steps = (stretch.gyro[1:] + stretch.gyro[:-1]) / 2 * stretch.rig.timestep
    turns = rotation.rotate(mount, steps.reshape(-1, stretch.stride, 3).sum(axis=1))
    quats, reach = rotation.from_vector(np.pad(turns, [(1, 0), (0, 0)])), 1
    while reach < len(quats):  # A running product, by doubling.
        quats[reach:], reach = rotation.multiply(quats[:-reach], quats[reach:]), 2 * reach
    return quats


def _levelled(turned: np.ndarray, up: np.ndarray, base: np.ndarray, frames: float) -> np.ndarray:
    """A complementary filter with no lag: the gyro's attitude, tipped slowly to agree with `up`.

    `up` and the attitude `base` are in the site's frame.
    """
    steady = gaussian_filter1d(rotation.rotate(turned, up), frames, axis=0, mode="constant")
    up = rotation.unrotate(base, rotation.unrotate(turned, steady))
    tipped = np.column_stack([np.linalg.norm(up, axis=1) + up[:, 2] + 1e-9, np.cross(up, UP)])
    tipped /= np.linalg.norm(tipped, axis=1, keepdims=True)
    tipped = rotation.multiply(tipped, rotation.inverse(base))
    rest = rotation.multiply(
        turned, rotation.inverse(tipped)
    )  # It changes only about the vertical.
    heading = np.append(0, np.cumsum(rotation.between(rest[:-1], rest[1:])[:, 2]))
    return rotation.multiply(rotation.from_vector(np.outer(heading, UP)), tipped)


def _feet(
    soles: Sequence[Sole], place: np.ndarray, quat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sole's lowest point, and how far its material moves there. A ball's may roll."""
    points = np.stack([sole.contact(place[:, k], quat[:, k]) for k, sole in enumerate(soles)], 1)
    own = rotation.unrotate(quat, points - place)
    own = (own[1:] + own[:-1]) / 2
    moves = (
        np.diff(place, axis=0) + rotation.rotate(quat[1:], own) - rotation.rotate(quat[:-1], own)
    )
    return points, moves


def _velocity(
    acceleration: np.ndarray, feet: np.ndarray, trust: np.ndarray, h: float
) -> np.ndarray:
    """(frames - 1, 3): the IMU's, by robust smoothing. `feet` is theirs as seen from it."""
    stiffness, change = (FEET_WIN / h) ** 2, np.pad(acceleration[1:-1] * h, [(1, 1), (0, 0)])
    bands, weight = np.full((2, len(feet)), -stiffness), trust
    neighbours = np.convolve(np.ones(len(feet) - 1), [1, 1])
    for still in STILL * np.array([8, 4, 2, 1, 1, 1]):
        bands[1] = stiffness * neighbours + weight.sum(axis=1) + 1e-6
        pull = -stiffness * np.diff(change, axis=0) - np.sum(weight[..., None] * feet, axis=1)
        velocity = solveh_banded(bands, pull)
        weight = trust / (1 + np.sum((velocity[:, None] + feet) ** 2, axis=-1) / still**2)
    return velocity
