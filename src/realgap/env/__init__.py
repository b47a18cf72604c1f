"""What a task is written with. docs/api.md describes what `__all__` lists."""

from typing import TYPE_CHECKING

from realgap.core.lazy import lazy

if TYPE_CHECKING:
    from realgap.core.errors import InputError
    from realgap.core.robot import Robot
    from realgap.env.change import Change, Command
    from realgap.env.composition import compose
    from realgap.env.kinematics import Tool
    from realgap.env.settings import TaskSettings
    from realgap.env.signals import ControlStep, Signal, concat
    from realgap.env.state import State, shared
    from realgap.env.task import Task
    from realgap.sim.camera import Camera
    from realgap.sim.scene import Scene

__all__ = [
    "Camera",
    "Change",
    "Command",
    "ControlStep",
    "InputError",
    "Robot",
    "Scene",
    "Signal",
    "State",
    "Task",
    "TaskSettings",
    "Tool",
    "compose",
    "concat",
    "shared",
]

# Lazy, so that reading a project's settings does not load the simulator.
_HOMES = {
    "core.errors": ["InputError"],
    "core.robot": ["Robot"],
    "env.change": ["Change", "Command"],
    "env.composition": ["compose"],
    "env.kinematics": ["Tool"],
    "env.settings": ["TaskSettings"],
    "env.signals": ["ControlStep", "Signal", "concat"],
    "env.state": ["State", "shared"],
    "env.task": ["Task"],
    "sim.camera": ["Camera"],
    "sim.scene": ["Scene"],
}
__getattr__ = lazy("realgap", _HOMES)
