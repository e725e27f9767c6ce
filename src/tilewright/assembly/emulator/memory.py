"""Loads and stores, each checked against the rules of the tile's memory.

`words` is the tile's memory. `touched` has a byte for each word, or is empty if nobody asks: its low four
bits say which of the word's bytes were read, and its high four which were written.
"""

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.assembly.emulator.state import WORD_MASK, Record, Stop, operand, pair, set_pair, signed, stop
from tilewright.assembly.forms import Fn, Op
from tilewright.jit import leaf

_REGION1_ELEMENT = 0x8000
_ADDRESS_BITS = 21
_ADDRESS_MASK = (1 << _ADDRESS_BITS) - 1


@inline
def access(tile: Record, touched: Array, address: int, size: int, is_store: bool) -> int:
    """The index of the first word of an access, or -1 after a fault."""
    if (
        address & size - 1
        or not tile.memory_start <= address < tile.memory_end
        or (size == 16 and address < tile.region1)
        or (is_store and tile.code_start <= address < tile.code_end)
    ):
        _refuse(tile, address, size)
        return -1
    index: int = address - tile.memory_start >> 2
    if len(touched):
        _mark(touched, index, address, size, is_store)
    return index


@leaf
def _refuse(tile: Record, address: int, size: int) -> None:
    reason = Stop.STORE_IN_CODE
    if not tile.memory_start <= address < tile.memory_end:
        reason = Stop.OUTSIDE_MEMORY
    elif address & size - 1:
        reason = Stop.MISALIGNED
    elif size == 16 and address < tile.region1:
        reason = Stop.WIDE_LOAD
    stop(tile, reason, address, size)


@inline
def _mark(touched: Array, index: int, address: int, size: int, is_store: bool) -> None:
    marks = (1 << min(size, 4)) - 1 << (address & 3) + (4 if is_store else 0)
    touched[np.uint64(index)] |= marks
    if size >= 8:
        touched[np.uint64(index + 1)] |= marks
    if size == 16:
        touched[np.uint64(index + 2)] |= marks
        touched[np.uint64(index + 3)] |= marks


@inline
def read64(words: Array, index: int) -> int:
    return wide(words[np.uint64(index)]) | wide(words[np.uint64(index + 1)]) << 32


@inline
def load_or_store(tile: Record, context: Record, instruction: Record, words: Array, touched: Array) -> None:
    """The operands are the data, a base, and then a delta and an offset, or a pointer and its step."""
    op, size = instruction.op, wide(instruction.size)
    delta = operand(context, instruction, 2)
    moved = delta + operand(context, instruction, 3) * size
    steps = op == Op.LOAD_STEP or op == Op.STORE_STEP
    is_store = op == Op.STORE or op == Op.STORE_STEP
    address = operand(context, instruction, 1) + (delta if steps else moved) & WORD_MASK
    index = access(tile, touched, address, size, is_store)
    if index < 0:
        return
    data = instruction.registers[0]
    if is_store:
        words[np.uint64(index)] = context.registers[data]
        if size == 8:
            words[np.uint64(index + 1)] = context.registers[data + 1]
    if steps:
        context.registers[instruction.registers[2]] = moved
    if is_store:
        return
    if size == 4:
        context.registers[data] = words[np.uint64(index)]
    elif size < 4:
        part = wide(words[np.uint64(index)]) >> 8 * (address & 3) & (1 << 8 * size) - 1
        if instruction.function == Fn.BROADCAST:
            part *= 0x10001 if size == 2 else 0x1010101
        context.registers[data] = signed(part, 8 * size) if instruction.function == Fn.SIGNED else part
    else:
        set_pair(context, data, read64(words, index))
        if size == 16:
            set_pair(context, data + 2, read64(words, index + 2))


@inline
def pack_addresses(context: Record, first: int, p0: int, p1: int, p2: int) -> None:
    """Three 21-bit addresses in two registers. The third is split between their tops."""
    low = p0 & _ADDRESS_MASK | (p2 & 0x7FF) << _ADDRESS_BITS
    high = p1 & _ADDRESS_MASK | (p2 >> 11 & 0x3FF) << _ADDRESS_BITS
    set_pair(context, first, low | high << 32)


@inline
def _stride(strides: int, select: int) -> int:
    """The bytes by which the lowest two bits of `select` advance an address."""
    choice = select & 3
    return 8 * signed(strides >> 10 * (choice - 1), 10) if choice else 8


@inline
def _check_banks(tile: Record, first: int, second: int) -> None:
    """An element of region 0 is one bank. One of region 1 is two, which take 8 bytes in turn."""
    differing = first ^ second
    if differing < _REGION1_ELEMENT and (
        differing < _REGION1_ELEMENT // 2 if first < tile.region1 else not differing & 8
    ):
        stop(tile, Stop.BANK_CLASH, first, second)


@inline
def paced(tile: Record, context: Record, instruction: Record, words: Array, touched: Array) -> None:
    """Up to two loads, at p0 and p1, and a store, at p2. Each address that is used then advances."""
    op = instruction.op
    if op == Op.PACED_LOADS_STORE:  # products spend their time here, so it gets a copy with no choices left
        _paced(tile, context, instruction, words, touched, (True, True, True))
    else:
        uses = op != Op.PACED_STORE, op == Op.PACED_LOADS, op != Op.PACED_LOADS
        _paced(tile, context, instruction, words, touched, uses)


@inline
def _paced(
    tile: Record,
    context: Record,
    instruction: Record,
    words: Array,
    touched: Array,
    uses: tuple[bool, bool, bool],
) -> None:
    uses_p0, uses_p1, uses_p2 = uses
    position = 2 if uses_p0 else 1  # of the packed addresses, among the operands
    packed = instruction.registers[position]
    low, high = wide(context.registers[packed]), wide(context.registers[np.uint64(packed + 1)])
    p0, p1 = low & _ADDRESS_MASK, high & _ADDRESS_MASK
    p2 = low >> _ADDRESS_BITS | (high >> _ADDRESS_BITS & 0x3FF) << 11

    first = access(tile, touched, p0, 8, False) if uses_p0 else 0
    second = access(tile, touched, p1, 8, False) if uses_p1 else 0
    third = access(tile, touched, p2, 8, True) if uses_p2 else 0
    if uses_p1:
        _check_banks(tile, p0, p1)
    if uses_p2 and uses_p0:
        _check_banks(tile, p0, p2)
    if uses_p2 and uses_p1:
        _check_banks(tile, p1, p2)
    if tile.stop:
        return

    strides, select = operand(context, instruction, position + 1), operand(context, instruction, position + 2)
    stored = pair(context, instruction.registers[position - 1])
    if uses_p0:
        set_pair(context, instruction.registers[0], read64(words, first))
        p0 += _stride(strides, select)
        select >>= 2
    if uses_p1:
        target = instruction.registers[0] + 2 if uses_p2 else instruction.registers[1] + 0
        set_pair(context, target, read64(words, second))
        p1 += _stride(strides, select)
        select >>= 2
    if uses_p2:
        words[np.uint64(third)] = stored
        words[np.uint64(third + 1)] = stored >> 32
        p2 += _stride(strides, select)
    pack_addresses(context, packed, p0, p1, p2)
