"""Where an object that was picked up is to go: into a bin, or onto a target."""

import numpy as np

from realgap.core.errors import InputError
from realgap.env.arm.grasping import Grasp
from realgap.env.change import Change
from realgap.env.hints import CarryPath
from realgap.env.mdp import quantities
from realgap.env.settings import TaskSettings
from realgap.env.state import Array, State

CLOSE = 0.02  # m from a target
STILL = 0.01  # m/s
CLEAR = 0.015  # m between a carried object and what it passes over
# These are shares of the fingers' opening.
BIN = np.array([1.25, 0.4])  # the inner width and the height
TALLEST, WIDEST = 0.75, 0.82  # of the objects: a box is widest across its corners
SPREAD = 0.65  # from the middle of the open fingers to their outside, with a margin


class Destination:
    """A bin or a target on a `Grasp`'s table, as `place_in` says. The goal is its x and y.

    `scene` has any bin, `start` is a reset that follows the grasp's own, and `path` is the hint
    `carry_path`. The other methods are terms.
    """

    def __init__(self, grasp: Grasp, settings: TaskSettings) -> None:
        self.grasp, self.binned, opening = grasp, settings.place_in == "bin", grasp.opening
        self.scene, self.width, rim = grasp.arm.scene, 2 * CLOSE, 0.0
        self.words = "in the bin" if self.binned else "within 2 cm of its target"
        if self.binned:
            self.width, rim = settings.bin_size or opening * BIN
            self.scene = self.scene.with_bin(self.width, rim)
            if self.width < WIDEST * opening:
                raise InputError(
                    f"Objects are up to {WIDEST * opening:.3f} m across, which is more than the "
                    "bin. Widen `bin_size` under [task] in realgap.toml."
                )
        carry = max(rim, CLEAR) + TALLEST / 2 * opening + CLEAR
        release = max(rim + 0.17 * opening, 0.3 * opening)  # The fingertips stay over the rim.
        self.path = CarryPath(grasp.way, self.width / 2, carry, release, max(carry, 0.08))
        self.apart = max(self.width, BIN[0] * opening) / 2 + SPREAD * opening  # m, at the start
        self._spots = grasp.arm.space.spots_apart(self.apart, (release, carry))
        self.left = quantities.offset(grasp.place, quantities.goal)
        self.distance = quantities.distance(grasp.place, quantities.goal)
        self.velocity = quantities.site_velocity("object")

    def start(self, state: State) -> Change:
        goal = self._spots(state, self.grasp.place(state))
        return Change(goal=goal, poses={"bin": goal @ np.eye(2, 3)} if self.binned else {})

    def over(self, state: State) -> Array:
        """Whether the object's centre is between the walls, or near the target, at any height."""
        far = abs(self.left(state)).max(axis=1) if self.binned else self.distance(state)
        return far < self.width / 2

    def released(self, state: State) -> Array:
        return self.over(state) & ~self.grasp.held(state)

    def landed(self, state: State) -> Array:
        """Released, and low enough to be on the table, whichever way up."""
        highest = state.xp.linalg.norm(quantities.object_size(state), axis=1)
        return self.released(state) & (self.grasp.place(state)[:, 2] < highest)

    def placed(self, state: State) -> Array:
        """Landed, at rest, and touched by neither finger."""
        still = state.xp.linalg.norm(self.velocity(state), axis=1) < STILL
        return self.landed(state) & still & (self.grasp.forces(state)[:, :2].max(axis=1) == 0)

    def carried(self, state: State) -> Array:
        """From 0 to 1, as what is left of the way up, across and down shrinks."""
        path, far = self.path, self.distance(state)
        top = path.release + (2 * (far - self.width / 4)).clip(0, path.carry - path.release)
        rest = far + abs(top - self.grasp.tip(state)[:, 2]) + top - path.release
        return (1 - rest / (2 * self.apart + 2 * path.carry)).clip(0)

    def force(self, state: State) -> Array:
        """On the table and any bin, in N."""
        return state.contact_force("table") + (state.contact_force("bin") if self.binned else 0)
