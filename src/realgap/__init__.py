"""Take a robot from simulation to reality. docs/api.md describes what `__all__` lists."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from realgap.core.errors import FaultyLogs, InputError
    from realgap.core.policy import Policy
    from realgap.project.loop import Project, init

__all__ = ["FaultyLogs", "InputError", "Policy", "Project", "init"]

_HOMES = {"FaultyLogs": "core.errors", "InputError": "core.errors", "Policy": "core.policy"}


def __getattr__(name: str) -> Any:
    # Lazy, so that a robot's own computer needs only NumPy to load a policy.
    if name not in __all__:
        raise AttributeError(f"module 'realgap' has no attribute {name!r}")
    return getattr(importlib.import_module(f"realgap.{_HOMES.get(name, 'project.loop')}"), name)
