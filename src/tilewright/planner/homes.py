"""Homes: where a value is kept between a loop's iterations, or between runs if it is state.

A block starts with such values in their homes, and must end with their next values there.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.arrays import ceil_div
from tilewright.graph import Block, Value, ops
from tilewright.layout import Cut, Layout, View
from tilewright.planner.builder import Builder
from tilewright.planner.layouts import SHORTEST_SLICES, spread, table_home, whole_rows
from tilewright.planner.partial import PartialPlan
from tilewright.planner.plan import Place, Tensor
from tilewright.planner.resharding import place

UNEVENNESS, SMALL_PIECE = 4, 4096
"""Whole rows are a good home unless a tile would have this many times its share, and over this many bytes."""

STACK_ROOM = 1 / 4
"""The share of a tile's room that a stack may take, where it is uneven for the sake of fewer transfers."""


class Form(NamedTuple):
    """How a value lies: as `view`, which permutes, of a tensor in `layout`."""

    layout: Layout
    view: View

    def stacked(self, count: int) -> "Form":
        """The form of a stack of such values, each of which is a layer of one tensor."""
        return Form(replace(self.layout, layers=Cut(count)), self.view.for_each(count))


def default_form(value: Value, tiles: int) -> Form:
    """A home for a value of which nothing is known: whole rows, which most kernels can use."""
    rows, even = whole_rows(value, tiles), spread(value, tiles)
    fair = rows.largest_piece <= max(UNEVENNESS * even.largest_piece, SMALL_PIECE)
    return Form(rows if fair else even, View.identity(value.size))


def in_place_form(block: Block, value: Value, tiles: int) -> Form | None:
    """The home in which a value can be written in place, if the block does that to it or to a view of it."""
    for user in block.users[value]:
        if user is None:
            continue
        op, found = user.op, None
        if isinstance(op, ops.Update) and op.in_place and user.operands[0] is value:
            looked_up = _is_looked_up(block, value) or _is_looked_up(block, user.results[0])
            found = Form(table_home(value, tiles, looked_up), View.identity(value.size))
        elif isinstance(op, ops.Reindex) and op.view.permutes:
            if viewed := in_place_form(block, user.results[0], tiles):
                found = Form(viewed.layout, viewed.view.then(op.view.inverse))
        elif isinstance(op, ops.Repeat) and value in user.operands[: op.carried]:
            position = user.operands.index(value)
            found = in_place_form(op.body, op.body.inputs[position], tiles)
            if not found and op.body.outputs[position] is op.body.inputs[position]:
                found = in_place_form(block, user.results[position], tiles)
        elif isinstance(op, ops.Repeat) and (position := user.operands.index(value)) in dict(op.in_place):
            layer = in_place_form(op.body, op.body.inputs[position], tiles)
            found = layer and layer.stacked(op.count)
        if found:
            return found
    return None


def stack_form(value: Value, tiles: int) -> Form:
    """Each item of the first axis spread evenly, so that a tile's address advances by a fixed stride."""
    item = Value(value.shape[1:], value.dtype)
    return Form(spread(item, tiles), View.identity(item.size)).stacked(value.shape[0])


def panel_stack(value: Value, start: PartialPlan) -> Layout | None:
    """A stack that keeps small items in the panels of columns in which a product has left them, if it has.

    An even spread would take a transfer for each row of each panel, and so code that grows with the number
    of items. Here a tile has many rows of one panel, which move as one transfer.
    """
    source, view = start.find(value)
    if not (isinstance(source, Tensor) and view.is_identity and len(value.shape) > 1):
        return None
    count, width, panel = value.shape[0], value.shape[-1], source.layout.order.panel
    height = value.size // (count * width)
    is_small = height * width <= SHORTEST_SLICES[0] * start.tiles
    if not (is_small and panel and width % panel == 0 and source.layout.columns.size == width):
        return None
    even = stack_form(value, start.tiles).layout.largest_piece
    allowed = max(even, min(UNEVENNESS * even, int(STACK_ROOM * start.room)))
    rows_a_tile = max(allowed // (count * panel * value.dtype.bytes), 1)
    columns = Cut(width, width // panel, panel, 1)
    rows = Cut(height, ceil_div(height, rows_a_tile), 1, columns.parts)
    layout = Layout(value.dtype, layers=Cut(count), rows=rows, columns=columns)
    return layout if layout.last_tile < start.tiles else None


def sliced_form(block: Block, value: Value, tiles: int) -> Form | None:
    """The home from which a loop can slice a value where it is, if one does that to it or to a view of it."""
    for user in block.users[value]:
        found = None
        if user and isinstance(user.op, ops.Reindex) and user.op.view.permutes:
            if viewed := sliced_form(block, user.results[0], tiles):
                found = Form(viewed.layout, viewed.view.then(user.op.view.inverse))
        elif user and isinstance(user.op, ops.Repeat) and user.op.is_sliced(user.operands.index(value)):
            found = stack_form(value, tiles)
        if found:
            return found
    return None


def _is_looked_up(block: Block, table: Value) -> bool:
    """Whether a gather reads a value, or a view of it."""
    return any(
        isinstance(user.op, ops.Gather)
        or (isinstance(user.op, ops.Reindex) and _is_looked_up(block, user.results[0]))
        for user in block.users[table]
        if user and user.operands[0] is table
    )


def has_form(found: Place, form: Form) -> bool:
    if found.tensor.layout != form.layout:
        return False
    return found.view == form.view or found.view.then(form.view.inverse).is_identity


def return_home(builder: Builder, values: Sequence[Value], homes: Sequence[Place]) -> None:
    """Put each value in its home, unless it is there. All move as if at once, so two may swap homes."""
    storages = {home.tensor.storage for home in homes}
    moves = []
    for value, home in zip(values, homes, strict=True):
        found, layout = place(builder, value), home.tensor.layout
        if found.tensor.storage is home.tensor.storage and has_form(found, Form(layout, home.view)):
            continue
        tensor, view = found.tensor, found.view.then(home.view.inverse)
        if tensor.storage in storages:  # it may be about to be overwritten, so it is set aside first
            tensor = builder.move(tensor, view, builder.tensor(layout))
            view = View.identity(value.size)
        moves.append((tensor, view, home.tensor))
    for tensor, view, target in moves:
        builder.move(tensor, view, target)
