"""Find a task by its name, built in or the user's own, and apply the user's changes to it."""

import importlib
import inspect
import runpy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env.settings import TaskSettings

if TYPE_CHECKING:
    from realgap.env import Scene, Task

# By name, the package whose module of that name holds a function of that name.
BUILT_IN = {
    "swing-up": "classic",
    "reach": "manipulation",
    "walk": "locomotion",
    "fly": "locomotion",
    "navigate": "navigation",
    "drive": "navigation",
    "lift": "manipulation",
    "pick-place": "manipulation",
    "insert": "manipulation",
    "push": "manipulation",
    "rope": "manipulation",
    "balance": "locomotion",
    "get-up": "locomotion",
    "rotate": "manipulation",
}


class Recipe:
    """A task's function, and what its file offers beside it. docs/tasks.md lists those."""

    def __init__(self, name: str, folder: Path = Path()) -> None:
        self.name, self.own = name, ":" in name
        if self.own:
            self.function = own_function(name, folder)
        elif name in BUILT_IN:
            stem = name.replace("-", "_")
            module = importlib.import_module(f"realgap.tasks.{BUILT_IN[name]}.{stem}")
            self.function = getattr(module, stem)
        else:
            raise unknown("task", name, BUILT_IN)
        self._parameters = list(inspect.signature(self.function).parameters)
        # The other form is (robot, settings, timestep), and its file offers nothing.
        self.takes_scene = self._parameters[:1] == ["scene"]
        offered = own_names(name, folder) if self.own else vars(module)
        offered = offered if self.takes_scene else {}
        self.robot: Mapping[str, Any] = offered.get("ROBOT", {})
        self.drives = offered.get("drives", lambda robot, actuated: {})
        self.pose = offered.get("pose", lambda robot: {})
        self.guess = offered.get("guess", lambda robot: {})
        self.gains = offered.get("gains", lambda robot, settings: {})
        self.advise = offered.get("advise", lambda robot, task: ({}, []))

    def build(self, scene: "Scene", settings: TaskSettings) -> "Task":
        """With its guesses for whatever `settings` leaves out."""
        if not self.takes_scene:
            return self.function(scene.robot, settings, scene.timestep)
        guessed = self.guess(scene.robot)
        if settings.tip_body not in (None, guessed.get("tip_body")):
            guessed.pop("tip", None)  # That point lies on another link.
        settings = TaskSettings(**guessed | settings.model_dump(exclude_none=True))
        return self.function(*(scene, settings)[: 1 + ("settings" in self._parameters[1:2])])


def robot_defaults(name: str) -> dict[str, Any]:
    """The [robot] settings that suit a built-in task."""
    return dict(Recipe(name).robot)


def built_in(
    name: str, robot: "Robot | Scene", settings: TaskSettings, timestep: float | None = None
) -> "Task":
    """One of realgap's tasks, on a robot or in a scene."""
    return Recipe(name).build(_scene(robot, settings, timestep), settings)


def make_task(
    robot: "Robot | Scene",
    settings: TaskSettings,
    timestep: float | None = None,
    folder: Path = Path(),
) -> "Task":
    """`folder` is where the user's own files are. What they define is tried at once."""
    from realgap.env import Task, mistakes
    from realgap.env.rollout import rehearse

    if not settings.name:
        raise InputError(
            f"{folder / 'realgap.toml'} names no task. Under [task], set `name` to one of: "
            f"{', '.join(BUILT_IN)}."
        )
    recipe = Recipe(settings.name, folder)
    task = mistakes.call("", recipe.build, _scene(robot, settings, timestep), settings)
    if not isinstance(task, Task):
        raise InputError(f"{recipe.name} returned {type(task).__name__}. It must return a Task.")
    terms = dict(task.terms)
    terms |= {key: (1.0, own_function(where, folder)) for key, where in settings.terms.items()}
    for key, weight in settings.weights.items():
        if key not in terms:
            raise unknown("reward term", key, terms, "`weights` under [task] in realgap.toml")
        terms[key] = (weight, terms[key][1])
    task = replace(task, terms=terms)
    try:
        if own_files(settings):
            rehearse(task)
    except mistakes.TermError:
        raise
    except InputError as error:  # A library term was given something wrong.
        raise InputError(f"{folder / own_files(settings)[0]}: {error}") from None
    return task


def own_files(settings: TaskSettings) -> list[str]:
    """The user's Python files that the task runs."""
    places = [settings.name or "", *settings.terms.values()]
    return [place.rpartition(":")[0] for place in places if ":" in place]


def own_function(where: str, folder: Path) -> Callable:
    found, (file, _, name) = own_names(where, folder), where.rpartition(":")
    if not callable(found.get(name)):
        functions = [key for key, value in found.items() if callable(value)]
        raise unknown("function", name, functions, str(folder / file))
    return found[name]


def _scene(robot: "Robot | Scene", settings: TaskSettings, timestep: float | None) -> "Scene":
    from realgap.env import Scene

    scene = robot if isinstance(robot, Scene) else Scene(robot, timestep)
    return replace(scene, channels=settings.channels, history=settings.history or 0)


def own_names(where: str, folder: Path) -> dict[str, Any]:
    file = folder / where.rpartition(":")[0]
    if not file.is_file():
        raise InputError(f'{file}: no such file. Write it as "file.py:function".')
    return _run(file, file.read_bytes())


@cache
def _run(file: Path, content: bytes) -> dict[str, Any]:
    from realgap.env import mistakes

    try:
        compile(content, str(file), "exec")
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Correct it.") from None
    return mistakes.call("", runpy.run_path, str(file))
