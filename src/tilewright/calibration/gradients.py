"""How much each product's result matters to the outputs: reverse-mode differentiation of a Graph.

The outputs are weighed by random signs, and divided by their lengths. If a product's result then has the
gradient g, an error e in it changes the outputs by a relative squared error whose mean is (g · e)². So one
pass backwards judges every product of every layer, where trying each in turn would take a pass apiece.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import Block, Value, ops
from tilewright.graph.ir import Op
from tilewright.graph.stepping import Step, steps

Gradient = Array | None
"""A gradient, or None if it is zero."""
Found = tuple[Step, Array]


def product_gradients(block: Block, inputs: Sequence[Array], seed: int) -> Iterator[Found]:
    """Each run of a product that matters at all, the last first, with the gradient at its result."""
    tape, outputs = _record(block, inputs, ())
    generator = np.random.default_rng(seed)
    counted = [x.dtype.is_float and x.data is None and x.size > 0 for x in block.outputs]
    seeds = [
        _probe(x, generator) / np.float32(sum(counted) ** 0.5) if counts else None
        for x, counts in zip(outputs, counted, strict=True)
    ]
    yield from _backwards(block, tape, seeds, set())


def _probe(output: Array, generator: np.random.Generator) -> Array:
    counts = np.abs(output) < 1e9  # what is beyond this, or NaN, is a mask's fill
    length = np.linalg.norm(output[counts].astype(np.float64)) or np.inf
    return np.asarray(generator.choice([-1, 1], output.shape) * counts / length, np.float32)


def _record(
    block: Block, inputs: Sequence[Array], iterations: tuple[int, ...]
) -> tuple[list[Step], list[Array]]:
    """The block's own steps, and its outputs. Those within its loops are computed again when needed."""
    tape, running = list[Step](), steps(block, inputs, iterations)
    while True:
        try:
            step = next(running)
        except StopIteration as end:
            return tape, end.value
        if step.iterations == iterations:
            tape.append(step)


def _backwards(
    block: Block, tape: list[Step], seeds: Sequence[Gradient], varying: set[Value]
) -> Generator[Found, None, list[Gradient]]:
    """Returns the gradients of the block's inputs. Only `varying` ones and what follows a product get one."""
    for node in block.nodes:
        if isinstance(node.op, ops.MatMul | ops.Repeat) or varying.intersection(node.operands):
            varying.update(x for x in node.results if x.dtype.is_float)
    known: dict[Value, Gradient] = {}

    def add(values: Sequence[Value], gradients: Sequence[Gradient]) -> None:
        for value, gradient in zip(values, gradients, strict=True):
            known[value] = _sum(known.get(value), gradient) if value in varying else None

    add(block.outputs, seeds)
    while tape:
        step = tape.pop()
        node, after = step.node, [known.pop(x, None) for x in step.node.results]
        wanted = [x in varying for x in node.operands]
        if isinstance(node.op, ops.Repeat):
            add(node.operands, (yield from _through_loop(node.op, step, after, wanted)))
        elif (gradient := after[0]) is not None:
            if isinstance(node.op, ops.MatMul):
                yield step, gradient
            with np.errstate(all="ignore"):
                add(
                    node.operands,
                    [_pull(node.op, step, i, gradient) if x else None for i, x in enumerate(wanted)],
                )
    return [known.get(x) for x in block.inputs]


def _sum(a: Gradient, b: Gradient) -> Gradient:
    return b if a is None else a if b is None else a + b


def _through_loop(
    loop: ops.Repeat, step: Step, after: list[Gradient], wanted: list[bool]
) -> Generator[Found, None, list[Gradient]]:
    varying = {
        x for i, x in enumerate(loop.body.inputs) if wanted[i] or (i < loop.carried and x.dtype.is_float)
    }
    carried, stacks = after[: loop.carried], after[loop.carried :]
    totals = [np.zeros_like(x) if flag else None for x, flag in zip(step.operands, wanted, strict=True)]
    for iteration in reversed(range(loop.count)):
        tape, _ = _record(loop.body, step.entries[iteration], (*step.iterations, iteration))
        seeds = carried + [None if x is None else x[iteration] for x in stacks]
        found = yield from _backwards(loop.body, tape, seeds, set(varying))
        carried = found[: loop.carried]
        for i, (total, gradient) in enumerate(zip(totals, found, strict=True)):
            if i >= loop.carried and total is not None and gradient is not None:
                total[iteration if loop.is_sliced(i) else ...] += gradient
    return carried + totals[loop.carried :]


@singledispatch
def _pull(op: Op, step: Step, i: int, gradient: Array) -> Gradient:
    """The gradient of operand i, from that of the result. A cast passes it on."""
    return gradient if step.operands[i].shape == gradient.shape else None


@_pull.register
def _(op: ops.MatMul, step: Step, i: int, gradient: Array) -> Any:
    left, right = step.operands
    if i == 0:
        return gradient @ right.swapaxes(-1, -2)
    if right.ndim == 2:
        left, gradient = (x.reshape(-1, x.shape[-1]) for x in (left, gradient))
    return left.swapaxes(-1, -2) @ gradient


@_pull.register
def _(op: ops.Reindex, step: Step, i: int, gradient: Array) -> Any:
    if op.view.permutes:
        return op.view.inverse.apply(gradient, step.operands[0].shape)
    return _through_copies(replace(op, view=replace(op.view, fill=0)).evaluate, step, i, gradient)


@_pull.register
def _(op: ops.Concat | ops.Gather | ops.Update, step: Step, i: int, gradient: Array) -> Any:
    return _through_copies(op.evaluate, step, i, gradient)


def _through_copies(evaluate: Callable[..., list[Array]], step: Step, i: int, gradient: Array) -> Array:
    """An operation that only copies elements shows where each comes from when it is given their numbers."""
    source = step.operands[i]
    operands = [np.broadcast_to(0, x.shape) if x.dtype.kind == "f" else x for x in step.operands]
    operands[i] = np.arange(1, source.size + 1).reshape(source.shape)
    sums = np.bincount(evaluate(*operands)[0].reshape(-1), gradient.reshape(-1), source.size + 1)
    return sums[1:].astype(np.float32).reshape(source.shape)


@_pull.register
def _(op: ops.Map, step: Step, i: int, gradient: Array) -> Any:
    """The gradient of an elementwise function, which is numerical unless the function is linear."""
    if op.function in ("add", "sub"):
        return -gradient if (op.function, i) == ("sub", 1) else gradient
    if op.function == "mul":
        return gradient * step.operands[1 - i]
    if op.function == "select":
        condition = step.operands[0]
        is_chosen = condition if i == 1 else np.logical_not(condition)
        return gradient * is_chosen
    nudge = _nudge(step.operands[i])
    return gradient * _slope(op, step, i, nudge, nudge)


def _nudge(x: Array) -> Any:
    return (np.abs(x) + np.float32(2**-10)) * np.float32(2**-9)


def _slope(op: Op, step: Step, i: int, nudge: Array, size: Any) -> Array:
    """How far the result moves when operand i is nudged, for each unit of the nudge's `size`."""
    (nudged,) = op.evaluate(*step.operands[:i], step.operands[i] + nudge, *step.operands[i + 1 :])
    slope = (nudged - step.results[0]) / size
    return np.where(np.isfinite(slope), slope, 0)


@_pull.register
def _(op: ops.Custom, step: Step, i: int, gradient: Array) -> Any:
    """A function of rows would take an evaluation for each column. Instead one random direction stands for
    them all: the gradient along it has, on average, the length of the row's true gradient."""
    x = step.operands[i]
    if not op.columns:
        return gradient * _slope(op, step, i, _nudge(x), _nudge(x))
    signs = np.random.default_rng([i, *x.shape]).choice(np.array([-1, 1], np.float32), x.shape)
    size = _nudge(x).mean()
    along = (gradient * _slope(op, step, i, signs * size, size)).sum(axis=-1, keepdims=True)
    return signs * (along if i < op.whole_operands else along.sum()) / np.float32(op.columns**0.5)


@_pull.register
def _(op: ops.Reduce, step: Step, i: int, gradient: Array) -> Any:
    (x,), result = step.operands, step.results[0][..., None]
    if op.function == "prod":
        return gradient[..., None] * np.where(x == 0, 0, result / x)
    taken = np.ones_like(x) if op.function == "sum" else x * np.float32(op.scale) == result
    return gradient[..., None] * np.float32(op.scale) * taken


@_pull.register
def _(op: ops.Scatter, step: Step, i: int, gradient: Array) -> Any:
    x, result = step.operands[i], step.results[0]
    if i:  # each update sees the row that it goes to
        gradient, result = (ops.Gather().evaluate(y, step.operands[1])[0] for y in (gradient, result))
    if op.function == "prod":
        return gradient * np.nan_to_num(result / x, posinf=0, neginf=0)
    if op.function == "sum":
        return gradient
    is_extreme = x == result
    return gradient * is_extreme


@_pull.register
def _(op: ops.Sort, step: Step, i: int, gradient: Array) -> Any:
    return np.take_along_axis(gradient, op.places(*step.operands).argsort(), -1)


@_pull.register
def _(op: ops.Softmax, step: Step, i: int, gradient: Array) -> Any:
    shares = step.results[0]
    if np.isnan(shares[..., 0]).any():  # a row that is masked throughout
        shares = np.nan_to_num(shares)
    pulled = gradient - np.einsum("...i,...i", gradient, shares)[..., None]
    pulled *= shares
    pulled *= np.float32(op.scale)
    return pulled


@_pull.register
def _(op: ops.Norm, step: Step, i: int, gradient: Array) -> Any:
    def mean(x: Array) -> Any:
        return x.mean(axis=-1, keepdims=True)

    x, scales, _ = step.operands
    x = x - mean(x) if op.centred else x
    deviation = np.sqrt(mean(x * x) + op.epsilon)
    x = x / deviation
    if i:
        return (gradient * x if i == 1 else gradient).reshape(-1, x.shape[-1]).sum(axis=0)
    gradient = gradient * scales
    return (gradient - (mean(gradient) if op.centred else 0) - x * mean(gradient * x)) / deviation
