"""Reductions by any function. A plain sum, product, maximum or minimum is the Graph's own.

Any other, such as the argmax that arrives with two operands, is applied to whole arrays: to neighbouring
pairs, then to pairs of those, and so on. XLA too takes the function to be associative.
"""

from collections.abc import Sequence

from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.rules.elementwise import is_limit
from tilewright.frontends.hlo.rules.products import Window
from tilewright.frontends.hlo.translator import Translator, Tree, rule
from tilewright.graph import Node, Op, Value, composites, ops
from tilewright.graph.constants import neutral, uniform
from tilewright.kernels.functions import REDUCTIONS
from tilewright.numerics import DType

_PLAIN: dict[Op, str] = {ops.Map(function): reduction for reduction, function in REDUCTIONS.items()}
_LOGICAL: dict[Op, str] = {ops.Map("or"): "max", ops.Map("and"): "min"}


def reduction_of(nodes: Sequence[Node], pair: Sequence[Value]) -> str | None:
    """Which of the Graph's reductions a function of a pair of scalars is, if it is one."""
    if len(nodes) != 1 or set(nodes[0].operands) != set(pair):
        return None
    return (_PLAIN | _LOGICAL if pair[0].dtype is DType.BOOL else _PLAIN).get(nodes[0].op)


def _plain_reduction(t: Translator, i: Instruction, sources: Sequence[Value]) -> str | None:
    """Which of the Graph's reductions the function is, judged by what it translates to."""
    reduction = None
    if len(sources) == 1:
        trial, dtype = t.aside(), sources[0].dtype
        pair = [trial.g.input(name, (), str(dtype)) for name in ("earlier", "later")]
        reduction = reduction_of(trial.finished(trial.lift(i.called[0], pair)).nodes, pair)
        if is_limit(i.operands[1]) and reduction not in ("max", "min"):
            raise UnsupportedError(f"{i.opcode} from a constant that needs more than 32 bits")
    return reduction


def _from_start(t: Translator, reduction: str, result: Value, start: Value) -> Value:
    idle = uniform(start) == neutral(reduction, result.dtype)
    return result if idle else t.g.map(REDUCTIONS[reduction], start, result)


def _folded(
    t: Translator, i: Instruction, sources: Sequence[Value], starts: Sequence[Value], axes: Sequence[int]
) -> Tree:
    shape = [size for axis, size in enumerate(sources[0].shape) if axis not in axes]
    results = starts
    if sources[0].size:
        folded = composites.fold(t.g, lambda *pairs: t.lift(i.called[0], pairs), sources, axes)
        results = t.lift(i.called[0], [*starts, *folded])
    whole = tuple(t.g.broadcast(result, shape) for result in results)
    return whole if i.type == "tuple" else whole[0]


@rule("reduce")
def reduce(t: Translator, i: Instruction, *operands: Value) -> Tree:
    sources, starts, axes = (
        operands[: len(operands) // 2],
        operands[len(operands) // 2 :],
        list(i.proto.dimensions),
    )
    if not sources[0].size and any(map(is_limit, i.operands)):
        raise UnsupportedError("an empty reduce from a constant that needs more than 32 bits")
    if reduction := _plain_reduction(t, i, sources):
        return _from_start(t, reduction, t.g.reduce(reduction, sources[0], axes), starts[0])
    return _folded(t, i, sources, starts, axes)


@rule("reduce-window")
def reduce_window(t: Translator, i: Instruction, *operands: Value) -> Tree:
    g, window = t.g, Window.of(i)
    sources, starts, shape = operands[: len(operands) // 2], operands[len(operands) // 2 :], operands[0].shape
    if any(map(is_limit, i.operands)):
        occupied = composites.reduce_window(g, "max", composites.full(g, shape, True, "bool"), *window)
        if occupied.data is None or not occupied.data.all():
            raise UnsupportedError("an empty window from a constant that needs more than 32 bits")
    if not (reduction := _plain_reduction(t, i, sources)):
        views = [composites.window_view(g, x, *window, fill) for x, fill in zip(sources, starts, strict=True)]
        return _folded(t, i, views, starts, range(len(shape), 2 * len(shape)))
    if running := _running(window, shape):
        result = composites.cumulative(g, reduction, sources[0], running[0], reverse=running[1])
    else:
        result = composites.reduce_window(g, reduction, sources[0], *window)
    return _from_start(t, reduction, result, starts[0])


def _running(window: Window, shape: Sequence[int]) -> tuple[int, bool] | None:
    """The axis of windows that each reach to one end of it, as a cumsum's do, and whether it is the last."""
    ones = [1] * len(shape)
    for axis, length in enumerate(shape):
        for reverse in (False, True):
            sizes, padding = ones.copy(), [(0, 0)] * len(shape)
            sizes[axis], padding[axis] = length, (0, length - 1) if reverse else (length - 1, 0)
            if window == (sizes, ones, padding, ones, ones):
                return axis, reverse
    return None


@rule("map")
def map_elements(t: Translator, i: Instruction, *operands: Value) -> Value:
    return t.g.broadcast(t.lift(i.called[0], operands)[0], i.shape)
