"""Rewrite the half turn in a rotary embedding as a view, with its signs in the table that it multiplies.

    concat(-x2, x1) * sin      ->      view(x) * (sin * signs)

The *half turn* is what models call `rotate_half`: it swaps the halves x1 and x2 of x, and negates one.
Changing a sign is exact. Every layer has the same table, so it is signed once, and the layers have no
negation or concatenation left to do.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import shape_along
from tilewright.graph import ops
from tilewright.graph.constants import make_constant
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.graph.passes.simplify import evenly_spaced
from tilewright.layout import View
from tilewright.layout.view import Shape, strides_of

_MUL, _NEG = ops.Map("mul"), ops.Map("neg")


class _Turn(NamedTuple):
    """A concatenation that is a view of `source` but for the sign of each place along `axis`."""

    source: Value
    view: View
    axis: int
    signs: tuple[int, ...]


@in_loops_too
def sign_rotary_tables(block: Block) -> Block:
    graph = Peephole()

    @cache
    def signed(table: Value, axis: int, signs: tuple[int, ...]) -> Value:
        return _signed(graph, table, axis, signs)

    for node in block.nodes:
        turns = [(_turn_of(block, x), table) for x, table in Peephole.both_ways(node, _MUL)]
        turn, table = next(((turn, table) for turn, table in turns if turn), (None, None))
        if not (turn and table):
            graph.copy(node)
            continue
        (turned,) = graph.emit(ops.Reindex(turn.view, table.shape), [graph[turn.source]], node.origin)
        factors = signed(graph[table], turn.axis, turn.signs)
        graph.substitute(node.results, graph.emit(_MUL, [turned, factors], node.origin))
    return graph.finish(block)


def _turn_of(block: Block, x: Value) -> _Turn | None:
    """How `x` is made, if it joins views of one value, some of them negated, and has one user."""
    joining = block.producers.get(x)
    if not (joining and isinstance(joining.op, ops.Concat) and x.dtype.is_float and block.sole_user(x)):
        return None
    makers = [block.producers.get(part) for part in joining.operands]
    negated = [bool(maker and maker.op == _NEG) for maker in makers]
    makers = [block.producers.get(x.operands[0]) if x and x.op == _NEG else x for x in makers]
    views: list[tuple[Value, View]] = [_view_of(maker) for maker in makers if maker and _is_view(maker)]
    if not any(negated) or len(views) < max(len(makers), 2) or not (stacked := evenly_spaced(views)):
        return None
    axis, part = joining.op.axis, joining.operands[0].shape
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(part) + 1)]
    signs = tuple(-1 if flag else 1 for flag in negated for _ in range(part[axis]))
    return _Turn(views[0][0], stacked.then(View.transpose((len(views), *part), order)), axis, signs)


def _is_view(node: Node) -> bool:
    return isinstance(node.op, ops.Reindex)


def _view_of(node: Node) -> tuple[Value, View]:
    assert isinstance(node.op, ops.Reindex)
    return node.operands[0], node.op.view


def _signed(graph: Peephole, table: Value, axis: int, signs: tuple[int, ...]) -> Value:
    """A table times the signs. Where it repeats along other axes, only its distinct part is multiplied."""
    maker = graph.producers.get(table)
    origin = maker.origin if maker else Origin(table.name)
    repeated = _repeated_axes(_view_of(maker)[1], table.shape) if maker and _is_view(maker) else []
    shape = tuple(1 if a in repeated and a != axis else size for a, size in enumerate(table.shape))
    corner = View.strided(shape, strides_of(table.shape), 0, table.size)
    part = graph.apply(ops.Reindex(corner, shape), [table], origin)
    along_axis = np.array(signs, np.float32).reshape(shape_along(axis, len(shape)))
    constant = make_constant(np.broadcast_to(along_axis, shape), "signs", table.dtype)
    part = graph.apply(_MUL, [part, constant], origin)
    strides = [stride if size > 1 else 0 for size, stride in zip(shape, strides_of(shape), strict=True)]
    spreading = View.strided(table.shape, strides, 0, part.size)
    return graph.apply(ops.Reindex(spreading, table.shape), [part], origin)


def _repeated_axes(view: View, shape: Shape) -> list[int]:
    """The axes along which a view reads the same elements again."""
    if view.fills:
        return []
    places = view.apply(np.arange(view.source_size, dtype=np.int32), shape)
    return [axis for axis in range(len(shape)) if (places == places.take([0], axis)).all()]
