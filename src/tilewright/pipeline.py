"""The compiler: every pass by name, from a Graph to a checked Program."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tilewright.errors import DoesNotFitError
from tilewright.exchange import Scheduler
from tilewright.graph import Block
from tilewright.graph.passes import merge_products, reroll, set_precision, simplify, split_softmax, unroll_inner_loops
from tilewright.lowering import form_supersteps, link, lower
from tilewright.planner import Limits, Plan, make_plan
from tilewright.planner.capacity import working_bytes
from tilewright.program import Executable
from tilewright.program.checker import check
from tilewright.progress import track
from tilewright.target import Target

THRIFT = ((0.8, 0.25), (0.55, 2.0), (0.3, 16.0))
"""Ever thriftier plans to try: the share of free memory that an operation may use, and a byte's price."""


class Compiled(NamedTuple):
    graph: Block
    plan: Plan
    executable: Executable


def prepare(graph: Block, precision: str) -> Block:
    passes = [
        unroll_inner_loops,
        simplify,
        merge_products,
        simplify,
        reroll,
        partial(set_precision, precision=precision),
        split_softmax,
    ]
    for graph_pass in track("Simplifying", passes):
        graph = graph_pass(graph)
        graph.verify()
    return graph


def compile_graph(
    graph: Block, output_names: Sequence[str], precision: str, target: Target, effort: int, scheduler: Scheduler | None
) -> Compiled:
    graph = prepare(graph, precision)
    free, shortages = working_bytes(graph, target), []
    for share, byte_price in THRIFT:
        plan = make_plan(graph, Limits(target, int(share * free), byte_price, effort))
        plan.verify(target.tiles)
        agenda = form_supersteps(lower(plan, target.tiles))
        try:
            executable = link(agenda, target, output_names, scheduler)
        except DoesNotFitError as shortage:
            shortages.append(shortage)
            continue
        check(executable)
        return Compiled(graph, plan, executable)
    raise shortages[-1]
