"""Turn each step of a Plan into tasks.

A kernel becomes one task. A move is traced into segments and routed, and becomes up to five: a fill for
padding, copies into an outbox, the transfers, copies out of an inbox, and copies within a tile.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.arrays import Ints, round_up
from tilewright.graph import Value
from tilewright.kernels import Library
from tilewright.kernels.copies import FILL, TABLE_ROW_BYTES
from tilewright.kernels.elementwise import NO_MASKS
from tilewright.kernels.scaled import scaled_from_memory
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.layout import PLANE_ALIGNMENT
from tilewright.layout.partials import trace_partials
from tilewright.layout.route import Endpoint, Transport, route
from tilewright.layout.trace import on_host, trace
from tilewright.lowering.host_reads import host_read_tasks
from tilewright.lowering.tasks import (
    Buffer,
    CallTask,
    HostTensor,
    Lowered,
    LoweredEntry,
    OffChipTask,
    SendTask,
    Step,
    Task,
    Use,
)
from tilewright.numerics import DType
from tilewright.parallel import in_parallel
from tilewright.planner import plan as planned
from tilewright.planner.calls import compute_calls, copy_calls, echo_bytes, fill_calls
from tilewright.planner.plan import (
    Action,
    Compute,
    HostReadStep,
    Move,
    OffChipStep,
    Place,
    Plan,
    Tensor,
    nested,
)
from tilewright.planner.supersteps import Join
from tilewright.program import Loop, Role
from tilewright.program.regions import Region
from tilewright.progress import busy
from tilewright.target import WORD, Target


def lower(plan: Plan, target: Target, library: Library) -> Lowered:
    lowering = _Lowering(plan, target, library)
    with busy("Lowering"):
        located = list(nested(plan.steps))
        steps = dict(zip((step for step, _ in located), in_parallel(lowering.tasks, located), strict=True))

    def region(items: Sequence[planned.Step]) -> Region[Step]:
        return tuple(
            Loop(item.count, region(item.steps)) if isinstance(item, planned.Loop) else steps[item]
            for item in items
        )

    entries = [
        LoweredEntry(
            entry.name,
            region(entry.steps),
            [lowering.host_tensor(*pair) for pair in entry.inputs],
            [lowering.host_tensor(*pair) for pair in entry.outputs],
        )
        for entry in plan.entries
    ]
    return Lowered(entries, [lowering.buffers[home.tensor.storage] for home in plan.state], library)


def from_host(view: View, layout: Layout) -> Ints:
    """The segments that take a flat array on the host, through a view, into a layout."""
    return trace(on_host(view.source_size, layout.dtype), view, layout)


class _Lowering:
    """Makes tasks. Every tensor has its buffer from the start, so that steps can be lowered side by side."""

    def __init__(self, plan: Plan, target: Target, library: Library) -> None:
        self.target = target
        self.tiles = target.tiles
        self.library = library
        ports = dict.fromkeys(place.tensor.storage for _, place in (*plan.inputs, *plan.outputs))
        others = [x.storage for step in plan.walk() for x in (*step.operands, *step.results)]
        homes = [home.tensor.storage for home in plan.state]
        self.buffers = {
            tensor: Buffer(
                tensor.origin, tensor.layout.bytes_by_tile(self.tiles), _role(tensor, tensor in ports), tensor
            )
            for tensor in dict.fromkeys([*ports, *others, *homes])
        }

    def host_tensor(self, value: Value, place: Place) -> HostTensor:
        segments = from_host(place.view.inverse, place.tensor.layout)
        return HostTensor(value, self.buffers[place.tensor.storage], segments)

    def tasks(self, located: tuple[Action, tuple[int, ...]]) -> Step:
        step, counts = located
        if isinstance(step, Compute):
            return [self._compute(step, len(counts))]
        if isinstance(step, HostReadStep):
            operands = [self._use(x) for x in step.operands]
            result = self._use(step.results[0])
            return list(host_read_tasks(step, operands, result, self.target, self.library))
        if isinstance(step, OffChipStep):
            return [self._off_chip(step)]
        tasks = list(self._move(step))
        if step.join is Join.FORWARDING:  # its copies must wait until the source has landed, so they go last
            tasks.sort(key=lambda task: isinstance(task, CallTask) and bool(task.reads))
        return tasks

    def _use(self, tensor: Tensor) -> Use:
        """A layer of a stack advances by its own size in each iteration of the loop that slices the stack."""
        strides = {}
        inner = tensor
        while outer := inner.stack or inner.alias:
            if inner.stack:
                strides[inner.level] = inner.layout.bytes_by_tile(self.tiles)
            inner = outer
        return Use(self.buffers[inner], strides)

    def _compute(self, step: Compute, depth: int) -> CallTask:
        tensors = (*step.operands, *step.results)
        calls = compute_calls(step.kernel, [tensor.layout for tensor in tensors], step.scalars[0])
        if step.has_plain_sums:
            calls[NO_MASKS] = 1
        uses = tuple(map(self._use, tensors))
        if len(step.scalars) == 1:
            return CallTask(step.kernel, calls, uses, step.origin)
        # Each calling tile gets a table with the scalar for each iteration of the innermost loop.
        stride = np.where(np.bincount(calls["tile"], minlength=self.tiles) > 0, WORD, 0)
        table = np.tile(np.array(step.scalars, np.float32), np.count_nonzero(stride))
        scales = Use(
            Buffer(step.origin, stride * len(step.scalars), Role.CONSTANT, table=table), {depth - 1: stride}
        )
        return CallTask(scaled_from_memory(step.kernel), calls, (*uses, scales), step.origin)

    def _off_chip(self, step: OffChipStep) -> OffChipTask:
        sent, received = ([self._use(x) for x in tensors] for tensors in (step.operands, step.results))
        return OffChipTask(step.peer, sent, received, step.code_bytes, step.origin)

    def _move(self, move: Move) -> Iterator[Task]:
        layout, origin = move.target.layout, move.origin
        if move.gathers_partials:
            segments = trace_partials(move.source.layout, layout)
        else:
            segments = trace(move.source.layout, move.view, layout)
        found = route(segments, layout, move.staging, layout.replicas, echo_bytes(self.library))
        ends = {Endpoint.SOURCE: self._use(move.source), Endpoint.TARGET: self._use(move.target)}
        if len(found.unsourced) and not move.partial:
            fills = fill_calls(found.unsourced, layout.dtype, move.view.fill)
            yield CallTask(self.library.select(FILL), fills, (ends[Endpoint.TARGET],), origin, join=move.join)

        echoes = None  # a route gives these just before the transfers that they belong to
        for step in found.steps:
            if step.end not in ends:
                ends[step.end] = Use(Buffer(origin, self._reach(step.segments, layout.dtype)))
            start, end = ends[step.start], ends[step.end]
            if step.transport is Transport.LOCAL:
                yield from self._copies(step.segments, layout.dtype, start, end, move)
            elif step.transport is Transport.ECHO:
                echoes = step.segments
            else:
                send = SendTask(
                    start,
                    end.buffer,
                    _in_bytes(step.segments, layout.dtype),
                    origin,
                    move.cost,
                    join=move.join,
                )
                if echoes is not None:
                    home = ends[Endpoint.TARGET]
                    send = replace(send, echoes=_in_bytes(echoes, layout.dtype), echo_target=home.buffer)
                    copies = self._copies(echoes, layout.dtype, start, home, move)
                    yield from (replace(task, echo_of=send) for task in copies)
                echoes = None
                yield send

    def _reach(self, segments: Ints, dtype: DType) -> Ints:
        """The bytes that some segments need at their target on each tile."""
        sizes = np.zeros(self.tiles, np.int64)
        np.maximum.at(sizes, segments[:, s.TARGET], (segments[:, s.AT] + segments[:, s.COUNT]) * dtype.bytes)
        return round_up(sizes, PLANE_ALIGNMENT)

    def _copies(
        self, segments: Ints, dtype: DType, source: Use, target: Use, move: Move
    ) -> Iterator[CallTask]:
        for kernel, calls, table in copy_calls(segments, dtype, self.library):
            if table is None:
                yield CallTask(kernel, calls, (source, target), move.origin, join=move.join)
                continue
            table_bytes = kernel.sizes(calls)["table_rows"] * TABLE_ROW_BYTES
            sizes = np.bincount(calls["tile"], table_bytes, self.tiles).astype(np.int64)
            rows = Use(Buffer(move.origin, sizes, Role.CONSTANT, table=table))
            yield CallTask(kernel, calls, (source, rows, target), move.origin, join=move.join)


def _role(tensor: Tensor, is_port: bool) -> Role:
    if tensor.contents:
        return Role.STATE if tensor.mutable else Role.CONSTANT
    return Role.PORT if is_port else Role.TEMPORARY


def _in_bytes(segments: Ints, dtype: DType) -> Ints:
    scale = np.ones(segments.shape[1], np.int64)
    scale[[s.START, s.AT, s.COUNT]] = dtype.bytes
    return segments * scale
