"""Gives the machine code of the functions in `kernels/primitives.py`, and of calls into C."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from tracekit.columns.kernels import primitives
from tracekit.columns.kernels.jit import CFunction
from tracekit.columns.kernels.primitives import FIRST_MARK, LANES

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_BLOCK = ir.VectorType(_BYTE, LANES)


class _Call:
    """Holds what the code of one call is built from."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.types, self.values = (
            context,
            builder,
            signature.args,
            values,
        )

    def pointer(self, argument: int, item: Any) -> Any:
        """Return a pointer into an array argument, at the position that the next one gives."""
        builder, (array, index) = self.builder, self.values[argument : argument + 2]
        view = self.context.make_array(self.types[argument])(self.context, builder, array)
        if self.context.enable_boundscheck:
            last = builder.add(index, _WORD(self.context.get_abi_sizeof(item) - 1))
            for position in (index, last):
                cgutils.do_boundscheck(self.context, builder, position, view.nitems)
        return builder.bitcast(builder.gep(view.data, [index]), item.as_pointer())

    def load(self, argument: int, item: Any) -> Any:
        return self.builder.load(self.pointer(argument, item), align=1)

    def first_true(self, lanes: Any) -> Any:
        bits = self.builder.zext(self.builder.bitcast(lanes, ir.IntType(LANES)), _WORD)
        return self.builder.cttz(self.builder.or_(bits, _WORD(1 << LANES)), cgutils.true_bit)


def _lower(
    function: Callable[..., Any], result: Any, generate: Callable[[_Call], Any], count: int = 0
) -> None:
    """Arguments that are not arrays are passed as int64."""
    count = count or function.__code__.co_argcount

    def signature_for(*given: Any) -> Any:
        return result(*(one if isinstance(one, types.Array) else types.int64 for one in given))

    # numba reads the parameters from this, and would make one tuple of `*given`.
    signature_for.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter(f"a{n}", Parameter.POSITIONAL_OR_KEYWORD) for n in range(count)]
    )
    type_callable(function)(lambda context: signature_for)
    lower_builtin(function, types.VarArg(types.Any))(lambda *parts: generate(_Call(*parts)))


def _lower_run(function: Callable[..., Any], join: str, *tests: tuple[str, int]) -> None:
    """The run ends at a byte that passes any (`or_`) or all (`and_`) of the signed comparisons."""

    def generate(call: _Call) -> Any:
        block, builder = call.load(0, _BLOCK), call.builder
        found, *others = (builder.icmp_signed(op, block, _BLOCK([n] * LANES)) for op, n in tests)
        for other in others:
            found = getattr(builder, join)(found, other)
        return call.first_true(found)

    _lower(function, types.int64, generate)


def _matching_run(call: _Call) -> Any:
    pattern, builder = call.load(0, _BLOCK), call.builder
    differs = builder.icmp_unsigned("!=", pattern, call.load(2, _BLOCK))
    is_mark = builder.icmp_unsigned(">=", pattern, _BLOCK([FIRST_MARK] * LANES))
    return call.first_true(builder.or_(differs, is_mark))


def _put_byte(call: _Call) -> Any:
    call.builder.store(call.builder.trunc(call.values[2], _BYTE), call.pointer(0, _BYTE))
    return call.builder.add(call.values[1], _WORD(1))


def _copy_block(call: _Call) -> Any:
    call.builder.store(call.load(0, _BLOCK), call.pointer(2, _BLOCK), align=1)
    return call.context.get_dummy_value()


def _words_at(call: _Call) -> Any:
    return call.builder.inttoptr(call.values[0], _WORD.as_pointer())


def lower_c_function(function: Callable[..., Any], declared: CFunction) -> None:
    name, argument_count, result_bits = declared

    def generate(call: _Call) -> Any:
        result = ir.IntType(result_bits) if result_bits else ir.VoidType()
        kind = ir.FunctionType(result, [_WORD] * len(call.values))
        value = call.builder.call(
            cgutils.get_or_insert_function(call.builder.module, kind, name), call.values
        )
        return call.builder.sext(value, _WORD) if result_bits else _WORD(0)

    _lower(function, types.int64, generate, argument_count)


_lower(primitives.byte_at, types.int64, lambda call: call.builder.zext(call.load(0, _BYTE), _WORD))
_lower(primitives.word_at, types.int64, lambda call: call.load(0, _WORD))
_lower(primitives.put_byte, types.int64, _put_byte)
_lower(primitives.copy_block, types.none, _copy_block)
_lower(primitives.matching_run, types.int64, _matching_run)
_lower(primitives.words_at, types.CPointer(types.int64), _words_at)
# Bytes from 0x80 up are negative, so they count as less than any ASCII character.
_lower_run(primitives.plain_run, "or_", ("==", 34), ("==", 92), ("<", 32))
_lower_run(primitives.digit_run, "or_", ("<", 48), (">", 57))
_lower_run(primitives.space_run, "and_", *(("!=", byte) for byte in b" \n\r\t"))
