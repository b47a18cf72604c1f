"""Compiling in about half the time, for programs that gain little from XLA's best effort."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

QUICK = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 4,
}


def quick_jit(function: Callable, **options: Any) -> Any:
    """`jax.jit`. An environment's step runs as fast, and a network learns a third slower."""
    return jax.jit(function, compiler_options=_options(), **options)


@cache
def _options() -> dict[str, Any] | None:
    if jax.default_backend() != "cpu":
        return None
    try:
        jax.jit(lambda: (), compiler_options=QUICK).lower().compile()
    except jax.errors.JaxRuntimeError:  # Another release of JAX may lack an option.
        return None
    return QUICK
