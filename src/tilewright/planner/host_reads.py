"""Steps that read weights from the host, each time that they are needed."""

import numpy as np

from tilewright.arrays import ceil_div, round_up
from tilewright.graph import Origin
from tilewright.kernels.copies import COPY
from tilewright.layout import Cut, Layout
from tilewright.layout import segments as s
from tilewright.numerics import DType
from tilewright.planner.builder import Builder
from tilewright.planner.plan import Cost, HostReadStep, Place, Tensor
from tilewright.program.host_reads import Fragments
from tilewright.program.off_chip import Peer
from tilewright.target import Target
from tilewright.target.system import ALIGNMENT


def brought_on_chip(builder: Builder, weights: Place) -> Place:
    """The place itself if the weights are resident, and otherwise that of a copy which is read now."""
    if not weights.tensor.is_on_host:
        return weights
    layout = weights.tensor.layout
    tiles, sizes = layout.pieces[:, s.TILE], layout.piece_bytes
    order = np.argsort(tiles)
    fragments = Fragments(tiles[order], np.ones_like(tiles), sizes[order], are_rows=False)
    return Place(_read(builder, (weights.tensor,), layout, fragments), weights.view)


def padded_width(width: int, dtype: DType) -> int:
    """The elements in a row of a table on the host, so that each row lands aligned."""
    return round_up(width, ALIGNMENT // dtype.bytes)


def row_layouts(count: int, width: int, dtype: DType, target: Target) -> list[Layout]:
    """Layouts in which rows can be read: in as few parts as the host window allows, or in packets.

    The rows are spaced over the whole chip, so that they use all its contexts.
    """
    layouts, unit = [], ALIGNMENT // dtype.bytes
    sizes = target.host.read_bytes, min(target.host.read_packet_bytes, target.host.read_bytes)
    for parts in dict.fromkeys(ceil_div(width * dtype.bytes, size) for size in sizes):
        if parts <= target.tiles:
            groups = min(count, target.tiles // parts)
            rows = Cut(count, groups, 1, target.tiles // groups)
            layouts.append(Layout(dtype, rows=rows, columns=Cut(width, parts, unit, 1)))
    return layouts


def read_rows(builder: Builder, table: Tensor, positions: Tensor, layout: Layout) -> Tensor:
    """The rows of a table on the host, in one of the `row_layouts`. Each tile has its own positions."""
    positions = builder.at_fixed_address(positions)
    pieces = layout.pieces
    sizes = pieces[:, s.EXTENT + s.COLUMN] * layout.dtype.bytes
    fragments = Fragments(pieces[:, s.TILE], pieces[:, s.EXTENT + s.ROW], sizes, are_rows=True)
    return _read(builder, (table, positions), layout, fragments)


def _read(builder: Builder, operands: tuple[Tensor, ...], layout: Layout, fragments: Fragments) -> Tensor:
    """Add a read. Each of its transfers lands in the host window, and is then copied to its place."""
    target, copy = builder.limits.target, builder.limits.library.select(COPY)
    transfers = [part for _, part in fragments.in_transfers(target)]
    largest = np.array([(part.counts * part.sizes).max() for part in transfers])
    packets = np.sum([part.code_bytes(target) for part in transfers], axis=0)
    cost = Cost(
        compute=int(copy.on(target, copy.price(largest)).sum()),
        exchange=sum(target.barrier + part.cycles(target) for part in transfers),
        code=int(packets.max()) + 2 * len(transfers) * target.memory.code_per_step,
    )
    result = Tensor(layout, Origin(operands[0].origin.name, builder.origin.source))
    builder.add_transfer(
        HostReadStep(Peer.HOST, operands, (result,), packets, builder.origin, cost, fragments=fragments)
    )
    return result
