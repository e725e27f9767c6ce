"""Run the Program on a shadow of tile memory, which holds each byte's state in place of its value.

A byte is free, live but unwritten, written, or constant, and the first byte of a buffer is flagged.
A kernel must read only written bytes. A transfer moves whole words, so it may carry a few unwritten
bytes along: their state goes with them. A loop runs twice, which shows that one iteration leaves what
the next needs. Later iterations differ only in the addresses that advance, so only those are run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright.arrays import Array, Bytes, Ints
from tilewright.errors import CheckError
from tilewright.jit import leaf
from tilewright.parallel import in_parallel, threads
from tilewright.program.phase import Phase
from tilewright.program.program import Batch, Executable, Port, Role, Section
from tilewright.target import WORD

FREE, UNWRITTEN, WRITTEN, CONSTANT = 0, 1, 3, 7
"""Each state has the bits of those before it, so ANDing a range's states gives the least."""
FIRST = 8

FAULTS = (
    "",
    "overlaps a buffer that is live",
    "reaches outside tile memory",
    "touches memory that no live buffer has",
    "runs from one buffer into another",
    "reads bytes that nothing has written",
    "writes to a constant",
)
_, OVERLAPS, OUTSIDE, DEAD, CROSSES, READS_UNWRITTEN, WRITES_CONSTANT = range(len(FAULTS))

TILE, ADDRESS, RUN, WRITES, STRIDE, CALL, LOOPS = range(7)
"""An access: RUN bytes from ADDRESS, at each point of two (count, stride) LOOPS."""


def check_dataflow(program: Executable) -> None:
    _Shadow(program).run()


class _Shadow:
    def __init__(self, program: Executable) -> None:
        self.program, self.base = program, program.target.memory.start
        self.states = np.zeros((program.target.tiles, program.target.memory.size), np.uint8)
        self.births, self.deaths = (_by_moment(program.buffers, end) for end in ("birth", "death"))

    def run(self) -> None:
        moment = 0
        for number, section in enumerate(self.program.sections):
            self._live(moment)
            for port in self.program.inputs if number == 0 else ():
                self._touch(self._port(port, writes=True), f"the input {port.name}")
            self._die(moment)
            events = list(self._events(section))
            for iteration in range(section.count):
                for offset, (event, what) in enumerate(events, 1):
                    self._step(event, what, moment + offset, iteration)
            moment += len(events) + 1
            self._live(moment)
            for port in self.program.outputs if number == len(self.program.sections) - 1 else ():
                self._touch(self._port(port, writes=False), f"the output {port.name}")
            self._die(moment)
            moment += 1

    def _events(self, section: Section) -> Iterator[tuple[Ints | Phase, str]]:
        for superstep in section.supersteps:
            for batch in superstep.batches:
                yield (
                    self._accesses(batch),
                    f"a {batch.kernel.name} call for {self.program.describe(batch.label)}",
                )
            if superstep.exchange:
                yield superstep.exchange, "a transfer"

    def _step(self, event: Ints | Phase, what: str, moment: int, iteration: int) -> None:
        if iteration >= 2:
            accesses = self._moving_sends(event) if isinstance(event, Phase) else event[event[:, STRIDE] != 0]
            self._touch(accesses, what, iteration)
            return
        self._live(moment)
        if isinstance(event, Phase):
            sources = event.src_addr + iteration * event.src_stride.astype(np.int64) - self.base
            arrays = (
                event.src_tile,
                sources,
                event.words,
                event.first_receiver,
                event.dst_tile,
                event.dst_addr - self.base,
            )
            _report(*_transfer(self.states, np.argsort(event.start, kind="stable"), *arrays), what)
        else:
            self._touch(event, what, iteration)
        self._die(moment)

    def _live(self, moment: int) -> None:
        if moment in self.births:
            for fault, tile in in_parallel(
                lambda x: _bear(self.states, x, self.base), _by_tiles(self.births[moment])
            ):
                _report(fault, tile, "a buffer")

    def _die(self, moment: int) -> None:
        if moment in self.deaths:
            _bury(self.states, self.deaths[moment], self.base)

    def _touch(self, accesses: Ints, what: str, iteration: int = 0) -> None:
        _report(*_access(self.states, accesses, iteration), what)

    def _accesses(self, batch: Batch) -> Ints:
        """Sorted by call, with each call's reads first."""
        tables = [np.zeros((0, LOOPS + 4), np.int64)]
        for access in batch.kernel.accesses(batch.calls, self.program.read_image):
            call = np.arange(len(batch.calls)) if access.call is None else access.call
            address = batch.calls["address"][call, access.slot].astype(np.int64) + access.offset - self.base
            loops = [x for loop in (*access.loops, (1, 0), (1, 0))[:2] for x in loop]
            stride = batch.calls["stride"][call, access.slot]
            columns: tuple[Any, ...] = (
                batch.calls["tile"][call],
                address,
                access.run,
                access.writes,
                stride,
                call,
                *loops,
            )
            tables.append(np.column_stack(np.broadcast_arrays(*columns)))
        table = np.concatenate(tables)
        return table[np.argsort(2 * table[:, CALL] + table[:, WRITES], kind="stable")]

    def _spans(self, tile: Array, address: Array, size: Array, writes: bool, stride: Array | int = 0) -> Ints:
        columns = tile, address - self.base, size, writes, stride, np.arange(len(tile)), 1, 0, 1, 0
        return np.column_stack(np.broadcast_arrays(*columns))

    def _port(self, port: Port, writes: bool) -> Ints:
        runs = port.runs if writes else port.runs[port.runs["start"] >= 0]
        return self._spans(
            runs["tile"], runs["address"], runs["count"].astype(np.int64) * port.dtype.bytes, writes
        )

    def _moving_sends(self, phase: Phase) -> Ints:
        """Without their first and last words' other bytes, which may be slack."""
        moving = np.flatnonzero(phase.src_stride)
        size = WORD * phase.words[moving] - (WORD - 1)
        return self._spans(
            phase.src_tile[moving], phase.src_addr[moving], size, False, phase.src_stride[moving]
        )


def _by_moment(buffers: Array, end: str) -> dict[int, Array]:
    ordered = buffers[np.argsort(buffers[end], kind="stable")]
    moments, firsts = np.unique(ordered[end], return_index=True)
    return dict(zip(moments.tolist(), np.split(ordered, firsts[1:]), strict=False))


def _by_tiles(buffers: Array) -> list[Array]:
    """Shares for threads, where there is enough to share: first touching memory is slow."""
    shares = threads() if buffers["size"].sum(dtype=np.int64) > 2**22 else 1
    return [buffers[buffers["tile"] % shares == share] for share in range(shares)]


def _report(fault: int, tile: int, what: str) -> None:
    if fault:
        raise CheckError(f"{what} {FAULTS[fault]}, on tile {tile}")


@leaf
def _survey(states: Bytes) -> tuple[int, int]:
    """The bits that all the states have, and those that any has."""
    common, any_ = np.uint8(255), np.uint8(0)
    for i in range(len(states)):
        common, any_ = np.uint8(common & states[i]), np.uint8(any_ | states[i])
    return int(common), int(any_)


@leaf
def _bear(states: Bytes, buffers: Array, base: int) -> tuple[int, int]:
    for buffer in buffers:
        span = states[buffer["tile"], buffer["address"] - base : buffer["address"] - base + buffer["size"]]
        if _survey(span)[1] != FREE:
            return OVERLAPS, buffer["tile"]
        span.fill(CONSTANT if buffer["role"] == Role.CONSTANT.value else UNWRITTEN)
        span[0] |= FIRST
    return 0, 0


@leaf
def _bury(states: Bytes, buffers: Array, base: int) -> None:
    for buffer in buffers:
        states[buffer["tile"], buffer["address"] - base : buffer["address"] - base + buffer["size"]].fill(
            FREE
        )


@leaf
def _within_one_buffer(tile: Bytes, low: int, high: int, writes: bool) -> int:
    if low < 0 or high > len(tile):
        return OUTSIDE
    common, any_ = _survey(tile[low + 1 : high])
    if not common & tile[low] & UNWRITTEN:
        return DEAD
    if any_ & FIRST:
        return CROSSES
    return WRITES_CONSTANT if writes and tile[low] & CONSTANT == CONSTANT else 0


@leaf
def _access(states: Bytes, accesses: Ints, iteration: int) -> tuple[int, int]:
    for a in range(len(accesses)):
        number, address, run, writes, stride, _, outer, outer_stride, inner, inner_stride = accesses[a]
        tile, address = states[number], address + iteration * stride
        if min(run, outer, inner) < 1 or outer * inner * run > 4 * len(tile):
            return OUTSIDE, number
        reaches = (outer - 1) * outer_stride, (inner - 1) * inner_stride
        low = address + min(reaches[0], 0) + min(reaches[1], 0)
        high = address + max(reaches[0], 0) + max(reaches[1], 0) + run
        fault = _within_one_buffer(tile, low, high, writes != 0)
        if fault:
            return fault, number
        for i in range(outer):
            for j in range(inner):
                start = address + i * outer_stride + j * inner_stride
                span = tile[start : start + run]
                if writes:
                    for k in range(run):
                        span[k] |= WRITTEN
                elif _survey(span)[0] & WRITTEN != WRITTEN:
                    return READS_UNWRITTEN, number
    return 0, 0


@leaf
def _transfer(
    states: Bytes,
    order: Ints,
    src_tile: Array,
    sources: Ints,
    words: Array,
    first: Ints,
    dst_tile: Array,
    targets: Array,
) -> tuple[int, int]:
    for t in order:
        size = WORD * words[t]
        fault = _within_one_buffer(states[src_tile[t]], sources[t], sources[t] + size, False)
        if fault:
            return fault, src_tile[t]
        sent = states[src_tile[t], sources[t] : sources[t] + size]
        if _survey(sent[:WORD])[1] & _survey(sent[-WORD:])[1] & WRITTEN != WRITTEN:
            return READS_UNWRITTEN, src_tile[t]
        for r in range(first[t], first[t + 1]):
            fault = _within_one_buffer(states[dst_tile[r]], targets[r], targets[r] + size, True)
            if fault:
                return fault, dst_tile[r]
            landed = states[dst_tile[r], targets[r] : targets[r] + size]
            for k in range(size):
                landed[k] = landed[k] & FIRST | sent[k] & WRITTEN
    return 0, 0
