"""Loops. The body is planned once, and must leave its carried values as it found them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.graph import Block, Node, Value, ops
from tilewright.layout import Cut, Layout, View
from tilewright.planner.draft import Draft, Held, hold_constant
from tilewright.planner.forms import is_dense, whole_rows
from tilewright.planner.plan import Place, Tensor

Form = tuple[Layout, View]
Search = Callable[[Block, Draft, Sequence[Tensor]], list[Draft]]


def plan_loop(node: Node, op: ops.Repeat, start: Draft, search: Search) -> Iterator[Draft]:
    """Carry values in whole rows, or in whatever form the body then leaves them."""
    guesses = [(_first_guess(start, x), View.identity(x.size)) for x in node.operands[: op.carried]]
    draft, natural = _carrying(node, op, start, guesses, search)
    yield draft
    if natural != guesses:
        yield _carrying(node, op, start, natural, search)[0]


def _first_guess(draft: Draft, value: Value) -> Layout:
    rows, even = whole_rows(value, draft.tiles), draft.spread(value)
    return rows if rows.largest_piece <= max(4 * even.largest_piece, 4096) else even


def _carrying(
    node: Node, op: ops.Repeat, start: Draft, forms: Sequence[Form], search: Search
) -> tuple[Draft, list[Form]]:
    """The loop with its carried values in `forms`, and the forms that its body would leave them in."""
    outer = start.fork(node.origin)
    carried = []
    for value, (layout, view) in zip(node.operands, forms, strict=False):
        tensor, held = outer.place(value)
        carried.append(Place(outer.move(tensor, held.then(view.inverse), outer.tensor(layout)), view))
    arguments = [Held(*place) for place in carried]
    arguments += [
        _argument(outer, x, op.is_sliced(i)) for i, x in enumerate(node.operands) if i >= op.carried
    ]
    stacks = [outer.tensor(_stacked(outer, x)) for x in node.results[op.carried :]]
    lasting = [*stacks, *(source for source, _ in arguments if isinstance(source, Tensor))]
    outer.settle((), lasting)

    entry = outer.enter_loop(op.count)
    entry.forget_copies()
    for value in node.operands:  # what the body needs of these it has under its own names
        entry.held.pop(value, None)
    entry.held.update(zip(op.body.inputs, arguments, strict=True))
    ends = search(op.body, entry, lasting)
    closed = (_close(end.fork(node.origin), op.body.outputs, carried, stacks) for end in ends)
    draft = min(closed, key=lambda body: body.score)
    draft.leave_loop(outer)
    draft.forget_copies()
    draft.held = dict(outer.held)
    places = carried + [Place(stack, View.identity(stack.layout.size)) for stack in stacks]
    for result, place in zip(node.results, places, strict=True):
        draft.define(result, *place)

    natural = list(forms)
    for i, (source, view) in enumerate(map(ends[0].find, op.body.outputs[: op.carried])):
        if (
            isinstance(source, Tensor)
            and view.permutes
            and is_dense(source.layout)
            and not source.layout.padded
        ):
            natural[i] = source.layout, view
    return draft, natural


def _stacked(draft: Draft, value: Value) -> Layout:
    """Each item of the first axis spread evenly, so that a tile's address advances by a fixed stride."""
    item = Value(value.shape[1:], value.dtype)
    return replace(draft.spread(item), layers=Cut(value.shape[0]))


def _layer_of(stack: Tensor) -> Tensor:
    return Tensor(replace(stack.layout, layers=Cut(1)), stack.origin, stack=stack)


def _argument(draft: Draft, value: Value, sliced: bool) -> Held:
    """How the body finds an operand that is not carried."""
    if value.data is not None:
        return hold_constant(value.name, value.data, sliced) if sliced else draft.find(value)
    if not sliced:
        return Held(*draft.place(value))
    shape = value.shape[1:]
    order = list(range(len(shape)))
    if len(shape) > 1 and np.diff(draft.find(value).view.locate([0, shape[-1]])) == 1:
        order[-2:] = order[:-3:-1]  # matrices that lie transposed are stacked as they lie
    stacking = View.transpose(value.shape, [0, *(1 + axis for axis in order)])
    layer = _layer_of(draft.fetch(value, _stacked(draft, value), stacking))
    return Held(layer, View.transpose(shape, order).inverse)


def _close(
    body: Draft, outputs: Sequence[Value], carried: Sequence[Place], stacks: Sequence[Tensor]
) -> Draft:
    """End an iteration: stack its results, and hand the carried values to the next."""
    for output, stack in zip(outputs[len(carried) :], stacks, strict=True):
        layer = _layer_of(stack)  # receives cannot advance, so the layer is written by a local copy
        body.move(body.fetch(output, layer.layout), View.identity(output.size), layer)
    handed = []
    for output, home in zip(outputs, carried, strict=False):
        place = body.place(output)
        if place == home:
            continue
        tensor, view = place.tensor, place.view.then(home.view.inverse)
        if any(tensor.storage is other.tensor for other in carried):  # about to be overwritten
            tensor, view = (
                body.move(tensor, view, body.tensor(home.tensor.layout)),
                View.identity(output.size),
            )
        handed.append((tensor, view, home.tensor))
    for tensor, view, target in handed:
        body.move(tensor, view, target)
    return body
