"""Lets JAX compile code that was written for NumPy, assignments in place included.

The drives, the sensors and the environment then need no second version for a GPU.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from realgap.core.arrays import Array


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for a NumPy array, and holds JAX's. As in NumPy, a slice is a view."""

    def __init__(self, value: Any, index: Any = None) -> None:
        """With an `index`, it is a view of `value`, which is then a `Traced` too."""
        self._value, self._index = value, index
        self.needed = False  # whether the value that it began with has been read
        self._replaced = False

    @property
    def value(self) -> jax.Array:
        if self._index is not None:
            return self._value.value[self._index]
        self.needed |= not self._replaced
        return self._value

    def __getitem__(self, index: Any) -> "Traced":
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, int | np.integer | slice | None) or part is ... for part in parts):
            return Traced(self, parts)
        return Traced(self.value[_index(index)])

    def __setitem__(self, index: Any, new: Any) -> None:
        index, new, old = _index(index), jnp.asarray(plain(new), self.dtype), self._like
        if index is ...:
            whole = jnp.broadcast_to(new, old.shape)
        elif isinstance(index, jax.Array) and index.dtype == bool:
            mask = jnp.expand_dims(index, range(index.ndim, old.ndim))
            whole = jnp.where(mask, new.reshape(()), self.value)  # More than one would be packed.
        else:
            whole = self.value.at[index].set(new)
        if self._index is None:
            self._value, self._replaced = whole, True
        else:
            self._value[self._index] = whole

    @property
    def _like(self) -> jax.Array:
        """For its shape and type, which are no reading of it."""
        return self._value if self._index is None else self._value._like[self._index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(self._like, name)
        return _wrapped(getattr(self.value, name))

    def __len__(self) -> int:
        return len(self._like)

    def __iter__(self) -> Any:
        return (self[k] for k in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("it branches on the value of an array")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("it needs an array of NumPy's own")

    def __array_namespace__(self, **_: Any) -> Any:
        return _Namespace(jnp)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        arrays = [jnp.asarray(x) if isinstance(x, list | tuple) else x for x in plain(inputs)]
        result = lifted(getattr(getattr(jnp, ufunc.__name__), method), *arrays, **options)
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(self, function: Callable, _: Any, given: tuple, options: dict) -> Any:
        module = jnp.linalg if function.__module__ == "numpy.linalg" else jnp
        return lifted(getattr(module, function.__name__), *given, **options)


class _Namespace:
    """`jax.numpy`, for `Traced` arrays."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _Namespace(found) if name == "linalg" else _wrapped(found)


class Generator:
    """The usual draws of a `numpy.random.Generator`, from a key of JAX's."""

    def __init__(self, key: jax.Array) -> None:
        self._key, self._draws = key, 0

    def random(self, size: Any = (), dtype: Any = None) -> Traced:
        return self._draw(jax.random.uniform, size)

    def standard_normal(self, size: Any = (), dtype: Any = None) -> Traced:
        return self._draw(jax.random.normal, size)

    def uniform(self, low: Array = 0.0, high: Array = 1.0, size: Any = None) -> Traced:
        return self.random(_shape(size, low, high)) * np.subtract(high, low) + low

    def normal(self, loc: Array = 0.0, scale: Array = 1.0, size: Any = None) -> Traced:
        return self.standard_normal(_shape(size, loc, scale)) * scale + loc

    def exponential(self, scale: Array = 1.0, size: Any = None) -> Traced:
        return self._draw(jax.random.exponential, _shape(size, scale)) * scale

    def chisquare(self, df: Array, size: Any = None) -> Traced:
        return self._draw(jax.random.chisquare, _shape(size, df), df=df)

    def integers(self, low: Array, high: Array = None, size: Any = None) -> Traced:
        low, high = (0, low) if high is None else (low, high)
        return self._draw(jax.random.randint, _shape(size, low, high), minval=low, maxval=high)

    def _draw(self, distribution: Callable, size: Any, **parameters: Any) -> Traced:
        self._draws += 1
        key, shape = jax.random.fold_in(self._key, self._draws), tuple(np.atleast_1d(size))
        return lifted(partial(distribution, key, shape=shape), **parameters)


def plain(tree: Any) -> Any:
    """With JAX's array in place of each `Traced`."""
    return jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, Traced) else leaf, tree)


def lifted(function: Callable, *given: Any, **options: Any) -> Any:
    """Call a function of JAX's arrays."""
    result = function(*plain(given), **plain(options))
    return jax.tree.map(lambda leaf: Traced(leaf) if isinstance(leaf, jax.Array) else leaf, result)


def _index(index: Any) -> Any:
    return np.array(index) if isinstance(index, list) else plain(index)


def _wrapped(found: Any) -> Any:
    if isinstance(found, jax.Array):
        return Traced(found)
    return partial(lifted, found) if callable(found) and not isinstance(found, type) else found


def _shape(size: Any, *parameters: Array) -> Any:
    return np.broadcast_shapes(*map(np.shape, parameters)) if size is None else size
