"""Loads object code into this process."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tracekit.columns.compiling.signatures import RESULT_WORDS, Signature

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # a call through it releases the GIL
_SUCCESSES = (0, -2)  # numba's codes for a function that returned a value, and None


def symbol_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}".replace(".", "_")


def target_machine() -> Any:
    """It assumes no particular CPU, so that a cache serves a container's image or a shared home."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(opt=2, reloc=relocation, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    # numpy may free an array with this code as late as the interpreter's last moment.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def load(code: bytes, symbol: str) -> int:
    """Return the address of a function in the object code."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(symbol)):
        raise LookupError(f"the compiled code lacks {symbol}")
    return int(address)


def caller(address: int, signature: Signature, name: str) -> Callable[[list[int]], Any]:
    """Return a function that runs a kernel on its arguments' words, and returns its result."""
    entry, count = _ENTRY(address), signature.result_count

    def call(words: list[int]) -> Any:
        frame = (ctypes.c_int64 * (RESULT_WORDS + len(words)))(*[0] * RESULT_WORDS, *words)
        if entry(frame) not in _SUCCESSES:
            raise IndexError(f"an index is out of bounds in the kernel {name}")
        if count > 1:
            return tuple(frame[:count])
        return signature.result(frame[0]) if count else None

    return call
