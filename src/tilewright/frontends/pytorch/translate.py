"""Walk an exported program, and build its Graph.

PyTorch itself computes whatever does not depend on an input, such as masks and position tables, so
only the rest needs a rule. Everything without one is collected, and refused in a single error.
"""

import operator
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import PurePath
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilewright.arrays import Array
from tilewright.bounds import MOST_COMPUTED, BeyondBoundsError, check_shape
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.pytorch.rules import KEPT, RULES, Result
from tilewright.frontends.refusals import unsupported
from tilewright.graph import Graph, Value, composites

_REFUSED = object()
"""Stands for the result of an operation that has been refused."""

_TEMPLATES = {
    f"aten.{name}": position
    for position, names in enumerate(
        [
            "zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty fill copy",
            "type_as expand_as view_as reshape_as",
        ]
    )
    for name in names.split()
}
"""Operations that use only the shape and type of one argument, and its position."""

_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
"""Operations that only call a subgraph in some mode, and the position of that among their arguments."""


def as_numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy()


def type_name(dtype: torch.dtype) -> str:
    """As NumPy has it."""
    return str(dtype).removeprefix("torch.")


def translate(exported: ExportedProgram) -> tuple[Graph, ExportedProgram]:
    """The Graph, and the program that it was made from: decomposed, if that was needed.

    The Graph's outputs are the program's own, and then the inputs that it changes in place.
    """
    translation = _Translation(exported)
    if translation.refusals:  # decomposing takes seconds, so it is not done for what has rules anyway
        defaults: Any = torch.export.default_decompositions()
        table = {op: rule for op, rule in defaults.items() if _name(op) not in RULES}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            try:
                exported = exported.run_decompositions(table)
            except Exception as error:
                raise unsupported(translation.refusals) from error
        translation = _Translation(exported)
    if translation.refusals:
        raise unsupported(translation.refusals)
    return translation.graph, exported


def _name(target: Any) -> str:
    """As in "aten.add"."""
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def _source(node: Node) -> str:
    """The innermost line that is not PyTorch's own."""
    frames = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [
        frame for frame in frames if not PurePath(frame[0]).is_relative_to(PurePath(torch.__file__).parent)
    ]
    return "".join(f"{PurePath(path).name}:{line}" for path, line in (own or frames)[-1:])


def _module_path(node: Node) -> str:
    return str([("", ""), *node.meta.get("nn_module_stack", {}).values()][-1][0])


def _where(node: Node) -> str:
    source, path = _source(node), _module_path(node)
    return f"{source} in {path}" if source and path else source or path or node.name


def _promoted(operands: Sequence[Any]) -> torch.dtype:
    """The type in which the first operand, and the second if that is a tensor or a number, are compared."""
    first, *others = (x.meta["val"] if isinstance(x, Node) else x for x in operands)
    for other in others:
        if isinstance(other, torch.Tensor | float):
            return torch.result_type(first, other)
    dtype: torch.dtype = first.dtype
    return torch.int64 if dtype is torch.bool and any(type(x) is int for x in others) else dtype


class _Translation:
    def __init__(self, exported: ExportedProgram) -> None:
        self.graph = Graph()
        self.refusals: dict[str, list[str]] = defaultdict(list)
        self._known: dict[Node, Any] = {}  # a value of the Graph, or whatever PyTorch has computed
        self._names: dict[Node, str] = {}
        self._constants: dict[tuple[Node, torch.dtype], Value] = {}
        stored = {**exported.state_dict, **exported.constants}
        arguments = []
        placeholders = exported.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, exported.graph_signature.input_specs, strict=True):
            if spec.kind is not InputKind.USER_INPUT:
                self._names[node] = str(spec.target)
            arguments.append(stored.get(self._names[node]) if node in self._names else self._input(node))
        results = self._walk(exported.graph_module, arguments)
        outputs = list(zip(exported.graph_signature.output_specs, results, strict=True))
        for spec, result in sorted(outputs, key=lambda pair: pair[0].kind is not OutputKind.USER_OUTPUT):
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
                self._refuse("changing a buffer in place (make it an input instead)", str(spec.target))
            elif (
                isinstance(result, Node)
                and isinstance(result.meta["val"], torch.Tensor)
                and not self.refusals
            ):
                try:
                    self.graph.output(self._operand(result))
                except (UnsupportedError, InputError) as error:
                    self._refuse(f"an output: {error}", _where(result))

    def _refuse(self, what: str, where: str) -> object:
        self.refusals[what].append(where)
        return _REFUSED

    def _input(self, node: Node) -> Any:
        example = node.meta["val"]
        if not isinstance(example, torch.Tensor):
            return example
        try:
            return self.graph.input(node.name, example.shape, composites.dtype_for(type_name(example.dtype)))
        except UnsupportedError as error:
            return self._refuse(f"an input of {error}", node.name)

    def _walk(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """Translate a graph, and give the nodes that it returns."""
        self._known.update(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self._known[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                try:
                    self._known[node] = self._call(node)
                except BeyondBoundsError:
                    raise
                except (UnsupportedError, InputError) as error:
                    what = ": ".join(filter(None, [_name(node.target), str(error)]))
                    self._known[node] = self._refuse(what, _where(node))
        return pytree.tree_leaves(module.graph.output_node().args[0], is_leaf=lambda x: x is None)

    def _call(self, node: Node) -> Any:
        name = _name(node.target)
        args: Any = torch.fx.map_arg(node.args, self._known.__getitem__)
        kwargs = torch.fx.map_arg(node.kwargs, self._known.__getitem__)
        if name.startswith(("aten._assert", "aten.sym_constrain")):
            return None
        if name in _WRAPPERS:
            body, *arguments = args[_WRAPPERS[name] :]
            return [self._known[result] for result in self._walk(body, arguments)]
        if name in _TEMPLATES and isinstance(template := node.args[_TEMPLATES[name]], Node):
            example, at = template.meta["val"], _TEMPLATES[name]
            if all(isinstance(size, int) for size in example.shape):
                args = (
                    *args[:at],
                    torch.zeros((), dtype=example.dtype).expand(example.shape),
                    *args[at + 1 :],
                )
        leaves = pytree.tree_leaves((args, kwargs))
        refused = any(x is _REFUSED for x in leaves)
        if node.target is operator.getitem:
            return _REFUSED if refused else self._item(node, *args)
        if name == "cond":
            return _REFUSED if refused else self._both_branches(node, *args[1:])

        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable:
            if not self._is_private(node.args[0]):
                raise UnsupportedError("changing a tensor in place")  # decomposing rewrites these
            name = name.removesuffix("_")
        pure = torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())
        if schema and pure and not (refused or any(isinstance(x, Value) for x in leaves)):
            self._names[node] = next((self._names[x] for x in node.all_input_nodes if self._names.get(x)), "")
            for example in pytree.tree_leaves(node.meta.get("val")):
                sizes = zip(example.shape, example.stride(), strict=True) if torch.is_tensor(example) else ()
                stored = [size for size, stride in sizes if type(size) is type(stride) is int and stride]
                check_shape(stored, f"the constant at {_where(node)}", MOST_COMPUTED)
            with torch.no_grad():
                return node.target(*args, **kwargs)  # type: ignore[operator]
        if name not in RULES and not (refused and not schema):  # sizes of what was refused say nothing new
            raise UnsupportedError
        with self._named(node):
            return _REFUSED if refused else self._apply(node, name)

    def _named(self, node: Node) -> AbstractContextManager[None]:
        return self.graph.named(_module_path(node) or node.name, _source(node))

    def _item(self, node: Node, results: Sequence[Any], position: int) -> Any:
        if position < len(results):
            return results[position]
        whole = node.all_input_nodes[0]
        return (
            self._refuse(f"result {position} of {_name(whole.target)}", _where(whole)) if node.users else None
        )

    def _is_private(self, tensor: Any) -> bool:
        """Whether nothing else can see a tensor, so that changing it is the same as making a new one."""
        schema = getattr(getattr(tensor, "target", None), "_schema", None)
        return bool(
            schema
            and len(tensor.users) == 1
            and (schema.is_mutable or not schema.returns[0].alias_info)
            and all(
                self._known[tensor] is not self._known[x] for x in tensor.all_input_nodes[schema.is_mutable :]
            )
        )

    def _both_branches(self, node: Node, if_true: Any, if_false: Any, arguments: Sequence[Any]) -> Any:
        """Time may not depend on values, so a condition selects between the results of both."""
        pairs = list(zip(self._walk(if_true, arguments), self._walk(if_false, arguments), strict=True))
        if self.refusals:
            return _REFUSED
        with self._named(node):
            condition = self.graph.reshape(self._operand(node.args[0], torch.bool), ())
            return [self.graph.map("select", condition, *map(self._operand, pair)) for pair in pairs]

    def _apply(self, node: Node, name: str) -> Any:
        rule, examples = RULES[name], pytree.tree_leaves(node.meta["val"])
        if not all(isinstance(size, int) for example in examples for size in example.shape):
            raise UnsupportedError("a shape that depends on data")
        if not examples:
            return []
        result = Result(
            [tuple(x.shape) for x in examples], composites.dtype_for(type_name(examples[0].dtype))
        )
        dtype = (
            _promoted(node.args[: 1 if name.startswith("aten.arg") else 2])
            if rule.examines
            else examples[0].dtype
        )

        def convert(parameter: str, argument: Any) -> Any:
            return torch.fx.map_arg(
                argument, lambda x: self._operand(x, None if parameter in KEPT else dtype)
            )

        parameters = [parameter.name for parameter in node.target._schema.arguments]  # type: ignore[union-attr]
        args = [convert(*pair) for pair in zip(parameters, node.args, strict=False)]
        if name == "aten.view" and isinstance(args[-1], torch.dtype):
            raise UnsupportedError("reading bits as another type")
        built = rule.build(
            self.graph, result, *args, **{key: convert(key, x) for key, x in node.kwargs.items()}
        )
        return composites.wrap(self.graph, built, type_name(dtype)) if rule.wraps else built

    def _operand(self, node: Any, dtype: torch.dtype | None = None) -> Any:
        """A tensor as a value of the Graph, by default in its own type. Anything else stays as it is."""
        known = self._known[node] if isinstance(node, Node) else node
        if not isinstance(known, Value | torch.Tensor):
            return known
        dtype = dtype or node.meta["val"].dtype
        carrier = composites.dtype_for(type_name(dtype))
        if isinstance(known, Value):
            return self.graph.cast(known, carrier)
        if (node, dtype) not in self._constants:
            data = as_numpy(known if dtype.is_floating_point else known.to(dtype))
            self._constants[node, dtype] = self.graph.constant(data, self._names.get(node, ""), carrier)
        return self._constants[node, dtype]
