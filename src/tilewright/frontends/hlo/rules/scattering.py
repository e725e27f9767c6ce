"""A scatter of several windows. The axes that every window spans make a row, and the others a position."""

from collections.abc import Sequence

from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.rules.reductions import reduction_of
from tilewright.frontends.hlo.translator import Translator
from tilewright.graph import Graph, Value, composites, ops
from tilewright.graph.composites import scattering
from tilewright.graph.composites.scattering import Rows
from tilewright.layout.view import strides_of


def scatter_windows(
    t: Translator,
    i: Instruction,
    targets: Sequence[Value],
    starts: Sequence[Value | None],
    windows: Sequence[Value],
) -> list[Value]:
    """Combine windows into the targets by the instruction's function. One that does not fit is dropped.

    `starts` has a vector for each axis, or None for 0. The first axis of `windows` counts them.
    """
    g = t.g
    axes, flat = _row_positions(g, targets[0].shape, windows[0].shape, starts)
    order = [0, *(1 + a for a in axes), *(1 + a for a in range(len(starts)) if a not in axes)]
    each = [Rows.of(g, x, axes, flat, g.transpose(y, order)) for x, y in zip(targets, windows, strict=True)]
    function = _function_of(t, i, targets)
    if function == "replace" and t.has_state:  # in place, and with a warning for what is dropped
        return [rows.restored(g, g.update(*rows[:3])) for rows in each]
    if function == "replace":
        return [scattering.replace_rows(g, rows) for rows in each]
    if function == "subtract":
        function, each = "sum", [each[0]._replace(updates=g.map("neg", each[0].updates))]
    if function:
        return [scattering.reduce_rows(g, function, each[0], quietly=True)]
    return _in_turn(t, i, each)


def _row_positions(
    g: Graph, shape: Sequence[int], windows: Sequence[int], starts: Sequence[Value | None]
) -> tuple[list[int], Value]:
    """The axes that a window does not span, and the row-major position along them of each of its rows.

    Every row of a window that does not fit is at -1.
    """
    count, *window = windows
    axes = [axis for axis, size in enumerate(shape) if window[axis] < size]
    places = (count, *(window[axis] for axis in axes))
    column = (count,) + (1,) * len(axes)
    flat, fits = g.constant(0), None
    strides = dict(zip(axes, strides_of([shape[axis] for axis in axes]), strict=True))
    for axis, given in enumerate(starts):
        start = g.reshape(given, column) if given else g.constant(0)
        clamped = composites.clamp(g, start, 0, shape[axis] - window[axis])
        if given:
            inside = g.map("eq", clamped, start)
            fits = g.map("select", fits, inside, fits) if fits else inside
        if axis in axes:
            within = composites.iota(g, places[1:], axes.index(axis))
            flat = g.map("add", flat, g.map("mul", g.map("add", clamped, within), strides[axis]))
    return axes, g.broadcast(g.map("select", fits, flat, -1) if fits else flat, places)


def _function_of(t: Translator, i: Instruction, targets: Sequence[Value]) -> str | None:
    """One of the Graph's reductions, "replace", "subtract", or None for any other function."""
    trial = t.aside()
    olds, updates = (
        [trial.g.input(f"{role} {k}", (), str(x.dtype)) for k, x in enumerate(targets)]
        for role in ("old", "update")
    )
    results = trial.lift(i.called[0], [*olds, *updates])
    nodes = trial.finished(results).nodes
    if results == updates:
        return "replace"
    if len(targets) > 1 or len(nodes) != 1:
        return None
    if nodes[0].op == ops.Map("sub") and nodes[0].operands == (*olds, *updates):
        return "subtract"
    return reduction_of(nodes, [*olds, *updates])


def _in_turn(t: Translator, i: Instruction, each: Sequence[Rows]) -> list[Value]:
    """Apply any function, to one row after another. A spare row at the end takes those that are dropped."""
    g, positions, height = t.g, each[0].positions, each[0].table.shape[0]
    positions = g.map("select", g.map("lt", positions, 0), height, positions)
    tables = [composites.pad_axis(g, rows.table, 0, 0, 1) for rows in each]

    def step(_: Value, *values: Value) -> list[Value]:
        tables, (at, *updates) = values[: len(each)], values[len(each) :]
        news = t.lift(i.called[0], [*(g.gather(table, at) for table in tables), *updates])
        pairs = zip(tables, news, strict=True)
        return [g.update(table, at, g.broadcast(new, (1, *table.shape[1:]))) for table, new in pairs]

    tables = g.repeat(positions.size, step, tables, [positions, *(rows.updates for rows in each)])
    return [rows.restored(g, g.slice(table, 0, 0, height)) for rows, table in zip(each, tables, strict=True)]
