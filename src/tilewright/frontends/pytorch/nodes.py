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

_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
"""Operations that only call a subgraph in some mode, and how many arguments describe the mode."""


def name_of(target: Any) -> str:
    """An operation's name without its overload, as in "aten.add"."""
    if getattr(target, "__module__", "") == "_operator":
        return f"operator.{target.__name__}"
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def source_of(node: Node) -> str:
    """The innermost file and line of a node's stack that is not PyTorch's own."""
    frames = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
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
