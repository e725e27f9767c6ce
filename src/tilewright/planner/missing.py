"""Kernels that do not exist, for the opportunity report. A Plan that assumes one is never lowered.

Each would only stream its operands once, so it is priced by the bytes that it reads and writes:

    pack             all the local copies of a move, in any order, in one call
    cast_and_pack    F16 in any order to FP8 in any other
    a+b              two light kernels in one pass, such as a product's sum and its bias
"""

import math
from collections.abc import Sequence

from tilewright.kernels import Kernel
from tilewright.kernels.cast import Cast
from tilewright.kernels.elementwise import Elementwise
from tilewright.kernels.partials import SumPartials
from tilewright.layout import Layout
from tilewright.planner.limits import Limits
from tilewright.planner.plan import Assumption, Compute, Cost

START, BYTES_A_CYCLE = 330, 8
CAUTION = 4
"""The conservative price is this many times the optimistic one. All three are as in osmarks/ipu-stack."""

LIGHT = ("add", "sub", "mul", "max", "min", "relu", "cast")
"""Elementwise functions whose arithmetic would hide behind the loads and stores."""


def _assume(limits: Limits, name: str, touched: float, real: float) -> Assumption | None:
    cycles = START + math.ceil(touched / BYTES_A_CYCLE)
    allowed = limits.imagined is None or name in limits.imagined
    return Assumption(name, cycles, real) if allowed and cycles < real else None


def pack(limits: Limits, cost: Cost) -> Assumption | None:
    return _assume(limits, "pack", 2 * cost.copied, cost.compute) if cost.copied else None


def cast_and_pack(limits: Limits, source: Layout, result: Layout, cost: Cost) -> Assumption | None:
    return _assume(limits, "cast_and_pack", source.largest_piece + result.largest_piece, cost.compute)


def fusion(
    limits: Limits, earlier: Compute, kernel: Kernel, layouts: Sequence[Layout], cost: Cost
) -> Assumption | None:
    """With the step that makes one of the operands, which is still written, since others may want it."""
    if earlier.assumption or not (_is_light(earlier.kernel) and _is_light(kernel)):
        return None
    read = (
        earlier.operands[1:] + earlier.results
        if isinstance(earlier.kernel, SumPartials)
        else earlier.operands
    )
    touched = sum(layout.largest_piece for layout in (*(x.layout for x in read), *layouts))
    found = _assume(
        limits, f"{earlier.kernel.name}+{kernel.name}", touched, earlier.cost.compute + cost.compute
    )
    return found and found._replace(absorbs=earlier)


def _is_light(kernel: Kernel) -> bool:
    return isinstance(kernel, SumPartials | Cast) or (
        isinstance(kernel, Elementwise) and kernel.function in LIGHT
    )
