"""Tuples, calls, branches and loops.

A `while` does not say how often it runs, so a trial translation finds out. Its *counters* are the
scalars of its state that start as constants and depend only on each other. If the condition needs
nothing else, running the counters here gives the length, and a table of their values for the `repeat`.
"""

from collections.abc import Sequence

import numpy as np

from tilewright.arrays import Array, ceil_div
from tilewright.bounds import MOST_ITERATIONS
from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.rules.elementwise import choose
from tilewright.frontends.hlo.translator import RULES, Translator, Tree, leaves, nested, rule
from tilewright.frontends.integers import IntegerGraph
from tilewright.graph import Block, Value, ops
from tilewright.graph.constants import uniform
from tilewright.numerics import DType, beyond_i32
from tilewright.xla.literals import arrays_in, type_of

ANNOTATIONS = ("Sharding", "xla.sdy.FuncResultSharding", "LayoutConstraint")
"""Custom calls that give their operand back."""


@rule("parameter", "copy", "opt-barrier", "domain", "add-dependency", pointwise=True)
def unchanged(t: Translator, i: Instruction, x: Tree, *tokens: Tree) -> Tree:
    return x


@rule("custom-call")
def custom_call(t: Translator, i: Instruction, *operands: Tree) -> Tree:
    if i.proto.custom_call_target == "TopK":
        return RULES["topk"](t, i, *operands)
    if i.proto.custom_call_target not in ANNOTATIONS:
        raise UnsupportedError(f"custom-call to {i.proto.custom_call_target}")
    return operands[0]


@rule("tuple", "after-all", pointwise=True)
def make_tuple(t: Translator, i: Instruction, *parts: Tree) -> Tree:
    return parts if i.opcode == "tuple" else ()


@rule("get-tuple-element", pointwise=True)
def element(t: Translator, i: Instruction, parts: tuple[Tree, ...]) -> Tree:
    return dict(enumerate(parts))[i.proto.tuple_index]


@rule("call", "fusion", pointwise=True)
def call(t: Translator, i: Instruction, *arguments: Tree) -> Tree:
    return t.call(i.called[0], arguments)


@rule("conditional", pointwise=True)
def conditional(t: Translator, i: Instruction, choice: Value, *arguments: Tree) -> Tree:
    """Every branch runs. The first is for true, or for 0, and the last for whatever names no other."""
    g, branches = t.g, list(zip(i.called, arguments, strict=True))
    with t.naming(i):
        tests = [
            choice if i.operands[0].type == "bool" else g.map("eq", choice, k)
            for k in range(len(branches) - 1)
        ]
    if all(uniform(test) is not None for test in tests):
        branches, tests = [branches[next((k for k, test in enumerate(tests) if uniform(test)), -1)]], []
    *others, results = (leaves(t.call(branch, [argument])) for branch, argument in branches)
    with t.naming(i):
        for test, taken in zip(tests, others, strict=True):
            results = [choose(g, test, x, y) for x, y in zip(taken, results, strict=True)]
    return nested(i.proto.shape, iter(results))


@rule("while")
def loop(t: Translator, i: Instruction, start: Tree) -> Tree:
    (body, condition), shape, state = i.called, i.proto.shape, leaves(start)
    trial = t.aside()
    before = leaves(tree := trial.stand_in(shape))
    goes_on, *after = leaves((trial.call(condition, [tree]), trial.call(body, [tree])))
    counters = _counters(trial, i, state, before, after)
    if not _needs(trial.finished([goes_on])) <= {before[k] for k in counters}:
        t.adopt_refusals(trial)
        raise UnsupportedError("while, of a length that is not known")
    step = trial.finished([goes_on, *(after[k] for k in counters)], [before[k] for k in counters])
    firsts = [np.asarray(state[k].data) for k in counters]
    count, tables = _count_evenly(step, firsts) or _count_by_running(trial.g, step, firsts)

    carried = [k for k, x in enumerate(state) if x.size and k not in counters and after[k] is not before[k]]
    moving = {k: table for k, table in zip(counters, tables, strict=True) if after[k] is not before[k]}

    def iterate(_: Value, *values: Value) -> list[Value]:
        given = dict(zip([*carried, *moving], values, strict=True))
        results = leaves(t.call(body, [nested(shape, (given.get(k, x) for k, x in enumerate(state)))]))
        return [results[k] for k in carried]

    final = {k: t.g.constant(table[-1], "", str(state[k].dtype)) for k, table in moving.items()}
    if count and carried:
        sliced = [t.g.constant(table[:-1], "counter", str(state[k].dtype)) for k, table in moving.items()]
        with t.naming(i):
            final |= zip(
                carried, t.g.repeat(count, iterate, [state[k] for k in carried], sliced), strict=True
            )
    else:
        t.adopt_refusals(trial)
    return nested(shape, (final.get(k, x) for k, x in enumerate(state)))


def _needs(block: Block) -> set[Value]:
    return {x for x in block.inputs if block.users[x]}


def _counters(
    trial: Translator, i: Instruction, state: Sequence[Value], before: Sequence[Value], after: Sequence[Value]
) -> list[int]:
    """The positions of the counters in the state.

    A 16-bit float is never one, since here it would not be rounded as XLA rounds it. Nor is the result of
    an inner loop, which might take any time to run here.
    """
    steps = {
        k: trial.finished([after[k]])
        for k, (x, shape) in enumerate(zip(state, arrays_in(i.proto.shape), strict=True))
        if x.data is not None and x.size == 1 and not type_of(shape).endswith("float16")
    }
    needs = {k: _needs(step) for k, step in steps.items() if not any(node.op.blocks for node in step.nodes)}
    while spoilt := [k for k, needed in needs.items() if not needed <= {before[other] for other in needs}]:
        del needs[spoilt[0]]
    return list(needs)


def _count_evenly(step: Block, firsts: Sequence[Array]) -> tuple[int, list[Array]] | None:
    """As `_count_by_running`, at once, for the usual loop: `for (i = first; i < limit; i += stride)`."""
    goes_on, *nexts = step.outputs
    starts, strides = dict(zip(step.inputs, firsts, strict=True)), {}
    for counter, following in zip(step.inputs, nexts, strict=True):
        adder = step.producers.get(following)
        if following is counter:
            strides[counter] = 0
        elif adder and adder.op == ops.Map("add") and adder.operands[0] is counter:
            if counter.dtype is not DType.I32 or (stride := uniform(adder.operands[1])) is None:
                return None
            strides[counter] = int(stride)
        else:
            return None
    test = step.producers.get(goes_on)
    if not test or test.op != ops.Map("lt") or strides.get(test.operands[0], 0) <= 0:
        return None
    index, bound = test.operands
    limit = starts[bound] if strides.get(bound) == 0 else bound.data
    if limit is None:
        return None
    count = max(ceil_div(limit.item() - starts[index].item(), strides[index]), 0)
    if count > MOST_ITERATIONS:
        raise _too_long()
    tables = []
    for counter, first in starts.items():
        table = np.broadcast_to(first, (count + 1, *first.shape))
        if strides[counter]:
            table = table + strides[counter] * np.arange(count + 1).reshape(-1, *first.shape)
            if beyond_i32(table) is not None:
                return None
        tables.append(table)
    return count, tables


def _count_by_running(g: IntegerGraph, step: Block, firsts: Sequence[Array]) -> tuple[int, list[Array]]:
    """How often the loop runs, and each counter's values before each iteration and after the last."""
    history = [list(firsts)]
    while len(history) <= MOST_ITERATIONS + 1:
        goes_on, *following = g.evaluate_exactly(step, *history[-1])
        if not goes_on:
            return len(history) - 1, [np.array(column) for column in zip(*history, strict=True)]
        history.append(following)
    raise _too_long()


def _too_long() -> UnsupportedError:
    return UnsupportedError(f"while, of more than {MOST_ITERATIONS:,} iterations")
