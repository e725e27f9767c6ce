"""Each call by itself: its tile, its sizes, its alignment, its kernel's own rules and its price."""

from collections.abc import Iterator

import numpy as np

from tilewright.kernels import Calls
from tilewright.kernels.copies import PATCH
from tilewright.kernels.scaled import ScaledFromMemory
from tilewright.program.checker.refusal import refuse
from tilewright.program.phase import Phase
from tilewright.program.program import Batch, Executable, Superstep

SIZES = ("rows", "inner", "columns", "size", "partials")


def check_batch(program: Executable, batch: Batch, iterations: int) -> None:
    kernel, calls, memory = batch.kernel, batch.calls, program.target.memory
    tiles = calls["tile"]
    refuse(
        (tiles < 0) | (tiles >= program.target.tiles),
        tiles,
        f"a {kernel.name} call is for no tile of the chip",
    )
    refuse(np.diff(tiles) < 0, tiles, f"{kernel.name} calls are not sorted by tile")
    refuse(np.full(len(calls), not 0 <= batch.label < len(program.labels)), tiles, "a call has no operation")
    refuse(
        np.full(len(calls), kernel.needs_fp8 and not program.target.fp8),
        tiles,
        f"a {kernel.name} call is for a chip without FP8",
    )
    for name in SIZES:
        refuse(
            (calls[name] < 0) | (calls[name] > max(memory.size, 2**20)),
            tiles,
            f"a {kernel.name} call's {name} is out of range",
        )
    for seen in _as_they_run(program, batch, iterations):
        for rule, broken in kernel.breaches(seen, memory):
            refuse(broken, tiles, f"a {kernel.name} call {rule}")
    offsets = np.column_stack([calls["address"], calls["stride"]])
    refuse(
        (offsets % kernel.alignment).any(axis=1),
        tiles,
        f"a {kernel.name} call is not {kernel.alignment}-byte aligned",
    )
    refuse(
        (calls["stride"] < 0).any(axis=1), tiles, f"a {kernel.name} call has an address that moves backwards"
    )
    refuse(
        calls["cycles"] != kernel.on(program.target, kernel.placed_cycles(calls, memory)),
        tiles,
        f"a {kernel.name} call has the wrong price",
    )


def _as_they_run(program: Executable, batch: Batch, iterations: int) -> Iterator[Calls]:
    """The calls; or, if their scales are in memory, the calls of each iteration."""
    if isinstance(batch.kernel, ScaledFromMemory):
        yield from (batch.kernel.in_iteration(batch.calls, program.read_image, i) for i in range(iterations))
    else:
        yield batch.calls


def check_patches(superstep: Superstep, phase: Phase, tiles: int) -> None:
    unpaid = np.bincount(phase.src_tile, phase.src_stride != 0, tiles)
    for batch in superstep.batches:
        if batch.kernel is PATCH:
            unpaid -= np.bincount(batch.calls["tile"], batch.calls["size"], tiles)
    refuse(unpaid > 0, np.arange(tiles), "a send's source moves without a patch call")
