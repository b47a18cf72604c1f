"""The built-in tasks, one short file each. docs/api.md describes what `__all__` lists."""

from typing import TYPE_CHECKING

from realgap.core.lazy import lazy

if TYPE_CHECKING:
    from realgap.env import State, Task
    from realgap.tasks.catalog import built_in

__all__ = ["State", "Task", "built_in"]

# Lazy, so that reading a project's settings does not load the simulator.
__getattr__ = lazy("realgap", {"tasks.catalog": ["built_in"], "env": ["State", "Task"]})
