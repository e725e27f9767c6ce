"""The compiler: every pass by name, from a Graph to a checked Program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tilewright.errors import DoesNotFitError, InputError
from tilewright.exchange import Scheduler
from tilewright.graph import Block
from tilewright.graph.passes import (
    PRECISIONS,
    merge_products,
    reroll,
    set_precision,
    simplify,
    split_softmax,
    unroll_inner_loops,
)
from tilewright.lowering import form_supersteps, link, lower
from tilewright.planner import Limits, Plan, make_plan
from tilewright.planner.capacity import working_bytes
from tilewright.program import Executable
from tilewright.program.checker import check
from tilewright.progress import track
from tilewright.target import Target

THRIFT = ((0.8, 0.25), (0.55, 2.0), (0.3, 16.0))
"""Ever thriftier plans to try: the share of free memory that an operation may use, and a byte's price."""


@dataclass(frozen=True)
class Options:
    precision: str | None
    target: Target
    effort: int = 1
    scheduler: Scheduler | None = None

    def __post_init__(self) -> None:
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if not isinstance(self.effort, int) or self.effort not in range(4):
            raise InputError(f"effort must be 0, 1, 2 or 3, not {self.effort!r}")


class Compiled(NamedTuple):
    graph: Block
    plan: Plan
    executable: Executable


def prepare(graph: Block, precision: str) -> Block:
    passes: list[Callable[[Block], Block]] = [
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


def compile_graph(graph: Block, output_names: Sequence[str], options: Options) -> Compiled:
    graph, target = prepare(graph, options.precision or "model"), options.target
    free, shortages = working_bytes(graph, target), []
    for share, byte_price in THRIFT:
        plan = make_plan(graph, Limits(target, int(share * free), byte_price, options.effort))
        plan.verify(target.tiles)
        agenda = form_supersteps(lower(plan, target.tiles))
        try:
            executable = link(agenda, target, output_names, options.scheduler)
        except DoesNotFitError as shortage:
            shortages.append(shortage)
            continue
        check(executable)
        return Compiled(graph, plan, executable)
    raise shortages[-1]
