"""Reductions and scans."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.kernels.sorting import Ordering

Dims = int | Sequence[int] | None


def _axes(x: Value, dim: Dims) -> Sequence[int]:
    """None, like an empty list, means all of them."""
    axes = [dim] if isinstance(dim, int) else dim
    return axes if axes and x.shape else range(len(x.shape))


def _reduce(name: str, g: Graph, out: Result, x: Value, dim: Dims = None, *_: Any, **__: Any) -> Value:
    return g.cast(g.reshape(g.reduce(name, x, _axes(x, dim)), out.shape), out.dtype)


def _test(name: str, g: Graph, out: Result, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """`any` or `all`. For these, an empty list of axes means none."""
    return g.cast(x, "bool") if isinstance(dim, Sequence) and not dim else _reduce(name, g, out, x, dim)


for _name in ("sum", "prod", "mean"):
    rule(_name)(partial(_reduce, _name))
for _name in ("any", "all"):
    rule(_name)(partial(_test, _name))


def _extreme(
    name: str, g: Graph, out: Result, x: Value, dim: Dims | Value = None, keepdim: bool = False
) -> Any:
    """Of everything, of two tensors, or along an axis together with its position."""
    if isinstance(dim, Value):
        return g.map(name, x, dim)
    extreme = _reduce(name, g, out, x, dim)
    return extreme if dim is None else (extreme, _reduce(f"arg{name}", g, out._replace(dtype="i32"), x, dim))


for _name in ("max", "min"):
    rule(_name)(partial(_extreme, _name))
    rule(f"a{_name}")(partial(_reduce, _name))
    rule(f"arg{_name}", examines=True)(partial(_reduce, f"arg{_name}"))


@rule("sort")
def _sort(
    g: Graph, out: Result, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Value, Value]:
    return composites.sort(g, x, dim, Ordering.DESCENDING if descending else Ordering(0))


@rule("topk")
def _top_k(
    g: Graph, out: Result, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    """PyTorch does not say which of equal elements it takes. These are the first."""
    return composites.top_k(g, x, k, dim, Ordering.DESCENDING if largest else Ordering(0))


@rule("searchsorted", examines=True)
def _search_sorted(
    g: Graph,
    out: Result,
    sorted_sequence: Value,
    x: Value | float,
    right: bool = False,
    side: str | None = None,
    **_: Any,
) -> Value:
    """It counts the boundaries before each number, so it needs no `sorter`. A NaN comes after them all."""
    x = x if isinstance(x, Value) else g.constant(x)
    *batch, count = sorted_sequence.shape
    boundaries = g.reshape(sorted_sequence, (*batch, 1, count))
    if x.dtype is not boundaries.dtype:
        x, boundaries = g.cast(x, "f32"), g.cast(boundaries, "f32")
    is_after = g.map("gt" if right or side == "right" else "ge", boundaries, g.reshape(x, (*x.shape, 1)))
    return g.reshape(g.map("sub", count, g.reduce("sum", g.cast(is_after, "i32"))), out.shape)


@rule("bucketize", examines=True)
def _bucketise(g: Graph, out: Result, x: Value | float, boundaries: Value, **options: Any) -> Value:
    return _search_sorted(g, out, boundaries, x, **options)


@rule("var")
def variance(
    g: Graph,
    out: Result,
    x: Value,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Value:
    if isinstance(dim, bool):  # the overload without axes
        unbiased, dim = bool(dim), None
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    x = g.cast(x, "f32")
    centred = g.map("sub", x, g.reduce("mean", x, axes, keepdims=True))
    mean = g.reshape(g.reduce("mean", g.map("mul", centred, centred), axes), out.shape)
    freedom = max(count - (unbiased if correction is None else correction), 0)
    return g.cast(mean if freedom == count else g.map("div", mean, freedom / max(count, 1)), out.dtype)


@rule("linalg_vector_norm")
def vector_norm(
    g: Graph, out: Result, x: Value, ord: float = 2, dim: Dims = None, *_: Any, **__: Any
) -> Value:
    if math.isinf(ord):
        return _reduce("max" if ord > 0 else "min", g, out, g.map("abs", x), dim)
    if ord == 0:
        return _reduce("sum", g, out, g.cast(g.map("ne", x, 0), out.dtype), dim)
    powers = composites.power(g, g.cast(x if ord == 2 else g.map("abs", x), "f32"), ord)
    total = _reduce("sum", g, out._replace(dtype="f32"), powers, dim)
    return g.cast(composites.power(g, total, 1 / ord), out.dtype)


def _scan(name: str, g: Graph, out: Result, x: Value, dim: int, **_: Any) -> Value:
    return composites.cumulative(g, name, x, dim) if x.shape else x


rule("cumsum")(partial(_scan, "sum"))
rule("cumprod")(partial(_scan, "prod"))


@rule("softmax _softmax")
def _softmax(g: Graph, out: Result, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return g.reshape(g.softmax(g.reshape(x, x.shape or (1,)), dim), out.shape)


@rule("log_softmax _log_softmax")
def _log_softmax(g: Graph, out: Result, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return g.reshape(composites.log_softmax(g, g.reshape(x, x.shape or (1,)), dim), out.shape)
