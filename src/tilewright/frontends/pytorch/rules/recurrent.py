"""LSTM, GRU and RNN: a loop for each layer.

PyTorch finds the shapes of these operations' results by running every step on fake tensors, which takes
time in proportion to the sequence. So while a model is traced, `stand_in` calls an operation of our own
in their place, which states its shapes at once. A program that was exported elsewhere has PyTorch's.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.composites.recurrent import Cell, GruCell, LstmCell, Weights, recur, split_gates

KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _recurrent(
    kind: str,
    g: Graph,
    out: Result,
    x: Value,
    hx: Value | Sequence[Value],
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if not isinstance(has_biases, bool):  # the other overload, whose second argument is the batch sizes
        raise UnsupportedError("a packed sequence")
    if train and dropout and num_layers > 1:
        raise UnsupportedError("only inference is compiled, and this dropout is active")
    backwards = [False, True] if bidirectional else [False]
    firsts = [split_gates(g, part, num_layers, 0) for part in ([hx] if isinstance(hx, Value) else hx)]
    x = composites.move_axis(g, x, 1, 0) if batch_first else x
    lasts, per_layer = [], len(params) // num_layers
    for layer in range(num_layers):
        weights = _by_direction(g, params[layer * per_layer : (layer + 1) * per_layer], len(backwards))
        cell = _cell(kind, g, weights, has_biases)
        outputs, last = recur(cell, x, [part[layer] for part in firsts], backwards)
        x = g.reshape(composites.move_axis(g, outputs, 1, 2), (*x.shape[:2], -1))
        lasts.append(last)
    x = composites.move_axis(g, x, 0, 1) if batch_first else x
    return [x, *(g.concat(parts, 0) for parts in zip(*lasts, strict=True))]


def _by_direction(g: Graph, params: Sequence[Value], directions: int) -> list[Value]:
    """A layer's parameters, which PyTorch lists one direction after the other, on an axis of directions."""
    count = len(params) // directions
    return [composites.stack(g, params[i::count], 0) for i in range(count)]


def _cell(kind: str, g: Graph, params: Sequence[Value], has_biases: bool) -> Cell:
    count = 4 if has_biases else 2
    weights, sigmoid, tanh = Weights(*params[:count]), partial(g.map, "sigmoid"), partial(g.map, "tanh")
    if kind == "lstm":
        return LstmCell(g, weights, tanh, sigmoid, tanh, projection=next(iter(params[count:]), None))
    if kind == "gru":
        return GruCell(g, weights, tanh, sigmoid)
    return Cell(g, weights, partial(g.map, kind.removeprefix("rnn_")))


for _kind in KINDS:
    rule(_kind)(partial(_recurrent, _kind))


@rule("tilewright.recurrent")
def _own(g: Graph, out: Result, kind: str, *arguments: Any) -> list[Value]:
    return _recurrent(kind, g, out, *arguments)


@torch.library.custom_op(
    "tilewright::recurrent",
    mutates_args=(),
    # PyTorch 2.6 cannot infer a schema from `list[Tensor]`.
    schema="(str kind, Tensor x, Tensor[] hx, Tensor[] params, bool has_biases, SymInt num_layers, "
    "float dropout, bool train, bool bidirectional, bool batch_first) -> Tensor[]",
)
def _operation(
    kind: str,
    x: torch.Tensor,
    hx: list[torch.Tensor],
    params: list[torch.Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[torch.Tensor]:
    """What PyTorch computes. It is only called on constants."""
    settings = has_biases, num_layers, dropout, train, bidirectional, batch_first
    return list(getattr(torch, kind)(x, hx if kind == "lstm" else hx[0], params, *settings))


@_operation.register_fake
def _shapes(kind: str, x: torch.Tensor, hx: list[torch.Tensor], *arguments: Any) -> list[torch.Tensor]:
    """The results have eager mode's strides, in which time comes first in memory."""
    *_, bidirectional, batch_first = arguments
    width = hx[0].shape[-1] * (2 if bidirectional else 1)
    if batch_first:
        outputs = x.new_empty(x.shape[1], x.shape[0], width).transpose(0, 1)
    else:
        outputs = x.new_empty(*x.shape[:2], width)
    return [outputs, *(part.new_empty(part.shape) for part in hx)]


def stand_in(function: Any, args: Sequence[Any], kwargs: Any) -> tuple[torch.Tensor, ...] | None:
    """The results of a recurrent layer by our own operation, or None if this call is anything else."""
    kind = getattr(function, "__name__", "").removesuffix(".input")
    if kind not in KINDS or function not in (getattr(torch, kind), getattr(torch.ops.aten, kind).input):
        return None
    if kwargs or not isinstance(args[3], bool) or torch.is_autocast_enabled("cpu"):
        return None
    x, hx, *others = args
    return tuple(_operation(kind, x, list(hx) if kind == "lstm" else [hx], *others))
