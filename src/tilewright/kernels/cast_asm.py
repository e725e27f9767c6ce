"""Casts from F16 to FP8, in assembly. Each price counts the slots of its `.s` file."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.arrays import Bools, Ints, ceil_div
from tilewright.kernels.assembled import (
    LONG_ARGUMENT_CYCLES,
    SCALAR,
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
    call_cycles,
    shares,
    tail_cycles,
)
from tilewright.kernels.calls import Calls
from tilewright.kernels.cast import PANEL, CastFp8, CastFp8Panels
from tilewright.kernels.declaration import Apart, Priority
from tilewright.target import Memory, load_target

ITEM = 8
"""Values that one instruction casts."""
HALF = PANEL // 2
LONGEST_PACED_STEP = 513 * 8
"""Bytes."""


class AssembledCast(Assembled):
    """A cast is fastest from region 1 into another element."""

    def __init__(self) -> None:
        self.replace_published()
        self.change_operand("source", region1=Priority.NICE)
        self.change_operand("result", apart=(Apart("source", Priority.NICE),))

    def placement(self, calls: Calls, memory: Memory) -> dict[str, Bools]:
        """Whether the operands are `apart`, and whether the source is `in_region1`."""
        apart = self.in_different_elements(calls, memory, "source", "result")
        return {"apart": apart, "in_region1": calls["address"][:, self.slot("source")] >= memory.region1}

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        return self.price(**self.sizes(calls), **self.placement(calls, memory))


def _staging_slots(values: Ints | int, aligned: Bools | bool) -> Ints:
    """Those of the macro `stage`."""
    words = np.where(aligned, values // 4, 0)
    return np.asarray(3 + 2 * words + 4 * (values // 2 - 2 * words) + 2 * (values % 2))


class AssembledCastFp8(AssembledCast, CastFp8):
    ROUTINES = ("plain", "apart", "paced")

    def source(self) -> str:
        return assembly_text("cast_macros.s", "cast.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        size = self.sizes(calls)["size"]
        slots = self._slots(size, **self.placement(calls, load_target().memory))
        routine = self.routine_offsets(*self.ROUTINES)[slots.argmin(axis=0)]
        return "result", "source", SCALAR, shares(size // ITEM), size, routine

    def _slots(self, size: Ints, apart: Bools | bool, in_region1: Bools | bool) -> Ints:
        """Those of each routine. One that cannot run costs as much as the plain one, which comes first."""
        items = ceil_div(size // ITEM, WORKERS)
        plain = np.where(items > 0, 16 + 3 * items, 14)
        may_pace = apart & (size >= 2 * WORKERS * ITEM)
        return np.array(
            np.broadcast_arrays(
                plain,
                np.where(may_pace, 20 + 2 * items, plain),
                np.where(may_pace & in_region1, 20 + items, plain),
            )
        )

    def price(self, size: Ints, apart: Bools | bool = True, in_region1: Bools | bool = True) -> Ints:
        last = size % ITEM
        second_start = 10 + WORKERS * (23 + _staging_slots(last, True)) + tail_cycles(last)
        whole_items = call_cycles(5, self._slots(size, apart, in_region1).min(axis=0))
        return np.asarray(whole_items + LONG_ARGUMENT_CYCLES + 13 + np.where(last > 0, second_start, 0))


class AssembledCastFp8Panels(AssembledCast, CastFp8Panels):
    ROUTINES = ("plain_wide", "plain_tall", "paced_wide", "paced_tall", "unaligned")

    def source(self) -> str:
        return assembly_text("cast_macros.s", "cast_panels.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        rows, columns, source_panel = self.sizes(calls).values()
        slots = self._slots(rows, columns, source_panel, **self.placement(calls, load_target().memory))
        routine = self.routine_offsets(*self.ROUTINES)[slots.argmin(axis=0)]
        half_step = 2 * HALF * np.where(source_panel > 0, rows, 1)
        return "result", "source", SCALAR, rows, columns, _pitch(columns, source_panel), half_step, routine

    def _slots(
        self, rows: Ints, columns: Ints, source_panel: Ints, apart: Bools | bool, in_region1: Bools | bool
    ) -> Ints:
        """Those of each routine, or too many for one that cannot run. Worker 0 is the busiest."""
        pitch, (halves, ragged) = _pitch(columns, source_panel), np.divmod(columns, HALF)
        aligned, edge_rows = (pitch % 8 == 0) | (rows == 1), ceil_div(rows, WORKERS)
        zeros = np.where(ceil_div(columns, HALF) % 2 == 1, 17 + 4 * edge_rows, 0)

        def staged(values: Ints | int, aligned: bool) -> Ints:
            return np.where(values > 0, 44 + edge_rows * (11 + _staging_slots(values, aligned)), 0)

        edge = np.where(columns % PANEL > 0, 7 + staged(ragged, True) + zeros, 4)
        choices = []
        for is_paced in (False, True):
            for row_groups, setup in ((1, 25), (3, 29)):
                allowed, share = aligned & (rows >= row_groups), ceil_div(rows, row_groups)
                half = 6 * share + 7
                if is_paced:
                    allowed = allowed & apart & in_region1 & (pitch * row_groups <= LONGEST_PACED_STEP)
                    half, setup = 2 * share + 9, setup + 4
                whole = ceil_div(halves, WORKERS // row_groups) * half + np.sign(halves)
                choices.append(np.where(allowed, setup + whole + edge, np.iinfo(np.int32).max))
        choices.append(8 + halves * staged(HALF, False) + staged(ragged, False) + zeros)
        return np.array(np.broadcast_arrays(*choices))

    def price(
        self,
        rows: Ints,
        columns: Ints,
        source_panel: Ints,
        apart: Bools | bool = True,
        in_region1: Bools | bool = True,
    ) -> Ints:
        slots = self._slots(rows, columns, source_panel, apart, in_region1).min(axis=0)
        return call_cycles(7, slots) + LONG_ARGUMENT_CYCLES + 11

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls)
        yield "has an empty operand", (calls["rows"] < 1) | (calls["columns"] < 1)


def _pitch(columns: Ints, source_panel: Ints) -> Ints:
    """The bytes from one row of the source to the next."""
    return 2 * np.where(source_panel > 0, source_panel, columns)


KERNELS = [AssembledCastFp8(), AssembledCastFp8Panels()]
