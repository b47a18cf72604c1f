"""One short file a task, and what they share. docs/tasks.md describes what `__all__` lists."""

from typing import TYPE_CHECKING

from realgap.core.lazy import lazy

if TYPE_CHECKING:
    from realgap.tasks.catalog import built_in
    from realgap.tasks.task import State, Task

__all__ = ["State", "Task", "built_in"]

# Lazy, so that reading a project's settings does not load the simulator.
__getattr__ = lazy(__name__, {"catalog": ["built_in"], "task": ["State", "Task"]})
