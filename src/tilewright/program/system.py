"""A program for several chips: each chip's own Program, and the link phases that join them.

A link phase is a table of transfers, each from a tile of one chip to a tile of another. It also keeps the
messages that it carries out, so that the checker can hold the transfers to them.

The phases of one run are its *meetings*. The chips that take part in a meeting enter it together. Each layer
of a loop has meetings of its own, but they move the same bytes, so they share one phase:

    meeting   0  1  2  3  4        chip 0 enters 0 1 2 3 4
    phase     0  1  0  1  2        chip 1 enters 0 1 2 3          chip 2 enters 4
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilewright.arrays import Array, Ints, ranks
from tilewright.errors import CheckError
from tilewright.program.off_chip import OffChip
from tilewright.program.program import Executable, Port, entry_number
from tilewright.program.wiring import Message, Place, Wiring
from tilewright.target import Target

MESSAGE = np.dtype([(name, np.int64) for name in Message._fields])

TRANSFER = np.dtype(
    [(f"{end}{part}", np.int32) for end in ("source", "destination") for part in ("", "_tile", "_address")]
    + [("size", np.int32)]
)
"""`size` bytes go from an address on a tile of the chip `source` to one on the chip `destination`."""

PortNames = tuple[Sequence[str], Sequence[str]]
"""The model's names for an entry point's inputs and for its outputs."""


@dataclass(frozen=True, eq=False)
class LinkPhase:
    messages: Array
    transfers: Array


@dataclass(frozen=True, eq=False)
class SystemEntry:
    """One thing that the host can ask the chips to run. A chip that lacks the entry point is idle in it."""

    name: str
    phases: tuple[LinkPhase, ...]
    meetings: tuple[int, ...]  # the phase of each
    orders: tuple[tuple[int, ...], ...]  # for each chip, the meetings that it enters, in the order of time
    inputs: tuple[tuple[str, tuple[Place, ...]], ...]  # each one's name, and the chips that get it
    outputs: tuple[tuple[str, Place], ...]

    @cached_property
    def members(self) -> list[list[int]]:
        """The chips that enter each meeting."""
        members: list[list[int]] = [[] for _ in self.meetings]
        for chip, order in enumerate(self.orders):
            for meeting in order:
                members[meeting].append(chip)
        return members


@dataclass(frozen=True, eq=False)
class System:
    """The tables of all the chips, with one entry point selected to run and to report on.

    Chips that are alike have the very same `entries`, and differ only in their images.
    """

    chips: tuple[Executable, ...]
    entries: tuple[SystemEntry, ...]
    selected: int = 0

    def select(self, name: str) -> "System":
        """The same System, with another entry point selected."""
        number = entry_number([entry.name for entry in self.entries], name)
        return self if number == self.selected else replace(self, selected=number)

    @property
    def target(self) -> Target:
        return self.chips[0].target

    @property
    def has_state(self) -> bool:
        return any(chip.has_state for chip in self.chips)

    @property
    def has_weights(self) -> bool:
        return all(chip.has_weights for chip in self.chips)

    def require_weights(self) -> None:
        for chip in self.chips:
            chip.require_weights()

    # The selected entry point

    @property
    def entry(self) -> SystemEntry:
        return self.entries[self.selected]

    @cached_property
    def active(self) -> dict[int, Executable]:
        """The chips that have the entry point, by number, each with it selected."""
        return _with_entry_point(self.chips, self.entry.name)

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        """Each input under the model's name, as the first chip that gets it has it."""
        first_places = [(name, places[0]) for name, places in self.entry.inputs]
        return tuple(replace(self.active[chip].inputs[port], name=x) for x, (chip, port) in first_places)

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        places = self.entry.outputs
        return tuple(replace(self.active[chip].outputs[port], name=name) for name, (chip, port) in places)

    def __str__(self) -> str:
        lines = []
        for number, chip in enumerate(self.chips):
            first = next(i for i, other in enumerate(self.chips) if other.entries is chip.entries)
            lines.append(f"chip {number}:" if first == number else f"chip {number}: as chip {first}")
            if first == number:
                lines += [f"  {line}" for line in str(chip).splitlines()]
        for entry in self.entries:
            lines.append(f"links of {entry.name}:")
            for meeting, number in enumerate(entry.meetings):
                transfers, chips = entry.phases[number].transfers, entry.members[meeting]
                size = f"{len(transfers):,} transfers of {transfers['size'].sum():,} bytes"
                lines.append(f"  {meeting}: phase {number} on chips {chips}, {size}")
        return "\n".join(lines)


def _with_entry_point(chips: Sequence[Executable], name: str) -> dict[int, Executable]:
    return {
        number: chip.select(name)
        for number, chip in enumerate(chips)
        if any(entry.name == name for entry in chip.entries)
    }


def join(chips: Sequence[Executable], wirings: Sequence[Wiring], names: Sequence[PortNames]) -> System:
    """The System in which some chips are wired as given. It has still to be checked."""
    entries = [_entry(chips, wiring, ports) for wiring, ports in zip(wirings, names, strict=True)]
    return System(tuple(chips), tuple(entries))


def _entry(chips: Sequence[Executable], wiring: Wiring, names: PortNames) -> SystemEntry:
    """Join one entry point. Each time that a phase of the wiring recurs is a meeting of its own."""
    active = _with_entry_point(chips, wiring.name)
    numbers: dict[tuple[int, int], int] = {}  # of meetings, by the wiring's phase and how often it has come
    sides: dict[int, dict[int, OffChip]] = {}  # by meeting, and then by chip
    orders = []
    for chip, wired in enumerate(wiring.orders):
        links = active[chip].entry.link_runs if chip in active else []
        if len(links) != len(wired):
            raise CheckError(
                f"chip {chip} enters {len(links)} link phases in {wiring.name}, and is wired for {len(wired)}"
            )
        times, order = Counter[int](), []
        for phase, link in zip(wired, links, strict=True):
            order.append(numbers.setdefault((phase, times[phase]), len(numbers)))
            sides.setdefault(order[-1], {})[chip] = link
            times[phase] += 1
        orders.append(tuple(order))

    known: dict[object, int] = {}
    phases: list[LinkPhase] = []
    meetings = []
    for (phase, _), meeting in numbers.items():
        key = wiring.phases[phase], tuple(sides[meeting].items())
        if key not in known:
            known[key] = len(phases)
            messages = np.array(list(wiring.phases[phase]), MESSAGE)
            sent = {chip: link.sent for chip, link in sides[meeting].items()}
            received = {chip: link.received for chip, link in sides[meeting].items()}
            phases.append(LinkPhase(messages, transfers_of(messages, sent, received)))
        meetings.append(known[key])
    inputs = tuple(zip(names[0], wiring.inputs, strict=True))
    outputs = tuple(zip(names[1], wiring.outputs, strict=True))
    return SystemEntry(wiring.name, tuple(phases), tuple(meetings), tuple(orders), inputs, outputs)


def transfers_of(messages: Array, sent: Mapping[int, Array], received: Mapping[int, Array]) -> Array:
    """Cut messages wherever a piece ends, on either side. `sent` and `received` have each chip's pieces."""
    ends = {
        "source": _End(sent, messages["source"], messages["sent"], messages["source_offset"]),
        "destination": _End(
            received, messages["destination"], messages["received"], messages["destination_offset"]
        ),
    }
    # With the messages laid end to end, a cut is one number.
    sizes = messages["size"]
    firsts = sizes.cumsum() - sizes
    cuts = np.unique(np.concatenate([firsts, *(end.cuts(sizes, firsts) for end in ends.values())]))
    message = np.searchsorted(firsts, cuts, "right") - 1

    transfers = np.zeros(len(cuts), TRANSFER)
    transfers["size"] = np.diff(cuts, append=sizes.sum())
    for name, end in ends.items():
        transfers[name] = messages[name][message]
        transfers[f"{name}_tile"], transfers[f"{name}_address"] = end.locate(message, cuts - firsts[message])
    return transfers


class _End:
    """One end of some messages. The vectors of all the chips are laid end to end on one line of bytes."""

    def __init__(self, pieces: Mapping[int, Array], chips: Ints, vectors: Ints, offsets: Ints) -> None:
        self._pieces = np.concatenate(list(pieces.values()))
        sizes = self._pieces["size"].astype(np.int64)
        self._starts = sizes.cumsum() - sizes
        owners = np.repeat(list(pieces), [len(table) for table in pieces.values()])
        first = self._pieces["offset"] == 0
        keys = zip(owners[first].tolist(), self._pieces["vector"][first].tolist(), strict=True)
        bases = dict(zip(keys, self._starts[first].tolist(), strict=True))
        wanted = list(zip(chips.tolist(), vectors.tolist(), strict=True))
        for chip, vector in wanted:
            if (chip, vector) not in bases:
                raise CheckError(f"a message names the value {vector} of chip {chip}, which its phase lacks")
        self._positions = np.array([bases[key] for key in wanted], np.int64) + offsets

    def cuts(self, sizes: Ints, firsts: Ints) -> Ints:
        """Where pieces begin within the messages, each of which counts from its entry in `firsts`."""
        low = np.searchsorted(self._starts, self._positions, "right")
        counts = np.searchsorted(self._starts, self._positions + sizes) - low
        inside = np.repeat(low, counts) + ranks(counts)
        cuts: Ints = self._starts[inside] + np.repeat(firsts - self._positions, counts)
        return cuts

    def locate(self, message: Ints, offset: Ints) -> tuple[Array, Array]:
        """The tile and the address of some bytes of the messages."""
        position = self._positions[message] + offset
        piece = np.searchsorted(self._starts, position, "right") - 1
        return self._pieces["tile"][piece], self._pieces["address"][piece] + position - self._starts[piece]
