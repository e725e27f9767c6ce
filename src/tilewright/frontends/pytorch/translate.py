"""Walk an exported program, and build its Graph.

PyTorch itself computes whatever does not depend on an input, such as masks and position tables, so
only the rest needs a rule. Everything without one is collected, and refused in a single error.
"""

import operator
import re
import warnings
from collections import defaultdict
from pathlib import PurePath
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.pytorch.aten import RULES, Booleans
from tilewright.graph import Graph, Value
from tilewright.native import Array

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "f32"}
"""The chip has no bf16, so it is carried in F32."""

_REFUSED = object()
"""Stands for the result of an operation that has been refused."""


def as_numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()


def translate(exported: ExportedProgram) -> tuple[Graph, ExportedProgram]:
    """The Graph, and the program that it was made from: decomposed, if that was needed."""
    translation = _Translation(exported)
    if translation.refusals:  # decomposing takes seconds, so it is not done for what has rules anyway
        defaults: Any = torch.export.default_decompositions()
        table = {op: rule for op, rule in defaults.items() if _name(op) not in RULES}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            exported = exported.run_decompositions(table)
        translation = _Translation(exported)
    if translation.refusals:
        lines = [f"\n  {what}, at {_some(places)}" for what, places in translation.refusals.items()]
        raise UnsupportedError("the model uses what Tilewright does not support:" + "".join(lines))
    return translation.graph, exported


def _some(places: list[str]) -> str:
    distinct = list(dict.fromkeys(places))
    return "; ".join(distinct[:3]) + f" and {len(distinct) - 3} more" * (len(distinct) > 3)


def _name(target: Any) -> str:
    """As in "aten.add"."""
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def _source(node: torch.fx.Node) -> str:
    """The innermost line that is not PyTorch's own."""
    frames = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [
        frame for frame in frames if not PurePath(frame[0]).is_relative_to(PurePath(torch.__file__).parent)
    ]
    return "".join(f"{PurePath(path).name}:{line}" for path, line in (own or frames)[-1:])


def _module_path(node: torch.fx.Node) -> str:
    return str([("", ""), *node.meta.get("nn_module_stack", {}).values()][-1][0])


class _Translation:
    def __init__(self, exported: ExportedProgram) -> None:
        self.graph = Graph()
        self.refusals: dict[str, list[str]] = defaultdict(list)
        self._known: dict[torch.fx.Node, Any] = {}
        self._names: dict[torch.fx.Node, str] = {}
        self._constants: dict[tuple[torch.fx.Node, str], Value] = {}
        specs = {spec.arg.name: spec for spec in exported.graph_signature.input_specs}
        stored = {**exported.state_dict, **exported.constants}
        for node in exported.graph.nodes:
            if node.op == "placeholder" and specs[node.name].kind is InputKind.USER_INPUT:
                self._known[node] = self._input(node)
            elif node.op == "placeholder":
                self._names[node] = str(specs[node.name].target)
                self._known[node] = stored[self._names[node]]
            elif node.op == "get_attr":
                self._known[node] = _REFUSED  # a branch or a loop body, whose user is refused by name
            elif node.op == "call_function":
                self._known[node] = self._call(node)
        for spec in exported.graph_signature.output_specs:
            if spec.kind is not OutputKind.USER_OUTPUT:
                self.refusals["changing an input or a buffer in place"].append(str(spec.target))
        for result in exported.graph.output_node().args[0] if not self.refusals else ():
            self._output(result)

    def _input(self, node: torch.fx.Node) -> Any:
        example = node.meta["val"]
        if not isinstance(example, torch.Tensor):
            return example
        if not all(isinstance(size, int) for size in example.shape):
            return self._refuse("an input whose shape is dynamic", node.name)
        if example.dtype not in DTYPES:
            return self._refuse(f"an input of type {example.dtype}", node.name)
        return self.graph.input(node.name, example.shape, DTYPES[example.dtype])

    def _output(self, result: Any) -> None:
        example = result.meta["val"] if isinstance(result, torch.fx.Node) else None
        if isinstance(example, torch.Tensor) and example.dtype not in DTYPES:
            self._refuse(f"an output of type {example.dtype}", _source(result) or result.name)
        elif isinstance(example, torch.Tensor):
            self.graph.output(self._operand(result, DTYPES[example.dtype]))

    def _refuse(self, what: str, where: str) -> object:
        self.refusals[what].append(where)
        return _REFUSED

    def _call(self, node: torch.fx.Node) -> Any:
        name, source, path = _name(node.target), _source(node), _module_path(node)
        where = f"{source} in {path}" if source and path else source or path or node.name
        operands = [self._known[x] for x in node.all_input_nodes]
        refused = any(x is _REFUSED for x in operands)
        if node.target is operator.getitem:
            return _REFUSED if refused else operands[0][node.args[1]]
        if name.startswith(("aten._assert", "aten.sym_constrain")):
            return None
        schema = getattr(node.target, "_schema", None)
        impure = (
            not schema
            or schema.is_mutable
            or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        )
        if not (refused or impure or any(isinstance(x, Value) for x in pytree.tree_leaves(operands))):
            self._names[node] = next((self._names[x] for x in node.all_input_nodes if self._names.get(x)), "")
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._known.__getitem__)
            with torch.no_grad():
                return node.target(*args, **kwargs)  # type: ignore[operator]
        if name not in RULES:
            return self._refuse(name, where)
        if refused:
            return _REFUSED

        example = pytree.tree_leaves(node.meta["val"])[0]
        if example.dtype not in DTYPES:
            return self._refuse(f"{name} in {example.dtype}", where)
        try:
            with self.graph.named(path or node.name, source):
                args, kwargs = torch.fx.map_arg(
                    (node.args, node.kwargs), lambda x: self._operand(x, DTYPES[example.dtype])
                )
                return RULES[name](self.graph, tuple(example.shape), *args, **kwargs)
        except (UnsupportedError, InputError) as error:
            return self._refuse(f"{name}: {error}", where)

    def _operand(self, node: torch.fx.Node, dtype: str) -> Any:
        """In the type of the operation's result, as PyTorch promotes it."""
        known = self._known[node]
        if isinstance(known, torch.Tensor):
            if (node, dtype) not in self._constants:
                self._constants[node, dtype] = self.graph.constant(
                    as_numpy(known), self._names.get(node, ""), dtype
                )
            return (
                Booleans(**vars(self._constants[node, dtype]))
                if known.dtype is torch.bool
                else self._constants[node, dtype]
            )
        return self.graph.cast(known, dtype) if isinstance(known, Value) else known
