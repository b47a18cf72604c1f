"""Take a robot from simulation to reality. docs/api.md describes what `__all__` lists."""

from typing import TYPE_CHECKING

from realgap.core.lazy import lazy

if TYPE_CHECKING:
    from realgap.core.errors import FaultyLogs, InputError
    from realgap.core.policy import Policy
    from realgap.project.api import Project, init

__all__ = ["FaultyLogs", "InputError", "Policy", "Project", "init"]

# Lazy, so that a robot's own computer needs only NumPy to load a policy.
_HOMES = {
    "core.errors": ["FaultyLogs", "InputError"],
    "core.policy": ["Policy"],
    "project.api": ["Project", "init"],
}
__getattr__ = lazy(__name__, _HOMES)
