"""Find a task by its name, and apply the user's changes to it."""

import importlib
import runpy
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.tasks.settings import TaskSettings
from realgap.tasks.task import State, Task, Term

# Each is a module here, with a function of the same name and a function `guess`.
BUILT_IN = ("swing-up", "reach", "walk", "fly", "navigate", "lift", "insert")


def guess(name: str, robot: Robot) -> dict[str, Any]:
    """The settings that a task works out from the model."""
    return {} if ":" in name else _module(name).guess(robot)


def robot_defaults(name: str) -> dict[str, Any]:
    """The [robot] settings that suit a task, where the user gives none."""
    return {} if ":" in name else getattr(_module(name), "ROBOT", {})


def built_in(
    name: str, robot: Robot, settings: TaskSettings, timestep: float | None = None
) -> Task:
    """One of realgap's tasks, with its guesses for whatever `settings` leaves out."""
    guessed = guess(name, robot)
    if settings.tip_body not in (None, guessed.get("tip_body")):
        guessed.pop("tip", None)  # That point lies on another link.
    settings = TaskSettings(**guessed | settings.model_dump(exclude_none=True))
    return getattr(_module(name), name.replace("-", "_"))(robot, settings, timestep)


def make_task(
    robot: Robot, settings: TaskSettings, timestep: float | None = None, folder: Path = Path()
) -> Task:
    """`folder` is where the user's own files are."""
    if not settings.name:
        raise InputError(
            f"{folder / 'realgap.toml'} names no task. Under [task], set `name` to one of: "
            f"{', '.join(BUILT_IN)}."
        )
    name = settings.name
    build = own_function(name, folder) if ":" in name else partial(built_in, name)
    task = build(robot, settings, timestep)
    if not isinstance(task, Task):
        raise InputError(f"{name} returned {type(task).__name__}. It must return a Task.")
    terms = dict(task.terms)
    terms |= {key: (1.0, _checked(where, folder)) for key, where in settings.terms.items()}
    for key, weight in settings.weights.items():
        if key not in terms:
            raise unknown("reward term", key, terms, "`weights` under [task] in realgap.toml")
        terms[key] = (weight, terms[key][1])
    return replace(task, terms=terms)


def own_files(settings: TaskSettings) -> list[str]:
    """The user's Python files that the task runs."""
    places = [settings.name or "", *settings.terms.values()]
    return [place.rpartition(":")[0] for place in places if ":" in place]


def _module(name: str) -> Any:
    if name not in BUILT_IN:
        raise unknown("task", name, BUILT_IN)
    return importlib.import_module(f"realgap.tasks.{name.replace('-', '_')}")


def _checked(where: str, folder: Path) -> Term:
    function = own_function(where, folder)

    def term(state: State) -> np.ndarray:
        values = np.asarray(function(state), float)
        if values.shape != state.step.shape or not np.isfinite(values).all():
            raise InputError(
                f"{where} returned the shape {values.shape}, or a value that is not finite. "
                f"It must return one finite number an episode: the shape {state.step.shape}."
            )
        return values

    return term


def own_function(where: str, folder: Path) -> Callable:
    file, _, name = where.rpartition(":")
    if not (folder / file).is_file():
        raise InputError(f'{folder / file}: no such file. Write it as "file.py:function".')
    found = _run(folder / file, (folder / file).read_bytes())
    if not callable(found.get(name)):
        functions = [key for key, value in found.items() if callable(value)]
        raise unknown("function", name, functions, str(folder / file))
    return found[name]


@cache
def _run(file: Path, content: bytes) -> dict[str, Any]:
    try:
        return runpy.run_path(str(file))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Correct it.") from None
