"""A box in which an arm can move its site "tip" while it holds something level and outward."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.env.kinematics import chain, site_id
from realgap.sim.scene import Scene

# In lengths of the arm: the box's middle from the base, ahead and up, and half of each side.
MIDDLE, HALF = (0.5, 0.55), np.array([0.17, 0.35, 0.15])
INNER = 0.65  # the share of the box in which episodes start and end
LEVEL, STAYING = 0.15, 0.02  # lengths of the arm that a radian of tilt, or of a joint, is worth
CUBIC = np.array(list(combinations_with_replacement(range(4), 3))).T  # factors, of (1, x, y, z)
UP = np.array([0, 0, 1.0])


@dataclass(frozen=True, eq=False)
class Box:
    """A place in it runs from -1 to 1 along each of its `axes`: ahead, left and up."""

    middle: np.ndarray  # m
    axes: np.ndarray  # as rows
    half: np.ndarray  # m
    cubic: np.ndarray  # (terms, joints)

    def positions(self, places: np.ndarray) -> np.ndarray:
        """Of all joints."""
        return _terms(places) @ self.cubic


def arm_length(scene: Scene) -> float:
    """From joint to joint and on to the tip, or a gantry's shortest stroke, in m."""
    rig, data = scene.rig, mujoco.MjData(scene.rig.model)
    joints = chain(rig, tip := site_id(rig, "tip"))
    mujoco.mj_kinematics(rig.model, data)
    anchors = np.vstack([data.xanchor[rig.joint_ids[joints]], data.site_xpos[tip]])
    strokes = [np.ptp(rig.robot.joints[k].range) for k in joints if rig.robot.joints[k].unit == "m"]
    links = np.linalg.norm(np.diff(anchors, axis=0), axis=1).sum()
    return float(max(links, np.minimum(strokes, 1).min() if strokes else 0))


def fit_box(scene: Scene, along: np.ndarray) -> Box:
    """`along` is the direction that is to stay level, in the frame of the tip's link."""
    arm, rng = _Arm(scene, along), np.random.default_rng(0)
    home, out = arm.tip(scene.home), (arm.tip(scene.home) - arm.base) * [1, 1, 0]
    ahead = out / np.linalg.norm(out) if np.linalg.norm(out) > 0.1 * arm.length else np.eye(3)[0]
    axes = np.array([ahead, np.cross(UP, ahead), UP])
    seeds = np.tile(scene.home, (6, 1))
    seeds[1:, arm.joints] = rng.uniform(arm.limits[0], arm.limits[1], (5, len(arm.joints)))
    places = rng.uniform(-1, 1, (64, 3))
    # Offsets make some arms reach less than their length. Others work around their home.
    usual, sides = arm.length * (MIDDLE[0] * ahead + MIDDLE[1] * UP), arm.length * HALF
    choices = [(arm.base + share * usual, share * sides) for share in (1, 0.8)]
    gantry = all(scene.robot.joints[k].unit == "m" for k in arm.joints[:3])
    for middle, half in [*choices * (not gantry), (home, sides)]:
        tries = [arm.reach(middle, seed, 30) for seed in seeds]
        costs = [miss + STAYING * np.linalg.norm(pose - scene.home) for pose, miss in tries]
        for ready, _ in (tries[k] for k in np.argsort(costs)[:2]):
            poses = [arm.reach(middle + (place * half) @ axes, ready, 6)[0] for place in places]
            box = Box(middle, axes, half, np.linalg.lstsq(_terms(places), np.array(poses))[0])
            inner = INNER * places[:16]
            reached = np.array([arm.tip(pose) for pose in box.positions(inner)])
            if np.abs((reached - middle) @ axes.T / half - inner).mean(axis=0).max() < 0.2:
                return box
    raise InputError(
        "The arm cannot move the cable's held end freely in all three directions. Check "
        "`tip_body`, `tip` and `home` in realgap.toml, and the joints' ranges."
    )


class _Arm:
    def __init__(self, scene: Scene, along: np.ndarray) -> None:
        self.rig, self.along, self.length = scene.rig, along, arm_length(scene)
        self.data, self.site = mujoco.MjData(self.rig.model), site_id(self.rig, "tip")
        self.joints, home = chain(self.rig, self.site), scene.home
        ranges = np.clip(scene.robot.ranges, home - np.pi, home + np.pi)[:, self.joints]
        self.limits = ranges + 0.05 * np.ptp(ranges, axis=0) * [[1], [-1]]
        self.tip(home)
        self.base = self.data.xanchor[self.rig.joint_ids[self.joints[0]]].copy()

    def tip(self, positions: np.ndarray) -> np.ndarray:
        self.data.qpos[self.rig.qpos] = positions
        mujoco.mj_kinematics(self.rig.model, self.data)
        return self.data.site_xpos[self.site].copy()

    def reach(self, point: np.ndarray, start: np.ndarray, rounds: int) -> tuple[np.ndarray, float]:
        """By damped least squares: the positions, and how far they miss or sink under the base."""
        model, data, own = self.rig.model, self.data, self.joints
        level, dofs, pose = (point - self.base) * [1, 1, 0], self.rig.dofs[own], start.copy()
        level /= np.linalg.norm(level) + 1e-9
        moves, turns = np.zeros((2, 3, model.nv))
        for _ in range(rounds):
            away = (point - self.tip(pose)) / self.length
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSite(model, data, moves, turns, self.site)
            along = data.xmat[model.site_bodyid[self.site]].reshape(3, 3) @ self.along
            tilts = LEVEL * np.cross(turns[:, dofs].T, along).T
            rows = np.vstack([moves[:, dofs] / self.length, tilts, STAYING * np.eye(len(own))])
            errors = np.hstack([away, LEVEL * (level - along), STAYING * (start - pose)[own]])
            change = np.linalg.lstsq(rows, errors)[0].clip(-0.3, 0.3)
            pose[own] = np.clip(pose[own] + change, *self.limits)
        sunk = min(self.base[2], point[2]) - data.xanchor[self.rig.joint_ids[own], 2].min()
        return pose, float(np.linalg.norm(errors[:6]) + max(sunk, 0) / self.length)


def _terms(places: np.ndarray) -> np.ndarray:
    return np.insert(places, 0, 1, axis=-1)[..., CUBIC].prod(axis=-2)
