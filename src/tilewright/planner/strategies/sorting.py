"""Sorts, whose kernel takes whole rows. `graph/composites/sorting.py` has already cut up the long ones."""

from collections.abc import Iterator

from tilewright.graph import ops
from tilewright.kernels.sorting import SORT
from tilewright.planner.builder import Builder, Request
from tilewright.planner.layouts import whole_rows
from tilewright.planner.resharding import fetch


def sort(op: ops.Sort, request: Request) -> Iterator[Builder]:
    node, builder = request.node, request.builder()
    layouts = [whole_rows(x, request.start.tiles) for x in node.operands]
    operands = [fetch(builder, x, layout) for x, layout in zip(node.operands, layouts, strict=True)]
    kernel = SORT[node.operands[0].dtype, op.ordering, op.merges]
    for result, tensor in zip(node.results, builder.compute(kernel, operands, layouts), strict=True):
        builder.define(result, tensor)
    yield builder


STRATEGIES = {ops.Sort: sort}
