"""Calling a rule: its operands in the types that PyTorch promotes them to, and its result in its own."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilewright.errors import UnsupportedError
from tilewright.frontends.integers import IntegerGraph, wrap_number
from tilewright.frontends.pytorch.meta import lacks_values
from tilewright.frontends.pytorch.nodes import name_of
from tilewright.frontends.pytorch.rules import KEPT, RULES, Result, Rule
from tilewright.frontends.pytorch.tensors import as_numpy, type_name
from tilewright.graph import Value, composites
from tilewright.graph.composites.complex_numbers import Complex, from_pairs, from_real, to_pairs

_NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float32, torch.SymBool: torch.bool}
"""The types in which the chip holds Python numbers that depend on data, such as `position.item()`."""

_OPERANDS = ("self", "other")
"""What ATen calls the operands of arithmetic. A Python number may stand for either."""


class Operands:
    """Turns the nodes of a pure graph into values of the Graph."""

    def __init__(self, graph: IntegerGraph, known: Mapping[Node, Any]) -> None:
        self.names: dict[Node, str] = {}  # the name of the weight that each constant is made from
        self._graph = graph
        self._known = known
        self._constants: dict[tuple[Node, torch.dtype], Value] = {}

    def value(self, node: Any, dtype: torch.dtype | None = None) -> Any:
        """A tensor as a value of the Graph, by default in its own type. Anything else stays as it is.

        A complex tensor gains a last axis for its two parts.
        """
        known = self._known[node] if isinstance(node, Node) else node
        if isinstance(known, Complex) or (isinstance(known, torch.Tensor) and known.is_complex()):
            return to_pairs(self._graph, self._complex(node))
        if not isinstance(known, Value | torch.Tensor):
            return known
        dtype = dtype or _type_of(node)
        if isinstance(known, Value):
            return self._graph.convert(known, type_name(dtype))
        if (node, dtype) not in self._constants:
            carrier = composites.dtype_for(type_name(dtype))
            data = as_numpy(known if dtype.is_floating_point or lacks_values(known) else known.to(dtype))
            self._constants[node, dtype] = self._graph.constant(data, self.names.get(node, ""), carrier)
        return self._constants[node, dtype]

    def tensor(self, node: Any, dtype: torch.dtype) -> Value:
        """A tensor or a number as a value of the Graph."""
        value = self.value(node, dtype)
        if isinstance(value, Value):
            return value
        return self._graph.constant(value, dtype=composites.dtype_for(type_name(dtype)))

    def apply(self, rule: Rule, node: Node) -> Any:
        """Build an operation by its rule. The result is a value, or a list of them."""
        examples = pytree.tree_leaves(node.meta["val"])
        shapes = _shapes(examples)
        if not examples:
            return []
        types = [_type_of(example) for example in examples]
        if is_only_narrowed(node):
            types = [torch.float32]
        common = self._common_type(rule, node, types[0])
        result = Result(shapes, composites.dtype_for(type_name(types[0] if rule.examines else common)))
        with self._graph.computing_in(type_name(common)):
            args = [
                self._argument(rule, *pair, common) for pair in zip(_names(node), node.args, strict=False)
            ]
            kwargs = {name: self._argument(rule, name, x, common) for name, x in node.kwargs.items()}
            built = rule.build(self._graph, result, *args, **kwargs)
            if isinstance(built, Value):
                return self._graph.convert(built, type_name(types[0]))
            return [self._graph.convert(x, type_name(dtype)) for x, dtype in zip(built, types, strict=False)]

    def apply_complex(self, build: Callable[..., Any], node: Node) -> Any:
        """As `apply`, for an operation that takes or gives complex numbers."""
        examples = pytree.tree_leaves(node.meta["val"])
        shapes, dtype = _shapes(examples), examples[0].dtype
        if dtype not in (torch.complex64, torch.float32, torch.float16, torch.bfloat16):
            raise UnsupportedError(f"a result of {type_name(dtype)}")
        if any(isinstance(x, torch.dtype) for x in node.args) and name_of(node.target) == "aten.view":
            raise UnsupportedError("reading bits as another type")

        def argument(name: str, given: Any) -> Any:
            return torch.fx.map_arg(given, self.value if name in KEPT else self._complex)

        args = map(argument, _names(node), node.args)
        kwargs = {name: argument(name, x) for name, x in node.kwargs.items()}
        built = build(self._graph, Result(shapes, "f32"), *args, **kwargs)
        if isinstance(built, list):
            return built
        if dtype.is_complex:
            return built.each(lambda part: self._graph.broadcast(part, shapes[0]))
        return self._graph.convert(built.real if isinstance(built, Complex) else built, type_name(dtype))

    def _complex(self, node: Node) -> Any:
        """A tensor of any type as complex numbers."""
        known = self._known[node]
        if isinstance(known, torch.Tensor) and known.is_complex():
            return from_pairs(
                self._graph, self._graph.constant(as_numpy(known), self.names.get(node, ""), "f32")
            )
        if isinstance(known, Value | torch.Tensor):
            return from_real(self._graph, self.value(node, torch.float32))
        return known

    def _common_type(self, rule: Rule, node: Node, result: torch.dtype) -> torch.dtype:
        """The type that an operation's operands are brought to."""
        if rule.examines:
            return _promoted(
                [x for name, x in zip(_names(node), node.args, strict=False) if name in _OPERANDS]
            )
        if result is torch.float16 and rule.family == "arithmetic":
            # A scalar does not promote a tensor, but neither is it rounded to F16 before it is used.
            operands = [x for x in node.all_input_nodes if isinstance(self._known[x], Value)]
            if any(_type_of(x) is torch.float32 and not self._known[x].shape for x in operands):
                return torch.float32
        return result

    def _argument(self, rule: Rule, name: str, argument: Any, common: torch.dtype) -> Any:
        def convert(node: Node) -> Any:
            is_number = type(node.meta.get("val")) in _NUMBER_TYPES
            if is_number and isinstance(self._known[node], Value) and name not in (*_OPERANDS, "index"):
                raise UnsupportedError(f"a {name} that depends on data")
            if name == "indices" and _type_of(node) is torch.uint8:
                return self.value(node, torch.bool)  # an old way to write a mask
            return self.value(node, None if name in KEPT else common)

        argument = torch.fx.map_arg(argument, convert)
        if name not in _OPERANDS or not isinstance(argument, int | float):
            return argument
        if rule.examines and common.is_floating_point:  # a comparison first rounds its number
            return torch.tensor(argument, dtype=torch.float64).to(common).item()
        return wrap_number(argument, type_name(common)) if type(argument) is int else argument


def _shapes(examples: list[Any]) -> list[tuple[int, ...]]:
    shapes = [tuple(getattr(example, "shape", ())) for example in examples]
    if not all(isinstance(size, int) for shape in shapes for size in shape):
        raise UnsupportedError("a shape that depends on data")
    return shapes


def has_complex_numbers(node: Node) -> bool:
    """Whether an operation takes or gives any."""
    examples = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in examples)


def is_only_narrowed(node: Node) -> bool:
    """Whether a node is a tensor of doubles that is only rearranged and then converted to `float32`.

    It may as well be converted first. NumPy's arrays often come to a model in this way.
    """
    if getattr(node.meta.get("val"), "dtype", None) is not torch.float64 or not node.users:
        return False
    if node.op != "placeholder" and not (_is_view(node) and all(map(_is_double, node.all_input_nodes))):
        return False
    return all(
        _is_view(user) and (_type_of(user) is torch.float32 or is_only_narrowed(user)) for user in node.users
    )


def _is_view(node: Node) -> bool:
    rule = RULES.get(name_of(node.target))
    return rule is not None and rule.family == "views" and torch.is_tensor(node.meta["val"])


def _is_double(node: Node) -> bool:
    return _type_of(node) is torch.float64


def _names(node: Node) -> list[str]:
    """The names of an operation's parameters. Python's own operators have two operands."""
    schema = getattr(node.target, "_schema", None)
    return [parameter.name for parameter in schema.arguments] if schema else list(_OPERANDS)


def _type_of(example: Any) -> torch.dtype:
    example = example.meta["val"] if isinstance(example, Node) else example
    if type(example) in _NUMBER_TYPES:
        return _NUMBER_TYPES[type(example)]
    return (example if isinstance(example, torch.Tensor) else torch.tensor(example)).dtype


def _promoted(operands: list[Any]) -> torch.dtype:
    """The type in which one or two operands are compared."""

    def example(x: Any) -> Any:
        x = x.meta["val"] if isinstance(x, Node) else x
        if type(x) in _NUMBER_TYPES:
            return torch.zeros((), dtype=_NUMBER_TYPES[type(x)]).item()
        return torch.zeros((1,) * min(x.ndim, 1), dtype=x.dtype) if torch.is_tensor(x) else x

    return torch.result_type(example(operands[0]), example(operands[-1]))
