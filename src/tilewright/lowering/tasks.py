"""A Plan's steps as *tasks*: batches of calls, and transfers, on buffers that have no address yet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints, round_up
from tilewright.graph import Origin, Value
from tilewright.kernels import Calls, Kernel
from tilewright.kernels.copies import COPY, FILL, TABLE_ROW_BYTES
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.layout import PLANE_ALIGNMENT
from tilewright.layout.partials import trace_partials
from tilewright.layout.route import Endpoint, RouteStep, Transport, route
from tilewright.layout.trace import on_host, trace
from tilewright.numerics import DType
from tilewright.parallel import in_parallel
from tilewright.planner.calls import compute_calls, copy_calls, fill_calls, plain_copies
from tilewright.planner.plan import Compute, Cost, Loop, Move, Place, Plan, Tensor, nested
from tilewright.program import Role
from tilewright.progress import track
from tilewright.target import WORD


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory on many tiles that is in use over the same time. A constant is a `tensor` or a `table`."""

    origin: Origin
    sizes: Ints  # bytes on each tile
    role: Role = Role.TEMPORARY
    tensor: Tensor | None = None
    table: Array | None = field(default=None, repr=False)  # every tile's rows, in the tiles' order


class Operand(NamedTuple):
    buffer: Buffer
    strides: Ints | None = None  # for each tile, bytes to advance in each iteration


@dataclass(frozen=True, eq=False)
class Run:
    """Calls whose addresses count from the start of each operand, of which the last `writes` are written."""

    kernel: Kernel
    calls: Calls
    operands: tuple[Operand, ...]
    writes: int
    origin: Origin
    echoes: "Send | None" = None  # the multicasts that can deliver these copies instead
    scales: Operand | None = None  # a word for each iteration of a loop, in place of the calls' scalar


@dataclass(frozen=True, eq=False)
class Send:
    """Segments of whole words, in bytes. Those of `echo` stay on their tile, one for each call of its Run."""

    source: Operand
    target: Buffer
    segments: Ints
    origin: Origin
    estimate: Cost
    echo: Ints | None = None
    writes = 1

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.source, Operand(self.target)


Task = Run | Send


class Terminal(NamedTuple):
    """An input or output, and the segments in elements that take the host's array to its buffer."""

    value: Value
    buffer: Buffer
    segments: Ints


class Stretch(NamedTuple):
    """A section before it has supersteps: the tasks of each of its steps."""

    steps: list[list[Task]]
    iterations: int


@dataclass(frozen=True)
class Lowered:
    stretches: list[Stretch]
    inputs: list[Terminal]
    outputs: list[Terminal]


def lower(plan: Plan, tiles: int) -> Lowered:
    ports = {place.tensor.storage for _, place in (*plan.inputs, *plan.outputs)}
    tensors = [tensor.storage for step in plan.walk() for tensor in (*step.operands, *step.results)]
    buffers = {}
    for tensor in (*ports, *tensors):
        role = Role.CONSTANT if tensor.contents else Role.PORT if tensor in ports else Role.TEMPORARY
        buffers[tensor] = Buffer(tensor.origin, _bytes_by_tile(tensor.layout, tiles), role, tensor)

    def operand(tensor: Tensor) -> Operand:
        return Operand(
            buffers[tensor.storage], _bytes_by_tile(tensor.layout, tiles) if tensor.stack else None
        )

    def tasks(step: Move | Compute) -> list[Task]:
        operands = [operand(tensor) for tensor in (*step.operands, *step.results)]
        if isinstance(step, Move):
            return list(_move(step, operands[0], operands[1], tiles))
        layouts = [x.layout for x in (*step.operands, *step.results)]
        calls = compute_calls(step.kernel, layouts, step.scalars[0])
        scales = _scales(step, calls, tiles) if len(step.scalars) > 1 else None
        return [Run(step.kernel, calls, tuple(operands), len(step.results), step.origin, scales=scales)]

    def terminal(value: Value, place: Place) -> Terminal:
        segments = from_host(place.view.inverse, place.tensor.layout)
        return Terminal(value, buffers[place.tensor.storage], segments)

    groups: list[tuple[list[Move | Compute], int]] = [([], 1)]
    for step in plan.steps:
        if isinstance(step, Loop):
            groups += [([inner for inner, _ in nested(step.steps)], step.count), ([], 1)]
        else:
            groups[-1][0].append(step)
    return Lowered(
        [Stretch(in_parallel(tasks, steps), count) for steps, count in track("Lowering", groups)],
        [terminal(*pair) for pair in plan.inputs],
        [terminal(*pair) for pair in plan.outputs],
    )


def from_host(view: View, layout: Layout) -> Ints:
    return trace(on_host(view.source_size, layout.dtype), view, layout)


def _bytes_by_tile(layout: Layout, tiles: int) -> Ints:
    return np.bincount(layout.pieces[:, s.TILE], layout.piece_bytes, tiles).astype(np.int64)


def _scales(step: Compute, calls: Calls, tiles: int) -> Operand:
    """A table with the kernel's scalar for each iteration."""
    pitch, present = WORD, np.bincount(calls["tile"], minlength=tiles) > 0
    table = np.zeros((present.sum(), len(step.scalars), pitch // WORD), np.float32)
    table[:, :, 0] = step.scalars
    sizes = present * pitch * len(step.scalars)
    return Operand(Buffer(step.origin, sizes, Role.CONSTANT, table=table), present * pitch)


def _move(move: Move, source: Operand, target: Operand, tiles: int) -> Iterator[Task]:
    layout, origin = move.target.layout, move.origin
    if move.gathers_partials:
        segments = trace_partials(move.source.layout, layout)
    else:
        segments = trace(move.source.layout, move.view, layout)
    found = route(segments, layout, move.staging, layout.replicas)
    if len(found.unsourced) and not move.partial:
        yield Run(FILL, fill_calls(found.unsourced, layout.dtype, move.view.fill), (target,), 1, origin)
    stops = {Endpoint.SOURCE: source, Endpoint.TARGET: target}
    echo = None
    for leg in found.steps:
        if leg.end not in stops:
            stops[leg.end] = Operand(Buffer(origin, _reach(leg, layout.dtype, tiles)))
        start, end = stops[leg.start], stops[leg.end]
        if leg.transport is Transport.LOCAL:
            yield from _copies(leg.segments, layout.dtype, (start, end), origin, tiles)
        elif leg.transport is Transport.ECHO:
            echo = leg.segments
        else:
            send = Send(start, end.buffer, _in_bytes(leg.segments, layout.dtype), origin, move.cost)
            if echo is not None:
                send = replace(send, echo=_in_bytes(echo, layout.dtype))
                yield Run(COPY, plain_copies(echo, layout.dtype), (start, end), 1, origin, echoes=send)
            echo = None
            yield send


def _in_bytes(segments: Ints, dtype: DType) -> Ints:
    scale = np.ones(segments.shape[1], np.int64)
    scale[[s.START, s.AT, s.COUNT]] = dtype.bytes
    return segments * scale


def _reach(leg: RouteStep, dtype: DType, tiles: int) -> Ints:
    """The bytes that a leg needs at its end on each tile."""
    sizes = np.zeros(tiles, np.int64)
    np.maximum.at(
        sizes, leg.segments[:, s.TARGET], (leg.segments[:, s.AT] + leg.segments[:, s.COUNT]) * dtype.bytes
    )
    return round_up(sizes, PLANE_ALIGNMENT)


def _copies(
    segments: Ints, dtype: DType, ends: Sequence[Operand], origin: Origin, tiles: int
) -> Iterator[Run]:
    for kernel, calls, table in copy_calls(segments, dtype):
        operands = list(ends)
        if table is not None:
            sizes = np.bincount(calls["tile"], calls["rows"] * TABLE_ROW_BYTES, tiles).astype(np.int64)
            operands.insert(1, Operand(Buffer(origin, sizes, Role.CONSTANT, table=table)))
        yield Run(kernel, calls, tuple(operands), 1, origin)
