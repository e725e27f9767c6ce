"""Operations that only rearrange elements. Layouts matter to `bitcast` alone."""

from collections.abc import Sequence

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.translator import Translator, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.ops import require
from tilewright.xla.literals import physical_order


def sent_to(g: Graph, x: Value, destinations: Sequence[int]) -> Value:
    """`x` with its axes in the order of their destinations: the inverse of a transposition."""
    return g.transpose(x, np.argsort(list(destinations)).tolist())


def spread(g: Graph, x: Value, shape: Sequence[int], destinations: Sequence[int]) -> Value:
    sizes = dict(zip(destinations, x.shape, strict=True))
    sparse = [sizes.get(axis, 1) for axis in range(len(shape))]
    return g.broadcast(g.reshape(sent_to(g, x, destinations), sparse), shape)


@rule("broadcast")
def broadcast(t: Translator, i: Instruction, x: Value) -> Value:
    return spread(t.g, x, i.shape, i.proto.dimensions)


@rule("reshape")
def reshape(t: Translator, i: Instruction, x: Value) -> Value:
    return t.g.reshape(x, i.shape)


@rule("transpose")
def transpose(t: Translator, i: Instruction, x: Value) -> Value:
    return t.g.transpose(x, i.proto.dimensions)


@rule("bitcast")
def bitcast(t: Translator, i: Instruction, x: Value) -> Value:
    """The operand's memory, read in the result's layout."""
    source, result = i.operands[0].proto.shape, i.proto.shape
    if source.element_type != result.element_type:
        raise UnsupportedError(f"bitcast from {i.operands[0].type} to {i.type}")
    if source.layout.tiles or result.layout.tiles:
        raise UnsupportedError("bitcast of a tiled layout")
    order = physical_order(result)
    memory = t.g.transpose(x, physical_order(source))
    return sent_to(t.g, t.g.reshape(memory, [i.shape[axis] for axis in order]), order)


@rule("slice")
def take_slice(t: Translator, i: Instruction, x: Value) -> Value:
    for axis, taken in enumerate(i.proto.slice_dimensions):
        require(0 <= taken.start <= taken.limit <= x.shape[axis], f"it reaches outside {x.type}")
        x = t.g.slice(x, axis, taken.start, taken.limit, taken.stride)
    return x


@rule("reverse")
def reverse(t: Translator, i: Instruction, x: Value) -> Value:
    for axis in i.proto.dimensions:
        x = t.g.slice(x, axis, step=-1)
    return x


@rule("concatenate")
def concatenate(t: Translator, i: Instruction, *parts: Value) -> Value:
    return t.g.concat(parts, i.proto.dimensions[0])


@rule("pad")
def pad(t: Translator, i: Instruction, x: Value, fill: Value) -> Value:
    axes = i.proto.padding_config.dimensions
    widths = [(axis.edge_padding_low, axis.edge_padding_high) for axis in axes]
    return composites.pad(t.g, x, widths, fill, [axis.interior_padding for axis in axes])


@rule("get-dimension-size")
def dimension_size(t: Translator, i: Instruction, x: Value) -> Value:
    return t.g.constant(x.shape[i.proto.dimensions[0]])
