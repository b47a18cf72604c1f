"""Tasks for an arm, and what those with a gripper share."""

from typing import Any

ROBOT = {"control": "position", "rate": 25.0}
LEARNING: dict[str, Any] = {
    "robots": 128,
    "horizon": 16,
    "minibatches": 4,
    "episode": 3.0,
    "critic": [64, 64],
    "discount": 0.96,
    "exploration": 0.5,
    "stop_at": 0.98,
}
