"""What lets one function run on NumPy's arrays and on JAX's."""

from typing import Any

import numpy as np

Array = Any  # NumPy's or JAX's


def library(*arrays: Array) -> Any:
    """NumPy, unless one of these belongs to another library."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic | float | int):
            return array.__array_namespace__()
    return np


def traced(array: Array) -> bool:
    """Whether it is being compiled, so that its numbers are not known yet."""
    return hasattr(array, "__array_namespace__") and library(array) is not np
