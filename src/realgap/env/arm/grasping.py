"""What tasks that pick an object up have in common: the scene, the starts and the rewards."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from realgap.env.arm.arm import Arm
from realgap.env.arm.gripper import Gripper
from realgap.env.arm.workspace import along
from realgap.env.change import Change
from realgap.env.hints import Funnel
from realgap.env.mdp import quantities, rewards
from realgap.env.settings import TaskSettings
from realgap.env.state import Array, State
from realgap.sim.scene import Scene

MIDDLE = 0.8  # of the fingers' opening, at which the point between them is taken
WAY = Funnel(throat=0.015, slope=2.0, height=0.05)


class Grasp:
    """An `arm` with a gripper, and an object on its table that suits the fingers' opening.

    `start` is a reset, `away` leads from between the open fingers to the object, and `way` is the
    hint `approach_funnel`. The other methods are terms. `shapes` is `TRAINED` or `UNSEEN`.
    """

    TRAINED: Mapping[str, Any] = {"shape": ("box", "cylinder", "sphere"), "height": (0.8, 1.5)}
    UNSEEN: Mapping[str, Any] = {"shape": ("capsule", "ellipsoid"), "height": (1.2, 1.7)}
    NEAR = 0.02  # m from the middle of the open fingers, at which the object counts as reached
    TOUCH = 0.05  # N

    def __init__(self, scene: Scene, settings: TaskSettings, shapes: Mapping = TRAINED) -> None:
        self.gripper = gripper = Gripper(scene.robot, settings)
        self.opening = opening = gripper.opening
        self.hinted = settings.approach_funnel
        self.way = WAY if self.hinted else Funnel()
        size = 0.29 * opening, 0.5 * opening
        table = scene.with_object(size=size, mass=(0.01, 0.12), length=(1, 1.3), **shapes)
        middle = gripper.between(MIDDLE * opening, -0.15 * opening)
        self.arm = Arm(table, settings, gripper, 0.4 * opening, middle)
        self.tip, self.place = quantities.site_position("tip"), quantities.body_position("object")
        self.away = quantities.offset(self.tip, self.place)
        self.distance = quantities.distance(self.tip, self.place)
        self.forces = quantities.contact_force("finger0", "finger1", "table")

    def start(self, state: State) -> Change:
        """The hand is over the patch. Notes the object's height at "rest", and its "spot"."""
        xp, rng, count, half = state.xp, state.rng, state.count, quantities.object_size(state)
        gripper, opening, space = self.gripper, self.opening, self.arm.space
        lying = state.parameter("object/shape")[:, 0] >= 3  # capsules and ellipsoids
        rest, yaw = xp.where(lying, half[:, 0], half[:, 2]), rng.uniform(0, np.pi, count)
        cos, sin = xp.cos(lying * np.pi / 4), xp.sin(lying * np.pi / 4)  # of half the pitch
        quat = cos * xp.cos(yaw), -sin * xp.sin(yaw), sin * xp.cos(yaw), cos * xp.sin(yaw)
        spot, pick = space.spots(rng, count), rng.integers(len(space.starts[0]), size=count)
        # In training some start around the object and some hold it, so that all is learned at once.
        kind = rng.integers(6, size=(count, 1)) * (state.training and self.hinted)
        usual, low, high = ([xp.asarray(part)[pick] for part in pair] for pair in self._poses)
        positions = xp.where(kind == 1, low[0], xp.where(kind == 2, high[0], usual[0]))
        gap = xp.where(kind[:, 0] == 2, 2 * half[:, 0], opening)
        pose = xp.column_stack([xp.where(kind == 1, low[1][:, :2], spot), rest, *quat])
        aside = gripper.middle(gap) - gripper.middle(MIDDLE * opening)
        pose = xp.where(kind == 2, along(high[1], 0, aside), pose)
        grip = xp.where(kind == 2, gripper.closed, gripper.open)
        notes = {"rest": rest, "spot": pose[:, :2]}
        return self.arm.start(state, positions, gap, grip, poses={"object": pose}, notes=notes)

    def height(self, state: State) -> Array:
        """Of the object, over where it lay."""
        return self.place(state)[:, 2] - state.notes["rest"]

    def held(self, state: State) -> Array:
        return self.forces(state)[:, :2].min(axis=1) > self.TOUCH

    def approach(self, state: State) -> Array:
        """From 0 to 1, as the fingers come around the object."""
        return rewards.near(self._far, 0.1, self.NEAR)(state)

    def grip(self, state: State) -> Array:
        return self.held(state) * (3 + state.action[:, -1]) / 4

    def haste(self, state: State) -> Array:
        """A quick finger knocks the object away."""
        near = rewards.near(self.distance, 0.04)(state)
        return near * ~self.held(state) * rewards.haste("tip", 0.1)(state)

    def shut_early(self, state: State) -> Array:
        return (1 + state.action[:, -1]) / 2 * (self.distance(state) / self.NEAR - 1).clip(0, 1)

    def _far(self, state: State) -> Array:
        away = self.away(state)
        return state.xp.where(self.held(state), abs(away[:, 2]), self.way(away))

    @cached_property
    def _poses(self) -> list[tuple[np.ndarray, np.ndarray]]:
        space = self.arm.space
        return [space.starts, space.poses(1, (0.012, 0.03)), space.poses(1, (0.03, 0.1))]
