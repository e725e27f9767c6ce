"""Inputs and outputs with no elements. Nothing on the chip depends on them, but callers still pass them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import Block, Value
from tilewright.program import EntryPoint, Port


def without_empty_ports(graph: Block) -> Block:
    """A scalar stands in for each, so that the planner never meets a tensor that no tile holds."""
    inputs = (x if x.size else Value((), x.dtype, x.name) for x in graph.inputs)
    outputs = (x if x.size else Value((), x.dtype, x.name, np.zeros((), x.dtype.wide)) for x in graph.outputs)
    return replace(graph, inputs=tuple(inputs), outputs=tuple(outputs))


def with_stand_ins(inputs: Sequence[Array]) -> list[Array]:
    """The model's inputs as those of that Graph."""
    return [x if x.size else np.zeros((), x.dtype) for x in inputs]


def with_empty_ports(entry: EntryPoint, graph: Block) -> EntryPoint:
    """The entry point with the ports of `graph` in place of their stand-ins."""

    def restored(ports: tuple[Port, ...], values: tuple[Value, ...]) -> tuple[Port, ...]:
        pairs = zip(ports, values, strict=True)
        return tuple(
            port if x.size else replace(port, shape=x.shape, runs=port.runs[:0]) for port, x in pairs
        )

    return replace(
        entry,
        inputs=restored(entry.inputs, graph.arguments),
        outputs=restored(entry.outputs, graph.results),
    )
