"""What a row of the instruction table says: an instruction's operands, its bits and its behaviour.

A word is a form's base with each operand's value placed in that operand's field.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, IntFlag, auto
from functools import cached_property

from tilewright.arrays import Count

BUNDLE_BIT = 1 << 31
"""Set in both words of a bundle."""


class Op(IntEnum):
    """A kind of behaviour, which is one branch of the emulator. It tests for ranges of these."""

    UNKNOWN = 0
    # The main pipeline.
    INTEGER = auto()
    PERMUTE = auto()
    MOVE_IF = auto()
    LOAD = auto()
    LOAD_STEP = auto()
    STORE = auto()
    STORE_STEP = auto()
    PACK_ADDRESSES = auto()
    PACED_LOADS = auto()
    PACED_LOAD_STORE = auto()
    PACED_LOADS_STORE = auto()
    PACED_STORE = auto()
    LOAD_WEIGHTS = auto()
    JUMP = auto()
    BRANCH = auto()
    COUNT_DOWN = auto()
    CALL = auto()
    REPEAT = auto()
    GET = auto()
    PUT = auto()
    TRAP = auto()
    EXIT = auto()
    RUN_ALL = auto()
    SYNC = auto()
    ABSTAIN = auto()  # from an exchange
    # The aux pipeline.
    BITS = auto()
    AUX_PERMUTE = auto()
    AUX_GET = auto()
    AUX_PUT = auto()
    F16_BINARY = auto()
    F16_UNARY = auto()
    F32_BINARY = auto()
    F32_UNARY = auto()
    F32_ROUND = auto()
    F32_TO_INTEGER = auto()
    INTEGER_TO_F32 = auto()
    F16_SUM = auto()
    F16_TO_F32 = auto()
    F32_TO_F16 = auto()
    F16_TO_FP8 = auto()
    FP8_TO_F16 = auto()
    F16_ACCUMULATE = auto()
    F32_ACCUMULATE = auto()
    F16_MULTIPLY_ACCUMULATE = auto()
    F32_MULTIPLY_ACCUMULATE = auto()
    F16_SHIFT_OUT = auto()
    F32_SHIFT_OUT = auto()
    READ_SUMS = auto()
    MIX = auto()
    TRANSPOSE_IN = auto()
    TRANSPOSE_OUT = auto()
    F16_PRODUCT = auto()
    FP8_PRODUCT = auto()


class Fn(IntEnum):
    """The function that an `Op` applies, where it has a choice. Their order matters to the emulator."""

    IDENTITY = 0
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    MIN = auto()
    MAX = auto()
    ABS_ADD = auto()
    ABS_MAX = auto()
    CLAMP = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()
    LESS_UNSIGNED = auto()
    AND = auto()
    AND_NOT = auto()
    OR = auto()
    XOR = auto()
    XNOR = auto()
    NOT = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    SHIFT_RIGHT_SIGNED = auto()
    ABS = auto()
    LEADING_ZEROS = auto()
    POPULATION = auto()
    SIGNED = auto()
    BROADCAST = auto()
    SQUARE = auto()
    TANH = auto()
    EXP = auto()
    EXP2 = auto()
    LOG = auto()
    LOG2 = auto()
    SIGMOID = auto()
    RECIPROCAL = auto()
    SQRT = auto()
    RSQRT = auto()


class Issue(IntFlag):
    """Who may issue an instruction, and where."""

    SUPERVISOR = 1
    WORKER = 2
    AUX = 4  # it is the second half of a bundle, not the first
    ALONE = 8  # it cannot be bundled
    CONTROL = 16  # it cannot be in the body of an rpt


class Kind(Enum):
    """What a field holds. The values are the names that the table uses."""

    M = "m"
    M_PAIR = "m2"
    A = "a"
    A_PAIR = "a2"
    A_QUAD = "a4"
    UNSIGNED = "u"
    SIGNED = "s"
    TOP = "top"  # the top 12 bits of a value whose other 20 are zero
    ADDRESS = "address"  # an absolute address, divided by 4
    PHASE = "phase"  # a flag whose true number is not public


REGISTER_KINDS = {
    Kind.M: ("m", 1),
    Kind.M_PAIR: ("m", 2),
    Kind.A: ("a", 1),
    Kind.A_PAIR: ("a", 2),
    Kind.A_QUAD: ("a", 4),
}
"""The register file of each kind of register operand, and how many registers it names."""

BROADCASTS = {"B": 32, "BL": 32, "BU": 48}
"""What is added to a register's number to spread its F32, or its lower or upper F16, over all lanes."""


@dataclass(frozen=True)
class Field:
    kind: Kind
    pieces: tuple[tuple[int, int], ...]  # the lowest bit and the width of each, from the value's top down
    read: bool = True
    written: bool = False
    steps: bool = False  # it is followed by `+=`
    broadcasts: tuple[str, ...] = ()

    @cached_property
    def bits(self) -> int:
        return sum(width for _, width in self.pieces)

    @cached_property
    def mask(self) -> int:
        return self.place((1 << self.bits) - 1)

    def place(self, value: Count) -> Count:
        """The bits of a word that holds `value` in this field."""
        word = 0 * value
        for lowest, width in reversed(self.pieces):
            word |= (value & (1 << width) - 1) << lowest
            value = value >> width
        return word

    def extract(self, word: int) -> int:
        value = 0
        for lowest, width in self.pieces:
            value = value << width | word >> lowest & (1 << width) - 1
        return value


@dataclass(frozen=True)
class Form:
    """One encoding of a mnemonic."""

    mnemonic: str
    base: int
    fields: tuple[Field, ...]
    issue: Issue
    op: Op
    function: Fn
    size: int  # the bytes that it moves, or the lanes that it computes
    picks: int  # of a permutation: for each byte of the result, 4 bits that choose a byte of its operands
    slots: int
    inferred: bool  # no kernel that has run on a chip confirms its meaning

    @cached_property
    def mask(self) -> int:
        """The bits in which every word of this form equals the base."""
        return BUNDLE_BIT - 1 - sum(field.mask for field in self.fields)
