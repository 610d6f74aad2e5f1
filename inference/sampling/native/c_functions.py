"""Python functions over pointers, compiled into the C functions that nutpie calls.

Numba's cache does not watch this file, so clear it after a change here.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic, register_jitable

#: What nutpie takes for a point to step back from.
NOT_FINITE = 4

_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_VECTOR = types.CPointer(types.float64)

# Chains run in threads, so each call takes working memory of its own.
malloc = types.ExternalFunction("malloc", _VECTOR(types.intp))
calloc = types.ExternalFunction("calloc", _VECTOR(types.intp, types.intp))
free = types.ExternalFunction("free", types.void(_VECTOR))

type Kernel = Callable[..., int]


def inner[F](function: F) -> F:
    """Callable from compiled code only, which spares compiling a wrapper for Python."""
    register_jitable(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    return function


@intrinsic  # type: ignore[untyped-decorator]
def after(_context: Any, pointer: Any, _offset: Any) -> Any:
    """pointer + offset."""
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@cache
def compiled(density: Kernel, position: Kernel, layout: Any) -> tuple[Any, Any]:
    """The log density and what is kept of a draw, for data of the Numba type `layout`."""
    size, data = types.uint64, types.CPointer(layout)
    return (
        _c_function(density, types.int64(size, _VECTOR, _VECTOR, _VECTOR, data)),
        _c_function(position, types.int64(size, size, _VECTOR, _VECTOR, data)),
    )


def _c_function(function: Kernel, signature: Any) -> Any:
    try:
        return numba.cfunc(signature, cache=True, **_OPTIONS)(function)
    except (RuntimeError, OSError):  # there is nowhere to write the cache
        return numba.cfunc(signature, **_OPTIONS)(function)
