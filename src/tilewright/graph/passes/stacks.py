"""Move out of a loop's body what only picks or prepares an iteration's share of a stack.

A scan that was lowered to a plain loop looks its item up by a counter, and writes its result into a
carried array. `find_stacks` makes those a sliced operand and a stacked result again:

    repeat(c, ys) { y = f(c, gather(xs, i)); update(ys, i, y) }    ->    repeat(c; xs) { y = f(c, x) }

`fold_stacks` computes at once, for all iterations, what depends only on sliced constants. A scanned
layer's weights then arrive as those of a layer that was written out and rolled again do.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.blank import is_blank
from tilewright.graph import ops
from tilewright.graph.constants import fold
from tilewright.graph.ir import Block, Node, Op, Value
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.layout import View
from tilewright.layout.view import Stage

MOST_POSITIONS = 4096
"""Folding may not make a stack larger, unless an item of it is a list of at most this many integers."""


@in_loops_too
def find_stacks(block: Block) -> Block:
    return _rewritten(block, lambda value: not value.dtype.is_float)


@in_loops_too
def fold_stacks(block: Block) -> Block:
    return _rewritten(block, lambda _: True)


def _rewritten(block: Block, folds: Callable[[Value], bool]) -> Block:
    outer = Rewriter()
    for node in block.nodes:
        if isinstance(node.op, ops.Repeat):
            _Loop(outer, node, node.op).rewrite(folds)
        else:
            outer.copy(node)
    return outer.finish(block)


class _Loop:
    def __init__(self, outer: Rewriter, node: Node, loop: ops.Repeat) -> None:
        self.outer, self.node, self.body, self.count = outer, node, loop.body, loop.count
        pairs, first = (
            list(zip(loop.body.inputs, outer.operands(node), strict=True)),
            loop.carried + loop.sliced,
        )
        self.carried, self.invariant = dict(pairs[: loop.carried]), dict(pairs[first:])
        self.stacks = dict(pairs[loop.carried : first])  # for a value of the body, all its iterations'

    def rewrite(self, folds: Callable[[Value], bool]) -> None:
        body = Rewriter()
        for node in self.body.nodes:
            if node.op.has_effects:
                body.nodes.append(node)
            elif stack := self._looked_up(node) or (self._folded(node) if folds(node.results[0]) else None):
                self.stacks[node.results[0]] = stack
            else:
                body.nodes.append(node)

        following = dict(zip(self.carried, self.body.outputs, strict=False))
        filled = {x: found for x in self.carried if (found := self._filled(x, following[x]))}
        kept = [x for x in self.carried if x not in filled]
        stacked = self.body.outputs[len(self.carried) :]
        outputs = (*(following[x] for x in kept), *stacked, *(item for item, _ in filled.values()))
        used = body.finish(Block((), (), outputs))
        items = [x for x in self.stacks if used.users[x]]
        inputs = (*kept, *items, *self.invariant)
        known = self.carried | self.stacks | self.invariant
        loop = ops.Repeat(replace(used, inputs=inputs), self.count, len(kept), len(items))
        results = iter(self.outer.emit(loop, [known[x] for x in inputs], self.node.origin))

        finals = {x: next(results) for x in kept}
        stacks = [next(results) for _ in stacked]
        finals |= {x: self._viewed(next(results), view, x.shape) for x, (_, view) in filled.items()}
        self.outer.substitute(self.node.results, [*(finals[x] for x in self.carried), *stacks])

    def _constant(self, x: Value) -> Array | None:
        """With the iterations along a new first axis."""
        data = self.stacks.get(x, x).data
        return None if data is None else np.broadcast_to(data, (self.count, *x.shape))

    def _folded(self, node: Node) -> Value | None:
        arrays = [array for x in node.operands if (array := self._constant(x)) is not None]
        op, result = node.op, node.results[0]
        if len(arrays) < len(node.operands) or not isinstance(op, ops.Reindex | ops.Map | ops.Cast):
            return None
        shapes = [distinct(array).shape for array in arrays]
        size = math.prod(np.broadcast_shapes(*shapes))
        if isinstance(op, ops.Reindex):
            op = ops.Reindex(op.view.for_each(self.count), (self.count, *op.shape))
            size = size if _only_broadcasts(op.view) else op.view.size
        room = 0 if result.dtype.is_float else self.count * MOST_POSITIONS
        if size > max(room, *map(math.prod, shapes)):
            return None
        pairs = zip(arrays, node.operands, strict=True)
        return fold(op, [Value(a.shape, x.dtype, self.stacks.get(x, x).name, a) for a, x in pairs])[0]

    def _views_behind(self, value: Value) -> Iterator[tuple[Value, View]]:
        """The value, and each one that it is a view of, with that view."""
        view = View.identity(value.size)
        yield value, view
        while (maker := self.body.producers.get(value)) and _is_plain_view(maker.op):
            assert isinstance(maker.op, ops.Reindex)
            value, view = maker.operands[0], maker.op.view.then(view)
            yield value, view

    def _looked_up(self, node: Node) -> Value | None:
        """The stack of a gather from outside the loop, at positions that advance evenly."""
        if node.op != ops.Gather() or (positions := self._constant(node.operands[1])) is None:
            return None
        *_, (source, view) = self._views_behind(node.operands[0])
        table = source if source.data is not None else self.invariant.get(source)
        rows = _even_rows(positions, node.operands[0])
        if not (table and rows) or rows.repeats:
            return None
        return self._viewed(table, view.then(rows), (self.count, *node.results[0].shape))

    def _filled(self, start: Value, end: Value) -> tuple[Value, View] | None:
        """If the loop only writes each row of a carried value once: what it writes, and where that goes."""
        *after, (written, outwards) = self._views_behind(end)
        update = self.body.producers.get(written)
        if not update or update.op != ops.Update() or (starts := self._constant(update.operands[1])) is None:
            return None
        table, _, windows = update.operands
        *before, (source, inwards) = self._views_behind(table)
        private = all(len(self.body.users[x]) == 1 for x in (source, written, *dict(before + after)))
        positions = (starts[..., None] + np.arange(windows.shape[1])).reshape(self.count, -1)
        rows = _even_rows(positions, table)
        if source is start and private and rows and rows.permutes and outwards.then(inwards).is_identity:
            return windows, rows.inverse.then(outwards)
        return None

    def _viewed(self, x: Value, view: View, shape: tuple[int, ...]) -> Value:
        op = ops.Reindex(view, shape)
        return (self.outer.emit(op, [x], self.node.origin) if x.data is None else fold(op, [x]))[0]


def _is_plain_view(op: Op) -> bool:
    return isinstance(op, ops.Reindex) and not op.view.fills


def _only_broadcasts(view: View) -> bool:
    """Whether its result takes no more memory than its source, since what it repeats is not stored."""
    if view.fills or len(view.stages) > 1:
        return view.permutes
    return not Stage.of(digit for digit in view.stages[0].digits if digit.stride).repeats


def _even_rows(positions: Array, table: Value) -> View | None:
    """The table's rows at `positions[iteration, k]` as a view, if each index moves them by a fixed step."""
    if is_blank(positions):
        return None
    (count, length), (rows, width), first = positions.shape, table.shape, int(positions[0, 0])
    down, along = int(positions[min(1, count - 1), 0]) - first, int(positions[0, min(1, length - 1)]) - first
    even = first + down * np.arange(count)[:, None] + along * np.arange(length)
    if not (positions == even).all() or even.min() < 0 or even.max() >= rows:
        return None
    return View.strided([count, length, width], [down * width, along * width, 1], first * width, table.size)
