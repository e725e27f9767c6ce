"""Build the Graph of an exported program.

The program is first functionalised, so that every operation is pure. PyTorch itself then computes whatever
does not depend on an input, such as masks and position tables. Each other operation has a rule, or is
decomposed into operations that have. All that remain are refused in a single error.
"""

import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilewright.bounds import MOST_COMPUTED, BeyondBoundsError, check_shape
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.integers import IntegerGraph
from tilewright.frontends.pytorch.functionalise import Pure, decompose, functionalise
from tilewright.frontends.pytorch.meta import lacks_values, name_results, stand_in
from tilewright.frontends.pytorch.nodes import autocast_of, label_of, name_of, place_of, source_of
from tilewright.frontends.pytorch.operands import Operands, has_complex_numbers, is_only_narrowed
from tilewright.frontends.pytorch.rules import COMPLEX_RULES, RULES
from tilewright.frontends.pytorch.selections import why_ragged
from tilewright.frontends.pytorch.sparse import CONSTRUCTOR, SparseMatrix, is_sparse, sparse_operation
from tilewright.frontends.pytorch.tensors import Place, as_numpy, overlapping, type_name
from tilewright.frontends.pytorch.user_kernels import tied_rule
from tilewright.frontends.refusals import unsupported
from tilewright.graph import Graph, Value, composites
from tilewright.graph.composites.complex_numbers import from_pairs

_REFUSED = object()
"""Stands for the result of an operation that has been refused."""

_TEMPLATES = {
    **{f"aten.{name}_like": 0 for name in ("zeros", "ones", "full", "empty")},
    **{f"aten.new_{name}": 0 for name in ("zeros", "ones", "full", "empty", "empty_strided")},
    **{f"aten.{name}_as": 1 for name in ("type", "expand", "view", "reshape")},
    "aten.fill": 0,
    "aten.zero": 0,
    "aten.copy": 0,
}
"""Operations that use only the shape and type of one argument, and its position."""

_CHANGES = (OutputKind.USER_INPUT_MUTATION.name, OutputKind.BUFFER_MUTATION.name, "PARAMETER_MUTATION")
"""The kinds of output by which a program that is already functional says what it changes."""


class Translated(NamedTuple):
    graph: Graph  # its outputs are the program's own, and then the changed inputs
    changed: list[str]  # the names of the inputs that the program changes in place
    state: list[torch.Tensor]  # the stored tensors that stay on the chip, and change there


def translate(exported: ExportedProgram, shared_state: Collection[Hashable] = ()) -> Translated:
    """A stored tensor that the program changes, or whose key is in `shared_state`, becomes state."""
    pure, translation = functionalise(exported.graph_module), _Translation()
    placeholders = pure.graph.find_nodes(op="placeholder")
    names, stored = _arguments_of(exported)
    results, changed = _results_of(exported, pure, names)
    returned = {x for x in [*results, *changed.values()] if isinstance(x, Node)}
    used = {
        i: x
        for i, x in stored.items()
        if i in changed or placeholders[i].users or placeholders[i] in returned
    }
    state = _state_among(used, changed, shared_state)
    for position, other in overlapping(state, used):
        translation.refuse(f"changing a tensor that shares memory with {names[other]}", names[position])

    arguments = []
    for position, (node, name) in enumerate(zip(placeholders, names, strict=True)):
        if position in state:
            arguments.append(translation.state(state[position], name))
        elif position in stored:
            translation.operands.names[node] = name
            arguments.append(stored[position])
        else:
            arguments.append(translation.input(node, name))
    translation.walk(pure, arguments)
    changed_inputs = sorted(changed.keys() - stored.keys())
    for result in [*results, *(changed[position] for position in changed_inputs)]:
        translation.output(result)
    if translation.refusals:
        raise unsupported(translation.refusals)
    for position in sorted(changed.keys() & state.keys()):
        contents = translation.operands.value(changed[position], state[position].dtype)
        translation.graph.update_state(arguments[position], contents)
    return Translated(translation.graph, [names[i] for i in changed_inputs], list(state.values()))


def _arguments_of(exported: ExportedProgram) -> tuple[list[str], dict[int, Any]]:
    """The name of each placeholder, and the weights and buffers by their positions among those."""
    contents = {**exported.state_dict, **exported.constants}
    names, stored = [], {}
    for position, spec in enumerate(exported.graph_signature.input_specs):
        if spec.kind is InputKind.USER_INPUT:
            names.append(spec.arg.name)
        else:
            names.append(str(spec.target))
            stored[position] = stand_in(contents.get(str(spec.target)))
    return names, stored


def _results_of(exported: ExportedProgram, pure: Pure, names: list[str]) -> tuple[list[Any], dict[int, Node]]:
    """What the model returns, and the last contents of each placeholder that it changes."""
    results, changed = [], dict(pure.changed)
    for spec, result in zip(exported.graph_signature.output_specs, pure.results, strict=True):
        if spec.kind.name in _CHANGES:
            changed[names.index(str(spec.target))] = result
        elif spec.kind is OutputKind.USER_OUTPUT:
            results.append(result)
    return results, changed


def _state_among(
    stored: Mapping[int, Any], changed: Collection[int], shared_state: Collection[Hashable]
) -> dict[int, torch.Tensor]:
    shared = [key for key in shared_state if isinstance(key, Place)]
    state = {}
    for position, tensor in stored.items():
        if not isinstance(tensor, torch.Tensor) or tensor.layout is not torch.strided or not tensor.numel():
            continue
        place = Place.of(tensor)
        if any(place != other and place.may_overlap(other) for other in shared):
            raise UnsupportedError("entry points share state through different views of its memory")
        if position in changed or place in shared:
            state[position] = tensor
    return state


class _Translation:
    def __init__(self) -> None:
        self.graph = IntegerGraph()
        self.refusals: dict[str, list[str]] = defaultdict(list)
        self._known: dict[Node, Any] = {}  # a value of the Graph, or whatever PyTorch has computed
        self.operands = Operands(self.graph, self._known)

    def refuse(self, what: str, where: str) -> object:
        self.refusals[what].append(where)
        return _REFUSED

    def input(self, node: Node, name: str) -> Any:
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            return example
        if example.dtype is torch.complex64:
            return from_pairs(self.graph, self.graph.input(name, (*example.shape, 2)))
        if is_sparse(example):
            return self.refuse("a sparse input: give its indices and values, or store it in the model", name)
        dtype = torch.float32 if is_only_narrowed(node) else example.dtype
        try:
            return self.graph.typed_input(name, example.shape, type_name(dtype))
        except UnsupportedError as error:
            return self.refuse(f"an input of {error}", name)

    def state(self, tensor: torch.Tensor, name: str) -> Any:
        try:
            carrier = composites.dtype_for(type_name(tensor.dtype))
            value = self.graph.state(name, as_numpy(tensor), carrier, key=Place.of(tensor))
        except UnsupportedError as error:
            return self.refuse(f"state of {error}", name)
        return self.graph.assume(value, type_name(tensor.dtype))

    def output(self, result: Any) -> None:
        if isinstance(result, Node) and is_sparse(self._known[result]):
            self.refuse("a sparse output", place_of(result))
        elif isinstance(result, Node) and isinstance(result.meta["val"], torch.Tensor) and not self.refusals:
            try:
                self.graph.output(self.operands.value(result))
            except (UnsupportedError, InputError) as error:
                self.refuse(f"an output: {error}", place_of(result))
        elif isinstance(result, Node) and isinstance(self._known[result], Value) and not self.refusals:
            self.refuse("an output that is a Python number and depends on data", place_of(result))

    def walk(self, pure: Pure, arguments: Sequence[Any]) -> None:
        """Translate each node of a graph."""
        self._known.update(zip(pure.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in pure.graph.nodes:
            if node.op != "call_function":
                continue
            try:
                self._known[node] = self._call(node)
            except BeyondBoundsError:
                raise
            except (UnsupportedError, InputError) as error:
                what = ": ".join(filter(None, [name_of(node.target), str(error)]))
                self._known[node] = self.refuse(what, place_of(node))

    def _call(self, node: Node) -> Any:
        name = name_of(node.target)
        args, kwargs = self._arguments(node)
        leaves = pytree.tree_leaves((args, kwargs))
        is_refused = any(x is _REFUSED for x in leaves)
        if node.target is operator.getitem:
            return _REFUSED if args[0] is _REFUSED else self._item(node, *args)
        if name == "cond":
            return _REFUSED if is_refused else self._both_branches(node, *args[1:])
        if (
            not is_refused
            and not any(isinstance(x, Value | SparseMatrix) for x in leaves)
            and _can_be_computed(node)
        ):
            return self._computed(node, args, kwargs)
        if reason := why_ragged(node):
            return _REFUSED if is_refused else self.refuse(f"{name}: {reason}", place_of(node))
        if name == CONSTRUCTOR or any(map(is_sparse, leaves)):
            return _REFUSED if is_refused else self._sparse(node, args)
        if has_complex_numbers(node):
            if name in COMPLEX_RULES:
                with self._named(node):
                    return _REFUSED if is_refused else self.operands.apply_complex(COMPLEX_RULES[name], node)
        elif rule := RULES.get(name) or tied_rule(node):
            with self._named(node):
                return _REFUSED if is_refused else self.operands.apply(rule, node)
        if is_refused and name.startswith("aten.sym_"):
            return _REFUSED  # the size of what was refused
        if parts := decompose(node):
            return self._decomposed(node, parts)
        if is_refused and not isinstance(node.target, torch._ops.OperatorBase):
            return _REFUSED  # arithmetic on the size of what was refused says nothing new
        raise UnsupportedError("complex numbers" if has_complex_numbers(node) else "")

    def _arguments(self, node: Node) -> tuple[list[Any], dict[str, Any]]:
        args: Any = torch.fx.map_arg(node.args, self._known.__getitem__)
        kwargs: Any = torch.fx.map_arg(node.kwargs, self._known.__getitem__)
        args, position = list(args), _TEMPLATES.get(name_of(node.target))
        if position is not None and isinstance(template := node.args[position], Node):
            example = template.meta["val"]
            if all(isinstance(size, int) for size in example.shape):
                args[position] = torch.zeros((), dtype=example.dtype).expand(example.shape)
        return args, kwargs

    def _computed(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Have PyTorch compute an operation on constants."""
        names = self.operands.names
        names[node] = next((names[x] for x in node.all_input_nodes if names.get(x)), "")
        args, kwargs = pytree.tree_map_only(torch.device, stand_in, (args, kwargs))
        operands, nesting = pytree.tree_flatten((args, kwargs))
        has_values = not any(map(lacks_values, operands))
        if has_values:
            _check_size(node)
        try:
            with torch.no_grad(), autocast_of(node):
                result = node.target(*args, **kwargs)  # type: ignore[operator]
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            raise UnsupportedError(f"it needs the values of {names[node]}, which has only a shape") from error
        if not has_values:
            name_results(
                result, node.target, nesting, *pytree.tree_map_only(torch.Tensor, as_numpy, operands)
            )
        return result.zero_() if "empty" in name_of(node.target) else result

    def _sparse(self, node: Node, args: Sequence[Any]) -> Value | SparseMatrix:
        with self._named(node):
            pairs = zip(node.args, args, strict=True)
            operands = [x if is_sparse(x) else self.operands.value(given) for given, x in pairs]
            return sparse_operation(self.graph, name_of(node.target), operands)

    def _decomposed(self, node: Node, parts: Pure) -> Any:
        for placeholder, operand in zip(parts.graph.nodes, node.all_input_nodes, strict=False):
            self.operands.names[placeholder] = self.operands.names.get(operand, "")
        self.walk(parts, [self._known[x] for x in node.all_input_nodes])
        return torch.fx.map_arg(parts.results[0], self._known.__getitem__)

    def _named(self, node: Node) -> AbstractContextManager[None]:
        return self.graph.named(label_of(node), source_of(node))

    def _item(self, node: Node, results: Sequence[Any], position: int) -> Any:
        if position < len(results):
            return results[position]
        whole = node.all_input_nodes[0]
        return self.refuse(f"result {position} of {name_of(whole.target)}", place_of(whole))

    def _both_branches(self, node: Node, if_true: Any, if_false: Any, arguments: Sequence[Any]) -> Any:
        """Time may not depend on values, so a condition selects between the results of both."""
        branches = [functionalise(if_true), functionalise(if_false)]
        for branch in branches:
            if branch.changed:
                raise UnsupportedError("a branch that changes its operands in place")
            self.walk(branch, arguments)
        if self.refusals:
            return _REFUSED
        if any(x.is_complex() for x in pytree.tree_leaves(node.meta["val"]) if torch.is_tensor(x)):
            raise UnsupportedError("a complex result")
        with self._named(node):
            condition = self.graph.reshape(self.operands.tensor(node.args[0], torch.bool), ())
            pairs = zip(branches[0].results, branches[1].results, strict=True)
            return [self.graph.map("select", condition, *map(self.operands.value, pair)) for pair in pairs]


def _check_size(node: Node) -> None:
    """Refuse a constant that would take too much of the host's memory to compute."""
    for example in pytree.tree_leaves(node.meta.get("val")):
        sizes = zip(example.shape, example.stride(), strict=True) if torch.is_tensor(example) else ()
        stored = [size for size, stride in sizes if type(size) is type(stride) is int and stride]
        check_shape(stored, f"the constant at {place_of(node)}", MOST_COMPUTED)


def _can_be_computed(node: Node) -> bool:
    """Whether PyTorch may compute an operation once, while compiling, if its operands are constants."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return False
    if "as_strided" in name_of(node.target):  # in a pure graph, it does not mean what it does to PyTorch
        return False
    return torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())
