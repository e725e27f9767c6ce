"""Reading and writing windows at positions that are data."""

import math
from collections.abc import Sequence

from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.rules.elementwise import TOP_BIT, choose
from tilewright.frontends.hlo.rules.views import sent_to
from tilewright.frontends.hlo.translator import Translator, Tree, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.ops import require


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
    return composites.dynamic_update_slice(t.g, x, window, _starts(t.g, i, starts)) if window.size else x


@rule("gather")
def gather(t: Translator, i: Instruction, x: Value, indices: Value) -> Value:
    g, numbers, sizes = t.g, i.proto.gather_dimension_numbers, list(i.proto.gather_slice_sizes)
    _require_fit(sizes, x)
    along = numbers.index_vector_dim
    batch = indices.shape[:along] + indices.shape[along + 1 :]
    components = _components(g, _positions(g, indices, i.operands[1]), along)
    starts = dict(zip(numbers.start_index_map, components, strict=True))
    for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        starts[axis] = composites.iota(g, batch, paired - (paired > along))
    slices = composites.gather_slices(g, x, [starts.get(axis) for axis in range(len(sizes))], sizes)
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    window = [size for axis, size in enumerate(sizes) if axis not in dropped]
    slices = g.reshape(g.broadcast(slices, (*batch, *sizes)), (*batch, *window))
    batch_axes = [axis for axis in range(len(i.shape)) if axis not in numbers.offset_dims]
    return sent_to(g, slices, [*batch_axes, *numbers.offset_dims])


@rule("scatter")
def scatter(t: Translator, i: Instruction, *operands: Value) -> Tree:
    """Of one window. Unlike `dynamic-update-slice`, it writes nothing if the window does not fit."""
    g, numbers, count = t.g, i.proto.scatter_dimension_numbers, len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    along, shape = numbers.index_vector_dim, targets[0].shape
    if updates[0].size and math.prod(indices.shape[:along] + indices.shape[along + 1 :]) > 1:
        raise UnsupportedError("scatter of more than one window")
    results = list(targets)
    if updates[0].size:
        single = {*numbers.inserted_window_dims, *numbers.input_batching_dims}
        axes = [axis for axis in range(len(shape)) if axis not in single]
        sizes = dict(zip(axes, (updates[0].shape[axis] for axis in numbers.update_window_dims), strict=True))
        window = [sizes.get(axis, 1) for axis in range(len(shape))]
        _require_fit(window, targets[0])
        starts, fits = [g.constant(0)] * len(shape), g.constant(True)
        for axis, start in zip(
            numbers.scatter_dims_to_operand_dims, _components(g, indices, along), strict=True
        ):
            starts[axis] = start = g.reshape(start, ())
            inside = g.map("and", g.map("ge", start, 0), g.map("le", start, shape[axis] - window[axis]))
            fits = choose(g, fits, inside, fits)
        olds = [composites.dynamic_slice(g, x, starts, window) for x in targets]
        news = t.lift(i.called[0], [*olds, *(g.reshape(update, window) for update in updates)])
        results = [
            composites.dynamic_update_slice(g, x, g.broadcast(choose(g, fits, new, old), window), starts)
            for x, old, new in zip(targets, olds, news, strict=True)
        ]
    return tuple(results) if i.type == "tuple" else results[0]
