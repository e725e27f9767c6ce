"""General products, and attention."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.graph.builder import Graph
from tilewright.graph.composites.arrays import full, move_axis
from tilewright.graph.constants import values_of
from tilewright.graph.ir import Value
from tilewright.graph.ops import require
from tilewright.numerics import F16_MAX, LEAST_MASKED_SCALE, DType

Pairs = tuple[Sequence[int], Sequence[int]]
"""Axes of the left operand, and the axes of the right one that go with them."""


def dot_general(g: Graph, left: Value, right: Value, contracting: Pairs, batch: Pairs = ((), ())) -> Value:
    """As XLA's: the result has the batch axes, then the left operand's other axes, then the right's."""
    rows, items, heights, inner = _as_matrices(g, left, contracting[0], batch[0])
    columns, other_items, widths, other_inner = _as_matrices(g, right, contracting[1], batch[1])
    require((items, inner) == (other_items, other_inner), f"cannot multiply {left.type} by {right.type}")
    return g.reshape(g.matmul(rows, move_axis(g, columns, -1, -2)), (*items, *heights, *widths))


def _as_matrices(
    g: Graph, x: Value, summed: Sequence[int], shared: Sequence[int]
) -> tuple[Value, list[int], list[int], list[int]]:
    """`x` as [*shared, free, summed], and the sizes of the axes in each of those three."""
    free = [axis for axis in range(len(x.shape)) if axis not in (*summed, *shared)]
    items, outer, inner = ([x.shape[axis] for axis in axes] for axes in (shared, free, summed))
    matrices = g.reshape(
        g.transpose(x, [*shared, *free, *summed]), (*items, math.prod(outer), math.prod(inner))
    )
    return matrices, items, outer, inner


def einsum(g: Graph, equation: str, operands: Sequence[Value]) -> Value:
    """As `numpy.einsum`, multiplying from left to right."""
    terms, wanted = _labels(equation, operands)
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        sizes |= {label: n for label, n in zip(term, x.shape, strict=True) if sizes.get(label, 1) == 1}
    result, have = None, ""
    for i, (term, x) in enumerate(zip(terms, operands, strict=True)):
        later = "".join([wanted, *terms[i + 1 :]])
        x, term = _diagonal(g, g.broadcast(x, [sizes[label] for label in term]), term)
        if unused := [axis for axis, label in enumerate(term) if label not in later + have]:
            x, term = g.reduce("sum", x, unused), "".join(label for label in term if label in later + have)
        if result:
            both = [label for label in have if label in term]
            summed, shared = ([label for label in both if (label in later) == kept] for kept in (False, True))
            axes = [
                tuple([side.index(label) for label in labels] for side in (have, term))
                for labels in (summed, shared)
            ]
            x = dot_general(g, result, x, *((first, second) for first, second in axes))
            term = "".join([*shared, *(label for label in have + term if label not in both)])
        result, have = x, term
    assert result
    return g.transpose(result, [have.index(label) for label in wanted])


def _labels(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """A label for each axis of each operand and of the result. Digits stand for an ellipsis's axes."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, longest = given.split(","), ""
    require(len(terms) == len(operands), f"{equation!r} does not take {len(operands)} operands")
    for i, x in enumerate(operands):
        if "..." in terms[i]:
            hidden = "9876543210"[10 - (len(x.shape) - len(terms[i]) + 3) :]
            terms[i] = terms[i].replace("...", hidden)
            longest = max(longest, hidden, key=len)
        require(len(terms[i]) == len(x.shape), f"{equation!r} does not suit {x.type}")
    if not arrow:
        wanted = "..." + "".join(
            sorted(label for label in given if label.isalpha() and given.count(label) == 1)
        )
    wanted = wanted.replace("...", longest)
    require(set(wanted) <= set("".join(terms)), f"the result of {equation!r} has an axis that no operand has")
    return terms, wanted


def _diagonal(g: Graph, x: Value, term: str) -> tuple[Value, str]:
    """Where a label occurs twice, only the elements at which both axes agree."""
    while twice := next((label for label in term if term.count(label) > 1), None):
        pair = term.index(twice), term.rindex(twice)
        others, size = [axis for axis in range(len(term)) if axis not in pair], x.shape[pair[0]]
        square = g.reshape(
            g.transpose(x, [*others, *pair]), [*(x.shape[axis] for axis in others), size * size]
        )
        x, term = g.slice(square, -1, step=size + 1), "".join(term[axis] for axis in others) + twice
    return x, term


def attention(
    g: Graph,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Value:
    """As PyTorch's scaled dot-product attention, of [..., heads, rows, width].

    Keys and values may have fewer heads, each of which then serves a group of neighbouring query heads.
    `mask` is true where a query may look, or else is added to the scaled scores. If `causal`, query i
    sees keys 0 to i. A query that is allowed nothing gives zeros.
    """
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    rows, keys, dtype = query.shape[-2], key.shape[-2], str(query.dtype)
    scores = _by_groups(g, query, move_axis(g, key, -1, -2))
    if causal:
        earlier = g.constant(np.tri(rows, keys, dtype=bool), "causal_mask")
        hidden = False if not mask or mask.dtype is DType.BOOL else -math.inf
        mask = g.map("select", earlier, mask, hidden) if mask else earlier
    if not mask or ((known := values_of(mask)) is not None and (known == (mask.dtype is DType.BOOL)).all()):
        return _by_groups(g, g.softmax(scores, scale=scale), value)

    if mask.dtype is not DType.BOOL or scale < LEAST_MASKED_SCALE:
        scores, scale = g.map("mul", scores, scale), 1
    if mask.dtype is DType.BOOL:
        all_see = known is not None and bool(np.atleast_1d(known).any(axis=-1).all())
        added = g.map("select", mask, full(g, (), 0, dtype), -math.inf if all_see else _never(query.dtype))
        sees = g.reduce("any", mask, keepdims=True)
    else:
        sees = g.reduce("any", g.map("ne", mask, -math.inf), keepdims=True)
        all_see = (seen := values_of(sees)) is not None and bool(seen.all())
        added = g.map("select", sees, mask, 0)
    result = _by_groups(g, g.softmax(g.map("add", scores, added), scale=scale), value)
    return result if all_see else g.map("mul", result, g.cast(sees, dtype))


def _never(dtype: DType) -> float:
    """The score of a hidden key. It is finite, so that a row of nothing else is not NaN."""
    return -F16_MAX if dtype is DType.F16 else float(np.finfo(np.float32).min)


def _by_groups(g: Graph, x: Value, shared: Value) -> Value:
    """A product in which the heads of `x` that have one head of `shared` are taken as more rows."""
    if min(len(x.shape), len(shared.shape)) < 3 or x.shape[-3] <= shared.shape[-3]:
        return g.matmul(x, shared)
    *batch, heads, rows, inner = x.shape
    require(heads % shared.shape[-3] == 0, f"{heads} query heads cannot share {shared.shape[-3]} equally")
    product = g.matmul(
        g.reshape(x, (*batch, shared.shape[-3], heads // shared.shape[-3] * rows, inner)), shared
    )
    return g.reshape(product, (*product.shape[:-3], heads, rows, product.shape[-1]))
