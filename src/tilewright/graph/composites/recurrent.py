"""Recurrent layers, each as one loop over time, so that their code does not grow with the sequence.

The inputs of all steps are multiplied by their weights at once, before the loop. The two directions of a
bidirectional layer share the loop: every tensor has an axis of directions, and a backward direction's
sequence is reversed before the loop and again after it.

A *cell* is one step. Its gates lie side by side on the last axis, in PyTorch's order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.graph.builder import Graph
from tilewright.graph.composites.arrays import iota, move_axis
from tilewright.graph.ir import Value
from tilewright.graph.ops import require

Activation = Callable[[Value], Value]


class Weights(NamedTuple):
    """A layer's weights. `gates` is the number of gates times the hidden size."""

    input: Value  # [directions, gates, inputs]
    hidden: Value  # [directions, gates, outputs]
    input_bias: Value | None = None  # [directions, gates]
    hidden_bias: Value | None = None


@dataclass
class Cell:
    """The plain cell: h' = activation(W x + R h + biases)."""

    g: Graph
    weights: Weights
    activation: Activation

    def outer_biases(self) -> list[Value | None]:
        """The biases that may be added before the loop."""
        return [self.weights.input_bias, self.weights.hidden_bias]

    def step(self, x: Value, *state: Value) -> list[Value]:
        """The next state, whose first value is the output. `x` has been multiplied by its weights."""
        return [self.activation(self.g.map("add", x, _linear(self.g, state[0], self.weights.hidden)))]


@dataclass
class LstmCell(Cell):
    """The gates are input, forget, candidate and output. `activation` is the candidate's."""

    gate: Activation
    output: Activation
    peepholes: Value | None = None  # [directions, 3 × hidden], for the input, forget and output gates
    projection: Value | None = None  # [directions, outputs, hidden]
    coupled: bool = False  # whether the forget gate is 1 minus the input gate
    recalled: Activation | None = None  # what happens to the last output before it is multiplied

    def step(self, x: Value, *state: Value) -> list[Value]:
        g, (hidden, memory) = self.g, state
        hidden = self.recalled(hidden) if self.recalled else hidden
        sums = split_gates(g, g.map("add", x, _linear(g, hidden, self.weights.hidden)), 4)
        written = self._gate(sums[0], memory, 0)
        kept = g.map("sub", 1, written) if self.coupled else self._gate(sums[1], memory, 1)
        memory = g.map("add", g.map("mul", kept, memory), g.map("mul", written, self.activation(sums[2])))
        hidden = g.map("mul", self._gate(sums[3], memory, 2), self.output(memory))
        return [_linear(g, hidden, self.projection) if self.projection else hidden, memory]

    def _gate(self, total: Value, memory: Value, peephole: int) -> Value:
        g = self.g
        if self.peepholes:
            weights = split_gates(g, _for_each_row(g, self.peepholes), 3)[peephole]
            total = g.map("add", total, g.map("mul", memory, weights))
        return self.gate(total)


@dataclass
class GruCell(Cell):
    """The gates are reset, update and candidate. `activation` is the candidate's."""

    gate: Activation
    linear_before_reset: bool = True  # whether the reset gate scales R h + bias, as in PyTorch, or h itself

    def outer_biases(self) -> list[Value | None]:
        return [self.weights.input_bias] if self.linear_before_reset else super().outer_biases()

    def step(self, x: Value, *state: Value) -> list[Value]:
        g, (hidden,), weights = self.g, state, self.weights.hidden
        inputs, size = split_gates(g, x, 3), hidden.shape[-1]
        if self.linear_before_reset:
            terms = split_gates(g, _linear(g, hidden, weights, self.weights.hidden_bias), 3)
        else:
            terms = split_gates(g, _linear(g, hidden, g.slice(weights, 1, 0, 2 * size)), 2)
        reset, update = (self.gate(g.map("add", inputs[i], terms[i])) for i in range(2))
        if self.linear_before_reset:
            recalled = g.map("mul", reset, terms[2])
        else:
            recalled = _linear(g, g.map("mul", reset, hidden), g.slice(weights, 1, 2 * size))
        candidate = self.activation(g.map("add", inputs[2], recalled))
        return [g.map("add", candidate, g.map("mul", update, g.map("sub", hidden, candidate)))]


def recur(
    cell: Cell, x: Value, state: Sequence[Value], backwards: Sequence[bool], lengths: Value | None = None
) -> tuple[Value, list[Value]]:
    """Run a cell over `x` [time, batch, inputs], from a state of values [directions, batch, size].

    `backwards` has an item for each direction. The result is the outputs [time, directions, batch, size] and
    the last state. Beyond a sequence's own length in `lengths` [batch], its state stays and its output is 0.
    """
    g, (steps, batch, _) = cell.g, x.shape
    directions, gates, inputs = cell.weights.input.shape
    require(steps, "the sequence is empty")
    require(directions == len(backwards), f"there are weights for {directions} directions")
    sums = g.matmul(x, move_axis(g, g.reshape(cell.weights.input, (directions * gates, inputs)), 0, 1))
    if biases := [bias for bias in cell.outer_biases() if bias]:
        bias = biases[0] if len(biases) == 1 else g.map("add", *biases)
        sums = g.map("add", sums, g.reshape(bias, (-1,)))
    sliced = [move_axis(g, g.reshape(sums, (steps, batch, directions, gates)), 2, 1)]
    if lengths:
        sliced.append(g.map("lt", iota(g, (steps, directions, batch, 1), 0), g.reshape(lengths, (batch, 1))))

    def step(_: Value, *values: Value) -> list[Value]:
        before, (item, *within) = values[: len(state)], values[len(state) :]
        after = cell.step(item, *before)
        if not within:
            return [*after, after[0]]
        kept = [g.map("select", within[0], new, old) for new, old in zip(after, before, strict=True)]
        return [*kept, g.map("select", within[0], after[0], 0)]

    *last, outputs = g.repeat(steps, step, state, [_in_own_order(g, x, backwards) for x in sliced])
    return _in_own_order(g, outputs, backwards), last


def split_gates(g: Graph, x: Value, count: int, axis: int = -1) -> list[Value]:
    """Equal parts of an axis."""
    size = x.shape[axis] // count
    return [g.slice(x, axis, i * size, (i + 1) * size) for i in range(count)]


def _in_own_order(g: Graph, x: Value, backwards: Sequence[bool]) -> Value:
    """[time, directions, ...] with time reversed in the backward directions."""
    parts = zip(split_gates(g, x, len(backwards), 1), backwards, strict=True)
    return g.concat([g.slice(part, 0, step=-1) if is_backward else part for part, is_backward in parts], 1)


def _linear(g: Graph, x: Value, weights: Value, bias: Value | None = None) -> Value:
    product = g.matmul(x, move_axis(g, weights, -1, -2))
    return g.map("add", product, _for_each_row(g, bias)) if bias else product


def _for_each_row(g: Graph, vectors: Value) -> Value:
    return g.reshape(vectors, (vectors.shape[0], 1, -1))
