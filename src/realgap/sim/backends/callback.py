"""Calls a Python object's method from inside a JAX program on the CPU, on JAX's own memory.

JAX's callbacks copy their arrays, and keep a program out of the compilation cache. This is a
handler for XLA's foreign function interface, whose structures are in xla/ffi/api/c_api.h.
"""

import ctypes
import itertools
import json
import math
from collections.abc import Mapping
from ctypes import POINTER, c_char, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np

from realgap.core.arrays import Array

TARGET, METADATA, VERSION = "realgap_callback", 1, (0, 1)
_callees: WeakValueDictionary[int, "Callee"] = WeakValueDictionary()
_handles = itertools.count()


class Callee:
    """A program knows it by its `handle`, so one program serves many."""

    def __init__(self) -> None:
        self.handle = next(_handles)
        self.error: BaseException | None = None  # for whoever ran the program to raise
        _callees[self.handle] = self


def call(
    handle: Array, method: str, given: Mapping[str, Array], like: Mapping[str, Array]
) -> dict[str, Array]:
    """`method(given, results)` fills `results`, whose arrays are as those of `like`.

    Calls are ordered only by the arrays that one takes from another.
    """
    layouts = [[(n, x.shape, x.dtype.name) for n, x in part.items()] for part in (given, like)]
    plan = np.frombuffer(json.dumps([method, *layouts]).encode(), np.uint8)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like.values()]
    results = jax.ffi.ffi_call(TARGET, shapes)(handle, plan, *given.values())
    return dict(zip(like, results, strict=True))


def _structure(**fields: Any) -> Any:
    members = [("struct_size", c_size_t), *fields.items()]
    return type("Structure", (ctypes.Structure,), {"_fields_": members})


_Version = _structure(extension=c_void_p, major=c_int, minor=c_int)
_Extension = _structure(type=c_int, next=c_void_p, metadata=POINTER(_structure(version=_Version)))
_Buffer = _structure(
    extension=c_void_p, dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64)
)
_Buffers = _structure(
    extension=c_void_p, size=c_int64, types=c_void_p, each=POINTER(POINTER(_Buffer))
)
_Frame = _structure(
    extension=POINTER(_Extension),
    api=c_void_p,
    context=c_void_p,
    stage=c_int,
    arguments=_Buffers,
    results=_Buffers,
)


@cache
def _parsed(plan: bytes) -> tuple[str, list, list]:
    method, *layouts = json.loads(plan)
    for entry in (entry for layout in layouts for entry in layout):
        entry.append(c_char * (math.prod(entry[1]) * np.dtype(entry[2]).itemsize))
    return method, *layouts


def _arrays(buffers: Any, first: int, layout: list) -> dict[str, np.ndarray]:
    return {
        name: np.ndarray(shape, dtype, memory.from_address(buffers[k][0].data))
        for k, (name, shape, dtype, memory) in enumerate(layout, first)
    }


@ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))
def _handler(pointer: Any) -> None:
    frame = pointer[0]
    if frame.extension and frame.extension[0].type == METADATA:
        version = frame.extension[0].metadata[0].version
        version.major, version.minor = VERSION
        return
    arguments = frame.arguments.each
    callee, plan = _callees[c_int.from_address(arguments[0][0].data).value], arguments[1][0]
    try:
        method, given, results = _parsed(ctypes.string_at(plan.data, plan.dims[0]))
        with np.errstate(over="ignore", invalid="ignore"):  # A diverged robot's may not fit.
            getattr(callee, method)(
                _arrays(arguments, 2, given), _arrays(frame.results.each, 0, results)
            )
    except BaseException as error:  # ctypes would print it and go on.
        callee.error = callee.error or error


jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), "cpu")
