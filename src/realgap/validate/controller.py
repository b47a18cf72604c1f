"""A controller written in Python, in the place of a trained policy."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.env import Task, mistakes
from realgap.runtime.controller import Controller
from realgap.sim import lidar

# A controller, or a function that makes one for each episode; if it takes `count`, for that many.
Source = Controller | Callable[..., Controller]

WANTED = "Give a `realgap.runtime.Controller`, or a function that returns one."


class PythonPolicy:
    """Has what validation needs of a `Policy`. Its action is the command itself.

    Its memory only marks the start of the episodes, at which the controllers are made anew.
    """

    def __init__(self, source: Source, task: Task) -> None:
        if not isinstance(source, Controller) and not callable(source):
            raise _no_controller(source)
        self._source, self._robot = source, task.rig.robot
        takes = inspect.signature(source).parameters if callable(source) else {}
        self._batched = "count" in takes
        variable = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
        for name, parameter in takes.items():
            if (
                name != "count"
                and parameter.default is parameter.empty
                and parameter.kind not in variable
            ):
                raise InputError(f"The controller's function needs the argument `{name}`. {WANTED}")
        first = self._make(1)
        self.interface = _interface(first, task)
        self._readings = [self.interface.readings.index(name) for name in first.readings]
        self._goals = [self.interface.goals.index(name) for name in first.goals]
        self._steps: list[Callable | None] = []
        self._command = np.zeros((0, len(self.interface.commands)))
        self._servo = np.array([motor.mode == "position" for motor in self._robot.driven])
        self._home = _home(task)
        if isinstance(source, Controller) and first.step is source.step:
            self._require_stateless(source)

    def network(self, values: dict[str, np.ndarray]) -> np.ndarray:
        return self.step(*(values[name] for name in self.interface.inputs))[0]

    def step(
        self, readings: np.ndarray, goal: np.ndarray, memory: np.ndarray, *image: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count, shape = len(readings), self.interface.image or ()
        if not memory.any():
            self._steps = [self._make(count).step for _ in range(1 if self._batched else count)]
            self._command = np.tile(self._home, (count, 1))
        given = [readings[:, self._readings], goal[:, self._goals]]
        given += [each.reshape(count, *shape) for each in image]
        for k, step in enumerate(self._steps):
            own: Any = slice(None) if self._batched else k
            if step and (command := self._ask(step, [each[own] for each in given])) is not None:
                self._command[own] = command
            else:  # It has finished: servos keep their targets, and other motors idle.
                self._steps[k] = None
                self._command[own] *= self._servo
        return np.clip(self._command, *self._robot.limits), np.ones_like(memory)

    def _make(self, count: int) -> Controller:
        source = self._source
        if isinstance(source, Controller):
            return mistakes.call("a copy of the controller", copy.deepcopy, source)
        made = mistakes.call("", lambda: source(count=count) if self._batched else source())
        if not isinstance(made, Controller):
            raise _no_controller(made)
        return made

    def _ask(self, step: Callable, given: list[np.ndarray]) -> np.ndarray | None:
        def answer() -> np.ndarray | None:
            try:
                return np.asarray(step(*given))
            except StopIteration:
                return None

        command, names = mistakes.call("the controller", answer), self.interface.commands
        if command is None:
            return None
        shape = (*given[0].shape[:-1], len(names))
        if command.dtype.kind not in "biuf" or command.shape != shape:
            found = f"the shape {command.shape}" if command.dtype.kind in "biuf" else "no numbers"
            wanted = f"It must return the shape {shape}, for {', '.join(names)}."
            raise mistakes.blame(step, f"the controller returned {found}. {wanted}")
        if not np.isfinite(command).all():
            row = np.argmin(np.isfinite(np.atleast_2d(command)).all(axis=1))
            at = np.atleast_2d(given[0])[row].round(4).tolist()
            message = f"the controller returned NaN or infinity for the readings {at}."
            raise mistakes.blame(step, f"{message} Look for a division by zero.")
        return command

    def _require_stateless(self, controller: Controller) -> None:
        """A plain function cannot be copied, so all the episodes would share what it remembers."""
        sizes = (len(controller.readings),), (len(controller.goals),), controller.image

        def at(value: float) -> np.ndarray | None:
            given = [np.full(size, value, np.float32) for size in sizes if size is not None]
            return copy.copy(self._ask(controller.step, given))

        first = at(0.1)
        for value in np.linspace(-1, 1, round(1 / self.interface.period) + 2):
            at(value)
            if not np.array_equal(at(0.1), first):  # type: ignore[arg-type]
                raise mistakes.blame(
                    controller.step,
                    "the controller has state or is random, and many episodes run at once. "
                    "Give a function that returns a new `Controller` for each.",
                )


Candidate = Policy | PythonPolicy


def _interface(controller: Controller, task: Task) -> Interface:
    rig, own = task.rig, task.interface
    for what, names, known in (
        ("reading", controller.readings, (*rig.channels, *lidar.CHANNELS)),
        ("goal", controller.goals, own.goals),
    ):
        if isinstance(names, str):
            raise InputError(f"The controller's {what}s must be a list, such as [{names!r}].")
        for name in names:
            if name not in known:
                raise unknown(what, name, known, "the controller")
    image = controller.image and tuple(controller.image)
    if image and image != (shape := rig.camera and rig.camera.shape):
        raise InputError(
            f"The controller sees pictures of {image}, and the task has "
            f"{f'a camera of {shape}' if shape else 'no camera'}. Set `camera` and `camera_size` "
            "under [task] to suit it."
        )
    plain = [name for name in dict.fromkeys(controller.readings) if name not in lidar.CHANNELS]
    beams = lidar.CHANNELS if set(controller.readings).intersection(lidar.CHANNELS) else ()
    low, high = rig.robot.limits
    half = np.maximum((high - low) / 2, 1e-9)
    act = (
        op("clip", ["action"], "command", low=low, high=high),
        op("affine", ["command"], "applied", scale=1 / half, offset=-(low + high) / 2 / half),
        op("affine", ["memory"], "next_memory", scale=0, offset=1),
    )
    observe = (op("concat", ["readings"], "observation"),)
    readings = (*plain, *beams)
    return Interface(readings, own.goals, own.commands, own.period, 1, observe, act, image)  # type: ignore[arg-type]


def _home(task: Task) -> np.ndarray:
    """The commands that hold servos at home, and leave other motors idle."""
    rig = task.rig
    home = dict(zip((j.name for j in rig.robot.joints), rig.home[rig.qpos], strict=True))
    return np.array([home[m.name] if m.mode == "position" else 0.0 for m in rig.robot.driven])


def _no_controller(found: object) -> InputError:
    return InputError(f"The controller is of the type {type(found).__name__}. {WANTED}")
