"""One short file a task, and what they share. docs/tasks.md describes what `__all__` lists."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from realgap.tasks.catalog import built_in
    from realgap.tasks.task import State, Task

__all__ = ["State", "Task", "built_in"]


def __getattr__(name: str) -> Any:
    # Lazy, so that reading a project's settings does not load the simulator.
    if name not in __all__:
        raise AttributeError(f"module 'realgap.tasks' has no attribute {name!r}")
    home = "catalog" if name == "built_in" else "task"
    return getattr(importlib.import_module(f"realgap.tasks.{home}"), name)
