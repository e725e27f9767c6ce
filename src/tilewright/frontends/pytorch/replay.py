"""Replaying operations through PyTorch's functionalisation, and recording what comes out of it.

Each tensor of the model has three forms here:

| Form | Made by | Purpose |
|---|---|---|
| fake | The operation itself | Has eager mode's strides, which decide whether a `reshape` makes a view |
| functional | Functionalisation | Knows its views, and which writes have reached them |
| example | The recorder | Is the shape and type of one node of the pure graph, and never changes |
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Node
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.nodes import autocast_of, is_written_after, name_of
from tilewright.frontends.pytorch.sparse import is_sparse
from tilewright.frontends.pytorch.tensors import empty_like_exactly, extent, memory_order
from tilewright.frontends.refusals import unsupported

aten = torch.ops.aten

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)

_NEVER_VIEWS = {
    *(f"aten.{x}" for x in ("batch_norm", "conv2d", "layer_norm", "linear", "scaled_dot_product_attention")),
    *(f"aten.{x}" for x in ("gru", "lstm", "rnn_relu", "rnn_tanh")),
}
"""Common composite operations that would be slow to try."""

_RESHAPES = (aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default)
"""These need an operand with particular strides, which a constant in the pure graph may not have."""


def writes(operation: Any) -> bool:
    return hasattr(operation, "_schema") and bool(operation._schema.is_mutable)


def is_composite(operation: Any) -> bool:
    """Whether PyTorch implements an operation by calling others."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if not isinstance(operation, torch._ops.OpOverload) or not torch._C._dispatch_has_kernel(
        operation.name()
    ):
        return False
    return torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), key)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def written_by(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that an operation writes to."""
    parameters = operation._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return _tensors([given.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write])


def _example_result(operation: Any, args: Any, kwargs: Any) -> Any:
    """Run an operation on fake tensors. A position that is data does not decide a shape, so 0 stands in."""
    if operation in (aten.select.int, aten.select_copy.int, aten.select_scatter.default):
        args = pytree.tree_map_only(torch.SymInt, lambda _: 0, args)
    return operation(*args, **kwargs)


class _Recorder(TorchDispatchMode):
    """Lies beneath functionalisation, and appends the pure operations that come out of it to a graph."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = torch.fx.Graph()
        self.origin: dict[str, Any] = {}  # the metadata of the node that is being replayed
        self._nodes: dict[object, Node] = {}  # by `_key` of the node's example, which the node keeps alive

    def __torch_dispatch__(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        example = _example_result(operation, args, kwargs or {})
        if _tensors(example):
            self.append(_without_copying(operation), args, kwargs or {}, example)
        return example

    def append(self, target: Any, args: Any, kwargs: Any, example: Any) -> None:
        if target in _RESHAPES:
            target, args = aten.reshape.default, args[:2]
        args, kwargs = self.nodes_for((tuple(args), dict(kwargs)))
        self.define(self.graph.create_node("call_function", target, args, kwargs, "pure"), example)

    def define(self, node: Node, example: Any) -> None:
        node.meta = self.origin | {"val": example}
        if isinstance(example, list | tuple):
            for position, item in enumerate(example):
                self.define(self.graph.call_function(operator.getitem, (node, position)), item)
        elif isinstance(example, (torch.Tensor, *_SYMBOLS)):
            self._nodes.setdefault(self._key(example), node)

    def knows(self, example: torch.Tensor) -> bool:
        return self._key(example) in self._nodes

    def nodes_for(self, examples: Any) -> Any:
        return pytree.tree_map_only((torch.Tensor, *_SYMBOLS), lambda x: self._nodes[self._key(x)], examples)

    @staticmethod
    def _key(example: Any) -> object:
        return example.node._expr if isinstance(example, _SYMBOLS) else id(example)


def _without_copying(operation: Any) -> Any:
    """`slice` for `slice_copy`, and so on. In a graph without writes, a view is as good as a copy."""
    if torch.Tag.view_copy not in operation.tags:
        return operation
    view = getattr(aten, operation.overloadpacket.__name__.removesuffix("_copy"))
    return getattr(view, operation._overloadname, None) or getattr(view, view.overloads()[0])


@dataclass
class _Memory:
    """A block of memory, and the tensor that it was allocated for."""

    owner: torch.Tensor  # a functional tensor
    layout: torch.Tensor  # a fake tensor with the owner's first shape, strides and offset


@dataclass
class _Tracked:
    """What is known of one fake tensor.

    Functionalisation cannot write through `as_strided`. It writes through `expand` and `unfold` with sums,
    as it would for a gradient, which is not exact. Such a tensor has no functional form: it is read from
    its memory, and written to it, by its strides.
    """

    fake: torch.Tensor
    functional: torch.Tensor | None
    memory: _Memory
    repeats: bool = False  # it was made by `expand` or `unfold`, or is a view of such a tensor
    moves: bool = False  # its offset depends on data


class Replay(TorchDispatchMode):
    """Runs operations on fake tensors, as eager mode would, and repeats them on functional tensors.

    As a dispatch mode, it sees the plain views and writes that composite operations are made of.
    """

    def __init__(self) -> None:
        super().__init__()
        self.recorder = _Recorder()
        self._tracked: dict[int, _Tracked] = {}
        self._placeholders: list[tuple[Node, Any]] = []

    @classmethod
    @contextmanager
    def begin(cls, nodes: Any) -> Iterator["Replay"]:
        examples = (_tensors(node.meta.get("val")) for node in nodes)
        mode = detect_fake_mode(next(filter(None, examples), [])) or FakeTensorMode()
        symbols: AbstractContextManager[None] = nullcontext()
        if mode.shape_env:
            symbols = mode.shape_env.ignore_fresh_unbacked_symbols()
        with torch.inference_mode(False), torch.no_grad(), mode, symbols:
            yield cls()

    def placeholder(self, node: Node, contiguous: bool = False) -> Any:
        example = node.meta.get("val")
        if contiguous:
            fake = pytree.tree_map_only(torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype), example)
        else:
            fake = pytree.tree_map_only(torch.Tensor, _fake_like, example)
        self.recorder.origin = node.meta
        placeholder = self.recorder.graph.placeholder(node.name)
        self.recorder.define(placeholder, self._allocate(fake, None if contiguous else example))
        self._placeholders.append((placeholder, fake))
        return fake

    def call(self, node: Node, args: Any, kwargs: Any) -> Any:
        """Replay one node of the traced graph, and give its fake result."""
        operation: Any = node.target
        self.recorder.origin = node.meta
        if operation is operator.getitem:
            return args[0][args[1]]
        with autocast_of(node):
            if not _reads_or_makes_a_sparse_tensor(node) and _touches_its_arguments(node, args, kwargs):
                with self:
                    return operation(*args, **kwargs)
        fake = pytree.tree_map_only(torch.Tensor, _fake_like, node.meta.get("val"))
        return self._record_new(operation, args, kwargs, fake, node.meta.get("val"))

    def nodes_for(self, fakes: Any) -> Any:
        """The nodes of the pure graph that hold what some fake tensors hold now."""
        return self.recorder.nodes_for(self._contents(fakes))

    def changed(self) -> dict[int, Node]:
        """The last contents of each placeholder that has been written to, by its position."""
        changed = {}
        for position, (placeholder, fake) in enumerate(self._placeholders):
            if not isinstance(fake, torch.Tensor):
                continue
            if fake.shape != placeholder.meta["val"].shape:
                raise unsupported({"changing the shape of an input in place": [placeholder.name]})
            last = self.recorder.nodes_for(self._unwrapped(self._tracked[id(fake)].memory.owner))
            if last is not placeholder:
                changed[position] = last
        return changed

    def __torch_dispatch__(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operation.namespace == "prim":  # a question, such as which device a tensor is on
            return operation(*args, **kwargs)
        # Functionalisation is switched off inside a dispatch mode.
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Functionalize, False):
            if operation in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
                return self._record_new(torch.tensor, (args[0].tolist(),), {"dtype": args[0].dtype}, None)
            if torch.Tag.inplace_view in operation.tags:
                return self._change_view(operation, args, kwargs)
            if operation in (aten.as_strided_copy.default, aten.as_strided_scatter.default):
                return self._on_a_strided_copy(operation, args, kwargs)
            if writes(operation):
                return self._write(operation, args, kwargs)
            if operation.is_view:
                return self._view(operation, args, kwargs)
            return self._record_new(operation, args, kwargs, operation(*args, **kwargs))

    # New tensors

    def _record_new(self, operation: Any, args: Any, kwargs: Any, fake: Any, traced: Any = None) -> Any:
        if operation is torch.tensor:
            fake = operation(*args, **kwargs)
        args, kwargs = self._contents((args, kwargs))
        self.recorder.append(operation, args, kwargs, self._allocate(fake, traced))
        return fake

    def _allocate(self, fakes: Any, traced: Any) -> Any:
        """Give each fake tensor its own memory. The result has the examples that the recorder will see.

        Making a fake tensor is slow, so the example from the traced graph is used where it will do.
        """
        will_do = isinstance(traced, FakeTensor) and not traced.is_inference() and not traced.requires_grad

        def allocate(fake: torch.Tensor) -> torch.Tensor:
            example = traced if will_do and not self.recorder.knows(traced) else _fake_like(fake)
            functional = torch._to_functional_tensor(example)
            self._tracked[id(fake)] = _Tracked(fake, functional, _Memory(functional, example))
            return example

        return pytree.tree_map_only(torch.Tensor, allocate, fakes)

    def _contents(self, fakes: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, self._unwrapped, self._functional(fakes))

    def _functional(self, fakes: Any) -> Any:
        def functional(fake: torch.Tensor) -> Any:
            tracked = self._tracked[id(fake)]
            if tracked.functional is not None:
                return tracked.functional
            place = self._place(tracked)
            with self.recorder:
                return aten.as_strided_copy(*place)

        return pytree.tree_map_only(torch.Tensor, functional, fakes)

    def _unwrapped(self, functional: torch.Tensor) -> torch.Tensor:
        """The example for a functional tensor's contents, after all the writes so far."""
        with self.recorder:
            torch._functionalize_sync(functional)
        return torch._from_functional_tensor(functional)

    # Views

    def _view(self, operation: Any, args: Any, kwargs: Any) -> Any:
        source, fakes = self._tracked[id(args[0])], _example_result(operation, args, kwargs)
        views: Sequence[torch.Tensor | None] = [None] * len(_tensors(fakes))
        if source.functional is not None and operation is not aten.as_strided.default:
            with self.recorder:
                views = _tensors(operation(*self._functional(args), **kwargs))
        repeats = source.repeats or operation in (aten.expand.default, aten.unfold.default)
        moves = source.moves or any(isinstance(x, torch.SymInt) for x in args)
        for fake, view in zip(_tensors(fakes), views, strict=True):
            self._tracked[id(fake)] = _Tracked(fake, view, source.memory, repeats, moves)
        return fakes

    def _place(self, tracked: _Tracked) -> tuple[Any, ...]:
        """A tensor's memory as a functional vector, and its shape, strides and offset in that."""
        fake, layout = tracked.fake, tracked.memory.layout
        order, offset = memory_order(layout), fake.storage_offset() - layout.storage_offset()
        inside = 0 <= offset <= layout.numel() - extent(fake)
        if tracked.moves or not inside or not layout.permute(order).is_contiguous():
            raise UnsupportedError("a view by strides that may reach outside its tensor")
        with self.recorder:
            return tracked.memory.owner.permute(order).view(-1), fake.shape, fake.stride(), offset

    def _change_view(self, operation: Any, args: Any, kwargs: Any) -> torch.Tensor:
        """An operation such as `unsqueeze_`, which changes a tensor's shape and not its contents."""
        fake, name = args[0], operation.overloadpacket.__name__.removesuffix("_")
        if name == "resize" and not fake.numel():  # as for an empty tensor that is given as `out`
            operation(*args, **kwargs)
            return self._record_new(aten.empty.memory_format, [fake.shape], {"dtype": fake.dtype}, fake)  # type: ignore[no-any-return]
        twin = getattr(getattr(aten, name, None), operation._overloadname, None)
        if not (twin and twin.is_view):
            raise UnsupportedError("giving a tensor other memory")
        view = self._tracked[id(self._view(twin, args, kwargs))]
        self._tracked[id(fake)] = _Tracked(fake, view.functional, view.memory, view.repeats, view.moves)
        return operation(*args, **kwargs)  # type: ignore[no-any-return]

    def _on_a_strided_copy(self, operation: Any, args: Any, kwargs: Any) -> torch.Tensor:
        """The pure forms of `as_strided`, in terms of the view."""
        with self:
            if operation is aten.as_strided_copy.default:
                return aten.as_strided(*args, **kwargs).clone()  # type: ignore[no-any-return]
            tensor, values, *place = args
            copy = empty_like_exactly(tensor).copy_(tensor)
            aten.as_strided(copy, *place, **kwargs).copy_(values)
            return copy

    # Writes

    def _write(self, operation: Any, args: Any, kwargs: Any) -> Any:
        targets = [self._tracked[id(x)] for x in written_by(operation, args, kwargs)]
        shapes = [target.fake.shape for target in targets]
        for target in targets:
            if target.repeats:
                target.functional = None
        functional_args, functional_kwargs = self._functional((args, kwargs))
        result = operation(*args, **kwargs)
        with self.recorder:
            outputs = operation(*functional_args, **functional_kwargs)
        written = written_by(operation, functional_args, functional_kwargs)
        for target, shape, functional in zip(targets, shapes, written, strict=True):
            contents = self._unwrapped(functional)
            if target.fake.shape != shape:  # an `out` that was resized
                target.functional = torch._to_functional_tensor(contents)
                target.memory = _Memory(target.functional, _fake_like(target.fake))
            elif target.functional is None:
                vector, *place = self._place(target)
                with self.recorder:
                    vector.copy_(aten.as_strided_scatter(vector, functional, *place))
        for fake, output in zip(_tensors(result), _tensors(outputs), strict=True):
            self._tracked.setdefault(id(fake), _Tracked(fake, output, _Memory(output, _fake_like(fake))))
        return result


def _reads_or_makes_a_sparse_tensor(node: Node) -> bool:
    """A sparse tensor has no strides to follow, so neither it nor what it is made of may change."""
    is_made = is_sparse(node.meta.get("val"))
    parts = [x for x in node.all_input_nodes if is_made or is_sparse(x.meta.get("val"))]
    if parts and (writes(node.target) or any(is_written_after(x, node) for x in parts)):
        raise UnsupportedError("changing a sparse tensor in place")
    return bool(parts)


def _fake_like(tensor: torch.Tensor) -> torch.Tensor:
    if is_sparse(tensor):
        return torch.empty(tensor.shape, dtype=tensor.dtype)  # only its shape and type are used
    if isinstance(offset := tensor.storage_offset(), int) and offset:
        return empty_like_exactly(tensor)
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)


def _touches_its_arguments(node: Node, args: Any, kwargs: Any) -> bool:
    """Whether an operation writes to an argument, returns a view of one, or depends on one's strides.

    The schema of a composite operation may not say: `dropout` and `einsum` can return views. So it is tried.
    """
    operation: Any = node.target
    if not isinstance(operation, torch._ops.OpOverload):
        return False
    if writes(operation) or "as_strided" in name_of(operation):
        return True
    if name_of(operation) in _NEVER_VIEWS or not _tensors(node.meta.get("val")):
        return False
    if not is_composite(operation):
        return bool(operation.is_view)
    memories = {x.untyped_storage() for x in _tensors((args, kwargs))}
    return any(x.untyped_storage() in memories for x in _tensors(operation(*args, **kwargs)))
