"""Each call by itself: its tile, its sizes, its alignment, its kernel's own rules and its price."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools, Ints
from tilewright.errors import CheckError
from tilewright.kernels import Calls
from tilewright.kernels.calls import SIZE_COLUMNS, column
from tilewright.kernels.copies import Patch
from tilewright.kernels.declaration import Operand, Priority
from tilewright.kernels.scaled import ScaledFromMemory, with_scalars
from tilewright.program.checker.refusal import refuse
from tilewright.program.phase import Phase
from tilewright.program.price_list import current_price_list
from tilewright.program.program import Batch, Executable, Superstep
from tilewright.program.regions import Counts
from tilewright.target import WORD, Memory


def check_batch(program: Executable, batch: Batch, counts: Counts) -> None:
    kernel = batch.kernel
    calls = batch.calls
    memory = program.target.memory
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
    if batch.strides.shape != (len(calls), len(kernel.operands), len(counts)):
        raise CheckError(f"a {kernel.name} call does not have a stride for each operand and each loop")
    for name in SIZE_COLUMNS:
        refuse(
            (calls[name] < 0) | (calls[name] > max(memory.size, 2**20)),
            tiles,
            f"a {kernel.name} call's {name} is out of range",
        )
    for seen in _as_they_run(program, batch, counts):
        for rule, broken in kernel.breaches(seen):
            refuse(broken, tiles, f"a {kernel.name} call {rule}")
    for rule, broken in _broken_address_rules(batch, counts, memory):
        refuse(broken, tiles, f"a {kernel.name} call {rule}")
    if program.price_list == current_price_list():
        price = kernel.on(program.target, kernel.placed_cycles(calls, memory))
        refuse(calls["cycles"] != price, tiles, f"a {kernel.name} call has the wrong price")
    refuse(calls["cycles"] < 1, tiles, f"a {kernel.name} call takes no time")


def _broken_address_rules(batch: Batch, counts: Counts, memory: Memory) -> Iterator[tuple[str, Bools]]:
    """Each rule that the kernel declares for its operands, with the calls that break it."""
    kernel, sizes = batch.kernel, batch.kernel.sizes(batch.calls)
    spans = {}
    for slot, operand in enumerate(kernel.operands):
        start = column(batch.calls, "address")[:, slot]
        strides = batch.strides[:, slot].astype(np.int64)
        yield "has an address that moves backwards", strides.min(axis=1, initial=0) < 0
        stride_bits = np.bitwise_or.reduce(strides, axis=1)
        yield "misstates its strides", batch.calls["stride_bits"][:, slot] != stride_bits
        yield f"is not {operand.alignment}-byte aligned", (start | stride_bits) % operand.alignment != 0
        if operand.region1 is Priority.MUST:
            yield f"has its {operand.name} outside region 1", start < memory.region1
        if operand.holds_addresses:
            yield f"has a {operand.name} that advances with a loop", strides.max(axis=1, initial=0) > 0
        if operand.shape is not None:
            end = start + strides @ (np.array(counts, np.int64) - 1) + operand.bytes(sizes)
            spans[operand.name] = _Span(start, end, end + operand.overread, strides)
            if operand.overread:
                beyond = end + operand.overread > memory.end
                yield f"reads past the end of memory after its {operand.name} operand", beyond
    for operand in kernel.operands:
        yield from _broken_sharing_rules(operand, spans, memory)


class _Span(NamedTuple):
    """The addresses of an operand, over all iterations."""

    start: Ints
    end: Ints
    loaded_end: Ints  # with the bytes after it that are loaded and ignored
    strides: Ints  # [call, level]


def _broken_sharing_rules(
    operand: Operand, spans: Mapping[str, _Span], memory: Memory
) -> Iterator[tuple[str, Bools]]:
    if operand.name not in spans:
        return
    own = spans[operand.name]
    for name, priority, _ in operand.apart:
        if priority is Priority.MUST:
            other = spans[name]
            below = memory.element(own.loaded_end - 1) < memory.element(other.start)
            above = memory.element(other.loaded_end - 1) < memory.element(own.start)
            yield f"has its {operand.name} in an element that its {name} operand touches", ~(below | above)
    for name, other in spans.items():
        if not operand.writes or name == operand.name:
            continue
        same = (own.start == other.start) & (own.strides == other.strides).all(axis=1)
        overlaps = (own.start < other.end) & (other.start < own.end)
        if name == operand.must_share:
            yield f"does not change its {name} in place", ~same
        else:
            allowed = same & (name in operand.may_share)
            yield f"writes its {operand.name} over its {name}", overlaps & ~allowed


def _as_they_run(program: Executable, batch: Batch, counts: Counts) -> Iterator[Calls]:
    """The calls; or, if their scales are in memory, the calls with each scale that they will load."""
    if not isinstance(batch.kernel, ScaledFromMemory):
        yield batch.calls
        return
    slot, tiles = batch.kernel.scale_slot, column(batch.calls, "tile")
    advancing = [count if batch.strides[:, slot, level].any() else 1 for level, count in enumerate(counts)]
    for iteration in np.ndindex(*advancing):
        addresses = column(batch.calls_in(iteration), "address")[:, slot]
        yield with_scalars(batch.calls, program.read_image(tiles, addresses, np.full(len(tiles), WORD)))


def check_patches(superstep: Superstep, phase: Phase, tiles: int) -> None:
    unpaid = np.bincount(phase.src_tile, phase.advancing, tiles)
    for batch in superstep.batches:
        if isinstance(batch.kernel, Patch):
            unpaid -= np.bincount(batch.calls["tile"], batch.calls["size"], tiles)
    refuse(unpaid > 0, np.arange(tiles), "a send's source moves without a patch call")
