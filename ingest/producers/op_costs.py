"""The float ops of an op, and the elements that it must read and write, from its inputs' shapes.

A multiply-add is two float ops, as in PyTorch's FlopCounterMode.
"""

import json
import re
from collections.abc import Callable
from functools import cache
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple

Shape = list[int]


class Call(NamedTuple):
    shapes: list[Shape]
    values: list[str]  # of the inputs that are no tensors, where recorded
    outputs: list[Shape]  # where recorded

    def value(self, index: int) -> Any:
        """A number or a list of numbers."""
        value = json.loads(str(self.values[index]).lower())
        if not all(isinstance(n, int) for n in (value if isinstance(value, list) else [value])):
            raise ValueError(value)
        return value


class Cost(NamedTuple):
    flops: int
    elements: int


Formula = Callable[[Call], Cost]


def _broadcast(*shapes: Shape) -> Shape:
    sizes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return [0 if 0 in along else max(along) for along in sizes][::-1]


def _product(left: Shape, right: Shape, *added: Shape) -> Cost:
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else []
    output = prod([*_broadcast(left[:-2], right[:-2]), *rows, *columns])
    read = prod(left) + prod(right) + sum(map(prod, added))
    return Cost(2 * output * left[-1], read + output)


def _product_with_transposes(call: Call) -> Cost:
    """TensorFlow does not record which side is transposed, so the shapes must tell."""
    left, right = call.shapes[:2]
    (inner,) = {left[-1]} if left[-1] == right[-2] else set(left[-2:]) & set(right[-2:])
    rows, columns = prod(left[-2:]) // inner, prod(right[-2:]) // inner
    return _product([*left[:-2], rows, inner], [*right[:-2], inner, columns])


def _convolve(source: Shape, weight: Shape, output: Shape, transposed: bool = False) -> Cost:
    flops = 2 * prod(source if transposed else output) * prod(weight[1:])
    return Cost(flops, prod(source) + prod(weight) + prod(output))


def _convolution(call: Call) -> Cost:
    source, weight = call.shapes[:2]
    stride, padding, dilation, transposed, extra, groups = map(call.value, range(3, 9))
    output = [source[0], weight[1] * int(groups) if transposed else weight[0]]
    for axis, (size, kernel) in enumerate(zip(source[2:], weight[2:], strict=True)):
        step, pad, spread, more = (v[axis % len(v)] for v in (stride, padding, dilation, extra))
        reach = spread * (kernel - 1) + 1 - 2 * pad
        output.append(
            (size - 1) * step + reach + more if transposed else (size - reach) // step + 1
        )
    return _convolve(source, weight, output, transposed)


def _convolution_backward(call: Call) -> Cost:
    gradient, source, weight = call.shapes[:3]
    flops, elements = _convolve(source, weight, gradient, call.value(7))
    wanted = sum(call.value(10)[:2])  # the gradients of the input and of the weight
    return Cost(flops * wanted, elements * wanted)


def _channels_last_convolution(call: Call) -> Cost:
    (source, (*window, channels)), (output,) = call.shapes[:2], call.outputs
    return _convolve(source, [channels, *window], output)


def _attention(call: Call, first: int, causal_at: int) -> Cost:
    """With `first` at 1 it is the backward pass, which computes the scores again."""
    query, key, value = call.shapes[first : first + 3]
    scores = prod(query[:-1]) * key[-2]
    if call.values[causal_at : causal_at + 1] == ["True"]:
        scores //= 2
    products = 3 * query[-1] + 2 * value[-1] if first else query[-1] + value[-1]
    elements = prod(query) + prod(key) + prod(value) + prod(query[:-1]) * value[-1]
    return Cost(2 * scores * products, elements * (1 + first))


def _elementwise(call: Call) -> Cost:
    tensors = [shape for shape in call.shapes if shape]
    output = prod(_broadcast(*tensors))
    return Cost(output, sum(map(prod, tensors)) + output)


def _pass_over(call: Call, tensors: int) -> Cost:
    """A reduction or a normalisation: one op for each element, and so many whole tensors moved."""
    return Cost(prod(call.shapes[0]), tensors * prod(call.shapes[0]))


_SDPA = "aten::_scaled_dot_product_"
_ELEMENTWISE = """add sub rsub mul div true_divide neg abs pow sqrt rsqrt exp log sin cos tanh
    sigmoid relu gelu silu leaky_relu elu hardswish clamp clamp_min threshold lerp addcmul addcdiv
    maximum minimum reciprocal erf masked_fill"""
_ELEMENTWISE = "|".join(_ELEMENTWISE.split())
# By what they compute, then by op type. An op that always calls one of these is not listed.
FORMULAS: dict[str, Formula] = {
    r"aten::(mm|bmm|mv|dot|_int_mm|_scaled_mm)|mm|bmm|matmul": lambda c: _product(*c.shapes[:2]),
    r"aten::(addmm_?|baddbmm_?|addmv_?|_addmm_activation)|addmm": lambda call: _product(
        *call.shapes[1:3], call.shapes[0]
    ),
    r"linear": lambda call: _product(call.shapes[0], call.shapes[1][::-1]),
    r"_?(Mkl)?(Fused|Batch)?[Mm]atMul(V\d)?": _product_with_transposes,
    r"aten::convolution": _convolution,
    r"aten::convolution_backward": _convolution_backward,
    r"(Fused)?Conv[23]D": _channels_last_convolution,
    rf"{_SDPA}flash_attention(_for_cpu)?": lambda call: _attention(call, 0, 4),
    rf"{_SDPA}(efficient|cudnn)_attention": lambda call: _attention(call, 0, 6),
    rf"{_SDPA}flash_attention_for_cpu_backward": lambda call: _attention(call, 1, 7),
    rf"{_SDPA}(flash|efficient)_attention_backward": lambda call: _attention(call, 1, 11),
    rf"{_SDPA}cudnn_attention_backward": lambda call: _attention(call, 1, 14),
    rf"aten::({_ELEMENTWISE})(_|_backward)?": _elementwise,
    rf"(?i:{_ELEMENTWISE})|AddV2|Multiply|RealDiv": _elementwise,
    r"aten::(sum|mean|amax|linalg_vector_norm)": lambda call: _pass_over(call, 1),
    r"aten::(_(log_)?softmax|(native|cudnn|miopen)_(layer|batch|group)_norm)": lambda call: (
        _pass_over(call, 2)
    ),
    r"aten::(_(log_)?softmax_backward_data|\w+_(layer|batch|group)_norm_backward)": lambda call: (
        _pass_over(call, 3)
    ),
}


@cache
def formula_of(op_type: str) -> Formula | None:
    return next((f for types, f in FORMULAS.items() if re.fullmatch(types, op_type)), None)


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, list) and all(type(size) is int and size >= 0 for size in shape)


def cost_of(op_type: str, call: Call) -> Cost | None:
    """None where the record lacks what the formula needs."""
    try:
        # Python would multiply a list of tensors too, by repeating it.
        if not all(map(_is_shape, filter(None, [*call.shapes, *call.outputs]))):
            return None
        cost = (formula := formula_of(op_type)) and formula(call)
        return cost if cost and all(type(n) is int and 0 <= n < 2**58 for n in cost) else None
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError):
        return None
