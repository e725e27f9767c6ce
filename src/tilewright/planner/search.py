"""A beam search over a Graph's operations, in order.

Each draft in the beam is tried with each way of doing the next operation. Of drafts that leave the
live values in the same places, only the cheapest can matter. The beam's width is the only budget,
so the same Graph always gives the same Plan.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.layout import Cut, Layout, View
from tilewright.planner.draft import Draft, Held, Limits, hold_constant
from tilewright.planner.forms import is_dense, whole_rows
from tilewright.planner.plan import Place, Plan, Tensor
from tilewright.planner.strategies import STRATEGIES
from tilewright.progress import track

BEAM_WIDTHS = (1, 6, 16, 48)
"""By effort."""

Form = tuple[Layout, View]


def make_plan(block: Block, limits: Limits) -> Plan:
    start = Draft(limits)
    start.held = {value: Held(value, View.identity(value.size)) for value in block.inputs}
    finished = []
    for draft in _search(block, start, "Planning"):
        draft = draft.fork(Origin("output"))
        finished.append((draft, [(output, _readable(draft, output)) for output in block.outputs]))
    draft, outputs = min(finished, key=lambda pair: pair[0].score)
    for value in block.inputs:  # one that nothing uses is still loaded
        if value not in draft.inputs:
            draft.held[value] = Held(value, View.identity(value.size))
            draft.place(value)
    inputs = tuple((value, draft.inputs[value]) for value in block.inputs)
    return Plan(inputs, draft.steps, tuple(outputs), round(draft.cycles))


def _readable(draft: Draft, value: Value) -> Place:
    """A place with each element once, which is all that the host can read."""
    place = draft.place(value)
    if place.view.permutes and place.tensor.layout.replicas == 1:
        return place
    return Place(draft.move(*place, draft.tensor(draft.spread(value))), View.identity(value.size))


def _search(block: Block, start: Draft, stage: str) -> list[Draft]:
    beam = [start]
    for node in track(stage, block.nodes):
        if isinstance(node.op, ops.Repeat):
            drafts: Iterable[Draft] = _loop(node, node.op, beam[0])
        else:
            drafts = (new for draft in beam for new in STRATEGIES[type(node.op)](node, node.op, draft))
        dead = [x for x in node.operands if block.users[x][-1] is node] + [
            x for x in node.results if not block.users[x]
        ]
        cheapest: dict[object, Draft] = {}
        for draft in sorted(drafts, key=lambda draft: draft.score):
            for value in dead:
                draft.held.pop(value, None)
            cheapest.setdefault(tuple((place.tensor.layout, place.view) for place in draft.places()), draft)
        beam = list(cheapest.values())[: BEAM_WIDTHS[start.limits.effort]]
    return beam


def _loop(node: Node, op: ops.Repeat, start: Draft) -> Iterator[Draft]:
    """Carry values in whole rows, or in whatever form the body then leaves them."""
    guesses = [(_first_guess(start, x), View.identity(x.size)) for x in node.operands[: op.carried]]
    draft, natural = _loop_carrying(node, op, start, guesses)
    yield draft
    if natural != guesses:
        yield _loop_carrying(node, op, start, natural)[0]


def _first_guess(draft: Draft, value: Value) -> Layout:
    rows, even = whole_rows(value, draft.tiles), draft.spread(value)
    return rows if rows.largest_piece <= max(4 * even.largest_piece, 4096) else even


def _loop_carrying(
    node: Node, op: ops.Repeat, start: Draft, forms: Sequence[Form]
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
    for result, place in zip(node.results, carried, strict=False):
        outer.define(result, *place)
    for result, stack in zip(node.results[op.carried :], stacks, strict=True):
        outer.define(result, stack)

    entry = outer.loop_body()
    for value in node.operands:  # what the body needs of these it has under its own names
        entry.held.pop(value, None)
    entry.held.update(zip(op.body.inputs, arguments, strict=True))
    ends = _search(op.body, entry, "Planning the loop")
    bodies = [_close(end.fork(node.origin), op.body.outputs, carried, stacks) for end in ends]
    outer.add_loop(min(bodies, key=lambda body: body.score), op.count)

    natural = []
    for output, form in zip(op.body.outputs, forms, strict=False):
        source, view = ends[0].find(output)
        usable = (
            isinstance(source, Tensor)
            and view.permutes
            and is_dense(source.layout)
            and not source.layout.padded
        )
        natural.append((source.layout, view) if usable and isinstance(source, Tensor) else form)
    return outer, natural


def _stacked(draft: Draft, value: Value) -> Layout:
    """Each item of the first axis spread evenly, so that a tile's address advances by a fixed stride."""
    item = Value(value.shape[1:], value.dtype)
    return replace(draft.spread(item), layers=Cut(value.shape[0]))


def _layer_of(stack: Tensor) -> Tensor:
    return Tensor(replace(stack.layout, layers=Cut(1)), stack.origin, stack=stack)


def _argument(draft: Draft, value: Value, sliced: bool) -> Held:
    """How the body finds an operand that is not carried."""
    if value.data is not None:
        return hold_constant(value.name, value.data, sliced)
    if not sliced:
        return Held(*draft.place(value))
    layer = _layer_of(draft.fetch(value, _stacked(draft, value)))
    return Held(layer, View.identity(layer.layout.size))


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
        if any(tensor is other.tensor for other in carried):  # about to be overwritten
            tensor, view = (
                body.move(tensor, view, body.tensor(home.tensor.layout)),
                View.identity(output.size),
            )
        handed.append((tensor, view, home.tensor))
    for tensor, view, target in handed:
        body.move(tensor, view, target)
    return body
