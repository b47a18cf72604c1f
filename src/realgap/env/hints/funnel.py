"""The way to a target leads over it and then down, or a tool would hit it from the side."""

from dataclasses import dataclass

import numpy as np

from realgap.env.signals import Signal
from realgap.env.state import Array


@dataclass(frozen=True)
class Funnel:
    """A way that leads over a target and then down to it. `Funnel()` leads straight there."""

    throat: float = 0.0  # m along x plus y from the target, inside which it leads straight down
    slope: float = 0.0
    height: float = 0.0  # m over the target
    creep: float = 1.0  # the share of the tool's speed that is left at the target's level

    def __call__(self, away: Array) -> Array:
        """How far the tool is from the way, given the vector from it to the target."""
        over = (self.slope * (abs(away[:, :2]).sum(axis=1) - self.throat)).clip(0, self.height)
        return (away[:, 0] ** 2 + away[:, 1] ** 2 + (away[:, 2] + over) ** 2) ** 0.5

    def way(self, away: Signal) -> Signal:
        """The same as a vector, in the control step."""
        sizes = (away[[0, 1, 0, 1]] * [1, 1, -1, -1]).clip(0, 1)
        over = sizes.linear(lambda x: np.eye(3)[2] * self.slope * (x.sum() - self.throat))
        return away + over.clip(0, self.height)

    def slowed(self, away: Signal, action: Signal) -> Signal:
        """The action, down to `creep` of it as the tool comes down to its target's level."""
        if self.creep == 1:
            return action
        return (away[2] / (-1.5 * self.height)).clip(self.creep, 1) * action
