"""Link phases. A vector that crosses has one layout, which follows from its type and the number of tiles.

So the chips of a program can be planned apart from one another, and alike ones only once.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Ints, ceil_div
from tilewright.graph.ir import Type
from tilewright.graph.links import LINK_ALIGNMENT, Link
from tilewright.layout import Cut, Layout
from tilewright.planner.builder import Builder, Request
from tilewright.planner.resharding import fetch
from tilewright.program.off_chip import Peer
from tilewright.target import Target
from tilewright.target.transfers import packet_code_bytes


def link_layout(vector: Type, target: Target) -> Layout:
    """Nearly equal pieces of about a packet or more, on tiles that are evenly spaced over the whole chip.

    Neighbouring tiles share a context, which is their way out of the chip. So the spacing uses every context.
    """
    (size,), dtype = vector
    stride = ceil_div(target.tiles, ceil_div(size * dtype.bytes, target.contexts.packet_bytes))
    parts = ceil_div(target.tiles, stride)
    return Layout(dtype, columns=Cut(size, parts, LINK_ALIGNMENT // dtype.bytes, stride))


def bytes_by_tile(vector: Type, target: Target) -> Ints:
    """The size of each tile's piece of a vector that crosses a link."""
    return link_layout(vector, target).bytes_by_tile(target.tiles)


def link(op: Link, request: Request) -> Iterator[Builder]:
    builder = request.builder()
    node = request.node
    target = request.start.limits.target
    sent = [
        builder.at_fixed_address(fetch(builder, value, link_layout(value.type, target)))
        for value in node.operands
    ]
    code = np.zeros(target.tiles, np.int64)
    for value in (*node.operands, *node.results):
        code += packet_code_bytes(target, bytes_by_tile(value.type, target))
    code = np.where(code > 0, np.maximum(code, op.code_bytes), 0)
    layouts = [link_layout(vector, target) for vector in op.received]
    received = builder.transfer_off_chip(Peer.CHIPS, sent, layouts, code)
    for value, tensor in zip(node.results, received, strict=True):
        builder.define(value, tensor)
    yield builder


STRATEGIES = {Link: link}
