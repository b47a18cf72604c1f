"""What keeps a task from being compiled, as far as can be told without JAX."""

from realgap.env import change
from realgap.env.task import Task


class Uncompilable(Exception):
    """Its message says why."""


def require_composed(task: Task) -> None:
    made = getattr(task.start, "func", None), getattr(task.update, "func", None)
    if made != (change.reset, change.update):
        raise Uncompilable("the task has a `start` or an `update` that `compose` did not make")
    if task.interface.image:
        raise Uncompilable("the policy sees through a camera")
