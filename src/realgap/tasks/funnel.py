"""The way to a target leads over it and then down, or a tool would hit it from the side."""

from dataclasses import dataclass

import numpy as np

from realgap.core.interface import Wiring
from realgap.tasks.tool import linear


@dataclass(frozen=True)
class Funnel:
    throat: float  # m along x plus y from the target, inside which the way leads straight down
    slope: float
    height: float  # m over the target
    creep: float = 1.0  # the share of the tool's speed that is left at the target's level

    def __call__(self, away: np.ndarray) -> np.ndarray:
        """How far the tool is from the way, given the vector from it to the target."""
        aside = np.abs(away[:, :2]).sum(axis=1)
        over = np.clip(self.slope * (aside - self.throat), 0, self.height)
        return np.hypot(np.hypot(away[:, 0], away[:, 1]), away[:, 2] + over)

    def wired(self, wires: Wiring, away: str) -> str:
        """The same as a vector, in operations."""
        both = wires.scale(wires.select(away, [0, 1, 0, 1]), [1, 1, -1, -1])
        sizes = wires.apply("clip", both, low=0, high=1)
        over = linear(wires, lambda x: np.eye(3)[2] * self.slope * (x.sum() - self.throat), sizes)
        return wires.apply("add", away, wires.apply("clip", over, low=0, high=self.height))

    def slowed(self, wires: Wiring, away: str, action: str) -> str:
        """The action, down to `creep` of it as the tool comes down to its target's level."""
        if self.creep == 1:
            return action
        over = wires.select(away, [2] * wires.sizes[action])
        share = wires.apply(
            "clip", wires.scale(over, -1 / (1.5 * self.height)), low=self.creep, high=1
        )
        return wires.apply("multiply", share, action)
