"""The judge of what joins the chips of a System. It shares no logic with `join`, which made the tables.

`join` goes from messages to addresses. The checker goes back: it finds which bytes of which vector lie at
each transfer's two addresses, and compares those with the messages.
"""

from collections.abc import Mapping

import numpy as np

from tilewright.arrays import Array, Bools, Ints
from tilewright.errors import CheckError
from tilewright.program.checker.refusal import naming, naming_entry
from tilewright.program.off_chip import OffChip
from tilewright.program.system import LinkPhase, System, SystemEntry
from tilewright.target import Target
from tilewright.target.system import ALIGNMENT
from tilewright.target.transfers import packet_code_bytes

PROVED_OF_LINKS = (
    "the target joins that many chips, and no order of link phases can deadlock",
    "each byte that a chip expects arrives exactly once, from the offered byte that the wiring names",
    "each tile's code has room for its packets",
)


def check_links(system: System) -> None:
    """Check all but each chip's own Program. A CheckError names the rule, the link phase and the chip."""
    target, names = system.target, [entry.name for entry in system.entries]
    if len(system.chips) > target.links.most_chips:
        raise CheckError(
            f"the program has {len(system.chips)} chips, and {target.name} joins at most "
            f"{target.links.most_chips}"
        )
    if any(chip.target != target for chip in system.chips):
        raise CheckError("the chips are not all of one target")
    on_chips = {entry.name for chip in system.chips for entry in chip.entries}
    if len(set(names)) < len(names) or set(names) != on_chips:
        raise CheckError("the entry points of the chips are not those of the whole program")
    for name in names:
        selected = system.select(name)
        with naming_entry(selected):
            _check_entry(selected)


def _check_entry(system: System) -> None:
    entry = system.entry
    _check_ports(system)
    sides = _sides(system)
    _check_order(entry)
    checked = set()
    for meeting, (number, links) in enumerate(zip(entry.meetings, sides, strict=True)):
        if not (links and 0 <= number < len(entry.phases)):
            raise CheckError(f"link phase {meeting} has no chips or no table")
        if (key := (number, *links.items())) not in checked:
            checked.add(key)
            with naming(f"link phase {meeting}"):
                _check_phase(entry.phases[number], links, system.target)


def _check_ports(system: System) -> None:
    entry, active = system.entry, system.active
    fed = sorted(place for _, places in entry.inputs for place in places)
    if fed != [(chip, port) for chip, program in active.items() for port in range(len(program.inputs))]:
        raise CheckError("the host does not write each input of each chip exactly once")
    for name, places in entry.inputs:
        ports = [active[chip].inputs[port] for chip, port in places]
        if len({(port.shape, port.dtype) for port in ports}) != 1:
            raise CheckError(f"the input {name} does not have one shape and type on the chips that get it")
    for name, (chip, port) in entry.outputs:
        if chip not in active or not 0 <= port < len(active[chip].outputs):
            raise CheckError(f"the output {name} is on no chip")


def _sides(system: System) -> list[dict[int, OffChip]]:
    """For each meeting, what each chip that enters it offers and expects."""
    entry = system.entry
    if len(entry.orders) != len(system.chips):
        raise CheckError("not every chip has an order of link phases")
    sides: list[dict[int, OffChip]] = [{} for _ in entry.meetings]
    for chip, order in enumerate(entry.orders):
        links = system.active[chip].entry.link_runs if chip in system.active else []
        if len(links) != len(order):
            raise CheckError(f"chip {chip} enters {len(links)} link phases, and is wired for {len(order)}")
        for meeting, link in zip(order, links, strict=True):
            if not 0 <= meeting < len(sides) or chip in sides[meeting]:
                raise CheckError(f"chip {chip} enters link phase {meeting} twice, or there is no such phase")
            sides[meeting][chip] = link
    return sides


def _check_order(entry: SystemEntry) -> None:
    """Let every meeting happen whose chips are all at it. Any chip that is left waits for ever."""
    ahead = [list(reversed(order)) for order in entry.orders]
    missing = [len(members) for members in entry.members]
    arriving = list(range(len(ahead)))
    while arriving:
        if order := ahead[arriving.pop()]:
            meeting = order[-1]
            missing[meeting] -= 1
            if not missing[meeting]:
                for chip in entry.members[meeting]:
                    ahead[chip].pop()
                    arriving.append(chip)
    for chip, order in enumerate(ahead):
        if order:
            other = next(x for x in entry.members[order[-1]] if ahead[x][-1] != order[-1])
            raise CheckError(
                f"deadlock: chip {chip} waits in link phase {order[-1]} for chip {other}, "
                f"which waits in link phase {ahead[other][-1]}"
            )


def _check_phase(phase: LinkPhase, links: Mapping[int, OffChip], target: Target) -> None:
    transfers, messages = phase.transfers, phase.messages
    size = transfers["size"].astype(np.int64)
    unaligned = (size | transfers["source_address"] | transfers["destination_address"]) % ALIGNMENT != 0
    _refuse(unaligned | (size <= 0), transfers, f"is not whole, aligned units of {ALIGNMENT} bytes")

    offered = _Vectors({chip: link.sent for chip, link in links.items()})
    expected = _Vectors({chip: link.received for chip, link in links.items()})
    _, found = offered.at(transfers, "source", target)
    _refuse(~found, transfers, "reads bytes that its chip does not offer in this phase")
    landings, found = expected.at(transfers, "destination", target)
    _refuse(~found, transfers, "lands where its chip expects nothing in this phase")
    expected.require_filled_once(landings, size, "transfer")

    meant_sources = offered.of(messages, "source", "sent")
    meant_landings = expected.of(messages, "destination", "received")
    expected.require_filled_once(meant_landings, messages["size"], "message")
    order = np.argsort(meant_landings)
    message = order[np.searchsorted(meant_landings[order], landings, "right") - 1]
    into = landings - meant_landings[message]
    overruns = into + size > messages["size"][message]
    misreads = ~offered.are_read_by(transfers, meant_sources[message] + into)
    _refuse(overruns | misreads, transfers, "brings other bytes than the wiring puts there")

    code = packet_code_bytes(target, size)
    for chip, link in links.items():
        needed = np.zeros(target.tiles, np.int64)
        for end in ("source", "destination"):
            own = transfers[end] == chip
            np.add.at(needed, transfers[f"{end}_tile"][own], code[own])
        tile = int((needed - link.code_bytes).argmax())
        if needed[tile] > link.code_bytes[tile]:
            raise CheckError(
                f"the packets of tile {tile} of chip {chip} need {needed[tile]:,} bytes of code, "
                f"and it has room for {link.code_bytes[tile]:,}"
            )


def _refuse(broken: Bools, transfers: Array, fault: str) -> None:
    if broken.any():
        first = transfers[broken.argmax()]
        source, destination = (
            f"{first[f'{end}_address']:#x} on tile {first[f'{end}_tile']} of chip {first[end]}"
            for end in ("source", "destination")
        )
        raise CheckError(f"the transfer from {source} to {destination} {fault}")


class _Vectors:
    """What the chips offer, or expect, in one phase. Each byte has a number, counted through them all."""

    def __init__(self, pieces: Mapping[int, Array]) -> None:
        self.pieces = np.concatenate(list(pieces.values()))
        self.chips = np.concatenate([np.full(len(table), chip) for chip, table in pieces.items()])
        self.ends = self.pieces["size"].cumsum(dtype=np.int64)
        self.starts = self.ends - self.pieces["size"]

    def at(self, transfers: Array, end: str, target: Target) -> tuple[Ints, Bools]:
        """The number of each transfer's first byte, and whether the transfer lies within one piece."""
        if not len(self.pieces):
            return np.zeros(len(transfers), np.int64), np.zeros(len(transfers), bool)

        def key(chip: Array, tile: Array, address: Array) -> Ints:
            return (chip.astype(np.int64) * target.tiles + tile) * target.memory.end + address

        chip = transfers[end]
        tile = transfers[f"{end}_tile"]
        address = transfers[f"{end}_address"]
        keys = key(self.chips, self.pieces["tile"], self.pieces["address"])
        order = np.argsort(keys, kind="stable")
        piece = order[np.searchsorted(keys[order], key(chip, tile, address), "right") - 1]
        into = address.astype(np.int64) - self.pieces["address"][piece]
        is_there = (self.chips[piece] == chip) & (self.pieces["tile"][piece] == tile)
        fits = (into >= 0) & (into + transfers["size"] <= self.pieces["size"][piece])
        return self.starts[piece] + into, is_there & fits

    def are_read_by(self, transfers: Array, numbers: Ints) -> Bools:
        """Whether each transfer's source is the place of the byte with that number, and of those after it.

        A chip may offer one buffer as two vectors, so an address alone does not say which byte it is.
        """
        piece = np.searchsorted(self.ends, numbers, "right")
        address = self.pieces["address"][piece] + numbers - self.starts[piece]
        same_chip = self.chips[piece] == transfers["source"]
        same_tile = same_chip & (self.pieces["tile"][piece] == transfers["source_tile"])
        fits = numbers + transfers["size"] <= self.ends[piece]
        matches: Bools = same_tile & (address == transfers["source_address"]) & fits
        return matches

    def of(self, messages: Array, end: str, side: str) -> Ints:
        """The number of each message's first byte. It must lie within one vector."""
        spans: dict[tuple[int, int], range] = {}
        columns = (self.chips, self.pieces["vector"], self.starts - self.pieces["offset"], self.ends)
        for chip, vector, start, stop in zip(*(column.tolist() for column in columns), strict=True):
            spans[chip, vector] = range(start, stop)
        numbers = []
        for chip, vector, offset, size in messages[[end, side, f"{end}_offset", "size"]].tolist():
            span = spans.get((chip, vector), range(0))
            if not 0 <= offset < offset + size <= len(span):
                raise CheckError(f"a message reaches outside the value {vector} of chip {chip}")
            numbers.append(span[offset])
        return np.array(numbers, np.int64)

    def require_filled_once(self, firsts: Ints, sizes: Ints, what: str) -> None:
        """In order, each run of bytes must begin where the one before it ends."""
        order = np.argsort(firsts)
        begins = np.append(firsts[order], self.ends[-1:].sum())
        reached = np.append(0, (firsts + sizes)[order])
        if (begins != reached).any():
            wrong = (begins != reached).argmax()
            byte = min(begins[wrong], reached[wrong])
            piece = np.searchsorted(self.ends, byte, "right")
            address = self.pieces["address"][piece] + byte - self.starts[piece]
            place = f"{address:#x} on tile {self.pieces['tile'][piece]} of chip {self.chips[piece]}"
            count = "more than one" if begins[wrong] < reached[wrong] else "no"
            raise CheckError(f"{count} {what} brings the bytes that are expected at {place}")
