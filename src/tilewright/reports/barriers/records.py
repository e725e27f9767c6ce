"""A barrier report's records, in the shape of osmarks/ipu-stack's, and the fields that follow from others.

    previous          first            last                      last
    exit              entry            entry                     exit
      |-- exposed preparation -----------|-- barrier --|-- scheduled exchange --|

Those three lengths tile the run. A loop's body has one record for each superstep, with the times of its
first iteration. Work at the end of a section has no barrier of its own, so it lies within the next record's
exposed preparation. `total_cycles` counts that work once, in its own record, and every sum is made from it.

The critical path follows the last tile to arrive, which may have left the previous exchange before it ended.
That *overlap* is exchange here and compute in the summary, and it is the only difference between the two.

The fields with defaults are ours alone, so a file from ipu-stack reads as well.
"""

from collections.abc import Iterable, Sequence
from operator import add
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import astuple, replace

from tilewright.target import fabric

FIRST_PHASE = 2**31
"""What a report adds to an exchange's number."""

Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**31)]


class Calls(Struct, rename="camel"):
    """One operation's calls of one kernel."""

    operation: str
    kernel: str
    samples: Count
    tiles: Count
    work_cycles: Count
    maximum_cycles: Count
    start: Count
    end: Count
    source: str = ""


class Traffic(Struct):
    """One operation's share of an exchange."""

    operation: str
    source: str
    words: Count  # counted for each receiver


class Exchange(Struct, rename="camel"):
    epoch: Count
    phase: Count
    first_entry: Count
    last_entry: Count
    last_exit: Count
    last_arriving_tile: Annotated[int, Meta(ge=0, lt=fabric.MOST_TILES)]  # a physical id
    arrival_spread_cycles: int
    after_last_arrival_cycles: int
    scheduled_event_cycles: Count
    operations: list[Traffic] = field(default_factory=list)
    peer: str | None = None  # "chips" or "host", if a transfer with the outside takes the exchange's place

    @property
    def late_tile(self) -> int:
        """The logical tile."""
        return int((fabric.physical_ids() == self.last_arriving_tile).argmax())


class Parts(Struct):
    """Cycles."""

    compute: int = 0  # exposed: no exchange was still running
    exchange: int = 0
    barrier: int = 0
    link: int = 0  # with the link phases' own barriers; only a system's critical path has any

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(*map(add, astuple(self), astuple(other)))

    @property
    def cycles(self) -> int:
        return self.compute + self.exchange + self.barrier + self.link


class OuterLoop(Struct):
    """The outermost loop around a superstep."""

    number: Count
    iterations: Positive


class Barrier(Struct, rename="camel"):
    """One superstep."""

    epoch: Count
    next_exchange_phase: Count | None
    start: Count
    end: Count
    span_cycles: int
    work_cycles: int
    active_tiles: Count
    occupancy: float
    exposed_preparation_cycles: Count | None
    kernels: list[Calls]
    exchange: Exchange | None
    exchange_occupancy: float | None
    late_tile_kernels: list[Calls]
    unattributed_before_barrier_cycles: int | None
    simulated: bool = False
    chip_tiles: Annotated[int, Meta(ge=1, le=fabric.MOST_TILES)] = fabric.TILES
    superstep: Count | None = None
    iterations: Positive = 1
    outer_loop: OuterLoop | None = None
    total_cycles: Parts | None = None  # over all the iterations; in a system, those on its critical path
    overlap_cycles: Count | None = (
        None  # the part of that total's exchange that the summary counts as compute
    )
    chip: Count | None = None  # one of several
    own_cycles: Parts | None = None  # in a system, the `total_cycles` of the chip by itself

    @property
    def total(self) -> Parts:
        """The cycles of all its runs. A measured file has one run, and no cycles without a barrier."""
        if self.total_cycles is not None:
            return self.total_cycles
        if not self.exchange:
            return Parts()
        scheduled = self.exchange.scheduled_event_cycles
        waited = self.exchange.after_last_arrival_cycles
        return Parts(self.exposed_preparation_cycles or 0, scheduled, waited - scheduled)


def derive(record: Barrier, previous_exit: int | None) -> Barrier:
    """Work out every field that follows from the calls and the exchange's times."""
    start = min((calls.start for calls in record.kernels), default=record.start)
    end = max((calls.end for calls in record.kernels), default=record.end)
    work, room = sum(calls.work_cycles for calls in record.kernels), (end - start) * record.chip_tiles
    record = replace(record, start=start, end=end, span_cycles=end - start, work_cycles=work)
    record.occupancy = work / room if room else 0.0
    if exchange := record.exchange:
        entry = exchange.last_entry
        record.exchange = replace(
            exchange,
            arrival_spread_cycles=entry - exchange.first_entry,
            after_last_arrival_cycles=exchange.last_exit - entry,
        )
        record.next_exchange_phase = exchange.phase
        finished = max((calls.end for calls in record.late_tile_kernels), default=entry)
        record.unattributed_before_barrier_cycles = entry - finished
        if previous_exit is not None:
            record.exposed_preparation_cycles = max(entry - previous_exit, 0)
    return record


def rederive(records: Iterable[Barrier]) -> list[Barrier]:
    """The records in time order, with their derived fields worked out afresh.

    The exit before a section's first barrier is in no record, so that figure is kept.
    """
    derived: list[Barrier] = []
    for number, record in enumerate(in_time_order(records)):
        before = derived[-1].exchange if derived else None
        follows = before and record.exchange and record.exchange.phase == before.phase + 1
        known = before.last_exit if before and follows and before.epoch == record.epoch else None
        derived.append(derive(record, known))
        if record.superstep is None:
            derived[-1].superstep = number
    return derived


def in_time_order(records: Iterable[Barrier]) -> list[Barrier]:
    def place(record: Barrier) -> tuple[int, int, int, bool, int]:
        time = record.exchange.last_entry if record.exchange else record.end
        return record.chip or 0, record.epoch, record.superstep or 0, not record.exchange, time

    return sorted(records, key=place)


def split(records: Sequence[Barrier]) -> Parts:
    return sum((record.total for record in records), Parts())


def along_critical_path(records: Sequence[Barrier]) -> Parts:
    """The records' cycles as the summary divides them, with all the work of the last tiles as compute."""
    overlap = sum(record.overlap_cycles or 0 for record in records)
    return split(records) + Parts(compute=overlap, exchange=-overlap)


def by_chip(records: Iterable[Barrier]) -> dict[int, list[Barrier]]:
    """Each chip's records, with the totals that it has by itself."""
    chips: dict[int, list[Barrier]] = {}
    for record in records:
        total = record.own_cycles or record.total_cycles
        own = replace(record, chip=None, own_cycles=None, total_cycles=total, overlap_cycles=None)
        chips.setdefault(record.chip or 0, []).append(own)
    return chips
