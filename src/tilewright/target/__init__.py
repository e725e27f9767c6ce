"""The chip as data. Each number, with its unit and source, is in the target's TOML file."""

from importlib import resources

import msgspec
import numpy as np

from tilewright.errors import InputError
from tilewright.native import Array, Ints, round_up
from tilewright.target import fabric

WORD = 4
"""Bytes that the exchange moves in a cycle."""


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

    def code_end(self, steps: Ints, row_bytes: Ints) -> Ints:
        """The first address after a tile's code and rows. Even an idle tile has a row."""
        code = round_up(self.code_base + self.code_per_step * steps, self.region0_element)
        return self.code_start + code + round_up(np.maximum(row_bytes, 1), self.region0_element)


class Exchange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    longest_message: int
    guard: int


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    tiles: int
    clock_hz: int
    barrier: int
    memory: Memory
    exchange: Exchange

    def __post_init__(self) -> None:
        """A target also arrives in saved programs, and sizes the simulator's memory."""
        m = self.memory
        edges = [0, m.start, *m.host_window, m.code_start, m.region1, m.loader_end, m.end, 2**20]
        counts = [
            self.clock_hz,
            m.region0_element // 1024,
            m.region1_element // 1024,
            self.exchange.longest_message,
        ]
        prices = [self.barrier, self.exchange.guard, m.code_base, m.code_per_step]
        if not (
            1 <= self.tiles <= len(fabric.PHYSICAL_ID)
            and edges == sorted(edges)
            and m.start % 32 == m.end % 32 == 0
            and min(counts) >= 1
            and 0 <= min(prices) <= max(prices) < 2**20
        ):
            raise ValueError("the target's tiles, memory map or timing is impossible")


def load_target(name: str = "c600", tiles: int | None = None) -> Target:
    """A built-in target, cut down to its first `tiles` tiles."""
    files = {file.name: file for file in resources.files(__name__).iterdir()}
    name = str(name).lower()
    if f"{name}.toml" not in files:
        known = ", ".join(sorted(file.removesuffix(".toml") for file in files if file.endswith(".toml")))
        raise InputError(f"unknown target {name!r}; the targets are: {known}")
    target = msgspec.toml.decode(files[f"{name}.toml"].read_bytes(), type=Target)
    if tiles is None:
        return target
    if isinstance(tiles, bool) or not isinstance(tiles, int | np.integer) or not 1 <= tiles <= target.tiles:
        raise InputError(f"tiles must be a whole number from 1 to {target.tiles} on {name}, not {tiles!r}")
    return msgspec.structs.replace(target, tiles=int(tiles))
