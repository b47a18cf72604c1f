"""Where on the table an arm can work with its tool pointing down."""

from collections.abc import Callable
from functools import cached_property

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.env.kinematics import Tool, at_zero, chain, site_id
from realgap.env.signals import ControlStep, concat
from realgap.env.state import Array, State
from realgap.sim.objects import clear_way
from realgap.sim.rig import Rig
from realgap.sim.scene import Scene

LOWEST = 0.015  # m over the table
SEEDS = 6  # poses from which the search starts
POSES = 256  # kept, to start episodes from


def along(poses: Array, axis: int, far: Array) -> Array:
    """Rows of a place and a quaternion, moved along one of their own axes."""
    way = rotation.rotate(poses[:, 3:], np.eye(3)[[axis]])
    return poses + (way.T * far).T @ np.eye(3, 7)


class Workspace:
    """A patch of the table, which is the plane z = 0. `beyond` is the tip's m past the fingers."""

    def __init__(self, scene: Scene, beyond: float, braking: float) -> None:
        rig, site = scene.rig, site_id(scene.rig, "tip")
        self.joints, self.beyond = chain(rig, site), beyond
        data, joints = at_zero(rig), [rig.robot.joints[k] for k in self.joints]
        anchors = np.vstack([data.xanchor[rig.joint_ids[self.joints]], data.site_xpos[site]])
        slides = sum(np.ptp(joint.range) for joint in joints if joint.unit == "m")
        length = np.linalg.norm(np.diff(anchors, axis=0), axis=1).sum() - beyond
        length += np.nan_to_num(slides, posinf=0.5)
        self.hover = max(0.08, 0.19 * length) + beyond / 3  # m up to the hand, at the start
        low, high = np.clip([joint.range for joint in joints], -np.pi, np.pi).T
        self._limits = low + 0.02 * (high - low), high - 0.02 * (high - low)
        self._home = rig.home[rig.qpos]

        step = ControlStep(scene, "xyz")
        position = step.read([f"{joint.name}.position" for joint in rig.robot.joints])
        tool = Tool(step, "tip", position, braking)
        miss, homeward = step.goal - tool.point, ((self._home - position) * 0.2)[self.joints]
        steps = tool.joint_steps(miss.clip(-0.1 * length, 0.1 * length), 0.5, homeward)
        seen = concat(miss, tool.pointing, tool.across, steps)
        self._interface = step.finish(seen, step.action)

        # The patch lies where the tool is at home, as seen from the base, or else along x.
        base, ahead = anchors[0, :2], -self._look(self._home[None], np.zeros((1, 3)))[0, :2]
        ahead = ahead - base if np.linalg.norm(ahead - base) > 0.1 * length else np.array([1, 0])
        radii = length * np.linspace(0.15, 0.95, 17)
        self.ahead = ahead / np.linalg.norm(ahead)
        if abs(data.xaxis[rig.joint_ids[self.joints[0]], 2]) > 0.9 and joints[0].unit == "rad":
            turn = min(-low[0], high[0]) - 0.3  # as far as the waist can go either way
            self.ahead = clear_way(rig, base, self.ahead, radii, 0.8 * self.hover + 0.04, turn)
        spots = base + radii[:, None] * self.ahead
        seeds = np.random.default_rng(0).uniform(*self._limits, (SEEDS, len(joints)))
        seeds[0] = np.clip(self._home[self.joints], *self._limits)
        seeds[:, 0] = seeds[0, 0]
        tried = np.tile(spots, (SEEDS, 1))
        down, low_ok = self._reach(tried, LOWEST, np.repeat(seeds, len(radii), axis=0))
        up, high_ok = self._reach(tried, self.hover, down[:, self.joints])
        works = (low_ok & high_ok & self._clear(rig, down)).reshape(SEEDS, -1)
        if not works.any():
            raise InputError(
                "The arm cannot point its fingers down at the table, which is the plane z = 0. "
                "Check `tip_body`, `tip` and `home` in realgap.toml, and the joints' ranges."
            )
        middles = [np.flatnonzero(row)[row.sum() // 2] if row.any() else 0 for row in works]
        poses = up.reshape(SEEDS, len(radii), -1)[range(SEEDS), middles]
        best = np.argmax(works.sum(axis=1) - 0.5 * np.linalg.norm(poses - self._home, axis=1))
        self.ready, self.centre = poses[best], spots[middles[best]]
        span = works[best].sum() * (radii[1] - radii[0])
        self.half = np.array([min(0.6 * self.hover, 0.4 * span), 0.8 * self.hover])  # m

    def spots(self, rng: np.random.Generator, count: int, share: Array = 1.0) -> np.ndarray:
        """(count, 2), all over the patch or over a share of its sides."""
        along, aside = (rng.uniform(-share, share, (count, 2)) * self.half).T[..., None]
        return self.centre + along * self.ahead + aside * self.ahead[::-1] * [-1, 1]

    def rim(self, state: State, shares: tuple[float, float]) -> Array:
        """(episodes, 2) from the middle in any direction, for a share of the way to the edge."""
        turn, share = state.rng.uniform([-np.pi, shares[0]], [np.pi, shares[1]], (state.count, 2)).T
        along, aside = (share * state.xp.stack([state.xp.cos(turn), state.xp.sin(turn)]))[..., None]
        return along * self.half[0] * self.ahead + aside * self.half[1] * self.ahead[
            ::-1
        ] * np.array([-1, 1])

    def spots_apart(
        self, apart: float, heights: tuple[float, float]
    ) -> Callable[[State, Array], Array]:
        """A function that draws, for each episode's point, a spot `apart` m from it along x or y.

        The tool reaches these spots at both heights. They lie on the patch, or beside it.
        """
        share = np.array([1, 1.3 * apart / self.half[1]]).clip(1)
        spots = self.spots(np.random.default_rng(0), POSES, share)
        start, works = np.tile(self.ready[self.joints], (POSES, 1)), True
        for height in heights:
            works &= self._reach(spots, height, start, 20, 0.005)[1]
        spots, points = spots[works], self.spots(np.random.default_rng(1), POSES)
        if np.abs(points[:, None] - spots).max(axis=2).max(axis=1, initial=0).min() < apart:
            raise InputError(
                f"The arm cannot carry an object for {apart:.2f} m at a height of "
                f"{max(heights):.2f} m, with its fingers pointing down. Check the joints' ranges, "
                "and `tip` and any `bin_size` in realgap.toml."
            )

        def draw(state: State, point: Array) -> Array:
            far = abs(point[:, None, :2] - spots).max(axis=2).clip(0, apart)
            chance = 1e-4 * state.rng.random((state.count, len(spots)))
            return state.xp.asarray(spots)[(far + chance).argmax(axis=1)]

        return draw

    @cached_property
    def starts(self) -> tuple[np.ndarray, np.ndarray]:
        """Poses near `ready`."""
        return self.poses(0.3, (0.85 * self.hover, 1.1 * self.hover))

    def poses(self, share: float, heights: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
        """Joint positions with the hand over the patch, and the place and quaternion of each
        one's tool. Its x axis is the way the fingers open, and its z axis points up the hand."""
        from scipy.spatial.transform import Rotation

        rng = np.random.default_rng(0)
        spots, start = self.spots(rng, POSES, share), np.tile(self.ready[self.joints], (POSES, 1))
        found, _ = self._reach(spots, rng.uniform(*heights, POSES), start, 15)
        back, pointing, across = np.hsplit(self._look(found, np.zeros((POSES, 3)))[:, :9], 3)
        axes = np.stack([across, np.cross(across, pointing), -pointing], axis=2)
        return found, np.hstack([-back, Rotation.from_matrix(axes).as_quat(scalar_first=True)])

    def _reach(
        self,
        spots: np.ndarray,
        height: np.ndarray | float,
        start: np.ndarray,
        rounds: int = 30,
        within: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of all joints, and whether they put the tool there, within 15° of down."""
        goal = np.column_stack([spots, np.broadcast_to(height - self.beyond, len(spots))])
        positions = np.tile(self._home, (len(goal), 1))
        positions[:, self.joints] = start
        for _ in range(rounds):
            seen = self._look(positions, goal)
            moved = positions[:, self.joints] + np.clip(seen[:, 9:], -0.4, 0.4)
            positions[:, self.joints] = np.clip(moved, *self._limits)
        near = np.linalg.norm(seen[:, :3], axis=1) < (within or 0.15 * self.hover)
        return positions, near & (seen[:, 5] < -0.966)

    def _look(self, positions: np.ndarray, goal: np.ndarray) -> np.ndarray:
        memory = np.zeros((len(goal), self._interface.memory_size))
        return self._interface.look(positions, goal, memory)["observation"]

    def _clear(self, rig: Rig, positions: np.ndarray) -> np.ndarray:
        """Whether the elbow and the wrist are above the table."""
        joints, data, lowest = rig.joint_ids[self.joints[2:]], at_zero(rig), []
        for data.qpos[rig.qpos] in positions:
            mujoco.mj_kinematics(rig.model, data)
            lowest.append(data.xanchor[joints, 2].min())
        return np.array(lowest) > 0.03
