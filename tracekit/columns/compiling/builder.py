"""Builds a kernel's object code. This runs in a process of its own, so no fault here is fatal.

It relies on parts of numba that are not public, such as how arguments are passed. So it first tries
a probe. If anything fails, numba runs the kernel in its own way, which is only slower to start.
"""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from tracekit.columns.arrays import Int32s, Int64Rows
from tracekit.columns.compiling.linking import caller, load, symbol_of, target_machine
from tracekit.columns.compiling.signatures import RESULT_WORDS, add_words, signature_of, word_count
from tracekit.columns.compiling.workers import ANSWER, BUILT, NOT_NOW, UNSUPPORTED
from tracekit.columns.kernels import jit

_LLVM_MAY_CALL = ("memcpy", "memmove", "memset", "memcmp", "bcmp")


def _entry(symbol: str, inner: Any, is_callback: bool) -> str:
    """Return the LLVM IR of a C function that calls numba's.

    A kernel's takes one pointer to all its words. A callback's takes them as its arguments.
    """
    types = [str(argument.type) for argument in inner.arguments][2:]
    lines = ["%error = alloca ptr", "%frame = alloca i64" if is_callback else ""]
    passed = ["ptr %frame", "ptr %error"]
    for n, kind in enumerate(types):
        if not is_callback:
            lines.append(f"%at{n} = getelementptr i64, ptr %frame, i64 {RESULT_WORDS + n}")
            lines.append(f"%word{n} = load i64, ptr %at{n}")
        cast = {"ptr": "inttoptr", "i64": "bitcast"}.get(kind, "trunc")
        lines.append(f"%value{n} = {cast} i64 %word{n} to {kind}")
        passed.append(f"{kind} %value{n}")
    lines.append(f'%status = call i32 @"{inner.name}"({", ".join(passed)})')
    head = f"i32 @{symbol}(ptr %frame)"
    if is_callback:
        head = f"i64 @{symbol}({', '.join(f'i64 %word{n}' for n in range(len(types)))})"
    lines += ["%result = load i64, ptr %frame", "ret i64 %result"] if is_callback else []
    lines += [] if is_callback else ["ret i32 %status"]
    declared = f'declare i32 @"{inner.name}"({", ".join(["ptr", "ptr", *types])})'
    return "\n".join([declared, f"define {head} {{", *lines, "}"])


def _skip_numbas_code_generation() -> None:
    """numba would optimise and compile each helper again with everything that it calls."""
    from numba.core.codegen import CPUCodeLibrary
    from numba.core.cpu import CPUContext

    add_module = CPUCodeLibrary.add_ir_module

    def add_with_inlining(library: Any, module: Any) -> None:
        if any(
            is_inline and one.__name__ == library.name for one, is_inline in jit.HELPERS.items()
        ):
            for function in (one for one in module.functions if not one.is_declaration):
                function.attributes.add("alwaysinline")
        add_module(library, module)

    CPUCodeLibrary.add_ir_module = add_with_inlining
    CPUCodeLibrary.finalize = lambda library: setattr(library, "_finalized", True)
    CPUCodeLibrary._optimize_functions = lambda library, module: None
    # What stands for the compiled function must be a built-in one, and unlike any other.
    CPUContext.get_executable = lambda *arguments: [].clear


def _linked(library: Any) -> Any:
    """Return one module with a function's code, and that of all that it calls."""
    libraries, module = [library], llvm.parse_assembly("")
    for one in libraries:
        module.link_in(one._final_module, preserve=True)
        libraries += [n for n in dict.fromkeys(one._linking_libraries) if n not in libraries]
    return module


def build(function: Callable[..., Any], is_callback: bool = False) -> bytes:
    from tracekit.columns.compiling.with_numba import compiled_without_wrappers

    signature, symbol = signature_of(function), symbol_of(function)
    (compiled,) = compiled_without_wrappers(function).overloads.values()
    module = _linked(compiled.library)
    inner = module.get_function(compiled.fndesc.llvm_func_name)
    if len(list(inner.arguments)) != 2 + word_count(signature.arguments):
        raise TypeError("numba passes arguments in another way")
    module.link_in(llvm.parse_assembly(_entry(symbol, inner, is_callback)))
    for value in (*module.functions, *module.global_variables):
        if value.name != symbol and not value.is_declaration:
            value.linkage = "internal"
    module.verify()

    machine, tuning = target_machine(), llvm.create_pipeline_tuning_options(speed_level=2)
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    known = {*_LLVM_MAY_CALL, *(one.name for one in jit.C_FUNCTIONS.values())}
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and not (value.name.startswith("llvm.") or value.name in known):
            raise LookupError(f"it needs {value.name}, which only numba has")
    return bytes(machine.emit_object(module))


def _probe(rows: Int64Rows, flag: bool, values: Int32s, number: int) -> tuple[int, int, int]:
    return rows[1, 0] + flag, len(rows), values[1] + number


def _prepare() -> None:
    """Fail unless a probe can be built, loaded and called."""
    _skip_numbas_code_generation()
    signature, words = signature_of(_probe), list[int]()
    arguments = (np.arange(6).reshape(2, 3), True, np.arange(5, 9, dtype=np.int32), -20)
    add_words(signature.arguments, arguments, words)
    address = load(build(_probe), symbol_of(_probe))
    if caller(address, signature, "probe")(words) != _probe(*arguments):
        raise TypeError("numba passes arguments in another way")


def serve() -> None:
    """Answer each line that names a kernel with an outcome, and its code or what went wrong."""
    gc.disable()
    sys.modules["scipy"] = None  # type: ignore[assignment]  # numba would spend 0.2 s on it
    answers, sys.stdout, is_checked = sys.stdout, sys.stderr, False
    for line in sys.stdin:
        try:
            if not is_checked:
                _prepare()
                is_checked = True
            module, name = line.split()
            kernel = getattr(import_module(module), name)
            answer = f"{BUILT} {build(kernel.function, isinstance(kernel, jit.Callback)).hex()}"
        except (ImportError, MemoryError, OSError) as error:
            answer = f"{NOT_NOW} {error!a}"
        except Exception as error:
            answer = f"{UNSUPPORTED} {error!a}"
        print(ANSWER + answer, file=answers, flush=True)
    os._exit(0)
