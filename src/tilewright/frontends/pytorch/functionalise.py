"""Rewrite a traced graph so that nothing in it changes a tensor in place.

PyTorch's functionalisation does the work: it replaces a write by a pure operation, and brings every
view of the same memory up to date. `ExportedProgram.run_decompositions` would apply it too, but that traces
the whole model again, which takes seconds, and it takes the result of an inactive dropout for a copy.
So the graph is replayed on fake tensors, which have strides and no contents. Only views and writes
go through functionalisation. An operation that makes a new tensor is copied as it stands.

    y = x + 1                 y = add(x, 1)
    y[0].relu_()      →       row = relu(select(y, 0, 0))
    return y                  return select_scatter(y, row, 0, 0)

The resulting graph does not depend on strides: its `as_strided` is only ever applied to a vector, and
counts that vector's elements.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilewright.frontends.pytorch.exporting import first_line
from tilewright.frontends.pytorch.nodes import autocast_of, flattened, name_of, place_of
from tilewright.frontends.pytorch.replay import Replay, is_composite, writes
from tilewright.frontends.pytorch.selections import why_ragged, with_fixed_lengths
from tilewright.frontends.refusals import unsupported


class Pure(NamedTuple):
    """A graph without writes. It has the placeholders of the graph that it came from."""

    graph: torch.fx.Graph
    results: list[Any]
    changed: dict[int, Node]  # the last contents of each placeholder that was written to, by its position


def functionalise(module: torch.fx.GraphModule) -> Pure:
    graph, results = with_fixed_lengths(*flattened(module))
    if not any(writes(node.target) or "as_strided" in name_of(node.target) for node in graph.nodes):
        return _finished(graph, results, {})
    placeholders = graph.find_nodes(op="placeholder")
    logger = logging.getLogger("torch._subclasses.fake_tensor")  # it would print a failure's traceback
    with Replay.begin(graph.nodes) as replay, patch.object(logger, "disabled", True):
        known = {node: replay.placeholder(node) for node in placeholders}
        for node in graph.nodes:
            if node.op == "call_function":
                try:
                    known[node] = replay.call(node, *torch.fx.map_arg((node.args, node.kwargs), known.get))
                except Exception as error:
                    what = f"{name_of(node.target)}: {why_ragged(node) or first_line(error)}"
                    raise unsupported({what: [place_of(node)]}) from error
        results = replay.nodes_for(torch.fx.map_arg(results, known.get))
        return _finished(replay.recorder.graph, results, replay.changed())


def decompose(node: Node) -> Pure | None:
    """One pure operation in terms of simpler ones, with a placeholder for each of its input nodes."""
    in_parts = _decompositions().get(node.target, node.target if is_composite(node.target) else None)
    if not callable(in_parts):
        return None
    with Replay.begin([node, *node.all_input_nodes]) as replay:
        known = {x: replay.placeholder(x, contiguous=True) for x in node.all_input_nodes}
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), known.get)
        replay.recorder.origin = node.meta
        try:
            with replay, autocast_of(node), _without_onednn():
                result = in_parts(*args, **kwargs)
        except Exception:  # the caller refuses the operation by name
            return None
        if result is NotImplemented:
            return None
        return _finished(replay.recorder.graph, [replay.nodes_for(result)], {})


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(torch.export.default_decompositions().items())


@contextmanager
def _without_onednn() -> Iterator[None]:
    """Some decompositions would otherwise choose operations of that library."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def _finished(graph: torch.fx.Graph, results: Sequence[Any], changed: dict[int, Node]) -> Pure:
    """Drop what no result needs, such as assertions and the views that nothing reads."""
    needed = {x for x in pytree.tree_leaves([results, changed]) if isinstance(x, Node)}
    for node in reversed(graph.nodes):
        if node.op != "placeholder" and not node.users and node not in needed:
            graph.erase_node(node)
    return Pure(graph, list(results), changed)
