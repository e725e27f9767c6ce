"""Putting weights on the chip, where they rest from run to run.

The limits have set aside room for one even copy of all weights. What a layout takes beyond that is its
*excess*. Weights rest either *compact*, as one copy that is multicast whenever it is needed, or
*replicated*, already where their kernel runs. Replicas are paid for from an allowance that grows with each
weight that is placed, so that the first layers cannot take all the spare memory.
"""

import math
import zlib
from dataclasses import replace
from functools import lru_cache

from tilewright.arrays import ceil_div
from tilewright.errors import CheckError
from tilewright.graph import Origin
from tilewright.graph.ops import Scale
from tilewright.layout import Cut, Layout, View
from tilewright.layout.trace import first_replica
from tilewright.numerics import DType
from tilewright.planner.builder import Builder
from tilewright.planner.constants import Constant
from tilewright.planner.limits import Limits
from tilewright.planner.partial import Residents
from tilewright.planner.plan import Contents, Place, Tensor, Weights

SHORTEST_SLICE = 128
"""Bytes. Sharding a tensor more thinly than this costs more in exchange rows than it saves."""

REPLICA_PRICE = 0.01
"""In cycles, of a byte of spare memory: enough not to take it for nothing."""

OVERLAP = 4
"""Small tensors rest on different tiles. One on a quarter of them or more is taken to be on the fullest."""


def replica_allowance(residents: Residents, limits: Limits, weights: Weights, dtype: DType) -> float:
    """The bytes on a tile that replicas of each layer of some weights may take."""
    if weights in residents.inherited or weights.on_host:
        return 0
    earned = 0 if weights in residents.tensors else limits.spare * _even_share(weights, dtype, limits)
    return (residents.allowance + earned) / len(weights.layers)


def place_weights(
    builder: Builder, constant: Constant, view: View, scale: Scale, layout: Layout, replicated: bool = False
) -> Tensor:
    """A resident tensor that holds a view of a constant: if loops slice it, the layer that they are at."""
    weights = constant.weights
    residents = builder.residents
    limits = builder.limits
    if len(set(scale)) > 1 and [x.level for x in constant.loops[-1:]] != [builder.start.scope.depth - 1]:
        raise CheckError(f"{builder.origin} has a scale for each iteration, but the same weights in all")
    contents = Contents(weights, view, scale)
    stored = replace(layout, layers=Cut(len(weights.layers))) if weights.sliced else layout
    placed = residents.tensors.get(weights, ())
    for tensor in placed:
        if tensor.layout == stored and tensor.contents == contents:
            return _current_layer(tensor, constant)

    tensor = Tensor(stored, Origin(weights.name, builder.origin.source), contents)
    tensors = {**residents.tensors, weights: (*placed, tensor)}
    if weights.on_host:  # and so takes none of the chip's memory
        builder.residents = residents._replace(tensors=tensors)
        return _current_layer(tensor, constant)

    on_fullest_tile = min(OVERLAP * len(layout.pieces) / limits.target.tiles, 1)
    share = 0 if placed else _even_share(weights, layout.dtype, limits)
    excess = layout.largest_piece * len(weights.layers) * on_fullest_tile - share
    allowance = residents.allowance + limits.spare * share
    if replicated:
        allowance -= max(excess, 0)
        builder.charge(REPLICA_PRICE * excess)
    else:
        builder.charge(limits.byte_price * max(excess, 0))
    builder.residents = Residents(tensors, residents.inherited, residents.excess + excess, allowance)
    return _current_layer(tensor, constant)


def inherited_place(
    residents: Residents, constant: Constant, view: View, dtype: DType, scale: Scale
) -> Place | None:
    """Where a view of a constant is, if an earlier entry point has put all that it needs on the chip.

    On the host, any earlier copy in the same view serves too, so that a second read of it can be saved.
    """
    earlier = residents.inherited.get(constant.weights, ())
    if constant.weights.on_host:
        placed = residents.tensors.get(constant.weights, ())
        earlier = tuple(x for x in placed if x in earlier or (x.contents and x.contents.view == view))
    for tensor in earlier:
        assert tensor.contents
        if tensor.layout.dtype is dtype and tensor.contents.scale == scale:
            if tensor.contents.view == view:
                return Place(_current_layer(tensor, constant), View.identity(view.size))
            if tensor.contents.view.permutes:
                return Place(_current_layer(tensor, constant), tensor.contents.view.inverse.then(view))
    return None


def _current_layer(tensor: Tensor, constant: Constant) -> Tensor:
    """The part of a resident tensor that the loops around the current operation have reached."""
    for i, loop in enumerate(constant.loops):
        layers = math.prod(inner.iterations for inner in constant.loops[i + 1 :])
        tensor = Tensor(
            replace(tensor.layout, layers=Cut(layers)), tensor.origin, stack=tensor, level=loop.level
        )
    return tensor


def _even_share(weights: Weights, dtype: DType, limits: Limits) -> float:
    return len(weights.layers) * weights.layers[0].size * dtype.bytes / limits.target.tiles


@lru_cache(maxsize=4096)
def compact_layout(layout: Layout, name: str) -> Layout:
    """One copy of a layout. A small one is sharded over only some owners, which differ from name to name."""
    if layout.replicas == 1:
        return layout
    plane = first_replica(layout).largest_piece // layout.batch.largest
    owners = min(layout.owners, ceil_div(plane, SHORTEST_SLICE))
    apart = layout.owners // owners
    first_tile = layout.first_tile + _salt(name) % apart * layout.owner_stride
    stride = apart * layout.owner_stride
    return replace(layout, sharded=True, owners=owners, owner_stride=stride, first_tile=first_tile)


@lru_cache(maxsize=4096)
def resting_layout(size: int, dtype: DType, tiles: int, name: str) -> Layout:
    """An even spread, for weights or an input whose user has no use for any particular layout."""
    layout = Layout.spread(size, dtype, tiles, SHORTEST_SLICE // dtype.bytes)
    return replace(layout, first_tile=_salt(name) % (tiles - layout.last_tile))


def _salt(name: str) -> int:
    """A number that differs between small tensors, so that they do not all rest on the same tiles."""
    return zlib.crc32(name.encode(errors="replace"))
