"""Pictures of simulated robots.

`camera` draws what a policy sees. Everything that a person sees starts from one `Scenery`.
"""

from typing import Protocol

import numpy as np


class Renderer(Protocol):
    """It is made for a `Simulator`. Drawing changes no episode."""

    def image(self, ids: np.ndarray) -> np.ndarray:
        """These simulations as they are now: (simulations, rows, columns, channels)."""
