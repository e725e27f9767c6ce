"""Functions on integers and bits, which both pipelines have."""

from tilewright.assembly.emulator.compiling import inline
from tilewright.assembly.emulator.state import Record, pair, signed
from tilewright.assembly.forms import BROADCASTS, Fn
from tilewright.jit import leaf

_UPPER_HALF = BROADCASTS["BU"]


@inline
def integer(function: int, x: int, y: int) -> int:
    """A function of two unsigned 32-bit values. The result is cut to 32 bits when it is stored."""
    if function == Fn.IDENTITY:
        return x
    if function == Fn.ADD:
        return x + y
    if function == Fn.OR:
        return x | y
    return _other(function, x, y)


@leaf
def _other(function: int, x: int, y: int) -> int:
    if function == Fn.SUB:
        return x - y
    if function == Fn.MUL:
        return x * y
    if function == Fn.AND or function == Fn.AND_NOT:
        return x & y if function == Fn.AND else x & ~y
    if function == Fn.XOR or function == Fn.XNOR:
        return x ^ y if function == Fn.XOR else ~(x ^ y)
    if function == Fn.NOT:
        return ~x
    if function == Fn.SHIFT_LEFT:
        return x << min(y, 32)
    if function == Fn.SHIFT_RIGHT or function == Fn.SHIFT_RIGHT_SIGNED:
        return (x if function == Fn.SHIFT_RIGHT else signed(x, 32)) >> min(y, 32)
    if function == Fn.LESS_UNSIGNED:
        return int(x < y)
    if function == Fn.LEADING_ZEROS or function == Fn.POPULATION:
        count = 0
        for bit in range(32):
            count += x >> bit & 1 if function == Fn.POPULATION else int(x >> bit == 0)
        return count
    x, y = signed(x, 32), signed(y, 32)
    if function == Fn.MIN or function == Fn.MAX:
        return min(x, y) if function == Fn.MIN else max(x, y)
    return abs(x) if function == Fn.ABS else int(compare(function, x, y))


@inline
def compare(function: int, x: float, y: float) -> bool:
    if function == Fn.EQUAL or function == Fn.NOT_EQUAL:
        return (x == y) == (function == Fn.EQUAL)
    if function == Fn.LESS or function == Fn.LESS_EQUAL:
        return x < y if function == Fn.LESS else x <= y
    return x > y if function == Fn.GREATER else x >= y


@inline
def first_source(context: Record, instruction: Record) -> int:
    """The 64 bits of an instruction's second operand, with one half in every lane if it is broadcast."""
    x = pair(context, instruction.registers[1])
    if instruction.constants[1]:
        return ((x >> 16 if instruction.constants[1] == _UPPER_HALF else x) & 0xFFFF) * 0x1000100010001
    return x


@leaf
def permute(context: Record, instruction: Record) -> int:
    """Each byte of the result is picked from the bytes of x followed by those of y."""
    x, y = first_source(context, instruction), pair(context, instruction.registers[2])
    size, result = instruction.size, 0
    for byte in range(size):
        pick = instruction.picks >> 4 * byte & 15
        result |= ((x >> 8 * pick if pick < size else y >> 8 * (pick - size)) & 0xFF) << 8 * byte
    return result
