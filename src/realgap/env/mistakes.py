"""Errors in a task's own functions, told with the term's name and its file."""

import inspect
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.env.state import State, Term

PACKAGE = Path(__file__).parents[1]
RULE = "It must return one finite number an episode"


class TermError(InputError):
    """Its message already says where the mistake is."""


def call(what: str, function: Callable, *arguments: Any) -> Any:
    """A fault in realgap's own code keeps its traceback."""
    try:
        return function(*arguments)
    except (TermError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        if theirs := [frame for frame in frames if _is_users(frame.filename)]:
            place = f"{theirs[-1].filename}, line {theirs[-1].lineno}: "
        elif not (place := _place(function)) and not isinstance(error, InputError):
            raise
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if not place and not what:
            raise
        raise (TermError if place else InputError)(
            f"{place}{what and f'in {what}: '}{cause}"
        ) from error


def value(what: str, term: Term, state: State) -> np.ndarray:
    """(episodes,). One number stands for all."""
    result = state.xp.asarray(call(what, term, state))
    if result.dtype.kind not in "biuf" or result.shape not in (state.step.shape, ()):
        found = f"the shape {result.shape}" if result.dtype.kind in "biuf" else "no numbers"
        raise blame(term, f"{what} returned {found}. {RULE}: the shape {state.step.shape}.")
    return result.astype(float) if result.shape else state.xp.full(state.count, result, float)


def blame(term: Callable, message: str) -> InputError:
    return (TermError if _place(term) else InputError)(_place(term) + message)


def name(term: Callable) -> str:
    """A library term goes by the function that made it."""
    inner = getattr(term, "func", term)
    full = getattr(inner, "__qualname__", type(inner).__name__)
    return getattr(inner, "__name__", full) if _place(term) else full.partition(".<locals>")[0]


def _place(function: Callable) -> str:
    """Where a user's function is, or nothing for one of realgap's."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    if code and _is_users(code.co_filename):
        return f"{code.co_filename}, line {code.co_firstlineno}, `{code.co_name}`: "
    return ""


@cache
def _is_users(file: str) -> bool:
    ours, installed = Path(file).is_relative_to(PACKAGE), "site-packages" in Path(file).parts
    return not (ours or installed or file.startswith(("<", str(Path(inspect.__file__).parent))))
