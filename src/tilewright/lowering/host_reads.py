"""Lower a read from the host to transfers, each of which lands in the host window and is then copied."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tilewright.arrays import Ints
from tilewright.kernels import Library
from tilewright.kernels.copies import COPY
from tilewright.kernels.indexing import POSITION_BYTES
from tilewright.layout import segments as s
from tilewright.lowering.tasks import Buffer, CallTask, HostReadTask, Task, Use
from tilewright.planner.plan import HostReadStep
from tilewright.program.host_reads import HostRead, HostTable
from tilewright.program.off_chip import PIECE
from tilewright.program.program import ABSENT
from tilewright.target import Target


def host_read_tasks(
    step: HostReadStep, operands: Sequence[Use], result: Use, target: Target, library: Library
) -> Iterator[Task]:
    """The tasks of a read. `operands` are the weights on the host and, if it reads rows, their positions."""
    weights, *positions = operands
    layout = step.results[0].layout
    table = None
    first_column = np.zeros(target.tiles, np.int64)  # in bytes
    if step.fragments.are_rows:
        table = HostTable(step.operands[0].layout.rows.size, layout.columns.size * layout.dtype.bytes)
        first_column[layout.pieces[:, s.TILE]] = layout.pieces[:, s.ORIGIN + s.COLUMN] * layout.dtype.bytes

    for done, part in step.fragments.in_transfers(target):
        sizes = part.counts * part.sizes
        by_tile = np.bincount(part.tiles, sizes, target.tiles).astype(np.int64)
        landing = Use(Buffer(step.origin, by_tile, is_landing=True))
        yield HostReadTask(
            step.peer,
            positions,
            [landing],
            part.code_bytes(target),
            step.origin,
            weights=weights,
            fragments=part,
            offsets=first_column[part.tiles] if table else done,
            first_positions=done // part.sizes,
            table=table,
        )
        calls = COPY.table(part.tiles, [np.zeros_like(done), done], size=sizes)
        yield CallTask(library.select(COPY), calls, (landing, result), step.origin)


def emit_host_read(
    task: HostReadTask, addresses: Mapping[Buffer, Ints], image_starts: Ints, depth: int, label: int
) -> HostRead:
    """A read's tables, inside `depth` loops. `image_starts` has each tile's part of the weights."""
    tiles, counts, sizes, _ = task.fragments
    owners = np.zeros_like(tiles) if task.table else tiles  # a table is laid out whole, as if on tile 0
    received = np.zeros(len(tiles), PIECE)
    received["tile"] = tiles
    received["address"] = addresses[task.writes[0].buffer][tiles]
    received["size"] = counts * sizes
    received["offset"] = np.where(image_starts[owners] == ABSENT, ABSENT, image_starts[owners] + task.offsets)
    strides = np.zeros((len(tiles), depth), np.int64)
    for level, stride in task.weights.strides.items():
        strides[:, level] = stride[owners]

    sent = np.zeros(len(tiles) if task.table else 0, PIECE)
    if task.table:
        sent["tile"] = tiles
        sent["address"] = addresses[task.reads[0].buffer][tiles] + POSITION_BYTES * task.first_positions
        sent["size"] = POSITION_BYTES * counts
    return HostRead(task.peer, sent, received, task.code_bytes.astype(np.int32), label, strides, task.table)
