"""The strategy for a loop, whose body is planned once for all its iterations.

The body finds each operand in one of three ways. A *carried* value has a home, to which each iteration
returns its next value. A *sliced* one is a stack, of which the body sees the layer that the loop has
reached. An *invariant* one stays where it is. A stack whose layers the body writes in place is also
the loop's result.

The best home for a carried value is usually the layout that its first user wants, or else the one in which
the body leaves it. Those are known only once the body is planned. So the body is planned with default homes,
and then again with those layouts.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tilewright.graph import Block, Node, Value, ops
from tilewright.layout import ROW_MAJOR, Cut, View
from tilewright.planner.builder import Builder, Request
from tilewright.planner.constants import Constant
from tilewright.planner.homes import (
    Form,
    default_form,
    has_form,
    in_place_form,
    panel_stack,
    return_home,
    stack_form,
)
from tilewright.planner.layouts import is_dense
from tilewright.planner.partial import Binding, PartialPlan, Scope
from tilewright.planner.plan import Move, Place, Step, Tensor, nested
from tilewright.planner.resharding import fetch, place

SearchBlock = Callable[[Block, PartialPlan], list[PartialPlan]]


class LoopStrategy:
    def __init__(self, search: SearchBlock) -> None:
        self._search = search
        # An inner loop is met again when the loop around it is planned again. It then keeps the homes that
        # were best the first time, or the work would double with each level.
        self._settled: dict[Node, list[Form]] = {}

    def ways(self, op: ops.Repeat, request: Request) -> Iterator[Builder]:
        node, tiles = request.node, request.start.tiles
        carried = op.body.inputs[: op.carried]
        required = [in_place_form(op.body, value, tiles) for value in carried]
        forms = self._settled.get(node) or [
            form or default_form(value, tiles) for form, value in zip(required, carried, strict=True)
        ]
        first, suggested = self._plan(op, request, forms, required)
        ways = [(first, forms)]
        better = [form or other for form, other in zip(required, suggested, strict=True)]
        if better != forms and node not in self._settled:
            ways.append((self._plan(op, request, better, required)[0], better))
        self._settled[node] = min(ways, key=lambda way: way[0].score_bound)[1]
        return (builder for builder, _ in ways)

    def _plan(
        self, op: ops.Repeat, request: Request, forms: Sequence[Form], required: Sequence[Form | None]
    ) -> tuple[Builder, list[Form]]:
        """The loop with its carried values in `forms`, and the forms that its body suggests instead."""
        node, builder = request.node, request.builder()
        homes = [
            _home(builder, request, i, form, keep_place=required[i] is not None)
            for i, form in enumerate(forms)
        ]
        rewritten = {result: _stack_in_place(builder, request, op, i) for i, result in op.in_place}
        layers = {i: rewritten[result] for i, result in op.in_place}
        others = [
            layers[i] if i in layers else _operand(builder, x, op.is_sliced(i))
            for i, x in enumerate(node.operands)
            if i >= op.carried
        ]
        stacks = [
            _stack_of(rewritten[i])
            if i in rewritten
            else builder.tensor(stack_form(x, request.start.tiles).layout)
            for i, x in enumerate(node.results)
            if i >= op.carried
        ]
        outside = builder.finish()

        read = {source.storage for source, _ in others if isinstance(source, Tensor)}
        scope = Scope(
            depth=outside.scope.depth + 1,
            runs=outside.scope.runs * op.count,
            pinned=outside.scope.pinned.union(
                read, (x.storage for x in stacks), (home.tensor.storage for home in homes)
            ),
            read_only=outside.scope.read_only | (read - {stack.storage for stack in stacks}),
        )
        values = {x: binding for x, binding in outside.values.items() if x not in request.last_uses}
        values.update(zip(op.body.inputs, [*(Binding(*home) for home in homes), *others], strict=True))
        ends = self._search(op.body, outside.enter_block(scope, values))
        closed = [_end_iteration(Builder(end, node.origin), op.body, homes, stacks) for end in ends]
        home_tensors = [home.tensor for home in homes]
        finished = [(body.leave_loop(outside, op.count, home_tensors), body, x) for body, x in closed]
        best, best_body, stacked = min(finished, key=lambda ending: ending[0].score)

        after = Builder(best, node.origin)
        places = [*homes, *stacked]
        for result, found in zip(node.results, places, strict=True):
            after.define(result, *found)
        better = [
            _first_wanted(home, best_body.steps) or _as_home(ends[0].find(output)) or form
            for home, output, form in zip(homes, op.body.outputs, forms, strict=False)
        ]
        return after, better


def best_start(op: ops.Repeat, requests: Sequence[Request]) -> Request:
    """Of requests in order of their scores, the first that can keep the most sliced values in their panels.

    The scores do not yet show that a product's result which lies transposed would have to be rearranged
    in every iteration. No request is taken that is further over the limit of memory than the first.
    """
    first = requests[0]
    sliced = [x for i, x in enumerate(first.node.operands) if op.is_sliced(i) and x.data is None]
    fitting = [x for x in requests if x.start.over_limit <= first.start.over_limit]
    return max(fitting, key=lambda request: sum(bool(panel_stack(x, request.start)) for x in sliced))


def _home(builder: Builder, request: Request, position: int, form: Form, keep_place: bool) -> Place:
    """A home that holds a carried operand. With `keep_place`, it is where the operand is, if it can be."""
    operands = request.node.operands
    found = place(builder, operands[position])
    if keep_place and has_form(found, form) and builder.can_overwrite(found.tensor, request.last_uses):
        sources = [builder.find(x).source for x in operands]
        sharing = [x for x in sources if isinstance(x, Tensor) and x.storage is found.tensor.storage]
        if len(sharing) == 1:
            return Place(found.tensor, form.view)
    home = builder.move(found.tensor, found.view.then(form.view.inverse), builder.tensor(form.layout))
    return Place(home, form.view)


def _stack_in_place(builder: Builder, request: Request, op: ops.Repeat, position: int) -> Binding:
    """Where the body finds its layer of a stack that it may overwrite."""
    layer = in_place_form(op.body, op.body.inputs[position], request.start.tiles)
    assert layer, "the pass that marked the loop found a write in place"
    stack, _ = _home(builder, request, position, layer.stacked(op.count), keep_place=True)
    return Binding(_layer_of(stack, request.start.scope.depth), layer.view)


def _stack_of(layer: Binding) -> Tensor:
    assert isinstance(layer.source, Tensor)
    assert layer.source.stack
    return layer.source.stack


def _first_wanted(home: Place, steps: Iterable[Step]) -> Form | None:
    """The rows that a body first moves a carried value into, if that is what it first does with it."""
    first = next((step for step, _ in nested(list(steps)) if home.tensor in step.operands), None)
    if not (isinstance(first, Move) and first.view.permutes):
        return None
    layout = first.target.layout
    if layout.order != ROW_MAJOR or layout.owners > 1:
        return None
    return _as_home(Binding(first.target, first.view.inverse.then(home.view)))


def _as_home(binding: Binding) -> Form | None:
    """The form that a value has, if a home can have it."""
    source, view = binding
    if isinstance(source, Tensor) and view.permutes and is_dense(source.layout) and not source.layout.padded:
        return Form(source.layout, view)
    return None


def _operand(builder: Builder, value: Value, sliced: bool) -> Binding:
    """Where the body finds an operand that is not carried."""
    source, view = builder.find(value)
    level = builder.start.scope.depth
    if isinstance(source, Constant):
        if sliced:
            source, view = builder.start.constants.sliced(source, view, value.shape, level)
        return Binding(source, view)
    if not sliced:
        return Binding(*place(builder, value))
    shape = value.shape[1:]
    if panels := panel_stack(value, builder.start):
        return Binding(_layer_of(fetch(builder, value, panels), level), View.identity(math.prod(shape)))
    order = list(range(len(shape)))
    if len(shape) > 1:
        corner, next_row = view.locate([0, shape[-1]])
        if next_row - corner == 1:  # matrices that lie transposed are stacked as they lie
            order[-2], order[-1] = order[-1], order[-2]
    stacking = View.transpose(value.shape, [0, *(1 + axis for axis in order)])
    stack = fetch(builder, value, stack_form(value, builder.start.tiles).layout, stacking)
    return Binding(_layer_of(stack, level), View.transpose(shape, order).inverse)


def _layer_of(stack: Tensor, level: int) -> Tensor:
    return Tensor(replace(stack.layout, layers=Cut(1)), stack.origin, stack=stack, level=level)


def _end_iteration(
    builder: Builder, body: Block, homes: Sequence[Place], stacks: Sequence[Tensor]
) -> tuple[PartialPlan, list[Place]]:
    """Stack the iteration's results, and hand on its carried values. Also gives the stacks' places."""
    stacked = []
    for output, stack in zip(body.outputs[len(homes) :], stacks, strict=True):
        layer = _layer_of(stack, builder.start.scope.depth - 1)
        source, view = builder.find(output)
        written_in_place = isinstance(source, Tensor) and source.storage is stack.storage
        if not written_in_place:
            # A receiver's address cannot advance, so the layer is written by a local copy.
            view = View.identity(output.size)
            builder.move(fetch(builder, output, layer.layout), view, layer)
        stacked.append(Place(stack, view.for_each(stack.layout.layers.size)))
    return_home(builder, body.outputs[: len(homes)], homes)
    return builder.finish(body.outputs), stacked
