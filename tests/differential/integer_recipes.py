"""Programs of integers of every width. Their results must be exact, or be warned of or refused."""

import numpy as np

from differential.programs import FLAVOURS

KINDS = {
    "torch": ("int8", "uint8", "uint8", "int16", "int32", "int64", "int64"),
    "jax": ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "int64"),
    "onnx": ("int8", "uint8", "int16", "uint16", "int32", "int64", "int64"),
}
SHAPE = (2, 4)


def _integers(p, kind, flavour):
    """Those of 64 bits stay within 32, as an input must."""
    limits = np.iinfo("int32" if kind == "int64" else kind)
    if flavour == "huge":
        return p.rng.choice([limits.min, limits.min + 1, limits.max, limits.max // 2, 1], SHAPE).astype(kind)
    reach = {"ordinary": 250, "ties": 2, "tiny": 12}.get(flavour, 70_000)
    return p.rng.integers(max(-reach, limits.min), min(reach, limits.max), SHAPE, endpoint=True).astype(kind)


def _tensor(p, arrays):
    return p.input_of(arrays) if p.chance(0.7) else p.constant(arrays[p.choose(*FLAVOURS)])


def _operand(p, kind):
    return _tensor(p, {flavour: _integers(p, kind, flavour) for flavour in FLAVOURS})


def _number(p, kind, *numbers):
    """One of the numbers. Only PyTorch takes one that is beyond the type, and only ONNX needs a tensor."""
    limits = np.iinfo(kind)
    number = p.choose(*(x for x in numbers if p.framework == "torch" or limits.min <= x <= limits.max))
    return p.constant(np.array(number, kind)) if p.framework == "onnx" else number


def _one_of(p, kind, *numbers):
    """A number, or a tensor of such numbers."""
    if p.chance(0.5):
        return _number(p, kind, *numbers)
    limits = np.iinfo("int32" if kind == "int64" else kind)
    fitting = [x for x in numbers if limits.min <= x <= limits.max]
    return _tensor(p, {flavour: p.rng.choice(fitting, SHAPE).astype(kind) for flavour in FLAVOURS})


def _step(p, x, kind):
    """One more operation, and the type of its result."""
    limits, other_kind = np.iinfo(kind), p.choose(*KINDS[p.framework])
    if p.chance(0.25):
        return p.apply(
            p.choose("convert", "convert", "sum_in", "cumsum_in", "prod_in"), x, kind=other_kind
        ), other_kind
    binary = p.choose("add", "sub", "mul", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")
    wide = [2**20, 2**32 - 1, 2**40] if kind == "int64" else []
    counts = [count for count in (0, 1, 3, 7, 12, 20, 31, 32, 40) if count < limits.bits]
    steps = [
        lambda: p.apply(binary, x, _operand(p, kind)),
        lambda: p.apply(binary, x, _number(p, kind, -1, -1, 3, 100, *wide)),
        lambda: x * (_operand(p, kind) * _operand(p, kind)),
        lambda: p.apply(p.choose("neg", "abs", "bitwise_not", "square"), x),
        lambda: p.apply(p.choose("shift_left", "shift_right"), x, _one_of(p, kind, *counts)),
        lambda: x.shift_left(count := _number(p, kind, *counts)).shift_right(count),
        lambda: p.apply(p.choose("quotient", "modulo", "fmod"), x, _one_of(p, kind, 1, 2, 7, 100, -3)),
        lambda: x.clip(_number(p, kind, 0, limits.min), _number(p, kind, 50, limits.max)),
        lambda: p.apply(p.choose("less", "equal"), x, _number(p, kind, -1, 3, *wide)).where(x, x + x),
        lambda: p.apply(p.choose("max", "min"), x, axis=-1),
        lambda: (x + _operand(p, kind)) @ _operand(p, kind).transpose(order=(1, 0)).sum_in(kind=kind),
    ]
    return p.choose(*steps)(), kind


def integer_arithmetic(p):
    """The result is widened, so that the conversion to its own type cannot hide a missing wrap."""
    p.is_exact, kind = True, p.choose(*KINDS[p.framework])
    p.opset = p.choose(13, 18, 18, 21)
    x = p.input_of({flavour: _integers(p, kind, flavour) for flavour in FLAVOURS})
    for _ in range(p.choose(1, 2, 3)):
        x, kind = _step(p, x, kind)
    if np.iinfo(kind).bits < 32:
        x = x.convert(kind="float32" if p.precision == "model" else "int32")
    p.outputs.append(x.position)
