"""Kernels that move bytes within a tile, and the upkeep of exchange rows."""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Ints, ceil_div
from tilewright.errors import CheckError
from tilewright.jit import jit, leaf
from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.numerics import DType, encode
from tilewright.numerics.memory import move_bytes
from tilewright.target import Memory

LONG_WORD = 8
"""Bytes that a strided copy moves at once."""

TABLE_COLUMNS = 7
TABLE_ROW_BYTES = 4 * TABLE_COLUMNS


class Copy(Kernel):
    """`size` contiguous bytes. Addresses: source, target."""

    name = "copy"
    evidence = Evidence.MEASURED

    def price(self, size: Ints) -> Ints:
        return 258 + ceil_div(size, 4)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        return contiguous([column(calls, "size")], [column(calls, "size")])

    def cycles(self, calls: Calls) -> Ints:
        return self.price(column(calls, "size"))

    def run(self, memory: Bytes, calls: Calls) -> int:
        _copy(memory, calls)
        return 0


class StridedCopy(Kernel):
    """`rows` runs of `columns` 8-byte words, `steps` apart. Addresses: source, target."""

    name = "strided_copy"
    evidence = Evidence.DERIVED

    def price(self, runs: Ints, words: Ints) -> Ints:
        return np.maximum(294 + 6 * ceil_div(runs, 6) * (2 * words + 6), COPY.price(runs * words * LONG_WORD))

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        runs, size, steps = (
            column(calls, "rows"),
            column(calls, "columns") * LONG_WORD,
            column(calls, "steps"),
        )
        return [Access(slot, slot == 1, size, ((runs, steps[:, slot]),)) for slot in (0, 1)]

    def cycles(self, calls: Calls) -> Ints:
        return self.price(column(calls, "rows"), column(calls, "columns"))

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        yield f"is not {LONG_WORD}-byte aligned", (calls["steps"] % LONG_WORD).any(axis=1)

    def run(self, memory: Bytes, calls: Calls) -> int:
        _strided_copy(memory, calls)
        return 0


class Rearrange(Kernel):
    """Any other movement of `size` elements of `columns` bytes. Addresses: source, table, target.

    The table is in tile memory. Each of its `rows` is seven 32-bit integers, all but the counts in
    bytes: source, step, target, count, repeats, source stride, target stride. It takes `count`
    elements `step` apart and lays them end to end, `repeats` times.
    """

    name = "rearrange"
    evidence = Evidence.DERIVED
    alignment = 1
    START, PER_ELEMENT = 294, 5

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        rows = column(calls, "rows")
        table = image(column(calls, "tile"), column(calls, "address")[:, 1], rows * TABLE_ROW_BYTES)
        source, step, target, count, repeats, source_stride, target_stride = (
            table.view(np.int32).reshape(-1, TABLE_COLUMNS).astype(np.int64).T
        )
        call = np.repeat(np.arange(len(calls)), rows)
        if (np.bincount(call, count * repeats, len(calls)) != calls["size"]).any() or calls["stride"][
            :, 1
        ].any():
            raise CheckError("a rearrange call does not move the elements that it is priced for")
        element = column(calls, "columns")[call]
        return [
            Access(0, False, element, ((repeats, source_stride), (count, step)), source, call),
            Access(1, False, rows * TABLE_ROW_BYTES),
            Access(2, True, element * count, ((repeats, target_stride),), target, call),
        ]

    def cycles(self, calls: Calls) -> Ints:
        return self.START + self.PER_ELEMENT * column(calls, "size")

    def run(self, memory: Bytes, calls: Calls) -> int:
        _rearrange(memory, calls)
        return 0


class Fill(Kernel):
    """`size` bytes of elements that are `columns` bytes wide and all `scalar`. Address: target.

    The elements are floating-point. Zero is also the integer 0 and false, which is all that those need.
    """

    name = "fill"
    evidence = Evidence.MEASURED

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        return contiguous([], [column(calls, "size")])

    def cycles(self, calls: Calls) -> Ints:
        return 216 + 6 * ceil_div(column(calls, "size"), 48)

    def run(self, memory: Bytes, calls: Calls) -> int:
        patterns = np.empty((len(calls), 4), np.uint8)
        for dtype in (DType.F32, DType.F16, DType.FP8):
            chosen = calls["columns"] == dtype.bytes
            codes = encode(calls["scalar"][chosen], dtype)[0]
            patterns[chosen] = np.repeat(codes, 4 // dtype.bytes).view(np.uint8).reshape(-1, 4)
        _fill(memory, calls, patterns)
        return 0


class Patch(Kernel):
    """Advances the sources of `size` sends in a row. Rows are not in simulated memory: it only costs."""

    name = "patch"
    evidence = Evidence.MEASURED

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        return []

    def price(self, sends: Ints) -> Ints:
        return 102 + 31 * sends

    def cycles(self, calls: Calls) -> Ints:
        return self.price(column(calls, "size"))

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
        for run in range(call.rows):
            source, target = call.address[0] + run * call.steps[0], call.address[1] + run * call.steps[1]
            move_bytes(tile, target, tile, source, call.columns * LONG_WORD)


@jit
def _rearrange(memory: Bytes, calls: Calls) -> None:
    for call in calls:
        tile, element = memory[call.tile], call.columns
        table = tile[call.address[1] : call.address[1] + call.rows * TABLE_ROW_BYTES].view(np.int32)
        for row in table.reshape(call.rows, TABLE_COLUMNS):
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
        words = target[: call.size // 4 * 4].view(np.uint32)
        words.fill(pattern.view(np.uint32)[0])
        for i in range(4 * len(words), call.size):
            target[i] = pattern[i % 4]


COPY, STRIDED_COPY, REARRANGE, FILL, PATCH = Copy(), StridedCopy(), Rearrange(), Fill(), Patch()
KERNELS = [COPY, STRIDED_COPY, REARRANGE, FILL, PATCH]
