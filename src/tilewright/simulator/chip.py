"""A chip with a Program loaded. It knows nothing of Graphs, Plans or layouts.

Tile memory is one byte array, filled with NaNs before loading. A kernel is handed only its own tile's
bytes, and data crosses tiles only by the Program's transfers. So a right answer shows that layouts,
addresses and transfers are right. Nothing checks bounds here: load only what the checker has passed.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bools, Bytes, Ints
from tilewright.errors import UnsupportedError
from tilewright.jit import jit, leaf
from tilewright.numerics import encode
from tilewright.numerics.memory import move_bytes
from tilewright.parallel import in_parallel, threads
from tilewright.program import Batch, Executable, Iteration, OffChip, Phase, Port, Role, Superstep
from tilewright.program.host_reads import HostRead
from tilewright.progress import busy, track
from tilewright.simulator.host import answer, explain_strays
from tilewright.target import WORD

POISON = 0xFF80
"""NaN in F16, twice over in F32, and its first byte in FP8."""

SHARES_A_THREAD = 4
"""Tiles are given to threads in several shares each, since some supersteps keep only some tiles busy."""


class Clipping(NamedTuple):
    """An operation that met values that it could not hold, and what it did, with `{count}` for how many."""

    operation: str
    what: str = "clipped {count} values that were too large for their type"

    def message(self, count: int) -> str:
        return f"{self.operation} {self.what.format(count=f'{count:,}')}"


class Event(NamedTuple):
    """A batch or an exchange that has just run."""

    point: int
    iteration: Iteration
    clipped: Counter[Clipping]


class _Deliveries(NamedTuple):
    """Some of an exchange's receives, with offsets into the whole of the chip's memory."""

    sources: Ints
    strides: Ints  # [receive, level]
    targets: Ints
    sizes: Ints

    def where(self, chosen: Ints) -> "_Deliveries":
        return _Deliveries._make(column[chosen] for column in self)


class _Work(NamedTuple):
    """A superstep in shares that threads can do side by side."""

    calls: list[list[Batch]]
    deliveries: list[list[_Deliveries]]


class Chip:
    """It keeps its weights and state from run to run, and runs the entry point that `program` selects."""

    def __init__(self, program: Executable) -> None:
        program.require_weights()
        self.program = program
        tiles = program.target.tiles
        self._base = program.target.memory.start
        self.memory = np.empty((tiles, program.target.memory.size), np.uint8)
        """`[tile, address - the start of memory]`."""
        self._edges = np.unique(np.linspace(0, tiles, SHARES_A_THREAD * threads() + 1).astype(np.int64))
        self._work: dict[int, list[_Work]] = {}  # for each entry point that has run
        self._state = program.residents[program.residents["role"] == Role.STATE]
        with busy("Loading the chip"):
            shares = np.split(self.memory, self._edges[1:-1])
            in_parallel(lambda share: share.view(np.uint16).fill(POISON), shares)
            _load(self.memory, program.residents, program.image, self._base)

    def reset(self) -> None:
        """Give the state its first values again."""
        _load(self.memory, self._state, self.program.image, self._base)

    def state(self) -> list[Bytes]:
        """Views of the bytes of state on each tile."""
        spans = self._state[["tile", "address", "size"]].tolist()
        return [self.memory[tile, address - self._base :][:size] for tile, address, size in spans]

    def copy_state(self) -> list[Bytes]:
        return [span.copy() for span in self.state()]

    def set_state(self, state: Sequence[Bytes]) -> None:
        """Go on from what `copy_state` gave, on this chip or another with the same Program."""
        for span, saved in zip(self.state(), state, strict=True):
            span[:] = saved

    def run(self, inputs: Sequence[Array]) -> tuple[list[Array], Counter[Clipping]]:
        """The outputs, and how many values each operation clipped."""
        clipped = Counter[Clipping]()
        if next(self.run_to_links(inputs, clipped), None):
            raise UnsupportedError("one chip's part of a program cannot run without the other chips")
        return self.read_outputs(), +clipped

    def run_to_links(self, inputs: Sequence[Array], clipped: Counter[Clipping]) -> Iterator[OffChip]:
        """Run, and pause at each link phase. What the operations clip is added to `clipped`."""
        counts = zip(self.program.inputs, self.write_inputs(inputs), strict=True)
        clipped.update({Clipping(f"the input {port.name}"): count for port, count in counts})
        supersteps, work = self.program.entry.supersteps, self._prepared()
        runs = list(self.program.numbering.runs())
        with ThreadPoolExecutor(threads()) as pool:
            # Chips with links take turns, so the progress is shown for them all.
            for site, iteration in runs if self.program.entry.link_runs else track("Simulating", runs):
                calls, deliveries = work[site.number]
                for counted in pool.map(partial(self._compute, iteration), calls):
                    clipped.update(counted)
                for wave in deliveries:
                    list(pool.map(partial(self._deliver, iteration), wave))
                if read := supersteps[site.number].host_read:
                    clipped.update(self._read_from_host(read, iteration))
                if link := supersteps[site.number].link:
                    yield link

    def write_inputs(self, inputs: Sequence[Array]) -> list[int]:
        """Put the inputs on the tiles, and return how many values of each were clipped."""
        counts = []
        for port, array in zip(self.program.inputs, inputs, strict=True):
            codes, clipped = encode(array, port.dtype)
            self._exchange_with_host(port, codes, inward=True)
            counts.append(clipped)
        return counts

    def read_outputs(self) -> list[Array]:
        return [self.read(port) for port in self.program.outputs]

    def read(self, port: Port) -> Array:
        """What is at a port's addresses now."""
        array = np.empty(port.shape, port.dtype.numpy)
        self._exchange_with_host(port, array, inward=False)
        return array

    def single_steps(self) -> Iterator[Event]:
        """Run on the inputs that have been written, and pause after each batch of calls and each exchange."""
        supersteps, work = self.program.entry.supersteps, self._prepared()
        for site, iteration in track("Simulating", list(self.program.numbering.runs())):
            superstep = supersteps[site.number]
            for batch, point in zip(superstep.batches, site.points, strict=False):
                counts = in_parallel(partial(self._compute, iteration), self._shares_of([batch]))
                yield Event(point, iteration, sum(counts, Counter[Clipping]()))
            if superstep.exchange:
                for wave in work[site.number].deliveries:
                    in_parallel(partial(self._deliver, iteration), wave)
                yield Event(site.points[-1], iteration, Counter())
            if read := superstep.host_read:
                yield Event(site.points[-1], iteration, self._read_from_host(read, iteration))

    def _read_from_host(self, read: HostRead, iteration: Iteration) -> Counter[Clipping]:
        strays = answer(self.memory, self.program, read, iteration)
        if not len(strays):
            return Counter()
        clipping = Clipping(self.program.describe(read.label), explain_strays(read, strays))
        return Counter({clipping: len(strays)})

    def _compute(self, iteration: Iteration, share: Sequence[Batch]) -> Counter[Clipping]:
        clipped = Counter[Clipping]()
        for batch in share:
            calls = batch.calls_in(iteration)
            if count := batch.kernel.run(self.memory, calls):
                what = batch.kernel.explain_clipping(self.memory, calls)
                clipped[Clipping(self.program.describe(batch.label), what)] += count
        return clipped

    def deliver(self, phase: Phase) -> None:
        """Perform an exchange that is in no loop."""
        for wave in self._deliveries_of(phase):
            in_parallel(partial(self._deliver, ()), wave)

    def _deliver(self, iteration: Iteration, share: _Deliveries) -> None:
        sources = share.sources
        if any(iteration):
            sources = sources + share.strides @ np.array(iteration, np.int64)
        _deliver(self.memory, sources, share.targets, share.sizes)

    def _prepared(self) -> list[_Work]:
        """The selected entry point's supersteps."""

        def prepare(superstep: Superstep) -> _Work:
            phase = superstep.exchange
            return _Work(self._shares_of(superstep.batches), self._deliveries_of(phase) if phase else [])

        if self.program.selected not in self._work:
            supersteps = self.program.entry.supersteps
            self._work[self.program.selected] = in_parallel(prepare, supersteps)
        return self._work[self.program.selected]

    def _shares_of(self, batches: Sequence[Batch]) -> list[list[Batch]]:
        """The calls of each range of tiles that has any, with addresses that count from `memory[tile]`."""
        shares: list[list[Batch]] = [[] for _ in self._edges[1:]]
        for batch in batches:
            calls = batch.calls.copy()
            calls["address"] -= self._base
            bounds = calls["tile"].searchsorted(self._edges).tolist()
            for share, start, stop in zip(shares, bounds, bounds[1:], strict=False):
                if start < stop:
                    share.append(replace(batch, calls=calls[start:stop], strides=batch.strides[start:stop]))
        return [share for share in shares if share]

    def _deliveries_of(self, phase: Phase) -> list[list[_Deliveries]]:
        """Waves of deliveries that follow one another, each in shares for the threads."""
        pitch, transfer = self.memory.shape[1], phase.transfer
        sources = phase.src_tile.astype(np.int64) * pitch + phase.src_addr - self._base
        targets = phase.dst_tile.astype(np.int64) * pitch + phase.dst_addr - self._base
        sizes = WORD * phase.words.astype(np.int64)
        every = _Deliveries(
            sources[transfer], phase.src_stride[transfer].astype(np.int64), targets, sizes[transfer]
        )
        by_target = np.argsort(targets)

        def reads_from(receives: Ints) -> Bools:
            """Whether each transfer forwards any of some receives, which are sorted by their targets."""
            starts, ends = targets[receives], (targets + every.sizes)[receives]
            return np.searchsorted(starts, sources + sizes) > np.searchsorted(ends, sources, "right")

        forwarded = reads_from(by_target)[transfer[by_target]]
        first, second = by_target[~forwarded], by_target[forwarded]
        if reads_from(second).any():  # words are forwarded more than once, so only the order of time will do
            return [[every.where(np.argsort(phase.start[transfer], kind="stable"))]]
        waves = [wave for wave in (first, second) if len(wave)]
        return [[every.where(share) for share in np.array_split(wave, threads())] for wave in waves]

    def _exchange_with_host(self, port: Port, array: Array, inward: bool) -> None:
        bits = f"u{port.dtype.bytes}"
        _host_copy(self.memory.view(bits), array.reshape(-1).view(bits), port.runs, self._base, inward)


@jit
def _load(memory: Bytes, buffers: Array, image: Bytes, base: int) -> None:
    for buffer in buffers:
        move_bytes(memory[buffer["tile"]], buffer["address"] - base, image, buffer["image"], buffer["size"])


@leaf
def _deliver(memory: Bytes, sources: Ints, targets: Ints, sizes: Ints) -> None:
    for i in range(len(sizes)):
        move_bytes(memory, targets[i], memory, sources[i], sizes[i])


@jit
def _host_copy(memory: Array, host: Array, runs: Array, base: int, inward: bool) -> None:
    for run in runs:
        tile, first = memory[run["tile"]], (run["address"] - base) // host.itemsize
        for i in range(run["count"]):
            if inward:
                tile[first + i] = 0 if run["start"] < 0 else host[run["start"] + i * run["step"]]
            elif run["start"] >= 0:
                host[run["start"] + i * run["step"]] = tile[first + i]
