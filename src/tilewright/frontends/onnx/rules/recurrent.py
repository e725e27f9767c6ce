"""LSTM, GRU and RNN. Where the specification leaves room, they compute what ONNX Runtime does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.quantisation import dequantise, quantise_dynamically
from tilewright.frontends.onnx.rules.registry import Call, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.composites.recurrent import Cell, GruCell, LstmCell, Weights, recur, split_gates
from tilewright.graph.ops import require

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

_GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
"""Where ONNX has each of the gates that a cell takes."""

_USUAL = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}


def _affine(g: Graph, x: Value, alpha: float, beta: float) -> Value:
    return g.map("add", g.map("mul", x, alpha), beta)


_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float | None, ...]]] = {
    "relu": (lambda g, x: g.map("relu", x), ()),
    "tanh": (lambda g, x: g.map("tanh", x), ()),
    "sigmoid": (lambda g, x: g.map("sigmoid", x), ()),
    "softsign": (lambda g, x: g.map("div", x, g.map("add", g.map("abs", x), 1)), ()),
    "softplus": (composites.softplus, ()),
    "leakyrelu": (composites.leaky_relu, (0.01,)),
    "elu": (composites.elu, (1,)),
    "thresholdedrelu": (lambda g, x, alpha: g.map("select", g.map("gt", x, alpha), x, 0), (None,)),
    "affine": (_affine, (None, None)),
    "scaledtanh": (lambda g, x, a, b: g.map("mul", g.map("tanh", g.map("mul", x, b)), a), (None, None)),
    "hardsigmoid": (lambda g, x, a, b: g.map("min", g.map("relu", _affine(g, x, a, b)), 1), (0.2, 0.5)),
}
"""Each function, and the defaults of its alpha and beta. None is for one on which runtimes do not agree."""


class _Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...]

    def apply(self, g: Graph, clip: float | None, x: Value) -> Value:
        if clip is not None:
            x = composites.clamp(g, x, -clip, clip)
        return _ACTIVATIONS[self.name][0](g, x, *self.parameters)


def _activations(names: Sequence[bytes], *given: Sequence[float]) -> list[_Activation]:
    """Each function that has an alpha or a beta takes the next of those that are `given`."""
    found, unused = [], [iter(numbers) for numbers in given]
    for name in (x.decode() for x in names):
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name}")
        defaults = _ACTIVATIONS[name.lower()][1]
        parameters = [next(numbers, default) for numbers, default in zip(unused, defaults, strict=False)]
        if None in parameters:
            raise UnsupportedError(f"the activation {name} without its parameters")
        found.append(_Activation(name.lower(), tuple(x for x in parameters if x is not None)))
    return found


def _reordered(g: Graph, x: Value, order: Sequence[int]) -> Value:
    gates = split_gates(g, x, len(order), 1)
    return g.concat([gates[i] for i in order], 1)


def _cell(
    kind: str,
    g: Graph,
    matrices: Sequence[Value],
    vectors: Sequence[Value | None],
    activations: Sequence[_Activation],
    clip: float | None,
    variant: bool,
) -> Cell:
    """`variant` is an LSTM's `input_forget`, or a GRU's `linear_before_reset`."""
    biases, peepholes = vectors
    parts = [*matrices, *(split_gates(g, biases, 2) if biases else ())]
    weights = Weights(*(_reordered(g, x, _GATES[kind]) for x in parts))
    clipped = [partial(x.apply, g, clip) for x in activations]
    if kind == "LSTM":
        output = partial(activations[2].apply, g, None)
        peepholes = peepholes and _reordered(g, peepholes, (0, 2, 1))
        return LstmCell(g, weights, clipped[1], clipped[0], output, peepholes, coupled=variant)
    if kind == "GRU":
        return GruCell(g, weights, clipped[1], clipped[0], variant)
    return Cell(g, weights, clipped[0])


def _layer(
    kind: str,
    n: Call,
    x: Value,
    inputs: Value,
    hidden: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    first_output: Value | None = None,
    first_memory: Value | None = None,
    peepholes: Value | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    *,
    rounded: Callable[[Value], Value] | None = None,
) -> list[Value]:
    """`rounded` is applied to the operand of each of an LSTM's products."""
    require(direction in _BACKWARDS, f"unknown direction {direction!r}")
    g, backwards = n.g, _BACKWARDS[direction]
    count = len(_USUAL[kind])  # of activations in each direction
    size = hidden.shape[-1]
    wanted = (len(backwards), len(_GATES[kind]) * size, hidden_size or size)
    require(hidden.shape == wanted, f"its recurrent weights are {hidden.type}, not {list(wanted)}")
    functions = _activations(activations or _USUAL[kind] * len(backwards), activation_alpha, activation_beta)
    require(len(functions) >= count * len(backwards), f"it needs {count} activations for each direction")

    def swapped(x: Value) -> Value:
        return composites.move_axis(g, x, 0, 1) if layout else x

    x, firsts = swapped(x), [first_output, first_memory] if kind == "LSTM" else [first_output]
    zeros = composites.full(g, (len(backwards), x.shape[1], size), 0, str(x.dtype))
    state = [swapped(first) if first else zeros for first in firsts]

    def run(start: int, stop: int) -> list[Value]:
        """Some of the directions, in one loop."""
        matrices = [g.slice(p, 0, start, stop) for p in (inputs, hidden)]
        vectors = [p and g.slice(p, 0, start, stop) for p in (biases, peepholes)]
        own = functions[start * count : (start + 1) * count]
        cell = _cell(kind, g, matrices, vectors, own, clip, bool(input_forget or linear_before_reset))
        if rounded and isinstance(cell, LstmCell):
            cell.recalled = rounded
        first = [g.slice(part, 0, start, stop) for part in state]
        outputs, last = recur(cell, rounded(x) if rounded else x, first, backwards[start:stop], lengths)
        return [outputs, *last]

    differ = len(backwards) == 2 and (rounded or functions[:count] != functions[count : 2 * count])
    runs = [run(0, 1), run(1, 2)] if differ else [run(0, len(backwards))]
    outputs, *last = (g.concat(parts, -3) for parts in zip(*runs, strict=True))
    if lengths:  # an empty sequence ends in zeros, whatever its first state
        last = [g.map("select", g.map("gt", g.reshape(lengths, (-1, 1)), 0), part, 0) for part in last]
    return [composites.move_axis(g, outputs, 2, 0) if layout else outputs, *map(swapped, last)]


for _kind in _GATES:
    rule(_kind)(partial(_layer, _kind))


@rule("com.microsoft.DynamicQuantizeLSTM")
def _quantised_lstm(
    n: Call,
    x: Value,
    *inputs: Any,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    """The sequence is rounded to 8 bits as a whole, and each direction's output again in every step."""
    g = n.g
    input_codes, hidden_codes, *optional = inputs[:7]
    grids = inputs[7:]  # a scale and a zero point for each of the two weights

    def weights(codes: Value, *grid: Value) -> Value:
        scale, zero = (g.reshape(part, (codes.shape[0], 1, -1)) for part in grid)
        real = g.map("mul", g.cast(g.map("sub", codes, zero), "f32"), scale)
        return composites.move_axis(g, real, -1, -2)

    def rounded(y: Value) -> Value:
        return dequantise(g, *quantise_dynamically(n, y))

    operands = [x, weights(input_codes, *grids[:2]), weights(hidden_codes, *grids[2:]), *optional]
    settings = [activation_alpha, activation_beta, activations, clip, direction, hidden_size, input_forget]
    arguments: list[Any] = [*operands, *settings]
    results = _layer("LSTM", n, *arguments, rounded=rounded)
    n.result_type = "float32"
    return results
