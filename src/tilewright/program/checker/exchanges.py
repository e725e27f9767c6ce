"""The rules of an exchange. A transfer of n words leaves during [S, S+n); a receiver switches to it
at M and lets go at M+n, sets its pointer at L, and the words land during [L, L+n).

R1  S ≥ 0, and M ≥ 1.
R2  A tile's sends do not overlap.
R3  A tile's landings do not overlap.
R4  A send does not overlap a landing, or the guard after it, in the same element of the same tile.
R5  No control (M, M+n or L) falls on the first or second cycle of one of its tile's sends.
R6  No L falls in the same cycle as an M or M+n. There is no L where the pointer is already in place.
R7  No byte is written twice. A send that forwards a receive starts after its guard.

On a uniform chip, n is the cycles that the words take, and R5 and R6 are off.
"""

import numpy as np

from tilewright.arrays import Array, Bools, Ints, ranks
from tilewright.errors import CheckError
from tilewright.program import rows
from tilewright.program.checker.refusal import refuse
from tilewright.program.phase import Phase, Rows
from tilewright.program.regions import Counts
from tilewright.target import WORD, Target


def _keyed(owner: Array, number: Array) -> Ints:
    """Numbers that sort by their owner first, and never meet another owner's."""
    keys: Ints = (owner.astype(np.int64) << 34) + number
    return keys


def _overlapping(begin: Ints, length: Array) -> Bools:
    """The intervals that run into the next."""
    order, broken = np.argsort(begin), np.zeros(len(begin), bool)
    broken[order[:-1]] = (begin + length)[order[:-1]] > begin[order[1:]]
    return broken


def _meeting(begin: Ints, length: Array | int, others: Ints, other_length: Array | int) -> Bools:
    """The intervals that meet one of the others: more have begun by its end than ended by its start."""
    begun = np.searchsorted(np.sort(others), begin + length)
    meets: Bools = begun > np.searchsorted(np.sort(others + other_length), begin, "right")
    return meets


def _source_end(phase: Phase, counts: Counts) -> Ints:
    """The first byte after all that each transfer reads, found apart from the scheduler's own sum."""
    end: Ints = phase.src_addr + WORD * phase.words.astype(np.int64)
    for stride, count in zip(phase.src_stride.T, counts, strict=True):
        end += stride.astype(np.int64) * (count - 1)
    return end


def check_transfers(phase: Phase, target: Target, counts: Counts = (), any_length: bool = False) -> None:
    """The rules that hold whatever the starts. With `any_length`, a transfer may still have to be split."""
    _check_tables(phase, target, counts, any_length)
    _check_ends(phase, target, counts)
    _check_receivers(phase, target, counts)


def _check_tables(phase: Phase, target: Target, counts: Counts, any_length: bool) -> None:
    count = len(phase.words)
    send_shapes = {x.shape for x in (phase.src_tile, phase.src_addr, phase.start, phase.label)}
    receiver_shapes = {x.shape for x in (phase.transfer, phase.dst_tile, phase.dst_addr)}
    if send_shapes != {(count,)} or len(receiver_shapes) > 1:
        raise CheckError("an exchange's arrays differ in length")
    if phase.src_stride.shape != (count, len(counts)):
        raise CheckError("a send does not have a stride for each loop around it")
    if ((phase.transfer < 0) | (phase.transfer >= count)).any() or (np.diff(phase.transfer) < 0).any():
        raise CheckError("a receiver names a transfer that does not exist, or is out of order")
    longest = target.memory.size // WORD if any_length else target.exchange.longest_message
    refuse(
        (phase.words < 1) | (phase.words > longest),
        phase.src_tile,
        f"a transfer is not 1 to {longest} words long",
    )
    refuse(
        ((phase.src_stride < 0) | (phase.src_stride % WORD != 0)).any(axis=1),
        phase.src_tile,
        "a send's stride is not whole words",
    )


def _check_ends(phase: Phase, target: Target, counts: Counts) -> None:
    """Each source and each destination is whole words of a tile's memory."""
    memory = target.memory
    size = WORD * phase.words[phase.transfer].astype(np.int64)
    for end, tile, low, high in (
        ("source", phase.src_tile, phase.src_addr, _source_end(phase, counts)),
        ("destination", phase.dst_tile, phase.dst_addr, phase.dst_addr + size),
    ):
        refuse(
            (tile < 0) | (tile >= target.tiles),
            tile,
            f"a transfer's {end} is none of the {target.tiles} tiles",
        )
        outside = (low < memory.start) | (high > memory.end)
        refuse(
            outside,
            tile,
            f"a transfer's {end} is outside tile memory ({memory.start:#x} to {memory.end:#x})",
            low,
        )
        refuse(low % WORD != 0, tile, f"a transfer's {end} is not word-aligned", low)


def _check_receivers(phase: Phase, target: Target, counts: Counts) -> None:
    memory = target.memory
    count = len(phase.words)
    size = WORD * phase.words[phase.transfer].astype(np.int64)
    own = phase.dst_tile == phase.src_tile[phase.transfer]
    refuse(
        np.bincount(phase.transfer, ~own, count) == 0,
        phase.src_tile,
        "a transfer has no receiver but its sender",
    )
    twice = _overlapping(_keyed(phase.transfer, phase.dst_tile), np.ones(len(own), np.int64))
    refuse(twice, phase.dst_tile, "a transfer has the same receiver twice")
    first = memory.element(phase.src_addr)
    last = memory.element(_source_end(phase, counts) - 1)
    shares = (first[phase.transfer] <= memory.element(phase.dst_addr + size - 1)) & (
        memory.element(phase.dst_addr) <= last[phase.transfer]
    )
    refuse(
        own & shares, phase.dst_tile, "a sender receives its own multicast in an element that it sends from"
    )
    refuse(
        _overlapping(_keyed(phase.dst_tile, phase.dst_addr), size),
        phase.dst_tile,
        "R7: a byte is written twice",
        phase.dst_addr,
    )


def check_phase(phase: Phase, target: Target, counts: Counts = ()) -> None:
    check_transfers(phase, target, counts)
    src = phase.src_tile
    dst = phase.dst_tile
    guard = target.exchange.guard
    start, size = phase.start.astype(np.int64), WORD * phase.words[phase.transfer]
    sending = target.exchange.cycles(phase.words)
    landing = sending[phase.transfer]
    switch = start[phase.transfer] + target.switch_delay(src[phase.transfer], dst)
    land = switch + target.landing_delay(dst)
    refuse(start < 0, src, "R1: a transfer starts before the exchange")
    refuse(switch < 1, dst, "R1: a receiver must switch before the exchange starts")
    refuse(_overlapping(_keyed(src, start), sending), src, "R2: two sends overlap")
    refuse(_overlapping(_keyed(dst, land), landing), dst, "R3: two landings overlap")

    sender, read = _elements(target, src, phase.src_addr, _source_end(phase, counts))
    receiver, written = _elements(target, dst, phase.dst_addr, phase.dst_addr + size)
    clash = _meeting(
        _keyed(read, start[sender]),
        sending[sender],
        _keyed(written, land[receiver]),
        landing[receiver] + guard,
    )
    refuse(clash, src[sender], "R4: an element is sent from while it is being received into")
    if not target.uniform:
        _check_controls(phase, switch, land)

    by_address = np.argsort(_keyed(dst, phase.dst_addr))
    low = _keyed(dst, phase.dst_addr)[by_address]
    ready = (land + landing + guard)[by_address]
    first = np.searchsorted(low + size[by_address], _keyed(src, phase.src_addr), "right")
    counts = np.maximum(np.searchsorted(low, _keyed(src, _source_end(phase, counts))) - first, 0)
    forwarder = np.repeat(np.arange(len(src)), counts)
    early = start[forwarder] < ready[first[forwarder] + ranks(counts)]
    refuse(early, src[forwarder], "R7: a send forwards words that have not landed")


def _check_controls(phase: Phase, switch: Ints, land: Ints) -> None:
    src = phase.src_tile
    dst = phase.dst_tile
    size = phase.words[phase.transfer]
    order = np.argsort(_keyed(dst, land))
    place = _keyed(dst, phase.dst_addr)[order]
    in_place = np.concatenate([[False], place[1:] == (place + WORD * size[order])[:-1]])[: len(order)]
    pointers = _keyed(dst, land)[order[~in_place]]
    sources = np.concatenate([_keyed(dst, switch), _keyed(dst, switch + size)])
    opening = _meeting(_keyed(src, phase.start), 2, np.concatenate([sources, pointers]), 1)
    refuse(opening, src, "R5: a control falls on the opening of a send")
    refuse(
        _meeting(pointers, 1, sources, 1),
        dst[order[~in_place]],
        "R6: a pointer and a source are set in one cycle",
    )


def _elements(target: Target, tile: Array, low: Array, high: Array) -> tuple[Ints, Ints]:
    """For each element that each span touches: the span, and the element's number on the chip."""
    first, last = target.memory.element(low), target.memory.element(high - 1)
    span = np.repeat(np.arange(len(tile)), last - first + 1)
    return span, (tile[span].astype(np.int64) << 14) + first[span] + ranks(last - first + 1)


def check_rows(phase: Phase, code: Rows | None, target: Target) -> None:
    """The rows must perform exactly the phase, or on a uniform chip, be as long as it needs."""
    if code is None:
        raise CheckError("an exchange has no rows")
    if target.uniform:
        if not all(map(np.array_equal, code, rows.encode(phase, target))):
            raise CheckError("the rows' sizes are not those of the exchange's transfers")
        return
    stated, decoded = _listed(phase), _listed(rows.decode(code))
    if len(stated[0]) != len(decoded[0]):
        raise CheckError(f"the rows make {len(decoded[0])} receives, but the exchange has {len(stated[0])}")
    refuse((stated != decoded).any(axis=0), stated[0], "the rows do not perform the exchange's transfers")


def _listed(phase: Phase) -> Array:
    """A column for each receiver, in an order that does not depend on the transfers'."""
    sends = [x[phase.transfer] for x in (phase.src_tile, phase.src_addr, phase.words, phase.start)]
    order = np.argsort(_keyed(phase.dst_tile, phase.dst_addr))
    return np.array([phase.dst_tile, phase.dst_addr, *sends])[:, order]
