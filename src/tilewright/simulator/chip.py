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

from tilewright.arrays import Array, Bytes, Ints
from tilewright.jit import jit, leaf
from tilewright.numerics import encode
from tilewright.numerics.memory import move_bytes
from tilewright.parallel import in_parallel, threads
from tilewright.program import Batch, Executable, Phase, Port, Role, Superstep
from tilewright.progress import busy, track
from tilewright.target import WORD

POISON = 0xFF80
"""NaN in F16, twice over in F32, and its first byte in FP8."""

SHARES_A_THREAD = 4
"""Tiles are dealt to threads in several shares each, since some supersteps keep only some tiles busy."""


class Moment(NamedTuple):
    """A batch or an exchange that has just run, numbered as buffers' lifetimes are."""

    number: int
    iteration: int
    clipped: Counter[str]


class Chip:
    def __init__(self, program: Executable) -> None:
        self.program = program
        tiles, self._base = program.target.tiles, program.target.memory.start
        self.memory = np.empty((tiles, program.target.memory.size), np.uint8)
        """`[tile, address - the start of memory]`."""
        self._edges = edges = np.unique(
            np.linspace(0, tiles, SHARES_A_THREAD * threads() + 1).astype(np.int64)
        )
        supersteps = [superstep for _, superstep in program.supersteps()]
        with busy("Loading the chip"):
            in_parallel(lambda share: share.view(np.uint16).fill(POISON), np.split(self.memory, edges[1:-1]))
            constants = program.buffers[program.buffers["role"] == Role.CONSTANT]
            _load(self.memory, constants, program.image, self._base)
            self._shares = [self._shares_of(superstep) for superstep in supersteps]
            self._deliveries = in_parallel(self._deliveries_of, (step.exchange for step in supersteps))

    def run(self, inputs: Sequence[Array]) -> tuple[list[Array], Counter[str]]:
        """The outputs, and how many values each operation clipped."""
        counts = zip(self.program.inputs, self.write_inputs(inputs), strict=True)
        clipped = Counter({f"the input {port.name}": count for port, count in counts})
        iterations = Counter[int]()
        with ThreadPoolExecutor(threads()) as pool:
            for number in track("Simulating", self.program.order()):
                compute = partial(self._compute, iterations[number])
                clipped = sum(pool.map(compute, self._shares[number]), clipped)
                list(pool.map(partial(_deliver, self.memory, iterations[number]), self._deliveries[number]))
                iterations[number] += 1
        return [self.read(port) for port in self.program.outputs], +clipped

    def write_inputs(self, inputs: Sequence[Array]) -> list[int]:
        """Returns how many values of each were clipped."""
        counts = []
        for port, array in zip(self.program.inputs, inputs, strict=True):
            codes, clipped = encode(array, port.dtype)
            self._exchange_with_host(port, codes, inward=True)
            counts.append(clipped)
        return counts

    def read(self, port: Port) -> Array:
        """What is at a port's addresses now."""
        array = np.empty(port.shape, port.dtype.numpy)
        self._exchange_with_host(port, array, inward=False)
        return array

    def single_steps(self) -> Iterator[Moment]:
        """Run on the inputs that have been written, and pause after each batch of calls and each exchange."""
        listed = list(zip(self.program.supersteps(), self.program.moments(), strict=True))
        iterations = Counter[int]()
        for number in track("Simulating", self.program.order()):
            ((_, superstep), moments), iteration = listed[number], iterations[number]
            for batch, moment in zip(superstep.batches, moments, strict=False):
                shares = self._shares_of(Superstep((batch,)))
                clipped = sum(in_parallel(partial(self._compute, iteration), shares), Counter[str]())
                yield Moment(moment, iteration, clipped)
            if superstep.exchange:
                in_parallel(partial(_deliver, self.memory, iteration), self._deliveries[number])
                yield Moment(moments[-1], iteration, Counter())
            iterations[number] += 1

    def _compute(self, iteration: int, share: Sequence[Batch]) -> Counter[str]:
        clipped = Counter[str]()
        for batch in share:
            calls = batch.calls
            if iteration and calls["stride"].any():
                calls = calls.copy()
                calls["address"] += iteration * calls["stride"]
            if count := batch.kernel.run(self.memory, calls):
                clipped[self.program.describe(batch.label)] += count
        return clipped

    def _shares_of(self, superstep: Superstep) -> list[list[Batch]]:
        """The calls of each range of tiles that has any, with addresses that count from `memory[tile]`."""
        shares: list[list[Batch]] = [[] for _ in self._edges[1:]]
        for batch in superstep.batches:
            calls = batch.calls.copy()
            calls["address"] -= self._base
            for share, part in zip(
                shares, np.split(calls, calls["tile"].searchsorted(self._edges[1:-1])), strict=True
            ):
                share += [replace(batch, calls=part)] * bool(len(part))
        return [share for share in shares if share]

    def _deliveries_of(self, phase: Phase | None) -> list[Ints]:
        """Shares of (source, its stride, target, bytes), with offsets into the whole of `memory`."""
        if phase is None:
            return []
        pitch, transfer = self.memory.shape[1], phase.transfer
        sources = phase.src_tile.astype(np.int64) * pitch + phase.src_addr - self._base
        targets = phase.dst_tile.astype(np.int64) * pitch + phase.dst_addr - self._base
        table = np.column_stack(
            [sources[transfer], phase.src_stride[transfer], targets, WORD * phase.words[transfer]]
        )
        by_target = table[np.argsort(targets)]
        reached = np.searchsorted(by_target[:, 2] + by_target[:, 3], sources, "right")
        ends = sources + WORD * phase.words
        if (
            np.searchsorted(by_target[:, 2], ends) > reached
        ).any():  # something is forwarded, so time matters
            return [table[np.argsort(phase.start[transfer], kind="stable")]]
        return np.array_split(by_target, threads())

    def _exchange_with_host(self, port: Port, array: Array, inward: bool) -> None:
        bits = f"u{port.dtype.bytes}"
        _host_copy(self.memory.view(bits), array.reshape(-1).view(bits), port.runs, self._base, inward)


@jit
def _load(memory: Bytes, constants: Array, image: Bytes, base: int) -> None:
    for buffer in constants:
        move_bytes(memory[buffer["tile"]], buffer["address"] - base, image, buffer["image"], buffer["size"])


@leaf
def _deliver(memory: Bytes, iteration: int, deliveries: Ints) -> None:
    for i in range(len(deliveries)):
        move_bytes(
            memory,
            deliveries[i, 2],
            memory,
            deliveries[i, 0] + iteration * deliveries[i, 1],
            deliveries[i, 3],
        )


@jit
def _host_copy(memory: Array, host: Array, runs: Array, base: int, inward: bool) -> None:
    for run in runs:
        tile, first = memory[run["tile"]], (run["address"] - base) // host.itemsize
        for i in range(run["count"]):
            if inward:
                tile[first + i] = 0 if run["start"] < 0 else host[run["start"] + i * run["step"]]
            elif run["start"] >= 0:
                host[run["start"] + i * run["step"]] = tile[first + i]
