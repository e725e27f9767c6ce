"""What a module may declare. A few bytes can ask for any amount of work, so this is judged first."""

import math
from collections.abc import Sequence

from tilewright.errors import DoesNotFitError, InputError, UnsupportedError
from tilewright.frontends.hlo.module import Computation, Instruction
from tilewright.hlo.literals import arrays_in, describe

MOST_AXES, MOST_ELEMENTS = 24, 2**31 - 1
MOST_DEPTH, MOST_INSTRUCTIONS = 40, 1_000_000

_READINGS = {"while": 2, "reduce": 8, "reduce-window": 8}
"""About how often an instruction's computations are translated, where that is not once."""


def check_bounds(computations: Sequence[Computation]) -> None:
    """Each computation follows those that it calls."""
    depths: dict[Computation, int] = {}
    lengths: dict[Computation, int] = {}
    for computation in computations:
        for instruction in computation.instructions:
            _check_shape(instruction)
        calls = [(x.opcode, callee) for x in computation.instructions for callee in x.called]
        depths[computation] = max((1 + depths[callee] for _, callee in calls), default=0)
        inlined = sum(_READINGS.get(opcode, 1) * lengths[callee] for opcode, callee in calls)
        lengths[computation] = len(computation.instructions) + inlined
        if depths[computation] > MOST_DEPTH:
            raise UnsupportedError(f"in {computation.name}, calls are nested more than {MOST_DEPTH} deep")
        if lengths[computation] > MOST_INSTRUCTIONS:
            raise UnsupportedError(
                f"with its calls written out, {computation.name} has over {MOST_INSTRUCTIONS:,} instructions"
            )


def _check_shape(instruction: Instruction) -> None:
    name = instruction.proto.name
    for shape in arrays_in(instruction.proto.shape):
        sizes = list(shape.dimensions)
        if any(shape.is_dynamic_dimension):  # which is refused by name, with the rest
            continue
        if len(sizes) > MOST_AXES:
            raise UnsupportedError(f"{name} has {len(sizes)} axes, and at most {MOST_AXES} are supported")
        if min(sizes, default=0) < 0:
            raise InputError(f"{name} has a negative size: {describe(shape)}")
        if math.prod(size or 1 for size in sizes) > MOST_ELEMENTS:
            raise DoesNotFitError(
                f"{name} is {describe(shape)}, and no tensor may have more than {MOST_ELEMENTS:,} elements"
            )
