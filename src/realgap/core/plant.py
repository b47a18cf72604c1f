"""What a policy drives."""

from typing import Protocol

import numpy as np


class Plant(Protocol):
    """One robot or many, simulated or real. It returns only what a driver could."""

    channels: tuple[str, ...]  # the columns of the readings, named as in a log
    commands: tuple[str, ...]  # the columns of the commands

    def reset(self) -> None:
        """Bring every robot to its starting state."""

    def apply(self, command: np.ndarray) -> None:
        """Hold (robots, commands) for one control period."""

    def read(self) -> np.ndarray:
        """(robots, channels)."""

    def close(self) -> None:
        """Stop safely and let go of the robots."""
