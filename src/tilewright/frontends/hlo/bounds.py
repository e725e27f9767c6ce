"""What a module declares, judged against the bounds before any of it is translated."""

from collections.abc import Sequence

from tilewright.bounds import check_depth, check_length, check_shape
from tilewright.errors import InputError
from tilewright.frontends.hlo.module import Computation, Instruction
from tilewright.xla.literals import arrays_in, describe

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
        check_depth(depths[computation], f"in {computation.name}, calls")
        check_length(lengths[computation])


def _check_shape(instruction: Instruction) -> None:
    name = instruction.proto.name
    for shape in arrays_in(instruction.proto.shape):
        sizes = list(shape.dimensions)
        if any(shape.is_dynamic_dimension):  # which is refused by name, with the rest
            continue
        if min(sizes, default=0) < 0:
            raise InputError(f"{name} has a negative size: {describe(shape)}")
        check_shape(sizes, name)
