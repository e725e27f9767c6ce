"""Run the Program on a shadow of tile memory, which holds each byte's state in place of its value.

A byte is free, live but unwritten, written, or constant, and the first byte of a buffer is flagged.
A kernel must read only written bytes. A transfer moves whole words, so it may carry a few unwritten
bytes along: their state goes with them.

A loop runs twice, which shows that one iteration leaves what the next needs. Later iterations differ only
in the addresses that advance, so only those accesses are run.

State starts written. Should a run leave any of its bytes unwritten, every entry point is run again without
them, so the proof holds for any order of runs.
"""

import math
import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.arrays import Array, Bytes, Ints
from tilewright.errors import CheckError
from tilewright.jit import leaf
from tilewright.parallel import in_parallel, threads
from tilewright.program.checker.refusal import naming_entry
from tilewright.program.off_chip import OffChip
from tilewright.program.phase import Phase
from tilewright.program.program import Batch, Executable, Port, Role
from tilewright.program.regions import Iteration, LoopSite, Site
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

TILE, ADDRESS, RUN, WRITES, CALL, LOOPS = range(6)
"""An access: RUN bytes from ADDRESS, at each point of two (count, stride) LOOPS."""

FULL_ITERATIONS = 2
SPARSE_SHARE = 1 / 8
"""A program whose buffers add up to less than this share of the chip leaves most of the shadow untouched."""


def check_dataflow(entry_points: Sequence[Executable]) -> None:
    """Check a Program, which is given once for each entry point, with that one selected."""
    shadow = _Shadow(entry_points[0])
    settled = False
    while not settled:
        settled = True
        for program in entry_points:
            with naming_entry(program):
                _Run(program, shadow).run()
            settled &= shadow.state_is_no_less_written()


class _Accesses(NamedTuple):
    """What an event reads and writes, and how each address advances with the loops around it."""

    table: Ints
    strides: Ints  # [access, level]
    what: str

    def advancing_with(self, level: int) -> "_Accesses":
        chosen = self.strides[:, level] != 0
        return _Accesses(self.table[chosen], self.strides[chosen], self.what)


class _Shadow:
    """The state of every byte of the chip, with the resident buffers loaded."""

    def __init__(self, program: Executable) -> None:
        self.base = program.target.memory.start
        self.states = _free_memory(program)
        self.allocate(program.residents)
        state = program.residents[program.residents["role"] == Role.STATE]
        self._state = [
            self.states[tile, address - self.base :][:size]
            for tile, address, size in state[["tile", "address", "size"]].tolist()
        ]
        self._always_written = [span.copy() for span in self._state]

    def allocate(self, buffers: Array) -> None:
        for fault, tile in in_parallel(lambda x: _allocate(self.states, x, self.base), _by_tiles(buffers)):
            _report(fault, tile, "a buffer")

    def free(self, buffers: Array) -> None:
        _free(self.states, buffers, self.base)

    def touch(self, accesses: _Accesses, iteration: Iteration = ()) -> None:
        offsets = accesses.strides @ np.array(iteration, np.int64)
        _report(*_access(self.states, accesses.table, offsets), accesses.what)

    def transfer(self, phase: Phase, iteration: Iteration) -> None:
        sources = phase.sources_in(iteration) - self.base
        sends = phase.src_tile, sources, phase.words, phase.first_receiver
        order = np.argsort(phase.start, kind="stable")
        _report(
            *_transfer(self.states, order, *sends, phase.dst_tile, phase.dst_addr - self.base), "a transfer"
        )

    def state_is_no_less_written(self) -> bool:
        """Whether a run has left written all the state that it found so. The next finds only that written."""
        kept = True
        for span, always in zip(self._state, self._always_written, strict=True):
            span &= always
            kept &= np.array_equal(span, always)
            always[:] = span
        return kept


def _free_memory(program: Executable) -> Bytes:
    """A shadow in which every byte is free.

    NumPy asks for pages of 2 MB, so touching one byte of each tile clears the whole chip. A program that
    fills little of it is checked sooner on a plain mapping, whose pages are small.
    """
    shape = program.target.tiles, program.target.memory.size
    sizes = [program.residents["size"], *(entry.buffers["size"] for entry in program.entries)]
    if sum(int(x.sum(dtype=np.int64)) for x in sizes) > SPARSE_SHARE * math.prod(shape):
        return np.zeros(shape, np.uint8)
    return np.frombuffer(mmap.mmap(-1, math.prod(shape), access=mmap.ACCESS_COPY), np.uint8).reshape(shape)


class _Run:
    """One run of the selected entry point on the shadow."""

    def __init__(self, program: Executable, shadow: _Shadow) -> None:
        self.program = program
        self.shadow = shadow
        self.allocated = _by_point(program.entry.buffers, "first")
        self.freed = _by_point(program.entry.buffers, "last")
        self.accesses: dict[int, _Accesses] = {}  # by program point; of an exchange, its advancing sends
        self.phases: dict[int, Phase] = {}
        for site, superstep in program.supersteps():
            self.accesses.update(zip(site.points, map(self._of_calls, superstep.batches), strict=False))
            if phase := superstep.exchange:
                self.phases[site.points[-1]] = phase
                self.accesses[site.points[-1]] = self._of_advancing_sends(phase)
            if transfer := superstep.off_chip:
                self.accesses[site.points[-1]] = self._of_off_chip(transfer, len(site.counts))

    def run(self) -> None:
        program = self.program
        self._enter(0)
        for port in program.inputs:
            self.shadow.touch(self._of_port(port, writes=True))
        self._leave(0)
        self._region(program.numbering.tree, ())
        self._enter(program.numbering.end)
        for port in program.outputs:
            self.shadow.touch(self._of_port(port, writes=False))
        self._leave(program.numbering.end)

    def _region(self, region: Sequence[Site | LoopSite], iteration: Iteration) -> None:
        for item in region:
            if isinstance(item, LoopSite):
                self._loop(item, iteration)
                continue
            for point in item.points:
                self._enter(point)
                if point in self.phases:
                    self.shadow.transfer(self.phases[point], iteration)
                else:
                    self.shadow.touch(self.accesses[point], iteration)
                self._leave(point)

    def _loop(self, loop: LoopSite, outer: Iteration) -> None:
        self._enter(loop.opening)
        self._leave(loop.opening)
        for index in range(min(loop.iterations, FULL_ITERATIONS)):
            self._region(loop.body, (*outer, index))
        inside = (self.accesses.get(point) for point in range(loop.opening, loop.closing))
        advancing = {
            point: chosen
            for point, accesses in enumerate(inside, loop.opening)
            if accesses and len((chosen := accesses.advancing_with(len(outer))).table)
        }
        for index in range(FULL_ITERATIONS, loop.iterations) if advancing else ():
            self._only(advancing, loop.body, (*outer, index))
        self._enter(loop.closing)
        self._leave(loop.closing)

    def _only(
        self, chosen: dict[int, _Accesses], region: Sequence[Site | LoopSite], iteration: Iteration
    ) -> None:
        """Run only some accesses of a region, whose buffers are live throughout it."""
        for item in region:
            if isinstance(item, Site):
                for point in item.points:
                    if point in chosen:
                        self.shadow.touch(chosen[point], iteration)
            elif any(item.opening < point < item.closing for point in chosen):
                for index in range(item.iterations):
                    self._only(chosen, item.body, (*iteration, index))

    def _enter(self, point: int) -> None:
        if point in self.allocated:
            self.shadow.allocate(self.allocated[point])

    def _leave(self, point: int) -> None:
        if point in self.freed:
            self.shadow.free(self.freed[point])

    def _of_calls(self, batch: Batch) -> _Accesses:
        """A batch's accesses, sorted by call, with each call's reads first."""
        tables = [np.zeros((0, LOOPS + 4), np.int64)]
        strides = [np.zeros((0, batch.strides.shape[2]), np.int64)]
        for access in batch.kernel.accesses(batch.calls, self.program.read_image):
            call = np.arange(len(batch.calls)) if access.call is None else access.call
            address = batch.calls["address"][call, access.slot].astype(np.int64) + access.offset
            loops = [x for loop in (*access.loops, (1, 0), (1, 0))[:2] for x in loop]
            tables.append(
                self._table(batch.calls["tile"][call], address, access.run, access.writes, call, loops)
            )
            strides.append(batch.strides[call, access.slot])
        table = np.concatenate(tables)
        order = np.argsort(2 * table[:, CALL] + table[:, WRITES], kind="stable")
        what = f"a {batch.kernel.name} call for {self.program.describe(batch.label)}"
        return _Accesses(table[order], np.concatenate(strides)[order], what)

    def _of_port(self, port: Port, writes: bool) -> _Accesses:
        runs = port.runs if writes else port.runs[port.runs["start"] >= 0]
        table = self._table(
            runs["tile"], runs["address"], runs["count"].astype(np.int64) * port.dtype.bytes, writes
        )
        what = f"the {'input' if writes else 'output'} {port.name}"
        return _Accesses(table, np.zeros((len(runs), 0), np.int64), what)

    def _of_off_chip(self, transfer: OffChip, levels: int) -> _Accesses:
        """The accesses of a transfer with the outside. All that it sends is read before anything lands."""
        table = np.concatenate(
            [
                self._table(pieces["tile"], pieces["address"].astype(np.int64), pieces["size"], writes)
                for pieces, writes in ((transfer.sent, False), (transfer.received, True))
            ]
        )
        what = f"the transfer with {transfer.peer} for {self.program.describe(transfer.label)}"
        return _Accesses(table, np.zeros((len(table), levels), np.int64), what)

    def _of_advancing_sends(self, phase: Phase) -> _Accesses:
        """The reads of the sends that advance, without the last three bytes of each, which may be slack."""
        chosen = phase.advancing
        size = WORD * phase.words[chosen] - (WORD - 1)
        table = self._table(phase.src_tile[chosen], phase.src_addr[chosen], size, writes=False)
        return _Accesses(table, phase.src_stride[chosen].astype(np.int64), "a transfer")

    def _table(
        self,
        tile: Array,
        address: Array,
        run: Array | int,
        writes: bool,
        call: Array | int = 0,
        loops: Sequence[Any] = (1, 0, 1, 0),
    ) -> Ints:
        table = np.empty((len(tile), LOOPS + 4), np.int64)
        for column, values in enumerate((tile, address - self.shadow.base, run, writes, call, *loops)):
            table[:, column] = values
        return table


def _by_point(buffers: Array, end: str) -> dict[int, Array]:
    """The buffers whose live ranges have their `end` at each point."""
    ordered = buffers[np.argsort(buffers[end], kind="stable")]
    points, firsts = np.unique(ordered[end], return_index=True)
    return dict(zip(points.tolist(), np.split(ordered, firsts[1:]), strict=False))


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
def _allocate(states: Bytes, buffers: Array, base: int) -> tuple[int, int]:
    for buffer in buffers:
        span = states[buffer["tile"], buffer["address"] - base : buffer["address"] - base + buffer["size"]]
        if _survey(span)[1] != FREE:
            return OVERLAPS, buffer["tile"]
        role = buffer["role"]
        span.fill(
            CONSTANT if role == Role.CONSTANT.value else WRITTEN if role == Role.STATE.value else UNWRITTEN
        )
        span[0] |= FIRST
    return 0, 0


@leaf
def _free(states: Bytes, buffers: Array, base: int) -> None:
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
def _access(states: Bytes, accesses: Ints, offsets: Ints) -> tuple[int, int]:
    for a in range(len(accesses)):
        number, address, run, writes, _, outer, outer_stride, inner, inner_stride = accesses[a]
        tile, address = states[number], address + offsets[a]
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
