"""One chip of several, which runs from one link phase to the next.

A `Stepper` takes and gives only plain arrays, and knows of no other chip. So it may live in another process,
or on another computer. The driver in `machine.py` reaches steppers only through `Steppers`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import psutil

from tilewright.arrays import Array, Bytes, Ints, ranks
from tilewright.errors import InputError
from tilewright.program import Executable, OffChip
from tilewright.progress import track
from tilewright.simulator.chip import Chip, Clipping
from tilewright.target.system import ALIGNMENT

Answer = TypeVar("Answer")


class Spans(NamedTuple):
    """One chip's ends of some link transfers."""

    tile: Array
    address: Array
    size: Array


class Stepper:
    """A run is `start`, then `advance` once for each link phase that the chip enters, and then `finish`."""

    def __init__(self, program: Executable) -> None:
        self.chip = Chip(program)
        self._run: Iterator[OffChip] = iter(())
        self._clipped = Counter[Clipping]()

    def start(self, entry: str, inputs: Sequence[Array]) -> None:
        self.chip.program = self.chip.program.select(entry)
        self._clipped = Counter()
        self._run = self.chip.run_to_links(inputs, self._clipped)

    def advance(self, landing: tuple[Spans, Bytes] | None, leaving: Spans) -> Bytes:
        """Take the bytes of the last link phase, run to the next, and give the bytes that leave in it."""
        self._land(landing)
        next(self._run)
        sent: Bytes = self._units[self._units_of(leaving)]
        return sent

    def finish(self, landing: tuple[Spans, Bytes] | None) -> tuple[list[Array], Counter[Clipping]]:
        """Take the bytes of the last link phase, and run to the end. Gives what `Chip.run` gives."""
        self._land(landing)
        next(self._run, None)
        return self.chip.read_outputs(), +self._clipped

    def reset(self) -> None:
        self.chip.reset()

    def copy_state(self) -> list[Bytes]:
        return self.chip.copy_state()

    def set_state(self, state: Sequence[Bytes]) -> None:
        self.chip.set_state(state)

    def _land(self, landing: tuple[Spans, Bytes] | None) -> None:
        if landing:
            spans, data = landing
            self._units[self._units_of(spans)] = data

    @property
    def _units(self) -> Bytes:
        """The chip's memory, with a row for each of the units in which links move it."""
        return self.chip.memory.reshape(-1, ALIGNMENT)

    def _units_of(self, spans: Spans) -> Ints:
        memory = self.chip.program.target.memory
        return units(spans.tile.astype(np.int64) * memory.size + spans.address - memory.start, spans.size)


def units(starts: Array, sizes: Array) -> Ints:
    """The number of each unit in some runs of bytes, one run after another."""
    counts = sizes.astype(np.int64) // ALIGNMENT
    numbers: Ints = np.repeat(starts // ALIGNMENT, counts) + ranks(counts)
    return numbers


class Steppers(Protocol):
    """A loaded stepper for each chip of a System, wherever they are."""

    def call(self, work: Mapping[int, Callable[[Stepper], Answer]]) -> dict[int, Answer]:
        """Apply a function to each of some chips' steppers, in any order or all at once.

        The functions and their answers can be pickled.
        """
        ...


class LocalSteppers:
    """Steppers in this process. They take turns, since each uses all the cores."""

    def __init__(self, chips: Sequence[Executable]) -> None:
        _require_memory(chips)
        self._steppers = [Stepper(chip) for chip in track("Loading the chips", chips)]

    def call(self, work: Mapping[int, Callable[[Stepper], Answer]]) -> dict[int, Answer]:
        return {chip: function(self._steppers[chip]) for chip, function in work.items()}


def _require_memory(chips: Sequence[Executable]) -> None:
    needed = sum(chip.target.tiles * chip.target.memory.size for chip in chips)
    available = psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"simulating {len(chips)} chips takes {needed / 1e9:.1f} GB, and this computer has "
            f"{available / 1e9:.1f} GB free. Run on a Dask cluster with --cluster ADDRESS, or only compile, "
            "which gives the cycles"
        )
