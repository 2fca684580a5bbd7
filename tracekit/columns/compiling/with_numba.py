"""Hands kernels and their helpers to numba, through its public interface."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

from tracekit.columns.arrays import Layout
from tracekit.columns.compiling import cache, lowering
from tracekit.columns.compiling.signatures import Record, Type, signature_of
from tracekit.columns.kernels import jit

_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_registered: set[Callable[..., Any]] = set()


def _usual_options(is_inline: bool) -> dict[str, Any]:
    # Unless it is stated, the option is inherited from the caller.
    return {"forceinline": is_inline, "no_cfunc_wrapper": True, **_OPTIONS}


def _register_helpers(options_for: Callable[[bool], dict[str, Any]] = _usual_options) -> None:
    for function, is_inline in list(jit.HELPERS.items()):
        if function not in _registered:
            register_jitable(**options_for(is_inline))(function)
            _registered.add(function)
    for function, declared in list(jit.C_FUNCTIONS.items()):
        if function not in _registered:
            lowering.lower_c_function(function, declared)
            _registered.add(function)


def _numba_type(kind: Type) -> Any:
    if isinstance(kind, Layout):
        return types.Array(numba.from_dtype(np.dtype(kind.dtype)), kind.dimensions, "C")
    if isinstance(kind, Record):
        return types.BaseTuple.from_types([*map(_numba_type, kind.fields)], kind.python_class)
    return types.boolean if kind is bool else types.int64


def _numba_signature(function: Callable[..., Any]) -> Any:
    signature = signature_of(function)
    count = signature.result_count
    result = types.UniTuple(types.int64, count) if count > 1 else (types.none, types.int64)[count]
    return result(*map(_numba_type, signature.arguments))


def compiled_without_wrappers(function: Callable[..., Any]) -> Any:
    """It inlines nothing, as numba compiles a helper again for each set of its callers' options."""
    options = {
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": True,
        "no_rewrites": True,
        **_OPTIONS,
    }
    _register_helpers(lambda is_inline: options)
    return numba.njit(_numba_signature(function), **options)(function)


def dispatcher(function: Callable[..., Any]) -> Any:
    """Return the kernel as numba itself would run it, for arguments of any type."""
    _register_helpers()
    # numba's cache does not tell checked code from unchecked, and fails with no folder to write to.
    with suppress(RuntimeError):
        return numba.njit(nogil=True, cache=not cache.checks_bounds(), **_OPTIONS)(function)
    return numba.njit(nogil=True, **_OPTIONS)(function)


def c_callback(function: Callable[..., Any]) -> Any:
    _register_helpers()
    return numba.cfunc(_numba_signature(function), **_OPTIONS)(function)
