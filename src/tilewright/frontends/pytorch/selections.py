"""Give a fixed length to rows that a mask selects, where they only end in a scatter.

Graph networks drop some edges with `edges[:, keep]`, and mixtures of experts pick tokens with `x[mask]` or
`torch.where(mask)`. How many are left depends on data. But if each row is then worked on by itself, and at
last added or written at a position, then all rows can be kept, and those not selected sent to a spare place:

    kept = edges[keep]                           positions = where(keep, edges, n)
    out.index_add(0, kept, f(kept))      →       pad(out).index_add(0, positions, f(edges))[:n]

A graph that does anything else with such rows is left as it is, and so is refused later.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilewright.arrays import shape_along
from tilewright.frontends.pytorch.nodes import are_equal, autocast_of, is_written_after, name_of, source_of

aten = torch.ops.aten


def _names(text: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in text.split())


_RESHAPES = _names("view reshape _unsafe_view flatten unflatten view_as reshape_as")
_TEMPLATES = _names("zeros ones full empty new_zeros new_ones new_full new_empty")
_LOOK_UPS = _names("index index_select embedding")
_ALONG_ONE_AXIS = _names("softmax _softmax log_softmax _log_softmax")
_BY_ROWS = _names(
    "alias clone contiguous detach to _to_copy type_as dropout where masked_fill leaky_relu gelu elu "
    "softplus floor_divide zeros_like ones_like full_like fill unsqueeze squeeze expand expand_as permute "
    "transpose t numpy_T select slice unbind split split_with_sizes chunk stack cat sum mean amax amin "
    "linalg_vector_norm linear matmul mm addmm layer_norm rms_norm bmm repeat max min var std glu prelu "
    "hardswish log_sigmoid"
)
"""These, and pointwise operations, keep rows apart whenever their result still has the rows' axis."""
_SCATTERS = _names("index_add index_reduce index_copy scatter scatter_add scatter_reduce")
_SELECTIONS = (aten.nonzero.default, aten.nonzero_numpy.default, aten.where.default)


class _NotByRowsError(Exception):
    """The graph does something that needs the selected rows to lie together."""


class _Length(NamedTuple):
    """What stands for a length that depends on data."""

    size: int
    is_selected: Node  # a vector of `size` booleans
    source: object  # the mask, or the lengths that were joined


def with_fixed_lengths(graph: torch.fx.Graph, results: list[Any]) -> tuple[torch.fx.Graph, list[Any]]:
    """A graph and its results, with no length that depends on a mask if that can be."""
    selections = [x for x in graph.nodes if x.target in (*_SELECTIONS, aten.index.Tensor) and _is_ragged(x)]
    if not selections:
        return graph, results
    if any(map(_is_ragged, results)):
        _explain(graph, "the model returns them")
        return graph, results
    rewriting = _Rewriting()
    try:
        with torch.no_grad(), _examples(selections[0])[0].fake_mode:
            for node in graph.nodes:
                rewriting.add(node)
        return rewriting.graph, list(rewriting.new(results))
    except _NotByRowsError:
        obstacle = rewriting.origin
        _explain(graph, f"{name_of(obstacle.target)} at {source_of(obstacle)} is not known to do that")
        return graph, results


def why_ragged(node: Node) -> str:
    """Why a node is refused, if a shape that it gives depends on data. Otherwise nothing."""
    return "a shape that depends on data" + node.meta.get("obstacle", "") if _is_ragged(node) else ""


def _explain(graph: torch.fx.Graph, obstacle: str) -> None:
    for node in filter(_is_ragged, graph.nodes):
        node.meta["obstacle"] = (
            " (the rows that one mask selects must each be worked on alone, and then be added or written at "
            f"positions, but {obstacle})"
        )


def _examples(node: Any) -> list[Any]:
    return pytree.tree_leaves(node.meta.get("val")) if isinstance(node, Node) else []


def _expression(size: Any) -> Any:
    """A size as a number, or as a formula in the lengths that depend on data."""
    if not isinstance(size, torch.SymInt):
        return size
    return int(size.node.expr) if size.node.expr.is_number else size.node.expr


def _open_axes(example: Any) -> list[int]:
    sizes = example.shape if isinstance(example, torch.Tensor) else ()
    return [axis for axis, size in enumerate(sizes) if not isinstance(_expression(size), int)]


def _is_ragged(node: Any) -> bool:
    return any(map(_open_axes, _examples(node)))


def _require(condition: object) -> None:
    if not condition:
        raise _NotByRowsError


def _axis_of(example: torch.Tensor) -> int:
    """The axis of the selected rows."""
    axes = _open_axes(example)
    _require(len(axes) == 1)
    return axes[0]


def _is_mask(node: Node | None) -> bool:
    return node is not None and node.meta["val"].dtype is torch.bool


def _unreshaped(mask: Node) -> Node:
    """The tensor that a mask was reshaped from, which selects the same rows in the same order."""
    if name_of(mask.target) not in _RESHAPES:
        return mask
    source = mask.all_input_nodes[0]
    if mask.target is aten.view.dtype or is_written_after(source, mask) or is_written_after(mask, mask):
        return mask
    return _unreshaped(source)


class _Rewriting:
    def __init__(self) -> None:
        self.graph = torch.fx.Graph()
        self._known: dict[Node, Any] = {}
        self._counts: set[Node] = set()  # the numbers that are computed from lengths
        self._lengths: dict[Any, _Length] = {}  # by their expressions
        self.origin: Any = None  # the node that is being rewritten

    def new(self, arguments: Any) -> Any:
        """What stands for some arguments."""
        used: list[Node] = []
        torch.fx.map_arg(arguments, used.append)
        _require(self._counts.isdisjoint(used))
        return torch.fx.map_arg(arguments, self._known.__getitem__)

    def add(self, node: Node) -> None:
        self.origin = node
        name, inputs = name_of(node.target), node.all_input_nodes
        takes_rows, takes_counts = any(map(_is_ragged, inputs)), not self._counts.isdisjoint(inputs)
        if not (takes_rows or takes_counts or _is_ragged(node)):
            self._known[node] = self.graph.node_copy(node, self._known.__getitem__)
        elif not any(isinstance(x, torch.Tensor) for x in _examples(node)):
            # A length, or an assertion. Only a shape may use one, and the result's own shape then serves.
            _require(name.startswith(("operator.", "aten.sym_", "aten._assert")))
            self._counts.add(node)
        elif node.target in _SELECTIONS and not takes_rows:
            self._known[node] = self._positions(node)
        elif name == "aten.index" and not takes_rows:
            self._known[node] = self._selected(node, *node.args)
        elif name.rstrip("_") in _SCATTERS or name.rstrip("_") == "aten.index_put":
            self._known[node] = self._scattered(node)
        else:
            self._known[node] = self._by_rows(node)

    def _call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        node = self.graph.call_function(target, args, kwargs)
        node.meta = {key: x for key, x in self.origin.meta.items() if key != "unbacked_bindings"}
        examples: Any = torch.fx.map_arg((args, kwargs), lambda x: x.meta["val"])
        with autocast_of(node):
            node.meta["val"] = target(*examples[0], **examples[1])
        return node

    def _length(self, example: torch.Tensor) -> _Length:
        expression = _expression(example.shape[_axis_of(example)])
        _require(expression in self._lengths)
        return self._lengths[expression]

    def _define(self, example: torch.Tensor, is_selected: Node, source: object) -> None:
        """Lengths that are equal must have one source, or their rows would not line up."""
        alike = (x for x in self._lengths.values() if are_equal(x.source, source))
        length = next(alike, _Length(is_selected.meta["val"].numel(), is_selected, source))
        expression = _expression(example.shape[_axis_of(example)])
        _require(self._lengths.setdefault(expression, length) is length)

    def _flags(self, mask: Any) -> Node:
        """A mask as a vector. One that changes in place would select other rows later."""
        _require(not is_written_after(mask, self.origin))
        return self._call(aten.reshape.default, self._call(aten.ne.Scalar, self.new(mask), 0), [-1])

    def _where_selected(self, is_selected: Node, x: Node, axis: int, otherwise: Any) -> Node:
        shape = list(shape_along(axis, x.meta["val"].ndim))
        condition = self._call(aten.reshape.default, is_selected, shape)
        return self._call(
            aten.where.self if isinstance(otherwise, Node) else aten.where.ScalarOther,
            condition,
            x,
            otherwise,
        )

    # Where selected rows come from

    def _positions(self, node: Node) -> Any:
        """Of every element of the mask, as `nonzero` or `where` gives those that are true."""
        mask: Any = node.args[0]
        self._define(_examples(node)[0], self._flags(mask), _unreshaped(mask))
        shape = list(mask.meta["val"].shape)
        numbers = self._call(aten.arange.default, math.prod(shape), device=mask.meta["val"].device)
        each = [
            self._call(
                aten.remainder.Scalar,
                self._call(aten.floor_divide.default, numbers, math.prod(shape[a + 1 :])),
                size,
            )
            for a, size in enumerate(shape)
        ]
        return self._call(aten.stack.default, each, 1) if node.target is aten.nonzero.default else each

    def _selected(self, node: Node, x: Any, indices: Any) -> Node:
        *before, mask = indices
        _require(_is_mask(mask) and not any(before))
        axis, is_selected = len(before), self._flags(mask)
        self._define(node.meta["val"], is_selected, _unreshaped(mask))
        rows = self._call(aten.flatten.using_ints, self.new(x), axis, axis + mask.meta["val"].ndim - 1)
        if x.meta["val"].dtype in (torch.int32, torch.int64):  # which may be positions that are not valid
            return self._where_selected(is_selected, rows, axis, 0)
        return self._call(aten.clone.default, rows)

    # What is done with them

    def _by_rows(self, node: Node) -> Any:
        name = name_of(node.target).rstrip("_")
        args, first = list(node.args), node.args[0]
        if node.target is operator.getitem and isinstance(self._known[node.all_input_nodes[0]], list):
            return self.new(first)[args[1]]
        if name == "aten.cat":
            self._join(node, *args)
        if not all(map(_open_axes, _examples(node))):
            _require(name in _TEMPLATES)
        elif not (node.target is operator.getitem or name in _TEMPLATES):
            _require(self._keeps_rows_apart(node, name))
        if name in (*_TEMPLATES, "aten.view", "aten.reshape", "aten._unsafe_view", "aten.expand"):
            example = node.meta["val"]
            shape = [
                self._length(example).size if a in _open_axes(example) else int(n)
                for a, n in enumerate(example.shape)
            ]
            args[1 if isinstance(first, Node) else 0] = shape
        return self._call(node.target, *self.new(args), **self.new(node.kwargs))

    def _keeps_rows_apart(self, node: Node, name: str) -> bool:
        """Of an operation whose results all have an axis of selected rows."""
        operands = [x for each in node.all_input_nodes for x in _examples(each) if _open_axes(x)]
        lengths = {self._length(x).is_selected for x in (*operands, *_examples(node))}
        if name != "aten.cat" and len(lengths) > 1:
            return False
        first: Any = node.args[0]
        if name in _RESHAPES:
            before = [math.prod(x.shape[: _axis_of(x)]) for x in (first.meta["val"], node.meta["val"])]
            return bool(before[0] == before[1])
        if name in _LOOK_UPS:
            return not _is_ragged(first) and not any(map(_is_mask, node.all_input_nodes[1:]))
        if name == "aten.einsum":  # with two operands of rows, it could sum over the rows of one
            return sum(map(_is_ragged, pytree.tree_leaves(node.args))) == 1
        if name in _ALONG_ONE_AXIS:
            axis: Any = node.args[1]
            return bool(axis % first.meta["val"].ndim != _axis_of(first.meta["val"]))
        return name in _BY_ROWS or torch.Tag.pointwise in getattr(node.target, "tags", ())

    def _join(self, node: Node, parts: Any, axis: Any = 0) -> None:
        """Joining along the rows' own axis makes a new length."""
        result = node.meta["val"]
        axis = node.kwargs.get("dim", axis) % result.ndim
        if axis != _axis_of(result):
            return
        examples = [x.meta["val"] for x in parts if x.meta["val"].ndim == result.ndim]
        flags = [
            self._length(x).is_selected
            if _open_axes(x)
            else self._call(aten.ones.default, [x.shape[axis]], dtype=torch.bool, device=x.device)
            for x in examples
        ]
        if len(flags) > 1:
            self._define(
                result, self._call(aten.cat.default, flags), [_expression(x.shape[axis]) for x in examples]
            )

    # Where they end

    def _scattered(self, node: Node) -> Node:
        name, table = name_of(node.target), node.args[0]
        args: Any = node.args[1:]
        _require(not _is_ragged(table))
        overload = getattr(node.target, "_overloadname", "")
        target = getattr(getattr(aten, name.removeprefix("aten.").rstrip("_")), overload)
        if target is not aten.index_put.default:
            result = self._with_spare_place(node, target, table, *args)
        elif any(map(_is_mask, args[0])):
            result = self._put_by_mask(table, *args)
        else:
            result = self._put_at_positions(table, *args)
        return self._call(aten.copy_.default, self.new(table), result) if name.endswith("_") else result

    def _diverted(self, positions: Node, spare: int) -> Node:
        """Positions with `spare` for the rows not selected. What was broadcast stays so, which is quicker."""
        axis, x = _axis_of(positions.meta["val"]), self.new(positions)
        whole = x.meta["val"]
        for other in range(whole.ndim):
            if other != axis and not whole.stride(other):
                x = self._call(aten.slice.Tensor, x, other, 0, 1)
        x = self._where_selected(self._length(positions.meta["val"]).is_selected, x, axis, spare)
        return self._call(aten.expand.default, x, list(whole.shape))

    def _padded(self, table: Any, axis: int) -> Node:
        last = self._call(aten.slice.Tensor, self.new(table), axis, -1, None)
        return self._call(aten.cat.default, [self.new(table), last], axis)

    def _cropped(self, table: Node, axis: int) -> Node:
        return self._call(aten.contiguous.default, self._call(aten.slice.Tensor, table, axis, 0, -1))

    def _with_spare_place(
        self, node: Node, target: Any, table: Any, axis: Any, index: Any, *others: Any
    ) -> Node:
        positions = self._diverted(index, table.meta["val"].shape[axis])
        self._require_alike(index, others[0])
        result = self._call(
            target, self._padded(table, axis), axis, positions, *self.new(others), **self.new(node.kwargs)
        )
        return self._cropped(result, axis)

    def _require_alike(self, index: Node, values: Any) -> None:
        if isinstance(values, Node):
            _require(self._length(values.meta["val"]) is self._length(index.meta["val"]))

    def _put_at_positions(self, table: Any, indices: Any, values: Any, accumulate: Any = False) -> Node:
        axis = next(axis for axis, x in enumerate(indices) if x is not None)
        size, first = table.meta["val"].shape[axis], indices[axis]
        if _is_ragged(values):
            self._require_alike(first, values)
        is_negative = self._call(aten.lt.Scalar, self.new(first), 0)
        shift = self._call(aten.mul.Tensor, is_negative, -1)  # the end has moved by the spare place
        positions = self._call(aten.add.Tensor, self.new(first), shift)
        example = first.meta["val"]
        positions = self._where_selected(
            self._length(example).is_selected, positions, _axis_of(example), size
        )
        indices = [positions if a == axis else self.new(x) for a, x in enumerate(indices)]
        result = self._call(
            aten.index_put.default, self._padded(table, axis), indices, self.new(values), accumulate
        )
        return self._cropped(result, axis)

    def _put_by_mask(self, table: Any, indices: Sequence[Any], values: Any, accumulate: Any = False) -> Node:
        """`table[mask] = values`, where the values come from rows that the same mask selected."""
        length, rank = self._length(values.meta["val"]), indices[-1].meta["val"].ndim
        _require(len(indices) == 1 and are_equal(_unreshaped(indices[0]), length.source))
        _require(_axis_of(values.meta["val"]) == 0)
        old = self._call(aten.flatten.using_ints, self.new(table), 0, rank - 1)
        _require(old.meta["val"].ndim == values.meta["val"].ndim)
        new = self._call(aten.add.Tensor, old, self.new(values)) if accumulate else self.new(values)
        rows = self._where_selected(length.is_selected, new, 0, old)
        return self._call(aten.reshape.default, rows, list(table.meta["val"].shape))
