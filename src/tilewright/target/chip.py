"""What the compiler, the checker and the timeline may know of a chip.

The IPU21's routes and row instructions describe only a chip that is no larger, with an exchange as wide.
Any other is *uniform*: every route is as slow as the IPU21's slowest, R5 and R6 are off, since they come
from how controls are encoded, and rows have a size but no words.
"""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from tilewright.arrays import Array, Ints, ceil_div, round_up
from tilewright.target import fabric
from tilewright.target.built_in import built_in_table
from tilewright.target.system import TABLES, Contexts, Host, Links

WORD = 4
"""Bytes. Transfers and rows are whole words."""

MOST_BYTES, MOST_WIDTH, MOST_CYCLES, PRICE_RANGE = 2**23, 256, 1_000_000, (0.01, 100)
"""Of a tile's memory, of the exchange's bytes a cycle, of a barrier, and of a factor on a price."""


class Memory(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    start: int
    region1: int
    end: int
    region0_element: int
    region1_element: int
    runtime: tuple[tuple[int, int], ...]
    host_window: tuple[int, int]
    loader_end: int
    code_start: int
    code_base: int
    code_per_step: int

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def reserved(self) -> int:
        """Bytes that no program can use."""
        return sum(stop - start for start, stop in self.runtime) + self.end - self.loader_end

    @property
    def data_bytes(self) -> int:
        """The most that a tile can have for tensors: what the smallest program leaves."""
        nothing = np.zeros(1, np.int64)
        return self.size - self.reserved - int(self.code_end(nothing, nothing)[0] - self.code_start)

    def element(self, address: Array) -> Ints:
        """The SRAM element of each address, counted from the tile's first."""
        below = (np.minimum(address, self.region1) - self.start) // self.region0_element
        return np.asarray(below + np.maximum(address - self.region1, 0) // self.region1_element, np.int64)

    def code_end(
        self, steps: Ints, row_bytes: Ints, kernel_bytes: Ints | int = 0, published: bool = True
    ) -> Ints:
        """The first address after a tile's code and rows. Even an idle tile has a row.

        `code_base` is for the `published` kernels. The `kernel_bytes` of our own come on top of those, or if
        no published kernel is called, in their place.
        """
        kernels = self.code_base + kernel_bytes if published else np.maximum(kernel_bytes, self.code_base)
        code = round_up(kernels + self.code_per_step * steps, self.region0_element)
        return self.code_start + code + round_up(np.maximum(row_bytes, 1), self.region0_element)


class Exchange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tiles: int  # all that the chip has, whatever a program uses
    width: int
    longest_message: int
    guard: int

    def cycles(self, words: Array) -> Ints:
        """For which each message keeps its sender and its receivers busy."""
        return ceil_div(WORD * words.astype(np.int64), self.width)


_AS_BASE: Any = None
"""The default of a table that older programs were saved without. It stands for the built-in target's."""


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True, cache_hash=True):
    name: str
    base: str  # the built-in target that it is, or that it started from
    tiles: int
    clock_hz: int
    barrier: int
    fp8: bool
    memory: Memory
    exchange: Exchange
    prices: tuple[tuple[str, float], ...] = ()  # patterns of kernels' names, and factors on their cycles
    changes: tuple[str, ...] = ()  # the fields in which it differs from its base
    contexts: Contexts = _AS_BASE
    links: Links = _AS_BASE
    host: Host = _AS_BASE

    def __post_init__(self) -> None:
        """A target also arrives in saved programs, and sizes the simulator's memory."""
        for name, kind in TABLES.items():
            if getattr(self, name) is _AS_BASE:
                table = msgspec.convert(built_in_table(self.base, name), kind)
                msgspec.structs.force_setattr(self, name, table)
        m, exchange = self.memory, self.exchange
        edges = [0, m.start, *m.host_window, m.code_start, m.region1, m.loader_end, m.end]
        sizes = [m.region0_element // 1024, m.region1_element // 1024, exchange.longest_message]
        prices = [self.barrier, exchange.guard, m.code_base, m.code_per_step]
        if not (
            1 <= self.tiles <= exchange.tiles <= fabric.MOST_TILES
            and edges == sorted(edges)
            and max(m.start, m.size) <= MOST_BYTES
            and all(m.start <= start <= stop <= m.end for start, stop in m.runtime)
            and m.start % 32 == m.end % 32 == 0
            and 1 <= min(sizes) <= max(sizes) <= MOST_CYCLES
            and 0 <= min(prices) <= max(prices) <= MOST_CYCLES
            and 1 <= exchange.width <= MOST_WIDTH
            and 1 <= self.clock_hz <= 10**12
            and all(PRICE_RANGE[0] <= factor <= PRICE_RANGE[1] for _, factor in self.prices)
        ):
            raise ValueError("the target's tiles, memory map or timing is impossible")

    @property
    def chip_bytes(self) -> int:
        """The bytes that all its tiles together have for tensors."""
        return self.tiles * self.memory.data_bytes

    @property
    def uniform(self) -> bool:
        return (
            self.exchange.tiles > fabric.TILES
            or self.memory.end > fabric.ADDRESSES
            or self.exchange.width != WORD
        )

    def switch_delay(self, source: Array, destination: Array) -> Ints:
        """M - S."""
        if self.uniform:
            return np.full(len(destination), fabric.SLOWEST_ROUTE)
        return fabric.switch_delay(source, destination)

    def landing_delay(self, destination: Array) -> Ints:
        """L - M."""
        return np.zeros(len(destination), np.int64) if self.uniform else fabric.landing_delay(destination)

    def factor(self, kernel: str) -> float:
        """On the C600's price of a kernel."""
        return _factor(self.prices, kernel) if self.prices else 1

    @property
    def notes(self) -> list[str]:
        """What a reader of results must be told."""
        notes = []
        if self.changes:
            changes = ", ".join(self.changes)
            notes.append(
                f"Extrapolated: no such chip was measured. It differs from {self.base} in {changes}."
            )
        if self.uniform:
            notes.append(
                f"Every route takes {fabric.SLOWEST_ROUTE} cycles, R5 and R6 are off, "
                "and rows are sized but not encoded."
            )
        if self.base != "c600":
            notes.append(f"That {self.base} takes as many cycles as a C600 is an assumption.")
        return notes


@lru_cache(maxsize=4096)
def _factor(prices: tuple[tuple[str, float], ...], kernel: str) -> float:
    """The kernel's own name comes first, and then the longest pattern."""
    matches = [(name == kernel, len(name), factor) for name, factor in prices if fnmatchcase(kernel, name)]
    return max(matches)[2] if matches else 1
