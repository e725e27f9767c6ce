"""One emulated tile, on which to call a kernel."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewright.arrays import Array, Ints
from tilewright.assembly.code import ELEMENT, Code
from tilewright.assembly.emulator import SUPERVISOR, Fault, Stop, fault, new_decode_cache, new_tiles, run
from tilewright.assembly.emulator.scheduler import HAZARD_CYCLES, JUMP_CYCLES
from tilewright.assembly.profile import Profile, profile_of
from tilewright.errors import InputError
from tilewright.target import load_target

FIRST_ARGUMENT, LINK, STACK = 2, 10, 11
"""Registers of the calling convention."""

POISON = 0xFF
"""What unwritten memory holds. It reads as NaN in F16 and F32."""


class Tile:
    """A C600's tile with `code` loaded. Its other memory, its registers and its accumulators are garbage."""

    def __init__(self, code: Code) -> None:
        if not isinstance(code, Code):
            raise InputError(f"a Tile takes the Code that assemble returns, not {type(code).__name__}")
        self.code = code
        self._map = memory = load_target().memory
        if code.origin < memory.start or code.text_end > memory.region1:
            raise InputError(
                f"code must lie in region 0, {memory.start:#x} to {memory.region1:#x}, "
                f"but this runs from {code.origin:#x} to {code.text_end:#x}"
            )
        self._bytes = np.full(memory.size, POISON, np.uint8)
        self._span(code.origin, code.words.nbytes)[:] = code.words.view(np.uint8)
        self._state = new_tiles(1, memory)
        self._state["code_start"] = code.origin - code.origin % ELEMENT
        self._state["code_end"] = code.text_end + -code.text_end % ELEMENT
        self._cache = new_decode_cache(memory)
        self._touched = np.zeros(memory.size // 4, np.uint8)
        self._counts = np.zeros((len(self._cache), 2), np.int64)
        self._stack = self._find_stack()

    def write(self, address: int | str, array: ArrayLike | bytes) -> None:
        """Copy an array's bytes, in row-major order, to an address or a label."""
        values = np.frombuffer(array, np.uint8) if isinstance(array, bytes | bytearray) else np.asarray(array)
        if values.dtype.kind in "OUS":
            raise InputError(f"write takes an array of numbers, not of {values.dtype}")
        values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        self._span(address, values.nbytes)[:] = values.reshape(-1).view(np.uint8)

    def read(self, address: int | str, dtype: DTypeLike, count: int) -> Array:
        """A copy of `count` elements at an address or a label."""
        if not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"count must be a whole number, 0 or more, not {count!r}")
        return self._span(address, int(count) * np.dtype(dtype).itemsize).copy().view(dtype)

    def call(self, entry: int | str, *arguments: int, max_cycles: int = 100_000_000) -> int:
        """Call a label or an address on the supervisor, with the arguments in m2 and up.

        Returns the cycles from setting the first argument until the caller could issue again.
        """
        if len(arguments) > LINK - FIRST_ARGUMENT:
            raise InputError(f"a call has at most 8 arguments, in m2 to m9, not {len(arguments)}")
        tile = self._state[0]
        self._begin(self._address(entry), [_word(argument) for argument in arguments])
        self._touched[:] = 0
        self._counts = np.zeros(self._counts.shape, np.int64)
        words = self._bytes.view(np.uint32)
        run(self._state, words[None], self._cache, int(max_cycles), self._touched, self._counts)
        if tile["stop"] != Stop.LEFT:
            raise fault(tile, words, self.code.lines)
        if (stack := int(tile["contexts"]["registers"][SUPERVISOR, STACK])) != self._stack:
            rule = (
                f"a callee must keep m11, the stack pointer, but it went from {self._stack:#x} to {stack:#x}"
            )
            line = self.code.lines.get(int(tile["contexts"]["current"][SUPERVISOR]))
            raise Fault(line.explain(rule) if line else rule)
        return int(tile["clock"])

    @property
    def overflows(self) -> int:
        """How many results of the last call were too large for their format."""
        return int(self._state["overflows"][0])

    def profile(self) -> Profile:
        """The last call's cycles by source line."""
        return profile_of(self._counts, self._map.start, self.code.lines, int(self._state["clock"][0]))

    def bytes_read(self) -> Ints:
        """The address of each byte that the last call loaded, in order, leaving out its stack."""
        return self._marked(self._touched & 15)

    def bytes_written(self) -> Ints:
        """The address of each byte that the last call stored, in order, leaving out its stack."""
        return self._marked(self._touched >> 4)

    def _marked(self, marks: Array) -> Ints:
        words = np.flatnonzero(marks)
        word, byte = np.nonzero(marks[words, None] >> np.arange(4) & 1)
        addresses: Ints = self._map.start + 4 * words[word] + byte
        return np.extract(addresses // ELEMENT != (self._stack - 1) // ELEMENT, addresses)

    def _find_stack(self) -> int:
        """The top of a range that the runtime reserves, in an element that the code leaves free."""
        for start, end in self._map.runtime:
            if start + ELEMENT <= self.code.origin or self.code.end <= start:
                return end - end % 32
        raise InputError("the code covers all of the runtime's memory, and leaves no room for a stack")

    def _begin(self, entry: int, arguments: list[int]) -> None:
        """Put the tile where a caller leaves it: after an `ldconst` for each argument, and the call."""
        tile = self._state[0]
        fresh = new_tiles(1, self._map)[0]
        for name in ("written_at", "last_exit", "running", "waiting", "overflows"):
            tile[name] = fresh[name]
        for name in ("running", "current"):
            tile["contexts"][name] = 0
        supervisor = tile["contexts"][SUPERVISOR]
        supervisor["registers"] = fresh["contexts"]["registers"][SUPERVISOR]
        supervisor["registers"][FIRST_ARGUMENT : FIRST_ARGUMENT + len(arguments)] = arguments
        supervisor["registers"][LINK] = tile["outside_start"] = self._stack - 4
        tile["outside_end"] = self._stack
        supervisor["registers"][STACK] = self._stack
        supervisor["pc"] = entry
        setting = sum(1 if argument < 1 << 20 else 2 + HAZARD_CYCLES for argument in arguments)
        tile["clock"] = tile["ready"] = setting + JUMP_CYCLES

    def _address(self, place: int | str) -> int:
        if isinstance(place, int | np.integer):
            return int(place)
        if not isinstance(place, str) or place not in self.code.symbols:
            labels = ", ".join([name for name in self.code.symbols if not name.startswith(".L")][:12])
            raise InputError(
                f"{place!r} is neither an address nor a label. The code's labels are: {labels or 'none'}"
            )
        return self.code.symbols[place]

    def _span(self, place: int | str, size: int) -> Array:
        address, memory = self._address(place), self._map
        if address < memory.start or address + size > memory.end:
            raise InputError(
                f"{size:,} bytes at {address:#x} are outside the tile's memory, "
                f"{memory.start:#x} to {memory.end:#x}"
            )
        return self._bytes[address - memory.start :][:size]


def _word(argument: int) -> int:
    if not isinstance(argument, int | np.integer) or not -(2**31) <= argument < 2**32:
        raise InputError(f"an argument is an integer of 32 bits, not {argument!r}. Pass a float by its bits")
    return int(argument) % 2**32
