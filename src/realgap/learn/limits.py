"""What stops learning before it goes wrong: numbers that are not finite, and too little memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil

from realgap.core.errors import InputError
from realgap.env.environment import Environment

IN_TASK = "Correct the task's own functions, or the ranges under [randomization]."
IN_UPDATE = "Look for a reward, a weight or an input of huge size."
OUT_OF_MEMORY = ("RESOURCE_EXHAUSTED", "Failed to allocate", "out of memory")  # JAX, Warp, CUDA


def require_finite(values: Mapping[str, Any], fix: str = IN_TASK) -> None:
    """The first of `values` that is not finite as a float32 is named, so list causes first."""
    for name, value in values.items():
        if not (np.abs(value) <= np.finfo(np.float32).max).all():
            raise InputError(
                f"Learning stopped, because {name} is not finite. Nothing was learned from that, "
                f"and any checkpoint stands. {fix}"
            )


def require_sound(env: Environment, seen: np.ndarray) -> None:
    """`seen` is what a network is about to be given. A fault is traced to where it entered."""
    if np.isnan(env.parameters).any():  # A limit may be infinite.
        name = env.world.population.names[np.isnan(env.parameters).any(axis=0).argmax()]
        require_finite({f"the parameter {name}": np.nan}, "Correct the fit, or [randomization].")
    if np.isfinite(seen).all() and np.isfinite(env.state.goal).all():
        return
    interface, values = env.task.interface, env.values
    goals = zip(interface.goals, env.state.goal.T, strict=False)
    readings = zip(interface.readings, values["readings"].T, strict=False)
    require_finite(
        {f"the goal {name}": column for name, column in goals}
        | {f"the reading {name}": column for name, column in readings}
        | {"the observation": env.observation, "the task's `privileged`": seen}
    )


def require_memory(size: float, what: str, fix: str) -> None:
    """`size` is in bytes, and errs on the low side."""
    most, process = psutil.virtual_memory().total, psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        most = min(most, limit)
    if size > most:
        raise InputError(
            f"{what} would take at least {size / 1e9:,.0f} GB of memory, of {most / 1e9:,.0f} GB "
            f"that there are. {fix}"
        )


@contextmanager
def memory_explained() -> Iterator[None]:
    """Running out of memory, on the host or on a GPU, names the settings that use it."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not any(w in str(error) for w in OUT_OF_MEMORY):
            raise
        raise InputError(
            "Training ran out of memory, and any checkpoint stands. Under [train], lower "
            "`num_envs`, `horizon`, or the widths of `actor` and `critic`."
        ) from error
