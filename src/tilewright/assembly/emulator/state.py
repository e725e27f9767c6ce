"""Everything that a tile holds besides its memory, as one NumPy record."""

from enum import IntEnum, auto
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.jit import leaf
from tilewright.target import Memory

Record = Any
"""An element of an array of `TILE`, `CONTEXT` or `DECODED`."""

WORKERS = 6
SUPERVISOR = WORKERS
"""The supervisor's place among a tile's contexts."""

A0 = 16
"""A context's registers are m0 to m15 and then a0 to a15."""
WORKER_BASE, VERTEX_BASE, MZERO = 12, 13, 15

WORD_MASK = 0xFFFFFFFF
GARBAGE = 0x7FC17E01
"""What an unwritten register holds. It is NaN as an F32 and as two F16, and is not an address."""


class Stop(IntEnum):
    """Why `run` returned. All but the first four are faults, which `faults.py` explains."""

    RUNNING = 0
    LEFT = auto()  # the supervisor is about to issue at an address from `outside_start` to `outside_end`
    BARRIER = auto()  # the supervisor issued a sync with other tiles, whose zone is in `details[0]`
    TIME = auto()  # the clock reached the limit
    NOT_EXECUTABLE = auto()
    UNKNOWN_WORD = auto()
    NO_SUCH_REGISTER = auto()
    WRONG_CONTEXT = auto()
    BAD_BUNDLE = auto()
    DOUBLE_WRITE = auto()
    REPEAT_ALIGNMENT = auto()
    REPEAT_BODY = auto()
    REPEAT_COUNT = auto()
    MISALIGNED = auto()
    OUTSIDE_MEMORY = auto()
    WIDE_LOAD = auto()
    BANK_CLASH = auto()
    STORE_IN_CODE = auto()
    WORKERS_RUNNING = auto()
    WEIGHT_INDEX = auto()
    FLAGS = auto()
    PRODUCT_FORMAT = auto()
    CAST_FORMAT = auto()
    NO_SUCH_CSR = auto()
    TRAP = auto()


class Use(IntEnum):
    """What a worker's accumulators hold. Sums, products and transposes share them."""

    GARBAGE = 0
    ZEROS = auto()
    SUMS = auto()
    PRODUCT = auto()
    TRANSPOSE = auto()


CONTEXT = np.dtype(
    [
        ("registers", np.uint32, 36),  # the last four let any register be read as the start of a quad
        ("csrs", np.uint32, 16),  # those of `uput`
        ("sums", np.float32, 16),  # the matrix unit's running sums; the first eight are also A0 to A7
        ("queue", np.float32, 16),  # its results on their way out, and its partials on their way in
        ("rows", np.int64, 4),  # a transpose's input
        ("columns", np.int64, 4),  # and its queued output
        ("use", np.int64),
        ("running", np.int64),
        ("pc", np.int64),  # the address of its next instruction
        ("current", np.int64),  # the address of the instruction that it issued last
        ("stall", np.int64),  # further slots that this instruction takes
        ("repeats", np.int64),  # passes left through the body of an rpt, this one included
        ("body_start", np.int64),
        ("body_end", np.int64),
    ],
    align=True,
)

TILE = np.dtype(
    [
        ("contexts", CONTEXT, WORKERS + 1),
        ("csrs", np.uint32, 256),  # the supervisor's
        ("weights", np.int64, 64),
        ("panel", np.float32, (4, 8, 16)),  # the weights in F32, by phase, lane and column
        ("panel_lanes", np.int64),  # 4 if they were decoded as F16, 8 as FP8, and 0 if they have changed
        ("clock", np.int64),  # the next cycle
        ("ready", np.int64),  # the first cycle in which the supervisor may issue
        ("written_at", np.int64, 16),  # the cycle in which it last wrote each register
        ("waiting", np.int64),  # whether it is in a sync with its workers
        ("running", np.int64),  # how many workers run
        ("last_exit", np.int64),
        ("overflows", np.int64),
        ("stop", np.int64),
        ("stopped_context", np.int64),
        ("details", np.int64, 2),  # of why it stopped
        ("outside_start", np.int64),  # code that the emulator leaves to its user: a caller, or exchange rows
        ("outside_end", np.int64),
        ("memory_start", np.int64),
        ("region1", np.int64),
        ("memory_end", np.int64),
        ("code_start", np.int64),  # the elements that no store may touch
        ("code_end", np.int64),
    ],
    align=True,
)

DECODED = np.dtype(
    [
        ("tag", np.int64),  # the word that it was decoded from, plus 1
        ("constants", np.int32, 5),  # each operand's value if it is a constant, or how it is broadcast
        ("reads", np.int64),  # a bit for each register
        ("writes", np.int64),
        ("picks", np.int32),
        ("registers", np.uint8, 5),  # each operand's first register; m15 for a constant
        ("results", np.int8),  # how many registers its first operand writes
        ("op", np.int8),
        ("function", np.int8),
        ("size", np.int8),
        ("slots", np.int8),
        ("issue", np.int8),
    ],
    align=True,
)


def new_tiles(count: int, memory: Memory) -> Array:
    """Tiles at cycle 0, with garbage in their registers and weights."""
    tiles = np.zeros(count, TILE)
    registers = tiles["contexts"]["registers"]
    registers[:, :, :MZERO] = GARBAGE
    registers[:, :, A0 : A0 + 8] = GARBAGE
    tiles["weights"] = -1
    tiles["written_at"] = -WORKERS
    tiles["last_exit"] = np.iinfo(np.int32).min
    tiles["memory_start"] = memory.start
    tiles["region1"] = memory.region1
    tiles["memory_end"] = memory.end
    return tiles


def new_decode_cache(memory: Memory) -> Array:
    """An entry for each word of region 0. Tiles that take turns on one thread may share it."""
    return np.zeros((memory.region1 - memory.start) // 4, DECODED)


@leaf
def stop(tile: Record, reason: Stop, first: int, second: int) -> None:
    """End the run after this instruction. The first reason stands."""
    if tile.stop == Stop.RUNNING:
        tile.stop = reason.value
        tile.details[0] = first
        tile.details[1] = second


@inline
def operand(context: Record, instruction: Record, position: int) -> int:
    """The unsigned 32-bit value of an operand, whether it is a register or a constant."""
    register = wide(context.registers[instruction.registers[position]])
    return int(register + instruction.constants[position]) & WORD_MASK


@inline
def pair(context: Record, first: int) -> int:
    """The 64 bits of two registers."""
    return wide(context.registers[np.uint64(first)]) | wide(context.registers[np.uint64(first + 1)]) << 32


@inline
def set_pair(context: Record, first: int, bits: int) -> None:
    context.registers[np.uint64(first)] = bits
    context.registers[np.uint64(first + 1)] = bits >> 32


@inline
def signed(value: int, bits: int) -> int:
    """The lowest `bits` of `value`, in two's complement."""
    half = 1 << bits - 1
    return (value + half & 2 * half - 1) - half
