"""Kernels that move bytes within a tile, and the upkeep of exchange rows."""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Array, Bools, Bytes, Ints, ceil_div
from tilewright.errors import CheckError
from tilewright.jit import jit, leaf
from tilewright.kernels.calls import Access, Calls, Reader, column
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.numerics import DType, encode
from tilewright.numerics.memory import move_bytes, view_as

LONG_WORD = 8
"""Bytes that a strided copy moves at once."""

TABLE_COLUMNS = 7
TABLE_ROW_BYTES = 4 * TABLE_COLUMNS


class Copy(Kernel):
    """Copies `size` contiguous bytes."""

    name = "copy"
    evidence = Evidence.MEASURED
    only_moves = True
    parameters = named("size")
    operands = (Operand("source", None, ("size",)), Operand("target", None, ("size",), writes=True))

    def price(self, size: Ints) -> Ints:
        return 258 + ceil_div(size, 4)

    def run(self, memory: Bytes, calls: Calls) -> int:
        _copy(memory, calls)
        return 0


class StridedCopy(Kernel):
    """Copies `runs` runs of `words` 8-byte words. The steps are the bytes from one run to the next."""

    name = "strided_copy"
    evidence = Evidence.DERIVED
    only_moves = True
    parameters = named(runs="rows", words="columns", source_step="spare0", target_step="spare1")
    operands = (Operand("source", None, None), Operand("target", None, None, writes=True))

    def price(self, runs: Ints, words: Ints, **_: Ints) -> Ints:
        return np.maximum(294 + 6 * ceil_div(runs, 6) * (2 * words + 6), COPY.price(runs * words * LONG_WORD))

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        sizes = self.sizes(calls)
        run = sizes["words"] * LONG_WORD
        return [
            Access(0, False, run, ((sizes["runs"], sizes["source_step"]),)),
            Access(1, True, run, ((sizes["runs"], sizes["target_step"]),)),
        ]

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        sizes = self.sizes(calls)
        steps = sizes["source_step"] | sizes["target_step"]
        yield f"is not {LONG_WORD}-byte aligned", steps % LONG_WORD != 0

    def run(self, memory: Bytes, calls: Calls) -> int:
        _strided_copy(memory, self.records(calls))
        return 0


class Rearrange(Kernel):
    """Moves `size` elements in any other way, as a table in tile memory says.

    Each row of the table is seven 32-bit integers, all but the counts in bytes: source, step, target,
    count, repeats, source stride, target stride. It takes `count` elements `step` apart and lays them end
    to end, `repeats` times.
    """

    name = "rearrange"
    evidence = Evidence.DERIVED
    only_moves = True
    parameters = named("size", table_rows="rows", element_bytes="columns")
    operands = (
        Operand("source", None, None, alignment=1),
        Operand("table", DType.I32, ("table_rows", TABLE_COLUMNS), alignment=1, holds_addresses=True),
        Operand("target", None, None, writes=True, alignment=1),
    )
    START, PER_ELEMENT = 294, 5

    def price(self, size: Ints, **_: Ints) -> Ints:
        return self.START + self.PER_ELEMENT * size

    def tabulate(self, tile: Ints, moves: Ints, element_bytes: int) -> tuple[Calls, Array]:
        """A call for each tile, and their tables end to end. `moves` are rows as above, sorted by `tile`."""
        tiles, firsts, rows = np.unique(tile, return_index=True, return_counts=True)
        size = np.add.reduceat(moves[:, 3] * moves[:, 4], firsts)
        calls = self.table(tiles, table_rows=rows, size=size, element_bytes=element_bytes)
        return calls, moves.astype(np.int32)

    def read_tables(self, calls: Calls, image: Reader) -> tuple[Ints, Ints]:
        """The rows of all the calls' tables, after the call that each belongs to."""
        rows = self.sizes(calls)["table_rows"]
        table = image(column(calls, "tile"), column(calls, "address")[:, 1], rows * TABLE_ROW_BYTES)
        call = np.repeat(np.arange(len(calls)), rows)
        return call, table.view(np.int32).reshape(-1, TABLE_COLUMNS).astype(np.int64)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        call, moves = self.read_tables(calls, image)
        return self.accesses_of(calls, call, moves, self.sizes(calls)["element_bytes"][call])

    def accesses_of(self, calls: Calls, call: Ints, moves: Ints, element: Ints) -> list[Access]:
        """Those of some `moves`, each with the `call` that makes it and the bytes of its `element`."""
        sizes = self.sizes(calls)
        source, step, target, count, repeats, source_stride, target_stride = moves.T
        moved = np.bincount(call, count * repeats * element, len(calls))
        if (moved != sizes["size"] * sizes["element_bytes"]).any():
            raise CheckError("a rearrange call does not move the elements that it is priced for")
        return [
            Access(0, False, element, ((repeats, source_stride), (count, step)), source, call),
            Access(1, False, sizes["table_rows"] * TABLE_ROW_BYTES),
            Access(2, True, element * count, ((repeats, target_stride),), target, call),
        ]

    def run(self, memory: Bytes, calls: Calls) -> int:
        _rearrange(memory, self.records(calls))
        return 0


class Fill(Kernel):
    """Fills `size` bytes with elements that are all `scalar`.

    The elements are floating-point. Zero is also the integer 0 and false, which is all that those need.
    """

    name = "fill"
    evidence = Evidence.MEASURED
    only_moves = True
    parameters = named("size", element_bytes="columns")
    operands = (Operand("target", None, ("size",), writes=True),)

    def price(self, size: Ints, **_: Ints) -> Ints:
        return 216 + 6 * ceil_div(size, 48)

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has elements of no type", ~np.isin(self.sizes(calls)["element_bytes"], (1, 2, 4))

    def patterns(self, calls: Calls) -> Bytes:
        """The four bytes that each call repeats."""
        patterns = np.empty((len(calls), 4), np.uint8)
        for dtype in (DType.F32, DType.F16, DType.FP8):
            chosen = self.sizes(calls)["element_bytes"] == dtype.bytes
            codes = encode(calls["scalar"][chosen], dtype)[0]
            patterns[chosen] = np.repeat(codes, 4 // dtype.bytes).view(np.uint8).reshape(-1, 4)
        return patterns

    def run(self, memory: Bytes, calls: Calls) -> int:
        _fill(memory, calls, self.patterns(calls))
        return 0


class Patch(Kernel):
    """Advances the sources of some `sends` in a row. The simulator keeps no rows, so there it only costs."""

    name = "patch"
    evidence = Evidence.MEASURED
    only_moves = True
    parameters = named(sends="size")
    operands: tuple[Operand, ...] = ()

    def price(self, sends: Ints) -> Ints:
        return 102 + 31 * sends

    def run(self, memory: Bytes, calls: Calls) -> int:
        return 0


@leaf
def _copy(memory: Bytes, calls: Calls) -> None:
    for call in calls:
        move_bytes(memory[call.tile], call.address[1], memory[call.tile], call.address[0], call.size)


@leaf
def _strided_copy(memory: Bytes, calls: Calls) -> None:
    for call in calls:
        tile = memory[call.tile]
        for run in range(call.runs):
            source = call.address[0] + run * call.source_step
            target = call.address[1] + run * call.target_step
            move_bytes(tile, target, tile, source, call.words * LONG_WORD)


@jit
def _rearrange(memory: Bytes, calls: Calls) -> None:
    for call in calls:
        tile, element = memory[call.tile], call.element_bytes
        table = view_as(tile[call.address[1] :], np.int32)
        for first in range(0, call.table_rows * TABLE_COLUMNS, TABLE_COLUMNS):
            row = table[first : first + TABLE_COLUMNS]
            source, step, target, count, repeats, source_stride, target_stride = row
            for repeat in range(repeats):
                start = call.address[0] + source + repeat * source_stride
                at = call.address[2] + target + repeat * target_stride
                for i in range(count):
                    for byte in range(element):
                        tile[at + i * element + byte] = tile[start + i * step + byte]


@jit
def _fill(memory: Bytes, calls: Calls, patterns: Bytes) -> None:
    for index, call in enumerate(calls):
        target, pattern = memory[call.tile, call.address[0] : call.address[0] + call.size], patterns[index]
        words, word = view_as(target, np.uint32), view_as(pattern, np.uint32)[0]
        for i in range(len(words)):
            words[i] = word
        for i in range(4 * len(words), call.size):
            target[i] = pattern[i % 4]


COPY, STRIDED_COPY, REARRANGE, FILL, PATCH = Copy(), StridedCopy(), Rearrange(), Fill(), Patch()
KERNELS = [COPY, STRIDED_COPY, REARRANGE, FILL, PATCH]
