"""How long work tells its caller where it is."""

from collections.abc import Callable

# Called with a stage's name, the fraction done (0 to 1) and a short status.
Progress = Callable[[str, float, str], None]


def silent(stage: str, fraction: float, status: str) -> None:
    """The `Progress` that shows nothing."""
