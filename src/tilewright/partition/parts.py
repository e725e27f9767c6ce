"""Parts of tensors, and how a part of a view's result comes from a part of its source.

A *part* selects some indices on each axis, and has every combination of them. A chip holds it as a dense
tensor. With two heads of four columns each in queries, keys and values, the chip with the second head needs:

    projection [tokens, 24]      all tokens; columns 4:8, 12:16 and 20:24        held as [tokens, 12]
    its keys   [2, tokens, 4]    head 1:2; all tokens; all columns               held as [1, tokens, 4]

The view between two parts is found by listing where every element comes from, so it is exact.
"""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.graph import Origin, Value, ops
from tilewright.graph.passes.rewrite import Peephole, concatenate
from tilewright.layout import View
from tilewright.layout.view import Shape, strides_of

Selection = tuple[range, ...]
"""Indices of one axis, as ascending runs that do not touch."""
Part = tuple[Selection, ...]


def whole(shape: Shape) -> Part:
    return tuple((range(size),) for size in shape)


def shape_of(part: Part) -> Shape:
    return tuple(sum(map(len, selection)) for selection in part)


def with_axis(part: Part, axis: int, run: range) -> Part:
    """The part with one run in place of an axis's selection."""
    selections = list(part)
    selections[axis] = (run,)
    return tuple(selections)


def union(first: Part | None, second: Part) -> Part:
    """The smallest part that has both."""
    if first is None or first == second:
        return second
    return tuple(_merged(a + b) for a, b in zip(first, second, strict=True))


def _merged(runs: Selection) -> Selection:
    merged: list[range] = []
    for run in sorted(runs, key=lambda run: run.start):
        if merged and run.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, run.stop))
        else:
            merged.append(run)
    return tuple(merged)


def within(selection: Selection, start: int, stop: int) -> Selection:
    """The indices from `start` up to `stop`, counted from `start`."""
    runs = (range(max(run.start, start) - start, min(run.stop, stop) - start) for run in selection)
    return tuple(run for run in runs if run)


# Views of parts


@lru_cache(maxsize=4096)
def source_part(op: ops.Reindex, source: Shape, part: Part) -> Part | None:
    """The smallest part of a view's source that gives a part of its result, if a strided view of it does."""
    if op.view.fills:
        return None
    positions = _sources(op, part)
    used = np.zeros(math.prod(source), bool)
    used[positions] = True
    axes = range(len(source))
    by_axis = (used.reshape(source).any(tuple(a for a in axes if a != axis)) for axis in axes)
    found = tuple(_runs(np.asarray(indices)) for indices in by_axis)
    return found if _strided(positions, source, found) else None


@lru_cache(maxsize=4096)
def view_between(op: ops.Reindex, source: Shape, held: Part, part: Part) -> View | None:
    """The strided view of the `held` part of a view's source that is a part of its result, if any is."""
    return _strided(_sources(op, part), source, held)


def _positions(part: Part, shape: Shape) -> Ints:
    """Where a part's elements are in the whole tensor, in row-major order."""
    positions = np.zeros(1, np.int64)
    for selection, stride in zip(part, strides_of(shape), strict=True):
        indices = np.concatenate([np.arange(run.start, run.stop) for run in selection])
        positions = np.add.outer(positions, indices * stride).reshape(-1)
    return positions


def _sources(op: ops.Reindex, part: Part) -> Array:
    """Where each element of a part of a view's result is in its source."""
    numbers = op.view.apply(np.arange(op.view.source_size, dtype=np.int32), (-1,))
    return numbers[_positions(part, op.shape)]


def _runs(used: Array) -> Selection:
    edges = np.flatnonzero(np.diff(used, prepend=False, append=False)).tolist()
    return tuple(map(range, edges[::2], edges[1::2]))


def _strided(positions: Array, source: Shape, held: Part) -> View | None:
    """The view of the held part that has the elements at these positions of the whole source."""
    size = math.prod(shape_of(held))
    places = np.empty(math.prod(source), np.int32)
    places[_positions(held, source)] = np.arange(size)
    rest = places[positions]
    offset = int(rest[0])
    sizes: list[int] = []
    strides: list[int] = []
    while len(rest) > 1:  # each round finds the innermost digit that is left
        steps = np.diff(rest)
        is_break = steps != steps[0]
        length = int(is_break.argmax()) + 1 if is_break.any() else len(rest)
        if len(rest) % length or (np.diff(rest.reshape(-1, length)) != steps[0]).any():
            return None
        sizes.insert(0, length)
        strides.insert(0, int(steps[0]))
        rest = rest[::length]
    return View.strided(sizes, strides, offset, size)


# Taking one part from another


def take(graph: Peephole, x: Value, held: Part, wanted: Part, origin: Origin) -> Value:
    """From `x`, which is the `held` part of some tensor, make a part within it."""
    for axis, (have, want) in enumerate(zip(held, wanted, strict=True)):
        if have != want:
            x = _take_runs(graph, x, axis, [_place_in(have, run) for run in want], origin)
    return x


def _place_in(selection: Selection, run: range) -> range:
    """Where a run of indices lies among the selected ones."""
    before = sum(map(len, within(selection, 0, run.start)))
    return range(before, before + len(run))


def _take_runs(graph: Peephole, x: Value, axis: int, runs: list[range], origin: Origin) -> Value:
    count = sum(map(len, runs))
    if x.data is not None and not x.data.strides[axis]:  # a broadcast must stay one
        runs = [range(count)]
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    strides = strides_of(x.shape)
    spacings = {second.start - first.start for first, second in pairwise(runs)}
    if len(spacings) <= 1 and len(set(map(len, runs))) == 1:
        sizes = (*x.shape[:axis], len(runs), len(runs[0]), *x.shape[axis + 1 :])
        steps = (*strides[:axis], max(spacings, default=0) * strides[axis], *strides[axis:])
        view = View.strided(sizes, steps, runs[0].start * strides[axis], x.size)
        return graph.apply(ops.Reindex(view, shape), [x], origin)
    pieces = [_take_runs(graph, x, axis, [run], origin) for run in runs]
    if x.data is None:
        return graph.emit(ops.Concat(axis), pieces, origin)[0]
    return replace(x, shape=shape, data=concatenate([y.data for y in pieces if y.data is not None], axis))
