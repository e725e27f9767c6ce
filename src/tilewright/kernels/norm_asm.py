"""Layer norm and RMS norm of F16 rows in assembly: whole rows, sums, moments, and applying them.

`norm.s` says how the code rounds, and `run` takes the same steps. Two things count as clipped values that
the published kernels can hold: a value that lies more than 65,504 from its row's mean, and a row that is
not constant but whose variance and epsilon add up to less than `LEAST_VARIANCE`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.assembled import (
    LONG_ARGUMENT_CYCLES,
    MOST_REPEATS,
    SCALAR,
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
)
from tilewright.kernels.calls import Calls
from tilewright.kernels.norm import MOMENTS, AddNorm, Apply, Moments, Norm, RowKernel
from tilewright.kernels.teams import Division, RowCosts, divide, plan
from tilewright.numerics.formats import F16, F32, load, round_to_f16, store
from tilewright.numerics.lanes import from_f16, to_f16

LEAST_VARIANCE = 1.125 * 2.0**-32
"""With the epsilon. F16 could not hold the factor for much less."""

_WORD = 4
"""Elements."""
_MOST_COLUMNS = 65_536
"""Longer rows run as ragged ones, whose loops have no limit."""
_PARTS = 4096


class Overheads(NamedTuple):
    """Cycles outside the loops over a row: for a call, to begin on each kind of row, and for each row."""

    call: int
    shared_start: int
    shared_row: int
    solo_start: int
    solo_wave: int
    ragged_start: int
    ragged_row: int


class AsmRows(Assembled, RowKernel):
    """What the four kernels share. `MEASURES`, `APPLIES` and `ADDS` are as in `norm.s`."""

    MEASURES = APPLIES = True
    ADDS = False
    OVERHEADS: ClassVar[tuple[Overheads, Overheads]]  # of an RMS norm, and of a layer norm
    tolerance = 2e-3  # sums in another order may round the F16 factor the other way

    def __init__(self, centred: bool) -> None:
        super().__init__(centred)
        self.replace_published()
        overread = {"source": 48, "result": 96} if self.ADDS else {"source": 96 if self.APPLIES else 0}
        self.operands = tuple(replace(x, overread=overread.get(x.name, 0)) for x in self.operands)

    def source(self) -> str:
        kinds = {
            "CENTRED": self.centred,
            "MEASURES": self.MEASURES,
            "APPLIES": self.APPLIES,
            "ADDS": self.ADDS,
        }
        return assembly_text("teams.s", "norm.s", **kinds)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        sizes = self.sizes(calls)
        rows, columns = sizes["rows"], sizes["columns"]
        division = plan(rows, self._divide(**sizes).shared, _is_ragged(columns))
        if not self.APPLIES:
            return ["moments", "source", division, columns]
        width = columns if self.MEASURES else _PARTS * columns + sizes["partials"]
        extra = ["addend"] if self.ADDS else [] if self.MEASURES else ["moments"]
        return ["result", "source", division, width, "scales", "biases", SCALAR, *extra]

    def price(self, rows: Ints, columns: Ints, **others: Ints) -> Ints:
        cycles = self._divide(rows, columns, **others).cycles
        cycles += np.where(plan(rows, 0) >= 1 << 20, LONG_ARGUMENT_CYCLES, 0)
        if not self.MEASURES:
            cycles += np.where(_PARTS * columns >= 1 << 20, LONG_ARGUMENT_CYCLES, 0)
        return cycles

    def cycles(self, calls: Calls) -> Ints:
        """An epsilon of 0 is a shorter argument than any other."""
        shorter = (calls["scalar"] == 0) & self.APPLIES
        return super().cycles(calls) - np.where(shorter, LONG_ARGUMENT_CYCLES, 0)

    def _divide(self, rows: Ints, columns: Ints, partials: Ints | int = 1) -> Division:
        fixed, words, combining = self.OVERHEADS[self.centred], columns // _WORD, 4 * (partials - 1)
        shared = WORKERS * (self._slots(ceil_div(words, WORKERS)) + combining) + fixed.shared_row
        # If no worker finishes early, the supervisor's sync is a cycle late.
        shared = shared + np.where(words % WORKERS == 0, self.MEASURES * (1 + self.centred) + 1, 0)
        solo = WORKERS * (self._slots(words) + combining) + fixed.solo_wave
        costs = RowCosts(fixed.call, fixed.shared_start, shared, fixed.solo_start, solo)
        whole = divide(rows, costs, must_share=words > MOST_REPEATS)
        ragged = WORKERS * (self._ragged_slots(columns) + combining) + fixed.ragged_row
        cycles = np.where(_is_ragged(columns), fixed.call + fixed.ragged_start + rows * ragged, whole.cycles)
        return Division(whole.shared, cycles)

    def _slots(self, words: Ints) -> Ints:
        """Of a worker's loops over so many words."""
        slots = words * (4 * self.APPLIES)
        if self.MEASURES:
            slots += words * (3 if self.ADDS else self.centred)
            slots += words + ceil_div(words, 2) * self.centred
        return slots

    def _ragged_slots(self, columns: Ints) -> Ints:
        """Of worker 0's loops over a ragged row."""
        adding = 2 * self.ADDS
        element = (8 + 2 * adding if self.centred else 4 + adding) * self.MEASURES
        slots = ceil_div(columns, WORKERS) * element
        if self.APPLIES:
            slots += ceil_div(columns // 2, WORKERS) * (12 + adding) + columns % 2 * (18 + adding)
        return slots

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _run(memory, calls, self.centred, self.MEASURES, self.APPLIES, self.ADDS)


def _is_ragged(columns: Ints) -> Bools:
    return (columns % _WORD != 0) | (columns > _MOST_COLUMNS)


class AsmNorm(AsmRows, Norm):
    OVERHEADS = Overheads(63, 82, 324, 183, 246, 62, 306), Overheads(63, 82, 492, 184, 354, 68, 450)


class AsmAddNorm(AsmRows, AddNorm):
    ADDS = True
    OVERHEADS = Overheads(63, 82, 360, 197, 282, 68, 312), Overheads(62, 83, 498, 198, 360, 68, 456)


class AsmMoments(AsmRows, Moments):
    APPLIES = False
    OVERHEADS = Overheads(50, 58, 240, 182, 162, 38, 198), Overheads(50, 63, 408, 183, 270, 38, 342)
    tolerance = 1e-5


class AsmApply(AsmRows, Apply):
    MEASURES = False
    OVERHEADS = (Overheads(63, 87, 294, 226, 270, 68, 330),) * 2


@jit
def _nearest_f16(value: float) -> np.float32:
    return np.float32(from_f16(to_f16(np.float32(value))))


@jit
def _measure(row: Floats, scratch: Floats, centred: bool) -> tuple[float, float, int]:
    """The mean, the variance, and how many differences from the mean were clipped."""
    mean = squares = 0.0
    for c in range(len(row) if centred else 0):
        mean += row[c]
    mean /= len(row)
    nearest = _nearest_f16(mean)
    for c in range(len(row)):
        scratch[c] = row[c] - nearest
    clipped = round_to_f16(scratch)
    for difference in scratch:
        squares += difference * difference
    remainder = mean - np.float64(nearest)
    return mean, squares / len(row) - remainder * remainder, clipped


@jit
def _combine(moments: Floats, first: int, pitch: int) -> tuple[float, float, int]:
    """The same, from the mean and the variance of each part, which are `pitch` apart."""
    parts, mean, variance = len(moments) // pitch, 0.0, 0.0
    for at in range(first, len(moments), pitch):
        mean += moments[at]
    mean /= parts
    for at in range(first, len(moments), pitch):
        variance += moments[at + 1] + (moments[at] - mean) * (moments[at] - mean)
    return mean, variance / parts, 0


@jit
def _apply(row: Floats, mean: float, variance: float, scales: Floats, biases: Floats) -> int:
    """`variance` includes the epsilon. Returns how many values were clipped before the last step."""
    exact, nearest = 1 / np.sqrt(np.maximum(variance, LEAST_VARIANCE)), _nearest_f16(mean)
    factor, correction = _nearest_f16(exact), _nearest_f16(exact * (mean - nearest))
    for c in range(len(row)):
        row[c] = factor * row[c] - factor * nearest - correction
    clipped = round_to_f16(row)
    for c in range(len(row)):
        row[c] *= scales[c]
    clipped += round_to_f16(row)
    for c in range(len(row)):
        row[c] += biases[c]
    return clipped


@jit
def _run(memory: Bytes, calls: Calls, centred: bool, measures: bool, applies: bool, adds: bool) -> int:
    clipped, first_parameter = 0, 1 if measures and not adds else 2
    for call in calls:
        tile, columns, pitch = memory[call.tile], call.columns, call.rows * MOMENTS
        row, scratch = np.empty(columns, np.float32), np.empty(columns, np.float32)
        scales, biases = np.empty(columns, np.float32), np.empty(columns, np.float32)
        moments = np.empty(pitch * (1 if measures else call.partials), np.float32)
        if applies:
            load(scales, tile, call.address[first_parameter], F16)
            load(biases, tile, call.address[first_parameter + 1], F16)
        if not measures:
            load(moments, tile, call.address[1], F32)
        for r in range(call.rows):
            offset, at = 2 * r * columns, r * MOMENTS
            load(row, tile, call.address[0] + offset, F16)
            if adds:
                load(scratch, tile, call.address[1] + offset, F16)
                for c in range(columns):
                    row[c] += scratch[c]
                clipped += round_to_f16(row)
            mean, variance, count = (
                _measure(row, scratch, centred) if measures else _combine(moments, at, pitch)
            )
            clipped += count
            if not applies:
                moments[at], moments[at + 1] = mean, variance
                continue
            if variance > 0 and variance + call.scalar < LEAST_VARIANCE:
                clipped += columns
            clipped += _apply(row, mean, variance + call.scalar, scales, biases)
            clipped += store(row, tile, call.address[first_parameter + 2] + offset, F16)
        if not applies:
            store(moments, tile, call.address[1], F32)
    return clipped


KERNELS = [kind(centred) for kind in (AsmNorm, AsmAddNorm, AsmMoments, AsmApply) for centred in (True, False)]
