"""Kernels that do not exist, for the opportunity report. A Plan that assumes one is never lowered.

Each would only stream its operands once, so it is priced by the bytes that it reads and writes:

    pack             all the local copies of a move, in any order, in one call
    cast_and_pack    F16 in any order to FP8 in any other
    a+b              two light kernels in one pass, such as a product's sum and its bias

The first two are just another library, with which the ordinary search plans. Pairs are then found in the
finished plan, and each step that rests on a missing kernel is marked with its `Assumption`.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.arrays import Ints, ceil_div
from tilewright.kernels import Calls, Kernel, Library
from tilewright.kernels.cast import CAST_FP8, CAST_FP8_PANELS, Cast, CastFp8, CastFp8Panels
from tilewright.kernels.copies import REARRANGE, Rearrange
from tilewright.kernels.elementwise import Elementwise
from tilewright.kernels.partials import SumPartials
from tilewright.planner.costs import CostModel
from tilewright.planner.plan import Assumption, Compute, Loop, Move, Plan, Step

START, BYTES_A_CYCLE = 330, 8
CAUTION = 4
"""The conservative price is this many times the optimistic one. All three are as in osmarks/ipu-stack."""

PACK, CAST_AND_PACK = "pack", "cast_and_pack"
LIGHT = ("add", "sub", "mul", "max", "min", "relu", "cast")
"""Elementwise functions whose arithmetic would hide behind the loads and stores."""


class _Pack(Rearrange):
    def price(self, size: Ints, **sizes: Ints) -> Ints:
        return START + ceil_div(2 * size * sizes["element_bytes"], BYTES_A_CYCLE)


class _StreamingCast(Cast):
    """A cast that takes the streaming price wherever that is less than the real kernel's."""

    def __init__(self, real: Cast) -> None:
        self.real = real
        self.evidence = real.evidence

    def cycles(self, calls: Calls) -> Ints:
        touched = sum(operand.bytes(self.sizes(calls)) for operand in self.operands)
        return np.minimum(self.real.cycles(calls), START + ceil_div(np.asarray(touched), BYTES_A_CYCLE))


class _CastInOrder(_StreamingCast, CastFp8):
    pass


class _CastToPanels(_StreamingCast, CastFp8Panels):
    pass


def imagined_library(real: Library, names: Container[str]) -> Library:
    """A library that has the named missing kernels besides the real ones."""
    added: dict[str, Kernel] = {}
    if PACK in names:
        added[REARRANGE.name] = _Pack()
    if CAST_AND_PACK in names:
        added[CAST_FP8.name] = _CastInOrder(real.select(CAST_FP8))
        added[CAST_FP8_PANELS.name] = _CastToPanels(real.select(CAST_FP8_PANELS))
    return Library("imagined", {**real.replacements, **added}) if added else real


def with_assumptions(plan: Plan, real: CostModel, imagined: CostModel, pairs: Container[str] | None) -> Plan:
    """Mark the steps that owe their price to an imagined library, and fuse the named `pairs`, or all."""

    def marked(steps: Sequence[Step]) -> Iterator[Step]:
        latest = None
        for step in steps:
            if isinstance(step, Loop):
                step, latest = Loop(tuple(marked(step.steps)), step.count), None
            elif isinstance(step, Move):
                step = _marked_move(step, real, imagined)
            elif isinstance(step, Compute):
                step = latest = _fused(latest, _marked_cast(step, real), pairs)
            else:
                latest = None
            yield step

    return replace(plan, entries=tuple(replace(x, steps=tuple(marked(x.steps))) for x in plan.entries))


def _marked_move(move: Move, real: CostModel, imagined: CostModel) -> Move:
    if move.gathers_partials or imagined.library.select(REARRANGE) is real.library.select(REARRANGE):
        return move
    layouts = move.source.layout, move.view, move.target.layout
    instead_of = real.staged_move(*layouts, move.staging, move.partial, move.source.advances).compute
    if move.cost.compute >= instead_of:
        return replace(move, cost=move.cost._replace(compute=instead_of))
    return replace(move, assumption=Assumption(PACK, move.cost.compute, instead_of))


def _marked_cast(step: Compute, real: CostModel) -> Compute:
    if not isinstance(step.kernel, _StreamingCast):
        return step
    layouts = tuple(x.layout for x in (*step.operands, *step.results))
    instead_of = real.compute(step.kernel.real, layouts).compute
    assumption = Assumption(CAST_AND_PACK, step.cost.compute, instead_of)
    return replace(
        step, kernel=step.kernel.real, assumption=assumption if step.cost.compute < instead_of else None
    )


def _fused(earlier: Compute | None, step: Compute, pairs: Container[str] | None) -> Compute:
    """The step in one pass with the kernel before it, if that makes one of its operands and both are light.

    The earlier result is still written, since others may want it.
    """
    if not earlier or earlier.results[0] not in step.operands:
        return step
    if any(x.assumption or not _is_light(x.kernel) for x in (earlier, step)):
        return step
    name = f"{earlier.kernel.name}+{step.kernel.name}"
    # A sum reads only a slice of its first operand, which is as large as its result.
    is_sum = isinstance(earlier.kernel, SumPartials)
    read = earlier.operands[1:] + earlier.results if is_sum else earlier.operands
    touched = sum(x.layout.largest_piece for x in (*read, *step.operands, *step.results))
    cycles = START + math.ceil(touched / BYTES_A_CYCLE)
    instead_of = earlier.cost.compute + step.cost.compute
    if cycles >= instead_of or (pairs is not None and name not in pairs):
        return step
    cost = step.cost._replace(compute=cycles - earlier.cost.compute)
    return replace(step, cost=cost, assumption=Assumption(name, cycles, instead_of, earlier))


def _is_light(kernel: Kernel) -> bool:
    return isinstance(kernel, SumPartials | Cast) or (
        isinstance(kernel, Elementwise) and kernel.function in LIGHT
    )
