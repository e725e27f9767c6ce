"""Reading the nodes of a traced graph: what they call, and where in the model they come from."""

import operator
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePath
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

_PYTORCH = f"{PurePath(torch.__file__).parent}{os.sep}"
OUR_FOLDER = f"{PurePath(__file__).parents[2]}{os.sep}"

_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
"""Operations that only call a subgraph in some mode, and how many arguments describe the mode."""

_PURE = {f"aten.{name}" for name in ("select", "slice", "view", "reshape", "flatten", "squeeze", "any", "to")}
"""Besides pointwise operations, those from which masks are usually made."""


def name_of(target: Any) -> str:
    """An operation's name without its overload, as in "aten.add"."""
    if getattr(target, "__module__", "") == "_operator":
        return f"operator.{target.__name__}"
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def source_of(node: Node) -> str:
    """The file and line of the model that made a node."""
    return source_in(node.meta.get("stack_trace") or "")


def source_in(stack: str) -> str:
    """The innermost file and line of a printed stack that is neither PyTorch's nor Tilewright's."""
    frames = re.findall(r'File "(.*?)", line (\d+)', stack)
    frames = [frame for frame in frames if not frame[0].startswith((_PYTORCH, OUR_FOLDER))] or frames
    return f"{PurePath(frames[-1][0]).name}:{frames[-1][1]}" if frames else ""


def module_of(node: Node) -> str:
    """The path of the submodule that a node belongs to. The model itself has an empty one."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return str(paths[-1]) if paths else ""


def label_of(node: Node) -> str:
    """What to call a node in plans and profiles."""
    return module_of(node) or str(node.meta.get("traced_name", node.name))


def place_of(node: Node) -> str:
    """Where a node is, for an error."""
    source, module = source_of(node), module_of(node)
    return f"{source} in {module}" if source and module else source or label_of(node)


def autocast_of(node: Node) -> AbstractContextManager[Any]:
    """The `torch.autocast` that a node was traced in."""
    return torch.autocast(*node.meta["autocast"]) if "autocast" in node.meta else nullcontext()


def is_written_after(tensor: Node, moment: Node) -> bool:
    """Whether a node after `moment` writes to a tensor, directly or through a view of the same memory."""
    base = _base_of(tensor)
    return any(node > moment and base in map(_base_of, _written_by(node)) for node in tensor.graph.nodes)


def _written_by(node: Node) -> list[Node]:
    schema = getattr(node.target, "_schema", None)
    if not (schema and schema.is_mutable):
        return []
    return [x for x in pytree.tree_leaves([node.args[:1], node.kwargs]) if isinstance(x, Node)]


def _base_of(node: Node) -> Node:
    """The node that made the memory of a view, or of the result of an operation in place."""
    schema = getattr(node.target, "_schema", None)
    if node.target is operator.getitem or (schema and any(x.alias_info for x in schema.returns)):
        return _base_of(node.all_input_nodes[0])
    return node


def are_equal(first: Any, second: Any) -> bool:
    """Whether two nodes are one expression that is written twice, as in `y[i == 0] = f(x[i == 0])`."""
    if not (isinstance(first, Node) and isinstance(second, Node)):
        return type(first) is type(second) and first == second
    if first is second:
        return True
    is_pure = torch.Tag.pointwise in getattr(first.target, "tags", ()) or name_of(first.target) in _PURE
    if not is_pure or first.target is not second.target or _written_by(first):
        return False
    (own, structure), (others, other_structure) = (
        pytree.tree_flatten((x.args, x.kwargs)) for x in (first, second)
    )
    involved = [first, second, *first.all_input_nodes, *second.all_input_nodes]
    return (
        structure == other_structure
        and all(map(are_equal, own, others))
        and not any(is_written_after(x, min(first, second)) for x in involved)
    )


def flattened(module: torch.fx.GraphModule) -> tuple[torch.fx.Graph, list[Any]]:
    """A copy of a module's graph with the bodies of `no_grad` and `autocast` written out, and its results."""
    graph = torch.fx.Graph()

    def copy(module: torch.fx.GraphModule, arguments: Sequence[Any], mode: dict[str, Any]) -> list[Any]:
        known = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            name = name_of(node.target)
            args: Any = torch.fx.map_arg(node.args, known.__getitem__)
            if node.op == "get_attr":
                known[node] = operator.attrgetter(node.target)(module)
            elif node.op != "call_function":
                continue
            elif name in _WRAPPERS:
                body, *operands = args[_WRAPPERS[name] :]
                inner = {"autocast": args[: _WRAPPERS[name]]} if name == "wrap_with_autocast" else mode
                known[node] = copy(body, operands, inner)
            elif node.target is operator.getitem and isinstance(args[0], list):
                known[node] = args[0][args[1]]
            else:
                known[node] = graph.node_copy(node, known.__getitem__)
                known[node].meta |= mode | {"traced_name": node.name}
        results = torch.fx.map_arg(
            next(iter(module.graph.find_nodes(op="output"))).args[0], known.__getitem__
        )
        return pytree.tree_leaves(results, is_leaf=lambda x: x is None)

    return graph, copy(module, [graph.node_copy(x) for x in module.graph.find_nodes(op="placeholder")], {})
