"""Marks functions as kernels, which are compiled when one of them is first called.

Kernels never allocate: the caller passes in every array. That lets numba leave out reference
counting, which would otherwise cost more than the work in a byte loop. A kernel's annotations
state its exact types, so it can be compiled before it has any arguments.
"""

import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

from tracekit.columns.compiling import cache
from tracekit.columns.compiling.signatures import add_words, signature_of

Function = TypeVar("Function", bound=Callable[..., Any])


class CFunction(NamedTuple):
    name: str
    argument_count: int
    result_bits: int


KERNELS: list["_Compiled"] = []
"""These are the kernels and callbacks of all modules that have been imported."""
HELPERS: dict[Callable[..., Any], bool] = {}
"""This says of each helper whether it is inlined."""
C_FUNCTIONS: dict[Callable[..., Any], CFunction] = {}
CAN_LOAD_OBJECT_CODE = sys.platform != "win32"  # there, only numba supplies what LLVM's code calls

_SECONDS_TO_STOP, _interrupted_at = 0.5, float("-inf")
_loading = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


def _compile_missing(is_missing: Callable[["_Compiled"], bool]) -> list[str]:
    """Compile those of the kernels imported so far that the test picks, and return what failed."""
    from tracekit.columns.compiling.workers import compile_in_parallel

    global _interrupted_at
    try:
        # Threads that waited for an interrupted compilation must not start it again.
        if time.monotonic() - _interrupted_at < _SECONDS_TO_STOP:
            raise KeyboardInterrupt
        with cache.turn_to_compile():
            missing = list(filter(is_missing, KERNELS))
            functions = [one.function for one in missing]
            built, failures = compile_in_parallel(functions) if missing else ({}, [])
    except KeyboardInterrupt:
        _interrupted_at = time.monotonic()
        raise
    for one in missing:
        one.code = built.get(one.function, b"")
    return failures


def compile_ahead() -> str | None:
    """Compile and save the kernels imported so far, and return why if any is still missing."""

    def is_missing(one: _Compiled) -> bool:
        return not cache.read(one.function)

    if not CAN_LOAD_OBJECT_CODE:
        return "on Windows, numba compiles each kernel when it is first used"
    with _loading:
        failures = _compile_missing(is_missing)
    return next(iter(failures), "they were not saved") if any(map(is_missing, KERNELS)) else None


def load_now(function: Callable[..., Any]) -> None:
    """Have a kernel ready before other threads call it, as only the main one sees Ctrl-C."""
    if isinstance(function, _Compiled):
        function._address()


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self.function = function
        self.code: bytes | None = None
        """This is its object code, which is empty if numba must run it."""
        self._loaded: int | None = None
        KERNELS.append(self)

    def _address(self) -> int:
        """Return where its code is, or 0 if there is none."""
        with _loading:
            if self._loaded is None:
                self._loaded = self._load() if CAN_LOAD_OBJECT_CODE else 0
            return self._loaded

    def _lacks_code(self) -> bool:
        self.code = cache.read(self.function) if self.code is None else self.code
        return self.code is None

    def _load(self) -> int:
        try:
            from tracekit.columns.compiling import linking

            if self._lacks_code():
                _compile_missing(_Compiled._lacks_code)  # what is imported is about to be needed
            return linking.load(self.code, linking.symbol_of(self.function)) if self.code else 0
        except Exception as error:  # a new release of llvmlite must cost only speed
            logging.getLogger("tracekit").debug("%s is left to numba: %r", self.function, error)
            return 0


class Kernel(_Compiled):
    @cached_property
    def _types(self) -> Any:
        return signature_of(self.function)

    @cached_property
    def _call(self) -> Callable[[list[int]], Any] | None:
        if not (address := self._address()):
            return None
        from tracekit.columns.compiling.linking import caller

        return caller(address, self._types, self.function.__name__)

    @cached_property
    def _dispatcher(self) -> Any:
        from tracekit.columns.compiling.with_numba import dispatcher

        with _loading:
            return dispatcher(self.function)

    def __call__(self, *arguments: Any) -> Any:
        if call := self._call:
            if add_words(self._types.arguments, arguments, words := list[int]()):
                return call(words)
            message = (
                f"{self.function.__name__} is compiled again, for types that it does not state"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self._dispatcher(*arguments)


class Callback(_Compiled):
    @cached_property
    def address(self) -> int:
        if address := self._address():
            return address
        from tracekit.columns.compiling.with_numba import c_callback

        with _loading:
            self._kept = c_callback(self.function)
        return int(self._kept.address)


def kernel(function: Function) -> Function:
    """Mark a function that Python calls. It releases the GIL."""
    return cast(Function, Kernel(function))


def callback(function: Callable[..., Any]) -> Callback:
    """Mark a function of integers that C calls, at its `address`."""
    return Callback(function)


def helper(function: Function) -> Function:
    """Mark a function that only kernels call."""
    HELPERS[function] = False
    return function


def inline(function: Function) -> Function:
    """Mark a helper on a hot path, where a call would cost more than its body."""
    HELPERS[function] = True
    return function


def c_function(name: str, argument_count: int, result_bits: int = 64) -> Callable[..., int]:
    """Return a stand-in by which kernels call a function of the C library, with integers."""

    def call(*arguments: int) -> int:
        raise TypeError(f"only a kernel can call {name}")

    C_FUNCTIONS[call] = CFunction(name, argument_count, result_bits)
    return call
