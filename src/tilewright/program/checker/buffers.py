"""Where buffers may lie, and what the host may do."""

import math

import numpy as np

from tilewright.arrays import Array, Bools, Ints, ceil_div, round_up
from tilewright.bounds import MOST_AXES, MOST_ELEMENTS
from tilewright.errors import CheckError
from tilewright.jit import jit
from tilewright.program.checker.refusal import refuse
from tilewright.program.program import ABSENT, ROW_ALIGNMENT, Executable, Role
from tilewright.target import WORD


def check_buffers(program: Executable) -> None:
    memory = program.target.memory
    buffers = program.buffers
    count = program.target.tiles
    code_end = _code_end(program)
    refuse(code_end > memory.region1, np.arange(count), "code and rows do not fit in region 0")

    tiles = buffers["tile"]
    role = buffers["role"]
    low = buffers["address"].astype(np.int64)
    high = low + buffers["size"]

    def meets(start: int, stop: int | Array) -> Array:
        return np.asarray((low < stop) & (high > start))

    refuse((tiles < 0) | (tiles >= count), tiles, "a buffer is on no tile of the chip")
    refuse(~np.isin(role, list(Role)), tiles, "a buffer has no role")
    refuse((buffers["label"] < 0) | (buffers["label"] >= len(program.labels)), tiles, "a buffer has no name")
    refuse(
        (high <= low) | (low < memory.start) | (high > memory.loader_end), tiles, "a buffer is out of range"
    )
    for start, stop in memory.runtime:
        refuse(meets(start, stop), tiles, "a buffer lies in the runtime's memory")
    refuse(meets(memory.code_start, code_end[tiles]), tiles, "a buffer lies in an element of code or rows")
    refuse(
        meets(*memory.host_window) & (role != Role.TEMPORARY),
        tiles,
        "a weight, input or output lies in the host window",
    )

    first, last = buffers["first"], buffers["last"]
    stray = (first < 0) | (first > last) | (last > program.numbering.end)
    refuse(stray, tiles, "a buffer's live range is out of range")
    resident = np.arange(len(buffers)) >= len(program.entry.buffers)
    lasting = np.isin(role, (Role.CONSTANT, Role.STATE))
    refuse(lasting & ~resident, tiles, "a constant or a state does not last for the next run")
    refuse(resident & ~lasting, tiles, "a resident buffer is neither a constant nor a state")
    latest_start = len(program.image) - buffers["size"].astype(np.int64)
    outside = (buffers["image"] < 0) | (buffers["image"] > latest_start)
    refuse(
        resident & outside & (buffers["image"] != ABSENT), tiles, "a constant or a state is not in the image"
    )


def _code_end(program: Executable) -> Ints:
    """The first address after each tile's code and rows, counted apart from the linker's own count."""
    memory, tiles = program.target.memory, program.target.tiles
    supersteps = program.all_supersteps
    batches = [batch for step in supersteps for batch in step.batches]
    exchanges = [step.rows for step in supersteps if step.rows]
    packets = [step.off_chip.code_bytes.astype(np.int64) for step in supersteps if step.off_chip]

    routines = {batch.kernel.routine.name: batch.kernel.routine.code_bytes for batch in batches}
    kernels = sum(routines.values())
    kernels = max(kernels, memory.code_base) if all(routines.values()) else kernels + memory.code_base
    callers = np.concatenate([np.zeros(0, np.int32), *(batch.calls["tile"] for batch in batches)])
    steps = np.bincount(callers, minlength=tiles) + len(exchanges) + len(packets)
    code = kernels + memory.code_per_step * steps

    rows = np.full(tiles, ROW_ALIGNMENT * len(exchanges))  # even an idle tile has a row, which only returns
    for exchange in exchanges:
        rows[exchange.tile] += (
            round_up(WORD * exchange.length.astype(np.int64), ROW_ALIGNMENT) - ROW_ALIGNMENT
        )
    rows += sum(packets)
    elements = ceil_div(code, memory.region0_element) + np.maximum(ceil_div(rows, memory.region0_element), 1)
    return memory.code_start + elements * memory.region0_element


def check_ports(program: Executable) -> None:
    memory = program.target.memory
    for port in (*program.inputs, *program.outputs):
        runs, size = port.runs, math.prod(port.shape)
        if math.prod(max(n, 1) for n in port.shape) > MOST_ELEMENTS or len(port.shape) > MOST_AXES:
            raise CheckError(f"{port.name} has an impossible shape")
        tiles, real = runs["tile"], runs["start"] != -1
        refuse((tiles < 0) | (tiles >= program.target.tiles), tiles, f"{port.name} is on no tile of the chip")
        refuse(runs["address"] % port.dtype.bytes != 0, tiles, f"{port.name} is not aligned")
        refuse(runs["address"] < memory.host_window[1], tiles, f"{port.name} lies in the host window")
        last = runs["start"] + (runs["count"] - 1.0) * runs["step"]
        stray = (np.minimum(runs["start"], last) < 0) | (np.maximum(runs["start"], last) >= size)
        refuse(
            (runs["count"] < 1) | (real & stray), tiles, f"{port.name} has elements that its shape does not"
        )
        if runs["count"][real].sum(dtype=np.int64) != size or _repeats(runs[real], np.zeros(size, bool)):
            raise CheckError(f"{port.name} does not have exactly one place for each element")


@jit
def _repeats(runs: Array, seen: Bools) -> bool:
    for run in runs:
        for i in range(run["count"]):
            if seen[run["start"] + i * run["step"]]:
                return True
            seen[run["start"] + i * run["step"]] = True
    return False
