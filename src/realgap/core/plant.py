"""What a policy drives."""

from typing import Protocol

import numpy as np


class Plant(Protocol):
    """One robot or many, simulated or real. It returns only what a driver could.

    An episode runs from `reset` to `close`, and another may follow.
    """

    channels: tuple[str, ...]  # the columns of the readings, named as in a log
    commands: tuple[str, ...]  # the columns of the commands

    def reset(self) -> None:
        """Bring a simulator to its starting state. Hardware gets ready, and does not move."""

    def apply(self, command: np.ndarray) -> None:
        """Hold (robots, commands) for one control period. Hardware returns at once."""

    def read(self) -> np.ndarray:
        """(robots, channels). NaN means that there is no new sample."""

    def close(self) -> None:
        """Stop safely and let go of the robots."""
