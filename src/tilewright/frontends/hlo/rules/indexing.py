"""Reading and writing windows at positions that are data."""

import math
from collections.abc import Mapping, Sequence

from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.rules.elementwise import TOP_BIT, choose
from tilewright.frontends.hlo.rules.scattering import scatter_windows
from tilewright.frontends.hlo.rules.views import sent_to
from tilewright.frontends.hlo.translator import Translator, Tree, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.ops import require
from tilewright.layout.view import strides_of


def _positions(g: Graph, x: Value, of: Instruction) -> Value:
    """A u32 with its top bit set is beyond the end, not before the start."""
    return g.map("select", g.map("lt", x, 0), ~TOP_BIT, x) if of.type == "uint32" else x


def _components(g: Graph, indices: Value, axis: int) -> list[Value]:
    """Index vectors lie along `axis`, which is implied if it is one past the last."""
    if axis == len(indices.shape):
        return [indices]
    others = indices.shape[:axis] + indices.shape[axis + 1 :]
    return [g.reshape(g.slice(indices, axis, k, k + 1), others) for k in range(indices.shape[axis])]


def _starts(g: Graph, i: Instruction, starts: Sequence[Value]) -> list[Value]:
    """Older modules have one vector in place of the scalars."""
    typed = [_positions(g, x, of) for x, of in zip(starts[::-1], i.operands[::-1], strict=False)][::-1]
    return _components(g, typed[0], 0) if len(typed) == 1 and typed[0].shape else typed


def _require_fit(window: Sequence[int], x: Value) -> None:
    fits = all(size <= room for size, room in zip(window, x.shape, strict=True))
    require(fits, f"a window of {list(window)} does not fit in {x.type}")


@rule("dynamic-slice")
def dynamic_slice(t: Translator, i: Instruction, x: Value, *starts: Value) -> Value:
    _require_fit(i.shape, x)
    return composites.dynamic_slice(t.g, x, _starts(t.g, i, starts), i.shape)


@rule("dynamic-update-slice")
def dynamic_update_slice(t: Translator, i: Instruction, x: Value, window: Value, *starts: Value) -> Value:
    _require_fit(window.shape, x)
    return _write(t, x, window, _starts(t.g, i, starts)) if window.size else x


def _run_axes(x: Value, window: Sequence[int]) -> list[int]:
    """The axes that a window does not span, if it is one run of rows once those are merged into one."""
    axes = [axis for axis, size in enumerate(window) if size < x.shape[axis]]
    return axes if all(window[axis] == 1 for axis in axes[:-1]) else []


def _write(
    t: Translator, x: Value, window: Value, starts: Sequence[Value], fits: Value | None = None
) -> Value:
    """`x` with a window written from `starts`, which are moved as far as it takes for the window to fit.

    A window that is one run of rows, such as one position of one layer of a cache, takes a single write at
    a position. Such a write may instead be dropped, with a warning, unless it `fits`.
    """
    g, axes = t.g, _run_axes(x, window.shape)
    is_static = all(starts[axis].data is not None for axis in axes)
    if not axes or (is_static and not t.has_state):  # joining slices is quicker, but copies the whole
        return composites.dynamic_update_slice(g, x, window, starts)
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    lengths, row = [x.shape[axis] for axis in axes], [x.shape[axis] for axis in others]
    first = g.constant(0)
    for axis, stride in zip(axes, strides_of(lengths), strict=True):
        start = g.reshape(starts[axis], ())
        if fits is None:
            start = composites.clamp(g, start, 0, x.shape[axis] - window.shape[axis])
        start = start if stride == 1 else g.map("mul", start, stride)
        first = start if axis == axes[0] else g.map("add", first, start)
    if fits is not None:  # no part of a window that does not fit may land
        first = choose(g, fits, first, g.map("max", first, math.prod(lengths)))
    table, rows = (g.reshape(g.transpose(y, axes + others), (-1, *row)) for y in (x, window))
    return sent_to(g, g.reshape(g.update(table, first, rows), (*lengths, *row)), axes + others)


@rule("gather")
def gather(t: Translator, i: Instruction, x: Value, indices: Value) -> Value:
    g, numbers, sizes = t.g, i.proto.gather_dimension_numbers, list(i.proto.gather_slice_sizes)
    _require_fit(sizes, x)
    along = numbers.index_vector_dim
    batch = indices.shape[:along] + indices.shape[along + 1 :]
    components = _components(g, _positions(g, indices, i.operands[1]), along)
    starts = dict(zip(numbers.start_index_map, components, strict=True))
    for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        starts[axis] = composites.iota(g, batch, paired - 1 if paired > along else paired)
    slices = composites.gather_slices(g, x, [starts.get(axis) for axis in range(len(sizes))], sizes)
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    window = [size for axis, size in enumerate(sizes) if axis not in dropped]
    slices = g.reshape(g.broadcast(slices, (*batch, *sizes)), (*batch, *window))
    batch_axes = [axis for axis in range(len(i.shape)) if axis not in numbers.offset_dims]
    return sent_to(g, slices, [*batch_axes, *numbers.offset_dims])


@rule("scatter")
def scatter(t: Translator, i: Instruction, *operands: Value) -> Tree:
    """Unlike `dynamic-update-slice`, it writes nothing of a window that does not fit."""
    g, numbers, count = t.g, i.proto.scatter_dimension_numbers, len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    if not updates[0].size:
        return targets if i.type == "tuple" else targets[0]
    along, rank = numbers.index_vector_dim, len(targets[0].shape)
    batch = indices.shape[:along] + indices.shape[along + 1 :]
    single = {*numbers.inserted_window_dims, *numbers.input_batching_dims}
    axes = [axis for axis in range(rank) if axis not in single]
    sizes = dict(zip(axes, (updates[0].shape[axis] for axis in numbers.update_window_dims), strict=True))
    window = [sizes.get(axis, 1) for axis in range(rank)]
    _require_fit(window, targets[0])
    starts = dict(zip(numbers.scatter_dims_to_operand_dims, _components(g, indices, along), strict=True))
    if math.prod(batch) == 1:
        results = _scatter_one(t, i, targets, starts, [g.reshape(x, window) for x in updates])
    else:
        for axis, paired in zip(
            numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True
        ):
            starts[axis] = composites.iota(g, batch, paired - 1 if paired > along else paired)
        counting = [axis for axis in range(len(updates[0].shape)) if axis not in numbers.update_window_dims]
        windows = [g.transpose(x, [*counting, *numbers.update_window_dims]) for x in updates]
        windows = [g.reshape(x, (-1, *window)) for x in windows]
        results = scatter_windows(t, i, targets, [starts.get(axis) for axis in range(rank)], windows)
    return tuple(results) if i.type == "tuple" else results[0]


def _scatter_one(
    t: Translator,
    i: Instruction,
    targets: Sequence[Value],
    given: Mapping[int, Value],
    updates: Sequence[Value],
) -> list[Value]:
    """A window that does not fit writes back what was there.

    A model with state saves that look-up, and warns instead.
    """
    g, shape, window = t.g, targets[0].shape, updates[0].shape
    starts, fits = [g.constant(0)] * len(shape), g.constant(True)
    for axis, start in given.items():
        starts[axis] = start = g.reshape(start, ())
        inside = g.map("and", g.map("ge", start, 0), g.map("le", start, shape[axis] - window[axis]))
        fits = choose(g, fits, inside, fits)
    olds = [composites.dynamic_slice(g, x, starts, window) for x in targets]
    results = []
    for x, old, new in zip(targets, olds, t.lift(i.called[0], [*olds, *updates]), strict=True):
        if t.has_state and _run_axes(x, window):
            results.append(_write(t, x, g.broadcast(new, window), starts, fits))
        else:
            results.append(_write(t, x, g.broadcast(choose(g, fits, new, old), window), starts))
    return results
