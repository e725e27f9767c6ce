"""Reductions, scans and softmaxes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, integers, rule
from tilewright.graph import Graph, Value, composites
from tilewright.kernels.sorting import Ordering

Reduction = Callable[[Graph, Value, Sequence[int]], Value]
"""It keeps the axes."""


def _plain(name: str, g: Graph, x: Value, axes: Sequence[int]) -> Value:
    if name == "mean" and not x.dtype.is_float:
        return g.map("div", _plain("sum", g, x, axes), math.prod(x.shape[axis] for axis in axes))
    return g.reduce(name, x, axes, keepdims=True) if axes else x


def _squares(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    return _plain("sum", g, g.map("mul", x, x), axes)


def _log_sum_exp(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    peak = _plain("max", g, x, axes)
    peak = g.map("select", composites.is_finite(g, peak), peak, 0)
    return g.map("add", g.map("log", _plain("sum", g, g.map("exp", g.map("sub", x, peak)), axes)), peak)


_REDUCTIONS: dict[str, Reduction] = {
    **{name: partial(_plain, name.lower()) for name in ("Sum", "Prod", "Mean", "Max", "Min")},
    "SumSquare": _squares,
    "L1": lambda g, x, axes: _plain("sum", g, g.map("abs", x), axes),
    "L2": lambda g, x, axes: g.cast(g.map("sqrt", _squares(g, g.cast(x, "f32"), axes)), str(x.dtype)),
    "LogSum": lambda g, x, axes: g.map("log", _plain("sum", g, x, axes)),
    "LogSumExp": _log_sum_exp,
}


def _without(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    gone = {axis % len(x.shape) for axis in axes}
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def _reduce(
    name: str,
    n: Call,
    x: Value,
    axes: ArrayLike | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = integers(axes) or range(0 if noop_with_empty_axes else len(x.shape))
    if x.dtype.kind == "i" and name in ("LogSum", "LogSumExp"):
        raise UnsupportedError("the logarithm of integers")
    result = _REDUCTIONS[name](n.g, x, chosen)
    if x.dtype.kind == "i" and name in ("Max", "Min") and not x.size:  # the type's own limit, not an I32's
        limits = np.iinfo(n.types[0])
        result = composites.full(n.g, result.shape, limits.min if name == "Max" else limits.max, "i32")
    return result if keepdims else _without(n.g, result, chosen)


for _name in _REDUCTIONS:
    rule(f"Reduce{_name}", static=[1])(partial(_reduce, _name))


def _position(
    name: str, n: Call, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    n.result_type = "int64"
    found = n.g.reduce(name, n.g.slice(x, axis, step=-1 if select_last_index else 1), axis, bool(keepdims))
    return n.g.map("sub", x.shape[axis] - 1, found) if select_last_index else found


def _scan(name: str, n: Call, x: Value, axis: Array, exclusive: int = 0, reverse: int = 0) -> Value:
    return composites.cumulative(n.g, name, x, int(axis.item()), bool(exclusive), bool(reverse))


def _global_pool(name: str, n: Call, x: Value) -> Value:
    return n.g.reduce(name, x, range(2, len(x.shape)), keepdims=True)


@rule("GlobalLpPool")
def _global_norm(n: Call, x: Value, p: float = 2) -> Value:
    powers = composites.power(n.g, n.g.map("abs", n.g.cast(x, "f32")), p)
    return n.g.cast(composites.power(n.g, _global_pool("sum", n, powers), 1 / p), str(x.dtype))


rule("ArgMax")(partial(_position, "argmax"))
rule("ArgMin")(partial(_position, "argmin"))
rule("CumSum", static=[1])(partial(_scan, "sum"))
rule("CumProd", static=[1])(partial(_scan, "prod"))
rule("GlobalAveragePool")(partial(_global_pool, "mean"))
rule("GlobalMaxPool")(partial(_global_pool, "max"))


@rule("TopK", static=[1])
def _top_k(
    n: Call, x: Value, k: ArrayLike | None = None, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    """The results are always sorted, which is allowed when they need not be."""
    (count,) = integers(k)
    return composites.top_k(n.g, x, count, axis, Ordering.DESCENDING if largest else Ordering(0))


@rule("LpNormalization")
def _normalise(n: Call, x: Value, axis: int = -1, p: int = 2) -> Value:
    length = _REDUCTIONS[f"L{p}"](n.g, x, [axis])
    return n.g.map("div", x, n.g.map("select", n.g.map("eq", length, 0), 1, length))


def _hardmax(g: Graph, x: Value, axis: int) -> Value:
    hot = g.map("eq", g.reduce("argmax", x, axis, keepdims=True), composites.iota(g, x.shape, axis))
    return g.cast(hot, str(x.dtype))


def _along_an_axis(
    function: Callable[[Graph, Value, int], Value], n: Call, x: Value, axis: int | None = None
) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    if n.version >= 13:
        return function(n.g, x, -1 if axis is None else axis)
    rows = n.g.reshape(x, (*x.shape[: 1 if axis is None else axis], -1))
    return n.g.reshape(function(n.g, rows, -1), x.shape)


rule("Softmax")(partial(_along_an_axis, Graph.softmax))
rule("LogSoftmax")(partial(_along_an_axis, composites.log_softmax))
rule("Hardmax")(partial(_along_an_axis, _hardmax))
