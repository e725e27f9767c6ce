"""Choosing between the two forms of each mixture of experts (`graph/experts.py`).

It comes before every other pass, so it judges each form by a formula for its steps, not by a plan. The
forms hold their weights differently. So that the chip needs only one copy, the first entry point that has a
layer decides for all, as it also places the weights.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.arrays import ceil_div
from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.experts import KIND, Experts
from tilewright.graph.module import Module
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.kernels import Library
from tilewright.kernels.indexing import LOOK_UP
from tilewright.numerics import DType
from tilewright.planner.choices import Choice, Choices, Key
from tilewright.planner.grids import Product, forecast
from tilewright.planner.limits import Limits
from tilewright.target import Target

STEP_CYCLES, ELEMENT_CYCLES = 700, 2
"""About what any other operation costs with its moves: to start, and for each of a tile's elements."""

WORKING_SHARE = 1 / 2
"""Of a tile's memory, the most that one layer's looked-up weights may take, as they are and rearranged."""


class Estimate(NamedTuple):
    cycles: int
    looked_up_bytes: int  # on a tile


class _Layer(NamedTuple):
    """One mixture in one entry point, with an estimate for each of its forms."""

    entry: str
    node: Node
    op: Experts
    estimates: list[Estimate]


class Chosen(NamedTuple):
    module: Module
    choices: Choices  # the user's, and those that were made here
    notes: dict[str, list[str]]  # by entry point


def choose_experts(
    module: Module, target: Target, library: Library, precision: str, fixed: Choices
) -> Chosen:
    """The model with one form of each mixture. Layers whose names differ only in numbers get the same."""
    limits = Limits(target, target.memory.data_bytes, byte_price=0, effort=0, library=library)
    alike: dict[Key, list[_Layer]] = {}
    for entry in module.entries:
        for node in entry.block.nodes:
            if isinstance(node.op, Experts):
                estimates = [_estimate(steps, limits, precision) for steps in _forms(entry.block, node)]
                key = Key(KIND, re.sub(r"(?<![^.])\d+(?![^.])", "*", node.origin.name))
                alike.setdefault(key, []).append(_Layer(entry.name, node, node.op, estimates))
    for key, choice in fixed.by_key.items():
        if key.kind == KIND and key not in alike:
            others = ", ".join(map(str, alike)) or "none"
            raise fixed.refusal(key, f"the model has no such mixture of experts. It has {others}")
        if key.kind == KIND and choice.made.keys() - {"every_expert"}:
            raise fixed.refusal(key, "a mixture of experts has only the choice every_expert")
    if not alike:
        return Chosen(module, fixed, {})

    choices = dict(fixed.by_key)
    kept = dict[Node, Value]()
    notes = dict[str, list[str]]()
    for key, layers in alike.items():
        runs_all, reason = _decide(key, layers, target, fixed)
        choices[key] = Choice(every_expert=runs_all)
        for layer in layers:
            kept[layer.node] = layer.node.operands[0 if runs_all else 1]
            where = f"In {layer.entry}, " if len(module.entries) > 1 else ""
            note = f"{where}{key.name} {_described(layer.op, runs_all)}{reason}."
            if note not in notes.setdefault(layer.entry, []):
                notes[layer.entry].append(note)
    return Chosen(module.map(lambda block: _keeping(block, kept)), replace(fixed, by_key=choices), notes)


def forms_in(choices: Choices) -> Choices:
    """The choices that `choose_experts` has added, which a saved plan keeps."""
    return Choices({key: choice for key, choice in choices.by_key.items() if key.kind == KIND})


def _decide(key: Key, layers: list[_Layer], target: Target, fixed: Choices) -> tuple[bool, str]:
    """Whether to run every expert, and the end of a sentence that says why."""
    wanted = fixed[key].every_expert
    if any(len(layer.estimates) == 1 for layer in layers):
        if wanted is False:
            raise fixed.refusal(key, "this mixture has no form with a fixed capacity")
        return True, ""
    if wanted is not None:
        return wanted, ", as the plan asks"
    first = layers[0]
    every, fixed_capacity = (estimate.cycles for estimate in first.estimates)
    where = f" in {first.entry}" if any(layer.entry != first.entry for layer in layers) else ""
    figures = (
        f". A layer{where} is estimated at {every:,} cycles with every expert, and at {fixed_capacity:,} "
        "with a fixed capacity"
    )
    if every <= fixed_capacity:
        return True, figures
    if max(layer.estimates[1].looked_up_bytes for layer in layers) > WORKING_SHARE * target.memory.data_bytes:
        return True, f"{figures}, which would need too much memory"
    return False, figures


def _described(op: Experts, runs_all: bool) -> str:
    if runs_all:
        return f"runs every expert, all {op.experts:,}, on every token"
    tokens = "1 token" if op.capacity == 1 else f"{op.capacity:,} tokens"
    return (
        f"runs at a fixed capacity that drops no token: {op.block_count:,} blocks of {tokens}, each of which "
        f"looks up one of the {op.experts:,} experts"
    )


def _forms(block: Block, mixture: Node) -> Iterator[list[Node]]:
    """The nodes of each form: those that compute one of the mixture's operands, and nothing else."""
    for result in mixture.operands:
        own, waiting = {mixture}, [result]
        while waiting:
            maker = block.producers.get(waiting.pop())
            if maker and maker not in own and all(own.issuperset(block.users[x]) for x in maker.results):
                own.add(maker)
                waiting += maker.operands
        yield list(own - {mixture})


def _estimate(steps: list[Node], limits: Limits, precision: str) -> Estimate:
    """Estimate one form. Look-ups are taken to be cut by columns, so a tile has part of every expert."""
    costs, tiles = limits.costs, limits.target.tiles
    cycles, looked_up = 0, 0
    for node in steps:
        result = node.results[0]
        dtype = DType.F16 if result.dtype.is_float and precision != "model" else result.dtype
        if isinstance(node.op, ops.MatMul):
            left, right = (int(x.data is not None) for x in node.operands)
            product = Product.of(node, DType.FP8 if precision == "fp8" else dtype, (left, right))
            cycles += round(forecast(product, limits.room, limits.room, limits).cycles) + STEP_CYCLES
        elif isinstance(node.op, ops.Gather) and node.operands[0].data is not None:
            count, columns = result.shape[0], ceil_div(result.shape[1], tiles)
            cycles += round(costs.one_call(LOOK_UP[dtype], positions=count, columns=columns)) + STEP_CYCLES
            looked_up = max(looked_up, 2 * count * columns * dtype.bytes)
        elif not isinstance(node.op, ops.Reindex):
            largest = max(x.size for x in (*node.operands, result))
            cycles += STEP_CYCLES + ELEMENT_CYCLES * ceil_div(largest, tiles)
    return Estimate(cycles, looked_up)


def _keeping(block: Block, kept: dict[Node, Value]) -> Block:
    graph = Rewriter()
    for node in block.nodes:
        if node in kept:
            graph.substitute(node.results, [graph[kept[node]]])
        else:
            graph.copy(node)
    return graph.finish(block)
