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
        self.written = False  # since whoever watches it last cleared this
        self._replaced = False

    @property
    def value(self) -> jax.Array:
        if self._index is not None:
            return self._value.value[self._index]
        self.needed |= not self._replaced
        return self._value

    @property
    def held(self) -> jax.Array:
        """Its value, for its shape, type or identity, which are no reading of it."""
        return self._value if self._index is None else self._value.held[self._index]

    def __getitem__(self, index: Any) -> "Traced":
        parts = index if isinstance(index, tuple) else (index,)
        if all(map(_basic, parts)):
            return Traced(self, parts)
        return Traced(self.value[_index(index, self.shape)])

    def __setitem__(self, index: Any, new: Any) -> None:
        index, new = _index(index, self.shape), jnp.asarray(plain(new), self.dtype)
        old = self.held
        if index is ...:
            whole = jnp.broadcast_to(new, old.shape)
        elif isinstance(index, jax.Array) and index.dtype == bool:
            mask = jnp.expand_dims(index, range(index.ndim, old.ndim))
            whole = jnp.where(mask, new.reshape(()), self.value)  # More than one would be packed.
        else:
            whole = self.value.at[index].set(new)
        if self._index is None:
            self._value, self._replaced, self.written = whole, True, True
        else:
            self._value[self._index] = whole

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(self.held, name)
        return _wrapped(getattr(self.value, name))

    def __len__(self) -> int:
        return self.shape[0]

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
    """The usual draws of a `numpy.random.Generator`, from flat arrays of standard ones.

    They are drawn all at once, since each call of JAX's generator adds much to compile. Without
    them it gives zeros, and only counts how many are `used`.
    """

    def __init__(self, chance: dict[str, Array] | None = None) -> None:
        self._chance, self.used = chance, {"uniform": 0, "normal": 0}

    def random(self, size: Any = (), dtype: Any = None) -> Traced:
        return self._draw("uniform", size)

    def standard_normal(self, size: Any = (), dtype: Any = None) -> Traced:
        return self._draw("normal", size)

    def uniform(self, low: Array = 0.0, high: Array = 1.0, size: Any = None) -> Traced:
        return self.random(_shape(size, low, high)) * np.subtract(high, low) + low

    def normal(self, loc: Array = 0.0, scale: Array = 1.0, size: Any = None) -> Traced:
        return self.standard_normal(_shape(size, loc, scale)) * scale + loc

    def exponential(self, scale: Array = 1.0, size: Any = None) -> Traced:
        return -np.log1p(-self.random(_shape(size, scale))) * scale

    def chisquare(self, df: Array, size: Any = None) -> Traced:
        """By Marsaglia and Tsang's method."""
        shape, half = _shape(size, df), Traced(jnp.asarray(plain(df))) / 2
        drawn = mode = half + 2 / 3  # of a gamma of one more, which the last factor undoes
        for _ in range(3):  # All three are refused about once in 10,000 times.
            normal, chance = self.standard_normal(shape), self.random(shape)
            cube = np.maximum(1 + normal / np.sqrt(9 * mode), 1e-6) ** 3
            fits = np.log(chance) < normal**2 / 2 + mode * (1 - cube + np.log(cube))
            drawn = np.where(fits, mode * cube, drawn)
        return 2 * drawn * (1 - self.random(shape)) ** (1 / half)

    def integers(self, low: Array, high: Array = None, size: Any = None) -> Traced:
        low, high = (0, low) if high is None else (low, high)
        drawn = self.random(_shape(size, low, high)) * np.subtract(high, low)
        return np.minimum(drawn.astype(int) + low, np.subtract(high, 1))

    def _draw(self, kind: str, size: Any) -> Traced:
        shape, first = tuple(np.atleast_1d(size).astype(int)), self.used[kind]
        self.used[kind] += int(np.prod(shape))
        if self._chance is None:
            return Traced(jnp.zeros(shape))
        return Traced(self._chance[kind][first : self.used[kind]].reshape(shape))


def plain(tree: Any) -> Any:
    """With JAX's array in place of each `Traced`."""
    return jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, Traced) else leaf, tree)


def lifted(function: Callable, *given: Any, **options: Any) -> Any:
    """Call a function of JAX's arrays."""
    result = function(*plain(given), **plain(options))
    return jax.tree.map(lambda leaf: Traced(leaf) if isinstance(leaf, jax.Array) else leaf, result)


def _basic(part: Any) -> bool:
    return isinstance(part, int | np.integer | slice | None) or part is ...


def _index(index: Any, shape: tuple) -> Any:
    """With slices for runs of rows or columns, since XLA gathers and scatters one at a time."""
    given = index if isinstance(index, tuple) else (index,)
    parts = [np.array(part) if isinstance(part, list) else plain(part) for part in given]
    if len(parts) == 2 and all(isinstance(part, np.ndarray) for part in parts):
        rows, columns = parts
        if columns.ndim == 1 and np.array_equal(rows, np.arange(shape[0])[:, None]):
            parts[0] = slice(None)
    arrays = [k for k, part in enumerate(parts) if not _basic(part)]
    if len(arrays) == 1 and isinstance(run := parts[arrays[0]], np.ndarray) and run.ndim == 1:
        run = np.flatnonzero(run) if run.dtype == bool else run
        whole = [k for k, part in enumerate(parts) if isinstance(part, int | np.integer)]
        in_place = not whole or arrays[0] == 0 or whole == [arrays[0] + 1]  # NumPy moves no axis.
        if in_place and len(run) and run[0] >= 0 and (np.diff(run) == 1).all():
            parts[arrays[0]] = slice(int(run[0]), int(run[-1]) + 1)
    if all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in parts):
        return ...
    return tuple(parts) if isinstance(index, tuple) else parts[0]


def _wrapped(found: Any) -> Any:
    if isinstance(found, jax.Array):
        return Traced(found)
    return partial(lifted, found) if callable(found) and not isinstance(found, type) else found


def _shape(size: Any, *parameters: Array) -> Any:
    return np.broadcast_shapes(*map(np.shape, parameters)) if size is None else size
